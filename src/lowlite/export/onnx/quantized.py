"""QuantizeLinear and DequantizeLinear.

Eight-bit tensors between them are unsigned, weights included. On x86 without VNNI, ONNX Runtime
multiplies by signed weights with an instruction that saturates, which gives wrong sums.
"""

from typing import Any

import numpy as np

from lowlite import ir
from lowlite.export.onnx.scope import OnnxTranslator, form

BYTES = (np.int8, np.uint8)


def is_scale(scale: Any) -> bool:
    """Whether it and its inverse are both ordinary float32 numbers."""
    return bool(np.all((scale > 2.0**-100) & (scale < 2.0**100)))


def _offset(dtype: np.dtype) -> int:
    return -int(np.iinfo(dtype).min)


def _linear(scope: OnnxTranslator, x: ir.Value, scale: Any, zero_point: np.generic) -> ir.Value:
    """To stored values from real ones, or back."""
    parameters = ir.constant(scale, np.float32), ir.constant(zero_point)
    if ir.is_float(x.dtype):
        return scope.elementwise("QuantizeLinear", x, *parameters, dtype=zero_point.dtype)
    return scope.elementwise("DequantizeLinear", x, *parameters, dtype=np.float32)


def unsigned(scope: OnnxTranslator, x: ir.Value, zero_point: int) -> tuple[ir.Value, np.uint8]:
    """The same steps as uint8, and their zero point."""
    point = np.uint8(zero_point + _offset(x.dtype))
    if x.dtype == np.uint8:
        return x, point
    if x.node.is_constant:
        return ir.bitcast(x, np.uint8) ^ 128, point
    order = scope[x].order
    twin = scope.unsigned.get(x)
    if twin is None or scope[twin].order != order:
        twin = _linear(scope, _linear(scope, x, 1, np.int8(0)), 1, np.uint8(128))
    return twin, point


def dequantized(scope: OnnxTranslator, x: ir.Value, scale: float, zero_point: int) -> ir.Value:
    stored, point = unsigned(scope, x, zero_point)
    return _linear(scope, stored, scale, point)


def per_channel(
    scope: OnnxTranslator, x: ir.Value, scale: np.ndarray, zero_point: Any, axis: int
) -> str:
    """Dequantized weights or biases."""
    scales = scale.astype(np.float32).reshape(-1 if scale.size > 1 else ())
    points = np.full(scales.shape, zero_point, x.dtype)
    return scope.emit("DequantizeLinear", x, scales, points, axis=axis)


def quantized(scope: OnnxTranslator, node: ir.Node, real: ir.Value, scale: float) -> ir.Value:
    """The result of a `requantize` node, from real values in units of `scale`."""
    offset = _offset(node["dtype"])
    y = _linear(scope, real, scale, np.uint8(node["zero_point"] + offset))
    if node["high"] - node["low"] < 255:
        y = ir.clamp(y, node["low"] + offset, node["high"] + offset)
    if not offset:
        return y
    scope.unsigned[node.result] = y
    return _linear(scope, _linear(scope, y, 1, np.uint8(128)), 1, np.int8(0))


def gives_bytes(node: ir.Node) -> bool:
    """Whether QuantizeLinear rounds as this `requantize` does, and has its type."""
    fits = node["dtype"] in BYTES and node["rounding"] == "even" and is_scale(node["scale"])
    return fits and 0 <= node["zero_point"] + _offset(node["dtype"]) <= 255


@form("requantize")
def quantize(scope: OnnxTranslator, node: ir.Node, x: ir.Value) -> ir.Value | None:
    """QuantizeLinear divides, which can round a near tie the other way."""
    if not gives_bytes(node):
        return None
    real, scale = ir.convert(x, np.float32), node["scale"]
    if scale.size > 1 or (scope.exact and scale != 1):
        return quantized(scope, node, real * scale, 1)
    return quantized(scope, node, real, 1 / scale.item())


@form("multiply", "subtract")
def dequantize(scope: OnnxTranslator, node: ir.Node, x: ir.Value, y: ir.Value) -> ir.Value | None:
    """(float(stored) - zero point) * scale, of which either step may be missing."""
    inner, scale, zero_point = node, 1.0, 0.0
    if inner.primitive == "multiply":
        inner, scale = x.node, scope.number(y) or 0
    if inner.primitive == "subtract" and (point := scope.number(inner.operands[1])) is not None:
        inner, zero_point = inner.operands[0].node, point
    if inner.primitive != "convert" or x.dtype != np.float32 or scope.exact:
        return None
    (stored,) = inner.operands
    if stored.dtype not in BYTES or zero_point + _offset(stored.dtype) not in range(256):
        return None
    return dequantized(scope, stored, scale, int(zero_point)) if is_scale(scale) else None


@form("weighted_sum")
def weighted_sum(
    scope: OnnxTranslator, node: ir.Node, *terms: ir.Value, weights: tuple, zero_points: tuple
) -> ir.Value | None:
    scales = np.abs(weights)
    if terms[0].dtype not in BYTES or not is_scale(scales):
        return None
    x, y = (dequantized(scope, *term) for term in zip(terms, scales, zero_points, strict=True))
    return y - x if weights[0] < 0 else x - y if weights[1] < 0 else x + y
