"""Where a run's time goes."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from lowlite.jit.segments import InPython
from lowlite.runtime.instance import Instance


@dataclass(frozen=True)
class ProfileRow:
    kind: str
    sources: tuple[str, ...]  # the operators whose work it does
    seconds: float  # in one run
    multiply_adds: int
    native: bool
    format: str = ""  # its entry in `measured_limits`


class Timer:
    def __init__(self) -> None:
        self._seconds: dict[Instance | InPython, float] = defaultdict(float)

    def timed(self, function: Callable[..., Any], owner: Instance | InPython) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments)
            self._seconds[owner] += time.perf_counter() - start
            return result

        return timed

    def restart(self) -> None:
        for owner in self._seconds:
            if isinstance(owner, Instance):
                owner.counters[...] = 0
        self._seconds.clear()

    def rows(self, runs: int) -> Iterator[ProfileRow]:
        for owner, total in self._seconds.items():
            if isinstance(owner, InPython):
                yield ProfileRow("python", owner.sources, total / runs, 0, native=False)
                continue
            # Ticks have no known length, so they only share out the time that the clock saw.
            tick = total / runs / max(int(owner.counters[:, 0].sum()), 1)
            kernels = owner.code.artifact.kernels
            for kernel, (ticks, calls) in zip(kernels, owner.counters.tolist(), strict=True):
                kind, work = kernel.kind, kernel.multiply_adds * calls // runs
                yield ProfileRow(kind, kernel.sources, ticks * tick, work, True, kernel.format)
