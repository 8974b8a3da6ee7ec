"""Arrays in memory, before anything has an address."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowlite import ir
from lowlite.ir import Dimension
from lowlite.ir.dimensions import terms_of
from lowlite.ir.indexing import Position, dense_strides, reshaped_position


@dataclass(eq=False)
class Allocation:
    """A constant if it has an `array`. If not, it is bound or lies in the scratch at `offset`."""

    bytes: int
    array: ir.Elements | None = None
    offset: int = 0


@dataclass(frozen=True)
class MemRef:
    """An array within an allocation. `start` and `strides` count elements."""

    allocation: Allocation
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    start: int = 0
    # If set, a copy follows the array, in which each block of this many elements has this order.
    lane_order: tuple[int, ...] = ()

    @staticmethod
    def new(dtype: np.dtype, shape: tuple[int, ...], array: ir.Elements | None = None) -> MemRef:
        allocation = Allocation(math.prod(shape) * dtype.itemsize, array)
        return MemRef(allocation, dtype, shape, dense_strides(shape))

    @staticmethod
    def holding(array: ir.Elements) -> MemRef:
        return MemRef.new(array.dtype, array.shape, array)

    @property
    def whole_constant(self) -> ir.Elements | None:
        """The constant that this is, rather than a part or a reinterpretation of one."""
        array = self.allocation.array
        is_whole = array is not None and (array.dtype, array.shape) == (self.dtype, self.shape)
        return array if is_whole else None

    @property
    def is_dense(self) -> bool:
        dense = dense_strides(self.shape)
        axes = zip(self.shape, self.strides, dense, strict=True)
        return self.strides == dense or all(size == 1 or a == b for size, a, b in axes)

    def index(self, position: Position) -> Dimension:
        """Of an element, counted from `start`."""
        return sum(i * stride for i, stride in zip(position, self.strides, strict=True))

    def part(self, starts: Sequence[int], shape: Sequence[int], steps: Any = ()) -> MemRef:
        strides = tuple(np.multiply(self.strides, steps).tolist()) if steps else self.strides
        start = self.start + int(self.index(tuple(starts)))
        return self._at(start, tuple(shape), strides)

    def transposed(self, order: Sequence[int]) -> MemRef:
        shape, strides = (tuple(x[axis] for axis in order) for x in (self.shape, self.strides))
        return self._at(self.start, shape, strides)

    def reshaped(self, shape: tuple[int, ...]) -> MemRef | None:
        """The same elements in another shape, if strides can describe that."""
        if self.is_dense:
            return self._at(self.start, shape, dense_strides(shape))
        return self.viewed(shape, lambda position: reshaped_position(position, shape, self.shape))

    def viewed(
        self, shape: tuple[int, ...], source: Callable[[Position], Position]
    ) -> MemRef | None:
        """The array of the elements at `source` of each position, if strides can describe it."""
        axes = [ir.symbol(f"i{axis}", 0, n - 1) if n > 1 else 0 for axis, n in enumerate(shape)]
        terms = dict(terms_of(self.index(source(tuple(axes)))))
        start = self.start + terms.pop((), 0)
        strides = tuple(terms.pop(next(iter(terms_of(i))), 0) for i in axes)
        return None if terms else self._at(start, shape, strides)

    def _at(self, start: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> MemRef:
        return MemRef(self.allocation, self.dtype, shape, strides, start, self.lane_order)
