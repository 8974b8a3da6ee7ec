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
        matrix = _matrix(bins, length)[:, : parts * length]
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
    z = _transform_columns(z, ir.ceiling_divide(bins, _RADIX))  # [count, part, d, c]
    # The last d has only some of its bins. Apart from them, whole rows can move together.
    whole, extra = divmod(bins, _RADIX)
    head = ir.reshape(ir.slice_axis(z, 2, 0, whole), (*outer, 2, whole * _RADIX))
    if not extra:
        return head
    tail = ir.slice_axis(ir.slice_axis(z, 2, whole, 1), 3, 0, extra)
    return ir.concatenate([head, ir.reshape(tail, (*outer, 2, extra))], -1)


def _transform_columns(z: ir.Value, bins: int) -> ir.Value:
    """[count, time, part, column] to [count, part, bin, column]."""
    count, length, _, columns = z.shape
    if length > _DIRECT_LENGTH:
        return ir.transpose(transform(ir.transpose(z, (0, 3, 2, 1)), bins), (0, 2, 3, 1))
    # With the matrix on the left, the columns stay side by side and nothing is shuffled.
    matrix = _matrix(bins, length).reshape(-1, 2, length).swapaxes(1, 2).reshape(2 * bins, -1)
    signals = ir.reshape(ir.transpose(z, (0, 3, 1, 2)), (count * columns, 2 * length))
    spectra = ir.contract(ir.constant(matrix), signals, dtype=z.dtype)
    return ir.transpose(ir.reshape(spectra, (2, bins, count, columns)), (2, 0, 1, 3))


def _matrix(bins: int, length: int) -> np.ndarray:
    """From [part, time] to [part, bin]."""
    cos, sin = _phases(bins, length, length)
    return np.block([[cos, sin], [-sin, cos]])


def _phases(rows: int, columns: int, period: int) -> tuple[np.ndarray, np.ndarray]:
    """The cosine and sine of row * column / period turns, exactly 0 where they should be."""
    angles = 2 * np.pi / period * (np.outer(np.arange(rows), np.arange(columns)) % period)
    cos, sin = (wave(angles).round(12).astype(np.float32) for wave in (np.cos, np.sin))
    return cos, sin
