"""Finding attention, softmax(f(Q K')) V, so that one kernel computes it without storing the scores.

Converters write it as two matrix products around a softmax, with or without a composite. So the
pattern is matched on primitives. f is any short elementwise function: a scale, a mask, a cap.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lowlite import ir
from lowlite.compiler.passes.simplify import array_of
from lowlite.compiler.select.primitives import LogitStep, attention, materialized
from lowlite.ir import Node, Program, Trait, Value
from lowlite.machines.description import FLOAT_DOT, Machine

FEWEST_KEYS = 16  # at least the rows of a tile
WIDEST_HEADS = 512  # channels of a query and of a value together, which wait on the stack
MOST_STEPS = 12


def fuse_attention(program: Program, machine: Machine) -> Program:
    if FLOAT_DOT.total not in machine.vector_types:
        return program
    readers = Counter([*program.results, *(x for node in program.nodes for x in node.operands)])

    def fused(old: Node, new: Node) -> Value | None:
        if not _is_float_product(old) or readers[_unwrapped(old.operands[0])] > 1:
            return None
        return _attention(new, machine)

    return ir.rewrite_knowing(program, fused)


def _attention(mixing: Node, machine: Machine) -> Value | None:
    """`mixing` is the product with the values. Queries take the lanes, so it needs enough."""
    weights, values = mixing.operands
    *batch, rows, channels = mixing.result.shape
    if rows < machine.lanes or weights.shape[-1] < FEWEST_KEYS:
        return None
    if not (softmax := _as_softmax(_unwrapped(weights))):
        return None
    if not (logits := _as_logits(softmax.operand, (math.prod(batch), rows, weights.shape[-1]))):
        return None
    queries, keys = logits.scores.node.operands
    if keys.shape[-1] + channels > WIDEST_HEADS:
        return None
    heads = logits.scores.shape[:-2]
    dense_values = _by_head(materialized(_swapped(values)), batch)
    if values.node.primitive == "neutral_tail":
        length = values.node.operands[1]
        dense_values = values.node.replace([dense_values, length], axis=1).result
    mixed = attention(
        _by_head(materialized(_swapped(queries)), heads),
        _by_head(materialized(keys), heads),
        dense_values,
        *logits.terms,
        heads=math.prod(batch),
        steps=tuple(logits.steps),
        beta=softmax.beta,
    )
    return ir.reshape(_swapped(mixed), mixing.result.shape)


def _is_float_product(node: Node) -> bool:
    return node.primitive == "contract" and node["dtype"] == np.float32


def _swapped(x: Value) -> Value:
    return ir.move_axis(x, -1, -2)


def _by_head(x: Value, batch: Sequence[int]) -> Value:
    """With one batch axis, which has a matrix for each head or one for all."""
    x = ir.broadcast(x, (*batch, *x.shape[-2:])) if math.prod(x.shape[:-2]) > 1 else x
    return ir.reshape(x, (-1, *x.shape[-2:]))


def _operands(x: Value, primitive: str) -> tuple[Value, ...]:
    """None, unless that primitive computes `x`."""
    return x.node.operands if x.node.primitive == primitive else ()


def _keeps_rows(node: Node) -> bool:
    is_view = node.primitive in ("reshape", "live_prefix")
    return is_view and node.operands[0].shape[-1:] == node.result.shape[-1:]


def _unwrapped(x: Value) -> Value:
    """Beneath reshapes, and beneath the mask with which the padder hides an open row's end."""
    if tail := _operands(x, "neutral_tail"):
        match _operands(tail[0], "select"):
            case _, live, _:
                x = live
    while _keeps_rows(x.node):
        x = x.node.operands[0]
    return x


@dataclass(frozen=True)
class _Softmax:
    operand: Value
    beta: float


def _as_softmax(y: Value) -> _Softmax | None:
    """If y = p / sum(p) along each row, where p = exp(beta * (x - max(x)))."""
    match _operands(y, "divide") or _operands(y, "multiply"):
        case powers, total if y.node.primitive == "divide":
            pass
        case powers, inverse if (parts := _operands(inverse, "divide")) and _number(parts[0]) == 1:
            total = parts[1]
        case _:
            return None
    if powers.node.primitive != "exp" or not _reduced_rows(total, "add", powers):
        return None
    (shifted,), beta = powers.node.operands, 1.0
    if scaled := _operands(shifted, "multiply"):
        shifted, beta = scaled[0], _number(scaled[1])
    match _operands(shifted, "subtract"):
        case x, largest if 0 < beta < math.inf and (rows := _reduced_rows(largest, "maximum", x)):
            return _Softmax(rows, beta)
    return None


