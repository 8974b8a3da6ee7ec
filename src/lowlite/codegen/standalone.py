"""An object file that holds its own constants, for a program that has no lowlite."""

from collections.abc import Sequence
from dataclasses import dataclass

from lowlite.codegen.build import slots
from lowlite.codegen.entry import INT32, Entry, Options
from lowlite.codegen.isa import instruction_set_of
from lowlite.codegen.llvm.emitter import INDEX, Emitter, Pointer, module_text
from lowlite.codegen.llvm.host import target_machine
from lowlite.codegen.llvm.objects import object_file
from lowlite.codegen.rendering import render
from lowlite.compiler.memory.bindings import bind
from lowlite.compiler.schedule.planner import schedule_program
from lowlite.compiler.schedule.steps import calls_in
from lowlite.ir import Program, State
from lowlite.machines.cpus import Cpu
from lowlite.runtime import artifact as fields
from lowlite.runtime.artifact import FIELD_BYTES, Slot
from lowlite.runtime.pool import ALIGNMENT, Pool
from lowlite.runtime.weights import Packer

Placed = tuple[Slot, int]  # with its offset in the arena


@dataclass(frozen=True)
class Standalone:
    """Its only symbols are int32 PREFIX_run(void *arena) and void PREFIX_reset(void *arena)."""

    code: bytes
    arena_bytes: int
    inputs: Sequence[Placed]
    outputs: Sequence[Placed]
    failures: Sequence[str]


def build_standalone(program: Program, cpu: Cpu, prefix: str, flushes: bool) -> Standalone:
    isa, packer, arena = instruction_set_of(cpu), Packer(), Pool()
    schedule = schedule_program(program, isa.machine)
    inputs, outputs, states = (
        [arena.reserve(x.allocation.bytes) for x in buffers]
        for buffers in (schedule.inputs, schedule.outputs, schedule.states)
    )
    scratch = arena.reserve(schedule.scratch_bytes)

    specs = dict.fromkeys(call.spec for call in calls_in(schedule.steps))
    symbols = {spec: f"kernel{number}" for number, spec in enumerate(specs)}
    entry = Entry(cpu, Options(flushes=flushes), symbols, bind(schedule, packer)[0])
    entry.emit(schedule.steps, "internal i32 @entry")
    functions = {f"internal void @{name}": render(spec, isa) for spec, name in symbols.items()}
    functions[f"void @{prefix}_reset"] = _reset(program.states, states)
    run, status = _run(scratch, [*inputs, *outputs, *states])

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
    return Standalone(
        code=object_file(module_text(definitions, declarations, slack), target_machine(cpu)),
        arena_bytes=arena.size + slack,
        inputs=list(zip(slots(schedule.inputs), inputs, strict=True)),
        outputs=list(zip(slots(schedule.outputs), outputs, strict=True)),
        failures=entry.failures,
    )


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
