"""Depthwise convolutions: a few neighbouring pixels by a register or two of channels."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import pairwise, product

import numpy as np

from lowlite.codegen.expressions import Expressions
from lowlite.codegen.frame import Frame
from lowlite.codegen.kernels.epilogue import emit_epilogue, starting_totals
from lowlite.codegen.llvm.ordering import Cursor
from lowlite.codegen.llvm.vector import Vector, join
from lowlite.compiler.select.tiles import DepthwiseTile, tap_groups
from lowlite.ir import Dimension, Node, smaller
from lowlite.ir.indexing import Position


def emit_depthwise(frame: Frame, node: Node) -> None:
    tile: DepthwiseTile = node["tile"]
    (nest,), (_, _, width, channels) = frame.spec.nests, tile.layer.shape
    lanes = min(channels * tile.fold, tile.block)
    with frame.loops(nest.loops) as (image, row, i, block):
        column = smaller(i * tile.pixels, width - tile.pixels)  # the last moves back to fit
        _Tile(frame, node, (image, row, column), block, lanes).emit()


class _Tile:
    """The first `channels` of a block, for the pixels from `corner` on."""

    def __init__(
        self, frame: Frame, node: Node, corner: Position, block: Dimension, channels: int
    ) -> None:
        self.frame, self.node, self.corner, self.block = frame, node, corner, block
        self.tile: DepthwiseTile = node["tile"]
        self.values, self.channels = Expressions(frame), channels
        self.first = smaller(block * self.tile.block, self.tile.last_start)
        self.groups = tap_groups(self.tile.layer.window, self.tile.dot.depth)
        self.pixels = range(self.tile.pixels // self.tile.fold)
        # Neighbouring pixels share inputs, and all share the weights.
        self._load, self._factors = cache(self._input), cache(self._weights)
        self._interleave = cache(lambda *taps: _interleaved(list(taps), self.tile.segment_bytes))

    def emit(self) -> None:
        {"taps": self._by_taps, "pixels": self._by_pixels, "rows": self._by_rows}[self.tile.by]()

    def _by_taps(self) -> None:
        totals = [self._starts() for _ in self.pixels]
        for group in range(len(self.groups)):
            totals = [self._add_group(group, pixel, totals[pixel]) for pixel in self.pixels]
        self._finish(0, totals)

    def _by_pixels(self) -> None:
        waiting = []
        for pixel in self.pixels:
            totals = self._starts()
            for group in range(len(self.groups)):
                totals = self._add_group(group, pixel, totals)
                self.frame.isa.fence(totals)
            totals = [self.frame.isa.settled(total) for total in totals]
            if self.frame.spec.epilogue == "unrolled":
                self._finish(pixel, [totals])
            else:
                waiting.append(totals)
        if waiting:
            self._finish(0, waiting)

    def _by_rows(self) -> None:
        """For a dot that takes one tap."""
        tile, isa, (height, width) = self.tile, self.frame.isa, self.tile.layer.window
        totals = [total for _ in self.pixels for total in self._starts()]
        uses = defaultdict(list)  # of each column of inputs
        for pixel, tap in product(self.pixels, range(width)):
            uses[self._across(pixel, tap)].append((pixel, tap))
        columns = sorted(uses)
        for row in range(height):
            factors = [
                factor for tap in range(width) for factor in self._factors(row * width + tap)
            ]
            for column, inputs in zip(columns, self._row(row, columns), strict=True):
                for pixel, tap in uses[column]:
                    totals[pixel] = isa.dot(tile.dot, totals[pixel], inputs, factors[tap])
                if not isa.machine.is_in_order:
                    isa.fence([totals[pixel] for pixel, _ in uses[column]])
            if isa.machine.is_in_order:
                isa.fence(totals)
        self._finish(0, [[isa.settled(total)] for total in totals])

    def _row(self, row: int, columns: list[int]) -> Iterator[Vector]:
        """The inputs in these columns, for one row of the window, each loaded when it is wanted."""
        x, down = self.node.operands[0], row * self.tile.layer.dilations[0]
        if self.frame.isa.machine.is_in_order:
            yield from (self._load(down, across) for across in columns)
            return
        places = [self.values.locate(x, self._position(down, across)) for across in columns]
        cursor = Cursor(self.frame.builder, self.frame.pointer(*places[0]))
        for (_, here), (_, following) in pairwise([*places, places[-1]]):
            distance = (following - here) * x.dtype.itemsize
            yield join(self.frame.isa.read(cursor, x.dtype, self.tile.block, distance))

    def _add_group(self, index: int, pixel: int, totals: list[Vector]) -> list[Vector]:
        """The products of one group of taps."""
        tile, dot, group, factors = (
            self.tile,
            self.tile.dot,
            self.groups[index],
            self._factors(index),
        )
        taps = group + group[-1:] * (dot.depth - len(group))  # a filler's weights are zero
        seen = [self._load(y * tile.layer.dilations[0], self._across(pixel, x)) for y, x in taps]
        steps = zip(totals, self._interleave(*seen), factors, strict=True)
        return [self.frame.isa.dot(dot, *step) for step in steps]

    def _across(self, pixel: int, tap: int) -> int:
        layer = self.tile.layer
        return pixel * self.tile.fold * layer.strides[1] + tap * layer.dilations[1]

    def _position(self, down: int, across: int) -> Position:
        (image, row, column), strides = self.corner, self.tile.layer.strides
        return image, row * strides[0] + down, column * strides[1] + across, self.first

    def _input(self, down: int, across: int) -> Vector:
        x, block = self.node.operands[0], self.tile.block
        # HVX has no short loads, so its arena has room to spare for a whole one.
        lanes = self.channels if self.frame.isa.machine.has_partial_vectors else block
        at = self.values.address(x, self._position(down, across))
        return self.frame.builder.load(at, x.dtype, lanes).zero_extended(block)

    def _weights(self, group: int) -> list[Vector]:
        weights, size, dot = self.node.operands[1], self.tile.block, self.tile.dot
        rows = (
            self.values.address(weights, (self.block, group, i * size)) for i in range(dot.depth)
        )
        return [self.frame.builder.load(at, dot.weights, size) for at in rows]

    def _starts(self) -> list[Vector]:
        depth, block = self.tile.dot.depth, (self.block,)
        return starting_totals(self.frame, self.node, block, depth, self.tile.block // depth)

    def _finish(self, start: int, totals: list[list[Vector]]) -> None:
        """The pixels from number `start` on."""
        (image, row, column), tile = self.corner, self.tile

        def pixel(i: Dimension) -> Position:
            return image, row, column + (start + i) * tile.fold

        order = np.where(tile.order < self.channels, tile.order, -1)
        emit_epilogue(self.frame, self.node, totals, pixel, self.first, order)


def _interleaved(taps: list[Vector], segment_bytes: int) -> list[Vector]:
    """As many registers again, in which each channel's taps are neighbours."""
    if len(taps) == 1:
        return taps
    half, dtype = len(taps) // 2, taps[0].dtype
    unit = np.dtype(f"i{half * dtype.itemsize}")
    registers = []
    halves = (_interleaved(part, segment_bytes) for part in (taps[:half], taps[half:]))
    for a, b in zip(*halves, strict=True):
        a, b = a.bitcast(unit), b.bitcast(unit)
        for lanes in _alternating(a.lanes, segment_bytes // unit.itemsize):
            registers.append(a.shuffle(lanes, b).bitcast(dtype))
    return registers


@cache
def _alternating(lanes: int, segment: int) -> list[tuple[int, ...]]:
    """Two shuffles, in which each segment's low or high half alternates with another vector's."""
    halves = np.arange(lanes).reshape(-1, 2, segment // 2).swapaxes(0, 1)
    return [tuple(np.stack([half, half + lanes], -1).ravel().tolist()) for half in halves]
