"""Recognising attention: softmax(f(Q K')) V, where f is a short elementwise function.

Converters write it as two matrix products around a softmax, with or without a composite. So the
pattern is matched on primitives. f may scale the scores, cap them, and add or apply a mask.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lowlite import ir
from lowlite.compiler.passes.matching import number_of, operands_of
from lowlite.compiler.passes.simplify import array_of
from lowlite.compiler.passes.views import REORDERINGS, view_of
from lowlite.ir import Node, Program, Trait, Value

MOST_STEPS = 12  # of f


def rewrite_attention(program: Program, rule: Callable[[Node, Softmax], Value | None]) -> Program:
    """Try `rule` on each product of a softmax that nothing else reads."""
    readers = ir.reader_counts(program)

    def is_private(x: Value) -> bool:
        while readers[x] == 1 and x.node.primitive in REORDERINGS:
            (x,) = x.node.operands
        return readers[x] == 1

    def tried(mixing: Node) -> Value | None:
        weights = mixing.operands[0]
        softmax = _as_softmax(_unwrapped(weights))
        # An open row may be cut shorter after its softmax, whose sum then has more keys.
        return rule(mixing, softmax) if softmax and softmax.length is _length(weights) else None

    def rewritten(old: Node, new: Node) -> Value | None:
        if not _is_float_product(old):
            return None
        if readers[_unwrapped(old.operands[0])] == 1 and (result := tried(new)):
            return result
        for side in (0, 1):
            weights = is_private(old.operands[side]) and _in_order_of_scores(new.operands[side])
            if weights:
                result = tried(new.replace([weights, new.operands[1 - side]]))
                return swapped(result) if result and side else result
        return None

    return ir.rewrite_knowing(program, rewritten)


def swapped(x: Value) -> Value:
    return ir.move_axis(x, -1, -2)


def _in_order_of_scores(weights: Value) -> Value | None:
    """Without the transposes that an einsum leaves on either side of a softmax, if they cancel."""
    view = view_of(weights)
    softmax = _as_softmax(view.base)
    if not softmax or softmax.length or not view.keeps_rows:
        return None
    logits = _moved_to_product(ir.reshape(softmax.operand, view.base.shape), view.applied_to)
    return softmax.of(logits, lambda x, fill: x) if logits else None


def _moved_to_product(
    x: Value, move: Callable[[Value], Value], most: int = MOST_STEPS
) -> Value | None:
    """`move(x)`, where `x` is a function of a product whose elements `move` puts back in order."""
    view = view_of(x)
    node, shape = view.base.node, view.base.shape

    def moved(y: Value) -> Value:
        return move(view.applied_to(ir.broadcast(y, shape)))

    if _is_float_product(node):
        for scores in (node.result, swapped(node.replace(node.operands[::-1]).result)):
            if (outcome := view_of(result := moved(scores))).keeps_order:
                return ir.reshape(outcome.base, result.shape)
    if most and _is_plain_function(node):
        for position, y in enumerate(node.operands):
            if y.shape == shape and (path := _moved_to_product(y, moved, most - 1)):
                terms = [compact(moved(term)) if term.rank else term for term in node.operands]
                return node.replace(ir.with_entry(terms, position, path)).result
    return None


def _is_float_product(node: Node) -> bool:
    return node.primitive == "contract" and node["dtype"] == np.float32


def keeps_rows(node: Node) -> bool:
    is_view = node.primitive in ("reshape", "live_prefix")
    return is_view and node.operands[0].shape[-1:] == node.result.shape[-1:]


def _unwrapped(x: Value) -> Value:
    """Beneath reshapes, and beneath the mask with which the padder hides an open row's end."""
    if tail := operands_of(x, "neutral_tail"):
        match operands_of(tail[0], "select"):
            case _, live, _:
                x = live
    while keeps_rows(x.node):
        x = x.node.operands[0]
    return x


def _length(rows: Value) -> Value | None:
    """Where they end, if the padder has marked that."""
    return rows.node.operands[1] if rows.node.primitive == "neutral_tail" else None


