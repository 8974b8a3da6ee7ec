"""A model cut wherever its structure depends on its inputs.

A segment is the steps from one cut to the next. It ends in a question, such as "how many elements
did WHERE find?", and its key with the answer gives the next segment's key. So the segments of a
model form a tree, which grows as runs take new paths. Most models are a single whole segment.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from lowlite.jit.cache import digest
from lowlite.jit.sizes import OpenSizes
from lowlite.runtime.artifact import Artifact, KernelInfo, Slot
from lowlite.runtime.instance import Instance

Action = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]


class Native(NamedTuple):
    """Generated code, by its key."""

    key: str


class InPython(NamedTuple):
    """Work on strings or hash tables, in the evaluator."""

    action: Action
    sources: tuple[str, ...]


class View(NamedTuple):
    """A slice and then a reshape. Code for these would have to be made anew for every length."""

    bounds: tuple[tuple[int, int | None, int], ...]
    shape: tuple[int, ...]

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        selection = (*(slice(*bound) for bound in self.bounds), ...)
        return [arrays[0][selection].reshape(self.shape)]  # type: ignore[index]


class Step(NamedTuple):
    """Arrays go by name: an input's, a state's key, or one that an earlier step wrote."""

    work: Native | InPython | View
    reads: tuple[str, ...]
    writes: tuple[str, ...]


class Segment(NamedTuple):
    steps: tuple[Step, ...]
    defaults: dict[str, np.ndarray]  # constants, and the first values of state
    shapes: dict[int, tuple[int, ...]]  # of the tensors so far that differ from the file's
    arbitrary: tuple[str, ...] = ()  # the states that start as random bytes instead
    question: str | None = None
    outputs: tuple[str, ...] = ()
    updates: Mapping[str, str] = {}  # where each state's new value is
    # One native step does it all, and updates the states named by `defaults` in place.
    is_whole: bool = False
    sizes: OpenSizes | None = None  # of a whole program that leaves some open

    @property
    def is_plain_data(self) -> bool:
        has_objects = any(array.dtype.kind == "O" for array in self.defaults.values())
        return not has_objects and not any(isinstance(step.work, InPython) for step in self.steps)

    def first_value(self, name: str) -> np.ndarray:
        default = self.defaults[name]
        if name in self.arbitrary:
            return np.frombuffer(os.urandom(default.nbytes), default.dtype).reshape(default.shape)
        return default


RECORDS = (Segment, Step, Native, View, OpenSizes, Artifact, Slot, KernelInfo)  # which are stored


class Ready(NamedTuple):
    """A segment with its code loaded: an action for each step."""

    segment: Segment
    actions: Sequence[Action]

    @property
    def instance(self) -> Instance | None:
        """Of a whole segment."""
        return cast(Instance, self.actions[0]) if self.segment.is_whole else None


def input_name(position: int) -> str:
    return f"input {position}"


class Walk:
    """One run's way through the tree. It changes nothing outside itself."""

    def __init__(self, key: str, arrays: dict[str, np.ndarray]) -> None:
        self.key, self.arrays = key, arrays  # the key is the next segment's
        self.answers: list[np.ndarray] = []
        self.end: Segment | None = None

    def follow(self, ready: Ready) -> None:
        segment, arrays = ready.segment, self.arrays
        for name in segment.defaults.keys() - arrays.keys():
            arrays[name] = segment.first_value(name)
        for step, action in zip(segment.steps, ready.actions, strict=True):
            results = action([arrays[name] for name in step.reads])
            arrays.update(zip(step.writes, results, strict=True))
        if segment.question is None:
            self.end = segment
        else:
            self.answers.append(answer := arrays[segment.question])
            self.key = digest(self.key, answer.tolist())
