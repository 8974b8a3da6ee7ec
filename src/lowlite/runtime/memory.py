"""Memory straight from the system: arenas, and their guard pages."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from lowlite import system
from lowlite.errors import InputError, UnsupportedError
from lowlite.runtime.artifact import ALIGNMENT
from lowlite.system.pages import blank_pages, protect_pages


def guard_mode() -> str:
    """Which side of every buffer touches a protected page: "start", "end" or neither."""
    mode = os.environ.get("LOWLITE_GUARD", "")
    if mode not in ("", "start", "end") or (mode and not system.IS_POSIX):
        raise InputError(f"LOWLITE_GUARD is {mode!r}. It takes start or end, on Linux and macOS.")
    return mode


def aligned_zeros(size: int, guards: Sequence[tuple[int, int]] = ()) -> np.ndarray:
    """Touching one of the `guards`, each an offset and a length, ends the process."""
    if not guards:
        memory = np.zeros(size + ALIGNMENT, np.uint8)
        return memory[-memory.ctypes.data % ALIGNMENT :][:size]
    memory = np.frombuffer(blank_pages(size), np.uint8)
    for offset, length in guards:
        if not protect_pages(memory.ctypes.data + offset, length):
            raise UnsupportedError("The system allows no more guard pages. Unset LOWLITE_GUARD.")
    return memory


def aligned(content: np.ndarray, guards: Sequence[tuple[int, int]]) -> np.ndarray:
    """The same bytes, copied only if they have to be."""
    if not guards and not content.ctypes.data % ALIGNMENT:
        return content
    memory, start = aligned_zeros(content.size, guards), 0
    for offset, length in (*guards, (content.size, 0)):
        memory[start:offset], start = content[start:offset], offset + length
    return memory


@contextmanager
def reporting_shortage() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise UnsupportedError("The model needs more memory than is free.") from None
