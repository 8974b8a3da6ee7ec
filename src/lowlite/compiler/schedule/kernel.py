"""The nodes that are computed together, and the arrays that they read and write."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from lowlite.compiler.schedule.memref import Allocation, MemRef
from lowlite.ir import Node, Shape, Trait, Value
from lowlite.ir.dimensions import Symbol

# The primitives that give a kernel its name, the most demanding first.
ANCHORS = ["tiled_product", "scaled_product", "tiled_depthwise"]  # these have nests of their own
ANCHORS += [
    "banded_product",
    "banded_depthwise",
    "attention",
    "fused_winograd",
    "winograd_inputs",
    "winograd_outputs",
    "sort_indices",
    "suppress",
    "scan",
    "scatter",
]
KINDS = [*ANCHORS, "update_slice", "reduce", "gather"]


@dataclass(frozen=True)
class Store:
    """Write `value`, computed from the kernel's inputs, to `buffer`."""

    value: Value
    buffer: MemRef


@dataclass(frozen=True)
class Staging:
    """A kernel's stores are stages. A band of `height` rows goes through them all, in order."""

    rows: int
    height: int
    private: Mapping[Allocation, int]  # what only its stages use, and the bytes of a row of each


@dataclass(frozen=True)
class Kernel:
    """One native function: stores that do not overlap, and the `nodes` that it evaluates for them.

    For an update or a scatter, the buffer already holds the array that is being changed.
    """

    stores: Sequence[Store]
    inputs: Mapping[Value, MemRef]
    nodes: Sequence[Node]
    sources: tuple[str, ...]
    # In a padded program: the extents of `Limited`, and where the lengths in them are stored.
    needed: Mapping[Value, Shape] = field(default_factory=dict)
    inner: Mapping[Node, Shape] = field(default_factory=dict)
    lengths: Mapping[Symbol, MemRef] = field(default_factory=dict)
    staging: Staging | None = None

    def extent(self, x: Value) -> Shape:
        return self.needed.get(x, x.shape)

    def written(self, store: Store) -> Value:
        """The value over whose elements a store loops."""
        is_update = store.value not in self.inputs and store.value.node.primitive == "update_slice"
        return store.value.node.operands[1] if is_update else store.value

    def last_open_axis(self, x: Value) -> int:
        """Or 0. From this axis on, the elements that are needed come first."""
        axes = enumerate(zip(self.extent(x), x.shape, strict=True))
        return max((axis for axis, (needed, size) in axes if needed != size), default=0)

    @cached_property
    def anchor(self) -> Node | None:
        """The node that shapes its loops, if one does."""
        return next((node for node in self.nodes if node.primitive in ANCHORS), None)

    @property
    def kind(self) -> str:
        """Its most demanding primitive."""
        present = {node.primitive for node in self.nodes}
        otherwise = "elementwise" if any(n.has(Trait.ELEMENTWISE) for n in self.nodes) else "copy"
        kind = next((kind for kind in KINDS if kind in present), otherwise)
        return re.sub("^(tiled|scaled|fused|banded)_", "", kind)

    @property
    def multiply_adds(self) -> int:
        if self.anchor and self.anchor.primitive == "attention":
            heads, queries, channels = self.anchor.result.shape
            _, keys, depth = self.anchor.operands[1].shape
            return heads * queries * keys * (depth + channels)
        return sum(n["tile"].layer.multiply_adds for n in self.nodes if "tile" in n.attributes)

    @property
    def format(self) -> str:
        """The type of the inputs that its products take, if it has any."""
        tiled = (n["tile"].dot.inputs.name for n in self.nodes if "tile" in n.attributes)
        return next(tiled, "float32" if self.kind == "attention" else "")

    @property
    def is_divisible(self) -> bool:
        """Whether its elements can be written in any order, and so by several threads."""
        return not any(node.has(Trait.STATEMENT) for node in self.nodes)
