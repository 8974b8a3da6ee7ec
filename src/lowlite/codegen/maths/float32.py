"""float32 exp, log, tanh, erf, GELU and the logistic function, from vector arithmetic alone.

Each is within 4 units in the last place of the true value, and treats infinities and NaN as the
C library does. Results too small to be normal numbers (under 1.2e-38) may be zero.
"""

import math
from collections.abc import Sequence

import numpy as np

from lowlite.codegen.isa.portable import ROUNDING_BIAS
from lowlite.codegen.llvm.vector import Vector
from lowlite.codegen.maths.parts import (
    at_least,
    at_most,
    exponent_and_mantissa,
    polynomial,
    with_edges_of_log,
)

# ln 2 in two parts; the first has so few bits that its product with an exponent is exact.
LN2_HIGH = 355 / 512
LN2_LOW = math.log(2) - LN2_HIGH
SMALLEST_EXPONENT, LARGEST_EXPONENT = -87.33654, 88.72283  # between them, exp is a normal number
MANTISSA_BITS = 23
# Added to n, it rounds n, and leaves the exponent field of 2^n in the low bits.
EXPONENT_BIAS = ROUNDING_BIAS + 127

# Minimax fits, lowest power first: (e^r - 1 - r) / r^2 for |r| <= ln(2) / 2,
# (2^r - 1) / r for |r| <= 1 / 2, and (x / f(x))^2 - x^2 as a ratio of polynomials in x^2, up to
# where f rounds to 1.
EXPM1_TAIL = (0.499999982, 0.166665434, 0.0416672005, 0.00836654458, 0.00138825262)
EXP2M1 = (0.693146978, 0.240222421, 0.0555073374, 0.00967151281, 0.00132647272)
TANH_ABOVE = (1, -0.0336132646, 4.20984841e-4, -1.90687695e-6)
TANH_BELOW = (1, 0.299720705, 0.0336593576, 1.82046008e-3, 5.20191352e-5, 8.46262992e-7)
ERF_ABOVE = (0.785398185, -0.271875501, 0.038942121, -2.87065934e-3, 1.08300294e-4, -1.66326834e-6)
ERF_BELOW = (1, 0.260413229, 0.0741880313, 0.0109101878, 1.14396669e-3, 1.09924826e-4)
# e^-r for |r| <= ln(2) / 2.
DECAY = (1, -0.999999706, 0.499991477, -0.166676382, 0.0418981735, -0.00829027764)
# log2 Q(x) up to x = 6, fitted for the least absolute error in Q.
LOG2_TAIL = [-1, -1.15110884, -0.459164323, -0.0526666089, 7.36312813e-3, -4.06982371e-4]
LOG2_TAIL += [-5.76963126e-5, 8.8583169e-6]


def _power_of_two(biased: Vector) -> Vector:
    return (biased.bitcast(np.int32) << MANTISSA_BITS).bitcast(np.float32)


def exp(x: Vector) -> Vector:
    """2^n * (1 + q), with n added to the exponent's bits."""
    biased = x.multiply_add(1 / math.log(2), ROUNDING_BIAS)
    n = biased - ROUNDING_BIAS
    r = n.multiply_add(-LN2_LOW, n.multiply_add(-LN2_HIGH, x))
    q = (r * r).multiply_add(polynomial(r, EXPM1_TAIL), r)
    exponent = biased.bitcast(np.int32) << MANTISSA_BITS
    result = ((q + 1).bitcast(np.int32) + exponent).bitcast(np.float32)
    return (~(x < SMALLEST_EXPONENT)).select((x <= LARGEST_EXPONENT).select(result, x * np.inf), 0)


def softmax_exp(x: Vector) -> Vector:
    """For x <= 0, as 2^n * 2^f. It is as if x had been rounded once more, which costs little.

    The error is within a few units in the last place of 1, the largest term of the softmax.
    At -88 the power of two has no bits set, so the result is 0 from there down.
    """
    x = at_least(-88, x)
    biased = x.multiply_add(1 / math.log(2), EXPONENT_BIAS)
    f = x.multiply_add(1 / math.log(2), EXPONENT_BIAS - biased)
    power = _power_of_two(biased)
    return (power * f).multiply_add(polynomial(f, EXP2M1), power)


def logistic(x: Vector) -> Vector:
    """1 / (1 + e^-x), where e^-x = 2^n * e^-r. At x = -89, 2^n is infinite, which gives 0."""
    x = at_least(-89, at_most(20, x))
    biased = x.multiply_add(-1 / math.log(2), EXPONENT_BIAS)
    n = biased - EXPONENT_BIAS
    r = n.multiply_add(LN2_LOW, n.multiply_add(LN2_HIGH, x))
    power = _power_of_two(biased)
    return 1 / power.multiply_add(polynomial(r, DECAY), 1)


def _saturating(x: Vector, limit: float, above: Sequence[float], below: Sequence[float]) -> Vector:
    """x / sqrt(x^2 + p / q), and 1 past `limit`. The ratio fades, and its rounding with it."""
    square = (x * x).minimum(limit**2)
    p, q = polynomial(square, above), polynomial(square, below)
    result = x * (q / q.multiply_add(square, p)).intrinsic("sqrt")
    return at_least(-1, at_most(1, result))


def tanh(x: Vector) -> Vector:
    return _saturating(x, 9.5, TANH_ABOVE, TANH_BELOW)


def erf(x: Vector) -> Vector:
    return _saturating(x, 4, ERF_ABOVE, ERF_BELOW)


def gelu(x: Vector) -> Vector:
    """x / 2 + |x| * (1 / 2 - Q(|x|)), where the normal distribution's tail Q is a power of two.

    The error is within 4 units in the last place of x / 2, as it would be by way of erf.
    """
    exponent = polynomial(abs(x).minimum(6), LOG2_TAIL)
    biased = exponent + EXPONENT_BIAS
    fraction = polynomial(exponent - (biased - EXPONENT_BIAS), (1, *EXP2M1))
    power = _power_of_two(biased)
    return abs(x).multiply_add((-power).multiply_add(fraction, 0.5), x * 0.5)


def log(x: Vector) -> Vector:
    """x = 2^n * m with m within a factor sqrt(2) of 1, and ln m = 2 atanh((m - 1) / (m + 1))."""
    n, m = exponent_and_mantissa(x)
    s = (m - 1) / (m + 1)
    log_m = s * polynomial(s * s, [2 / k for k in (1, 3, 5, 7, 9)])
    return with_edges_of_log(x, n.multiply_add(LN2_HIGH, n.multiply_add(LN2_LOW, log_m)))
