"""What the compiler hands to the code generator: buffers, and the steps that fill them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lowlite import ir
from lowlite.ir import Dimension, Node, Trait, Value
from lowlite.ir.dimensions import terms_of
from lowlite.ir.indexing import Position, dense_strides, flatten, unflatten

# The primitives that give a kernel its name, the most demanding first.
KINDS = ["tiled_product", "scaled_product", "tiled_depthwise"]
KINDS += ["winograd_inputs", "winograd_outputs"]
KINDS += ["argsort", "scan", "scatter", "update_slice", "reduce", "gather"]


@dataclass(eq=False)
class Allocation:
    """A stretch of the arena, or of the constants if it has an `array`."""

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

    @staticmethod
    def new(dtype: np.dtype, shape: tuple[int, ...], array: np.ndarray | None = None) -> MemRef:
        allocation = Allocation(math.prod(shape) * dtype.itemsize, array)
        return MemRef(allocation, dtype, shape, dense_strides(shape))

    @staticmethod
    def holding(array: np.ndarray) -> MemRef:
        return MemRef.new(array.dtype, array.shape, array)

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
        axes = [ir.symbol(f"i{axis}", 0, n - 1) if n > 1 else 0 for axis, n in enumerate(shape)]
        index = self.index(unflatten(flatten(tuple(axes), shape), self.shape))
        strides = tuple(terms_of(index).get(next(iter(terms_of(i))), 0) for i in axes)
        result = replace(self, shape=shape, strides=strides)
        return result if result.index(tuple(axes)) == index else None


@dataclass(frozen=True)
class Store:
    """Write `value`, computed from the kernel's inputs, to `buffer`."""

    value: Value
    buffer: MemRef


@dataclass(frozen=True)
class Kernel:
    """One native function: stores that do not overlap, and the `nodes` that it evaluates for them.

    For an update or a scatter, the buffer already holds the array that is being changed.
    """

    stores: Sequence[Store]
    inputs: dict[Value, MemRef]
    nodes: Sequence[Node]
    sources: tuple[str, ...]

    @property
    def kind(self) -> str:
        """Its most demanding primitive."""
        present = {node.primitive for node in self.nodes}
        otherwise = "elementwise" if any(n.has(Trait.ELEMENTWISE) for n in self.nodes) else "copy"
        kind = next((kind for kind in KINDS if kind in present), otherwise)
        return kind.removeprefix("tiled_").removeprefix("scaled_")

    @property
    def multiply_adds(self) -> int:
        return sum(n["tile"].layer.multiply_adds for n in self.nodes if "tile" in n.attributes)

    @property
    def format(self) -> str:
        """The type of the inputs that its products take, if it has any."""
        return next((n["tile"].dot.inputs.name for n in self.nodes if "tile" in n.attributes), "")

    @property
    def is_divisible(self) -> bool:
        """Whether its elements can be written in any order, and so by several threads."""
        return not any(node.has(Trait.STATEMENT) for node in self.nodes)


@dataclass(frozen=True)
class Check:
    condition: MemRef
    message: str


@dataclass(frozen=True)
class Loop:
    """Run `test`; while that leaves `condition` true, run `body` and test again."""

    test: Sequence[Step]
    condition: MemRef
    body: Sequence[Step]


@dataclass(frozen=True)
class Branch:
    index: MemRef
    arms: Sequence[Sequence[Step]]


Step = Kernel | Check | Loop | Branch


@dataclass(frozen=True)
class Schedule:
    steps: Sequence[Step]
    inputs: Sequence[MemRef]
    outputs: Sequence[MemRef]
    states: Sequence[MemRef]
    arena_bytes: int


def kernels_in(steps: Sequence[Step]) -> Iterator[Kernel]:
    for step in steps:
        match step:
            case Kernel():
                yield step
            case Loop():
                yield from kernels_in([*step.test, *step.body])
            case Branch():
                yield from kernels_in([inner for arm in step.arms for inner in arm])
