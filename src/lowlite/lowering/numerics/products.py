"""Activations times weights in every number format, for convolutions and matrix products alike."""

from collections.abc import Callable, Sequence

import numpy as np

from lowlite import ir
from lowlite.lowering.numerics.quantization import activate, activation_limits, dequantize, rescale
from lowlite.lowering.operation import Operand, Operation
from lowlite.lowering.stored import stored_floats
from lowlite.model import Quantization

# `ir.contract`, or `ir.convolution` with its geometry given. Output channels come last.
Multiply = Callable[..., ir.Value]
FLOAT32, INT32, INT64 = np.dtype(np.float32), np.dtype(np.int32), np.dtype(np.int64)


def is_hybrid(x: Operand, weights: Operand) -> bool:
    return ir.is_float(x.dtype) and ir.is_integer(weights.dtype)


def channel_scales(weights: Operand, channels: int) -> np.ndarray:
    """The weights' one scale, or one for each output channel."""
    scales = weights.scales
    fits = scales.size in (1, channels)
    ir.require(
        fits, lambda: f"its weights have {scales.size} scales for {channels} output channels"
    )
    return scales if scales.size > 1 else np.asarray(scales[0])


def add_bias(total: ir.Value, bias: Operand | None) -> ir.Value:
    """Integer sums take the bias as stored, even once they are held in floats."""
    if bias is None:
        return total
    channels = total.shape[-1]
    ir.require(
        bias.value.size == channels, lambda: f"its bias is {bias.value.type}, not [{channels}]"
    )
    return total + ir.convert(ir.reshape(bias.value, [channels]), total.dtype)


def finish_floats(
    op: Operation, total: ir.Value, bias: Operand | None, activation: str
) -> ir.Value:
    ir.require(ir.is_float(op.output.dtype), lambda: f"a float input cannot give {op.output.dtype}")
    if bias is not None:
        bias = Operand(bias.tensor, dequantize(bias))
    return ir.convert(activate(add_bias(total, bias), activation), op.output.dtype)


def float_product(x: Operand, weights: Operand, multiply: Multiply) -> ir.Value:
    """16-bit floats are multiplied and summed in float32."""
    dtype = x.dtype if x.dtype.itemsize > 4 else FLOAT32
    return multiply(ir.convert(x.value, dtype), ir.convert(weights.value, dtype), dtype=dtype)


def integer_product(x: Operand, weights: Operand, multiply: Multiply) -> ir.Value:
    narrow = all(ir.is_integer(y.dtype) and y.dtype.itemsize <= 2 for y in (x, weights))
    ir.require(narrow, lambda: f"it cannot multiply {x.dtype} by {weights.dtype}")
    dtype = INT32 if x.dtype.itemsize == weights.dtype.itemsize == 1 else INT64
    points = (x.zero_point, weights.zero_point)
    return multiply(x.value, weights.value, dtype=dtype, zero_points=points)


def finish_integers(
    op: Operation,
    total: ir.Value,
    x: Operand,
    weights: Operand,
    bias: Operand | None,
    activation: str,
    rounding: str,
) -> ir.Value:
    """Add the bias and requantize. Exact mode takes `rounding`, which may also be "float64"."""
    if bias is not None:
        ir.require(
            ir.is_integer(bias.dtype), lambda: f"its bias must be an integer, not {bias.dtype}"
        )
    scales = channel_scales(weights, total.shape[-1]).astype(np.float64) * x.scale / op.output.scale
    if not op.exact:
        total = total if total.dtype == INT32 else ir.convert(total, FLOAT32)
        return rescale(add_bias(total, bias), scales, op.output, activation)
    total = add_bias(total, bias)
    if rounding == "float64" and op.follows_micro:
        sums = total.dtype if bias is None else bias.dtype
        rounding = "narrow" if sums == total.dtype == INT64 else "twice"
        if weights.scales.size == 1:  # it multiplies the two scales in float32
            product = np.float32(x.scale) * np.float32(weights.scale)
            scales = np.asarray(float(product) / op.output.scale)
    if rounding != "float64":
        total = ir.convert(total, INT32) if rounding == "twice" else total
        return rescale(total, scales, op.output, activation, rounding)
    # With the largest float64 below a half added, truncating takes ties away from zero.
    steps, half = ir.convert(total, np.float64) * scales, np.nextafter(0.5, 0)
    low, high = (n - op.output.zero_point for n in activation_limits(op.output, activation))
    steps = ir.clamp(steps + ir.select(steps < 0, -half, half), low, high)
    return ir.convert(ir.convert(steps, INT32) + op.output.zero_point, op.output.dtype)


