"""The machine of each instruction set, by the name that a `Cpu` gives it."""

import math
from dataclasses import replace

from lowlite.machines.costs import TYPICAL_COSTS
from lowlite.machines.description import (
    BYTE_DOT,
    FLOAT_DOT,
    NARROW_INTEGERS,
    SIGNED_BYTE_DOT,
    WIDENING_DOT,
    WORD_DOT,
    Dot,
    Machine,
    in_pairs,
)


def _with_dots(machine: Machine, *dots: Dot) -> Machine:
    return replace(machine, fused_dots=machine.fused_dots.union(dots))


def _with_vnni(machine: Machine) -> Machine:
    return replace(_with_dots(machine, WORD_DOT, BYTE_DOT), has_saturating_dot=False)


PORTABLE = Machine(vector_bytes=16, registers=16, fused_dots=frozenset(), costs=TYPICAL_COSTS)

AVX2 = Machine(
    vector_bytes=32,
    registers=16,
    fused_dots=frozenset({FLOAT_DOT}),
    costs=replace(TYPICAL_COSTS, byte_lookup=4.5),
    has_saturating_dot=True,
    table_bytes=16,
    rounding_range=2**30,
)
AVX512 = replace(AVX2, vector_bytes=64, registers=32)

NEON = Machine(
    vector_bytes=16,
    registers=32,
    fused_dots=frozenset({FLOAT_DOT, WIDENING_DOT}),
    costs=replace(TYPICAL_COSTS, byte_lookup=3),
    multiplier_bytes=16,
    loop_registers=4,
    table_bytes=64,
    rounding_range=math.inf,  # the conversion saturates
    truncates_words=True,
)
NEON_DOT = _with_dots(NEON, SIGNED_BYTE_DOT)

HVX = Machine(
    vector_bytes=128,
    registers=32,
    fused_dots=frozenset({BYTE_DOT, SIGNED_BYTE_DOT, WORD_DOT}),
    costs=TYPICAL_COSTS,
    vector_types=NARROW_INTEGERS,
    has_partial_vectors=False,  # LLVM can take minutes to fit one into these registers
    segment_bytes=128,
    index_bits=32,
)

MACHINES = {
    "portable": PORTABLE,
    "avx2": AVX2,
    "avx-vnni": _with_vnni(AVX2),
    "avx512": AVX512,
    "avx512-vnni": _with_vnni(AVX512),
    "neon": replace(NEON, needs_long_dot=True),
    "neon-dot": NEON_DOT,
    "neon-i8mm": _with_dots(NEON_DOT, BYTE_DOT, in_pairs(SIGNED_BYTE_DOT), in_pairs(BYTE_DOT)),
    "hvx": HVX,
}
