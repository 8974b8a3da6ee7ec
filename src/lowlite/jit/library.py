"""Where segments and their code are kept: the recent ones in memory, and the rest on disk."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Generic, TypeVar

from lowlite.jit.cache import IN_MEMORY, DiskCache, cached, digest, host_stamp
from lowlite.jit.segments import Action, InPython, Native, Ready, Segment, Step, View
from lowlite.jit.source import Source
from lowlite.runtime.artifact import Artifact, KernelInfo, Slot
from lowlite.runtime.executable import Executable
from lowlite.runtime.memory import guard_mode
from lowlite.runtime.threads import Team, usable_threads

if TYPE_CHECKING:
    from lowlite import ir

MAX_CODE_BYTES = 2**28  # with weights and arenas
MAX_SEGMENT_BYTES = 2**26

_Item = TypeVar("_Item")


class _Recent(Generic[_Item]):
    """The items used last, up to a total size. The very last always stays."""

    def __init__(self, limit: int) -> None:
        self._items: OrderedDict[str, tuple[_Item, int]] = OrderedDict()
        self._room = limit

    def get(self, key: str) -> _Item | None:
        if key not in self._items:
            return None
        self._items.move_to_end(key)
        return self._items[key][0]

    def add(self, key: str, item: _Item, size: int) -> _Item:
        if key in self._items:
            self._room += self._items.pop(key)[1]
        while self._items and self._room < size:
            self._room += self._items.popitem(last=False)[1][1]
        self._items[key] = item, size
        self._room -= size
        return item


def _build_team() -> tuple[bytes, bytes]:
    from lowlite.codegen.build import build_team
    from lowlite.codegen.llvm.host import host_target

    return build_team(host_target())


class Library:
    """Each interpreter has its own, since loaded code comes with an arena."""

    is_profiled = False
    has_loops = False  # of the model's own, which might never end

    def __init__(self, source: Source, exact: bool, threads: int | None = None) -> None:
        self.source, self.exact, self.threads = source, exact, threads
        records = [Artifact, Slot, KernelInfo, Segment, Step, Native, View]
        self.cache = DiskCache(records) if source.is_on_disk else IN_MEMORY
        self._guard, size = guard_mode(), usable_threads(threads)
        self._team = Team(size, cached("team", _build_team)) if size > 1 else None
        options = exact, self.is_profiled, size > 1, self._guard
        self._salt = digest(host_stamp(), source.digest, options)
        self._segments: _Recent[Segment] = _Recent(MAX_SEGMENT_BYTES)
        self._code: _Recent[Executable] = _Recent(MAX_CODE_BYTES)

    def key(self, *parts: object) -> str:
        return digest(self._salt, *parts)

    def find(self, key: str) -> Ready | None:
        """The segment, if it and all of its code are still there."""
        if segment := self._segments.get(key):
            return self._ready(segment, {})
        if stored := self.cache.read(key):
            self._remember(key, stored)
            return self._ready(stored, {})
        return None

    def add(self, key: str, segment: Segment, programs: Mapping[str, ir.Program]) -> Ready:
        """`programs` holds the source of the segment's code, for any that has to be compiled."""
        ready = self._ready(segment, programs)
        assert ready
        self._remember(key, segment)
        if segment.is_plain_data:
            self.cache.write(key, segment)
        return ready

    def _remember(self, key: str, segment: Segment) -> None:
        arrays = sum(array.nbytes for array in segment.defaults.values())
        self._segments.add(key, segment, 2**12 + 2**7 * len(segment.shapes) + arrays)

    def _ready(self, segment: Segment, programs: Mapping[str, ir.Program]) -> Ready | None:
        actions: list[Action] = []
        for step in segment.steps:
            if isinstance(step.work, View):
                actions.append(step.work)
            elif isinstance(step.work, InPython):
                actions.append(self.host_action(step.work))
            elif executable := self._executable(step.work.key, programs.get(step.work.key)):
                actions.append(executable)
            else:
                return None
        return Ready(segment, actions)

    def _executable(self, key: str, program: ir.Program | None) -> Executable | None:
        if executable := self._code.get(key):
            return executable
        artifact = self.cache.read(key)
        if artifact is None:
            if program is None:
                return None
            from lowlite.codegen.build import build
            from lowlite.codegen.llvm.host import host_target

            options = self.is_profiled, self._team is not None, self._guard, not self.exact
            artifact = build(program, host_target(), *options)
            self.cache.write(key, artifact)
        executable = self.load(artifact)
        # Loaded code takes whole pages, however small it is.
        return self._code.add(key, executable, 2**18 + executable.size)

    def load(self, artifact: Artifact) -> Executable:
        executable = Executable(artifact, self._team)
        if self.has_loops:
            from lowlite.runtime.interrupts import interruptible

            executable.enter = interruptible(executable.enter, executable.stop_flag)
        return executable

    def host_action(self, host: InPython) -> Action:
        return host.action