# Hybrid layers have float activations and integer weights. Quantizing the activations on the way
# in, each row or image to its own range, makes the product an integer one.


def measure(x: ir.Value, axes: Sequence[int], asymmetric: bool) -> tuple[ir.Value, ir.Value | None]:
    """The int8 scale and zero point, as floats, that span zero and the values along `axes`."""
    if not asymmetric:
        return ir.maximum(ir.reduce(abs(x), "maximum", axes, keep_axes=True), 0) / 127, None
    low = ir.minimum(ir.reduce(x, "minimum", axes, keep_axes=True), 0)
    high = ir.maximum(ir.reduce(x, "maximum", axes, keep_axes=True), 0)
    scale = (high - low) / 255
    return scale, ir.round(-128 - low * _inverse(scale))


def _inverse(scale: ir.Value) -> ir.Value:
    return ir.select(scale >= np.finfo(np.float32).tiny, 1 / scale, 0)


def to_int8(x: ir.Value, scale: ir.Value, zero_point: ir.Value | None) -> ir.Value:
    steps = x * _inverse(scale)
    return ir.requantize(steps if zero_point is None else steps + zero_point, 1, 0, np.int8)


def hybrid_weights(weights: Operand) -> ir.Value:
    """Weights as int8. Early converters declared them uint8, but stored the same bytes."""
    fits = ir.is_integer(weights.dtype) and weights.dtype.itemsize == 1
    ir.require(fits, lambda: f"a float input cannot have {weights.dtype} weights")
    return ir.bitcast(weights.value, np.int8)


def hybrid_product(rows: ir.Value, weights: Operand, asymmetric: bool) -> ir.Value:
    """rows[..., m, k] in float32 times integer weights[..., n, k], as float32 [..., m, n]."""
    ir.require(
        rows.rank >= 2 and weights.rank >= 2, lambda: f"{weights.value.type} is not a matrix"
    )
    quantization = weights.tensor.quantization
    if quantization is not None and quantization.block_scales is not None:
        return _blockwise_product(rows, weights, quantization)
    stored = hybrid_weights(weights)
    scale, zero_point = measure(rows, [-1], asymmetric)
    total = ir.contract(to_int8(rows, scale, zero_point), stored, dtype=INT32)
    if zero_point is not None:
        total -= ir.convert(zero_point, INT32) * ir.expand_dims(ir.integer_sum(stored, [-1]), -2)
    return ir.convert(total, FLOAT32) * scale * channel_scales(weights, total.shape[-1])


def _blockwise_product(rows: ir.Value, weights: Operand, quantization: Quantization) -> ir.Value:
    real, size, stored = dequantize(weights), quantization.block_size, hybrid_weights(weights)
    assert quantization.block_scales
    scales = stored_floats(quantization.block_scales)
    units, depth = weights.shape[-2:]
    plain = size and not (quantization.block_shape or quantization.block_zero_points)
    along_rows = plain and depth % size == 0 and scales.size * size == units * depth > 0
    if not (along_rows and rows.rank == weights.rank == 2):
        return ir.contract(rows, real, dtype=FLOAT32)
    block_scales = ir.reshape(scales, [units, depth // size])
    scale, zero_point = measure(rows, [-1], asymmetric=True)
    total = ir.scaled_contract(to_int8(rows, scale, zero_point), stored, block_scales)
    sums = ir.integer_sum(ir.reshape(stored, [*block_scales.shape, size]), [2])
    offset = ir.reduce(ir.convert(sums, FLOAT32) * block_scales, "add", [1])
    return (total - offset * zero_point) * scale
