"""The whole back end: a static program in, an image and its constants out."""

from collections.abc import Sequence
from functools import partial

from lowlite.codegen.background import Job, background
from lowlite.codegen.isa import INSTRUCTION_SETS
from lowlite.codegen.linking import link
from lowlite.codegen.llvm.host import target_machine
from lowlite.codegen.llvm.objects import object_file
from lowlite.codegen.module import COUNTER_BYTES, Module
from lowlite.codegen.sharing import team_texts
from lowlite.compiler.memory.guards import arena_of
from lowlite.compiler.schedule.planner import schedule_program
from lowlite.compiler.schedule.steps import MemRef, kernels_in
from lowlite.ir import Program
from lowlite.machines.cpus import Cpu
from lowlite.runtime.artifact import ENTRY, Artifact, Slot


def build(
    program: Program,
    target: Cpu,
    profile: bool = False,
    threads: bool = False,
    guard: str = "",
    flushes: bool = False,
) -> Artifact:
    isa = INSTRUCTION_SETS[target.instruction_set]
    plan = schedule_program(program, isa.machine)
    count = len(list(kernels_in(plan.steps))) if profile else 0
    arena = arena_of(plan, guard)
    machine = target_machine(target)
    batches: list[Job] = []
    with background() as start:

        def send(text: str) -> None:
            batches.append(start(partial(object_file, text, machine)))

        module = Module(plan.steps, isa, threads, arena.size if profile else None, guard, send)
        text, constants = module.text(target, flushes), module.constants()
        kernels = [batch() for batch in batches]
    return Artifact(
        code=link([object_file(text, machine), *kernels], ENTRY),
        constants=constants,
        arena_bytes=arena.size + COUNTER_BYTES * count,
        inputs=slots(plan.inputs),
        outputs=slots(plan.outputs),
        states=slots(plan.states),
        failures=tuple(module.failures),
        kernels=tuple(module.kernels),
        counters=Slot(arena.size, "uint64", (count, 2)) if profile else None,
        arena_guards=tuple(arena.protected),
        constant_guards=tuple(module.pool.protected),
        uses_team=module.uses_team,
    )


def build_team(target: Cpu) -> tuple[bytes, bytes]:
    """The code that a team of threads runs between kernels: the caller's, and the workers'."""
    share, serve = (image_of(text, target) for text in team_texts(target))
    return share, serve


def image_of(text: str, target: Cpu) -> bytes:
    return link([object_file(text, target_machine(target))], ENTRY)


def slots(buffers: Sequence[MemRef]) -> tuple[Slot, ...]:
    return tuple(Slot(x.allocation.offset, x.dtype.name, x.shape) for x in buffers)
