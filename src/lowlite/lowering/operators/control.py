"""Branches, loops and calls."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from lowlite import ir
from lowlite.errors import Error
from lowlite.lowering import regions
from lowlite.lowering.operation import Operand, Operation, lower_operation, lowers
from lowlite.model.annotated import fused_operator, is_annotated

FEW_TRIPS = 8  # that are worth unrolling, so that every shape is fixed


@lowers("CALL")
def call(op: Operation, *arguments: Operand) -> Sequence[ir.Value]:
    return op.scope.call(op.operator.subgraphs[0], [x.value for x in arguments])


@lowers("STABLEHLO_COMPOSITE")
def composite(op: Operation, *arguments: Operand) -> Sequence[ir.Value]:
    """An [annotated function](detection.md#fuse) runs as its fused operator, not as its body."""
    if not is_annotated(op.operator):
        return call(op, *arguments)
    fused = fused_operator(op.operator)
    return lower_operation(replace(op, operator=fused), arguments[: len(fused.inputs)])


@lowers("CALL_ONCE")
def call_once(op: Operation) -> Sequence[ir.Value]:
    """Its subgraph runs at compile time, to give the state its initial values."""
    return []


@lowers("IF")
def if_(op: Operation, condition: Operand, *arguments: Operand) -> Sequence[ir.Value]:
    index = ir.convert(regions.truth([condition.value]), np.int32)
    return _branch(op, index, [op["else_subgraph_index"], op["then_subgraph_index"]], arguments)


@lowers("STABLEHLO_CASE")
def case(op: Operation, index: Operand, *arguments: Operand) -> Sequence[ir.Value]:
    fits = index.dtype == np.int32 and index.value.size == 1
    ir.require(fits, f"its index must be one int32, not {index.value.type}")
    ir.require(op["branch_subgraph_indices"], "it has no branches")
    return _branch(op, ir.reshape(index.value, ()), op["branch_subgraph_indices"], arguments)


def _branch(
    op: Operation, index: ir.Value, graphs: Sequence[int], arguments: Sequence[Operand]
) -> Sequence[ir.Value]:
    values = [x.value for x in arguments]

    def inlined() -> Sequence[ir.Value]:
        chosen = int(op.known(index))
        return op.scope.call(graphs[chosen if 0 <= chosen < len(graphs) else -1], values)

    if index.node.is_constant:
        return inlined()
    return _whole_or_inlined(op, lambda: regions.branch(op.scope, index, graphs, values), inlined)


@lowers("WHILE", "STABLEHLO_WHILE")
def while_(op: Operation, *arguments: Operand) -> Sequence[ir.Value]:
    scope, condition, body = op.scope, op["cond_subgraph_index"], op["body_subgraph_index"]
    graph, initial = scope.model.graphs[body], [x.value for x in arguments]
    fits = len(graph.inputs) == len(graph.outputs) == len(initial)
    ir.require(fits, f"its body must take and return {len(initial)} values")

    def goes_on(values: Sequence[ir.Value]) -> bool:
        with scope.keeping(values):
            return bool(op.known(regions.truth(scope.call(condition, values))))

    def trip(values: Sequence[ir.Value]) -> Sequence[ir.Value]:
        return [_folded(x) for x in scope.call(body, values)]

    def unrolled(values: Sequence[ir.Value]) -> Sequence[ir.Value]:
        trips = itertools.count()
        while goes_on(values):
            if next(trips) == FEW_TRIPS:
                scope.context.on_long_loop()
            values = trip(values)
        return values

    def peeled() -> Sequence[ir.Value]:
        """A first value is often a placeholder, after which the shapes settle."""
        if not goes_on(initial):
            return initial
        second = trip(initial)
        rest = partial(regions.loop, scope, condition, body, second)
        return _whole_or_inlined(op, rest, partial(unrolled, second))

    return _whole_or_inlined(op, partial(regions.loop, scope, condition, body, initial), peeled)


def _folded(x: ir.Value) -> ir.Value:
    """Left as a chain of additions, a counter would be added up anew on every trip."""
    array = ir.constant_value(x) if x.node.primitive != "constant" else None
    return x if array is None else ir.constant(array)


def _whole_or_inlined(
    op: Operation, whole: Callable[[], regions.Outcome], inlined: Callable[[], Sequence[ir.Value]]
) -> Sequence[ir.Value]:
    """One node with regions, unless this is a run and the node would not be native code.

    Then the run follows the path that its inputs take. That also settles whether an error in a
    region matters, since it may come from a branch not taken or from a size not yet known.
    """
    is_running = op.scope.resolve is not None
    try:
        results, written = whole()
    except Error as error:
        if not is_running or isinstance(error, regions.EndlessLoopError):
            raise
        return inlined()
    made = {x.node for x in (*results, *written.values()) if op.source in x.node.sources}
    if is_running and not all(map(regions.is_native, made)):
        return inlined()
    for key, value in written.items():
        op.scope.write_state(key, value)
    return results
