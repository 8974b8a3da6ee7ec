"""Register tiles for Arm, where the weights stream past a few pixels' inputs in a fixed order."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

from lowlite.codegen.kernels.register_tile import RegisterTile, Square
from lowlite.codegen.llvm.ordering import Cursor
from lowlite.codegen.llvm.vector import Vector, join
from lowlite.ir import Dimension, ceiling_divide
from lowlite.ir.indexing import Position

FEWEST_TRIPS = 3  # that repay a cursor for each pixel, which saves an addition or so in each


@dataclass(frozen=True)
class _Run:
    """A contiguous stretch of the window, which is being read from start to end."""

    place: Position  # its row of the window, and which of that row's runs it is
    strips: list[_Strip]
    cursors: dict[Position, Cursor]  # of each pixel's inputs, if they have any

    def weights(self, trip: Dimension, count: int) -> Iterator[list[Vector]]:
        """The next `count` rows of packed weights, each of which is loaded when it is asked for."""
        rows = zip(*(strip.rows(trip, count) for strip in self.strips), strict=True)
        return ([register for part in row for register in part] for row in rows)


class LaneTile(RegisterTile):
    """Each pixel holds several steps of its inputs, and a product multiplies by one lane."""

    def _multiply(self, squares: list[Square], top: Dimension, height: int) -> None:
        tile, b, isa = self.tile, self.frame.builder, self.frame.isa
        held = tile.steps_per_trip(len(self.pixels), isa.machine)
        with b.loops([height, tile.layer.runs]) as (down, across):
            self._emit_run(squares, (top + down, across), held)
        if tile.steps % held or tile.steps == held:  # perhaps no loop ends before the epilogue
            for total in (total for square in squares for total in square.totals):
                total.value = isa.settled(total.value)

    def _emit_run(self, squares: list[Square], place: Position, held: int) -> None:
        """`held` steps at a time, and then those that are left by halves."""
        tile, b, depth = self.tile, self.frame.builder, self.frame.count("depth", self.tile.steps)
        if depth != tile.steps:  # the operands are ready only a little beyond a run-time depth
            held = math.gcd(tile.steps_per_load(self.frame.isa.machine), tile.steps)
        whole, rest = divmod(tile.steps, held)
        strips = [_Strip(self, place, first) for first in range(0, self.vectors, tile.strip)]
        moving = self.pixels if self._has_cursors(whole) else []
        run = _Run(place, strips, {x: Cursor(b, self._inputs_at(x, place, 0)) for x in moving})
        if whole:
            with b.loop(ceiling_divide(depth - rest, held)) as trip:
                self._prefetch((*place, trip), [tile.layer.window[0], tile.layer.runs, whole])
                self._emit_steps(squares, run, trip, held)
        while rest:
            count = 1 << rest.bit_length() >> 1
            self._emit_steps(squares, run, (tile.steps - rest) // count, count)
            rest -= count

    def _has_cursors(self, trips: int) -> bool:
        """LLVM would copy the registers of one load before it paired them for a matrix dot."""
        is_plain = self.tile.dot.pixels == 1 and not self.frame.isa.machine.is_in_order
        return is_plain and trips >= FEWEST_TRIPS

    def _emit_steps(self, squares: list[Square], run: _Run, trip: Dimension, count: int) -> None:
        """`count` steps, from `trip * count` on."""
        tile, dot, isa = self.tile, self.tile.dot, self.frame.isa
        held = {pixel: self._held(pixel, run, trip * count, count) for pixel in self.pixels}
        rows, size = (
            run.weights(trip, count // tile.steps_per_byte),
            tile.steps_per_load(isa.machine),
        )
        totals = [[total.value for total in square.totals] for square in squares]
        for k in range(count):
            if not (half := k % tile.steps_per_byte):
                stored = next(rows)
            columns = [self._unpacked(register, half) for register in stored]
            for square, sums in zip(squares, totals, strict=True):
                steps = join([held[pixel][k // size] for pixel in square.pixels])
                repeated = [*range(k % size, steps.lanes, size)] * (tile.lanes // dot.pixels)
                inputs = steps.shuffle(repeated).bitcast(dot.inputs)
                sums[:] = map(self._dot, sums, [inputs] * len(sums), columns)
            # A core that keeps the order needs its loads early, where LLVM puts them.
            if k == count - 1 or not isa.machine.is_in_order:
                isa.fence([total for sums in totals for total in sums])
        for square, sums in zip(squares, totals, strict=True):
            for total, value in zip(square.totals, sums, strict=True):
                total.value = value

    def _held(self, pixel: Position, run: _Run, first: Dimension, count: int) -> list[Vector]:
        """The registers with `count` steps of a pixel's inputs, from step `first` on."""
        isa, unit = self.frame.isa, self.tile.dot.step
        size = self.tile.steps_per_load(isa.machine)
        if run.cursors:
            loaded = isa.read(run.cursors[pixel], unit, count, count * unit.itemsize)
        else:
            starts = range(0, count, size)
            loaded = [self._inputs(pixel, run.place, first + i, min(size, count)) for i in starts]
        registers = [register.part(0, size) for register in loaded]
        # LLVM would load a lone step with `ld1r`, which takes no offset.
        return registers if count > 1 else [isa.pinned(registers[0])]


