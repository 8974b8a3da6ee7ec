"""Writing a constant to stripes of memory, such as the borders of an image."""

import numpy as np

from lowlite.codegen.llvm.emitter import INDEX, Emitter
from lowlite.codegen.llvm.vector import Vector
from lowlite.compiler.schedule.fills import PATTERN_BYTES, FillSpec


def emit_fill(b: Emitter, spec: FillSpec) -> None:
    memory, description = b.parameter(is_read_only=False), b.parameter(is_read_only=True)

    def word(index: Vector | int) -> Vector:
        return b.load(b.offset(description, index * INDEX.itemsize), INDEX)

    unit = np.dtype(f"i{min(spec.width, PATTERN_BYTES)}")
    pattern = b.load(description, unit).spread(spec.width // unit.itemsize)
    done = b.variable(b.constant(0, INDEX))
    with b.loop_while(lambda: done.value < word(1)):
        first, count, distance = (word(done.value * 3 + 2 + i) for i in range(3))
        offset, end = b.variable(first), first + count * distance
        with b.loop_while(lambda: offset.value < end):
            b.store(b.offset(memory, offset.value), pattern)
            offset.value += distance
        done.value += 1
