"""Where a run's time goes."""

import ctypes
import time
import timeit
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lowlite.api.compile import Function
from lowlite.jit.library import Library
from lowlite.jit.segments import Action, InPython
from lowlite.jit.source import Source
from lowlite.model import ModelSource
from lowlite.runtime.artifact import Artifact
from lowlite.runtime.executable import Executable
from lowlite.runtime.image import Image


@dataclass(frozen=True)
class ProfileRow:
    kind: str
    sources: tuple[str, ...]  # the operators whose work it does
    seconds: float  # in one run
    multiply_adds: int
    native: bool
    format: str = ""  # its entry in `measured_limits`


def profile(
    model: ModelSource, inputs: Sequence[np.ndarray], exact: bool = False, seconds: float = 1.0
) -> list[ProfileRow]:
    """A row for each kernel and each step in Python, averaged over `seconds` of runs."""
    library = _TimedLibrary(Source(model), exact)
    function = Function(library)
    for _ in range(2):  # the second is the first to find state, and may be traced again
        function(*inputs)
    library.restart()
    runs, deadline = 0, time.perf_counter() + seconds
    while not runs or time.perf_counter() < deadline:
        function(*inputs)
        runs += 1
    return list(library.rows(runs))


def measured_limits() -> dict[str, float]:
    """Multiply-adds a second of one core's bare dot instructions, by the type that they take."""
    from lowlite.codegen.llvm.host import host_target
    from lowlite.codegen.peak import build_peak_loops

    target, limits = host_target(), {}
    for name, (code, multiply_adds) in build_peak_loops(target).items():
        loaded, memory = Image(code), np.zeros(2**12, np.uint8)
        loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(loaded.entry)
        seconds = timeit.repeat(partial(loop, memory.ctypes.data), number=1, repeat=40)
        limits[name] = multiply_adds / min(seconds)
    return limits


class _TimedLibrary(Library):
    is_profiled = True

    def __init__(self, source: Source, exact: bool) -> None:
        super().__init__(source, exact)
        self._seconds: dict[Executable | InPython, float] = defaultdict(float)

    def load(self, artifact: Artifact) -> Executable:
        executable = super().load(artifact)
        executable.enter = self._timed(executable.enter, executable)
        return executable

    def host_action(self, host: InPython) -> Action:
        return self._timed(host.action, host)

    def _timed(
        self, function: Callable[..., Any], owner: Executable | InPython
    ) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments)
            self._seconds[owner] += time.perf_counter() - start
            return result

        return timed

    def restart(self) -> None:
        for owner in self._seconds:
            if isinstance(owner, Executable):
                owner.counters[...] = 0
        self._seconds.clear()

    def rows(self, runs: int) -> Iterator[ProfileRow]:
        for owner, total in self._seconds.items():
            if isinstance(owner, InPython):
                yield ProfileRow("python", owner.sources, total / runs, 0, native=False)
                continue
            # Ticks have no known length, so they only share out the time that the clock saw.
            tick = total / runs / max(int(owner.counters[:, 0].sum()), 1)
            for kernel, (ticks, calls) in zip(owner.kernels, owner.counters.tolist(), strict=False):
                kind, work = kernel.kind, kernel.multiply_adds * calls // runs
                yield ProfileRow(kind, kernel.sources, ticks * tick, work, True, kernel.format)
