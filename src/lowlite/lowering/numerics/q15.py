"""The 16-bit fixed-point steps of LiteRT's kernels, on arrays and values alike.

Numbers are held in 32 bits or more, so that products fit. `q31` has the steps that need 64.
"""

from typing import Any

import numpy as np

from lowlite import ir

LARGEST = 2**15 - 1


def multiply(a: Any, b: Any) -> Any:
    """The product with a factor that has no integer bits, with ties up."""
    return (a * b + 2**14) >> 15


def shift_right(x: Any, bits: int) -> Any:
    """With ties away from zero."""
    return (x + (1 << bits - 1) + (x >> 31)) >> bits if bits else x


def saturate(x: Any) -> Any:
    clamp = ir.clamp if isinstance(x, ir.Value) else np.clip
    return clamp(x, -LARGEST - 1, LARGEST)
