"""An object file that holds its own constants, for a program that has no lowlite."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from lowlite.codegen.build import slots
from lowlite.codegen.entry import INT32, Entry, Options
from lowlite.codegen.footprint import flash_bytes, stack_bytes
from lowlite.codegen.isa import InstructionSet, instruction_set_of
from lowlite.codegen.llvm.emitter import INDEX, Emitter, Pointer, module_text
from lowlite.codegen.llvm.host import target_machine
from lowlite.codegen.llvm.objects import object_file, without_stack_note
from lowlite.codegen.rendering import render
from lowlite.compiler.memory.arena import BUFFER_ALIGNMENT, lay_out_arena
from lowlite.compiler.memory.bindings import bind
from lowlite.compiler.schedule.planner import schedule_program
from lowlite.compiler.schedule.steps import Schedule, calls_in
from lowlite.errors import UnsupportedError
from lowlite.ir import Program, State
from lowlite.machines.cpus import Cpu
from lowlite.machines.microcontrollers import Microcontroller
from lowlite.runtime import artifact as fields
from lowlite.runtime.artifact import FIELD_BYTES, Slot
from lowlite.runtime.pool import ALIGNMENT, Pool
from lowlite.runtime.weights import Packer

Placed = tuple[Slot, int]  # with its offset in the arena


@dataclass(frozen=True)
class Footprint:
    stack_bytes: int
    flash_bytes: int
    peak: tuple[str, ...]  # the model's nodes during which the arena is fullest
    keeps_inputs: bool


@dataclass(frozen=True)
class Standalone:
    """Its only symbols are int32 PREFIX_run(void *arena) and void PREFIX_reset(void *arena)."""

    code: bytes
    arena_bytes: int
    inputs: Sequence[Placed]
    outputs: Sequence[Placed]
    failures: Sequence[str]
    alignment: int = ALIGNMENT
    footprint: Footprint | None = None  # on a microcontroller

    @property
    def memory(self) -> dict[str, int]:
        """In bytes. It is known only for a microcontroller."""
        if self.footprint is None:
            return {}
        arena, stack = self.arena_bytes, self.footprint.stack_bytes
        flash = self.footprint.flash_bytes
        return {"ram": arena + stack, "arena": arena, "stack": stack, "flash": flash}


def build_standalone(program: Program, cpu: Cpu, prefix: str, flushes: bool) -> Standalone:
    isa, arena = instruction_set_of(cpu), Pool()
    schedule = schedule_program(program, isa.machine)
    for x in (*schedule.inputs, *schedule.outputs, *schedule.states):
        x.allocation.offset = arena.reserve(x.allocation.bytes)
    scratch = arena.reserve(schedule.scratch_bytes)
    text, failures = _module(program, schedule, cpu, isa, prefix, flushes, scratch)
    code = object_file(text, target_machine(cpu))
    return Standalone(code, arena.size + isa.machine.vector_bytes, *_ports(schedule), failures)


def build_for_microcontroller(
    program: Program, cpu: Cpu, prefix: str, keeps_inputs: bool = True, is_frugal: bool = False
) -> Standalone:
    """Unless it `keeps_inputs`, a run overwrites them. `is_frugal` gives up speed for memory."""
    isa = instruction_set_of(cpu)
    assert isinstance(isa.machine, Microcontroller)
    schedule = schedule_program(program, replace(isa.machine, is_frugal=is_frugal))
    arena = lay_out_arena(schedule, keeps_inputs)
    if arena.bytes >= 2**31:
        raise UnsupportedError(
            f"The model needs {arena.bytes:,} bytes of RAM, which is too much for a 32-bit CPU. "
            "Check its input shapes."
        )
    text, failures = _module(program, schedule, cpu, isa, prefix, flushes=False, scratch=0)
    code = object_file(text, machine := target_machine(cpu))
    if "-none-" in cpu.triple:
        code = without_stack_note(code)
    stack = stack_bytes(text, machine, [f"{prefix}_run", f"{prefix}_reset"])
    footprint = Footprint(stack, flash_bytes(code), arena.peak, keeps_inputs)
    return Standalone(code, arena.bytes, *_ports(schedule), failures, BUFFER_ALIGNMENT, footprint)


def _ports(schedule: Schedule) -> tuple[list[Placed], list[Placed]]:
    inputs, outputs = (
        list(zip(slots(buffers), (x.allocation.offset for x in buffers), strict=True))
        for buffers in (schedule.inputs, schedule.outputs)
    )
    return inputs, outputs


def _module(
    program: Program,
    schedule: Schedule,
    cpu: Cpu,
    isa: InstructionSet,
    prefix: str,
    flushes: bool,
    scratch: int,
) -> tuple[str, list[str]]:
    """LLVM's text, and what each status means. `scratch` is an offset in the arena."""
    packer, bound = Packer(), [*schedule.inputs, *schedule.outputs, *schedule.states]
    specs = dict.fromkeys(call.spec for call in calls_in(schedule.steps))
    symbols = {spec: f"kernel{number}" for number, spec in enumerate(specs)}
    entry = Entry(cpu, Options(flushes=flushes), symbols, bind(schedule, packer)[0])
    entry.emit(schedule, "internal i32 @entry")
    functions = {f"internal void @{name}": render(spec, isa) for spec, name in symbols.items()}
    functions[f"void @{prefix}_reset"] = _reset(
        program.states, [x.allocation.offset for x in schedule.states]
    )
    run, status = _run(scratch, [x.allocation.offset for x in bound])

    # HVX has no short loads, so reading the last element of an array reads a whole register.
    slack = isa.machine.vector_bytes
    definitions = [
        *entry.functions,
        *(f"define {heading}{b.text()}" for heading, b in functions.items()),
        f"define i32 @{prefix}_run{run.text(status)}",
        _data("constants", packer.content.gathered().tobytes() + bytes(slack)),
        *(_data(f"state{i}", state.initial.tobytes()) for i, state in enumerate(program.states)),
    ]
    declarations = entry.declarations | {
        x: None for b in functions.values() for x in b.declarations
    }
    return module_text(definitions, declarations, slack), entry.failures


