"""float64 exp, log, tanh, erf and the logistic function. They are rare, so plain series do."""

import math

import numpy as np

from lowlite.codegen.llvm.vector import Vector
from lowlite.codegen.maths.parts import (
    at_least,
    at_most,
    bits_of,
    exponent_and_mantissa,
    polynomial,
    signed_like,
    two_product,
    two_sum,
    with_edges_of_log,
)

# ln 2 in two parts; the first has 32 bits, so that its product with an exponent is exact.
LN2_HIGH, LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
ROUNDING_BIAS = 1.5 * 2**52
MANTISSA_BITS, EXPONENT_BIAS = 52, 1023


def _split_exponential(
    x: Vector, low: Vector | float = 0, terms: int = 14
) -> tuple[Vector, Vector]:
    """e^(x + low) = 2^n * (1 + q). Returns the integer n, and q."""
    biased = x.multiply_add(1 / math.log(2), ROUNDING_BIAS)
    n = biased - ROUNDING_BIAS
    r = n.multiply_add(-LN2_HIGH, x) + n.multiply_add(-LN2_LOW, low)
    tail = polynomial(r, [1 / math.factorial(k) for k in range(2, terms)])
    return bits_of(biased) - np.float64(ROUNDING_BIAS).view(np.int64), (r * r).multiply_add(tail, r)


def _power_of_two(n: Vector) -> Vector:
    return ((n + EXPONENT_BIAS) << MANTISSA_BITS).bitcast(np.float64)


def exp(x: Vector, low: Vector | float = 0, terms: int = 14) -> Vector:
    """Of x + low. The scale comes in two steps, since 2^n may lie outside the normal numbers."""
    n, q = _split_exponential(at_least(-746, at_most(710, x)), low, terms)
    return (q + 1) * _power_of_two(n >> 1) * _power_of_two(n - (n >> 1))


def logistic(x: Vector) -> Vector:
    return 1 / (exp(-x) + 1)


def tanh(x: Vector) -> Vector:
    """g / (g + 2) with g = e^2x - 1, which is formed without cancelling."""
    n, q = _split_exponential(at_most(20, abs(x)) * 2)
    growth = _power_of_two(n).multiply_add(q, _power_of_two(n) - 1)
    return signed_like(growth / (growth + 2), x)


def erf(x: Vector) -> Vector:
    """Under 2, a series of positive terms. From there on, erfc's continued fraction."""
    size = at_most(6, abs(x))
    square = size * size
    bell = exp(-square) * (1 / math.sqrt(math.pi))
    series = polynomial(
        square, [2 ** (k + 1) / math.prod(range(1, 2 * k + 2, 2)) for k in range(34)]
    )
    fraction = size
    for k in reversed(range(1, 50)):
        fraction = size + k / 2 / fraction
    return signed_like((size < 2).select(size * bell * series, 1 - bell / fraction), x)


def _atanh_tail(s: Vector, terms: int) -> Vector:
    """2 atanh(s) - 2s."""
    return s * (s * s) * polynomial(s * s, [2 / (2 * k + 1) for k in range(1, terms)])


def log(x: Vector, terms: int = 11) -> Vector:
    """x = 2^n * m, and ln m = 2 atanh((m - 1) / (m + 1))."""
    n, m = exponent_and_mantissa(x)
    s = (m - 1) / (m + 1)
    log_m = s + s + n.multiply_add(LN2_LOW, _atanh_tail(s, terms))
    return with_edges_of_log(x, n.multiply_add(LN2_HIGH, log_m))


def extended_log(x: Vector) -> tuple[Vector, Vector]:
    """`log` as a sum of two floats, with about seven more bits."""
    n, m = exponent_and_mantissa(x)
    divisor, divisor_low = two_sum(*m.matched(1))
    s = (m - 1) / divisor
    product, product_low = two_product(s, divisor)
    s_low = (m - 1 - product - product_low - s * divisor_low) / divisor
    high, low = two_sum(n * LN2_HIGH, s + s)
    low = low + n * LN2_LOW + 2 * s_low * (1 + s * s) + _atanh_tail(s, 13)
    high, low = two_sum(high, low)
    return with_edges_of_log(x, high), low
