"""A schedule as text, for people: a tree of steps and loops, with a kernel at each leaf."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lowlite.compiler.schedule.chains import Chain
from lowlite.compiler.schedule.fills import FillSpec
from lowlite.compiler.schedule.memref import MemRef
from lowlite.compiler.schedule.specs import Call, KernelSpec, Spec
from lowlite.compiler.schedule.steps import Branch, Check, Schedule, Step, Undoable, While
from lowlite.ir import Type


def format_schedule(schedule: Schedule) -> str:
    """Kernels with the same number share their code."""
    lines = _Printer(schedule).lines(schedule.steps)
    return "\n".join([f"schedule(scratch: {schedule.scratch_bytes:,} bytes)", *_indented(lines)])


def _indented(lines: Iterator[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


class _Printer:
    def __init__(self, schedule: Schedule) -> None:
        bound = {"input": schedule.inputs, "output": schedule.outputs, "state": schedule.states}
        self._names = {
            x.allocation: f"{kind}{i}" for kind, each in bound.items() for i, x in enumerate(each)
        }
        self._numbers: dict[Spec, int] = {}

    def lines(self, steps: Sequence[Step]) -> Iterator[str]:
        for step in steps:
            match step:
                case Call():
                    yield from self._call(step)
                case Check():
                    yield f"fail unless {self._name(step.condition)}: {step.message!a}"
                case Undoable():
                    yield from self._call(step.save)
                    yield "after any failure:"
                    yield from _indented(self._call(step.restore))
                case While():
                    yield "repeat:"
                    yield from _indented(self.lines(step.test))
                    yield f"  stop unless {self._name(step.condition)}"
                    yield from _indented(self.lines(step.body))
                case Branch():
                    for number, arm in enumerate(step.arms):
                        yield f"if {self._name(step.index)} is {number}:"
                        yield from _indented(self.lines(arm))
                case Chain():
                    yield from self._chain(step)

    def _chain(self, chain: Chain) -> Iterator[str]:
        sharing = ", shared among threads" if chain.pieces else ""
        yield f"for bands of {chain.height} in {chain.rows} rows{sharing}:"
        for number, (image, x) in enumerate(reversed([*chain.buffers.items()])):
            name = self._names[image] = f"lines{number}"
            yield f"  {name} holds {x.scale * chain.height + x.kept} rows, and keeps {x.kept}"
        for call in chain.calls:
            yield from _indented(self._call(call))

    def _name(self, x: MemRef) -> str:
        if x.allocation.array is not None:
            return f"<{Type(x.dtype, x.shape)}>"
        owner = self._names.get(x.allocation, "scratch")
        offset = x.allocation.offset + x.start * x.dtype.itemsize
        return f"{owner}+{offset}" if offset else owner

    def _call(self, call: Call) -> Iterator[str]:
        kernel, number = call.kernel, self._numbers.setdefault(call.spec, len(self._numbers))
        if kernel.sources:
            yield f"# {', '.join(kernel.sources)}"
        results = (f"{self._name(x.buffer)}: {x.value.type}" for x in kernel.stores)
        inputs = ", ".join(map(self._name, kernel.inputs.values()))
        yield f"{', '.join(results)} = kernel{number}({inputs})"
        if isinstance(call.spec, FillSpec):
            yield f"  fill, {call.spec.width} bytes at a time"
        else:
            work = ", ".join(dict.fromkeys(node.primitive for node in kernel.nodes))
            yield from _indented(_nests(call.spec, work or "copy"))


def _nests(spec: KernelSpec, work: str) -> Iterator[str]:
    for nest in spec.nests:
        loops = [loop for loop in nest.loops if loop.trips > 1]
        for depth, loop in enumerate(loops):
            sharing = ", shared among threads" if loop.is_shared else ""
            trips = f"up to {loop.trips}" if loop.count else loop.trips
            yield f"{'  ' * depth}for {loop.over} in {trips}{sharing}:"
        yield "  " * len(loops) + (f"{nest.body}: {work}" if nest.body else work)
