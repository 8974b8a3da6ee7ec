"""Microcontrollers: plain 32-bit code, Arm's DSP extension, Helium, and 32-bit NEON."""

from collections.abc import Sequence

import numpy as np

from lowlite.codegen.isa.clamp import Clamp
from lowlite.codegen.isa.portable import InstructionSet
from lowlite.codegen.llvm import ordering
from lowlite.codegen.llvm.emitter import Pointer
from lowlite.codegen.llvm.narrow import NarrowEmitter
from lowlite.codegen.llvm.vector import Vector, lane_sums
from lowlite.machines.description import Dot
from lowlite.machines.microcontrollers import DSP_BYTES, VECTOR_BYTES, VECTOR_WORDS

INT8, INT16, INT32, INT64 = map(np.dtype, ["i1", "i2", "i4", "i8"])

Registers = Sequence[Vector]  # that hold one operand of a dot


class Scalar(InstructionSet):
    """The other classes add dots of more than one product."""

    has_float64_root = False
    reach = 28  # how large an offset a load can have
    copy_bytes = 1  # how much a load can take from any address

    def sum_lanes(self, dot: Dot) -> int:
        """How many partial sums a dot keeps."""
        return 1 if dot.depth == 1 else self.machine.lanes

    def operand(
        self, b: NarrowEmitter, at: Pointer, dtype: np.dtype, dot: Dot, count: int
    ) -> Registers:
        """One step's inputs or weights, of which only `count` exist."""
        return [b.load_in_order(at, dtype, count).zero_extended(dot.depth)]

    def accumulate(self, dot: Dot, total: Vector, x: Registers, weights: Registers) -> Vector:
        return x[0].convert(dot.total).multiply_add(weights[0].convert(dot.total), total)

    def totals(self, sums: Sequence[Vector]) -> Vector:
        """A lane for each of these sums."""
        return lane_sums([*sums])


class Rv32(Scalar):
    reach = 2032


class Dsp(Scalar):
    """`smlad` adds two products of int16, and `sxtb16` widens every other byte of a word."""

    reach, copy_bytes = 960, 4

    def sum_lanes(self, dot: Dot) -> int:
        return 1

    def fence(self, values: Sequence[Vector]) -> None:
        if values[0].dtype == INT32:
            ordering.fence(values[0].builder, values, "r")

    def operand(
        self, b: NarrowEmitter, at: Pointer, dtype: np.dtype, dot: Dot, count: int
    ) -> Registers:
        if dot.depth == 1:
            return super().operand(b, at, dtype, dot, count)
        if dtype == INT16:
            return [b.load_in_order(b.offset(at, i), INT32, alignment=2) for i in (0, 4)]
        word = b.load_in_order(at, INT32, alignment=1)
        rotated = word.intrinsic("fshr", word, 8)
        return [b.call("llvm.arm.sxtb16", [x], INT32, 1) for x in (word, rotated)]

    def widened(self, b: NarrowEmitter, at: Pointer) -> Registers:
        """An operand that was stored as its two registers. This is one `ldrd`."""
        pair = b.load_in_order(at, INT64, alignment=8)
        return [pair.convert(INT32), (pair >> 32).convert(INT32)]

    def accumulate(self, dot: Dot, total: Vector, x: Registers, weights: Registers) -> Vector:
        if dot.depth != DSP_BYTES.depth:
            return super().accumulate(dot, total, x, weights)
        for pair in zip(x, weights, strict=True):
            total = total.builder.call("llvm.arm.smlad", [*pair, total], INT32, 1)
        return total

    def multiply_high(self, x: Vector, y: Vector) -> Vector:
        """`smmulr` rounds x * 2y / 2^32. Doubling `y` may wrap, which takes off x or adds it."""
        product = x.convert(INT64) * (y << 1).convert(INT64)
        wraps = ((y >> 30) + 1) >> 1
        return ((product + 2**31) >> 32).convert(INT32) + x * wraps

    def narrow(self, x: Vector, clamp: Clamp, dtype: np.dtype) -> Vector:
        limits = np.iinfo(dtype)
        is_whole = dtype in (INT8, INT16) and (clamp.low, clamp.high) == (limits.min, limits.max)
        if x.dtype != INT32 or x.lanes > 1 or not is_whole:
            return super().narrow(x, clamp, dtype)
        b, moved = x.builder, x.intrinsic("sadd.sat", clamp.zero_point)
        return b.call("llvm.arm.ssat", [moved, b.constant(limits.bits, INT32)], INT32, 1).convert(
            dtype
        )


class Helium(Scalar):
    """`vmladava` adds all of a vector's integer products to a general register."""

    reach, copy_bytes = 112, 16

    def sum_lanes(self, dot: Dot) -> int:
        return 1 if dot.total == INT32 else super().sum_lanes(dot)

    def operand(
        self, b: NarrowEmitter, at: Pointer, dtype: np.dtype, dot: Dot, count: int
    ) -> Registers:
        if count == dot.depth:
            return [b.load_in_order(at, dtype, count)]
        return [b.load_first(at, dtype, dot.depth, count)]

    def accumulate(self, dot: Dot, total: Vector, x: Registers, weights: Registers) -> Vector:
        if dot not in (VECTOR_BYTES, VECTOR_WORDS):
            return super().accumulate(dot, total, x, weights)
        b, name = total.builder, f"llvm.arm.mve.vmldava.v{dot.depth}i{8 * dot.inputs.itemsize}"
        flags = [b.constant(0, INT32)] * 3  # not unsigned, not subtracting, not exchanging
        return b.call(name, [*flags, total, x[0], weights[0].convert(dot.inputs)], INT32, 1)

    def multiply_high(self, x: Vector, y: Vector) -> Vector:
        x, y = x.matched(y)
        if x.lanes != self.machine.lanes:
            return super().multiply_high(x, y)
        return x.intrinsic("arm.mve.vqrdmulh", y)


class Neon32(Scalar):
    """`vmull` multiplies bytes into int16, and `vpadal` adds pairs of those to int32."""

    reach, copy_bytes = 16, 16

    def accumulate(self, dot: Dot, total: Vector, x: Registers, weights: Registers) -> Vector:
        if dot != VECTOR_BYTES:
            return super().accumulate(dot, total, x, weights)
        for half in (x[0].convert(INT16) * weights[0].convert(INT16)).parts(8):
            total = total.builder.call("llvm.arm.neon.vpadals.v4i32.v8i16", [total, half], INT32, 4)
        return total

    def multiply_high(self, x: Vector, y: Vector) -> Vector:
        x, y = x.matched(y)
        if x.lanes != self.machine.lanes:
            return super().multiply_high(x, y)
        return x.intrinsic("arm.neon.vqrdmulh", y)


CLASSES = {"thumb1": Scalar, "rv32": Rv32, "dsp": Dsp, "helium": Helium, "neon32": Neon32}
