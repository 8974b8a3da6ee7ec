"""The object file of each of a program's kernels: from the cache, or compiled on any idle core."""

import logging
from collections.abc import Collection, Iterator
from typing import Protocol

from lowlite.codegen.rendering import kernel_object, symbol_of
from lowlite.codegen.workers import Jobs
from lowlite.compiler.schedule.fills import FillSpec
from lowlite.compiler.schedule.specs import Spec
from lowlite.machines.cpus import Cpu

_log = logging.getLogger("lowlite")


class Objects(Protocol):
    """Keeps the object file of each kernel, by its symbol."""

    def get(self, symbol: str, /) -> bytes | None: ...

    def __setitem__(self, symbol: str, content: bytes, /) -> None: ...


class Kernels:
    """Only those that `cache` lacks are compiled."""

    def __init__(self, cpu: Cpu, cache: Objects) -> None:
        self._cpu, self._cache, self._jobs = cpu, cache, Jobs(kernel_object)
        self._symbols: dict[Spec, str] = {}
        self._contents: dict[Spec, bytes] = {}

    def request(self, spec: Spec) -> str:
        """Its symbol. A worker may begin to compile it, while the rest is being scheduled."""
        if (symbol := self._symbols.get(spec)) is None:
            symbol = self._symbols[spec] = symbol_of(spec)
            if content := self._cache.get(symbol):
                self._contents[spec] = content
            else:
                self._jobs.offer((symbol, spec, self._cpu))
        return symbol

    def object_files(self, specs: Collection[Spec]) -> Iterator[bytes]:
        """Of these requested specs. The caller joins the workers when it asks for the first."""
        missing = sorted((x for x in specs if x not in self._contents), key=_effort, reverse=True)
        results = self._jobs.results([(self._symbols[x], x, self._cpu) for x in missing])

        def in_order() -> Iterator[bytes]:
            for done, ((symbol, spec, _), content) in enumerate(results, 1):
                self._contents[spec] = self._cache[symbol] = content
                _log.info("Compiling kernel %d of %d", done, len(missing))
            yield from map(self._contents.__getitem__, specs)

        return in_order()

    def close(self) -> None:
        self._jobs.close()


def _effort(spec: Spec) -> int:
    """Roughly how long its code is."""
    return 0 if isinstance(spec, FillSpec) else len(spec.dataflow.values) * len(spec.nests[0].loops)