def _number(x: Value) -> float:
    """NaN, unless `x` is a known scalar."""
    array = array_of(x)
    return array.item() if array is not None and not array.ndim else math.nan


def _reduced_rows(column: Value, combiner: str, x: Value) -> Value | None:
    """If `column` combines each row of `x`: those rows, with any mask on their open ends."""
    (column,) = _operands(column, "broadcast") or (column,)
    (flat,) = _operands(column, "reshape") or (column,)
    if column.shape != (*x.shape[:-1], 1) or not (operands := _operands(flat, "reduce")):
        return None
    (rows,) = operands
    is_along_rows = flat.node["axes"][-1] == rows.rank - 1 and rows.shape == x.shape
    if is_along_rows and flat.node["combiner"] == combiner and _unwrapped(rows) is _unwrapped(x):
        return (_operands(rows, "neutral_tail") or operands)[0]
    return None


@dataclass(frozen=True)
class _Logits:
    """A function of the scores, in the form that `attention` takes."""

    scores: Value
    terms: list[Value]
    steps: list[LogitStep]


def _as_logits(x: Value, shape: tuple[int, int, int]) -> _Logits | None:
    """If `x` is an elementwise function of a product, whose `shape` is [head, query, key]."""
    if not (path := _path_from_product(x, MOST_STEPS)):
        return None
    scores, *derived = path
    if (math.prod(scores.shape[:-2]), *scores.shape[-2:]) != shape:
        return None
    terms, steps = [], []
    places: dict[Value, tuple[str, int]] = {scores: ("step", 0)}
    for y in derived:
        if _keeps_rows(y.node):
            places[y] = places[y.node.operands[0]]
            continue
        operands = []
        for operand in y.node.operands:
            if operand not in places:
                if not (term := _as_term(operand, y.shape, shape[1])):
                    return None
                terms.append(term)
            operands.append(places.get(operand, ("term", len(terms) - 1)))
        steps.append(LogitStep(y.node.primitive, tuple(operands)))
        places[y] = "step", len(steps)
    return _Logits(scores, terms, steps)


def _is_plain_function(node: Node) -> bool:
    is_typed = all(x.dtype in (np.float32, bool) for x in node.operands)
    return node.has(Trait.ELEMENTWISE) and is_typed and not node.attributes


def _path_from_product(x: Value, most: int) -> list[Value]:
    """A product, and the values of its size that lead from there to `x`. Or nothing."""
    if _is_float_product(x.node):
        return [x]
    if most and (_keeps_rows(x.node) or _is_plain_function(x.node)):
        for operand in x.node.operands:
            is_whole = operand.size == x.size
            if is_whole and (path := _path_from_product(operand, most - 1)):
                return [*path, x]
    return []


def _as_term(x: Value, shape: tuple[int, ...], queries: int) -> Value | None:
    """`x`, which broadcasts to logits of this shape, as [head, key, query] with any of them 1."""
    splits = [i for i in range(len(shape)) if math.prod(shape[i:-1]) == queries]
    if not splits:
        return None
    x, split = _compact(x, MOST_STEPS), splits[-1]
    x = ir.reshape(x, (1,) * (len(shape) - x.rank) + x.shape)
    if math.prod(x.shape[split:-1]) > 1:
        x = ir.broadcast(x, (*x.shape[:split], *shape[split:-1], x.shape[-1]))
    x = _swapped(ir.reshape(x, (*x.shape[:split], -1, x.shape[-1])))
    is_transposed = min(x.shape[-2:]) > 1 and not x.node.is_constant
    return _by_head(materialized(x) if is_transposed else x, shape[:split])


def _compact(x: Value, depth: int) -> Value:
    """The least that broadcasts to `x`. PyTorch spreads a mask on the keys over all the queries."""
    if (array := array_of(x)) is not None:
        for axis in range(array.ndim):
            first = array.take([0], axis)
            array = first if (array == first).all() else array
        return x if array.shape == x.shape else ir.constant(array)
    if x.node.primitive == "broadcast":
        return _compact(x.node.operands[0], depth)
    if depth and _is_plain_function(x.node):
        return x.node.replace([_compact(y, depth // 2) for y in x.node.operands]).result
    return x
