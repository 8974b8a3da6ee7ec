"""Dense convolutions and matrix products: the loops around a register tile."""

import math
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from lowlite.codegen.frame import Frame
from lowlite.codegen.kernels.epilogue import emit_epilogue
from lowlite.codegen.kernels.register_tile import RegisterTile, block_bytes
from lowlite.codegen.llvm.emitter import FAIR_COUNT
from lowlite.codegen.llvm.vector import any_not_finite
from lowlite.compiler.select.tiles import ProductTile, Sweep, choose_sweep
from lowlite.ir import Dimension, Node, ceiling_divide, smaller
from lowlite.ir.indexing import Position, flatten, unflatten


def emit_product(frame: Frame, node: Node) -> None:
    """For each panel of weights that fits the cache, for each tile of pixels, for each block."""
    tile: ProductTile = node["tile"]
    buffers = [frame.kernel.stores[0].buffer, *frame.kernel.inputs.values()]
    is_evenly_spaced = tile.layer.is_pointwise and all(x.is_dense for x in buffers)
    sweep = choose_sweep(tile, is_evenly_spaced, frame.isa.machine)

    fitting = frame.isa.machine.cache_bytes // 4 // block_bytes(node.operands[1])
    if frame.share and sweep.tiles < FAIR_COUNT and tile.pixels < tile.layer.shape[3]:
        fitting = 1  # with few pixels, threads divide the weights instead
    blocks, rest = divmod(tile.layer.outputs, tile.block)
    panel = max((n for n in range(1, min(fitting, blocks) + 1) if blocks % n == 0), default=1)
    # Groups whose weights all fit share a panel, so that the pixels are passed over only once.
    groups = tile.layer.groups if math.prod(node.operands[1].shape[1:3]) <= fitting else 1

    product = _Product(frame, node, tile, sweep, panel, groups)
    if blocks <= panel:
        product.emit_panels(1, blocks, rest)
    else:
        product.emit_panels(blocks // panel, panel, 0)
        if rest:
            product.emit_panels(1, 0, rest)


@dataclass(frozen=True)
class _Product:
    frame: Frame
    node: Node
    tile: ProductTile
    sweep: Sweep
    panel_blocks: int
    panel_groups: int

    def emit_panels(self, panels: int, blocks: int, rest: int) -> None:
        """Each panel has `blocks` whole blocks, then the layer's last `rest` channels."""
        b, tile, sweep = self.frame.builder, self.tile, self.sweep
        outer = [tile.batches, tile.layer.groups // self.panel_groups, panels]
        along = [sweep.lines, sweep.tiles // sweep.lines]
        with (
            b.loops(outer + along, self.frame.share) as (batch, outer_group, panel, line, i),
            b.loop(self.panel_groups) as inner_group,
        ):
            start = line * sweep.line + smaller(i * sweep.rows, sweep.line - sweep.rows)
            first, turn = batch * tile.pixels + start, flatten((line, i), along)
            group, last = outer_group + inner_group, tile.layer.outputs // tile.block
            if blocks:
                with b.loop(blocks) as block:
                    self._emit_tile(first, turn, (batch, group, panel * blocks + block), tile.block)
            if rest:
                self._emit_tile(first, turn, (batch, group, last), rest)

    def _emit_tile(self, first: Dimension, turn: Dimension, block: Position, channels: int) -> None:
        """The first `channels` outputs of a block, for its `turn`th tile, at pixel `first`."""
        tile, (_, group, number) = self.tile, block
        vectors = ceiling_divide(channels, tile.lanes)

        def pixel(row: Dimension) -> Position:
            return unflatten(first + row, tile.layer.shape[:3])

        pixels = [pixel(row) for row in range(self.sweep.rows)]
        registers = RegisterTile(
            self.frame, self.node, pixels, block, vectors, turn, self.sweep.tiles, self.panel_blocks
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
