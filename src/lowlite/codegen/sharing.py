"""Sharing a kernel among threads.

The caller puts a few pieces at each seat and starts on its own. Every thread empties its own seat
first, so the same core keeps the same rows from layer to layer, and then helps at the others.
Nobody waits for a thread that has claimed nothing: a run finishes even if no worker ever wakes.
"""

import numpy as np

from lowlite.codegen.float_modes import FloatMode, float_mode
from lowlite.codegen.isa import INSTRUCTION_SETS
from lowlite.codegen.llvm.emitter import INDEX, Emitter, Pointer, module_text
from lowlite.codegen.llvm.vector import Vector
from lowlite.machines.cpus import Cpu
from lowlite.runtime import team_layout as at
from lowlite.runtime.artifact import ENTRY

HELP = "lowlite_help"
YIELDS_BEFORE_SLEEP = 16


def emit_sharing(b: Emitter, team: Pointer, task: str, table: Pointer, pieces: int) -> None:
    """Have the team run task(table, piece, all pieces, own seat), `pieces` to each thread."""
    share = _address_in(b, team, at.SHARE_FUNCTION)
    b.invoke(share, team, task, table, b.constant(pieces, INDEX))


def team_texts(target: Cpu) -> list[str]:
    """Two modules, whose entries are `share` and `serve`. Only the system calls the second."""
    vector_bytes = INSTRUCTION_SETS[target.instruction_set].machine.vector_bytes
    helping, texts = Emitter(vector_bytes), []
    _emit_help(helping, float_mode(target.triple))
    for emit, convention in ((_emit_share, "ccc"), (_emit_serve, target.convention)):
        emit(b := Emitter(vector_bytes), target)
        functions = [
            f"define {convention} void @{ENTRY}{b.text()}",
            f"define internal void @{HELP}{helping.text()}",
        ]
        texts.append(module_text(functions, b.declarations | helping.declarations, vector_bytes))
    return texts


def _field(b: Emitter, record: Pointer, offset: int) -> Vector:
    return b.acquire(b.offset(record, offset))


def _address_in(b: Emitter, record: Pointer, offset: int) -> Pointer:
    return b.as_pointer(_field(b, record, offset))


def _seat(b: Emitter, team: Pointer, number: Vector) -> Pointer:
    return b.offset(team, number * at.LINE + at.SEATS)


def _wait(b: Emitter, target: Cpu, team: Pointer, count: Vector) -> None:
    """Now and then give the core up: on a busy machine the awaited thread may need it."""
    isa = INSTRUCTION_SETS[target.instruction_set]
    isa.pause(b)
    with b.when((count % (isa.pauses_before_sleep // YIELDS_BEFORE_SLEEP)).equals(0)):
        b.invoke(_address_in(b, team, at.YIELD_FUNCTION), convention=target.convention)


def _emit_help(b: Emitter, mode: FloatMode) -> None:
    """Run pieces until none is left unclaimed, beginning at one's own seat."""
    team, home = b.parameter(is_read_only=False, is_exclusive=False), b.integer_parameter()
    size, one = _field(b, team, at.SIZE), b.constant(1, INDEX)
    visited = b.variable(b.constant(0, INDEX))
    with b.loop_while(lambda: visited.value < size):
        number = (home + visited.value) % size
        seat = _seat(b, team, number)
        with b.loop_while(lambda: _field(b, seat, at.UNCLAIMED) > 0):
            left = b.fetch_subtract(b.offset(seat, at.UNCLAIMED), one)
            # The job is read only after the claim, which keeps it from ending and being replaced.
            with b.when(left > 0):
                task, table = (_address_in(b, seat, i) for i in (at.TASK, at.TABLE))
                pieces = _field(b, seat, at.PIECES)
                mode.write(b, _field(b, seat, at.FLOAT_MODE))
                b.invoke(task, table, (number + 1) * pieces - left, size * pieces, home)
                b.fetch_subtract(b.offset(team, at.UNFINISHED), one)
        visited.value += 1


def _emit_share(b: Emitter, target: Cpu) -> None:
    team = b.parameter(is_read_only=False, is_exclusive=False)
    job = {offset: b.integer_parameter() for offset in (at.TASK, at.TABLE, at.PIECES)}
    job[at.FLOAT_MODE] = float_mode(target.triple).read(b)
    size, zero = _field(b, team, at.SIZE), b.constant(0, INDEX)
    b.release(b.offset(team, at.UNFINISHED), size * job[at.PIECES])
    remaining = b.variable(size)
    with b.loop_while(lambda: remaining.value > 0):
        remaining.value -= 1
        seat = _seat(b, team, remaining.value)
        for offset, value in (job | {at.UNCLAIMED: job[at.PIECES]}).items():
            b.release(b.offset(seat, offset), value)
        with b.when(_field(b, seat, at.IS_ASLEEP).differs(0)):
            b.release(b.offset(seat, at.IS_ASLEEP), zero)
            unlock = _address_in(b, team, at.UNLOCK_FUNCTION)
            b.invoke(unlock, _address_in(b, seat, at.LOCK), convention=target.convention)
    b.invoke(HELP, team, zero)
    waited = b.variable(zero)
    with b.loop_while(lambda: _field(b, team, at.UNFINISHED) > 0):
        waited.value += 1
        _wait(b, target, team, waited.value)


def _emit_serve(b: Emitter, target: Cpu) -> None:
    """Watch one's seat, and sleep on its lock once it has been empty for a while.

    It returns once the team's size is 0.
    """
    team, number = b.parameter(is_read_only=False, is_exclusive=False), b.integer_parameter()
    isa = INSTRUCTION_SETS[target.instruction_set]
    seat, patience = _seat(b, team, number), b.constant(isa.pauses_before_sleep, INDEX)
    left = b.variable(b.constant(0, INDEX))
    with b.loop_while(lambda: _field(b, team, at.SIZE) > 0):
        with b.when(left.value.equals(0)):
            b.release(b.offset(seat, at.IS_ASLEEP), b.constant(1, INDEX))
            lock = _address_in(b, team, at.LOCK_FUNCTION)
            arguments = _address_in(b, seat, at.LOCK), b.constant(1, np.int32)
            b.invoke(lock, *arguments, convention=target.convention)
            left.value = patience
        with b.when(_field(b, seat, at.UNCLAIMED) > 0):
            b.invoke(HELP, team, number)
            left.value = patience
        left.value -= 1
        _wait(b, target, team, left.value)
