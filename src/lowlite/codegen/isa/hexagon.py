"""Hexagon's HVX, whose 128-byte registers hold only integers.

Only the tiled kernels use it: LLVM can take minutes to split a wide vector of another type.
"""

import numpy as np

from lowlite.codegen.isa.portable import InstructionSet
from lowlite.codegen.llvm.vector import Vector, join
from lowlite.machines.description import BYTE_DOT, SIGNED_BYTE_DOT, WORD_DOT, Dot

# The word product saturates, but no sum that the compiler gives it passes 32 bits.
DOTS = {BYTE_DOT: "vrmpybusv.acc", SIGNED_BYTE_DOT: "vrmpybv.acc", WORD_DOT: "vdmpyhvsat.acc"}
REGISTER_BYTES = 128
LANES = REGISTER_BYTES // 4


class Hvx(InstructionSet):
    has_float64_root = False

    def dot(self, dot: Dot, total: Vector, x: Vector, weights: Vector) -> Vector:
        if dot not in DOTS:
            return super().dot(dot, total, x, weights)
        return _by_register(DOTS[dot], total, x, weights)

    def multiply_high(self, x: Vector, y: Vector) -> Vector:
        """HVX multiplies by 16 bits at a time: the low half of `y`, and then the high half."""
        x, y = x.matched(y)
        if x.lanes == 1:
            return super().multiply_high(x, y)
        return _by_register("vmpyowh.rnd.sacc", _by_register("vmpyewuh", x, y), x, y)


def _by_register(name: str, *arguments: Vector) -> Vector:
    """An instruction on vectors of any length. To LLVM, every HVX operand is 32-bit words."""
    first, intrinsic = arguments[0], f"llvm.hexagon.V6.{name}.128B"
    registers = zip(*(x.bitcast(np.int32).parts(LANES) for x in arguments), strict=True)
    results = [first.builder.call(intrinsic, operands, np.int32, LANES) for operands in registers]
    return join(results).part(0, first.lanes)
