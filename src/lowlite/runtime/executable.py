"""Generated code, loaded, with the memory that it runs in."""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from lowlite.errors import ExecutionError
from lowlite.model.elements import dtype_of
from lowlite.runtime.artifact import TEAM_OFFSET, Artifact, Slot
from lowlite.runtime.image import Image
from lowlite.runtime.memory import aligned, aligned_zeros
from lowlite.runtime.pacing import Pacer
from lowlite.runtime.threads import Team


class Executable:
    """`inputs`, `outputs` and `states` are views of the arena. `enter()` gives a run's status."""

    def __init__(self, artifact: Artifact, team: Team | None = None) -> None:
        self._code = Image(artifact.code)
        self._constants = aligned(artifact.constants, artifact.constant_guards)
        self._arena = aligned_zeros(artifact.arena_bytes, artifact.arena_guards)
        self._failures, self.kernels = artifact.failures, artifact.kernels
        self.inputs = [self._view(slot) for slot in artifact.inputs]
        self.outputs = [self._view(slot) for slot in artifact.outputs]
        self.states = [self._view(slot) for slot in artifact.states]
        self.counters = self._view(artifact.counters or Slot(0, "uint64", (0, 2)))
        self.stop_flag = self._arena[:4].view(np.int32)
        self.size = len(artifact.code) + self._constants.size + self._arena.size
        self.addresses = self._code.entry, self._arena.ctypes.data, self._constants.ctypes.data
        # With no declared argument types, ctypes passes ready-made pointers without converting.
        addresses = map(ctypes.c_void_p, self.addresses[1:])
        entry = ctypes.CFUNCTYPE(ctypes.c_int32)(self._code.entry)
        self.enter: Callable[[], int] = partial(entry, *addresses)
        if team and artifact.uses_team:
            field = self._view(Slot(TEAM_OFFSET, "uint64", ()))
            field.fill(team.address(is_alone=False))
            self.enter = Pacer(self.enter, lambda alone: field.fill(team.address(alone)))

    def _view(self, slot: Slot) -> np.ndarray:
        dtype = dtype_of(slot.dtype.upper())
        content = self._arena[slot.offset :][: math.prod(slot.shape) * dtype.itemsize]
        return content.view(dtype).reshape(slot.shape)

    def failure(self, status: int) -> ExecutionError:
        return ExecutionError(self._failures[status - 1])

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        for slot, array in zip(self.inputs, arrays, strict=True):
            slot[...] = array
        if status := self.enter():
            raise self.failure(status)
        return [slot.copy() for slot in self.outputs]
