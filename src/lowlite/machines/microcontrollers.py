"""32-bit CPUs with a few registers and little memory, which only `export --to object` targets."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lowlite.errors import InputError
from lowlite.machines.costs import TYPICAL_COSTS
from lowlite.machines.description import FLOAT_DOT, SIGNED_BYTE_DOT, Machine

# Here a dot runs along the depth of a product, and adds `depth` products to one sum.
DSP_BYTES = SIGNED_BYTE_DOT
DSP_WORDS = replace(DSP_BYTES, inputs=np.dtype(np.int16))
VECTOR_BYTES = replace(DSP_BYTES, depth=16)
VECTOR_WORDS = replace(DSP_WORDS, depth=8)
VECTOR_FLOATS = replace(FLOAT_DOT, depth=4)


@dataclass(frozen=True)
class Microcontroller(Machine):
    """Without vectors, its one lane is a general register."""

    tile: tuple[int, int] = (2, 2)  # pixels and channels, whose sums stay in registers
    depthwise_pixels: int = 4
    has_predicates: bool = False  # whether a load can leave out the last lanes
    is_frugal: bool = False  # whether to give up speed for memory

    def loop_lanes(self, registers: int) -> int:
        return self.lanes


SCALAR = Microcontroller(
    vector_bytes=4,
    registers=8,
    fused_dots=frozenset(),
    costs=replace(TYPICAL_COSTS, byte_lookup=0.5),
    has_partial_vectors=False,
    index_bits=32,
    depthwise_pixels=2,
)
_VECTOR = replace(SCALAR, vector_bytes=16, costs=TYPICAL_COSTS)

MICROCONTROLLERS = {
    "thumb1": SCALAR,
    "rv32": replace(SCALAR, registers=28, tile=(4, 4), depthwise_pixels=8),
    "dsp": replace(
        SCALAR, registers=14, fused_dots=frozenset({DSP_BYTES, DSP_WORDS}), depthwise_pixels=5
    ),
    "helium": replace(
        _VECTOR,
        fused_dots=frozenset({VECTOR_BYTES, VECTOR_WORDS, VECTOR_FLOATS}),
        tile=(1, 4),
        depthwise_pixels=3,
        has_predicates=True,
    ),
    "neon32": replace(
        _VECTOR,
        registers=16,
        fused_dots=frozenset({VECTOR_BYTES, VECTOR_FLOATS}),
        tile=(2, 4),
        depthwise_pixels=4,
    ),
}


class Core(NamedTuple):
    triple: str  # on Arm, without the "hf" of the hard-float ABI
    name: str  # LLVM's
    features: str
    instruction_set: str
    has_fpu: bool = True


CORES = {
    "cortex-m0plus": Core(
        "thumbv6m-none-unknown-eabi", "cortex-m0plus", "+strict-align", "thumb1", has_fpu=False
    ),
    "cortex-m4": Core("thumbv7em-none-unknown-eabi", "cortex-m4", "", "dsp"),
    # Many have an FPU for single precision only.
    "cortex-m7": Core("thumbv7em-none-unknown-eabi", "cortex-m7", "-fp64", "dsp"),
    "cortex-m33": Core("thumbv8m.main-none-unknown-eabi", "cortex-m33", "", "dsp"),
    "cortex-m55": Core("thumbv8.1m.main-none-unknown-eabi", "cortex-m55", "", "helium"),
    "cortex-m85": Core("thumbv8.1m.main-none-unknown-eabi", "cortex-m85", "", "helium"),
    "cortex-a7": Core("armv7a-unknown-linux-gnueabi", "cortex-a7", "", "neon32"),
    "rv32imc": Core("riscv32-unknown-elf", "generic-rv32", "+m,+c", "rv32", has_fpu=False),
}


def core_for(name: str, float_abi: str | None) -> Core:
    """`float_abi` means what GCC's -mfloat-abi does. By default it is hard, given an FPU."""
    core = CORES[name]
    if not core.has_fpu:
        if float_abi == "hard":
            raise InputError(f"{name} has no FPU, so its --float-abi cannot be hard.")
        return core
    if float_abi == "soft":  # the vector registers are the FPU's, and may be switched off with it
        return core._replace(features="-fpregs,-neon,-mve", instruction_set="dsp", has_fpu=False)
    return core if float_abi == "softfp" else core._replace(triple=f"{core.triple}hf")
