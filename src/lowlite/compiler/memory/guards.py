"""Allocations laid end to end, and the test mode that puts protected pages between them."""

from dataclasses import dataclass, field
from mmap import PAGESIZE

from lowlite.compiler.memory.arena import ALIGNMENT, OVERREAD_BYTES, lifetimes_of
from lowlite.compiler.schedule.steps import Schedule
from lowlite.ir import round_up

GUARD_BYTES = 4 * PAGESIZE  # more than one page, to catch an access that is a row too far


@dataclass
class Pool:
    """With a `guard` of "start" or "end", that side of each allocation touches protected pages."""

    guard: str = ""
    size: int = 0
    protected: list[tuple[int, int]] = field(default_factory=list)  # offsets and lengths

    def reserve(self, size: int) -> int:
        """The offset of `size` new bytes."""
        size += OVERREAD_BYTES
        if self.guard and not self.protected:
            self._protect()
        start = self.size
        self.size += round_up(size, PAGESIZE if self.guard else ALIGNMENT)
        offset = self.size - size if self.guard == "end" else start
        if self.guard:
            self._protect()
        return offset

    def _protect(self) -> None:
        start = round_up(self.size, PAGESIZE)
        self.protected.append((start, GUARD_BYTES))
        self.size = start + GUARD_BYTES


def arena_of(plan: Schedule, guard: str) -> Pool:
    """With a guard, every allocation moves to pages of its own."""
    if not guard:
        return Pool(size=plan.arena_bytes)
    arena = Pool(guard, PAGESIZE)  # after the header
    for allocation in lifetimes_of(plan.steps, [*plan.inputs, *plan.outputs, *plan.states]):
        allocation.offset = arena.reserve(allocation.bytes)
    return arena
