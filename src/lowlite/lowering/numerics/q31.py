"""The 32-bit fixed-point functions of LiteRT's reference kernels, rounding for rounding.

A Qm number has m integer bits and 31 - m fraction bits. All are held in int64, so that products
and saturation need no special cases.
"""

import math

import numpy as np

from lowlite import ir

LARGEST = 2**31 - 1


def fixed(real: float, integer_bits: int = 0) -> int:
    return round(real * 2 ** (31 - integer_bits))


def multiply(a: ir.Value, b: ir.Value | int) -> ir.Value:
    """Qm times Qn as Q(m + n), with ties up."""
    return (a * b + 2**30) >> 31


def shift_right(x: ir.Value, bits: ir.Value | int) -> ir.Value:
    """With ties away from zero."""
    half = (ir.constant(1, np.int64) << bits) >> 1
    return (x + half - ir.select(x < 0, ir.minimum(half, 1), 0)) >> bits


def shift_left(x: ir.Value, bits: ir.Value | int) -> ir.Value:
    return ir.clamp(x << bits, -LARGEST - 1, LARGEST)


def scale_by(x: ir.Value, multiplier: ir.Value | int, shift: ir.Value | int) -> ir.Value:
    """x * multiplier * 2**(shift - 31), rounded twice, for a multiplier of any magnitude."""
    shift = shift if isinstance(shift, ir.Value) else ir.constant(shift, np.int64)
    return shift_right(multiply(x << ir.maximum(shift, 0), multiplier), ir.maximum(-shift, 0))


def bit_length(x: ir.Value) -> ir.Value:
    """Of a positive number: the exponent of its float."""
    return (ir.bitcast(ir.convert(x, np.float64), np.int64) >> 52) - 1022


def normalized(x: ir.Value, bits: int) -> ir.Value:
    """A positive number, shifted until it is `bits` long."""
    spare = bits - bit_length(x)
    return x << ir.maximum(spare, 0) >> ir.maximum(-spare, 0)


def exp(x: ir.Value) -> ir.Value:
    """Of a Q5 number that is not positive, as Q0."""
    # A Taylor series about -1/8 covers the last quarter; each bit of the rest is a factor.
    quarter = fixed(1 / 4, 5)
    near = (x & (quarter - 1)) - quarter
    t = (near << 5) + fixed(1 / 8)
    square = multiply(t, t)
    higher = shift_right(multiply(square, square), 2) + multiply(square, t)
    series = t + shift_right(multiply(higher, fixed(1 / 3)) + square, 1)
    result = multiply(series, fixed(math.exp(-1 / 8))) + fixed(math.exp(-1 / 8))
    for bit in range(7):
        factor = fixed(math.exp(-(2**bit) / 4))
        is_set = ir.not_equal((near - x) & (quarter << bit), 0)
        result = ir.select(is_set, multiply(result, factor), result)
    return ir.select(x < 0, result, LARGEST)


def reciprocal_of_one_plus(x: ir.Value) -> ir.Value:
    """Of a Q0 number that is not negative, as Q0: three Newton steps on half the denominator."""
    half = (x + LARGEST + 1) >> 1
    estimate = multiply(half, fixed(-32 / 17, 2)) + fixed(48 / 17, 2)
    for _ in range(3):
        estimate += multiply(estimate, fixed(1, 2) - multiply(half, estimate)) << 2
    return shift_left(estimate, 1)


def log(x: ir.Value) -> ir.Value:
    """Of a Q12 number of at least 1, as Q5."""
    # x = r * 2**power with r near 2**(-1/4), where a rational function gives the logarithm.
    root_half, centre, root = fixed(0.5**0.5), fixed(0.5**0.25), 2**0.25
    lower = bit_length(multiply(x, root_half))
    r = ir.minimum(shift_left(multiply(normalized(x, 31), root_half), 1), shift_left(x, 31 - lower))
    power = ir.maximum((bit_length(x) - 20) * 4 + 1, (lower - 19) * 4 - 1) * fixed(1 / 4, 6)
    p, q = (r + centre + 1) >> 1, (r - centre) * 2
    square = multiply(q, q)
    numerator = multiply(q, r) + multiply(multiply(q, square), fixed(11 / 240 * root))
    inner = q + fixed(2 / root - root) + multiply(square, fixed(root / 20))
    inverse = reciprocal_of_one_plus(multiply(p, inner) + multiply(q, fixed(root / 4)))
    fraction = multiply(shift_right(numerator, 6), inverse)
    return shift_left(multiply(power, fixed(math.log(2))) + fraction, 1)


def inverse_square_root(x: ir.Value) -> tuple[ir.Value, ir.Value]:
    """Of an integer, as the multiplier and shift that `scale_by` takes. That of 0 is 1."""
    pairs = (29 - bit_length(ir.maximum(x, 1))) >> 1
    half = shift_right(x << ir.maximum(2 * pairs, 0) >> ir.maximum(-2 * pairs, 0) >> 1, 1)
    estimate = ir.constant(fixed(1, 3), np.int64)
    for _ in range(5):
        cube = shift_left(multiply(multiply(estimate, estimate), estimate), 6)
        estimate = shift_left(multiply(estimate, fixed(3 / 2, 3)) - multiply(half, cube), 3)
    multiplier = multiply(estimate, fixed(0.5**0.5)) << ir.maximum(pairs - 11, 0)
    return ir.select(x > 1, multiplier, LARGEST), ir.minimum(pairs - 11, 0)
