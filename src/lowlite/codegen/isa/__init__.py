"""The few operations that each instruction set does in its own way."""

from lowlite.codegen.isa import micro
from lowlite.codegen.isa.arm import Neon
from lowlite.codegen.isa.hexagon import Hvx
from lowlite.codegen.isa.portable import InstructionSet
from lowlite.codegen.isa.x86 import X86
from lowlite.machines.cpus import Cpu
from lowlite.machines.families import tuned
from lowlite.machines.instruction_sets import MACHINES
from lowlite.machines.microcontrollers import MICROCONTROLLERS

_CLASSES: dict[str, type[InstructionSet]] = {"portable": InstructionSet, "hvx": Hvx}
_CLASSES |= dict.fromkeys(["avx2", "avx-vnni", "avx512", "avx512-vnni"], X86)
_CLASSES |= dict.fromkeys(["neon", "neon-dot", "neon-i8mm"], Neon)

INSTRUCTION_SETS = {name: _CLASSES[name](machine) for name, machine in MACHINES.items()}
INSTRUCTION_SETS |= {name: micro.CLASSES[name](x) for name, x in MICROCONTROLLERS.items()}


def instruction_set_of(cpu: Cpu) -> InstructionSet:
    """With that CPU's own caches and costs, which kernels are scheduled and rendered for."""
    typical = INSTRUCTION_SETS[cpu.instruction_set]
    return type(typical)(tuned(typical.machine, cpu))
