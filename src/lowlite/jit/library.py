"""The segments of one graph that were used lately, with their code ready to run."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping
from typing import TYPE_CHECKING

from lowlite.jit.cache import least_recently_used
from lowlite.jit.loader import Loader
from lowlite.jit.segments import Action, InPython, Ready, Segment, View
from lowlite.runtime.instance import Code, Instance, Scratch
from lowlite.system.forks import delaying_forks

if TYPE_CHECKING:
    from lowlite import ir

MAX_INSTANCE_BYTES = 2**28  # of code, inputs and outputs; weights and scratch memory are shared
MAX_SEGMENT_BYTES = 2**26
LEAST_KEPT = 4  # however large they are, so that alternating shapes load nothing again


def _size_of_segment(segment: Segment) -> int:
    arrays = sum(array.nbytes for array in segment.defaults.values())
    return min(2**12 + 2**7 * len(segment.shapes) + arrays, MAX_SEGMENT_BYTES // LEAST_KEPT)


def _size_of_instance(instance: Instance) -> int:
    """Loaded code takes a mapping of its own, however small it is."""
    return min(2**18 + instance.size, MAX_INSTANCE_BYTES // LEAST_KEPT)


class Library:
    """Its instances share their scratch memory, so they must take turns."""

    def __init__(self, loader: Loader, may_never_end: bool = False) -> None:
        self._may_never_end = may_never_end
        self.loader, self.key, self._scratch = loader, loader.key, Scratch()
        # The first two are bounded from their first entry on. A file bounds the third.
        self._segments: MutableMapping[str, Segment] = {}
        self._instances: MutableMapping[str, Instance] = {}
        self._precompiled: dict[Code, Instance] = {}

    def find(self, key: str) -> Ready | None:
        """The segment, if it and all of its code are still there."""
        if key not in self._segments and (stored := self.loader.cache.read(key)):
            self._keep(key, stored)
        segment = self._segments.get(key)
        return self._ready(segment, {}) if segment else None

    def add(self, key: str, segment: Segment, programs: Mapping[str, ir.Program]) -> Ready:
        """`programs` holds the source of the segment's code, for any that has to be compiled."""
        ready = self._ready(segment, programs)
        assert ready
        self._keep(key, segment)
        if segment.is_plain_data:
            self.loader.cache.write(key, segment)
        return ready

    def precompiled(self, segment: Segment, code: Code) -> Ready:
        """A whole segment from a compiled file."""
        if code not in self._precompiled:
            self._precompiled[code] = self._instance_of(code)
        return Ready(segment, [self._precompiled[code]])

    def _keep(self, key: str, segment: Segment) -> None:
        self._segments = self._segments or least_recently_used(MAX_SEGMENT_BYTES, _size_of_segment)
        self._segments[key] = segment

    def _ready(self, segment: Segment, programs: Mapping[str, ir.Program]) -> Ready | None:
        actions: list[Action] = []
        for work in (step.work for step in segment.steps):
            if isinstance(work, View):
                actions.append(work.__call__)
            elif isinstance(work, InPython):
                timer = self.loader.timer
                actions.append(timer.timed(work.action, work) if timer else work.action)
            elif instance := self.instance(work.key, programs.get(work.key)):
                actions.append(instance)
            else:
                return None
        return Ready(segment, actions)

    def instance(self, key: str, program: ir.Program | None = None) -> Instance | None:
        """Of the code with this key, which is compiled from `program` if the cache lacks it."""
        if instance := self._instances.get(key):
            return instance
        loader = self.loader
        if (code := loader.find(key)) is None:
            if program is None:
                return None
            code = loader.compile(key, program)
        if not self._instances:
            self._instances = least_recently_used(MAX_INSTANCE_BYTES, _size_of_instance)
        instance = self._instances[key] = self._instance_of(code)
        return instance

    def _instance_of(self, code: Code) -> Instance:
        loader = self.loader
        instance = Instance(code, self._scratch, loader.team, loader.guard)
        if self._may_never_end:
            with delaying_forks():
                from lowlite.runtime.interrupts import interruptible

            instance.enter = interruptible(instance.enter, instance.stop_flag)
        if loader.timer:
            instance.enter = loader.timer.timed(instance.enter, instance)
        return instance
