"""Choosing elements by their values: the largest, the distinct, or those that are not zero."""

import functools
import math

import numpy as np

from lowlite import ir
from lowlite.lowering.indices import scalar, take_along
from lowlite.lowering.operation import Operand, Operation, lowers

_GROUPED = ("float32", "int32", "int16", "int8", "uint8")  # the types that `_select` takes


@lowers("TOPK_V2")
def top_k(op: Operation, x: Operand, k: Operand) -> tuple[ir.Value, ir.Value]:
    """Ties go to the lower index, and NaN comes last."""
    ir.require(x.rank >= 1, "the input cannot be a scalar")
    [count], size = op.sizes(scalar(k, "k")), x.shape[-1]
    count = ir.larger(count, 0)
    ir.require(ir.bounds(size - count)[1] >= 0, f"k is {count}, but a row has only {size} elements")
    if isinstance(count, int) and isinstance(size, int) and count and x.dtype.name in _GROUPED:
        index = ir.composite("top_k", functools.partial(_select, k=count), x.value, k=count)
    else:
        index = _first(x.value, count)
    return take_along(x.value, index, x.rank - 1), ir.convert(index, _index_dtype(op))


def _index_dtype(op: Operation) -> np.dtype:
    fits = len(op.outputs) == 2 and ir.is_integer(op.outputs[1].dtype)
    ir.require(fits, "its outputs must be values and integer indices")
    return op.outputs[1].dtype


def _first(x: ir.Value, k: ir.Dimension) -> ir.Value:
    order = ir.argsort(-x) if ir.is_float(x.dtype) else ir.argsort(x, descending=True)
    return ir.slice_axis(order, -1, 0, k)


def _select(x: ir.Value, k: int) -> ir.Value:
    """The indices of the k largest, which lie in the k stretches with the largest maxima.

    Stretches of this length make finding them cost as much as searching them.
    """
    *batch, size = x.shape
    length, axis = 1 << math.isqrt(2 * size // k).bit_length() >> 1, x.rank - 1
    if length < 4 or size <= 64:
        return _first(x, k)
    keys, count = _sortable(x), ir.ceiling_divide(size, length)
    padding = [*[(0, 0)] * axis, (0, count * length - size)]
    stretches = ir.reshape(ir.pad(keys, padding, np.iinfo(keys.dtype).min), [*batch, count, length])
    best = _first(ir.reduce(stretches, "maximum", [-1]), k)
    best = take_along(best, ir.argsort(best), axis)  # in their own order, for the sake of ties
    chosen = take_along(stretches, ir.expand_dims(best, -1), axis)
    found = _first(ir.reshape(chosen, [*batch, k * length]), k)
    return take_along(best, found / length, axis) * length + ir.remainder(found, length)


def _sortable(x: ir.Value) -> ir.Value:
    """Integers in the order of `x`, with both zeros alike and NaN lowest."""
    if ir.is_integer(x.dtype):
        return x
    magnitude = ir.bitcast(abs(x), np.int32)
    return ir.select(x >= 0, magnitude, ir.select(x < 0, -magnitude, -0x7FFFFFFF))


@lowers("WHERE")
def where(op: Operation, x: Operand) -> ir.Value:
    ir.require(x.rank >= 1, "the condition cannot be a scalar")
    chosen = ir.reshape(ir.convert(x.value, np.bool_), [x.value.size])
    flat, _, count = _compact(ir.iota(chosen.shape), chosen)
    columns = []
    for size in reversed(x.shape[1:]):
        columns.append(ir.remainder(flat, size))
        flat = flat / size
    found = ir.convert(ir.stack([flat, *reversed(columns)], 1), np.int64)
    return ir.slice_axis(found, 0, 0, op.sizes(count)[0])


@lowers("UNIQUE")
def unique(op: Operation, x: Operand) -> tuple[ir.Value, ir.Value]:
    """The distinct values in order of first appearance, and each element's place among them."""
    ir.require(x.rank == 1, f"the input must be a vector, not {x.value.type}")
    index, order = ir.iota(x.shape), ir.argsort(x.value)
    ordered = ir.gather(x.value, order)
    begins_run = ir.not_equal(ordered, ir.gather(ordered, index - 1))
    # The sort is stable, so a run of equal values begins with the one that appeared first.
    run = ir.scan(ir.select(begins_run, index, 0), combiner="maximum", axis=0)
    first = ir.scatter(index, ir.gather(order, run), order)
    distinct, places, count = _compact(x.value, ir.equal(first, index))
    distinct = ir.slice_axis(distinct, 0, 0, op.sizes(count)[0])
    return distinct, ir.convert(ir.gather(places, first), _index_dtype(op))


def _compact(x: ir.Value, chosen: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value]:
    """The chosen elements moved to the front of a vector, where each went, and how many."""
    ones = ir.convert(chosen, np.int32)
    places = ir.select(chosen, ir.scan(ones, combiner="add", axis=0) - 1, -1)
    return ir.scatter(ir.full(x.shape, 0, x.dtype), x, places), places, ir.reduce(ones, "add")
