"""SOFTMAX and LOG_SOFTMAX, along the last axis."""

from collections.abc import Callable
from functools import partial

import numpy as np

from lowlite import ir
from lowlite.ir.fixed_point import multiplier_and_shift
from lowlite.lowering.numerics import q31
from lowlite.lowering.numerics.quantization import rescale
from lowlite.lowering.numerics.tables import piecewise_linear
from lowlite.lowering.operation import Format, Operand, Operation, lowers


@lowers("SOFTMAX")
def softmax(op: Operation, x: Operand) -> ir.Value:
    beta = op["beta"]
    ir.require(np.isfinite(beta), f"beta must be finite, not {beta}")
    if x.dtype == np.int16:  # LiteRT's only kernel is many steps from the true function
        return _softmax_int16(x, beta, np.float32 if op.follows_micro else np.float64)
    if op.exact and _has_8_bit_kernel(x, beta):
        return _softmax_8_bit(x, beta, op.output)
    return _in_floats(op, x, "softmax", beta)


@lowers("LOG_SOFTMAX")
def log_softmax(op: Operation, x: Operand) -> ir.Value:
    if op.exact and _has_8_bit_kernel(x, 1.0):
        return _log_softmax_8_bit(x)
    return _in_floats(op, x, "log_softmax", 1.0)


def _has_8_bit_kernel(x: Format, beta: float) -> bool:
    """The reference kernels stop at steps that are too fine for their 26 fraction bits."""
    return x.dtype in (np.int8, np.uint8) and beta * x.scale >= 2**-26


def _row(x: ir.Value, combiner: str) -> ir.Value:
    return ir.reduce(x, combiner, [-1], keep_axes=True)


def softmax_of(x: ir.Value, beta: float = 1.0, name: str = "softmax") -> ir.Value:
    """Of floats. With the name "log_softmax", its logarithm."""

    def normalize(logits: ir.Value, beta: float) -> ir.Value:
        shifted = logits - _row(logits, "maximum")
        shifted = shifted if beta == 1 else shifted * beta
        powers = ir.exp(shifted)
        total = _row(powers, "add")
        return powers * (1 / total) if name == "softmax" else shifted - ir.log(total)

    return ir.composite(name, partial(normalize, beta=beta), x, beta=beta)


def _in_floats(op: Operation, x: Operand, name: str, beta: float) -> ir.Value:
    """A zero point cancels, and a scale is part of beta."""
    beta = beta if ir.is_float(x.dtype) else min(beta * x.scale, float(np.finfo(np.float32).max))
    y = softmax_of(ir.convert(x.value, np.float32), beta, name)
    if ir.is_float(x.dtype):
        return ir.convert(y, x.dtype)
    return rescale(y, 1 / op.output.scale, op.output)


class _Exponents:
    """What both 8-bit reference kernels know of each distance below a row's maximum."""

    def __init__(self, x: Operand, beta: float) -> None:
        scale = min(beta * x.scale * 2**26, q31.LARGEST)
        self.multiplier, self.shift = map(int, multiplier_and_shift(scale))
        self.radius = q31.fixed(31, 5) >> self.shift
        self.distances = ir.bitcast(_row(x.value, "maximum") - x.value, np.uint8)
        every = ir.iota([256], dtype=np.int64)
        self.logs = q31.scale_by(-ir.minimum(every, self.radius), self.multiplier, self.shift)
        self.powers = ir.select(every <= self.radius, q31.exp(self.logs), 0)
        self.total = _row(self.of(q31.shift_right(self.powers, 12)), "add")  # Q12

    def of(self, table: ir.Value) -> ir.Value:
        entries = np.asarray(ir.constant_value(table), np.int32)
        return ir.convert(ir.lookup(self.distances, entries), np.int64)


def _softmax_8_bit(x: Operand, beta: float, output: Format) -> ir.Value:
    """The output's type alone decides its scale: its whole range spans 0 to 1."""
    ir.require(output.dtype in (x.dtype, np.int16), f"it cannot turn {x.dtype} into {output.dtype}")
    exponents, limits = _Exponents(x, beta), np.iinfo(output.dtype)
    inverse = q31.reciprocal_of_one_plus(q31.normalized(exponents.total, 32) - 2**31)
    shift = q31.bit_length(exponents.total) + (11 - limits.bits)
    steps = q31.shift_right(q31.multiply(exponents.of(exponents.powers), inverse), shift)
    return ir.convert(ir.minimum(steps + limits.min, limits.max), output.dtype)


def _log_softmax_8_bit(x: Operand) -> ir.Value:
    """In steps of 1/16 down from the type's largest value, which stands for 0."""
    exponents, limits = _Exponents(x, 1.0), np.iinfo(x.dtype)
    log_total = q31.log(exponents.total)
    # The distance at which the difference of the logarithms would leave Q5.
    undo = multiplier_and_shift(2 ** (31 - exponents.shift) / exponents.multiplier)
    limit = ir.minimum(-q31.scale_by(log_total - 2**31, *map(int, undo)), exponents.radius + 1)
    steps = q31.shift_right(exponents.of(exponents.logs) - log_total, 22) + limits.max
    steps = ir.select(ir.convert(exponents.distances, np.int64) < limit, steps, limits.min)
    return ir.convert(ir.clamp(steps, limits.min, limits.max), x.dtype)


def _softmax_int16(x: Operand, beta: float, precision: type) -> ir.Value:
    """Tables of exp on [-10, 0] and of 1 / (1 + x) on [0, 1], with results in units of 2**-15."""

    def look_up(function: Callable, ends: list[float], steps: ir.Value) -> ir.Value:
        table = piecewise_linear(function, np.array(ends, precision), 2**15)
        return ir.convert(ir.lookup(steps, table), np.int32)

    scale = x.scale * beta / (10 / 65535)
    below = ir.convert(x.value, np.int32) - ir.convert(_row(x.value, "maximum"), np.int32)
    logits = ir.requantize(below, scale, 32767, np.int16, rounding="twice")
    powers = look_up(np.exp, [-10.0, 0.0], logits)
    total = ir.convert(_row(powers, "add"), np.int64)
    excess = ((q31.normalized(total, 31) + 2**13) >> 14) - 3 * 2**15
    excess = ir.convert(ir.minimum(excess, 32767), np.int16)
    inverse = look_up(lambda real: 1 / (1 + real), [0.0, 1.0], excess)
    shift = ir.convert(q31.bit_length(total) - 1, np.int32)
    steps = (((powers * inverse) >> (shift - 1)) + 1) >> 1
    return ir.convert(ir.minimum(steps, 32767), np.int16)
