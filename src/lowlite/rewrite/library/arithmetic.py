"""Compound arithmetic, as the simple operators that define it."""

import functools
import math

import numpy as np

from lowlite.model import Operator, Tensor
from lowlite.rewrite.rules import Accuracy, encoding, require, require_float, rewrite, zero_point
from lowlite.rewrite.sketch import Sketch

_CLAMPS = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_0_TO_1": (0, 1), "RELU_N1_TO_1": (-1, 1)}
_NORM_FLOOR = 1e-6  # LiteRT's


def _with(b: Sketch, op: str, x: Tensor, y: Tensor | float) -> Tensor:
    return b.emit(op, [x, y if isinstance(y, Tensor) else b.stored([y], x)], x.shape)


def _over_rows(b: Sketch, op: str, x: Tensor) -> Tensor:
    return b.emit(op, [x, [len(x.shape) - 1]], (*x.shape[:-1], 1), keep_dims=True)


@rewrite("ADD_N", Accuracy.ROUNDING)
def sum_as_additions(b: Sketch, node: Operator, *terms: Tensor) -> Tensor:
    """ADD_N becomes a chain of ADDs."""
    require(terms[0].type in ("FLOAT32", "INT32"), "its data is neither float32 nor int32")
    return functools.reduce(functools.partial(_with, b, "ADD"), terms)


@rewrite(" ".join(_CLAMPS))
def relu_as_bounds(b: Sketch, node: Operator, x: Tensor) -> Tensor:
    """A RELU of any kind becomes MAXIMUM and MINIMUM, after a QUANTIZE if it also rescales."""
    output, bounds, limits = node.outputs[0], _CLAMPS[node.op], (-math.inf, math.inf)
    if x.type != "FLOAT32":
        kind, scales, _ = encoding(output)
        require(kind in ("INT8", "UINT8") and len(scales) == 1, "it is neither float nor 8-bit")
        if encoding(x) != encoding(output):
            x = b.emit("QUANTIZE", [x], x.shape, output)
        steps = np.array(bounds, np.float32) / np.float32(scales[0])
        limits = np.iinfo(output.dtype).min, np.iinfo(output.dtype).max
        rounded = np.trunc(steps + np.copysign(0.5, steps))
        bounds = np.clip(rounded + zero_point(output), *limits).tolist()
    require(x.shape, "its input is a scalar")
    for op, bound, limit in zip(("MAXIMUM", "MINIMUM"), bounds, limits, strict=True):
        if bound != limit:
            x = _with(b, op, x, bound)
    return x


@rewrite("LEAKY_RELU", Accuracy.ROUNDING)
def leaky_relu_as_maximum(b: Sketch, node: Operator, x: Tensor) -> Tensor:
    """LEAKY_RELU becomes MUL and MAXIMUM."""
    require_float(x)
    require(x.shape, "its input is a scalar")
    alpha = node.options["alpha"]
    return _with(b, "MAXIMUM" if alpha <= 1 else "MINIMUM", x, _with(b, "MUL", x, alpha))


@rewrite("PRELU", Accuracy.ROUNDING)
def prelu_as_bounds(b: Sketch, node: Operator, x: Tensor, alpha: Tensor) -> Tensor:
    """PRELU becomes MAXIMUM, MINIMUM, MUL and ADD."""
    require_float(x, alpha)
    require(x.shape, "its input is a scalar")
    shape = node.outputs[0].shape
    below = b.emit("MUL", [_with(b, "MINIMUM", x, 0), alpha], shape)
    return b.emit("ADD", [_with(b, "MAXIMUM", x, 0), below], shape)


@rewrite("SQUARE SQUARED_DIFFERENCE")
def square_as_product(b: Sketch, node: Operator, x: Tensor, y: Tensor | None = None) -> Tensor:
    """SQUARE becomes MUL, and SQUARED_DIFFERENCE becomes SUB and MUL."""
    require_float(x)
    x = b.emit("SUB", [x, y], node.outputs[0].shape) if y else x
    return _with(b, "MUL", x, x)


@rewrite("CEIL")
def ceiling_as_floor(b: Sketch, node: Operator, x: Tensor) -> Tensor:
    """CEIL becomes FLOOR between two NEGs."""
    require_float(x)
    return functools.reduce(lambda y, op: b.emit(op, [y], y.shape), ("NEG", "FLOOR", "NEG"), x)


@rewrite("SOFTMAX", Accuracy.ROUNDING)
def beta_as_product(b: Sketch, node: Operator, x: Tensor) -> Tensor:
    """SOFTMAX's beta becomes a MUL before it."""
    require(node.options["beta"] != 1 and node.options["beta"] > 0)
    require_float(x)
    return b.again([_with(b, "MUL", x, node.options["beta"])], beta=1.0)


@rewrite("LOG_SOFTMAX", Accuracy.ROUNDING)
def log_softmax_as_sums(b: Sketch, node: Operator, x: Tensor) -> Tensor:
    """LOG_SOFTMAX becomes REDUCE_MAX, SUB, EXP, SUM and LOG."""
    require_float(x)
    shifted = _with(b, "SUB", x, _over_rows(b, "REDUCE_MAX", x))
    total = _over_rows(b, "SUM", b.emit("EXP", [shifted], x.shape))
    return _with(b, "SUB", shifted, b.emit("LOG", [total], total.shape))


@rewrite("L2_NORMALIZATION", Accuracy.ROUNDING)
def normalization_as_sums(b: Sketch, node: Operator, x: Tensor) -> Tensor:
    """L2_NORMALIZATION becomes MUL, SUM, SQRT, MAXIMUM and DIV."""
    require_float(x)
    require(node.options["fused_activation_function"] == "NONE", "it has a fused activation")
    total = _over_rows(b, "SUM", _with(b, "MUL", x, x))
    return _with(
        b, "DIV", x, _with(b, "MAXIMUM", b.emit("SQRT", [total], total.shape), _NORM_FLOOR)
    )


@rewrite("L2_POOL_2D", Accuracy.ROUNDING)
def l2_pool_as_average(b: Sketch, node: Operator, x: Tensor) -> Tensor:
    """L2_POOL_2D becomes MUL, AVERAGE_POOL_2D and SQRT."""
    require_float(x)
    options, shape = node.options | {"fused_activation_function": "NONE"}, node.outputs[0].shape
    mean = b.emit("AVERAGE_POOL_2D", [_with(b, "MUL", x, x)], shape, x, **options)
    return b.activate(b.emit("SQRT", [mean], shape), node.options["fused_activation_function"])


@rewrite("FAKE_QUANT", Accuracy.ROUNDING)
def fake_quantization_as_floor(b: Sketch, node: Operator, x: Tensor) -> Tensor:
    """FAKE_QUANT becomes a clamp, and FLOOR between two affine maps."""
    require_float(x)
    require(x.shape, "its input is a scalar")
    options = node.options
    first, last = np.float32(options["narrow_range"]), np.float32(2 ** options["num_bits"] - 1)
    low = np.float32(options["min"])
    step = (np.float32(options["max"]) - low) / (last - first)
    # The range moves so that zero lies on a step.
    zero = np.float32(math.floor(float(np.clip(first - low / step, first, last)) + 0.5))
    low, high = (first - zero) * step, (last - zero) * step
    for op, number in ("MAXIMUM", low), ("MINIMUM", high), ("SUB", low), ("MUL", 1 / step):
        x = _with(b, op, x, float(number))
    whole = b.emit("FLOOR", [_with(b, "ADD", x, 0.5)], x.shape)
    return _with(b, "ADD", _with(b, "MUL", whole, float(step)), float(low))
