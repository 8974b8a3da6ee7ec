"""Mathematical functions of one tensor."""

from functools import partial

import numpy as np

from lowlite import ir
from lowlite.lowering.numerics import q31, tables
from lowlite.lowering.numerics.quantization import (
    activation_limits,
    centred,
    is_scaled,
    on_real_values,
    rescale,
    scale_ratio,
    tabulate,
)
from lowlite.lowering.operation import Format, Operand, Operation, lowers


@lowers("CEIL", "COS", "EXP", "FLOOR", "ROUND", "SIN")
def primitive_function(op: Operation, x: Operand) -> ir.Value:
    return tables.apply(partial(ir.elementwise, op.name.lower()), x, op.output)


@lowers("ABS")
def absolute(op: Operation, x: Operand) -> ir.Value:
    if not is_scaled(x):
        return abs(x.value)
    scale = scale_ratio(op.output, x.scale)
    return rescale(abs(centred(x)), scale, op.output, rounding="twice" if op.exact else "even")


@lowers("NEG")
def negate(op: Operation, x: Operand) -> ir.Value:
    """Negates stored values, as LiteRT does. Quantization scales are ignored."""
    return -x.value


@lowers("SIGN")
def sign(op: Operation, x: Operand) -> ir.Value:
    ir.require(x.dtype.kind != "O", "it takes numbers")
    return on_real_values(sign_of, op.output, x)


def sign_of(x: ir.Value) -> ir.Value:
    unit = ir.convert(x > 0, x.dtype) - ir.convert(x < 0, x.dtype)
    return ir.select(ir.equal(x, x), unit, x) if ir.is_float(x.dtype) else unit


@lowers("SQUARE")
def square(op: Operation, x: Operand) -> ir.Value:
    return on_real_values(lambda x: x * x, op.output, x)


@lowers("LOG")
def logarithm(op: Operation, x: Operand) -> ir.Value:
    """A quantized value that is not positive gives the lowest output."""
    if not is_scaled(x):
        return tables.apply(ir.log, x, op.output)
    lowest, _ = _real_limits(op.output)
    return tables.apply(lambda x: ir.select(x > 0, ir.log(x), lowest), x, op.output)


@lowers("SQRT")
def square_root(op: Operation, x: Operand) -> ir.Value:
    """A negative quantized value is an error."""
    if not is_scaled(x):
        return tables.apply(ir.sqrt, x, op.output)

    def truncated(stored: np.ndarray) -> np.ndarray:
        steps = np.sqrt(tables.real_values(stored, x)) / np.float32(op.output.scale)
        return np.trunc(steps) + op.output.zero_point

    return _unless_negative(x, tabulate(x, truncated, op.output))


@lowers("RSQRT")
def reciprocal_square_root(op: Operation, x: Operand) -> ir.Value:
    """A negative quantized value is an error, and a quantized zero gives the highest output."""
    if not is_scaled(x):
        return tables.apply(lambda x: 1 / ir.sqrt(x), x, op.output)
    if x.dtype.itemsize == 1 or op.follows_micro:
        return _unless_negative(x, tabulate(x, partial(_root_in_20_bits, x, op.output), op.output))
    _, highest = _real_limits(op.output)
    result = tables.apply(lambda x: ir.select(x > 0, 1 / ir.sqrt(x), highest), x, op.output)
    return _unless_negative(x, result)


def _root_in_20_bits(x: Format, output: Format, stored: np.ndarray) -> np.ndarray:
    """LiteRT's 8-bit kernel: 1 / sqrt(steps) with 20 fraction bits, then rescaled."""
    steps = stored - x.zero_point
    multiplier, shift = q31.inverse_square_root(ir.constant(steps))
    inverse = ir.convert(q31.scale_by(ir.constant(1, np.int64), multiplier, shift + 20), np.int32)
    scale = min(2**-20 / (x.scale**0.5 * output.scale), 1)  # at 1 every result already saturates
    table = np.asarray(ir.constant_value(rescale(inverse, scale, output, rounding="twice")))
    return np.where(steps > 0, table, np.inf)


def _real_limits(output: Format) -> np.ndarray:
    with np.errstate(over="ignore"):
        return tables.real_values(np.array(activation_limits(output)), output)


def _unless_negative(x: Operand, result: ir.Value) -> ir.Value:
    if x.zero_point <= np.iinfo(x.dtype).min:
        return result
    return ir.checked(result, centred(x) >= 0, "a negative value has no square root")
