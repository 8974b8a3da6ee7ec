"""Where code finds what it does not own: inputs, outputs, state and weights."""

from collections.abc import Iterator

from lowlite.compiler.schedule.memref import Allocation
from lowlite.compiler.schedule.steps import Schedule, buffers_of, steps_in
from lowlite.runtime.artifact import FIRST_BINDING
from lowlite.runtime.weights import NEW_PACK, Packer


def bind(
    schedule: Schedule, packer: Packer
) -> tuple[dict[Allocation, tuple[int, int]], tuple[str, ...]]:
    """Each allocation's field in the table and offset from there, and the keys of the packs."""
    bound = [*schedule.inputs, *schedule.outputs, *schedule.states]
    addresses = {x.allocation: (field, 0) for field, x in enumerate(bound, FIRST_BINDING)}
    fields: dict[str, int] = {}
    for allocation in dict.fromkeys(_allocations(schedule)):
        if allocation.array is not None:
            pack, offset = packer.place(allocation.array)
            field = fields.setdefault(pack, FIRST_BINDING + len(bound) + len(fields))
            addresses[allocation] = field, offset
    return addresses, tuple(packer.key if pack == NEW_PACK else pack for pack in fields)


def _allocations(schedule: Schedule) -> Iterator[Allocation]:
    return (x.allocation for step in steps_in(schedule.steps) for x in buffers_of(step))
