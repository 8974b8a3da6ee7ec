"""A compiled program as plain data, which can be cached and loaded without the compiler."""

from dataclasses import dataclass

import numpy as np

ALIGNMENT = 64  # of every buffer

# int32 ENTRY(void *arena, const void *constants) returns 0, STOPPED, or 1 + a failure's index.
ENTRY = "lowlite_run"
STOPPED = -1  # a loop found the first int32 of the arena set
TEAM_OFFSET = 8  # where the arena holds the address of a team of threads, for code that uses one


@dataclass(frozen=True)
class Slot:
    """A dense array in the arena."""

    offset: int
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class KernelInfo:
    kind: str
    sources: tuple[str, ...]
    multiply_adds: int
    format: str = ""  # of the inputs that its products take


@dataclass(frozen=True)
class Artifact:
    code: bytes  # an image, or for export an object file
    constants: np.ndarray  # uint8; like the arena, aligned to 64 bytes when it runs
    arena_bytes: int
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    states: tuple[Slot, ...]
    failures: tuple[str, ...]
    kernels: tuple[KernelInfo, ...]
    counters: Slot | None = None  # in a profiling build, each kernel's ticks and calls
    # In a guarded build, the offsets and lengths that no code may touch.
    arena_guards: tuple[tuple[int, int], ...] = ()
    constant_guards: tuple[tuple[int, int], ...] = ()
    uses_team: bool = False
