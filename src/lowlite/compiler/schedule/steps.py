"""What the compiler hands to the code generator: a tree of steps, with calls as its leaves."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lowlite.compiler.schedule.chains import Chain
from lowlite.compiler.schedule.memref import MemRef
from lowlite.compiler.schedule.specs import Call


@dataclass(frozen=True)
class Check:
    condition: MemRef
    message: str


@dataclass(frozen=True)
class Undoable:
    """Comes before a write to the state. `save` runs now, and `restore` if the run then fails."""

    save: Call
    restore: Call


@dataclass(frozen=True)
class While:
    """Run `test`; while that leaves `condition` true, run `body` and test again."""

    test: Sequence[Step]
    condition: MemRef
    body: Sequence[Step]


@dataclass(frozen=True)
class Branch:
    index: MemRef
    arms: Sequence[Sequence[Step]]


Step = Call | Check | Undoable | While | Branch | Chain


@dataclass(frozen=True)
class Schedule:
    steps: Sequence[Step]
    inputs: Sequence[MemRef]
    outputs: Sequence[MemRef]
    states: Sequence[MemRef]
    scratch_bytes: int
    thread_bytes: int  # at the end of those: line buffers, which each further thread needs again


def steps_in(steps: Sequence[Step]) -> Iterator[Step]:
    """Each step, and then those within it."""
    for step in steps:
        yield step
        match step:
            case Undoable():
                yield from (step.save, step.restore)
            case While():
                yield from steps_in([*step.test, *step.body])
            case Branch():
                yield from steps_in([inner for arm in step.arms for inner in arm])
            case Chain():
                yield from step.calls


def calls_in(steps: Sequence[Step]) -> Iterator[Call]:
    return (step for step in steps_in(steps) if isinstance(step, Call))


def chains_in(steps: Sequence[Step]) -> list[Chain]:
    return [step for step in steps_in(steps) if isinstance(step, Chain)]


def buffers_of(step: Step) -> Sequence[MemRef]:
    """Those that it uses itself, rather than through the steps within it."""
    match step:
        case Call():
            return [*step.arguments, *step.kernel.lengths.values()]
        case Check() | While():
            return [step.condition]
        case Branch():
            return [step.index]
        case Chain():  # its links take turns, so it uses all of theirs at once
            used = (x for call in step.calls for x in call.arguments)
            return [x for x in used if x.allocation not in step.buffers]
    return []


def may_fail(step: Step) -> bool:
    """A loop does when it is interrupted."""
    return any(isinstance(inner, Check | While) for inner in steps_in([step]))
