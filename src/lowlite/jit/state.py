"""The variables that a model's graphs share."""

from collections.abc import Mapping

import numpy as np

from lowlite.jit.records import is_broadcast
from lowlite.jit.segments import Segment
from lowlite.runtime.artifact import Slot
from lowlite.runtime.memory import bindable_zeros


def _is_broadcast_zero(array: np.ndarray) -> bool:
    return is_broadcast(array) and not any(array.flat[:1].tobytes())


class State:
    """Arrays by key. Every shape and signature updates the same ones, in place."""

    def __init__(self, guard: str) -> None:
        self._guard = guard
        self.arrays: dict[str, np.ndarray] = {}

    def assign(self, values: Mapping[str, np.ndarray]) -> bool:
        """Copy values in. Tells whether every array has stayed where it was."""
        has_stayed = True
        for key, value in values.items():
            held = self.arrays.get(key)
            if held is None or (held.dtype, held.shape) != (value.dtype, value.shape):
                has_stayed &= held is None
                held = self.arrays[key] = self._blank_like(value)
                if _is_broadcast_zero(value):
                    continue  # so the pages that no run writes take no memory
            held[...] = value
        return has_stayed

    def _blank_like(self, value: np.ndarray) -> np.ndarray:
        if value.dtype.kind == "O":
            return np.empty_like(value)
        return bindable_zeros(value.dtype, value.shape, self._guard, is_lazy=True)

    def arrays_for(self, segment: Segment, slots: tuple[Slot, ...]) -> list[np.ndarray] | None:
        """Those of a whole program, or None if one has outgrown its slot."""
        self.assign(
            {key: segment.first_value(key) for key in segment.defaults if key not in self.arrays}
        )
        arrays = [self.arrays[key] for key in segment.defaults]
        return arrays if tuple(Slot(x.dtype.name, x.shape) for x in arrays) == slots else None
