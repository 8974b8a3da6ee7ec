"""The smallest arena that is easy to find, for a microcontroller.

Inputs, outputs and state lie among the activations, and a layer overwrites what it has read.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from lowlite.compiler.memory.scratch import Lifetimes, lifetimes_of
from lowlite.compiler.schedule.kernel import Kernel
from lowlite.compiler.schedule.memref import Allocation, MemRef
from lowlite.compiler.schedule.specs import Call
from lowlite.compiler.schedule.steps import Schedule, calls_in
from lowlite.compiler.select.bands import BANDED
from lowlite.ir import Trait, round_up

BUFFER_ALIGNMENT = 8
OVERREAD_BYTES = 16  # a kernel may load a whole register where an array ends


@dataclass(frozen=True)
class Arena:
    bytes: int
    peak: tuple[str, ...]  # the model's nodes during which most of it is in use


def lay_out_arena(schedule: Schedule, keeps_inputs: bool) -> Arena:
    """Set the offset of every allocation. The largest go first, each as low as it fits."""
    lifetimes = _lifetimes(schedule, keeps_inputs)
    placed: list[Allocation] = []

    def overlap(x: Allocation, y: Allocation) -> bool:
        return lifetimes[x][0] <= lifetimes[y][1] and lifetimes[y][0] <= lifetimes[x][1]

    for chain in sorted(_chains(schedule, lifetimes), key=lambda chain: -max(map(_size, chain))):
        # Each neighbour rules out a range of offsets.
        ranges = [
            (y.offset - _size(x), y.offset + _size(y))
            for x in chain
            for y in placed
            if overlap(x, y)
        ]
        offset = 0
        for low, high in sorted(ranges):
            offset = high if low < offset < high else offset
        for x in chain:
            x.offset = offset
        placed += chain

    def bytes_in_use(call: Call) -> int:
        used = [lifetimes[x.allocation] for x in call.arguments if x.allocation in lifetimes]
        time = max((first for first, _ in used), default=0)
        live = [x for x, (first, last) in lifetimes.items() if first <= time <= last]
        return sum({x.offset: _size(x) for x in sorted(live, key=_size)}.values())

    peak = max(calls_in(schedule.steps), key=bytes_in_use, default=None)
    size = max((x.offset + _size(x) for x in placed), default=0) + OVERREAD_BYTES
    return Arena(size, peak.kernel.sources if peak else ())


def _size(allocation: Allocation) -> int:
    return int(round_up(allocation.bytes, BUFFER_ALIGNMENT))


def _lifetimes(schedule: Schedule, keeps_inputs: bool) -> Lifetimes:
    lifetimes = lifetimes_of(schedule.steps, bound=())
    for x in (x.allocation for x in schedule.outputs):
        lifetimes[x] = lifetimes.get(x, (0, 0))[0], math.inf
    for x in (x.allocation for x in schedule.inputs):
        lifetimes[x] = 0, math.inf if keeps_inputs else lifetimes.get(x, (0, 0))[1]
    return lifetimes | {x.allocation: (0, math.inf) for x in schedule.states}


def _chains(schedule: Schedule, lifetimes: Lifetimes) -> list[list[Allocation]]:
    """Allocations that start at one address, since each is written over the one before."""
    chains = {x: [x] for x in lifetimes}  # by their last allocation
    for kernel in _banded_kernels(schedule):
        target = kernel.stores[0].buffer
        if not _is_whole(target):
            continue
        born = lifetimes[target.allocation][0]
        for source in (x.allocation for x in _overwritable(kernel) if _is_whole(x)):
            if source in chains and lifetimes[source][1] == born:
                chains[target.allocation] += chains.pop(source)
                break
    return list(chains.values())


def _banded_kernels(schedule: Schedule) -> Iterator[Kernel]:
    for step in schedule.steps:
        if isinstance(step, Call) and step.kernel.anchor and step.kernel.anchor.primitive in BANDED:
            yield step.kernel


def _is_whole(buffer: MemRef) -> bool:
    size = math.prod(buffer.shape) * buffer.dtype.itemsize
    return buffer.is_dense and size == buffer.allocation.bytes


def _overwritable(kernel: Kernel) -> Iterator[MemRef]:
    """The inputs that a banded kernel has always finished with by the time it stores there."""
    anchor, target = kernel.anchor, kernel.stores[0].buffer
    assert anchor is not None
    if not all(
        x is anchor or x.has(Trait.ELEMENTWISE) or x.primitive == "reshape" for x in kernel.nodes
    ):
        return
    image = anchor.operands[0]
    image = image if image in kernel.inputs else image.node.operands[0]
    allocations = [x.allocation for x in kernel.inputs.values()]
    for x, buffer in kernel.inputs.items():
        readers = [node for node in kernel.nodes if x in node.operands]
        if allocations.count(buffer.allocation) > 1:
            continue
        if x is image:
            if readers == [anchor] and anchor["tile"].may_overwrite_input(target.dtype.itemsize):
                yield buffer
        elif (buffer.dtype, buffer.shape) == (target.dtype, target.shape):  # as in a residual ADD
            yield buffer
