"""The general loop nest: a loop for each axis of the result, with lanes along the last ones."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from lowlite import ir
from lowlite.codegen.expressions import Expressions
from lowlite.codegen.frame import Frame
from lowlite.codegen.reduction import REGISTERS
from lowlite.compiler.schedule.steps import Store
from lowlite.ir.indexing import Position, unflatten

# Emits the work for one vector of positions.
Body = Callable[[Expressions, Position], None]

GOOD_FILL = 0.9  # a schedule that uses this share of its lanes is not worth improving on
NEGLIGIBLE_COST = 200  # nor is one of so few instructions
BLOCK_ROWS = 4  # elements of 32 bits that shuffle within a register's segment


@dataclass(frozen=True)
class LoopNest:
    """The axes from `split` on count as one, which is covered `lanes` at a time.

    A vector may also span `rows` steps of the earlier axis `across`. Such a block can be read in
    runs along one axis and written in runs along the other, which is how to transpose.
    """

    split: int
    lanes: int
    across: int = 0
    rows: int = 1


def emit_store(frame: Frame, store: Store) -> None:
    def body(values: Expressions, position: Position) -> None:
        values.frame.store(store.buffer, position, values.at(store.value, position))

    emit_loops(frame, store.value.shape, store.value.dtype.itemsize, body)


def emit_loops(frame: Frame, shape: tuple[int, ...], itemsize: int, body: Body) -> None:
    """Run `body` over `shape`, perhaps twice on some positions, in the cheapest schedule.

    Schedules are priced by emitting each one aside and counting its instructions.
    """
    reduces = any(node.primitive == "reduce" for node in frame.kernel.nodes)
    widest = frame.isa.machine.loop_lanes(REGISTERS if reduces or itemsize == 1 else 2)
    costs: dict[LoopNest, float] = {}
    schedules = _schedules(shape, widest, frame.isa.machine.lanes)
    if widest > 1 and any(node.primitive == "transpose" for node in frame.kernel.nodes):
        schedules = itertools.chain(schedules, _blocks(shape))
    for schedule in schedules:
        trial = Frame(frame.kernel, frame.isa)
        _emit(trial, shape, schedule, body)
        costs[schedule] = trial.builder.cost
        length = math.prod(shape[schedule.split :])
        is_full = length / ir.round_up(length, widest) >= GOOD_FILL
        is_good = schedule.lanes == widest and is_full and not trial.is_irregular
        if is_good or costs[schedule] <= NEGLIGIBLE_COST:
            break
    _emit(frame, shape, min(costs, key=costs.__getitem__), body)


def _schedules(shape: tuple[int, ...], widest: int, register: int) -> Iterator[LoopNest]:
    """From the last axis outwards, until the axes taken together are long."""
    for split in reversed(range(len(shape))):
        length, row = math.prod(shape[split:]), math.prod(shape[split + 1 :])
        if shape[split] == 1:
            continue
        power = min(widest, 1 << length.bit_length() >> 1)
        # Whole rows to a vector keep the pattern of a broadcast the same in every trip.
        periodic = math.lcm(row, register)
        for lanes in dict.fromkeys([power, periodic, length]):
            if lanes <= min(length, 3 * widest // 2):
                yield LoopNest(split, lanes)
        if length >= 16 * widest:
            break
    yield LoopNest(len(shape), 1)


def _blocks(shape: tuple[int, ...]) -> Iterator[LoopNest]:
    for across in range(len(shape) - 1):
        if min(shape[across], shape[-1]) >= BLOCK_ROWS:
            yield LoopNest(len(shape) - 1, min(shape[-1], 8) // 4 * 4, across, BLOCK_ROWS)


def _emit(frame: Frame, shape: tuple[int, ...], schedule: LoopNest, body: Body) -> None:
    b, outer, inner = frame.builder, shape[: schedule.split], shape[schedule.split :]
    row = math.prod(inner[1:])
    unit = row if schedule.lanes % row == 0 else 1
    rows, step = math.prod(inner) // unit, schedule.lanes // unit
    counts = [
        ir.ceiling_divide(n, schedule.rows) if i == schedule.across else n
        for i, n in enumerate(outer)
    ]
    with b.tiles(counts, rows, step, frame.share) as (*position, start):
        lane = frame.lanes(schedule.lanes * schedule.rows)
        if schedule.rows > 1:
            last = outer[schedule.across] - schedule.rows
            top = ir.smaller(position[schedule.across] * schedule.rows, last)
            position[schedule.across] = top + lane // schedule.lanes
        along = start * unit + lane % schedule.lanes
        body(Expressions(frame), (*position, *unflatten(along, inner)))
