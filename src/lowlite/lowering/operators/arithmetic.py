"""Sums, products and powers of tensors that broadcast against each other."""

import operator
from functools import reduce

import numpy as np

from lowlite import ir
from lowlite.lowering.numerics import complex_numbers, q15
from lowlite.lowering.numerics.quantization import (
    activate,
    centred,
    in_float64,
    is_scaled,
    on_real_values,
    quantize,
    rescale,
    scale_ratio,
    store,
)
from lowlite.lowering.numerics.tables import power_of_two
from lowlite.lowering.operation import Operand, Operation, lowers

# If a step of an 8-bit term is worth more steps of a sum, float32's rounding shows in the sum.
_LARGEST_FLOAT32_GAIN = 2**13


def require_alike(x: Operand, y: Operand) -> None:
    ir.require(x.dtype == y.dtype, lambda: f"types {x.dtype} and {y.dtype} must agree")


def finish(op: Operation, x: ir.Value) -> ir.Value:
    """The fused activation. The reference kernels keep float32 results finite; XNNPACK does not."""
    if op.exact and x.dtype == np.float32:
        x = ir.clamp(x, np.finfo(x.dtype).min, np.finfo(x.dtype).max)
    return activate(x, op["fused_activation_function"])


@lowers("ADD", "SUB")
def add(op: Operation, x: Operand, y: Operand) -> ir.Value:
    """In exact mode, an infinity becomes the largest float32, as in the reference kernels."""
    require_alike(x, y)
    combine = operator.add if op.name == "ADD" else operator.sub
    activation = op["fused_activation_function"]
    if not is_scaled(x):
        return finish(op, combine(x.value, y.value))
    if shifts := _aligning_shifts(op, x, y):
        total = combine(*map(q15.shift_right, (centred(x), centred(y)), shifts))
        return store(total, op.output, activation)
    headroom, unit = 15 if x.dtype.itemsize == 2 else 20, 2 * max(x.scale, y.scale)
    gain = scale_ratio(op.output, unit)
    if op.exact and gain < 2**headroom:  # LiteRT's kernels have no result beyond that
        total = combine(*(in_units(term, unit, headroom) for term in (x, y)))
        return rescale(total, gain / 2**headroom, op.output, activation, "twice")
    if gain < _LARGEST_FLOAT32_GAIN:
        return rescale(_steps_of_sum(op, x, y, combine(0, 1)), 1, op.output, activation)
    return quantize(combine(in_float64(x), in_float64(y)), op.output, activation)


def in_units(x: Operand, unit: float, fraction_bits: int) -> ir.Value:
    """Real values as int32 multiples of unit / 2**fraction_bits, as LiteRT rounds them."""
    if unit == 2 * x.scale and fraction_bits:
        return centred(x) << fraction_bits - 1
    return ir.requantize(centred(x) << fraction_bits, x.scale / unit, 0, np.int32, None, "twice")


def _aligning_shifts(op: Operation, x: Operand, y: Operand) -> list[int] | None:
    """The right shifts that bring 16-bit terms to the output's scale, if the model asks for it."""
    if x.dtype != np.int16 or not op["pot_scale_int16"]:
        return None
    exponents = [power_of_two(slot.scale) for slot in (x, y, op.output)]
    *terms, output = (np.nan if exponent is None else exponent for exponent in exponents)
    shifts = [output - exponent for exponent in terms]
    return list(map(int, shifts)) if 0 in shifts and all(0 <= n < 31 for n in shifts) else None


def _steps_of_sum(op: Operation, x: Operand, y: Operand, sign: int) -> ir.Value:
    """Two multiply-adds. The zero points join the smaller term, which is often a constant."""
    terms = [(x, scale_ratio(op.output, x.scale)), (y, scale_ratio(op.output, sign * y.scale))]
    if y.value.node.is_constant or y.rank < x.rank:
        terms.reverse()
    offset = -sum(term.zero_point * weight for term, weight in terms)
    weights, zero_points = zip(*((weight, term.zero_point) for term, weight in terms), strict=True)

    def total(*stored: ir.Value) -> ir.Value:
        first, second = (ir.convert(v, np.float32) * weights[i] for i, v in enumerate(stored))
        return (first + offset if offset else first) + second

    stored = (term.value for term, _ in terms)
    return ir.composite("weighted_sum", total, *stored, weights=weights, zero_points=zero_points)


