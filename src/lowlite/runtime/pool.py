"""Buffers laid end to end, and the test mode that puts protected pages between them."""

import os
from mmap import PAGESIZE

from lowlite import system
from lowlite.errors import InputError

ALIGNMENT = 64  # of every buffer
# A dot reads whole groups of inputs, so a run's last group may pass the end. Its weights are zero.
OVERREAD_BYTES = 3
GUARD_BYTES = 4 * PAGESIZE  # more than one page, to catch an access that is a row too far

Spans = tuple[tuple[int, int], ...]  # offsets and lengths


def guard_mode() -> str:
    """Which side of every buffer touches a protected page: "start", "end" or neither."""
    mode = os.environ.get("LOWLITE_GUARD", "")
    if mode not in ("", "start", "end") or (mode and not system.IS_POSIX):
        raise InputError(f"LOWLITE_GUARD is {mode!r}. It takes start or end, on Linux and macOS.")
    return mode


class Pool:
    """With a `guard` of "start" or "end", that side of each buffer touches protected pages."""

    def __init__(self, guard: str = "", size: int = 0) -> None:
        self.guard, self.size = guard, size
        self.protected: list[tuple[int, int]] = []

    def reserve(self, size: int) -> int:
        """The offset of `size` new bytes."""
        size += OVERREAD_BYTES
        if self.guard and not self.protected:
            self._protect()
        start = self.size
        self.size += size + -size % (PAGESIZE if self.guard else ALIGNMENT)
        offset = self.size - size if self.guard == "end" else start
        if self.guard:
            self._protect()
        return offset

    def _protect(self) -> None:
        self.protected.append((self.size, GUARD_BYTES))
        self.size += GUARD_BYTES
