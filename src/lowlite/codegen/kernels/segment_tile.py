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
            if isinstance(tile, SegmentedTile):
                self._follow_table(squares, (top + down, across), tile.rows)
                return
            rows, length = (n // tile.steps_per_byte for n in (tile.steps, NIBBLE_STEPS))
            with b.loop(ceiling_divide(rows, length)) as i:
                count = smaller(rows - i * length, length) if rows % length else length
                self._add_segment(
                    squares, (top + down, across), i * length, i * NIBBLE_STEPS, count
                )

    def _follow_table(self, squares: list[Square], run: Position, rows: int) -> None:
        b, table, steps = self.frame.builder, self.weights_at(run, rows, 0), self.tile.steps
        entry, row = b.variable(b.index(0)), b.variable(b.index(0))

        def field(i: int) -> Vector:
            at = b.offset(b.offset(table, entry.value * 2 * ENTRY.itemsize), i * ENTRY.itemsize)
            return b.load(at, ENTRY).convert(INDEX)

        with b.loop_while(lambda: field(1) > 0):
            first, step, count = row.value, field(0), field(1)
            places = b.symbol(first, 0, rows - 1), b.symbol(step, 0, steps - 1)
            self._add_segment(squares, run, *places, b.symbol(count, 1, steps))
            entry.value, row.value = entry.value + 1, first + count

    def _add_segment(
        self, squares: list[Square], run: Position, row: Dimension, step: Dimension, rows: Dimension
    ) -> None:
        """`rows` rows of weights from `row` on, times the inputs from `step` on."""
        tile, b, isa = self.tile, self.frame.builder, self.frame.isa
        zero = b.constant(0, np.int16, 2 * tile.lanes)
        sums = [[b.variable(zero) for _ in square.totals] for square in squares]
        with b.loop(rows) as i:
            self._prefetch((*run, row + i), [tile.layer.window[0], tile.layer.runs, self._rows])
            for half in range(tile.steps_per_byte):
                columns = [self._weights(run, row + i, v, half) for v in range(self.vectors)]
                for ((pixel,), _), running in zip(squares, sums, strict=True):
                    inputs = self._inputs(pixel, run, step + i * tile.steps_per_byte + half, 1)
                    inputs = inputs.spread(tile.lanes).bitcast(tile.dot.inputs)
                    for part, weights in zip(running, columns, strict=True):
                        part.value += isa.multiply_pairs(inputs, weights)
        for square, running in zip(squares, sums, strict=True):
            for total, part in zip(square.totals, running, strict=True):
                total.value = isa.dot(WORD_DOT, total.value, part.value, zero + 1)

    @property
    def _rows(self) -> int:
        return self.tile.steps // self.tile.steps_per_byte

    def _unpacked(self, stored: Vector, half: int) -> Vector:
        """With its sign flipped, a nibble is unsigned and 8 too large."""
        if self.tile.steps_per_byte == 1:
            return stored
        return ((stored.bitcast(np.uint8) ^ 0x88) >> 4 * half & 15) - 8