@dataclass(frozen=True)
class Softmax:
    operand: Value  # with any mask on its rows' open ends
    beta: float
    length: Value | None

    def of(self, logits: Value, visible: Callable[[Value, float], Value]) -> Value:
        """The same function of other logits. The reductions read what `visible` leaves."""
        shifted = logits - ir.reduce(visible(logits, -np.inf), "maximum", [-1], keep_axes=True)
        powers = ir.exp(shifted if self.beta == 1 else shifted * self.beta)
        return powers * (1 / ir.reduce(visible(powers, 0), "add", [-1], keep_axes=True))


def _as_softmax(y: Value) -> Softmax | None:
    """If y = p / sum(p) along each row, where p = exp(beta * (x - max(x)))."""
    if not (quotient := _as_quotient(y)):
        return None
    powers, total = quotient
    if powers.node.primitive != "exp" or not (summed := _reduced_rows(total, "add", powers)):
        return None
    (shifted,), beta = powers.node.operands, 1.0
    if scaled := operands_of(shifted, "multiply"):
        shifted, beta = scaled[0], number_of(scaled[1])
    match operands_of(shifted, "subtract"):
        case x, largest if 0 < beta < math.inf and (rows := _reduced_rows(largest, "maximum", x)):
            operand, length = operands_of(rows, "neutral_tail") or (rows, None)
            return Softmax(operand, beta, length) if length is _length(summed) else None
    return None


def _as_quotient(y: Value) -> tuple[Value, ...]:
    """(p, q) if y = p / q or y = p * (1 / q), and otherwise empty."""
    if factors := operands_of(y, "multiply"):
        match operands_of(factors[1], "divide"):
            case one, divisor if number_of(one) == 1:
                return factors[0], divisor
    return operands_of(y, "divide")


def _reduced_rows(column: Value, combiner: str, x: Value) -> Value | None:
    """If `column` combines each row of `x`: those rows, as the reduction reads them."""
    (column,) = operands_of(column, "broadcast") or (column,)
    (flat,) = operands_of(column, "reshape") or (column,)
    if column.shape != (*x.shape[:-1], 1) or not (operands := operands_of(flat, "reduce")):
        return None
    (rows,) = operands
    is_along_rows = flat.node["axes"][-1] == rows.rank - 1 and rows.shape == x.shape
    is_match = flat.node["combiner"] == combiner and _unwrapped(rows) is _unwrapped(x)
    return rows if is_along_rows and is_match else None


def _is_plain_function(node: Node) -> bool:
    is_typed = all(x.dtype in (np.float32, bool) for x in node.operands)
    return node.has(Trait.ELEMENTWISE) and is_typed and not node.attributes


def path_from_product(x: Value, most: int = MOST_STEPS) -> list[Value]:
    """A product, and the values of its size that lead from there to `x`. Or nothing."""
    if _is_float_product(x.node):
        return [x]
    if most and (keeps_rows(x.node) or _is_plain_function(x.node)):
        for operand in x.node.operands:
            is_whole = operand.size == x.size
            if is_whole and (path := path_from_product(operand, most - 1)):
                return [*path, x]
    return []


def compact(x: Value, depth: int = MOST_STEPS) -> Value:
    """The least that broadcasts to `x`. PyTorch spreads a mask on the keys over all the queries."""
    if (array := array_of(x)) is not None:
        for axis in range(array.ndim):
            first = array.take([0], axis)
            array = first if (array == first).all() else array
        return x if array.shape == x.shape else ir.constant(array)
    if x.node.primitive == "broadcast":
        return compact(x.node.operands[0], depth)
    if x.node.primitive in REORDERINGS and (axes := view_of(x, (*REORDERINGS, "broadcast")).axes):
        varies = (any(digit.stride for digit in digits) for digits in axes)
        return ir.slice(
            x, [0] * x.rank, [n if v else 1 for n, v in zip(x.shape, varies, strict=True)]
        )
    if depth and _is_plain_function(x.node):
        return x.node.replace([compact(y, depth // 2) for y in x.node.operands]).result
    return x
