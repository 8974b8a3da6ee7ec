"""Quantized weights and data, stored or scaled in a way that more delegates read."""

import dataclasses

import numpy as np

from lowlite.errors import Error
from lowlite.model import Operator, Quantization, Tensor
from lowlite.model.editing import rewired
from lowlite.rewrite.rules import Accuracy, DeclinedError, encoding, require, rewrite, zero_point
from lowlite.rewrite.sketch import Sketch

_LAYERS = "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED"
# The functions of one operand that LiteRT can compute on int8.
_INT8_FUNCTIONS = "ABS ELU EXP GELU HARD_SWISH LEAKY_RELU LOG RELU RELU6 RSQRT SQRT"
# Operators with little arithmetic, whose 8-bit kernels are within a step of the real result.
_LIGHT = (
    "ABS ADD AVERAGE_POOL_2D ELU EXP GELU HARD_SWISH L2_NORMALIZATION LEAKY_RELU LOG LOG_SOFTMAX "
    "LOGISTIC MEAN MUL PRELU RESIZE_BILINEAR RSQRT SOFTMAX SQRT SQUARED_DIFFERENCE SUB SUM TANH"
)
_SMALLEST_SCALE = np.finfo(np.float32).tiny


def _quantization(tensor: Tensor) -> Quantization:
    if tensor.quantization is None:
        raise DeclinedError
    return tensor.quantization


@rewrite(_LAYERS, needs_shapes=False)
def widen_weights(b: Sketch, node: Operator, x: Tensor, weights: Tensor, *rest: Tensor) -> Tensor:
    """Weights of 2 or 4 bits are stored in 8, with the same values and scales."""
    require(weights.type in ("INT4", "INT2") and x.type in ("INT8", "INT16", "FLOAT32"))
    require(not _quantization(weights).block_scales, "no 8-bit layer has block scales")
    require(not node.options.get("quant_spec"), "it quantizes its input in blocks")
    wide = dataclasses.replace(weights, type="INT8")
    return b.again([x, b.stored(b.value(weights, "weights").astype(np.int8), wide), *rest])


@rewrite("FULLY_CONNECTED", Accuracy.ROUNDING, needs_shapes=False)
def channel_scales_as_product(
    b: Sketch, node: Operator, x: Tensor, weights: Tensor, bias: Tensor | None = None
) -> Tensor:
    """A dynamic-range FULLY_CONNECTED gets one scale, and a MUL applies each channel's own."""
    scales = _quantization(weights).scale
    require((x.type, weights.type) == ("FLOAT32", "INT8") and len(scales) > 1 and scales.max() > 0)
    require(not weights.sparsity and not zero_point(weights))
    require(bias is None or bias.type == "FLOAT32")
    uniform = b.constant(b.value(weights, "weights"), scale=scales.max())
    y = b.again([x, uniform, None], fused_activation_function="NONE")
    y = b.emit("MUL", [y, scales / scales.max()], y.shape)
    y = b.emit("ADD", [y, bias], y.shape) if bias else y
    return b.activate(y, node.options["fused_activation_function"])


@rewrite(f"{_LAYERS} TRANSPOSE_CONV BATCH_MATMUL", needs_shapes=False)
def positive_scales(b: Sketch, node: Operator, *inputs: Tensor | None) -> Tensor:
    """Weights with a scale of 0 become zeros with a positive scale."""
    operands = [*inputs, None, None]
    first, last = (2, 3) if node.op == "TRANSPOSE_CONV" else (0, 2)
    x, weights, bias = operands[first], operands[1], operands[last]
    if not (x and weights):
        raise DeclinedError
    if blocks := _quantization(weights).block_scales:
        operands[1] = _with_positive_blocks(b, weights, blocks)
        return b.again(operands[: len(inputs)])

    quantization = _quantization(weights)
    is_zero = abs(quantization.scale) < _SMALLEST_SCALE
    require(is_zero.any())
    # Any scale will do, so long as the factor from a sum to the result stays below 1.
    is_integer = "INT" in x.type
    factor = encoding(node.outputs[0])[1][0] / encoding(x)[1][0] if is_integer else 1
    scale = np.where(is_zero, np.float32(factor / 256), quantization.scale)
    channels = [
        len(scale) if axis == quantization.axis else 1 for axis in range(len(weights.shape))
    ]
    cleared = np.where(is_zero.reshape(channels), zero_point(weights), _integers(b, weights))
    operands[1] = b.stored(cleared, weights, scale=scale)
    if bias and is_integer:
        offsets = np.where(is_zero, 0, b.value(bias, "bias"))
        operands[last] = b.constant(offsets, bias.dtype, scale=scale * encoding(x)[1][0])
    return b.again(operands[: len(inputs)])


