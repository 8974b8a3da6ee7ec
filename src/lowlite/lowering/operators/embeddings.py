"""Looking up rows of a table."""

import numpy as np

from lowlite import ir
from lowlite.lowering.indices import (
    along,
    bounded,
    element,
    require_vector,
    scatter_sum,
)
from lowlite.lowering.numerics.quantization import dequantize
from lowlite.lowering.operation import Operand, Operation, lowers
from lowlite.model import Quantization


@lowers("EMBEDDING_LOOKUP")
def embedding_lookup(op: Operation, ids: Operand, table: Operand) -> ir.Value:
    """A quantized table stays quantized. Only the rows that are read become floats."""
    index, quantization = _row_indices(ids, table), table.tensor.quantization
    if not (quantization and table.is_quantized and ir.is_float(op.output.dtype)):
        return ir.gather(table.value, index)
    if parameters := _parameters_by_row(table, quantization):
        return ir.convert(_real_rows(table, index, *parameters), op.output.dtype)
    return ir.convert(ir.gather(dequantize(table), index), op.output.dtype)


def _row_indices(ids: Operand, table: Operand) -> ir.Value:
    require_vector(ids, "the ids")
    ir.require(table.rank >= 2, f"the table must have at least 2 axes, not {table.rank}")
    return bounded(ids.value, table.shape[0], "an id")


def _real_rows(
    table: Operand, index: ir.Value, scales: np.ndarray, zero_points: np.ndarray
) -> ir.Value:
    rows = ir.gather(table.value, index)
    if table.tensor.type == "UINT8" and not zero_points.any():
        rows = ir.bitcast(rows, np.int8)  # old converters labelled signed weights as uint8

    def spread(parameters: np.ndarray) -> ir.Value:
        values = ir.constant(parameters[..., None])
        return ir.convert(values if len(parameters) == 1 else ir.gather(values, index), np.float32)

    count, width = max(scales.shape[1], zero_points.shape[1]), ir.product(table.shape[1:])
    blocks = ir.convert(ir.reshape(rows, [index.size, count, width // count]), np.float32)
    if zero_points.any():
        blocks = blocks - spread(zero_points)
    return ir.reshape(blocks * spread(scales), rows.shape)


def _parameters_by_row(table: Operand, quantization: Quantization) -> list[np.ndarray] | None:
    """Scales and zero points as [row, block], where one row may stand for all.

    None if they are not laid out by rows.
    """
    if quantization.block_scales is None:
        by_row = table.scales.size == 1 or quantization.axis == 0
        return [table.scales[:, None], table.zero_points[:, None]] if by_row else None
    rows, width, size = table.shape[0], ir.product(table.shape[1:]), quantization.block_size
    if quantization.axes or quantization.block_shape or not 0 < size <= width or width % size:
        return None
    parameters = []
    for tensor in (quantization.block_scales, quantization.block_zero_points):
        values = np.zeros((1, 1), np.float32) if tensor is None else tensor.data
        if values is None or values.dtype.kind in "Oc":
            return None
        if values.size not in (1, rows * width // size):
            return None
        parameters.append(values.reshape((1, 1) if values.size == 1 else (rows, width // size)))
    return parameters


@lowers("EMBEDDING_LOOKUP_SPARSE")
def embedding_lookup_sparse(
    op: Operation, ids: Operand, indices: Operand, shape: Operand, weights: Operand, table: Operand
) -> ir.Value:
    """Ids and weights are a sparse tensor, whose last axis is combined."""
    combiner = op["combiner"]
    ir.require(combiner in ("SUM", "MEAN", "SQRTN"), f"its combiner cannot be {combiner}")
    rows = ir.gather(table.value, _row_indices(ids, table))
    fits = indices.rank == 2 and indices.shape[1] >= 1 and weights.rank == 1
    ir.require(fits, f"indices {indices.value.type} and weights {weights.value.type} do not fit")
    require_vector(shape, "the dense shape", indices.shape[1])
    require_vector(ids, "the ids", weights.shape[0])
    sizes = [op.sizes(element(shape.value, axis))[0] for axis in range(shape.shape[0] - 1)]
    buckets = ir.slice_axis(indices.value, 1, 0, len(sizes))

    def totals(terms: ir.Value) -> ir.Value:
        return scatter_sum(terms, buckets, [*sizes, *terms.shape[1:]])

    weight = along(weights.value, 0, table.rank)
    result = totals(rows * weight)
    if combiner == "SUM":
        return result
    divisor = totals(weight) if combiner == "MEAN" else ir.sqrt(totals(weight * weight))
    is_used = totals(ir.full(weight.shape, True))
    return ir.select(is_used, result / divisor, 0)


@lowers("HASHTABLE_LOOKUP")
def hashtable_lookup(
    op: Operation, queries: Operand, keys: Operand, table: Operand
) -> tuple[ir.Value, ir.Value]:
    """Gives each key's row (zeros if it is missing), and a flag for whether it was found."""
    ir.require(table.rank >= 1, "the values cannot be a scalar")
    require_vector(queries, "the queries")
    require_vector(keys, "the keys", table.shape[0])
    index = _search(keys.value, queries.value)
    found = ir.equal(ir.gather(keys.value, index), queries.value)
    missing = b"" if table.dtype.kind == "O" else 0
    rows = ir.select(along(found, 0, table.rank), ir.gather(table.value, index), missing)
    return rows, ir.convert(found, np.uint8)


def _search(keys: ir.Value, queries: ir.Value) -> ir.Value:
    """For all queries at once, the last of the sorted keys that is no greater."""

    def halve(span: ir.Value, low: ir.Value) -> list[ir.Value]:
        half = span >> 1
        low = ir.select(ir.gather(keys, low + half) <= queries, low + half, low)
        return [span - half, low]

    start = ir.constant(keys.size, np.int32), ir.full(queries.shape, 0, np.int32)
    return ir.while_loop(lambda span, *_: span > 1, halve, *start)[1]
