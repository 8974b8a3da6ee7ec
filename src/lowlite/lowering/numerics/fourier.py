"""Fourier transforms as real matrix products.

Complex signals are planar, [..., part, time], with the real part first. A real one has one part.
"""

import numpy as np

from lowlite import ir

# The longest transform that is a single product. Longer ones are split, at the cost of transposes.
_DIRECT_LENGTH = 64
_RADIX = 16
LONGEST = 2**24


def real_transform(x: ir.Value) -> ir.Value:
    """[..., n] to the n / 2 + 1 bins [..., 2, bin] that determine a real signal's spectrum."""
    return transform(ir.expand_dims(x, -2), x.shape[-1] // 2 + 1)


def transform(z: ir.Value, bins: int) -> ir.Value:
    """The first `bins` of the discrete Fourier transform, for a length that is a power of two."""
    *outer, parts, length = z.shape
    count = ir.product(outer)
    if length <= _DIRECT_LENGTH:
        cos, sin = _phases(bins, length, length)
        matrix = np.block([[cos, sin], [-sin, cos]])[:, : parts * length]
        rows = ir.reshape(z, (count, parts * length))
        return ir.reshape(ir.contract(rows, ir.constant(matrix), dtype=z.dtype), (*outer, 2, bins))

    # With time t = a * rest + b and bin k = c + radix * d, the phase t * k / length is
    # a * c / radix + b * c / length + b * d / rest, up to whole turns: a transform over a,
    # a rotation, and a transform over b.
    rest = length // _RADIX
    z = ir.transpose(ir.reshape(z, (count, parts, _RADIX, rest)), (0, 3, 1, 2))
    z = transform(z, _RADIX)  # [count, b, part, c]
    cos, sin = _phases(rest, _RADIX, length)
    z = z * cos[:, None] + ir.reverse(z, [2]) * np.stack([sin, -sin], 1)
    z = transform(ir.transpose(z, (0, 3, 2, 1)), ir.ceiling_divide(bins, _RADIX))
    z = ir.transpose(z, (0, 2, 3, 1))  # [count, part, d, c]
    return ir.slice_axis(ir.reshape(z, (*outer, 2, z.shape[2] * _RADIX)), -1, 0, bins)


def _phases(rows: int, columns: int, period: int) -> tuple[np.ndarray, np.ndarray]:
    """The cosine and sine of row * column / period turns, exactly 0 where they should be."""
    angles = 2 * np.pi / period * (np.outer(np.arange(rows), np.arange(columns)) % period)
    cos, sin = (wave(angles).round(12).astype(np.float32) for wave in (np.cos, np.sin))
    return cos, sin
