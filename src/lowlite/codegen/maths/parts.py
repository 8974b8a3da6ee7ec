"""What the maths functions are built from: polynomials, signs, and sums with no rounding error."""

from collections.abc import Sequence

import numpy as np

from lowlite.codegen.llvm.vector import Vector


def polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """Lowest power first."""
    total = x.multiply_add(coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = total.multiply_add(x, coefficient)
    return total


def at_most(limit: float, x: Vector) -> Vector:
    """Unlike `x.minimum(limit)`, this keeps a NaN."""
    return x.matched(limit)[1].minimum(x)


def at_least(limit: float, x: Vector) -> Vector:
    return x.matched(limit)[1].maximum(x)


def bits_of(x: Vector) -> Vector:
    """As a signed integer, which is negative for -0 too."""
    return x.bitcast(f"i{x.dtype.itemsize}")


def signed_like(magnitude: Vector, x: Vector) -> Vector:
    return magnitude.intrinsic("copysign", x)


def exponent_and_mantissa(x: Vector) -> tuple[Vector, Vector]:
    """A positive x as 2^n * m, with m within a factor sqrt(2) of 1. Both are floats."""
    places = np.finfo(x.dtype).nmant
    is_subnormal = x < np.finfo(x.dtype).tiny
    bits = bits_of(is_subnormal.select(x * 2.0**places, x))
    exponent = (bits - np.sqrt(x.dtype.type(0.5)).view(bits.dtype)) >> places
    mantissa = (bits - (exponent << places)).bitcast(x.dtype)
    exponent = is_subnormal.select(exponent - places, exponent)
    return exponent.convert(np.int32).convert(x.dtype), mantissa


def with_edges_of_log(x: Vector, logarithm: Vector) -> Vector:
    """`logarithm` wherever x is positive and finite."""
    not_positive = x.equals(0).select(x - np.inf, np.nan)
    return (x > 0).select((x < np.inf).select(logarithm, x), not_positive)


def halves(x: Vector) -> tuple[Vector, Vector]:
    """A float64 as its first 26 bits and its last 27."""
    high = (bits_of(x) & -(2**27)).bitcast(x.dtype)
    return high, x - high


def two_sum(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    """The rounded sum, and what the rounding took off (Knuth)."""
    total = x + y
    part_of_y = total - x
    return total, (x - (total - part_of_y)) + (y - part_of_y)


def two_product(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    """The rounded product of float64s, and what the rounding took off (Dekker)."""
    product, (x_high, x_low), (y_high, y_low) = x * y, halves(x), halves(y)
    return product, x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low
