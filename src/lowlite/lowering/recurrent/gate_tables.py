"""The logistic function and tanh as gemmlowp computes them in 16 bits, for every input.

Numbers are int64 arrays of 16-bit values, with the stated count of integer bits. Results have none.
"""

import math
from functools import cache

import numpy as np

from lowlite.lowering.numerics.q15 import LARGEST, multiply, saturate, shift_right

_EVERY_INPUT = np.arange(-(2**15), 2**15)


def _fixed(real: float, integer_bits: int = 0) -> int:
    return round(real * 2 ** (15 - integer_bits))


def _exp_of_negative(x: np.ndarray, integer_bits: int) -> np.ndarray:
    """A Taylor series about -1/8 for the last quarter, times a constant for each higher bit."""
    quarter = _fixed(1 / 4, integer_bits)
    part = x % quarter - quarter
    offset = saturate(part << integer_bits) + _fixed(1 / 8)
    square = multiply(offset, offset)
    higher = shift_right(multiply(square, square), 2) + multiply(square, offset)
    series = offset + shift_right(multiply(higher, _fixed(1 / 3)) + square, 1)
    centre = _fixed(math.exp(-1 / 8))
    result = np.minimum(centre + multiply(series, centre), LARGEST)
    quarters = (part - x) // quarter
    for bit in range(integer_bits + 2):
        factor = _fixed(math.exp(-(2**bit) / 4))
        result = np.where(quarters >> bit & 1, multiply(result, factor), result)
    return result


def _two_over_one_plus(x: np.ndarray) -> np.ndarray:
    """Three Newton steps from the best straight line, with two integer bits."""
    half = (x + LARGEST + 1) >> 1
    estimate = _fixed(48 / 17, 2) + multiply(half, _fixed(-32 / 17, 2))
    for _ in range(3):
        error = _fixed(1, 2) - multiply(half, estimate)
        estimate = estimate + saturate(multiply(estimate, error) << 2)
    return estimate


@cache
def logistic_table() -> np.ndarray:
    """For inputs with three integer bits."""
    upper = saturate(_two_over_one_plus(_exp_of_negative(-abs(_EVERY_INPUT), 3)) << 1)
    cases = [_EVERY_INPUT > 0, _EVERY_INPUT < 0]
    return np.select(cases, [upper, LARGEST - upper], _fixed(1 / 2)).astype(np.int16)


@cache
def tanh_table(integer_bits: int) -> np.ndarray:
    """tanh |x| = 2 / (1 + exp(-2 |x|)) - 1, where one more integer bit does the doubling."""
    decay = _exp_of_negative(-abs(_EVERY_INPUT), integer_bits + 1)
    upper = saturate((_two_over_one_plus(decay) - _fixed(1, 2)) << 2)
    return (np.sign(_EVERY_INPUT) * upper).astype(np.int16)
