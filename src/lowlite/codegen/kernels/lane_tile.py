"""A register tile for a machine whose products can multiply by one lane of a register.

Each pixel holds several steps of its inputs in a register, and the weights stream past them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

from lowlite.codegen.kernels.register_tile import RegisterTile, Square
from lowlite.codegen.llvm.ordering import Cursor
from lowlite.codegen.llvm.vector import Vector, join
from lowlite.ir import Dimension, ceiling_divide
from lowlite.ir.indexing import Position


class LaneTile(RegisterTile):
    def _multiply(self, squares: list[Square], top: Dimension, height: int) -> None:
        """As many steps at a time as the pixels hold, and then those that are left by halves."""
        tile, b, machine = self.tile, self.frame.builder, self.frame.isa.machine
        depth, held = self.frame.count("depth", tile.steps), tile.steps_per_load(machine)
        if depth != tile.steps:
            held = math.gcd(held, tile.steps)
        elif tile.loads_twice(len(self.pixels), machine):
            held *= 2
        whole, rest = divmod(tile.steps, held)
        with b.loops([height, tile.layer.runs]) as (down, across):
            run = (top + down, across)
            strips = [_Strip(self, run, first) for first in range(0, self.vectors, tile.strip)]
            if whole:
                with b.loop(ceiling_divide(depth - rest, held)) as trip:
                    self._prefetch((*run, trip), [tile.layer.window[0], tile.layer.runs, whole])
                    self._emit_steps(squares, strips, run, trip, held)
            while rest:
                count = 1 << rest.bit_length() >> 1
                self._emit_steps(squares, strips, run, (tile.steps - rest) // count, count)
                rest -= count

    def _emit_steps(
        self,
        squares: list[Square],
        strips: list[_Strip],
        run: Position,
        trip: Dimension,
        count: int,
    ) -> None:
        """`count` steps, from `trip * count` on."""
        tile, dot, isa = self.tile, self.tile.dot, self.frame.isa
        size = tile.steps_per_load(isa.machine)
        held = {
            pixel: self._inputs(pixel, run, trip * count, count).parts(size)
            for square in squares
            for pixel in square.pixels
        }
        if count == 1:  # or LLVM would load it with `ld1r`, which takes no offset
            held = {pixel: [isa.pinned(register)] for pixel, (register,) in held.items()}
        streams = [strip.rows(trip, count // tile.steps_per_byte) for strip in strips]
        for k in range(count):
            if not (half := k % tile.steps_per_byte):
                stored = [register for stream in streams for register in next(stream)]
            columns = [self._unpacked(register, half) for register in stored]
            for square in squares:
                steps = join([held[pixel][k // size] for pixel in square.pixels])
                repeated = [*range(k % size, steps.lanes, size)] * (tile.lanes // dot.pixels)
                inputs = steps.shuffle(repeated).bitcast(dot.inputs)
                for total, weights in zip(square.totals, columns, strict=True):
                    total.value = self._dot(total.value, inputs, weights)
            # A core that keeps the order needs its loads early, where LLVM puts them.
            if k == count - 1 or not isa.machine.is_in_order:
                isa.fence([total.value for square in squares for total in square.totals])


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
                stored = self._builder.load(self._address(trip * count + row), self._dtype, lanes)
            vectors = stored.convert(tile.dot.weights).parts(width)
            yield from (vectors[i : i + used] for i in range(0, len(vectors), used))
