"""How much of each value a padded program needs, inferred backwards from the padder's markers.

This is only an optimisation. A kernel may compute more than is needed, from rubbish, so it can
round its loops up to whole tiles, or ignore their extents.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from lowlite import ir
from lowlite.compiler.select.primitives import MOST_ATTENTION_ROWS
from lowlite.compiler.sizes.markers import MARKERS
from lowlite.ir import Dimension, Node, Program, Shape, Trait, Value, with_entry
from lowlite.ir.dimensions import Symbol, symbols_in
from lowlite.ir.indexing import flatten
from lowlite.ir.regions import Interval, operand_regions

DEPTH_UNIT = 16  # a product's unrolled steps divide this, so its depth is rounded up to no more


@dataclass(frozen=True, eq=False, repr=False)
class Limited(Program):
    """A program without markers, which stores its lengths as soon as it can."""

    lengths: Mapping[Symbol, Value] = field(default_factory=dict, kw_only=True)
    # The corner of a value that is read, where that is not all of it.
    needed: Mapping[Value, Shape] = field(default_factory=dict, kw_only=True)
    # Where a node's own loops may stop: over the operand of a reduction, a sort or a product, the
    # indices of a scatter, or Winograd's patches.
    inner: Mapping[Node, Shape] = field(default_factory=dict, kw_only=True)

    @property
    def results(self) -> list[Value]:
        return [*self.lengths.values(), *super().results]


def limit_extents(program: Program) -> Limited:
    if not any(node.primitive in MARKERS for node in program.nodes):
        return Limited(program.inputs, program.outputs, program.states)
    analysis = _Analysis(program)
    new = {x: x for x in program.parameters}
    needed: dict[Value, Shape] = {}
    inner = {}
    for old in program.nodes:
        operands = tuple(new[x] for x in old.operands)
        if old.primitive in MARKERS:
            new[old.result] = operands[0]
            continue
        node = old if operands == old.operands else old.replace(operands)
        new.update(zip(old.results, node.results, strict=True))
        if old in analysis.inner:
            inner[node] = analysis.inner[old]
    for x, corner in analysis.needed.items():
        if x.node.primitive not in MARKERS and corner != x.shape:
            needed[new[x]] = corner
    # Those that take the least work come first, so that they can limit the work for the others.
    order = sorted(analysis.symbols.items(), key=lambda item: len(ir.schedule(item[:1])))
    lengths = {symbol: new[x] for x, size in order for symbol in symbols_in(size)}
    plain = ir.with_results(program, [new[y] for y in program.results])
    return Limited(
        plain.inputs, plain.outputs, plain.states, lengths=lengths, needed=needed, inner=inner
    )


class _Analysis:
    """A length counts as 1 at least, since every loop runs once."""

    def __init__(self, program: Program) -> None:
        rooms: dict[Value, int] = {}
        for node in program.nodes:
            if node.primitive in MARKERS:
                (x, length), axis = node.operands, node["axis"]
                rooms[length] = min(x.shape[axis], rooms.get(length, x.shape[axis]))
        self.symbols = {
            length: ir.symbol(f"length{i}", 1, room) if room > 1 else 1
            for i, (length, room) in enumerate(rooms.items())
        }
        self.needed: dict[Value, Shape] = {y: y.shape for y in program.results}
        self.inner: dict[Node, Shape] = {}
        for node in reversed(program.nodes):
            for x, corner in zip(node.operands, self._corners(node), strict=True):
                if corner != x.shape:
                    corner = tuple(map(ir.smaller, corner, x.shape))
                if corner != self.needed.setdefault(x, corner):
                    self.needed[x] = tuple(map(ir.larger, corner, self.needed[x]))

    def _corners(self, node: Node) -> list[Shape]:
        """What the node needs of each operand."""
        if not node.operands or node.has(Trait.CONTROL) or not node.result.size:
            return [x.shape for x in node.operands]
        wanted = self.needed[node.result]
        corners = operand_corners(node, wanted)
        match node.primitive:
            case "live_prefix":
                size, length = wanted[node["axis"]], self.symbols[node.operands[1]]
                # Starting afresh from the length keeps the expressions short.
                is_simple = isinstance(size, int) or isinstance(size - length, int)
                size = ir.smaller(size, length) if is_simple else length
                corners[0] = with_entry(wanted, node["axis"], size)
            case "update_slice":
                corners[0] = wanted
            case "scatter":
                corners[0], self.inner[node] = wanted, self._before_tail(node.operands[2])
            case "reduce" | "sort_indices":
                self.inner[node] = self._before_tail(node.operands[0])
            case "attention":
                _, keys, _ = self.inner[node] = self._before_tail(node.operands[2])
                # The mask must cover the keys that fill up the last tile.
                keys += MOST_ATTENTION_ROWS
                corners[1:] = [with_entry(corner, 1, keys) for corner in corners[1:]]
            case "tiled_product":
                self._limit_product(node, wanted, corners)
            case "winograd_outputs":
                inputs = node.operands[0].node.operands[0].node
                self.inner[inputs] = patches = patches_under(node, wanted)
                count = prefix(patches, patches_under(node, node["shape"]))
                corners[0] = with_entry(corners[0], 2, count)
                if len(corners) > 1:
                    corners[1] = _inputs_of_patches(node, patches, node.operands[1])
            case "winograd_inputs" if node in self.inner:
                corners[0] = _inputs_of_patches(node, self.inner[node], node.operands[0])
        return corners

    def _limit_product(self, node: Node, wanted: Shape, corners: list[Shape]) -> None:
        """Weights that are packed at run time: [batch, group, strip, row, run, step, lanes]."""
        tile, x, packed = node["tile"], node.operands[0], list(corners[1])
        if tile.batches > 1:
            packed[0] = wanted[0]
        if tile.layer.groups == 1:
            packed[2] = ir.ceiling_divide(wanted[3], tile.block) * tile.strips
        if ir.is_float(x.dtype) and (depth := self._depth(x)) is not None:
            self.inner[node] = (depth,)
            packed[5] = ir.ceiling_divide(depth, DEPTH_UNIT) * DEPTH_UNIT
            corners[0] = with_entry(corners[0], 3, packed[5])
        corners[1] = tuple(packed)

    def _before_tail(self, x: Value) -> Shape:
        """The part of a node's operand that is not neutral."""
        shape = x.shape
        if x.node.primitive == "multiply":  # a contraction too thin for a tile
            depth, other = map(self._depth, x.node.operands)
            return (*shape[:-1], depth) if depth is not None and depth == other else shape
        while x.node.primitive == "neutral_tail":
            shape = with_entry(shape, x.node["axis"], self.symbols[x.node.operands[1]])
            x = x.node.operands[0]
        return shape

    def _depth(self, x: Value) -> Dimension | None:
        """The true depth of a contraction's operand, beneath what selection has made of it."""
        room = x.shape[-1:]
        while x.node.primitive in ("reshape", "broadcast", "convert") and x.shape[-1:] == room:
            x = x.node.operands[0]
        is_marked = x.node.primitive == "neutral_tail" and x.shape[-1:] == room
        return self.symbols[x.node.operands[1]] if is_marked else None


def operand_corners(node: Node, corner: Shape) -> list[Shape]:
    """What a corner of the node's result needs of each operand."""
    if corner == node.result.shape and (node.has(Trait.ELEMENTWISE) or node.primitive == "reshape"):
        return [x.shape for x in node.operands]
    regions = operand_regions(node, tuple(Interval(0, size) for size in corner))
    return [tuple(stop for _, stop in region) for region in regions]


def prefix(corner: Shape, shape: Shape) -> Dimension:
    """How many elements there are up to the corner's last."""
    return flatten(tuple(size - 1 for size in corner), shape) + 1 if shape else 1


def patches_under(node: Node, corner: Shape) -> Shape:
    """Winograd's images, rows and columns of patches that cover a corner of the result."""
    return corner[0], *(ir.ceiling_divide(size, node["side"]) for size in corner[1:3])


def _inputs_of_patches(node: Node, patches: Shape, x: Value) -> Shape:
    images, rows, columns = patches
    return images, rows * node["side"] + 2, columns * node["side"] + 2, x.shape[3]