@lowers("MUL")
def multiply(op: Operation, x: Operand, y: Operand) -> ir.Value:
    """In exact mode, an infinity becomes the largest float32, as in the reference kernels."""
    require_alike(x, y)
    activation = op["fused_activation_function"]
    if x.dtype.kind == "c":
        ir.require(activation == "NONE", f"complex numbers cannot go through {activation}")
        return complex_numbers.multiply(x.value, y.value)
    if not is_scaled(x):
        return finish(op, x.value * y.value)
    if x.dtype.itemsize > op.output.dtype.itemsize:
        # Whatever their scales, these are fractions of 15 bits with a product of 7.
        fraction = ir.minimum(q15.multiply(centred(x), centred(y)), q15.LARGEST)
        return store(q15.shift_right(fraction, 8), op.output, activation)
    dtype, rounding = (np.int32, "twice") if op.exact else (np.float32, "even")
    scale = scale_ratio(op.output, x.scale, y.scale)
    return rescale(centred(x, dtype) * centred(y, dtype), scale, op.output, activation, rounding)


@lowers("ADD_N")
def add_n(op: Operation, first: Operand, *others: Operand) -> ir.Value:
    return on_real_values(lambda *terms: reduce(operator.add, terms), op.output, first, *others)


@lowers("MAXIMUM", "MINIMUM")
def extremum(op: Operation, x: Operand, y: Operand) -> ir.Value:
    """Compares stored values, as LiteRT does: the tensors should share one scale."""
    return ir.elementwise(op.name.lower(), x.value, y.value)


@lowers("SQUARED_DIFFERENCE")
def squared_difference(op: Operation, x: Operand, y: Operand) -> ir.Value:
    require_alike(x, y)
    if not (is_scaled(x) and (x.dtype.itemsize == 1 or op.follows_micro)):
        return on_real_values(lambda x, y: _power_of(x - y, 2), op.output, x, y)
    unit, bits = 2 * max(x.scale, y.scale), 7 if x.dtype.itemsize == 1 else 0
    scale = unit**2 / 4**bits / op.output.scale
    # LiteRT rounds each term to 7 fraction bits, which a fine output scale magnifies.
    if scale < 1 and (op.exact or scale > 2**-10):  # from 1 on, its kernel stops
        difference = in_units(x, unit, bits) - in_units(y, unit, bits)
        return rescale(difference * difference, scale, op.output, rounding="twice")
    return on_real_values(lambda x, y: _power_of(x - y, 2), op.output, x, y)


@lowers("POW")
def power(op: Operation, x: Operand, y: Operand) -> ir.Value:
    """A negative power of an integer is an error."""
    result = on_real_values(raise_to, op.output, x, y)
    if is_scaled(y) or not ir.is_integer(y.dtype):
        return result
    return ir.checked(result, y.value >= 0, "an integer cannot be raised to a negative power")


def raise_to(x: ir.Value, y: ir.Value) -> ir.Value:
    """x ** y. For integers, y must not be negative."""
    ir.require(x.dtype == y.dtype, f"types {x.dtype} and {y.dtype} must agree")
    known = ir.constant_value(y) if y.size == 1 else None
    if known is not None and known.item() in range(1, 9):
        return ir.broadcast(_power_of(x, int(known.item())), ir.broadcast_shapes(x.shape, y.shape))
    if not ir.is_integer(x.dtype):
        return ir.power(x, y)
    result = ir.constant(1, x.dtype)
    for bit in range(np.iinfo(y.dtype).max.bit_length()):
        result, x = ir.select(ir.equal((y >> bit) & 1, 1), result * x, result), x * x
    return result


def _power_of(x: ir.Value, exponent: int) -> ir.Value:
    """A positive power, by repeated squaring."""
    if exponent == 1:
        return x
    return _power_of(x, exponent - 1) * x if exponent % 2 else _power_of(x * x, exponent // 2)


@lowers("ATAN2")
def atan2(op: Operation, y: Operand, x: Operand) -> ir.Value:
    return on_real_values(ir.atan2, op.output, y, x)
