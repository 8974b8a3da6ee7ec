"""A product's innermost work: a few pixels by a few registers of output channels."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from lowlite.codegen.expressions import Expressions
from lowlite.codegen.frame import Frame
from lowlite.codegen.kernels.epilogue import starting_totals
from lowlite.codegen.llvm.emitter import Pointer, Variable
from lowlite.codegen.llvm.vector import Vector
from lowlite.compiler.schedule.nests import block_bytes
from lowlite.compiler.select.gaps import GAP
from lowlite.compiler.select.tiles import ProductTile
from lowlite.ir import Dimension, Node, ceiling_divide
from lowlite.ir.indexing import Position, flatten

MOST_PREFETCHING_TILES = 64  # with more, the first one's wait hardly counts

Totals = list[list[Vector]]  # [pixel][register of channels]
Starts = Callable[[], list[Vector]]  # gives one pixel's first accumulators


class Square(NamedTuple):
    """The pixels that one dot takes, and their accumulators."""

    pixels: list[Position]
    totals: list[Variable]


@dataclass(frozen=True)
class RegisterTile:
    frame: Frame
    node: Node
    pixels: list[Position]
    block: Position  # of the weights: batch, group and number
    vectors: int
    turn: Dimension  # among the tiles that read this block
    turns: int
    panel_blocks: int
    skips_gaps: bool = False

    @property
    def tile(self) -> ProductTile:
        return self.node["tile"]

    def totals(self) -> Totals:
        if self.tile.layer.is_scaled:
            return self._scaled_sums()
        block, lanes = self.block[1:], self.tile.lanes
        starts = partial(starting_totals, self.frame, self.node, block, self.vectors, lanes)
        return self._sums(starts, 0, self.tile.layer.window[0])

    def _scaled_sums(self) -> Totals:
        """Over the window's rows, of each row's own sum times its scale."""
        b, scales, lanes = self.frame.builder, self.node.operands[2], self.tile.lanes
        zeros = [b.constant(0, self.tile.dot.total, lanes)] * self.vectors
        totals = [[b.variable(zero.convert(scales.dtype)) for zero in zeros] for _ in self.pixels]
        with b.loop(self.tile.layer.window[0]) as row:
            for running, sums in zip(totals, self._sums(zeros.copy, row, 1), strict=True):
                for v, (total, part) in enumerate(zip(running, sums, strict=True)):
                    strip, register = self.tile.place(self.block[2], v)
                    at = Expressions(self.frame).address(scales, (strip, row, register * lanes))
                    scale = b.load(at, scales.dtype, lanes)
                    total.value = part.convert(scale.dtype).multiply_add(scale, total.value)
        return [[total.value for total in running] for running in totals]

    def _sums(self, starts: Starts, top: Dimension, height: int) -> Totals:
        """`starts` plus the sum of inputs times weights, over `height` rows of the window."""
        if self.tile.steps_per_byte == 1:
            return self._accumulate(starts, top, height)
        bias = starts()
        sixteenfold = self._accumulate(lambda: [x & 0 for x in bias], top, height)
        return [[(x >> 4) + y for x, y in zip(row, bias, strict=True)] for row in sixteenfold]

    def _accumulate(self, starts: Starts, top: Dimension, height: int) -> Totals:
        """Most dots take one pixel at a time. A matrix dot takes a square of several, whose
        channels then alternate in the accumulator.
        """
        tile, side, b = self.tile, self.tile.dot.pixels, self.frame.builder
        owned = np.arange(tile.lanes * side).reshape(-1, side, side).swapaxes(0, 1)  # by each pixel
        order = np.argsort(owned, axis=None) % tile.lanes
        squares = [
            Square(self.pixels[i : i + side], [b.variable(x.shuffle(order)) for x in starts()])
            for i in range(0, len(self.pixels), side)
        ]
        self._multiply(squares, top, height)
        return [[t.value.shuffle(own.ravel()) for t in x.totals] for x in squares for own in owned]

    def _multiply(self, squares: list[Square], top: Dimension, height: int) -> None:
        """Each step loads its weights, and spreads each pixel's inputs over a register."""
        tile, b, unrolled = self.tile, self.frame.builder, self.tile.steps_per_byte
        trips = [tile.layer.runs, tile.steps // unrolled]
        depth = ceiling_divide(self.frame.count("depth", tile.steps), unrolled)
        with b.loops([height, trips[0], depth]) as (down, across, trip):
            run = (top + down, across)
            self._prefetch((*run, trip), [tile.layer.window[0], *trips])
            for k in range(unrolled):
                columns = [self._weights(run, trip, v, k) for v in range(self.vectors)]
                for (pixel,), totals in squares:
                    step = self._inputs(pixel, run, trip * unrolled + k, 1)
                    inputs = step.spread(tile.lanes).bitcast(tile.dot.inputs)
                    for total, weights in zip(totals, columns, strict=True):
                        total.value = self._dot(total.value, inputs, weights)

    def _dot(self, total: Vector, inputs: Vector, weights: Vector) -> Vector:
        if self.skips_gaps:
            is_tap = weights.bitcast(np.int32).differs(np.float32(GAP).view(np.int32))
            inputs = is_tap.select(inputs, 0)
        return self.frame.isa.dot(self.tile.dot, total, inputs, weights)

    def _inputs(self, pixel: Position, run: Position, step: Dimension, count: int) -> Vector:
        """`count` steps of what a pixel sees along one run of its window."""
        return self.frame.builder.load(self._inputs_at(pixel, run, step), self.tile.dot.step, count)

    def _inputs_at(self, pixel: Position, run: Position, step: Dimension) -> Pointer:
        b, layer, unit = self.frame.builder, self.tile.layer, self.tile.dot.step
        row, column = (
            pixel[1 + i] * layer.strides[i] + run[i] * layer.dilations[i] for i in (0, 1)
        )
        position = (pixel[0], row, column, self.block[1] * layer.depth)
        start = Expressions(self.frame).address(self.node.operands[0], position)
        return b.offset(start, step * unit.itemsize)

    def weights_at(self, run: Position, row: Dimension, vector: int) -> Pointer:
        """A row of the packed weights holds one step, or two that share bytes."""
        strip, register = self.tile.place(self.block[2], vector)
        start = register * self.tile.lanes * self.tile.dot.depth
        position = (*self.block[:2], strip, *run, row, start)
        return Expressions(self.frame).address(self.node.operands[1], position)

    def _weights(self, run: Position, row: Dimension, vector: int, half: int) -> Vector:
        dot, at = self.tile.dot, self.weights_at(run, row, vector)
        stored = self.frame.builder.load(
            at, self.node.operands[1].dtype, self.tile.lanes * dot.depth
        )
        return self._unpacked(stored.convert(dot.weights), half)

    def _unpacked(self, stored: Vector, half: int) -> Vector:
        """Where two steps share a byte, each is read as its high half: 16 times too large."""
        if self.tile.steps_per_byte == 1:
            return stored
        widening = 8 * (stored.dtype.itemsize - 1)
        return stored & -16 if half else stored << (widening + 4) >> widening

    def _prefetch(self, trip: Position, trips: list[int]) -> None:
        """Fetch this block's twin in the next panel, evenly over all the trips made with this one.

        Otherwise a panel's first tile would wait for all of it to come from memory. Constants lie
        in the order of their use, so the last panel fetches the next layer's.
        """
        b, weights, machine = self.frame.builder, self.node.operands[1], self.frame.isa.machine
        is_large = weights.size * weights.dtype.itemsize > machine.first_level_bytes
        stride = ceiling_divide(block_bytes(self.node), self.turns * math.prod(trips))
        is_spread = stride <= machine.cache_line and 1 < self.turns <= MOST_PREFETCHING_TILES
        # The CPU itself fetches ahead of a lone tile, unless unpacking nibbles keeps it too busy.
        is_lone = self.turns == 1 and self.tile.steps_per_byte > 1
        if is_large and (is_spread or is_lone):
            strip, _ = self.tile.place(self.block[2], 0)
            start = Expressions(self.frame).address(weights, (*self.block[:2], strip, 0, 0, 0, 0))
            ahead = block_bytes(self.node) * (1 if is_lone else self.panel_blocks)
            done = flatten((self.turn, *trip), [self.turns, *trips])
            for line in range(0, stride, machine.cache_line):
                b.prefetch(b.offset(start, ahead + done * stride + line))
