"""Transposing a small matrix in registers."""

import numpy as np

from lowlite.codegen.llvm.vector import Vector, join
from lowlite.machines.description import SEGMENT_BYTES


def transposed(rows: list[Vector]) -> list[Vector]:
    """The columns. Left to itself, LLVM moves lanes between segments, which is slow on x86."""
    height, width, side = len(rows), rows[0].lanes, SEGMENT_BYTES // rows[0].dtype.itemsize
    if width == 1:
        return [join(rows)]
    if width == side and height % side == 0:
        return _squares_transposed([join(rows[i::side]) for i in range(side)])
    if height == side and width % side == 0:
        segments = [x.parts(side) for x in _squares_transposed(rows)]
        return [segments[i % side][i // side] for i in range(width)]
    whole = join(rows)
    return [whole.shuffle(range(i, whole.lanes, width)) for i in range(width)]


def _squares_transposed(rows: list[Vector]) -> list[Vector]:
    """Each segment of the rows is a square. Interleaving its halves log2(side) times turns it."""
    side, lanes = len(rows), rows[0].lanes
    # [segment, half, lane of the half, row]
    pairs = np.arange(2 * lanes).reshape(2, -1, 2, max(side // 2, 1)).transpose(1, 2, 3, 0)
    for _ in range(side.bit_length() - 1):
        halves = zip(rows[: side // 2], rows[side // 2 :], strict=True)
        rows = [x.shuffle(pairs[:, half].ravel(), y) for x, y in halves for half in (0, 1)]
    return rows
