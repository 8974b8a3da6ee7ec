"""Rounding, for CPUs that have no instruction for it, and the remainder of floats."""

import numpy as np

from lowlite.codegen.llvm.vector import Vector
from lowlite.codegen.maths.parts import bits_of, signed_like


def nearest(x: Vector) -> Vector:
    """From this size on a float has no fraction, so adding it rounds, with ties to even."""
    whole = 2.0 ** np.finfo(x.dtype).nmant
    return (abs(x) < whole).select(signed_like(abs(x) + whole - whole, x), x)


def floor(x: Vector) -> Vector:
    rounded = nearest(x)
    return (rounded > x).select(rounded - 1, rounded)


def ceil(x: Vector) -> Vector:
    return -floor(-x)


def _leading_bit(x: Vector) -> Vector:
    """The largest power of two that a positive x holds."""
    info, bits = np.finfo(x.dtype), bits_of(x).dtype
    exponent_mask = x.dtype.type(np.inf).view(bits)
    lift = (x < info.tiny).select(x.matched(2.0**info.nmant)[1], 1)
    return (bits_of(x * lift) & exponent_mask).bitcast(x.dtype) / lift


def remainder(x: Vector, y: Vector) -> Vector:
    """Binary long division. Each step subtracts at least half of the rest, and so is exact."""
    x, y = x.matched(y)
    b, divisor = x.builder, abs(y)
    is_defined = (abs(x) < np.inf) & (divisor > 0)
    mantissa = divisor / _leading_bit(divisor)
    rest = b.variable(is_defined.select(abs(x), np.nan))
    with b.loop_while(lambda: (rest.value >= divisor).any()):
        before = rest.value
        multiple = mantissa * _leading_bit(before)
        multiple = (multiple > before).select(multiple * 0.5, multiple)
        rest.value = (before >= divisor).select(before - multiple, before)
    return signed_like(rest.value, x)
