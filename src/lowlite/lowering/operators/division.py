"""Quotients and remainders. Dividing an integer by zero fails the run."""

import numpy as np

from lowlite import ir
from lowlite.ir.fixed_point import multiplier_and_shift
from lowlite.lowering.numerics import q31
from lowlite.lowering.numerics.quantization import centred, is_scaled, rescale, store
from lowlite.lowering.operation import Operand, Operation, lowers
from lowlite.lowering.operators.arithmetic import finish, require_alike


def unless_zero(divisor: ir.Value, result: ir.Value) -> ir.Value:
    return ir.checked(result, ir.not_equal(divisor, 0), "division by zero")


@lowers("DIV")
def divide(op: Operation, x: Operand, y: Operand) -> ir.Value:
    """Tiny quantized quotients are 0 where LiteRT overflows. Exact mode follows it on 0 / y."""
    require_alike(x, y)
    if not is_scaled(x):
        quotient = finish(op, x.value / y.value)
        return unless_zero(y.value, quotient) if ir.is_integer(x.dtype) else quotient
    activation = op["fused_activation_function"]
    scale = x.scale / (y.scale * op.output.scale)
    if op.exact:
        steps = _fixed_point_quotient(centred(x, np.int64), centred(y, np.int64), scale)
        quotient = store(steps, op.output, activation)
    else:
        ratio = centred(x, np.float32) / centred(y, np.float32)
        quotient = rescale(ratio, scale, op.output, activation)
    return unless_zero(centred(y), quotient)


def _fixed_point_quotient(x: ir.Value, y: ir.Value, scale: float) -> ir.Value:
    """round(scale * x / y), by way of a 31-bit reciprocal as in LiteRT."""
    x, y = ir.select(y < 0, -x, x), abs(y)
    headroom = 32 - q31.bit_length((x ^ (x >> 63)) * 2 + 1)
    inverse = q31.reciprocal_of_one_plus(q31.normalized(y, 32) & q31.LARGEST)
    multiplier, shift = multiplier_and_shift(scale)
    product = q31.multiply(q31.multiply(x << headroom, inverse), int(multiplier))
    bits = ir.clamp(headroom + q31.bit_length(y) - 1 - shift, 0, 62)
    # From 32 bits on, LiteRT's rounding threshold is -1, so 0 rounds up on every processor.
    # What such a shift makes of other numbers depends on the processor.
    return ir.select(ir.equal(x, 0) & (bits >= 32), 1, q31.shift_right(product, bits))


@lowers("FLOOR_DIV")
def floor_divide(op: Operation, x: Operand, y: Operand) -> ir.Value:
    """Dividing a float by zero fails too, as in LiteRT."""
    require_alike(x, y)
    if ir.is_integer(x.dtype):
        behind = _signs_differ(ir.remainder(x.value, y.value), y.value)
        return unless_zero(y.value, x.value / y.value - ir.convert(behind, x.dtype))
    # A narrower quotient could round up to a whole number, as 1 / 0.1 does in float32.
    quotient = ir.convert(x.value, np.float64) / ir.convert(y.value, np.float64)
    return unless_zero(y.value, ir.convert(ir.floor(quotient), x.dtype))


@lowers("FLOOR_MOD")
def floor_modulo(op: Operation, x: Operand, y: Operand) -> ir.Value:
    remainder = ir.remainder(x.value, y.value)
    result = ir.select(_signs_differ(remainder, y.value), remainder + y.value, remainder)
    return unless_zero(y.value, result) if ir.is_integer(x.dtype) else result


def _signs_differ(remainder: ir.Value, divisor: ir.Value) -> ir.Value:
    return ir.not_equal(remainder, 0) & ((remainder < 0) ^ (divisor < 0))