class LongTile(LaneTile):
    """For `LONG_DOT`, which cannot multiply by a lane: a pixel spreads two steps at a time."""

    def _has_cursors(self, trips: int) -> bool:
        return True

    def _emit_steps(self, squares: list[Square], run: _Run, trip: Dimension, count: int) -> None:
        dot, isa, rows = self.tile.dot, self.frame.isa, run.weights(trip, count)
        width, together = self.tile.lanes * dot.depth, min(count, 2)
        order = self.pixels * (count // together)
        loads = (isa.read_spread(run.cursors[pixel], dot.step, together) for pixel in order)
        # A core that keeps the order loads each pixel while it multiplies the one before.
        waiting = list(islice(loads, isa.machine.is_in_order))
        for _ in range(count // together):
            columns = list(zip(*(next(rows) for _ in range(together)), strict=True))
            for _, totals in squares:
                spread, *waiting = [*waiting, *islice(loads, 1)]
                for v, (total, weights) in enumerate(zip(totals, columns, strict=True)):
                    # An instruction takes the same half of both of its registers.
                    inputs = [x.bitcast(dot.inputs).part(v % 2 * width, width) for x in spread]
                    total.value = isa.dot(dot, total.value, join(inputs), join(list(weights)))
                isa.fence([total.value for total in totals])


class _Strip:
    """The weights of one run for a tile's registers from `first` on, read from start to end."""

    def __init__(self, registers: LaneTile, run: Position, first: int) -> None:
        self._tile, self._isa = registers.tile, registers.frame.isa
        self._builder, self._dtype = registers.frame.builder, registers.node.operands[1].dtype
        self._used = min(self._tile.strip, registers.vectors - first)
        self._address = partial(registers.weights_at, run, vector=first)
        # Loads of several registers take no offset.
        is_long = self._isa.machine.load_bytes > self._isa.machine.vector_bytes
        self._cursor = Cursor(self._builder, self._address(0)) if is_long else None

    def rows(self, trip: Dimension, count: int) -> Iterator[list[Vector]]:
        """The next `count` rows, each as the dot takes its registers."""
        tile, used, width = self._tile, self._used, self._tile.lanes * self._tile.dot.depth
        row_bytes = tile.strip * width * self._dtype.itemsize
        # One load can serve several rows of a narrow strip, unless some of the strip is skipped.
        fitting = self._isa.machine.load_bytes // row_bytes if used == tile.strip else 1
        together = math.gcd(count, max(fitting, 1))
        for row in range(0, count, together):
            lanes = together * used * width
            if self._cursor:
                stored = self._isa.read(self._cursor, self._dtype, lanes, together * row_bytes)
            else:
                stored = [self._builder.load(self._address(trip * count + row), self._dtype, lanes)]
            if stored[0].lanes < width:  # a matrix dot's weights fill two registers
                stored = [join(stored)]
            vectors = [x for part in stored for x in part.convert(tile.dot.weights).parts(width)]
            yield from (vectors[i : i + used] for i in range(0, len(vectors), used))
