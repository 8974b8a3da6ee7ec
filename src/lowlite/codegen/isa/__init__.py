"""The few operations that each instruction set does in its own way."""

from lowlite.codegen.isa.arm import Neon
from lowlite.codegen.isa.hexagon import Hvx
from lowlite.codegen.isa.portable import InstructionSet
from lowlite.codegen.isa.x86 import X86
from lowlite.machines.instruction_sets import MACHINES

_CLASSES: dict[str, type[InstructionSet]] = {"portable": InstructionSet, "hvx": Hvx}
_CLASSES |= dict.fromkeys(["avx2", "avx-vnni", "avx512", "avx512-vnni"], X86)
_CLASSES |= dict.fromkeys(["neon", "neon-dot", "neon-i8mm"], Neon)

INSTRUCTION_SETS = {name: _CLASSES[name](machine) for name, machine in MACHINES.items()}
