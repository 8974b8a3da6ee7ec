"""Arrays in memory, before anything has an address."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from lowlite import ir
from lowlite.ir import Dimension, Node
from lowlite.ir.dimensions import terms_of
from lowlite.ir.indexing import Position, dense_strides, reshaped_position, source_position

VIEWS = ("reshape", "slice", "transpose")


@dataclass(eq=False)
class Allocation:
    """A constant if it has an `array`. If not, it is bound or lies in the scratch at `offset`."""

    bytes: int
    array: np.ndarray | None = None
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
    def new(dtype: np.dtype, shape: tuple[int, ...], array: np.ndarray | None = None) -> MemRef:
        allocation = Allocation(math.prod(shape) * dtype.itemsize, array)
        return MemRef(allocation, dtype, shape, dense_strides(shape))

    @staticmethod
    def holding(array: np.ndarray) -> MemRef:
        return MemRef.new(array.dtype, array.shape, array)

    @property
    def whole_constant(self) -> np.ndarray | None:
        """The constant that this is, rather than a part or a reinterpretation of one."""
        array = self.allocation.array
        is_whole = array is not None and (array.dtype, array.shape) == (self.dtype, self.shape)
        return array if is_whole else None

    @property
    def is_dense(self) -> bool:
        axes = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in axes)

    def index(self, position: Position) -> Dimension:
        """Of an element, counted from `start`."""
        return sum(i * stride for i, stride in zip(position, self.strides, strict=True))

    def part(self, starts: Sequence[int], shape: Sequence[int], steps: Any = 1) -> MemRef:
        strides = tuple(np.multiply(self.strides, steps).tolist())
        start = self.start + int(self.index(tuple(starts)))
        return replace(self, shape=tuple(shape), strides=strides, start=start)

    def reshaped(self, shape: tuple[int, ...]) -> MemRef | None:
        """The same elements in another shape, if strides can describe that."""
        if self.is_dense:
            return replace(self, shape=shape, strides=dense_strides(shape))
        return self._mapped(shape, lambda at: reshaped_position(at, shape, self.shape))

    def viewed_by(self, chain: Sequence[Node]) -> MemRef | None:
        """The result of a chain of `VIEWS` on this array, if strides can describe it.

        They may even where they cannot describe a step on the way, as for one row of a reshape.
        """

        def source(position: Position) -> Position:
            for node in reversed(chain):
                position = source_position(node, position, _never_clamped)
            return position

        if self.allocation.array is not None:
            return None
        match chain:
            case [node] if node.primitive == "reshape":
                return self.reshaped(node.result.shape)
        return self._mapped(chain[-1].result.shape, source)

    def _mapped(
        self, shape: tuple[int, ...], source: Callable[[Position], Position]
    ) -> MemRef | None:
        """The array that has this one's element `source(at)` at `at`, if its index is linear."""
        axes = tuple(ir.symbol(f"i{i}", 0, n - 1) if n > 1 else 0 for i, n in enumerate(shape))
        index = self.index(source(axes))
        first = terms_of(index).get((), 0)
        terms = terms_of(index - first)
        strides = tuple(terms.get(next(iter(terms_of(i))), 0) for i in axes)
        result = replace(self, shape=shape, strides=strides, start=self.start + first)
        return result if first + result.index(axes) == index else None


def _never_clamped(*_: object) -> NoReturn:
    raise AssertionError("a view takes no run-time index")
