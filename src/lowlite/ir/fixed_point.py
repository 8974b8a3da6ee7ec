"""A real scale as an integer multiplier and a shift, as LiteRT's integer kernels hold it."""

import numpy as np
from numpy.typing import ArrayLike


def multiplier_and_shift(scale: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """int64 arrays with scale = multiplier * 2**(shift - 31), and 2**30 <= |multiplier| < 2**31."""
    fraction, shift = np.frexp(np.asarray(scale, np.float64))
    multiplier = np.trunc(fraction * 2**31 + np.copysign(0.5, fraction)).astype(np.int64)
    carried = abs(multiplier) == 2**31
    multiplier, shift = multiplier >> carried, shift.astype(np.int64) + carried
    vanishes = shift < -31
    return np.where(vanishes, 0, multiplier), np.where(vanishes, 0, shift)


def double_rounding(scale: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The multiplier, the left shift and the right shift of the rounding "twice".

    LiteRT leaves a shift past 31 bits to the processor, and x86 and AArch64 both take it modulo 32.
    """
    multiplier, shift = multiplier_and_shift(scale)
    return multiplier, np.maximum(shift, 0) % 32, np.maximum(-shift, 0)


def single_rounding(scale: ArrayLike, rounding: str) -> tuple[np.ndarray, np.ndarray]:
    """The multiplier and the right shift of the roundings "once" and "narrow"."""
    largest = (2**31 - 1) / 2  # leaves a shift of one bit, which the rounding needs
    multiplier, shift = multiplier_and_shift(np.asarray(scale, np.float64).clip(-largest, largest))
    if rounding == "narrow":
        return np.minimum((multiplier + 2**15) >> 16, 2**15 - 1), np.maximum(15 - shift, 1)
    return multiplier, 31 - shift
