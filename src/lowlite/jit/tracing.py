"""Lowering a model in the middle of a run, and recording what it does as segments.

Whenever lowering needs a value that depends on the inputs, the part of the program that computes
it is cut off, compiled and run. Lowering is deterministic, so a later trace cuts in the same places
and gives the same names for as long as its answers are the same. It can therefore take over from a
run that has left the tree, and reuse everything that the run has computed.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from lowlite import ir
from lowlite.jit.segments import InPython, Native, Ready, Segment, Step, View, Walk, input_name
from lowlite.jit.sizes import OpenSizes
from lowlite.lowering import Context, Scope
from lowlite.lowering.regions import is_native
from lowlite.model import Tensor

# An operator that asks a question often uses these again afterwards, and they are slow to repeat.
_COSTLY = ("loop", "branch", "argsort", "scan")


class _NeedsInputsError(Exception):
    """Lowering has asked its first question, and there is no run to answer it."""


class Segments(Protocol):
    """Takes what is recorded: a `Library`, or whatever compiles ahead of time."""

    def key(self, *parts: object) -> str: ...

    def add(self, key: str, segment: Segment, programs: Mapping[str, ir.Program]) -> Ready: ...


class Tracer:
    def __init__(self, library: Segments, context: Context, graph: int) -> None:
        self._library, self.context, self._graph = library, context, graph
        self._names: dict[ir.Value, str] = {}
        self._name_count = 0
        self._answers: dict[ir.Value, np.ndarray] = {}
        # The segment being cut. Its steps are not made until it is known to be new.
        self._steps: list[tuple[Callable[[], Any], Sequence[str], Sequence[str]]] = []
        self._defaults: dict[str, np.ndarray] = {}
        self._programs: dict[str, ir.Program] = {}

    def start(
        self,
        key: str,
        shapes: Sequence[ir.Shape],
        outputs: Sequence[Tensor],
        instead: Callable[[], Ready | None] = lambda: None,
    ) -> Ready:
        """Record the first segment, which needs no inputs.

        What `instead` gives is preferred to cutting the model, or to unrolling a long loop.
        """
        recorded = []

        def reconsider() -> None:
            if ready := instead():
                recorded.append(ready)
                raise _NeedsInputsError

        def resolve(so_far: ir.Program) -> np.ndarray:
            reconsider()
            recorded.append(self._record(key, question=self._ask(so_far)))
            raise _NeedsInputsError

        self.context.on_long_loop = reconsider
        with suppress(_NeedsInputsError):
            program = Scope(self.context, resolve).program(self._graph, shapes, outputs)
            finish = self._whole if _is_whole(program) else self._finish
            recorded.append(self._record(key, **finish(program)))
        return recorded[0]

    def record_open(
        self, key: str, program: ir.Program, sizes: OpenSizes, fixed: Mapping[Tensor, ir.Shape]
    ) -> Ready:
        """A padded program is whole."""
        self.context.shapes.update(fixed)
        return self._record(key, **self._whole(program), sizes=sizes)

    def resume(self, walk: Walk, shapes: Sequence[ir.Shape], outputs: Sequence[Tensor]) -> None:
        """Take a run that has left the tree to its end."""

        def resolve(so_far: ir.Program) -> np.ndarray:
            if (value := so_far.outputs[0]) not in self._answers:
                question = self._ask(so_far)
                if len(self._answers) == len(walk.answers):
                    walk.follow(self._record(walk.key, question=question))
                self._steps, self._defaults = [], {}
                self._answers[value] = np.array(walk.answers[len(self._answers)])
            return self._answers[value]

        program = Scope(self.context, resolve).program(self._graph, shapes, outputs)
        walk.follow(self._record(walk.key, **self._finish(program)))

    def _record(self, key: str, **ending: Any) -> Ready:
        steps = tuple(Step(make(), (*reads,), (*writes,)) for make, reads, writes in self._steps)
        self._steps = []  # they refer back to this, so the model would wait for the collector
        seen = self.context.shapes
        shapes: dict[int, Any] = {
            index: seen[tensor]
            for index, tensor in enumerate(self.context.model.graphs[self._graph].tensors)
            if seen.get(tensor, tensor.shape) != tensor.shape
        }
        segment = Segment(
            steps, self._defaults, shapes, (*sorted(self.context.arbitrary),), **ending
        )
        programs, self._programs = self._programs, {}
        return self._library.add(key, segment, programs)

    # The three ways for a segment to end

    def _whole(self, program: ir.Program) -> dict[str, Any]:
        self._name_parameters(program)
        self._steps.append((partial(self._native, program), (), ()))
        return {"is_whole": True}

    def _ask(self, so_far: ir.Program) -> str:
        self._name_parameters(so_far)
        return self._compute(so_far.outputs[:1], so_far.results[1:])[0]

    def _finish(self, program: ir.Program) -> dict[str, Any]:
        self._name_parameters(program)
        changed = [state for state in program.states if state.update is not state.parameter]
        names = self._compute([*program.outputs, *(state.update for state in changed)], [])
        keys, count = [self._names[state.parameter] for state in changed], len(program.outputs)
        return {
            "outputs": (*names[:count],),
            "updates": dict(zip(keys, names[count:], strict=True)),
        }

    # Cutting

    def _name_parameters(self, program: ir.Program) -> None:
        self._names.update({x: input_name(i) for i, x in enumerate(program.inputs)})
        for state in program.states:
            if state.parameter not in self._names:
                key = self._names[state.parameter] = state.parameter.node["name"]
                self._defaults[key] = state.initial

    def _new_name(self) -> str:
        self._name_count += 1
        return f"%{self._name_count}"

    def _name_of(self, value: ir.Value) -> str:
        """Of a value that is computed by now, or is a constant."""
        if (array := ir.constant_value(value)) is None:
            return self._names[value]
        self._defaults[name := self._new_name()] = array
        return name

    def _compute(self, results: Sequence[ir.Value], live: Sequence[ir.Value]) -> list[str]:
        """Add the steps that give `results`, keeping whatever of theirs `live` values need."""
        bases = [self._under_views(x) for x in results]
        nodes = self._pending(bases)
        if nodes:
            computed = self._names.keys() | {x for node in nodes for x in node.results}
            wanted = {*bases, *live, *_operands(ir.schedule(live, computed))}
            for node in nodes:
                if live and node.primitive in _COSTLY and node.sources == results[0].node.sources:
                    wanted.update(node.results)
            phases = _phases(nodes)
            for index, phase in enumerate(phases):
                self._add_phase(phase, wanted.union(*map(_operands, phases[index + 1 :])))
        for node in self._pending(results):
            reads, writes = [self._names[node.operands[0]]], [self._new_name()]
            self._names[node.result] = writes[0]
            self._steps.append((partial(_view, node), reads, writes))
        return [self._name_of(x) for x in results]

    def _pending(self, values: Sequence[ir.Value]) -> list[ir.Node]:
        return [node for node in ir.schedule(values, self._names) if not node.is_constant]

    def _under_views(self, value: ir.Value) -> ir.Value:
        while value not in self._names and value.node.primitive in ("slice", "reshape"):
            value = value.node.operands[0]
        return value

    def _add_phase(self, nodes: Sequence[ir.Node], wanted: set[ir.Value]) -> None:
        results = [x for node in nodes for x in node.results if x not in self._names]
        # Scalar work takes its constants as inputs, so that `0 < n` and `1 < n` share their code.
        is_scalar = all(x.size == 1 for x in results)
        inputs = [
            x
            for x in dict.fromkeys(_operands(nodes))
            if x in self._names or (is_scalar and x.node.is_constant and x.size == 1)
        ]
        outputs = [x for x in results if x in wanted]
        reads = [self._name_of(x) for x in inputs]
        self._names.update({x: self._new_name() for x in outputs})

        def make() -> Native | InPython:
            parameters = {x: ir.parameter(x.dtype, x.shape) for x in inputs}
            program = ir.Program(list(parameters.values()), ir.rebuild(outputs, parameters))
            if is_native(nodes[0]):
                return self._native(program)
            return InPython(partial(ir.evaluate, program), tuple(dict.fromkeys(_sources(program))))

        self._steps.append((make, reads, [self._names[x] for x in outputs]))

    def _native(self, program: ir.Program) -> Native:
        """Code holds the names of nodes, for errors and profiles, so they count in its key.

        Of first values it knows nothing.
        """
        states = [replace(state, initial=np.zeros(())) for state in program.states]
        fingerprint = ir.fingerprint(replace(program, states=states))
        key = self._library.key(fingerprint, list(_sources(program)))
        self._programs[key] = program
        return Native(key)


def _is_whole(program: ir.Program) -> bool:
    return (
        all(x.dtype.kind != "O" for x in (*program.parameters, *program.results))
        and all(state.update.type == state.parameter.type for state in program.states)
        and all(node.is_constant or is_native(node) for node in program.nodes)
    )


def _operands(nodes: Sequence[ir.Node]) -> Iterator[ir.Value]:
    return (x for node in nodes for x in node.operands)


def _sources(program: ir.Program) -> Iterator[str]:
    for node in program.nodes:
        if not node.is_constant:
            yield from node.sources
        for region in node.regions:
            yield from _sources(region)


def _phases(nodes: Sequence[ir.Node]) -> list[list[ir.Node]]:
    """The nodes in the fewest runs that are each all native (even levels) or all Python (odd)."""
    levels: dict[ir.Node, int] = {}
    phases: Mapping[int, list[ir.Node]] = defaultdict(list)
    for node in nodes:
        level = max((levels.get(x.node, 0) for x in node.operands), default=0)
        levels[node] = level + (level % 2 == is_native(node))
        phases[levels[node]].append(node)
    return [phases[level] for level in sorted(phases)]


def _view(node: ir.Node) -> View:
    def bound(start: int, size: int, stride: int) -> tuple[int, int | None, int]:
        stop = start + size * stride
        return (start, stop if stop >= 0 else None, stride) if size else (0, 0, 1)

    if node.primitive == "reshape":
        return View((), node.result.shape)
    bounds = map(bound, node["starts"], node["sizes"], node["strides"])
    return View(tuple(bounds), node.result.shape)
