"""Pools. Quantized ones work on stored values: the output has the input's scale."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lowlite import ir
from lowlite.lowering.numerics.quantization import activate, activation_limits
from lowlite.lowering.operation import Operand, Operation, lowers
from lowlite.lowering.windows import Padding, check_images, check_steps, padding_for


@dataclass(frozen=True)
class Pool:
    window: tuple[Any, ...]
    strides: tuple[int, ...]
    padding: Padding

    def combine(self, x: ir.Value, combiner: str) -> ir.Value:
        if self.window == x.shape[1:3] and self.padding == ((0, 0), (0, 0)):
            return ir.reduce(x, combiner, [1, 2], keep_axes=True)
        return ir.reduce_window(
            x,
            combiner=combiner,
            window=(1, *self.window, 1),
            strides=(1, *self.strides, 1),
            dilations=(1, 1, 1, 1),
            padding=((0, 0), *self.padding, (0, 0)),
        )

    def counts(self, x: ir.Value) -> ir.Value:
        """How many pixels of the image each window covers."""
        if self.padding == ((0, 0), (0, 0)):
            return ir.constant(ir.product(self.window), np.int32)
        return self.combine(ir.full([1, *x.shape[1:3], 1], 1, np.int32), "add")

    def average(self, x: ir.Value) -> ir.Value:
        if ir.is_float(x.dtype):
            return self.combine(x, "add") * (1 / ir.convert(self.counts(x), x.dtype))
        # Below 2**24 a float32 quotient truncates to the same integer, and it has vector code.
        largest = ir.bounds(ir.product(self.window))[1] * 256**x.dtype.itemsize
        total = self.combine(ir.convert(x, np.int32 if largest < 2**31 else np.int64), "add")
        counts = ir.convert(self.counts(x), total.dtype)
        total += ir.select(total < 0, -(counts >> 1), counts >> 1)
        dtype = np.float32 if largest < 2**24 else total.dtype
        quotient = ir.convert(total, dtype) / ir.convert(counts, dtype)
        return ir.convert(ir.convert(quotient, np.int32), x.dtype)


def _pool_over(x: ir.Value, mode: str, window: tuple[int, ...], strides: tuple[int, ...]) -> Pool:
    """The pool, less the part of its window that is padding wherever it stands."""
    check_images(x)
    strides = check_steps("strides", strides)
    padding = padding_for(mode, x.shape[1:3], window, strides)

    def trimmed(size: Any, span: int, stride: int, ends: tuple[Any, Any]) -> tuple[Any, Any]:
        if not isinstance(size, int) or size == 0:
            return span, ends
        travel = (size - 1) // stride * stride
        before, after = (min(end, travel) for end in ends)
        return span - sum(ends) + before + after, (before, after)

    spans, padding = zip(*map(trimmed, x.shape[1:3], window, strides, padding), strict=True)
    return Pool(spans, strides, padding)


def _pool(op: Operation, x: Operand) -> Pool:
    fits = ir.is_float(x.dtype) or (ir.is_integer(x.dtype) and x.dtype.itemsize <= 2)
    ir.require(fits, f"it cannot pool {x.dtype}")
    window, strides = (op["filter_height"], op["filter_width"]), (op["stride_h"], op["stride_w"])
    return _pool_over(x.value, op["padding"], window, strides)


def _activated(op: Operation, y: ir.Value) -> ir.Value:
    activation = op["fused_activation_function"]
    if ir.is_float(y.dtype) or activation == "NONE":
        return activate(y, activation)
    ir.require(y.dtype == op.output.dtype, f"it gives {y.dtype}, not {op.output.dtype}")
    return ir.clamp(y, *activation_limits(op.output, activation))


@lowers("MAX_POOL_2D")
def max_pool_2d(op: Operation, x: Operand) -> ir.Value:
    return _activated(op, _pool(op, x).combine(x.value, "maximum"))


@lowers("AVERAGE_POOL_2D")
def average_pool_2d(op: Operation, x: Operand) -> ir.Value:
    pool = _pool(op, x)
    wide = ir.convert(x.value, np.float32) if ir.is_float(x.dtype) else x.value
    y = ir.composite("average_pool", pool.average, wide, **vars(pool))
    return _activated(op, ir.convert(y, x.dtype))


@lowers("L2_POOL_2D")
def l2_pool_2d(op: Operation, x: Operand) -> ir.Value:
    ir.require(ir.is_float(x.dtype), f"its input must be a float, not {x.dtype}")
    pool = _pool(op, x)
    mean_square = ir.composite("average_pool", pool.average, x.value * x.value, **vars(pool))
    return _activated(op, ir.sqrt(mean_square))
