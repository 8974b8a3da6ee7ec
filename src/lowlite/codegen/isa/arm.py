"""AArch64's NEON: alone, with the dot product extension, or with i8mm as well."""

from collections.abc import Sequence

import numpy as np

from lowlite.codegen.isa.clamp import Clamp
from lowlite.codegen.isa.portable import InstructionSet
from lowlite.codegen.llvm.emitter import Emitter, Pointer
from lowlite.codegen.llvm.ordering import Cursor, fence, pinned, settled
from lowlite.codegen.llvm.vector import Vector, join
from lowlite.ir import Dimension
from lowlite.machines.description import (
    BYTE_DOT,
    SIGNED_BYTE_DOT,
    Dot,
    in_pairs,
)

BYTE_DOTS = {
    SIGNED_BYTE_DOT: "sdot",
    BYTE_DOT: "usdot",
    in_pairs(SIGNED_BYTE_DOT): "smmla",
    in_pairs(BYTE_DOT): "usmmla",
}
REGISTER_BYTES = 16


class Neon(InstructionSet):
    pauses_before_sleep = 16_000
    has_rounding = True

    def pause(self, builder: Emitter) -> None:
        """`yield` does nothing on most cores, whereas a barrier idles for some tens of cycles."""
        builder.declare("void", "llvm.aarch64.isb", ["i32"])
        builder.invoke("llvm.aarch64.isb", builder.constant(15, np.int32))

    def fence(self, values: Sequence[Vector]) -> None:
        registers = [x for value in values for x in value.parts(_lanes_of(value.dtype))]
        fence(registers[0].builder, registers, "w")

    def settled(self, x: Vector) -> Vector:
        return join([settled(register, "w") for register in x.parts(_lanes_of(x.dtype))])

    def load_accumulators(
        self, builder: Emitter, at: Pointer, dtype: np.dtype, lanes: int, count: int
    ) -> list[Vector]:
        """Loading them again for each pixel leaves the vector units free, which copying does not.

        `ld1` would tie them to neighbouring registers for life, and LLVM would spill.
        """
        if count * lanes > _lanes_of(dtype) and not self.machine.is_in_order:
            fence(builder, [], "")
            at = at._replace(is_read_only=False)
        return super().load_accumulators(builder, at, dtype, lanes, count)

    def read(
        self, cursor: Cursor, dtype: np.dtype, lanes: int, distance: Dimension
    ) -> list[Vector]:
        left, registers = lanes * dtype.itemsize, []
        while left:
            size = min(left - left % REGISTER_BYTES, self.machine.load_bytes) or left
            left -= size
            step = size if left else distance
            # `ld1` moves its pointer on by its own size, or else by what a register holds.
            at = cursor.take(step, by_register=size > REGISTER_BYTES and step not in (0, size))
            registers += _load(cursor.builder, at, dtype, size)
            distance -= size
        return registers

    def read_spread(self, cursor: Cursor, dtype: np.dtype, count: int) -> list[Vector]:
        if count != 2:
            return super().read_spread(cursor, dtype, count)
        lanes, at = _lanes_of(dtype), cursor.take(count * dtype.itemsize)
        name = f"llvm.aarch64.neon.ld2r.v{lanes}i{8 * dtype.itemsize}.p0"
        return cursor.builder.load_several(name, at, dtype, lanes, count)

    def dot(self, dot: Dot, total: Vector, x: Vector, weights: Vector) -> Vector:
        """LLVM finds `fmla` and `smlal` by itself, and their forms that multiply by one lane."""
        if dot.inputs == np.int8 and self.machine.needs_long_dot:
            return _long_dot(total, x, weights)
        if dot not in BYTE_DOTS:
            return super().dot(dot, total, x, weights)
        # Only the last operand of `sdot` can be a lane.
        factors = (weights, x) if dot == SIGNED_BYTE_DOT else (x, weights)
        return _by_register(f"{BYTE_DOTS[dot]}.v4i32.v16i8", dot.total, 4, total, *factors)

    def bounded(self, name: str, bound: Vector, x: Vector) -> Vector:
        """`fmax` and `fmin`, for which -0 is less than 0."""
        return x.intrinsic(name, bound)

    def pinned(self, x: Vector) -> Vector:
        return pinned(x, "w")

    def round_to_integer(self, x: Vector) -> Vector:
        return _by_register("fcvtns.v4i32.v4f32", np.dtype(np.int32), 4, x)

    def multiply_high(self, x: Vector, y: Vector) -> Vector:
        return _by_register("sqrdmulh.v4i32", x.dtype, 4, *x.matched(y))

    def lookup(self, table: Pointer, index: Vector) -> Vector | None:
        """`tbl` reads 64 entries, and gives 0 for an index beyond them."""
        b, size = index.builder, REGISTER_BYTES
        rows = [b.load(b.offset(table, at), index.dtype, size) for at in range(0, 256, size)]

        def answer(i: int, part: Vector) -> Vector:
            arguments = [*rows[4 * i : 4 * i + 4], part - 64 * i]
            return b.call("llvm.aarch64.neon.tbl4.v16i8", arguments, index.dtype, size)

        answers = ([answer(i, part) for i in range(4)] for part in index.parts(REGISTER_BYTES))
        return join([sum(rest, first) for first, *rest in answers]).part(0, index.lanes)

    def narrow(self, x: Vector, clamp: Clamp, dtype: np.dtype) -> Vector:
        if not self.narrows_by_saturating(x, clamp, dtype):
            return super().narrow(x, clamp, dtype)
        return _from_words(_by_register("sqxtn.v4i16", np.dtype(np.int16), 4, x), clamp, dtype)

    def narrow_words(self, x: Vector, clamp: Clamp, dtype: np.dtype) -> Vector:
        """One `uzp1` takes the low halves of two registers."""
        words = join([pair.convert(np.int16) for pair in x.parts(8)])
        return _from_words(words.part(0, x.lanes), clamp, dtype)


