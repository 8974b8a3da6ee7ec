"""The whole back end: a static program in, an image out."""

import logging
from collections.abc import Sequence
from contextlib import closing

from lowlite.codegen.entry import Entry, Options, declaration
from lowlite.codegen.isa import instruction_set_of
from lowlite.codegen.kernel_objects import Kernels, Objects
from lowlite.codegen.linking import link
from lowlite.codegen.llvm.emitter import module_text
from lowlite.codegen.llvm.host import target_machine
from lowlite.codegen.llvm.objects import object_file
from lowlite.codegen.sharing import team_texts
from lowlite.compiler.memory.bindings import bind
from lowlite.compiler.memory.scratch import with_guards
from lowlite.compiler.schedule.memref import MemRef
from lowlite.compiler.schedule.planner import schedule_program
from lowlite.compiler.schedule.steps import calls_in, chains_in
from lowlite.ir import Program
from lowlite.machines.cpus import Cpu
from lowlite.runtime.artifact import ENTRY, Artifact, Slot
from lowlite.runtime.weights import Packer

# An entry with more calls, or with the loop of a chain, is not optimized. That takes LLVM a fifth
# of the time, and adds a few instructions to each call.
MOST_OPTIMIZED_CALLS = 128

_log = logging.getLogger("lowlite")


def build(
    program: Program, cpu: Cpu, packer: Packer, options: Options, objects: Objects
) -> Artifact:
    """The weights go to the `packer`. Only the kernels that `objects` lacks are compiled."""
    machine = instruction_set_of(cpu).machine
    _log.info("Scheduling %d operations", len(program.nodes))
    with closing(Kernels(cpu, objects)) as kernels:
        schedule = schedule_program(program, machine, options.threads, kernels.request)
        schedule, guards = with_guards(schedule, options.guard)
        calls = {call.spec: call for call in calls_in(schedule.steps)}
        symbols = {spec: kernels.request(spec) for spec in calls}
        compiled = kernels.object_files(calls)

        addresses, packs = bind(schedule, packer)
        entry = Entry(cpu, options, symbols, addresses)
        entry.emit(schedule, f"{cpu.convention} i32 @{ENTRY}")
        declarations = [*entry.declarations, *(declaration(symbols[x], calls[x]) for x in calls)]
        text = module_text(entry.functions, declarations, machine.vector_bytes)
        is_long = len(entry.kernels) > MOST_OPTIMIZED_CALLS or chains_in(schedule.steps)
        first = object_file(text, target_machine(cpu, level=0) if is_long else target_machine(cpu))
        image = link([first, *compiled], ENTRY)
    _log.info("Compiled %d bytes of code", len(image), extra={"is_done": True})
    return Artifact(
        image=image,
        inputs=slots(schedule.inputs),
        outputs=slots(schedule.outputs),
        states=slots(schedule.states),
        packs=packs,
        scratch_bytes=schedule.scratch_bytes,
        thread_bytes=schedule.thread_bytes,
        scratch_guards=guards,
        failures=tuple(entry.failures),
        kernels=tuple(entry.kernels) if options.profile else (),
        uses_team=entry.uses_team,
    )


def build_team(cpu: Cpu) -> tuple[bytes, bytes]:
    """The code that a team of threads runs between kernels: the caller's, and the workers'."""
    share, serve = (image_of(text, cpu) for text in team_texts(cpu))
    return share, serve


def image_of(text: str, cpu: Cpu) -> bytes:
    return link([object_file(text, target_machine(cpu))], ENTRY)


def slots(buffers: Sequence[MemRef]) -> tuple[Slot, ...]:
    return tuple(Slot(x.dtype.name, x.shape) for x in buffers)
