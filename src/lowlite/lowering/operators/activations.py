"""Activation functions.

In float, those made of several primitives are named composites.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lowlite import ir
from lowlite.ir.fixed_point import single_rounding
from lowlite.lowering.numerics import q15, tables
from lowlite.lowering.numerics.quantization import (
    activate,
    centred,
    change_scale,
    is_scaled,
    rescale,
    scale_ratio,
    store,
    tabulate,
)
from lowlite.lowering.numerics.special_functions import expm1_by_tanh
from lowlite.lowering.operation import Format, Operand, Operation, lowers


@lowers("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")
def relu(op: Operation, x: Operand) -> ir.Value:
    if not is_scaled(x):
        return activate(x.value, op.name)
    return change_scale(x, scale_ratio(op.output, x.scale), op.output, op.exact, op.name)


@lowers("LOGISTIC", "TANH")
def sigmoid(op: Operation, x: Operand) -> ir.Value:
    is_tanh = op.name == "TANH"
    if is_scaled(x) and x.dtype == np.int16 and tables.power_of_two(op.output.scale) == -15:
        function = tables.tanh_int16 if is_tanh else tables.logistic_int16
        if op.follows_micro and op.output.dtype == np.int16:  # where a table is too large
            return ir.convert(ir.clamp(function(x.value, x.scale), -(2**15), 2**15 - 1), np.int16)

        def at(stored: np.ndarray) -> np.ndarray:
            return np.asarray(ir.constant_value(function(ir.constant(stored), x.scale)))

        return tabulate(x, at, op.output)
    return tables.apply(ir.tanh if is_tanh else ir.logistic, x, op.output)


@lowers("ELU")
def elu(op: Operation, x: Operand) -> ir.Value:
    def function(x: ir.Value) -> ir.Value:
        return ir.select(x < 0, expm1_by_tanh(x), x)

    return tables.apply(partial(ir.composite, "elu", function), x, op.output)


@lowers("GELU")
def gelu(op: Operation, x: Operand) -> ir.Value:
    approximate = op["approximate"]

    def function(x: Any, tanh: Callable = ir.tanh, erfc: Callable = lambda x: 1 - ir.erf(x)) -> Any:
        if approximate:
            return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
        return 0.5 * x * erfc(x * -math.sqrt(0.5))

    if is_scaled(x):
        at = partial(function, tanh=tables.c_function("tanhf"), erfc=tables.c_function("erfcf"))
        return tables.tabulate_real(at, x, op.output)
    named = partial(ir.composite, "gelu", function, approximate=approximate)
    return tables.apply(named, x, op.output)


@lowers("HARD_SWISH")
def hard_swish(op: Operation, x: Operand) -> ir.Value:
    def function(x: ir.Value, scale: float = 1) -> ir.Value:
        return x * ir.clamp(x * (scale / 6) + 0.5, 0, 1)

    if not is_scaled(x):
        return tables.apply(partial(ir.composite, "hard_swish", function), x, op.output)
    scale = scale_ratio(op.output, x.scale)
    # The reference kernel keeps log2(128 / scale) fraction bits: with few, it strays over a step.
    if x.dtype.itemsize == 1 and (op.exact or scale >= 16) and scale < 128:
        return tabulate(x, partial(_hard_swish_in_16_bits, x, op.output), op.output)
    return rescale(function(centred(x, np.float32), x.scale), scale, op.output)


def _hard_swish_in_16_bits(x: Format, output: Format, stored: np.ndarray) -> np.ndarray:
    """LiteRT's kernel: the input on the output's scale, times a gate that is a 15-bit fraction."""

    def multiplier_and_exponent(scale: np.float32) -> tuple[int, int]:
        multiplier, right_shift = single_rounding(scale, "once")
        return min(int(multiplier) + 2**15 >> 16, q15.LARGEST), 31 - int(right_shift)

    fine = (stored - x.zero_point) << 7
    multiplier, exponent = multiplier_and_exponent(np.float32(x.scale * 2**8 / 3))
    gate = q15.multiply(q15.saturate(fine << max(exponent - 1, 0)), multiplier)
    gate = q15.saturate(gate * 2) if exponent > 0 else q15.shift_right(gate, -exponent)

    multiplier, exponent = multiplier_and_exponent(np.float32(x.scale / 2**7 / output.scale))
    product = q15.multiply(fine, multiplier) * ((gate + 2**15) >> 1)
    truncated = np.sign(product) * (abs(product) >> 15)
    return q15.shift_right(truncated, max(-exponent, 0)) + output.zero_point


@lowers("LEAKY_RELU")
def leaky_relu(op: Operation, x: Operand) -> ir.Value:
    alpha = op["alpha"]
    if not is_scaled(x):
        function = partial(ir.composite, "leaky_relu", partial(_leak, slope=alpha), alpha=alpha)
        return tables.apply(function, x, op.output)
    if not op.exact:
        steps = _leak(centred(x, np.float32), alpha)
        return rescale(steps, scale_ratio(op.output, x.scale), op.output)
    steps = centred(x)
    below = ir.requantize(
        steps, scale_ratio(op.output, x.scale, abs(alpha)), 0, np.int32, rounding="twice"
    )
    return _by_sign(steps, -below if alpha < 0 else below, x, op.output)


@lowers("PRELU")
def prelu(op: Operation, x: Operand, alpha: Operand) -> ir.Value:
    if not is_scaled(x):
        return ir.composite("prelu", _leak, x.value, alpha.value)
    if not op.exact:
        steps = _leak(centred(x, np.float32), centred(alpha, np.float32) * alpha.scale)
        return rescale(steps, scale_ratio(op.output, x.scale), op.output)
    steps, scale = centred(x), scale_ratio(op.output, x.scale, alpha.scale)
    below = ir.requantize(steps * centred(alpha), scale, 0, np.int32, rounding="twice")
    return _by_sign(steps, below, x, op.output)


def _leak(x: ir.Value, slope: ir.Value | float) -> ir.Value:
    return ir.select(x < 0, x * slope, x)


def _by_sign(steps: ir.Value, below: ir.Value, x: Format, output: Format) -> ir.Value:
    """The input's `steps` on the output's scale, or where they are negative, `below`."""
    above = ir.requantize(steps, scale_ratio(output, x.scale), 0, np.int32, rounding="twice")
    return store(ir.select(steps < 0, below, above), output)
