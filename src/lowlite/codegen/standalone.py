"""An object file that holds its own constants, for a program that has no lowlite."""

import numpy as np

from lowlite.codegen.build import slots
from lowlite.codegen.isa import INSTRUCTION_SETS
from lowlite.codegen.llvm.host import target_machine
from lowlite.codegen.llvm.objects import optimized
from lowlite.codegen.module import Module
from lowlite.compiler.memory.arena import ALIGNMENT
from lowlite.compiler.schedule.planner import schedule_program
from lowlite.ir import Program
from lowlite.machines.cpus import Cpu
from lowlite.runtime.artifact import ENTRY, Artifact


def build_standalone(program: Program, target: Cpu, prefix: str, flushes: bool) -> Artifact:
    """Its only symbols are int32 PREFIX_run(void *arena) and void PREFIX_reset(void *arena)."""
    isa = INSTRUCTION_SETS[target.instruction_set]
    plan = schedule_program(program, isa.machine)
    module = Module(plan.steps, isa)
    # HVX has no short loads, so reading the last element of an array reads a whole register.
    slack = isa.machine.vector_bytes
    lines = [
        module.text(target, flushes),
        _data("constants", module.constants().tobytes() + bytes(slack)),
        "define i32 @run(ptr %arena) nounwind {",
        "store i32 0, ptr %arena",  # the flag that stops a loop
        f"%status = call i32 @{ENTRY}(ptr %arena, ptr @constants)",
        "ret i32 %status\n}",
        *(_data(f"state{i}", state.initial.tobytes()) for i, state in enumerate(program.states)),
        "define void @reset(ptr %arena) nounwind {",
    ]
    for i, (slot, state) in enumerate(zip(slots(plan.states), program.states, strict=True)):
        lines += [
            f"%to{i} = getelementptr i8, ptr %arena, i64 {slot.offset}",
            f"call void @llvm.memcpy(ptr %to{i}, ptr @state{i}, i64 {state.initial.nbytes}, i1 0)",
        ]
    machine = target_machine(target)
    with optimized("\n".join([*lines, "ret void\n}"]), machine) as native:
        entry = native.get_function(ENTRY)
        entry.name, entry.linkage = "entry", "internal"
        for name in ("run", "reset"):
            native.get_function(name).name = f"{prefix}_{name}"
        code = machine.emit_object(native)
    return Artifact(
        code=code,
        constants=np.zeros(0, np.uint8),
        arena_bytes=plan.arena_bytes + slack,
        inputs=slots(plan.inputs),
        outputs=slots(plan.outputs),
        states=slots(plan.states),
        failures=tuple(module.failures),
        kernels=tuple(module.kernels),
    )


def _data(name: str, content: bytes) -> str:
    escaped = "\\" + content.hex("\\") if content else ""
    return f'@{name} = internal constant [{len(content)} x i8] c"{escaped}", align {ALIGNMENT}'
