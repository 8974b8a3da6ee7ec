"""A compiled program as plain data, which can be cached and loaded without the compiler.

Its entry is `int32 run(uint64 *table)`, which returns 0, STOPPED, or 1 + a failure's index. The
code owns no memory. The table holds the four fields below, and then the address of each input,
each output, each state and each pack of weights.
"""

from typing import NamedTuple

from lowlite.runtime.pool import Spans

ENTRY = "lowlite_run"
STOPPED = -1  # a loop found the stop flag set

FIELD_BYTES = 8
STOP_FLAG, TEAM, SCRATCH, COUNTERS, FIRST_BINDING = range(5)


class Slot(NamedTuple):
    """A dense array that the code is bound to."""

    dtype: str
    shape: tuple[int, ...]


class KernelInfo(NamedTuple):
    kind: str
    sources: tuple[str, ...]
    multiply_adds: int
    format: str = ""  # of the inputs that its products take


class Artifact(NamedTuple):
    image: bytes
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    states: tuple[Slot, ...]
    packs: tuple[str, ...]  # by their keys
    scratch_bytes: int
    thread_bytes: int  # that must follow those, for each thread but the first
    scratch_guards: Spans
    failures: tuple[str, ...]
    kernels: tuple[KernelInfo, ...]  # in a profiling build, which counts their ticks and calls
    uses_team: bool
