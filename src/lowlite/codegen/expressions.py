"""Computing any unstored value at a position: the part that all kernels share.

A view changes the position and asks its operand. An elementwise node asks its operands and
combines them. A stored value is loaded. Fusion is nothing more than this recursion.
"""

import operator
from collections.abc import Sequence
from functools import partial

import numpy as np

from lowlite.codegen import elementwise
from lowlite.codegen.frame import Frame
from lowlite.codegen.isa.clamp import Clamp
from lowlite.codegen.llvm.emitter import Pointer
from lowlite.codegen.llvm.vector import Vector
from lowlite.codegen.reduction import Reduction
from lowlite.codegen.requantize import rescale, rescale_to_float
from lowlite.compiler.schedule.memref import MemRef
from lowlite.ir import Dimension, Node, Value, indexing
from lowlite.ir.indexing import Position, broadcast_position, reshaped_position


class Expressions:
    """`given` holds values that a kernel has computed itself, such as its accumulators.

    The reductions that are `alike` have the same terms, and so share a loop. With `jams`, a
    reduction has a total for each lane of its position: see `VectorNest`.
    """

    def __init__(
        self,
        frame: Frame,
        given: dict[Value, Vector] | None = None,
        alike: Sequence[Node] = (),
        jams: bool = False,
    ) -> None:
        self.frame, self.builder, self.given = frame, frame.builder, given or {}
        self._alike, self._jams = tuple(alike), jams

    def at(self, x: Value, position: Position) -> Vector:
        if x in self.given:
            return self.given[x]
        return self.builder.remembered((self, x, position), lambda: self._compute(x, position))

    def operand(self, x: Value, position: Position) -> Vector:
        return self.at(x, broadcast_position(position, x.shape))

    def address(self, x: Value, position: Position) -> Pointer:
        """Of an element of a stored value, or of a reshape or a dynamic slice of one."""
        return self.frame.pointer(*self.locate(x, position))

    def locate(self, x: Value, position: Position) -> tuple[MemRef, Dimension]:
        """The buffer that holds such an element, and its index there."""
        if buffer := self.frame.buffers.get(x):
            return buffer, buffer.index(position)
        source = x.node.operands[0]
        if x.node.primitive == "reshape":
            return self.locate(source, reshaped_position(position, x.shape, source.shape))
        return self.locate(source, tuple(map(operator.add, self.corner(x.node), position)))

    def corner(self, node: Node) -> Position:
        """Of a dynamic slice. A kernel asks before its loops, so that they find it."""
        x, *starts = node.operands
        return self.builder.remembered(node, lambda: self.window_start(x, starts, node["sizes"]))

    def clamped(self, index: Vector, highest: int) -> Dimension:
        """A run-time index, made safe for an axis."""
        wide = index if index.dtype.itemsize >= 4 else index.convert(np.int32)
        return self.builder.symbol(wide.clamp(0, highest), 0, highest)

    def index(self, x: Value, position: Position, highest: Dimension) -> Dimension:
        return self.clamped(self.at(x, position), int(highest))

    def window_start(self, x: Value, starts: Sequence[Value], sizes: Sequence[int]) -> Position:
        return indexing.window_start(x, starts, tuple(sizes), self.index)

    def _compute(self, value: Value, position: Position) -> Vector:
        if value in self.frame.buffers:
            return self.frame.load(self.frame.buffers[value], position)
        node = value.node
        if node.primitive in elementwise.FUNCTIONS:
            operands = [self.operand(x, position) for x in node.operands]
            if self._is_bound(node):
                return self.frame.isa.bounded(node.primitive, *operands)
            return elementwise.apply(node.primitive, *operands, isa=self.frame.isa)
        if node.primitive == "iota":
            return elementwise.convert(self.builder.index(position[node["axis"]]), value.dtype)
        x = node.operands[0]
        match node.primitive:
            case "select":
                condition, *choices = (self.operand(x, position) for x in node.operands)
                return condition.select(*choices)
            case "convert":
                return self._converted(x, position, value.dtype)
            case "recode":
                stored, offset = self.at(x, position).convert(value.dtype), node["offset"]
                return stored + np.array(offset).astype(value.dtype) if offset else stored
            case "bitcast":
                bits = self.at(x, position)
                return (bits.convert(np.uint8) if x.dtype == bool else bits).bitcast(value.dtype)
            case "rescale":
                return self._rescaled(node, position, value.dtype)
            case "table_lookup":
                return self._looked_up(node, position)
            case "reduce":
                nodes = self._alike or (node,)
                reduce = partial(self._reduced, nodes, position)
                return self.builder.remembered((self, nodes, position), reduce)[nodes.index(node)]
        return self.at(x, indexing.source_position(node, position, self.index))

    def _is_bound(self, node: Node) -> bool:
        """Whether it clamps floats at a known number, and a zero's sign cannot be in question.

        After a sum of products, that sign depends on the CPU in any case.
        """
        if node.primitive not in ("maximum", "minimum") or node.result.dtype != np.float32:
            return False
        buffer = self.frame.buffers.get(node.operands[0])
        if buffer is None or (bound := buffer.allocation.array) is None or np.isnan(bound):
            return False
        return bool(bound) or self.frame.kernel.kind in ("product", "depthwise", "winograd_outputs")

    def _converted(self, x: Value, position: Position, dtype: np.dtype) -> Vector:
        """A quantized value that never reaches memory stays in 32-bit lanes."""
        is_fused = x.node.primitive == "rescale" and x not in self.frame.buffers
        if is_fused and x.dtype.itemsize < 4 <= dtype.itemsize:
            wide = dtype if dtype == np.float32 else np.dtype(np.int32)
            return self._rescaled(x.node, position, wide).convert(dtype)
        return elementwise.convert(self.at(x, position), dtype)

    def _looked_up(self, node: Node, position: Position) -> Vector:
        x, table, *shuffled = node.operands
        if shuffled and (byte := self.at(x, position).bitcast(np.uint8)).lanes > 1:
            start = self.address(shuffled[0], (0,) * shuffled[0].rank)
            if found := self.frame.isa.lookup(start, byte):
                return found.bitcast(table.dtype)
        index = self._converted(x, position, np.dtype(np.int32)) - np.iinfo(x.dtype).min
        return self.at(table, (self.builder.symbol(index, 0, table.size - 1),))

    def _rescaled(self, node: Node, position: Position, dtype: np.dtype) -> Vector:
        x, *rest = node.operands
        named = dict(zip(node["names"], rest, strict=True))
        terms = {name: self.operand(y, position) for name, y in named.items() if name != "clamp"}
        bounds = node["zero_point"], node["low"], node["high"]
        clamp = Clamp(*bounds, lambda *at: self.address(named["clamp"], at))
        if dtype.kind == "f":
            return rescale_to_float(node, self.at(x, position), terms, clamp, self.frame.isa)
        return rescale(node, self.at(x, position), terms, clamp, self.frame.isa, dtype)

    def _reduced(self, nodes: Sequence[Node], position: Position) -> list[Vector]:
        (x,), axes = nodes[0].operands, nodes[0]["axes"]
        total_type = np.dtype(np.float32) if elementwise.is_half(x.dtype) else x.dtype

        lanes = self.frame.width(position)
        jammed = self.frame.each_lane(position) if self._jams and lanes > 1 else None

        def term(result: Position, along: Position) -> Vector:
            kept, reduced = iter(result), iter(along)
            full = tuple(next(reduced if axis in axes else kept) for axis in range(x.rank))
            return elementwise.convert(self.at(x, full), total_type)

        def terms(along: Position) -> list[Vector]:
            return [term(result, along) for result in results]

        results = jammed or [position] * len(nodes)
        combiners = [node["combiner"] for node in nodes] * (lanes if jammed else 1)
        reduction = Reduction(self.frame, combiners, total_type, terms)
        sizes = [self.frame.count(f"terms {axis}", x.shape[axis]) for axis in axes]
        if jammed:
            totals = [reduction.jammed(sizes)]
        elif lanes > 1:
            totals = reduction.in_each_lane(sizes, lanes)
        else:
            totals = reduction.across_lanes(sizes)
        return [elementwise.convert(total, x.dtype) for total in totals]
