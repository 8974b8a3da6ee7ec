"""Large constants whose elements are computed only when they are read, and are then not kept.

A compile needs little more than the types of most weights. So a packed matrix stays a recipe over
the model's own bytes until it is stored, and is never computed if it has been stored before.
"""

from __future__ import annotations

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from lowlite.ir.dimensions import ceiling_divide

LARGE_BYTES = 2**16  # a smaller array costs less to hold than to defer
SLAB_BYTES = 2**22

Box = tuple[range, ...]  # of an array's positions: some consecutive ones on each axis


class IndivisibleError(Exception):
    """A part of the constant cannot be computed without the rest."""


class Deferred(ABC):
    """Stands for the array of a `constant`. `np.asarray` computes it."""

    def __init__(self, dtype: np.dtype, shape: tuple[Any, ...]) -> None:
        self.dtype, self.shape, self.size = dtype, shape, math.prod(shape)
        self.nbytes = self.size * dtype.itemsize
        self.steps = 1  # that computing it takes
        self.widest = self.nbytes  # the bytes of the largest array among those steps
        self._kept: np.ndarray | None = None

    @abstractmethod
    def identity(self) -> Iterator[Any]:
        """Buffers that hold all that decides its elements, besides its type."""

    @abstractmethod
    def computed(self) -> np.ndarray:
        """All at once."""

    def part(self, box: Box) -> Deferred:
        raise IndivisibleError

    @abstractmethod
    def page_out(self) -> None:
        """Free the pages of the model's file that have been read for it."""

    @cached_property
    def digest(self) -> str:
        """Equal digests mean equal arrays, in any process."""
        digest = hashlib.sha256(repr((type(self).__name__, self.dtype, self.shape)).encode())
        for piece in self.identity():
            digest.update(piece)
        return digest.hexdigest()[:32]

    def slabs(self) -> Iterator[np.ndarray]:
        """Consecutive parts, which are a few megabytes each if it can be divided."""
        if self._kept is not None:
            yield self._kept
            return
        for part in self._parts():
            yield part.computed()
            self.page_out()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        slabs = [slab.reshape(-1) for slab in self.slabs()]
        array = (np.concatenate(slabs) if slabs[1:] else slabs[0]).reshape(self.shape)
        if self.nbytes < LARGE_BYTES:  # such as the sums of large weights
            self._kept = array
        return np.array(array, dtype, copy=copy)

    def _parts(self) -> list[Deferred]:
        """Along the first axis that has more than one position."""
        axis = next((axis for axis, size in enumerate(self.shape) if size > 1), None)
        if axis is None or self.widest <= SLAB_BYTES:
            return [self]
        whole, rows = [*map(range, self.shape)], range(self.shape[axis])
        step = int(ceiling_divide(len(rows) * SLAB_BYTES, self.widest))
        boxes = ((*whole[:axis], rows[i : i + step], *whole[axis + 1 :]) for i in rows[::step])
        try:
            return [*map(self.part, boxes)]
        except IndivisibleError:
            return [self]


Elements = np.ndarray | Deferred


def slices(box: Box) -> tuple[slice, ...]:
    return tuple(slice(positions.start, positions.stop) for positions in box)