def _from_words(x: Vector, clamp: Clamp, dtype: np.dtype) -> Vector:
    x = x if clamp.zero_point == 0 else x.intrinsic("sadd.sat", clamp.offset_for(x))
    if dtype.itemsize == 1:
        x = _by_register(f"sqxt{'u' * (dtype.kind == 'u')}n.v8i8", dtype, 8, x)
    return clamp.on_result(x)


def _long_dot(total: Vector, x: Vector, weights: Vector) -> Vector:
    """Of one step or two, each of eight bytes: `smull`, perhaps `smlal`, and `sadalp`."""
    b, steps = total.builder, zip(x.parts(8), weights.parts(8), strict=True)
    first, *rest = (b.call("llvm.aarch64.neon.smull.v8i16", step, np.int16, 8) for step in steps)
    return total + b.call("llvm.aarch64.neon.saddlp.v4i32.v8i16", [sum(rest, first)], np.int32, 4)


def _lanes_of(dtype: np.dtype) -> int:
    return REGISTER_BYTES // dtype.itemsize


def _load(b: Emitter, at: Pointer, dtype: np.dtype, size: int) -> list[Vector]:
    """`ld1` fills up to four neighbouring registers."""
    if (count := size // REGISTER_BYTES) < 2:
        return [b.load(at, dtype, size // dtype.itemsize)]
    name = f"llvm.aarch64.neon.ld1x{count}.v16i8.p0"
    registers = b.load_several(name, at, np.dtype(np.uint8), REGISTER_BYTES, count)
    return [register.bitcast(dtype) for register in registers]


def _by_register(name: str, dtype: np.dtype, lanes: int, *arguments: Vector) -> Vector:
    """An instruction that gives `lanes` results, on vectors of any length."""
    first = arguments[0]
    if first.lanes == lanes == _lanes_of(first.dtype):
        return first.builder.call(f"llvm.aarch64.neon.{name}", arguments, dtype, lanes)
    registers = zip(*(x.parts(REGISTER_BYTES // x.dtype.itemsize) for x in arguments), strict=True)
    results = [first.builder.call(f"llvm.aarch64.neon.{name}", r, dtype, lanes) for r in registers]
    return join(results).part(0, first.lanes)
