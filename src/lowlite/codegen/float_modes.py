"""The register that decides whether subnormal floats count as zero.

Arithmetic on subnormals takes a hundred cycles or so on some CPUs, and decaying state ends among
them. The register belongs to a thread, and depends on the architecture alone.
"""

import numpy as np

from lowlite.codegen.llvm.emitter import INDEX, Emitter
from lowlite.codegen.llvm.vector import Vector


class FloatMode:
    """For an architecture that has no such register."""

    flushing = 0  # the bits to set

    def read(self, b: Emitter) -> Vector:
        return b.constant(0, INDEX)

    def write(self, b: Emitter, mode: Vector) -> None:
        pass


class Mxcsr(FloatMode):
    flushing = 0x8040  # for results (FTZ), and for operands (DAZ)

    def read(self, b: Emitter) -> Vector:
        b.declare("void", "llvm.x86.sse.stmxcsr", ["ptr"])
        b.invoke("llvm.x86.sse.stmxcsr", memory := b.scratch(4))
        return b.load(memory, np.dtype(np.uint32)).convert(INDEX)

    def write(self, b: Emitter, mode: Vector) -> None:
        b.declare("void", "llvm.x86.sse.ldmxcsr", ["ptr"])
        b.store(memory := b.scratch(4), mode.convert(np.uint32))
        b.invoke("llvm.x86.sse.ldmxcsr", memory)


class Fpcr(FloatMode):
    flushing = 1 << 24  # FZ

    def read(self, b: Emitter) -> Vector:
        b.declare("i64", "llvm.aarch64.get.fpcr", [])
        return b.effect("call i64 @llvm.aarch64.get.fpcr()", INDEX)

    def write(self, b: Emitter, mode: Vector) -> None:
        b.declare("void", "llvm.aarch64.set.fpcr", ["i64"])
        b.invoke("llvm.aarch64.set.fpcr", mode)


def float_mode(triple: str) -> FloatMode:
    modes = {"x86_64": Mxcsr, "aarch64": Fpcr, "arm64": Fpcr}
    return modes.get(triple.partition("-")[0], FloatMode)()
