"""Functions of floats that are not primitives, in forms that keep their relative accuracy."""

import math
from functools import cache

import numpy as np

from lowlite import ir

_HUGE = 2.0**28  # from here on, x * x + 1 is x * x even in float64


def _with_sign_of(x: ir.Value, magnitude: ir.Value) -> ir.Value:
    """Completes an odd function. A zero keeps its sign."""
    return ir.select(x > 0, magnitude, ir.select(x < 0, -magnitude, x))


def log1p(x: ir.Value) -> ir.Value:
    """log(u) / (u - 1) varies slowly, so it hardly matters that u = 1 + x was rounded."""
    u = 1 + x
    corrected = ir.log(u) * (x / (u - 1))
    return ir.select(ir.equal(u, 1) | ir.equal(u, np.inf), x, corrected)


def expm1_by_tanh(x: ir.Value) -> ir.Value:
    """exp(x) - 1 for x up to about 1. Unlike that difference, it keeps its digits near 0."""
    half = ir.tanh(x * 0.5)
    return (half + half) / (1 - half)


def expm1(x: ir.Value) -> ir.Value:
    return ir.select(abs(x) < 1, expm1_by_tanh(x), ir.exp(x) - 1)


def softplus(x: ir.Value) -> ir.Value:
    return ir.maximum(0, x) + log1p(ir.exp(-abs(x)))


def _halves(x: ir.Value) -> tuple[ir.Value, ir.Value]:
    """exp(|x|) / 2 and exp(-|x|) / 2. The first is finite for longer than exp(|x|) is."""
    root = ir.exp(abs(x) * 0.5)
    growing = root * 0.5 * root
    return growing, 0.25 / growing


def sinh(x: ir.Value) -> ir.Value:
    (growing, fading), half = _halves(x), ir.tanh(x * 0.5)
    near_zero = (half + half) / (1 - half * half)
    return ir.select(abs(x) < 1, near_zero, _with_sign_of(x, growing - fading))


def cosh(x: ir.Value) -> ir.Value:
    growing, fading = _halves(x)
    return growing + fading


def asinh(x: ir.Value) -> ir.Value:
    size, square = abs(x), x * x
    moderate = log1p(size + square / (1 + ir.sqrt(1 + square)))
    return _with_sign_of(x, ir.select(size < _HUGE, moderate, ir.log(size) + math.log(2)))


def acosh(x: ir.Value) -> ir.Value:
    moderate = log1p(x - 1 + ir.sqrt(x - 1) * ir.sqrt(x + 1))
    return ir.select(x < _HUGE, moderate, ir.log(x) + math.log(2))


def atanh(x: ir.Value) -> ir.Value:
    size = abs(x)
    return _with_sign_of(x, 0.5 * log1p((size + size) / (1 - size)))


def _other_leg(x: ir.Value) -> ir.Value:
    """sqrt(1 - x * x), which as a product keeps its digits near 1."""
    return ir.sqrt((1 - x) * (1 + x))


def asin(x: ir.Value) -> ir.Value:
    return ir.atan2(x, _other_leg(x))


def acos(x: ir.Value) -> ir.Value:
    return ir.atan2(_other_leg(x), x)


def erfc(x: ir.Value) -> ir.Value:
    """1 - erf(x) would lose the tail, so this is exp(-x * x) times a slowly varying factor."""
    end, factor = _erfc_factor(x.dtype)
    size = ir.minimum(end, abs(x))
    t = 2 / (2 + size)
    offset, slope = factor.mapparms()
    u, total = t * slope + offset, ir.constant(factor.coef[-1], x.dtype)
    for coefficient in factor.coef[-2::-1]:
        total = total * u + coefficient
    # exp would magnify the rounding of a square. That of a number with few bits is exact.
    coarse = ir.floor(size * 64) / 64
    tail = t * total * ir.exp((coarse - size) * (coarse + size)) * ir.exp(-coarse * coarse)
    tail = ir.select(size >= end, 0, tail)
    return ir.select(abs(x) < 0.5, 1 - ir.erf(x), ir.select(x < 0, 2 - tail, tail))


@cache
def _erfc_factor(dtype: np.dtype) -> tuple[float, "np.polynomial.Polynomial"]:
    """Where erfc underflows, and up to there erfc(x) * exp(x * x) / t in t = 2 / (2 + x)."""
    end, degree = (26.6, 24) if dtype == np.float64 else (9.5, 10)

    @np.vectorize
    def factor(t: float) -> float:
        x = 2 / t - 2
        coarse = math.floor(x * 64) / 64
        return math.erfc(x) * math.exp(coarse**2) * math.exp((x - coarse) * (x + coarse)) / t

    domain = [2 / (2 + end), 1]
    series = np.polynomial.Chebyshev.interpolate(factor, degree, domain)
    return end, np.polynomial.Polynomial(np.polynomial.chebyshev.cheb2poly(series.coef), domain)
