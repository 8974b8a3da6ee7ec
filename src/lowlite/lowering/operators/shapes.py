"""Operators that read a shape, change it, or make a tensor of a given one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowlite import ir
from lowlite.lowering.indices import guarded, known_axis, require_vector, scalar, size_vector
from lowlite.lowering.operation import Operand, Operation, lowers


@lowers("RESHAPE")
def reshape(op: Operation, x: Operand, shape: Operand | None = None) -> ir.Value:
    if shape is not None and shape.rank == 1 and ir.is_integer(shape.dtype):
        sizes = _inferred_at_run_time(op, x, op.sizes(shape, low=-1))
    else:
        # Old converters could not write an empty list, and meant a scalar by [0].
        sizes = [] if list(op["new_shape"]) == [0] else list(op["new_shape"])
    if 0 in sizes and sizes.count(-1) == 1:
        # Any size would do for an empty tensor. LiteRT matches up the axes that are not empty.
        wanted = ir.product(size for size in sizes if size not in (0, -1))
        sizes[sizes.index(-1)] = ir.product(size for size in x.shape if size != 0) // wanted
    return ir.reshape(x.value, sizes)


def _inferred_at_run_time(op: Operation, x: Operand, sizes: list[Any]) -> list[Any]:
    """Where a symbolic size may turn out to be -1, a new one that is what it then stands for."""
    doubtful = [n for n in sizes if isinstance(n, ir.Expression) and n.bounds[0] == -1]
    if not doubtful or -1 in sizes:
        return sizes
    inferred = ir.constant(x.value.size, np.int64) / ir.constant(-ir.product(sizes), np.int64)
    given = {n: ir.constant(n, np.int64) for n in doubtful}
    settled = {n: op.sizes(ir.select(v < 0, inferred, v))[0] for n, v in given.items()}
    return [settled.get(n, n) for n in sizes]


@lowers("SQUEEZE")
def squeeze(op: Operation, x: Operand) -> ir.Value:
    axes = {ir.normalize_axis(axis, x.rank) for axis in op["squeeze_dims"]}
    for axis in axes:
        low, high = ir.bounds(x.shape[axis])
        ir.require(low <= 1 <= high, f"axis {axis} of {x.value.type} must have size 1")
    result = x.value
    if not axes:
        axes = {axis for axis, size in enumerate(x.shape) if size == 1}
        result = op.assuming(result, *(size - 2 for size in x.shape))  # an open axis stays
    return ir.reshape(result, [size for axis, size in enumerate(x.shape) if axis not in axes])


@lowers("EXPAND_DIMS")
def expand_dims(op: Operation, x: Operand, axis: Operand) -> ir.Value:
    return ir.expand_dims(x.value, known_axis(op, axis, x.rank + 1))


@lowers("TRANSPOSE")
def transpose(op: Operation, x: Operand, order: Operand) -> ir.Value:
    require_vector(order, "the permutation", x.rank)
    return ir.transpose(x.value, op.known(order).tolist())


def _as_vector(sizes: Sequence[Any], dtype: np.dtype) -> ir.Value:
    ir.require(dtype in (np.int32, np.int64), f"a shape is int32 or int64, not {dtype}")
    if all(isinstance(size, int) for size in sizes):
        return ir.constant(np.array(sizes, np.int64).astype(dtype))
    return ir.stack([ir.constant(size, dtype) for size in sizes], 0)


@lowers("SHAPE")
def shape_of(op: Operation, x: Operand) -> ir.Value:
    return _as_vector(x.shape, op.output.dtype)


@lowers("RANK")
def rank_of(op: Operation, x: Operand) -> ir.Value:
    return ir.constant(x.rank, np.int32)


@lowers("BROADCAST_ARGS")
def broadcast_args(op: Operation, first: Operand, second: Operand) -> ir.Value:
    require_vector(first, "a shape")
    require_vector(second, "a shape")
    rank = ir.larger(first.shape[0], second.shape[0])
    a, b = (ir.pad(x.value, [(rank - x.shape[0], 0)], 1) for x in (first, second))
    fits = ir.equal(a, b) | ir.equal(a, 1) | ir.equal(b, 1)
    return guarded(ir.select(ir.equal(a, 1), b, a), fits, "the shapes do not broadcast")


@lowers("BROADCAST_TO")
def broadcast_to(op: Operation, x: Operand, shape: Operand) -> ir.Value:
    return ir.broadcast(x.value, size_vector(op, shape, "the shape"))


@lowers("FILL")
def fill(op: Operation, shape: Operand, value: Operand) -> ir.Value:
    return ir.broadcast(scalar(value, "the value"), size_vector(op, shape, "the shape"))


@lowers("TILE")
def tile(op: Operation, x: Operand, multiples: Operand) -> ir.Value:
    result = x.value
    for axis, times in enumerate(size_vector(op, multiples, "the multiples", x.rank)):
        spread = ir.expand_dims(result, axis)
        repeated = ir.broadcast(spread, ir.with_entry(spread.shape, axis, times))
        result = ir.reshape(repeated, ir.with_entry(result.shape, axis, times * x.shape[axis]))
    return result


@lowers("RANGE")
def range_(op: Operation, start: Operand, limit: Operand, delta: Operand) -> ir.Value:
    first, step = scalar(start, "start"), scalar(delta, "delta")
    distance = scalar(limit, "limit") - first
    if ir.is_integer(step.dtype) and (stride := ir.constant_value(step)):
        # A fixed step keeps the count a plain expression of the limits.
        [length] = op.sizes(distance if stride > 0 else -distance)
        ir.require(ir.bounds(length)[1] >= 0, _WRONG_STEP)
        count = ir.ceiling_divide(length, abs(int(stride)))
    else:
        [count] = op.sizes(_count_steps(distance, step))
    return first + ir.iota([count], 0, first.dtype) * step


_WRONG_STEP = "delta must lead from start to limit"


def _count_steps(distance: ir.Value, step: ir.Value) -> ir.Value:
    leads = ((step > 0) & (distance >= 0)) | ((step < 0) & (distance <= 0))
    distance, step = abs(distance), abs(step)
    count = ir.ceil(distance / step) if ir.is_float(step.dtype) else (distance + step - 1) / step
    return guarded(ir.convert(count, np.int64), leads, _WRONG_STEP)