def _run(scratch: int, bound: Sequence[int]) -> tuple[Emitter, str]:
    """Fills in a table on the stack and calls the entry, whose status is the second result."""
    b = Emitter(FIELD_BYTES)
    arena = b.parameter(is_read_only=False, is_exclusive=False)
    pointers = [*(b.offset(arena, offset) for offset in bound), Pointer("@constants")]
    addresses = dict(enumerate(pointers, fields.FIRST_BINDING))
    table = b.scratch((fields.FIRST_BINDING + len(pointers)) * FIELD_BYTES)
    b.store(b.offset(table, fields.STOP_FLAG * FIELD_BYTES), b.constant(0, INDEX))
    for field, pointer in (addresses | {fields.SCRATCH: b.offset(arena, scratch)}).items():
        address = b.effect(f"ptrtoint ptr {pointer.name} to i64", INDEX)
        b.store(b.offset(table, field * FIELD_BYTES), address)
    return b, str(b.effect(f"call i32 @entry(ptr {table.name})", INT32))


def _reset(states: Sequence[State], offsets: Sequence[int]) -> Emitter:
    b = Emitter(FIELD_BYTES)
    arena = b.parameter(is_read_only=False)
    b.declare("void", "llvm.memcpy.p0.p0.i64", ["ptr", "ptr", "i64", "i1"])
    for i, (state, offset) in enumerate(zip(states, offsets, strict=True)):
        size, is_volatile = b.constant(state.initial.nbytes, INDEX), b.constant(False, bool)
        b.invoke("llvm.memcpy.p0.p0.i64", b.offset(arena, offset), f"state{i}", size, is_volatile)
    return b


def _data(name: str, content: bytes) -> str:
    escaped = "\\" + content.hex("\\") if content else ""
    return f'@{name} = internal constant [{len(content)} x i8] c"{escaped}", align {ALIGNMENT}'
