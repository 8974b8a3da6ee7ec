"""Indices and positions that may be known only at run time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowlite import ir
from lowlite.ir.primitives import may_equal
from lowlite.lowering.operation import Format, Operand, Operation


def size_vector(
    op: Operation, x: Operand, what: str, length: int | None = None, low: int = 0
) -> list[Any]:
    """`op.sizes` of an operand that must be a vector."""
    require_vector(x, what, length)
    return op.sizes(x, low)


def size_pairs(op: Operation, x: Operand, what: str, count: int) -> list[tuple[Any, Any]]:
    """An amount before and an amount after, for each of `count` axes."""
    ir.require(x.shape == (count, 2), f"{what} must have shape [{count}, 2], not {list(x.shape)}")
    sizes = op.sizes(x)
    ir.require(all(size >= 0 for size in sizes), f"{what} {sizes} must not be negative")
    return list(zip(sizes[::2], sizes[1::2], strict=True))


def require_vector(x: Operand, what: str, length: int | None = None) -> None:
    fits = (
        x.rank == 1 and ir.is_integer(x.dtype) and (length is None or may_equal(length, x.shape[0]))
    )
    count = "" if length is None else f"{length} "
    ir.require(fits, lambda: f"{what} must be a vector of {count}integers, not {x.value.type}")


def scalar(x: Operand, what: str) -> ir.Value:
    ir.require(x.value.size == 1, lambda: f"{what} must be one value, not {x.value.type}")
    return ir.reshape(x.value, ())


def known_axis(op: Operation, axis: Operand, rank: int) -> int:
    ir.require(ir.is_integer(axis.dtype), lambda: f"the axis must be an integer, not {axis.dtype}")
    return ir.normalize_axis(int(op.known(scalar(axis, "the axis"))), rank)


def element(vector: ir.Value, index: int) -> ir.Value:
    """One scalar of a vector. It is a constant if it was one before the vector was joined."""
    if vector.node.primitive == "constant" and vector.rank == 1 and index < vector.size:
        return ir.constant(np.asarray(vector.node["array"])[index], vector.dtype)
    if vector.node.primitive == "concatenate":
        for part in vector.node.operands:
            if index < part.size:
                return element(part, index)
            index -= part.size
    return ir.reshape(ir.slice_axis(vector, 0, index, 1), ())


def components(indices: ir.Value) -> list[ir.Value]:
    """One array of indices for each position along the last axis."""
    return [
        ir.reshape(ir.slice_axis(indices, -1, position, 1), indices.shape[:-1])
        for position in range(indices.shape[-1])
    ]


def guarded(x: ir.Value, condition: ir.Value, message: str) -> ir.Value:
    """`ir.checked`, left out where constants already satisfy it."""
    known = ir.constant_value(condition)
    return x if known is not None and known.all() else ir.checked(x, condition, message)


def widened(index: ir.Value) -> ir.Value:
    """Indices in a signed type that can also hold any size."""
    ir.require(ir.is_integer(index.dtype), f"indices must be integers, not {index.dtype}")
    return ir.convert(index, np.int32 if np.can_cast(index.dtype, np.int32) else np.int64)


def bounded(index: ir.Value, size: ir.Dimension, what: str = "an index") -> ir.Value:
    """`index`, unless one of them is outside an axis of `size`: then the run fails."""
    index = widened(index)
    message = f"{what} is out of range: it must be at least 0 and less than {size}"
    return guarded(index, (index >= 0) & (index < size), message)


def coordinates(indices: ir.Value, shape: Sequence[ir.Dimension]) -> list[ir.Value]:
    """Checked indices into the leading axes of `shape`, from vectors along the last axis."""
    fits = indices.rank >= 1 and indices.shape[-1] <= len(shape)
    ir.require(fits, f"indices {indices.type} do not fit the shape {list(shape)}")
    return [
        bounded(index, shape[axis], f"an index for axis {axis}")
        for axis, index in enumerate(components(indices))
    ]


def scatter_sum(updates: ir.Value, indices: ir.Value, shape: Sequence[ir.Dimension]) -> ir.Value:
    """Zeros of `shape`, with each update added at its vector of `indices`."""
    combiner = "or" if updates.dtype.kind == "b" else "add"
    if where := coordinates(indices, shape):
        return ir.scatter(ir.full(shape, 0, updates.dtype), updates, *where, combiner=combiner)
    # An empty vector of indices addresses the whole tensor.
    return ir.reshape(ir.reduce(updates, combiner, range(indices.rank - 1)), shape)


def along(values: ir.Value, axis: int, rank: int) -> ir.Value:
    """A vector, shaped to broadcast along one axis of `rank` axes."""
    return ir.reshape(values, ir.with_entry([1] * rank, axis, values.size))


def positions(shape: Sequence[ir.Dimension], axis: int) -> ir.Value:
    """Each element's index along `axis`, shaped to broadcast against `shape`."""
    return along(ir.iota([shape[axis]]), axis, len(shape))


def window(x: ir.Value, axis: int, start: ir.Value, size: Any, stride: int = 1) -> ir.Value:
    """A slice of one axis from a start that may be data. The run fails if it leaves `x`."""
    if (known := ir.constant_value(start)) is not None:
        return ir.slice_axis(x, axis, int(known), size, stride)
    if size == 0:
        return ir.slice_axis(x, axis, 0, 0)
    reach, start = (size - 1) * stride, widened(start)
    low, high = (0, x.shape[axis] - 1 - reach) if stride > 0 else (-reach, x.shape[axis] - 1)
    ir.require(ir.bounds(high - low)[1] >= 0, f"a slice of {size} is too long for {x.type}")
    message = f"the slice is out of range: on axis {axis} it must begin from {low} to {high}"
    start = ir.checked(start, (start >= low) & (start <= high), message)
    if stride != 1:
        return ir.gather(x, start + ir.iota([size], 0, start.dtype) * stride, axis=axis)
    starts = ir.with_entry([0] * x.rank, axis, start)
    return ir.dynamic_slice(x, starts, ir.with_entry(x.shape, axis, size))


def stored_zero(slot: Format) -> ir.Value:
    """What a tensor holds where nothing was put: its zero point, or an empty string."""
    if not slot.is_quantized:
        return ir.constant(b"" if slot.dtype.kind == "O" else 0, slot.dtype)
    limits, zero = np.iinfo(slot.dtype), slot.zero_point
    ir.require(limits.min <= zero <= limits.max, f"zero point {zero} is outside {slot.dtype}")
    return ir.constant(zero, slot.dtype)


def take_along(x: ir.Value, index: ir.Value, axis: int) -> ir.Value:
    """A gather on `axis`, where `index` shares the earlier axes with `x`."""
    leading = (along(ir.iota([x.shape[i]]), i, index.rank) for i in range(axis))
    return ir.gather(x, *leading, index)


def read_at(x: ir.Value, index: ir.Value, axis: int = 0) -> ir.Value:
    """x[index] along `axis`, for a scalar index that a run decides."""
    starts = ir.with_entry([0] * x.rank, axis, index)
    part = ir.dynamic_slice(x, starts, ir.with_entry(x.shape, axis, 1))
    return ir.reshape(part, x.shape[:axis] + x.shape[axis + 1 :])


def write_at(x: ir.Value, index: ir.Value, part: ir.Value, axis: int = 0) -> ir.Value:
    """`x` with x[index] = part along `axis`."""
    return ir.update_slice(x, ir.expand_dims(part, axis), ir.with_entry([0] * x.rank, axis, index))
