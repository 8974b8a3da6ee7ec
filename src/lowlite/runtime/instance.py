"""Running compiled code: what is shared, and what belongs to one caller."""

import ctypes
import weakref
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from lowlite.errors import ExecutionError
from lowlite.runtime import artifact as table
from lowlite.runtime.artifact import Artifact, Slot
from lowlite.runtime.image import Image
from lowlite.runtime.memory import aligned_zeros, bindable_zeros, dtype_named
from lowlite.runtime.pacing import Pacer
from lowlite.runtime.threads import Team
from lowlite.runtime.weights import Pack


class Code:
    """A program, loaded with its weights. It never changes, so any thread may run it."""

    def __init__(self, artifact: Artifact, packs: Sequence[Pack]) -> None:
        self.artifact, self.packs, self.image = artifact, packs, Image(artifact.image)


class Scratch:
    """Memory for activations. Instances that take turns share it, and it grows to the largest."""

    def __init__(self) -> None:
        self.memory = aligned_zeros(0)
        self._users = weakref.WeakSet[Instance]()

    def admit(self, user: "Instance", threads: int) -> None:
        artifact = user.code.artifact
        size = artifact.scratch_bytes + (threads - 1) * artifact.thread_bytes
        self._users.add(user)
        if size > self.memory.size:
            self.memory = aligned_zeros(size, artifact.scratch_guards)
            for each in self._users:
                each.table[table.SCRATCH] = self.memory.ctypes.data
        user.table[table.SCRATCH] = self.memory.ctypes.data


class Instance:
    """Code that is bound to memory. `enter()` runs it, and gives the status."""

    def __init__(
        self, code: Code, scratch: Scratch, team: Team | None = None, guard: str = ""
    ) -> None:
        def zeros(slot: Slot) -> np.ndarray:
            return bindable_zeros(dtype_named(slot.dtype), slot.shape, guard)

        self.code, artifact = code, code.artifact
        self.inputs, self.outputs = [*map(zeros, artifact.inputs)], [*map(zeros, artifact.outputs)]
        self.counters = np.zeros((len(artifact.kernels), 2), np.uint64)  # ticks and calls
        ends = [array.ctypes.data for array in (*self.inputs, *self.outputs)]
        packs = [pack.content.ctypes.data for pack in code.packs]
        unbound = [0] * len(artifact.states)
        self.table = np.array([0] * table.FIRST_BINDING + ends + unbound + packs, np.uint64)
        self.table[table.COUNTERS] = self.counters.ctypes.data
        self.stop_flag = self.table[table.STOP_FLAG :][:1]
        # Guard pages lie at other offsets for each program.
        self.scratch = Scratch() if artifact.scratch_guards else scratch
        self.scratch.admit(self, team.size if team else 1)

        # With no declared argument types, ctypes passes what `byref` made without converting it.
        entry = ctypes.CFUNCTYPE(ctypes.c_int32)(code.image.entry)
        address = ctypes.byref(ctypes.c_char.from_buffer(self.table.data))
        self.enter: Callable[[], int] = partial(entry, address)
        if team and artifact.uses_team:
            field = self.table[table.TEAM :][:1]
            field.fill(team.address(is_alone=False))
            self.enter = Pacer(self.enter, lambda alone: field.fill(team.address(alone)))

    def bind_states(self, arrays: Sequence[np.ndarray]) -> None:
        """Arrays from `bindable_zeros`, which the caller keeps and each run updates in place."""
        first = table.FIRST_BINDING + len(self.inputs) + len(self.outputs)
        self.table[first : first + len(arrays)] = [array.ctypes.data for array in arrays]

    @property
    def size(self) -> int:
        """In bytes, without what it shares."""
        return len(self.code.artifact.image) + sum(x.nbytes for x in self.inputs + self.outputs)

    def failure(self, status: int) -> ExecutionError:
        return ExecutionError(self.code.artifact.failures[status - 1])

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        for slot, array in zip(self.inputs, arrays, strict=True):
            slot[...] = array
        if status := self.enter():
            raise self.failure(status)
        return [slot.copy() for slot in self.outputs]
