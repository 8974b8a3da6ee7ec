"""StableHLO's general matrix product and convolution, in any order of axes."""

import numpy as np

from lowlite import ir
from lowlite.ir.primitives import may_match
from lowlite.lowering.numerics.quantization import dequantize, quantize
from lowlite.lowering.operation import Operand, Operation, lowers
from lowlite.lowering.stablehlo.common import (
    axes_option,
    option_per_axis,
    other_axes,
    pad_or_crop,
    padding_option,
    untranspose,
)


@lowers("STABLEHLO_DOT_GENERAL")
def dot_general(op: Operation, lhs: Operand, rhs: Operand) -> ir.Value:
    x, y, dtype = _factors(op, lhs, rhs)
    x, (batch, rows, depth) = _as_matrices(op, x, "lhs")
    y, (same_batch, columns, same_depth) = _as_matrices(op, y, "rhs")
    fits = may_match(batch, same_batch) and may_match(depth, same_depth)
    ir.require(fits, f"the shared axes of {lhs.value.type} and {rhs.value.type} differ")
    return _stored(op, ir.reshape(ir.contract(x, y, dtype=dtype), [*batch, *rows, *columns]))


def _as_matrices(op: Operation, x: ir.Value, side: str) -> tuple[ir.Value, list[ir.Shape]]:
    """`x` as [batch, free, contracted], and the sizes that went into each of the three."""
    batch = axes_option(op, f"{side}_batching_dimensions", x.rank)
    contracted = axes_option(op, f"{side}_contracting_dimensions", x.rank)
    free = other_axes(batch + contracted, x.rank)
    sizes = [tuple(x.shape[axis] for axis in axes) for axes in (batch, free, contracted)]
    ordered = ir.transpose(x, batch + free + contracted)
    return ir.reshape(ordered, [ir.product(group) for group in sizes]), sizes


@lowers("STABLEHLO_CONVOLUTION")
def convolution(op: Operation, lhs: Operand, rhs: Operand) -> ir.Value:
    x, weights, dtype = _factors(op, lhs, rhs)
    count = x.rank - 2
    ir.require(count >= 0 and weights.rank == x.rank, f"{weights.type} does not fit {x.type}")

    def layout(tensor: str, first: str, last: str) -> list[int]:
        space = axes_option(op, f"{tensor}_spatial_dimensions", count + 2, count)
        return [op[f"{tensor}_{first}_dimension"], *space, op[f"{tensor}_{last}_dimension"]]

    x = ir.transpose(x, layout("input", "batch", "feature"))
    weights = ir.transpose(weights, layout("kernel", "output_feature", "input_feature"))
    flips = option_per_axis(op, "window_reversal", count, default=0)
    weights = ir.reverse(weights, [axis for axis, flip in enumerate(flips, 1) if flip])
    x, groups = _grouped(op, x)

    strides = option_per_axis(op, "window_strides", count, default=1, low=1)
    spread = option_per_axis(op, "lhs_dilation", count, default=1, low=1)
    dilations = option_per_axis(op, "rhs_dilation", count, default=1, low=1)
    pairs = padding_option(op, count)
    if any(amount < 0 for pair in pairs for amount in pair):
        x = pad_or_crop(x, [(0, 0), *pairs, (0, 0)], 0, [1, *spread, 1])
        pairs, spread = [(0, 0)] * count, [1] * count
    if not count:
        x, weights = ir.expand_dims(x, 1), ir.expand_dims(weights, 1)
    result = ir.convolution(
        x,
        weights,
        strides=tuple(strides or [1]),
        dilations=tuple(dilations or [1]),
        padding=tuple(pairs or [(0, 0)]),
        dtype=dtype,
        groups=groups,
        input_dilations=tuple(spread) if any(n > 1 for n in spread) else (),
    )
    result = ir.reshape(result, result.shape[: count + 1] + result.shape[-1:])
    return untranspose(_stored(op, result), layout("output", "batch", "feature"))


def _grouped(op: Operation, x: ir.Value) -> tuple[ir.Value, int]:
    """Groups of the batch become groups of channels, the one kind that the primitive has."""
    by_feature, by_batch = (op[f"{kind}_group_count"] or 1 for kind in ("feature", "batch"))
    if by_batch == 1:
        return x, by_feature
    fits = by_feature == 1 and by_batch > 1 and x.shape[0] % by_batch == 0
    ir.require(fits, f"{by_batch} batch groups do not fit {x.type} in {by_feature} feature groups")
    batch, *space, channels = x.shape[0] // by_batch, *x.shape[1:]
    parted = ir.move_axis(ir.reshape(x, [by_batch, batch, *space, channels]), 0, -2)
    return ir.reshape(parted, [batch, *space, by_batch * channels]), by_batch


def _factors(op: Operation, lhs: Operand, rhs: Operand) -> tuple[ir.Value, ir.Value, np.dtype]:
    """Both operands as the primitives take them, and the type that their products are summed in."""
    x, y = dequantize(lhs), dequantize(rhs)
    dtypes = (x.dtype, y.dtype, op.output.dtype)
    is_real = all(dtype.kind in "biu" or ir.is_float(dtype) for dtype in dtypes)
    ir.require(is_real, f"it cannot multiply {x.type} by {y.type} into {op.output.dtype}")
    kind = "f" if any(map(ir.is_float, dtypes)) else "i"
    total = np.dtype(f"{kind}{max(4, *(dtype.itemsize for dtype in dtypes))}")
    if kind == "i" and all(ir.is_integer(v.dtype) and v.dtype.itemsize <= 2 for v in (x, y)):
        return x, y, total
    return ir.convert(x, total), ir.convert(y, total), total


def _stored(op: Operation, total: ir.Value) -> ir.Value:
    output = op.output
    return quantize(total, output) if output.is_quantized else ir.convert(total, output.dtype)
