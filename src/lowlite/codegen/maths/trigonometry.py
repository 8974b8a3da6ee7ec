"""sin, cos and atan2, in float32 and float64."""

import math
from functools import cache

import numpy as np

from lowlite.codegen.llvm.vector import Vector
from lowlite.codegen.maths.parts import bits_of, halves, polynomial, signed_like, two_sum
from lowlite.codegen.maths.rounding import nearest

PIECE_BITS = 26  # so that a piece times a float32, or times half of a float64, is exact
PIECE_SCALE = 2**200  # keeps the last pieces among the normal numbers


@cache
def _pieces_of_two_over_pi(count: int) -> list[float]:
    """Its binary digits, a few to each float, times PIECE_SCALE."""
    one = 2 ** (count * PIECE_BITS + 64)

    def arctangent_of_inverse(n: int) -> int:
        terms = range(1, one.bit_length() // 2, 2)
        return sum((-1) ** (k // 2) * (one // (k * n**k)) for k in terms)

    pi = 16 * arctangent_of_inverse(5) - 4 * arctangent_of_inverse(239)  # Machin's formula
    weights = [2 ** (PIECE_BITS * place) for place in range(1, count + 1)]
    digits = [2 * one * weight // pi % 2**PIECE_BITS for weight in weights]
    return [d * PIECE_SCALE / w for d, w in zip(digits, weights, strict=True)]


def _reduced(x: Vector) -> tuple[Vector, Vector]:
    """x >= 0 as a number of quarter turns and an angle within an eighth of a turn.

    This is Payne and Hanek's method: each product of x with a piece of 2 / pi is exact, so whole
    turns can be dropped from it, however large x is.
    """
    info, scaled = np.finfo(x.dtype), x.convert(np.float64) * (1 / PIECE_SCALE)
    is_double = x.dtype == np.float64
    pieces = _pieces_of_two_over_pi((info.maxexp + 2 * info.nmant + 32) // PIECE_BITS + 1)
    total = low = x.builder.constant(0, np.float64, x.lanes)
    for piece in pieces:
        for part in halves(scaled) if is_double else [scaled]:
            # The last place of 2^54 is worth 4, a whole turn.
            quarters = (part * piece).minimum(2.0**54)
            quarters = quarters - (quarters + 2.0**54 - 2.0**54)
            if is_double:
                total, error = two_sum(total, quarters)
                low = low + error
            else:
                total = total + quarters
    whole = nearest(total)
    return whole.convert(np.int32), ((total - whole + low) * (math.pi / 2)).convert(x.dtype)


def _sine(x: Vector, quarters: int) -> Vector:
    """sin(|x| + quarters * pi / 2)."""
    quadrant, angle = _reduced(abs(x))
    # A small angle is more precise as it is. The difference makes an infinite one NaN.
    angle = (abs(x) < 0.78).select(abs(x), angle + (x - x))
    terms = 11 if x.dtype == np.float32 else 19
    taylor = [(-1) ** (k // 2) / math.factorial(k) for k in range(terms)]
    cosine, sine = (polynomial(angle * angle, taylor[first::2]) for first in (0, 1))
    quadrant = quadrant + quarters
    result = (quadrant & 1).equals(0).select(sine * angle, cosine)
    return (quadrant & 2).equals(0).select(result, -result)


def sin(x: Vector) -> Vector:
    result = _sine(x, 0)
    return (bits_of(x) < 0).select(-result, result)


def cos(x: Vector) -> Vector:
    return _sine(x, 1)


def atan2(y: Vector, x: Vector) -> Vector:
    """Folded into the first octant, and then to within pi / 8 of zero."""
    y, x = y.matched(x)
    across, up = abs(x), abs(y)
    is_steep = up > across
    ratio = is_steep.select(across, up) / is_steep.select(up, across)
    ratio = up.differs(across).select(ratio, (up > 0).convert(x.dtype))
    is_far = ratio > math.tan(math.pi / 8)
    near = is_far.select((ratio - 1) / (ratio + 1), ratio)
    terms = 10 if x.dtype == np.float32 else 21
    angle = near * polynomial(near * near, [(-1) ** k / (2 * k + 1) for k in range(terms)])
    angle = is_far.select(angle + math.pi / 4, angle)
    angle = is_steep.select(math.pi / 2 - angle, angle)
    return signed_like((bits_of(x) < 0).select(math.pi - angle, angle), y)
