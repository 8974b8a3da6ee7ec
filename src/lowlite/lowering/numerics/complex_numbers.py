"""Complex numbers, which the IR holds but does no arithmetic on, as pairs of floats."""

from collections.abc import Callable

import numpy as np

from lowlite import ir


def parts(x: ir.Value) -> tuple[ir.Value, ir.Value]:
    ir.require(x.dtype.kind == "c", f"it takes complex numbers, not {x.dtype}")
    pairs = ir.bitcast(x, np.finfo(x.dtype).dtype)
    real, imaginary = (ir.reshape(ir.slice_axis(pairs, -1, i, 1), x.shape) for i in range(2))
    return real, imaginary


def from_parts(real: ir.Value, imaginary: ir.Value) -> ir.Value:
    return ir.bitcast(ir.stack([real, imaginary], -1), np.result_type(real.dtype, np.complex64))


def by_parts(function: Callable[..., ir.Value]) -> Callable[..., ir.Value]:
    """A linear function, extended to complex numbers."""

    def extended(*values: ir.Value) -> ir.Value:
        if values[0].dtype.kind != "c":
            return function(*values)
        return from_parts(*map(function, *map(parts, values)))

    return extended


def multiply(x: ir.Value, y: ir.Value) -> ir.Value:
    (a, b), (c, d) = parts(x), parts(y)
    return from_parts(a * c - b * d, a * d + b * c)


def magnitude(x: ir.Value) -> ir.Value:
    """Scaled by the larger part, so that no square overflows or vanishes."""
    a, b = map(abs, parts(x))
    larger, smaller = ir.maximum(a, b), ir.minimum(b, a)  # so ordered, one of them keeps a NaN
    ratio = ir.select(ir.equal(smaller, larger), 1, smaller / larger)
    is_infinite = ir.equal(a, np.inf) | ir.equal(b, np.inf)
    return ir.select(is_infinite, np.inf, larger * ir.sqrt(1 + ratio * ratio))