def _integers(b: Sketch, weights: Tensor) -> np.ndarray:
    return b.value(weights, "weights").astype(np.int16)


def _with_positive_blocks(b: Sketch, weights: Tensor, blocks: Tensor) -> Tensor:
    quantization, scales = _quantization(weights), b.value(blocks, "scales")
    require((scales == 0).any())
    is_plain = not (quantization.block_shape or quantization.block_zero_points)
    require(is_plain, "its blocks have zero points, or span several rows")
    rows = _integers(b, weights).reshape(scales.size, quantization.block_size)
    cleared = np.where(scales.reshape(-1, 1) == 0, 0, rows).reshape(weights.shape)
    positive = b.stored(np.where(scales == 0, np.ones_like(scales), scales), blocks)
    return b.stored(cleared, weights, block_scales=positive)


def _require_same_bytes(b: Sketch, x: Tensor, start: Tensor, operator: Operator) -> None:
    """The operator gives on `start` what the replaced nodes give on `x`, for all 256 values."""
    chain = [*b.upstream, b.node]
    tensors = [x, start, *(node.outputs[0] for node in (*chain, operator))]
    tables = {tensor: dataclasses.replace(tensor, shape=(256,)) for tensor in tensors}
    values = np.arange(256).astype(x.dtype)
    try:
        want = b.facts.evaluate([rewired(node, tables) for node in chain], tables[x], values)
        got = b.facts.evaluate([rewired(operator, tables)], tables[start], values)
    except Error:
        raise DeclinedError(f"its quantized {operator.op} fails on some values") from None
    require(np.array_equal(got, want), f"its quantized {operator.op} would round differently")


@rewrite("QUANTIZE")
def stay_quantized(b: Sketch, node: Operator, y: Tensor) -> Tensor:
    """DEQUANTIZE, a function and QUANTIZE become the function on int8, if all 256 results agree."""
    function = b.producer(y, _INT8_FUNCTIONS)
    [x], output = b.producer(function.inputs[0], "DEQUANTIZE").inputs, node.outputs[0]
    if not x or any(z.type != "INT8" or len(encoding(z)[1]) != 1 for z in (x, output)):
        raise DeclinedError
    result = b.emit(function.op, [x], x.shape, output, **function.options)
    _require_same_bytes(b, x, x, b.operators[-1])
    return result


@rewrite("QUANTIZE")
def cast_as_requantization(b: Sketch, node: Operator, y: Tensor) -> Tensor:
    """A CAST of bytes to float, then QUANTIZE, becomes RESHAPE to a scale of 1, then QUANTIZE."""
    [x], output = b.producer(y, "CAST").inputs, node.outputs[0]
    if not x or y.type != "FLOAT32" or not {x.type, output.type} <= {"INT8", "UINT8"}:
        raise DeclinedError
    require(not x.quantization and len(encoding(output)[1]) == 1)
    # A RESHAPE copies bytes whatever their scales, and so it can give them one.
    sizes, unit = np.array(x.shape, np.int32), b.tensor((), x.dtype, scale=1)
    scaled = b.emit("RESHAPE", [x, sizes], x.shape, unit)
    result = b.again([scaled])
    _require_same_bytes(b, x, scaled, b.operators[-1])
    return result


@rewrite(_LIGHT, Accuracy.STEP)
def in_float(b: Sketch, node: Operator, *inputs: Tensor) -> Tensor:
    """A light operator on 8-bit data runs in float, between DEQUANTIZE and QUANTIZE."""
    output, real = node.outputs[0], b.tensor(())
    data = [x for x in dict.fromkeys(inputs) if x.type not in ("INT32", "INT64")]
    require(all(x.type in ("INT8", "UINT8") and len(encoding(x)[1]) == 1 for x in (*data, output)))

    def dequantized(x: Tensor) -> Tensor:
        if not b.facts.is_known(x):
            return b.emit("DEQUANTIZE", [x], x.shape, real)
        return b.stored((_integers(b, x) - zero_point(x)) * _quantization(x).scale[0], real)

    floats = {x: dequantized(x) for x in data}
    y = b.emit(node.op, [floats.get(x, x) for x in inputs], output.shape, real, **node.options)
    return b.emit("QUANTIZE", [y], y.shape, output)
