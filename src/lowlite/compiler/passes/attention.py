"""Computing attention in one kernel, which never stores the scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from lowlite import ir
from lowlite.compiler.passes.attention_pattern import (
    Softmax,
    compact,
    keeps_rows,
    path_from_product,
    rewrite_attention,
    swapped,
)
from lowlite.compiler.schedule.fusion import beneath_reshape
from lowlite.compiler.select.primitives import LogitStep, attention, materialized
from lowlite.compiler.sizes.markers import neutral_tail
from lowlite.ir import Node, Program, Trait, Value
from lowlite.machines.description import FLOAT_DOT, Machine

FEWEST_KEYS = 16  # at least the rows of a tile
WIDEST_HEADS = 512  # channels of a query and of a value together, which wait on the stack


def fuse_attention(program: Program, machine: Machine) -> Program:
    if FLOAT_DOT.total not in machine.vector_types:
        return program
    return rewrite_attention(program, partial(_attention, machine=machine))


def _attention(mixing: Node, softmax: Softmax, machine: Machine) -> Value | None:
    """`mixing` is the product with the values. Queries take the lanes, so it needs enough."""
    weights, values = mixing.operands
    *batch, rows, channels = mixing.result.shape
    if rows < machine.lanes or weights.shape[-1] < FEWEST_KEYS:
        return None
    if not (logits := _as_logits(softmax.operand, (math.prod(batch), rows, weights.shape[-1]))):
        return None
    queries, keys = logits.scores.node.operands
    if keys.shape[-1] + channels > WIDEST_HEADS:
        return None
    heads = logits.scores.shape[:-2]
    dense_values = _by_head(materialized(swapped(values)), batch)
    if softmax.length:
        dense_values = neutral_tail(dense_values, softmax.length, axis=1)
    mixed = attention(
        _by_head(queries, heads),
        _by_head(_dense(keys), heads),
        dense_values,
        *logits.terms,
        heads=math.prod(batch),
        steps=tuple(logits.steps),
        beta=softmax.beta,
    )
    return ir.reshape(mixed, mixing.result.shape)


def _dense(x: Value) -> Value:
    """A KV cache is read where it is."""
    return materialized(x) if beneath_reshape(x).node.has(Trait.VIEW) else x


def _by_head(x: Value, batch: Sequence[int]) -> Value:
    """With one batch axis, which has a matrix for each head or one for all."""
    x = ir.broadcast(x, (*batch, *x.shape[-2:])) if math.prod(x.shape[:-2]) > 1 else x
    return ir.reshape(x, (-1, *x.shape[-2:]))


@dataclass(frozen=True)
class _Logits:
    """A function of the scores, in the form that `attention` takes."""

    scores: Value
    terms: list[Value]
    steps: list[LogitStep]


def _as_logits(x: Value, shape: tuple[int, int, int]) -> _Logits | None:
    """If `x` is an elementwise function of a product, whose `shape` is [head, query, key]."""
    if not (path := path_from_product(x)):
        return None
    scores, *derived = path
    if (math.prod(scores.shape[:-2]), *scores.shape[-2:]) != shape:
        return None
    terms, steps = [], []
    places: dict[Value, tuple[str, int]] = {scores: ("step", 0)}
    for y in derived:
        if keeps_rows(y.node):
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


def _as_term(x: Value, shape: tuple[int, ...], queries: int) -> Value | None:
    """`x`, which broadcasts to logits of this shape, as [head, key, query] with any of them 1."""
    splits = [i for i in range(len(shape)) if math.prod(shape[i:-1]) == queries]
    if not splits:
        return None
    x, split = compact(x), splits[-1]
    x = ir.reshape(x, (1,) * (len(shape) - x.rank) + x.shape)
    if math.prod(x.shape[split:-1]) > 1:
        x = ir.broadcast(x, (*x.shape[:split], *shape[split:-1], x.shape[-1]))
    x = swapped(ir.reshape(x, (*x.shape[:split], -1, x.shape[-1])))
    is_transposed = min(x.shape[-2:]) > 1 and not x.node.is_constant
    return _by_head(materialized(x) if is_transposed else x, shape[:split])
