"""Loops of nothing but dot instructions, which show how fast this core can multiply."""

from lowlite.codegen.build import image_of
from lowlite.codegen.isa import INSTRUCTION_SETS, InstructionSet
from lowlite.codegen.llvm.emitter import Emitter, module_text
from lowlite.machines.cpus import Cpu
from lowlite.machines.description import FLOAT_DOT, SIGNED_BYTE_DOT, WORD_DOT, Dot
from lowlite.runtime.artifact import ENTRY

TRIPS = 100_000
COLUMNS = 2


def build_peak_loops(target: Cpu) -> dict[str, tuple[bytes, int]]:
    """By input type, the code of `void entry(void *page)` and the multiply-adds of one call."""
    isa = INSTRUCTION_SETS[target.instruction_set]
    paired = [SIGNED_BYTE_DOT] if isa.machine.needs_long_dot else []  # two of its steps
    dots = sorted({FLOAT_DOT, WORD_DOT, *paired, *isa.machine.fused_dots}, key=lambda x: x.depth)
    return {dot.inputs.name: _peak_loop(dot, isa, target) for dot in dots}


def _peak_loop(dot: Dot, isa: InstructionSet, target: Cpu) -> tuple[bytes, int]:
    """A register tile whose operands are loaded whole, anew each trip so that none is hoisted."""
    size, lanes = isa.machine.vector_bytes, isa.machine.lanes
    rows, width = (isa.machine.registers - 4) // COLUMNS, lanes * dot.depth // dot.pixels
    b = Emitter(size)
    page, zero = b.parameter(is_read_only=False), b.constant(0, dot.total, lanes)
    totals = [[b.variable(zero) for _ in range(COLUMNS)] for _ in range(rows)]
    with b.loop(TRIPS) as trip:
        operands = (b.offset(page, (trip % 2 + i) * size) for i in range(COLUMNS + rows))
        weights = [b.load(next(operands), dot.weights, width) for _ in range(COLUMNS)]
        for row, at in zip(totals, operands, strict=True):
            inputs = b.load(at, dot.inputs, width)
            for total, column in zip(row, weights, strict=True):
                total.value = isa.dot(dot, total.value, inputs, column)
    for i, total in enumerate(total for row in totals for total in row):
        b.store(b.offset(page, i * size), total.value)
    text = module_text(
        [f"define {target.convention} void @{ENTRY}{b.text()}"], b.declarations, size
    )
    return image_of(text, target), TRIPS * rows * COLUMNS * lanes * dot.depth
