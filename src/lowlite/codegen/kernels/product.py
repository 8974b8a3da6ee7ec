"""Dense convolutions and matrix products: the loops around a register tile."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from lowlite.codegen.frame import Frame
from lowlite.codegen.kernels.epilogue import emit_epilogue
from lowlite.codegen.kernels.lane_tile import LaneTile, LongTile
from lowlite.codegen.kernels.register_tile import RegisterTile
from lowlite.codegen.kernels.segment_tile import SegmentTile
from lowlite.codegen.llvm.vector import any_not_finite
from lowlite.compiler.schedule.nests import ProductNest
from lowlite.compiler.select.tiles import ProductTile, Sweep
from lowlite.ir import Dimension, Node, ceiling_divide, smaller
from lowlite.ir.indexing import Position, flatten, unflatten
from lowlite.machines.description import LONG_DOT, Machine

FEW_TURNS = 8  # over which an open loop prefetches, since it may have no more


def emit_product(frame: Frame, node: Node) -> None:
    for nest in frame.spec.nests:
        assert isinstance(nest, ProductNest)
        _Product(frame, node, node["tile"], nest).emit()


def tile_class(tile: ProductTile, machine: Machine) -> type[RegisterTile]:
    if tile.is_summed_narrow(machine):
        return SegmentTile
    if tile.dot == LONG_DOT:
        return LongTile
    return LaneTile if machine.multiplier_bytes else RegisterTile


@dataclass(frozen=True)
class _Product:
    frame: Frame
    node: Node
    tile: ProductTile
    nest: ProductNest

    @property
    def sweep(self) -> Sweep:
        return self.nest.sweep

    def emit(self) -> None:
        tile, nest, sweep = self.tile, self.nest, self.sweep
        b, last = self.frame.builder, tile.layer.outputs // tile.block
        needed = self.frame.count("blocks", last + 1)
        with self.frame.loops(nest.loops) as (batch, outer_group, panel, *lines, i, inner_group):
            line = flatten(tuple(lines), [loop.trips for loop in nest.loops[3:-2]])
            start = line * sweep.line + self._tile_start(i)
            first, group = batch * tile.pixels + start, outer_group + inner_group
            turn = line * (sweep.tiles // sweep.lines) + i
            if nest.blocks:
                with b.loop(smaller(needed - panel * nest.blocks, nest.blocks)) as block:
                    self._emit_tile(
                        first, turn, (batch, group, panel * nest.blocks + block), tile.block
                    )
            if nest.rest:
                with nullcontext() if needed == last + 1 else b.when(b.index(needed) > last):
                    self._emit_tile(first, turn, (batch, group, last), nest.rest)

    def _tile_start(self, tile: Dimension) -> Dimension:
        """Within a line, or the part of it that a band covers. The last tile moves back to fit."""
        b, line, size = self.frame.builder, self.sweep.line, self.sweep.rows
        end, pixels = self.frame.count("last pixel", line), self.frame.count("pixels", line)
        start = end - pixels + smaller(tile * size, pixels - size)
        return start if end == line else b.symbol(b.index(start), 0, line - size)

    def _emit_tile(self, first: Dimension, turn: Dimension, block: Position, channels: int) -> None:
        """The first `channels` outputs of a block, for its `turn`th tile, at pixel `first`."""
        tile, (_, group, number) = self.tile, block
        vectors = ceiling_divide(channels, tile.lanes)

        def pixel(row: Dimension) -> Position:
            return unflatten(first + row, tile.layer.shape[:3])

        pixels, turns = [pixel(row) for row in range(self.sweep.rows)], self.sweep.tiles
        if any(loop.count for loop in self.nest.loops[3:]):
            turns = min(turns, FEW_TURNS)
            turn = smaller(turn, turns - 1)
        registers = tile_class(tile, self.frame.isa.machine)(
            self.frame,
            self.node,
            pixels,
            block,
            vectors,
            turn,
            turns,
            self.nest.panel_blocks,
        )
        totals, fold = registers.totals(), self._fold(vectors)
        folded = [list(chain(*totals[i : i + fold])) for i in range(0, len(totals), fold)]
        order = np.arange(fold * vectors * tile.lanes)
        order[fold * channels :] = -1
        channel = group * tile.layer.outputs + number * tile.block
        # An input that is not finite reaches all of a pixel's lanes, so one register shows it.
        is_spoiled = any_not_finite([row[0] for row in totals]) if tile.layer.has_gaps else None
        emit_epilogue(self.frame, self.node, folded, lambda i: pixel(i * fold), channel, order)
        if is_spoiled:
            b, order = self.frame.builder, order[: vectors * tile.lanes]
            with b.when(is_spoiled, is_rare=True), b.loop(len(pixels)) as row:
                again = replace(registers, pixels=[pixel(row)], skips_gaps=True).totals()
                emit_epilogue(self.frame, self.node, again, lambda _: pixel(row), channel, order)

    def _fold(self, vectors: int) -> int:
        """How many neighbours to finish as one, where each narrows to part of a register."""
        layer, itemsize = self.tile.layer, self.frame.kernel.stores[0].value.dtype.itemsize
        is_whole_pixel = layer.groups == 1 and vectors * self.tile.lanes == layer.outputs
        if not is_whole_pixel or self.sweep.line != layer.shape[2]:
            return 1
        return math.gcd(self.sweep.rows, max(4 // (vectors * itemsize), 1))
