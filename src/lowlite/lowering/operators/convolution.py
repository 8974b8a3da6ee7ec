"""Convolutions: plain, grouped, depthwise and transposed, in two and three dimensions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lowlite import ir
from lowlite.lowering.numerics import products
from lowlite.lowering.numerics.products import FLOAT32, INT32
from lowlite.lowering.operation import Operand, Operation, lowers
from lowlite.lowering.windows import (
    Padding,
    check_images,
    check_steps,
    mediapipe_options,
    padding_for,
    window_count,
)


@lowers("CONV_2D")
def conv_2d(op: Operation, x: Operand, weights: Operand, bias: Operand | None = None) -> ir.Value:
    return _forward(op, x, _arranged(x, weights, [0, 1, 2, 3]), bias)


@lowers("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(
    op: Operation, x: Operand, weights: Operand, bias: Operand | None = None
) -> ir.Value:
    filters = _arranged(x, weights, [3, 1, 2, 0])
    ir.require(filters.shape[-1] == 1, f"its weights {weights.value.type} must start with a 1")
    return _forward(op, x, filters, bias)


@lowers("CONV_3D")
def conv_3d(op: Operation, x: Operand, weights: Operand, bias: Operand | None = None) -> ir.Value:
    return _forward(op, x, _arranged(x, weights, [4, 0, 1, 2, 3]), bias)


@lowers("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def transpose_conv(
    op: Operation, shape: Operand, weights: Operand, x: Operand, bias: Operand | None = None
) -> ir.Value:
    flat = op.name == "TRANSPOSE_CONV"
    weights = _arranged(x, weights, [0, 1, 2, 3] if flat else [3, 0, 1, 2, 4])
    ir.require(shape.shape == (x.rank,), f"its output shape must have {x.rank} entries")
    dilations = (1, 1) if flat else _dilations(op, x)
    sizes = op.sizes(shape, low=1)[1:-1]
    x, geometry = _transposed(op, x, weights, sizes, op["padding"], _strides(op, x), dilations)
    return _convolve(op, x, _flipped(weights), bias, op["fused_activation_function"], **geometry)


@lowers("CUSTOM:Convolution2DTransposeBias")
def convolution_2d_transpose_bias(
    op: Operation, x: Operand, weights: Operand, bias: Operand
) -> ir.Value:
    """MediaPipe's operator. Its output size comes from the shapes in the file."""
    weights = _arranged(x, weights, [0, 1, 2, 3])
    before, after = x.tensor.shape, op.output.tensor.shape
    ir.require(len(before) == len(after) == 4, "its input and output must be declared as images")
    mode, steps = mediapipe_options(op, 2)
    strides = check_steps("strides", steps[::-1])
    sizes = [after[i] + (x.shape[i] - before[i]) * strides[i - 1] for i in (1, 2)]
    x, geometry = _transposed(op, x, weights, sizes, mode, strides, (1, 1))
    return _convolve(op, x, _flipped(weights), bias, "NONE", **geometry)


def _arranged(x: Operand, weights: Operand, order: Sequence[int]) -> Operand:
    """The weights as [output, *window, input]."""
    check_images(x.value, len(order))
    check_images(weights.value, len(order), "weights")
    ir.require(weights.value.size != 0, f"its weights {weights.value.type} are empty")
    return replace(weights, value=ir.transpose(weights.value, order))


def _flipped(weights: Operand) -> Operand:
    return replace(weights, value=ir.reverse(weights.value, range(1, weights.rank - 1)))


def _strides(op: Operation, x: Operand) -> tuple[int, ...]:
    return check_steps("strides", [op[f"stride_{axis}"] for axis in "dhw"[2 - x.rank :]])


def _dilations(op: Operation, x: Operand) -> tuple[int, ...]:
    return check_steps("dilations", [op[f"dilation_{axis}_factor"] for axis in "dhw"[2 - x.rank :]])


