"""AVX2 and AVX-512, each with or without the VNNI dot products."""

from collections.abc import Iterator
from functools import cache
from typing import TypeVar

import numpy as np

from lowlite.codegen.isa.clamp import Clamp
from lowlite.codegen.isa.portable import InstructionSet
from lowlite.codegen.llvm.emitter import Emitter, Pointer
from lowlite.codegen.llvm.vector import Vector, join
from lowlite.ir.dimensions import round_up
from lowlite.machines.description import BYTE_DOT, FLOAT_DOT, SEGMENT_BYTES, Dot

# The intrinsics' names, by register size.
MULTIPLY_WORDS = {16: "sse2.pmadd.wd", 32: "avx2.pmadd.wd", 64: "avx512.pmaddw.d.512"}
MULTIPLY_BYTES = {16: "ssse3.pmadd.ub.sw.128", 32: "avx2.pmadd.ub.sw", 64: "avx512.pmaddubs.w.512"}
SHUFFLE_BYTES = {32: "avx2.pshuf.b", 64: "avx512.pshuf.b.512"}
PACKS: dict[type, dict[int, str]] = {
    np.int16: {16: "sse2.packssdw.128", 32: "avx2.packssdw", 64: "avx512.packssdw.512"},
    np.uint16: {16: "sse41.packusdw", 32: "avx2.packusdw", 64: "avx512.packusdw.512"},
    np.int8: {16: "sse2.packsswb.128", 32: "avx2.packsswb", 64: "avx512.packsswb.512"},
    np.uint8: {16: "sse2.packuswb.128", 32: "avx2.packuswb", 64: "avx512.packuswb.512"},
}

WIDEST_BYTES = 64

T = TypeVar("T")
INT16, UINT16 = np.dtype(np.int16), np.dtype(np.uint16)


class X86(InstructionSet):
    tick_counter = "llvm.readcyclecounter"
    pauses_before_sleep = 16_000
    has_rounding = True

    def instruction(self, name: str, dtype: np.dtype, *arguments: Vector) -> Vector:
        """One whose result is as wide as its first argument."""
        first = arguments[0]
        lanes = first.lanes * first.dtype.itemsize // dtype.itemsize
        return first.builder.call(f"llvm.x86.{name}", arguments, dtype, lanes)

    def pause(self, builder: Emitter) -> None:
        builder.declare("void", "llvm.x86.sse2.pause", [])
        builder.invoke("llvm.x86.sse2.pause")

    def dot(self, dot: Dot, total: Vector, x: Vector, weights: Vector) -> Vector:
        if dot == FLOAT_DOT:
            return super().dot(dot, total, x, weights)
        if dot not in self.machine.fused_dots:
            return total + self.instruction(MULTIPLY_WORDS[4 * total.lanes], dot.total, x, weights)
        name = "vpdpbusd" if dot == BYTE_DOT else "vpdpwssd"
        return self.instruction(f"avx512.{name}.{32 * total.lanes}", dot.total, total, x, weights)

    def multiply_pairs(self, x: Vector, weights: Vector) -> Vector:
        return self.instruction(MULTIPLY_BYTES[x.lanes], INT16, x, weights)

    def round_to_integer(self, x: Vector) -> Vector:
        return x.intrinsic("lrint", dtype=np.int32)

    def multiply_high(self, x: Vector, y: Vector) -> Vector:
        """The even lanes and then the odd ones, as `pmuldq` takes them, so that none moves."""
        x, y = x.matched(y)
        if x.lanes % 4:
            return super().multiply_high(x, y)
        x, y = x.bitcast(np.int64), y.bitcast(np.int64)
        even = (x << 32 >> 32) * (y << 32 >> 32) + 2**30
        odd = (x >> 32) * (y >> 32) + 2**30
        even, odd = (even.bitcast(np.uint64) >> 31).bitcast(np.int32), (odd << 1).bitcast(np.int32)
        return even.shuffle((i + i % 2 * even.lanes for i in range(even.lanes)), odd)

    def lookup(self, table: Pointer, index: Vector) -> Vector | None:
        """`pshufb` reads a row of 16 entries, and gives 0 for a negative index.

        So with 16 taken off the index for each row, exactly the rows up to the wanted one answer.
        Each holds its difference from the row before, and the answers add up to the entry. Both
        halves of the table are read this way, side by side, and the top bit chooses.
        """
        if index.lanes < 8:
            return None
        lanes = max(1 << (index.lanes - 1).bit_length(), SEGMENT_BYTES)
        size, low = min(2 * lanes, self.machine.vector_bytes), (index & 127).part(0, lanes)
        b, middle = index.builder, WIDEST_BYTES
        halves = []
        for i, part in enumerate(join([low, low]).parts(size)):
            # A row is many copies of the first half's, and then as many of the second half's.
            start = middle - lanes + i * size if lanes <= middle else i * size // lanes * middle
            rows = (
                b.load(b.offset(table, 2 * middle * r + start), part.dtype, size) for r in range(8)
            )
            shuffles = ((row, part - 16 * r) for r, row in enumerate(rows))
            answers = [self.instruction(SHUFFLE_BYTES[size], part.dtype, *x) for x in shuffles]
            halves.append(sum(answers[1:], answers[0]))
        first, second = (half.part(0, index.lanes) for half in join(halves).parts(lanes))
        return (index < 128).select(first, second)

    def narrow(self, x: Vector, clamp: Clamp, dtype: np.dtype) -> Vector:
        """Saturating packs halve the registers first, so that the clamp has fewer to work on."""
        if not self.narrows_by_saturating(x, clamp, dtype):
            return super().narrow(x, clamp, dtype)
        lanes = min(self.machine.lanes, 1 << (x.lanes - 1).bit_length())
        # An unsigned pack clamps at zero for nothing.
        is_rectified = dtype == np.int16 and clamp.low == clamp.zero_point == 0
        registers = self._pack(x.parts(lanes), UINT16 if is_rectified else INT16)
        if clamp.zero_point != 0:
            registers = [part.intrinsic("sadd.sat", clamp.offset_for(part)) for part in registers]
        if dtype.itemsize == 1:
            registers = self._pack(registers, dtype)
        packed = join([clamp.on_result(part) for part in registers])
        return packed.shuffle(_places_after_packing(x.lanes, lanes, dtype.itemsize)).bitcast(dtype)

    def _pack(self, registers: list[Vector], dtype: np.dtype) -> list[Vector]:
        name = PACKS[dtype.type][registers[0].lanes * registers[0].dtype.itemsize]
        return [self.instruction(name, dtype, x, y) for x, y in _pairs(registers)]


def _pairs(registers: list[T]) -> Iterator[tuple[T, T]]:
    """An odd one out pairs with itself."""
    return zip(registers[::2], registers[1::2] + registers[-1:], strict=False)


@cache
def _places_after_packing(count: int, lanes: int, itemsize: int) -> tuple[int, ...]:
    """Of `count` int32s, in registers of `lanes`. A pack's segments each take half from either."""
    segments = 4 * lanes // SEGMENT_BYTES
    registers = list(np.arange(round_up(count, lanes)).reshape(-1, segments, lanes // segments))
    for _ in range(2 if itemsize == 1 else 1):
        registers = [np.hstack(pair) for pair in _pairs(registers)]
    return tuple(map(np.ravel(registers).tolist().index, range(count)))
