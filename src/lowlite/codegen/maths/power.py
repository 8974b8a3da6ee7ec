"""x to the power y."""

import numpy as np

from lowlite.codegen.llvm.vector import Vector
from lowlite.codegen.maths import float64
from lowlite.codegen.maths.parts import signed_like, two_product
from lowlite.codegen.maths.rounding import nearest


def _of_positive(x: Vector, y: Vector) -> Vector:
    """e^(y ln x). The exponential magnifies the logarithm's error, so that needs spare bits."""
    if x.dtype == np.float32:
        exponent = float64.log(x.convert(np.float64), terms=8) * y.convert(np.float64)
        return float64.exp(exponent, terms=11).convert(np.float32)
    logarithm, logarithm_low = float64.extended_log(x)
    exponent, low = two_product(y, logarithm)
    return float64.exp(exponent, (abs(exponent) < 750).select(low + y * logarithm_low, 0))


def power(x: Vector, y: Vector) -> Vector:
    x, y = x.matched(y)
    result = (abs(x).differs(1) | y.differs(y)).select(_of_positive(abs(x), y), 1)
    is_whole = nearest(y).equals(y)
    is_odd = is_whole & nearest(y * 0.5).differs(y * 0.5)
    result = is_odd.select(signed_like(result, x), result)
    is_complex = (x < 0) & (x > -np.inf) & ~is_whole
    result = (~is_complex).select(result, np.nan)
    return (y.differs(0) & x.differs(1)).select(result, 1)
