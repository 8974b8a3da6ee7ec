"""A small arena, for a microcontroller.

Inputs, outputs and state lie among the activations, and a layer overwrites what it has read.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lowlite.compiler.memory.scratch import Lifetimes, lifetimes_of
from lowlite.compiler.schedule.fusion import beneath_reshape
from lowlite.compiler.schedule.kernel import Kernel
from lowlite.compiler.schedule.memref import Allocation, MemRef
from lowlite.compiler.schedule.specs import Call
from lowlite.compiler.schedule.steps import Schedule, calls_in
from lowlite.compiler.select.bands import BANDED
from lowlite.ir import Node, Trait, Value, round_up

BUFFER_ALIGNMENT = 8
OVERREAD_BYTES = 16  # a kernel may load a whole register where an array ends
SHORT_LEAD = 1 / 8  # of the result
MOST_TRIALS = 16

Offsets = dict[Allocation, int]


@dataclass(frozen=True)
class Arena:
    bytes: int
    peak: tuple[str, ...]  # the model's nodes during which most of it is in use


class Overlap(NamedTuple):
    """A layer may write its `target` from `lead` bytes before its `source` on."""

    source: Allocation
    target: Allocation
    lead: int


def lay_out_arena(schedule: Schedule, keeps_inputs: bool) -> Arena:
    """Set the offset of every allocation."""
    lifetimes = _lifetimes(schedule, keeps_inputs)
    overlaps = sorted(_overlaps(schedule, lifetimes), key=_both, reverse=True)
    # Leads add up along a chain, so an overlap can also cost memory. Those with a long lead are
    # tried in turn. One that gains nothing stays, as another layer may be just as large.
    chosen = [x for x in overlaps if x.lead <= SHORT_LEAD * x.target.bytes]
    best = _placed(lifetimes, chosen)
    for overlap in [x for x in overlaps if x not in chosen][:MOST_TRIALS]:
        if _end(trial := _placed(lifetimes, [*chosen, overlap])) <= _end(best):
            best, chosen = trial, [*chosen, overlap]
    best = min(best, _placed(lifetimes, []), key=_end)
    for allocation, offset in best.items():
        allocation.offset = offset
    peak = max(calls_in(schedule.steps), key=lambda x: _in_use(x, lifetimes), default=None)
    return Arena(_end(best) + OVERREAD_BYTES, peak.kernel.sources if peak else ())


def _size(allocation: Allocation) -> int:
    return int(round_up(allocation.bytes, BUFFER_ALIGNMENT))


def _both(overlap: Overlap) -> int:
    return overlap.source.bytes + overlap.target.bytes


def _end(offsets: Offsets) -> int:
    return max((offset + _size(x) for x, offset in offsets.items()), default=0)


def _lifetimes(schedule: Schedule, keeps_inputs: bool) -> Lifetimes:
    lifetimes = lifetimes_of(schedule.steps, bound=(), given=schedule.inputs)
    for x in (x.allocation for x in schedule.outputs):
        lifetimes[x] = lifetimes.get(x, (0, 0))[0], math.inf
    lasting = [*schedule.states, *(schedule.inputs if keeps_inputs else ())]
    return lifetimes | {x.allocation: (0, math.inf) for x in lasting}


def _in_use(call: Call, lifetimes: Lifetimes) -> int:
    """How many bytes are live during a call, once they have their offsets."""
    used = [lifetimes[x.allocation] for x in call.arguments if x.allocation in lifetimes]
    time = max((first for first, _ in used), default=0)
    live = [x for x, (first, last) in lifetimes.items() if first <= time <= last]
    total = end = 0
    for x in sorted(live, key=lambda x: x.offset):
        total += max(x.offset + x.bytes - max(x.offset, end), 0)
        end = max(end, x.offset + x.bytes)
    return total


def _placed(lifetimes: Lifetimes, overlaps: Sequence[Overlap]) -> Offsets:
    """The longest chains go first, each as low as it fits."""
    placed: Offsets = {}
    for chain in sorted(_chains(lifetimes, overlaps), key=_end, reverse=True):
        # Each neighbour in time rules out a range of starts.
        ranges = [
            (taken - own - _size(x), taken - own + _size(y))
            for x, own in chain.items()
            for y, taken in placed.items()
            if lifetimes[x][0] <= lifetimes[y][1] and lifetimes[y][0] <= lifetimes[x][1]
        ]
        start = 0
        for low, high in sorted(ranges):
            start = high if low < start < high else start
        placed |= {x: start + own for x, own in chain.items()}
    return placed


def _chains(lifetimes: Lifetimes, overlaps: Sequence[Overlap]) -> list[Offsets]:
    """Allocations that are placed together, since each is written over the one before."""
    chains = {x: {x: 0} for x in lifetimes}  # by their last allocation, which is their lowest
    for source, target, lead in sorted(overlaps, key=lambda x: lifetimes[x.target][0]):
        chains[target] |= {x: offset + lead for x, offset in chains.pop(source).items()}
    return list(chains.values())


def _overlaps(schedule: Schedule, lifetimes: Lifetimes) -> Iterator[Overlap]:
    """One at most for each layer, with an input that no later step reads."""
    for kernel in (step.kernel for step in schedule.steps if isinstance(step, Call)):
        anchor, target = kernel.anchor, kernel.stores[0].buffer
        if anchor is None or anchor.primitive not in BANDED or not _is_whole(target):
            continue
        now = lifetimes[target.allocation][0]
        options = [
            Overlap(x.allocation, target.allocation, int(round_up(lead, BUFFER_ALIGNMENT)))
            for x, lead in _leads(kernel, anchor)
            if x.allocation.array is None and lifetimes[x.allocation][1] == now and _is_whole(x)
        ]
        yield from sorted(options, key=lambda x: x.lead)[:1]


def _is_whole(buffer: MemRef) -> bool:
    size = math.prod(buffer.shape) * buffer.dtype.itemsize
    return buffer.is_dense and size == buffer.allocation.bytes


def _leads(kernel: Kernel, anchor: Node) -> Iterator[tuple[MemRef, int]]:
    """The inputs that a banded kernel reads in order, and how far its stores may run ahead."""
    others = [node for node in kernel.nodes if node is not anchor]
    if not all(node.has(Trait.ELEMENTWISE) or node.primitive == "reshape" for node in others):
        return

    def has_one_reader(x: Value) -> bool:
        return sum(x in node.operands for node in kernel.nodes) == 1

    image, target = anchor.operands[0], kernel.stores[0].buffer
    allocations = [x.allocation for x in kernel.inputs.values()]
    for x, buffer in kernel.inputs.items():
        if allocations.count(buffer.allocation) > 1:
            continue
        if x in (image, beneath_reshape(image)):
            if has_one_reader(x) and has_one_reader(image):
                yield buffer, anchor["tile"].lead(target.dtype.itemsize)
        elif (buffer.dtype, buffer.shape) == (target.dtype, target.shape):  # as in a residual ADD
            yield buffer, 0
