"""Packing allocations into the scratch memory, reusing memory as soon as its value is dead."""

import bisect
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from lowlite.compiler.schedule.chains import Chain
from lowlite.compiler.schedule.memref import Allocation, MemRef
from lowlite.compiler.schedule.steps import (
    Branch,
    Schedule,
    Step,
    Undoable,
    While,
    buffers_of,
    chains_in,
)
from lowlite.errors import UnsupportedError
from lowlite.ir import round_up
from lowlite.limits import MAX_ARENA_BYTES
from lowlite.runtime.pool import ALIGNMENT, OVERREAD_BYTES, Pool, Spans

Lifetimes = dict[Allocation, tuple[float, float]]  # the first use and the last


def lay_out_scratch(steps: Sequence[Step], bound: Sequence[MemRef]) -> tuple[int, int]:
    """Set each allocation's offset. Returns the size of the whole, and of its line buffers.

    First fit from the bottom keeps the layers going round the same few cache lines.
    """
    lifetimes = lifetimes_of(steps, bound)
    live: list[tuple[int, int, float]] = []  # start, end and last use, by address
    size = 0
    for allocation, (first, last) in sorted(lifetimes.items(), key=lambda item: item[1][0]):
        live = [entry for entry in live if entry[2] >= first]
        needed, offset = round_up(allocation.bytes + OVERREAD_BYTES, ALIGNMENT), 0
        for start, end, _ in live:
            if offset + needed <= start:
                break
            offset = end
        allocation.offset, size = offset, max(size, offset + needed)
        bisect.insort(live, (offset, offset + needed, last))
    if (total := size + sum(x.allocation.bytes for x in bound)) > MAX_ARENA_BYTES:
        raise UnsupportedError(
            f"The model needs {total / 2**30:,.0f} GiB for its activations, and the limit is "
            f"{MAX_ARENA_BYTES >> 30} GiB. Check its input shapes."
        )
    # Nothing else lies among the line buffers, so that they stay in their own thread's cache.
    ends = [_reserve(Pool(size=size), _line_buffers(chain)) for chain in chains_in(steps)]
    end = max(ends, default=size)
    return end, end - size


def with_guards(schedule: Schedule, guard: str) -> tuple[Schedule, Spans]:
    """With a guard, every allocation moves to pages of its own, between the protected spans."""
    if not guard:
        return schedule, ()
    pool, bound = Pool(guard), [*schedule.inputs, *schedule.outputs, *schedule.states]
    shared = _reserve(pool, lifetimes_of(schedule.steps, bound))
    end = _reserve(pool, (x for chain in chains_in(schedule.steps) for x in _line_buffers(chain)))
    return replace(schedule, scratch_bytes=end, thread_bytes=end - shared), tuple(pool.protected)


def _reserve(pool: Pool, allocations: Iterable[Allocation]) -> int:
    """Lays them end to end, and gives the pool's size."""
    for allocation in allocations:
        allocation.offset = pool.reserve(allocation.bytes)
    return pool.size


def _line_buffers(chain: Chain) -> list[Allocation]:
    return [x.memory for x in chain.buffers.values()]


def lifetimes_of(
    steps: Sequence[Step], bound: Sequence[MemRef], given: Sequence[MemRef] = ()
) -> Lifetimes:
    """Of all but the `bound` buffers. The `given` ones are written before the first step."""
    lifetimes: Lifetimes = {x.allocation: (0, 0) for x in given}
    _note_uses(steps, lifetimes, 0)
    for buffer in bound:
        lifetimes.pop(buffer.allocation, None)
    return lifetimes


def _note_uses(steps: Sequence[Step], lifetimes: Lifetimes, time: int) -> int:
    def use(step: Step, until: float = 0) -> None:
        for allocation in (x.allocation for x in buffers_of(step) if x.allocation.array is None):
            first, last = lifetimes.get(allocation, (time, time))
            lifetimes[allocation] = (first, max(last, time, until))

    for step in steps:
        time += 1
        if not isinstance(step, While):
            use(step)
        match step:
            case Undoable():
                use(step.save)
                use(step.restore, until=math.inf)
            case Branch():
                for arm in step.arms:
                    time = _note_uses(arm, lifetimes, time)
            case While():
                start, time = time, _note_uses(step.test, lifetimes, time)
                use(step)
                time = _note_uses(step.body, lifetimes, time)
                # What the loop takes from outside must last through its final trip.
                for allocation, (first, last) in lifetimes.items():
                    if first < start <= last:
                        lifetimes[allocation] = (first, max(last, time))
    return time
