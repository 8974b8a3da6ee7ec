"""A register tile that sums byte products in 16 bits, as `select/segments.py` explains."""

import numpy as np

from lowlite.codegen.kernels.register_tile import RegisterTile, Square, Starts, Totals
from lowlite.codegen.llvm.emitter import INDEX
from lowlite.codegen.llvm.vector import Vector
from lowlite.compiler.select.segments import ENTRY, NIBBLE_STEPS, SegmentedTile
from lowlite.ir import Dimension, ceiling_divide, smaller
from lowlite.ir.indexing import Position
from lowlite.machines.description import WORD_DOT


class SegmentTile(RegisterTile):
    def _sums(self, starts: Starts, top: Dimension, height: int) -> Totals:
        return self._accumulate(starts, top, height)

    def _multiply(self, squares: list[Square], top: Dimension, height: int) -> None:
        tile, b = self.tile, self.frame.builder
        with b.loops([height, tile.layer.runs]) as (down, across):
            run = top + down, across
            if isinstance(tile, SegmentedTile):
                self._follow_table(squares, run, tile.rows)
                return
            rows, length = (n // tile.steps_per_byte for n in (tile.steps, NIBBLE_STEPS))
            zeros = [b.constant(0, np.int16, 2 * tile.lanes)] * self.vectors
            with b.loop(ceiling_divide(rows, length)) as i:
                count = smaller(rows - i * length, length) if rows % length else length
                self._add_segment(squares, zeros, run, i * length, i * NIBBLE_STEPS, count)

    def _follow_table(self, squares: list[Square], run: Position, rows: int) -> None:
        b, table, steps = self.frame.builder, self.weights_at(run, rows, 0), self.tile.steps
        entry, row = b.variable(b.index(0)), b.variable(b.index(1))
        corrections = self._row(run, 0, np.dtype(np.int32))
        for square in squares:
            for total, correction in zip(square.totals, corrections, strict=True):
                total.value += correction

        def field(i: int) -> Vector:
            at = b.offset(b.offset(table, entry.value * 2 * ENTRY.itemsize), i * ENTRY.itemsize)
            return b.load(at, ENTRY).convert(INDEX)

        with b.loop_while(lambda: field(1) > 0):
            first, count = b.symbol(row.value, 1, rows - 2), field(1)
            offsets = self._row(run, first, np.dtype(np.int16))
            stretch = b.symbol(field(0), 0, steps - 1), b.symbol(count, 1, steps)
            self._add_segment(squares, offsets, run, first + 1, *stretch)
            entry.value, row.value = entry.value + 1, row.value + 1 + count

    def _row(self, run: Position, row: Dimension, dtype: np.dtype) -> list[Vector]:
        """A row among the weights that holds wider numbers."""
        b, lanes = self.frame.builder, 4 * self.tile.lanes // dtype.itemsize
        return [b.load(self.weights_at(run, row, v), dtype, lanes) for v in range(self.vectors)]

    def _add_segment(
        self,
        squares: list[Square],
        offsets: list[Vector],
        run: Position,
        row: Dimension,
        step: Dimension,
        rows: Dimension,
    ) -> None:
        """`rows` rows of weights from `row` on, times the inputs from `step` on."""
        tile, b, isa = self.tile, self.frame.builder, self.frame.isa
        sums = [[b.variable(offset) for offset in offsets] for _ in squares]
        with b.loop(rows) as i:
            self._prefetch((*run, row + i), [tile.layer.window[0], tile.layer.runs, self._rows])
            for half in range(tile.steps_per_byte):
                columns = [self._weights(run, row + i, v, half) for v in range(self.vectors)]
                for ((pixel,), _), running in zip(squares, sums, strict=True):
                    inputs = self._inputs(pixel, run, step + i * tile.steps_per_byte + half, 1)
                    inputs = inputs.spread(tile.lanes).bitcast(tile.dot.inputs)
                    for part, weights in zip(running, columns, strict=True):
                        part.value += isa.multiply_pairs(inputs, weights)
        ones = b.constant(1, np.int16, 2 * tile.lanes)
        for square, running in zip(squares, sums, strict=True):
            for total, part in zip(square.totals, running, strict=True):
                total.value = isa.dot(WORD_DOT, total.value, part.value, ones)

    @property
    def _rows(self) -> int:
        return self.tile.steps // self.tile.steps_per_byte

    def _unpacked(self, stored: Vector, half: int) -> Vector:
        """With its sign flipped, a nibble is unsigned and 8 too large."""
        if self.tile.steps_per_byte == 1:
            return stored
        return ((stored.bitcast(np.uint8) ^ 0x88) >> 4 * half & 15) - 8
