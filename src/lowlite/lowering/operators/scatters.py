"""Writing to a tensor at indices that another tensor holds."""

import numpy as np

from lowlite import ir
from lowlite.ir.primitives import may_match
from lowlite.lowering.indices import (
    coordinates,
    guarded,
    require_vector,
    scalar,
    scatter_sum,
    size_vector,
    widened,
)
from lowlite.lowering.operation import Operand, Operation, lowers

SEGMENT_COMBINERS = {
    "UNSORTED_SEGMENT_SUM": "add",
    "UNSORTED_SEGMENT_PROD": "multiply",
    "UNSORTED_SEGMENT_MAX": "maximum",
    "UNSORTED_SEGMENT_MIN": "minimum",
}


@lowers("SCATTER_ND")
def scatter_nd(op: Operation, indices: Operand, updates: Operand, shape: Operand) -> ir.Value:
    """Updates to one place add up. LiteRT sums stored values, whatever their zero point."""
    return scatter_sum(updates.value, indices.value, size_vector(op, shape, "the shape"))


@lowers("SPARSE_TO_DENSE")
def sparse_to_dense(
    op: Operation, indices: Operand, shape: Operand, values: Operand, default: Operand
) -> ir.Value:
    sizes = size_vector(op, shape, "the shape")
    rows = indices.value if indices.rank > 1 else ir.reshape(indices.value, [indices.value.size, 1])
    fits = rows.rank == 2 and rows.shape[1] == len(sizes)
    ir.require(fits, f"indices {indices.value.type} do not fit the shape {sizes}")
    dense = ir.broadcast(scalar(default, "the default value"), sizes)
    return ir.scatter(dense, ir.broadcast(values.value, rows.shape[:1]), *coordinates(rows, sizes))


@lowers("SEGMENT_SUM")
def segment_sum(op: Operation, x: Operand, segments: Operand) -> ir.Value:
    ir.require(x.rank >= 1, "the data cannot be a scalar")
    require_vector(segments, "the segment ids", x.shape[0])
    ids = widened(segments.value)
    previous = ir.pad(ids, [(1, 0)], -1)
    last = ir.slice_axis(previous, 0, x.shape[0], 1)
    step = ids - ir.slice_axis(previous, 0, 0, x.shape[0])
    in_order = (ids >= 0) & (step >= 0) & (step <= 1)
    message = "a segment id is out of range: they must start at 0 and rise by at most 1"
    [count] = op.sizes(guarded(last + 1, in_order, message))
    return ir.scatter(ir.full([count, *x.shape[1:]], 0, x.dtype), x.value, ids, combiner="add")


@lowers(*SEGMENT_COMBINERS)
def unsorted_segment(op: Operation, x: Operand, segments: Operand, count: Operand) -> ir.Value:
    """Data with a negative id is left out."""
    fits = may_match(x.shape[: segments.rank], segments.shape)
    ir.require(fits, f"the shape of {x.value.type} must begin with {list(segments.shape)}")
    ir.require(ir.is_float(x.dtype) or ir.is_integer(x.dtype), f"the data cannot be {x.dtype}")
    [size] = op.sizes(scalar(count, "the number of segments"))
    ir.require(0 <= ir.bounds(size)[1] < 2**31, f"there cannot be {size} segments")
    ids = widened(segments.value)
    ids = guarded(ids, ids < size, f"a segment id is out of range: it must be less than {size}")

    combiner = SEGMENT_COMBINERS[op.name]
    empty = ir.identity_of(combiner, x.dtype)
    if ir.is_float(x.dtype):
        import ml_dtypes  # slow to load, and seldom needed

        largest = ml_dtypes.finfo(x.dtype).max
        empty = np.clip(empty, -largest, largest)
    initial = ir.full([size, *x.shape[segments.rank :]], empty, x.dtype)
    return ir.scatter(initial, x.value, ids, combiner=combiner)