def _forward(op: Operation, x: Operand, weights: Operand, bias: Operand | None) -> ir.Value:
    strides, dilations = _strides(op, x), _dilations(op, x)
    spans = [*map(ir.dilated, weights.shape[1:-1], dilations)]
    padding = padding_for(op["padding"], x.shape[1:-1], spans, strides)
    groups = x.shape[-1] // weights.shape[-1]
    if not isinstance(groups, int):  # run-time paddings open the depth too, but seldom add to it
        groups = max(ir.bounds(groups)[0], 1)
    geometry = {"strides": strides, "dilations": dilations, "padding": padding, "groups": groups}
    return _convolve(op, x, weights, bias, op["fused_activation_function"], **geometry)


def _transposed(
    op: Operation,
    x: Operand,
    weights: Operand,
    sizes: Sequence[Any],
    mode: str,
    strides: Sequence[int],
    dilations: tuple[int, ...],
) -> tuple[Operand, dict[str, Any]]:
    """`x`, and the geometry that sends each pixel back over the window that produced it."""
    spans = [*map(ir.dilated, weights.shape[1:-1], dilations)]
    forward = padding_for(mode, sizes, spans, strides)
    padding = []
    for axis, (size, span, stride) in enumerate(zip(sizes, spans, strides, strict=True)):
        pixels, before = x.shape[axis + 1], forward[axis][0]
        low, high = ir.bounds(missing := window_count(mode, size, span, stride) - pixels)
        ir.require(low <= 0 <= high, f"{x.value.type} cannot grow to {list(sizes)} pixels")
        x = replace(x, value=op.assuming(x.value, missing, -missing))
        padding.append((span - 1 - before, size + before - ir.dilated(pixels, stride)))
    return x, {
        "strides": (1,) * len(spans),
        "dilations": dilations,
        "padding": tuple(padding),
        "input_dilations": tuple(strides),
    }


def _convolve(
    op: Operation,
    x: Operand,
    weights: Operand,
    bias: Operand | None,
    activation: str,
    **geometry: Any,
) -> ir.Value:
    multiply = partial(ir.convolution, **geometry)
    if products.is_hybrid(x, weights):
        return products.finish_floats(op, _hybrid(op, x, weights, **geometry), bias, activation)
    if ir.is_float(x.dtype):
        total = products.float_product(x, weights, multiply)
        return products.finish_floats(op, total, bias, activation)
    total = products.integer_product(x, weights, multiply)
    rounding = "narrow" if _sums_in_64_bits(op, x, bias) else "twice"
    return products.finish_integers(op, total, x, weights, bias, activation, rounding)


def _sums_in_64_bits(op: Operation, x: Operand, bias: Operand | None) -> bool:
    """Whether the reference kernel does, and so cuts its multiplier to 15 bits."""
    if bias is not None:
        return x.dtype == np.int16 and bias.dtype == np.int64
    return x.dtype == np.int16 and op.operator.options.get("quantized_bias_type") != "INT32"


def _hybrid(
    op: Operation, x: Operand, weights: Operand, padding: Padding, **geometry: Any
) -> ir.Value:
    """Each image has its own range. LiteRT's is symmetric for a CONV_2D with one weight scale."""
    images, axes = ir.convert(x.value, FLOAT32), range(1, x.rank)
    stored = products.hybrid_weights(weights)
    scales = products.channel_scales(weights, weights.shape[0])
    scale, zero_point = products.measure(images, axes, op.name != "CONV_2D" or scales.size > 1)
    multiply: products.Multiply = partial(ir.convolution, dtype=INT32, **geometry)
    if zero_point is None:
        total = multiply(products.to_int8(images, scale, None), stored, padding=padding)
    elif "input_dilations" in geometry:
        # Pixels meet different subsets of the weights, so the zero point has to come off first.
        steps = ir.convert(products.to_int8(images, scale, zero_point), np.int16)
        total = multiply(steps - ir.convert(zero_point, np.int16), stored, padding=padding)
    else:
        # Padded before it is quantized, every window holds the zero point once for each weight.
        steps = products.to_int8(ir.pad(images, [(0, 0), *padding, (0, 0)]), scale, zero_point)
        total = multiply(steps, stored, padding=((0, 0),) * len(padding))
        total -= ir.convert(zero_point, INT32) * ir.integer_sum(stored, axes)
    return ir.convert(total, FLOAT32) * (scale * scales)
