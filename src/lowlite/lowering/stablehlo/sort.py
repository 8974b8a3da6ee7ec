"""Sorting tensors together, by a comparison that the model supplies. The sort is always stable."""

import numpy as np

from lowlite import ir
from lowlite.ir.primitives import may_match
from lowlite.lowering.indices import take_along
from lowlite.lowering.operation import Operand, Operation, lowers
from lowlite.lowering.stablehlo.common import apply_body


@lowers("STABLEHLO_SORT")
def sort(op: Operation, first: Operand, *others: Operand) -> list[ir.Value]:
    ir.require(all(may_match(x.shape, first.shape) for x in others), "the inputs differ in shape")
    axis = ir.normalize_axis(op["dimension"], first.rank)
    rows = [ir.move_axis(x.value, axis, -1) for x in (first, *others)]
    order = _order_by_one_key(op, rows) or _order_by_network(op, rows)
    return [ir.move_axis(take_along(x, order, x.rank - 1), -1, axis) for x in rows]


def _order_by_one_key(op: Operation, rows: list[ir.Value]) -> ir.Value | None:
    """The comparator takes two elements of each input in turn. Most compare just one pair."""
    scalars = [ir.Type(x.dtype, ()) for x in rows for _ in range(2)]
    comparator = op.scope.region(op["comparator_subgraph_index"], scalars)
    tests = [(x.node.primitive, x.node.operands) for x in comparator.outputs]
    for x, a, b in zip(rows, comparator.inputs[::2], comparator.inputs[1::2], strict=True):
        if tests in ([("less", (a, b))], [("less", (b, a))]):
            return ir.argsort(x, descending=tests == [("less", (b, a))])
    return None


def _order_by_network(op: Operation, rows: list[ir.Value]) -> ir.Value:
    """A bitonic network, in which each step compares every place with one partner at once.

    In this form the smaller element always goes to the lower place, so a partner past the end
    can be skipped and the length need not be a power of two.
    """
    shape, size = rows[0].shape, int(rows[0].shape[-1])
    masks = []
    for level in range(max(size - 1, 0).bit_length()):
        masks += [(2 << level) - 1, *(1 << bit for bit in reversed(range(level)))]
    unsorted = ir.iota(shape, -1)
    if not masks:
        return unsorted

    def precedes(first: list[ir.Value], second: list[ir.Value]) -> ir.Value:
        arguments = [x for pair in zip(first, second, strict=True) for x in pair]
        return apply_body(op, op["comparator_subgraph_index"], arguments, [np.dtype(bool)])[0]

    def exchange(step: ir.Value, order: ir.Value) -> list[ir.Value]:
        place = ir.iota([size])
        partner = place ^ ir.gather(ir.constant(masks, np.int32), step)
        partner = ir.select(partner < size, partner, place)
        other = ir.gather(order, partner, axis=-1)
        own_keys = [take_along(x, order, x.rank - 1) for x in rows]
        other_keys = [take_along(x, other, x.rank - 1) for x in rows]
        ahead, behind = precedes(other_keys, own_keys), precedes(own_keys, other_keys)
        other_is_first = ir.select(ahead ^ behind, ahead, other < order)
        return [step + 1, ir.select(other_is_first ^ (partner < place), other, order)]

    start = ir.constant(0, np.int32)
    return ir.while_loop(lambda step, *_: step < len(masks), exchange, start, unsorted)[1]
