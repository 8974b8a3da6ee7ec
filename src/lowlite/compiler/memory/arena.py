"""Packing allocations into one arena, reusing memory as soon as its value is dead."""

import bisect
from collections.abc import Sequence

from lowlite.compiler.schedule.steps import Allocation, Branch, Check, Kernel, Loop, MemRef, Step
from lowlite.errors import UnsupportedError
from lowlite.ir import round_up
from lowlite.limits import MAX_ARENA_BYTES
from lowlite.runtime.artifact import ALIGNMENT

HEADER_BYTES = ALIGNMENT  # holds the flag that stops a loop
# A dot reads whole groups of inputs, so a run's last group may pass the end. Its weights are zero.
OVERREAD_BYTES = 3


def lay_out_arena(steps: Sequence[Step], permanent: Sequence[MemRef]) -> int:
    """Set each allocation's offset and return the arena's size.

    First fit from the bottom keeps the layers going round the same few cache lines.
    """
    lifetimes = lifetimes_of(steps, permanent)
    live: list[tuple[int, int, float]] = []  # start, end and last use, by address
    size = HEADER_BYTES
    for allocation, (first, last) in sorted(lifetimes.items(), key=lambda item: item[1][0]):
        live = [entry for entry in live if entry[2] >= first]
        needed, offset = round_up(allocation.bytes + OVERREAD_BYTES, ALIGNMENT), HEADER_BYTES
        for start, end, _ in live:
            if offset + needed <= start:
                break
            offset = end
        allocation.offset, size = offset, max(size, offset + needed)
        bisect.insort(live, (offset, offset + needed, last))
    if size > MAX_ARENA_BYTES:
        raise UnsupportedError(
            f"The model needs {size / 2**30:,.0f} GiB for its activations, and the limit is "
            f"{MAX_ARENA_BYTES >> 30} GiB. Check its input shapes."
        )
    return size


def lifetimes_of(
    steps: Sequence[Step], permanent: Sequence[MemRef]
) -> dict[Allocation, tuple[float, float]]:
    """The first and the last use of everything in the arena."""
    lifetimes: dict[Allocation, tuple[float, float]] = {}
    _note_uses(steps, lifetimes, 0)
    return lifetimes | {buffer.allocation: (-1, float("inf")) for buffer in permanent}


def _note_uses(
    steps: Sequence[Step], lifetimes: dict[Allocation, tuple[float, float]], time: int
) -> int:
    def use(*buffers: MemRef) -> None:
        for allocation in (b.allocation for b in buffers if b.allocation.array is None):
            lifetimes[allocation] = (lifetimes.get(allocation, (time,))[0], time)

    for step in steps:
        time += 1
        match step:
            case Kernel():
                use(*step.inputs.values(), *(store.buffer for store in step.stores))
            case Check():
                use(step.condition)
            case Branch():
                use(step.index)
                for arm in step.arms:
                    time = _note_uses(arm, lifetimes, time)
            case Loop():
                start, time = time, _note_uses(step.test, lifetimes, time)
                use(step.condition)
                time = _note_uses(step.body, lifetimes, time)
                # What the loop takes from outside must last through its final trip.
                for allocation, (first, last) in lifetimes.items():
                    if first < start <= last:
                        lifetimes[allocation] = (first, time)
    return time
