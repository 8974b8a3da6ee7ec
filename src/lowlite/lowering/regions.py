"""Subgraphs as the regions of a loop or a branch, with the state they use passed through them."""

from collections.abc import Iterable, Sequence

import numpy as np

from lowlite import ir
from lowlite.ir.dimensions import symbols_in
from lowlite.lowering.scope import Scope

_NEVER_USED = np.zeros(())


class _Draft:
    """A subgraph lowered as a region, before the state that its siblings use is known.

    A type among `arguments` makes a parameter. A value is a constant, and goes in as it is, so
    that weights stay weights.
    """

    def __init__(self, outer: Scope, graph: int, arguments: Sequence[ir.Value | ir.Type]) -> None:
        self.scope = Scope(outer.context, parent=outer)
        values = [
            ir.parameter(x.dtype, x.shape) if isinstance(x, ir.Type) else x for x in arguments
        ]
        self.inputs = [x for x in values if not x.node.is_constant]
        self.outputs = self.scope.call(graph, values)

    @property
    def written(self) -> list[str]:
        return [key for key, x in self.scope.states.items() if x.update is not x.parameter]

    def finish(
        self, outputs: Sequence[ir.Value], taken: Sequence[str], given: Sequence[str]
    ) -> ir.Program:
        _current(self.scope, taken)
        inputs = [*self.inputs, *(self.scope.states[key].parameter for key in taken)]
        return ir.Program(inputs, [*outputs, *_current(self.scope, given)])


def _current(scope: Scope, keys: Iterable[str]) -> list[ir.Value]:
    """State that the outermost scope already has."""
    return [scope.read_state(key, _NEVER_USED) for key in keys]


def _union(groups: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(key for group in groups for key in group))


Outcome = tuple[list[ir.Value], dict[str, ir.Value]]  # results, and the state to write


def branch(
    scope: Scope, index: ir.Value, graphs: Sequence[int], operands: Sequence[ir.Value]
) -> Outcome:
    """Sizes on which the branches disagree become symbols."""
    arguments = [x if x.node.is_constant else x.type for x in operands]
    drafts = [_Draft(scope, graph, arguments) for graph in graphs]
    count = len(drafts[0].outputs)
    ir.require(all(len(x.outputs) == count for x in drafts), "its branches' outputs differ")
    taken, given = _union(x.scope.states for x in drafts), _union(x.written for x in drafts)
    regions = [draft.finish(draft.outputs, taken, given) for draft in drafts]
    varying = [x for x in operands if not x.node.is_constant] + _current(scope, taken)
    outside = set(symbols_in(tuple(x.shape for x in varying)))

    def common(sizes: Sequence[ir.Dimension]) -> ir.Dimension:
        agreed = len(set(sizes)) == 1 and set(symbols_in(sizes[0])) <= outside
        return sizes[0] if agreed else ir.symbol(scope.context.symbol_name())

    types = [
        ir.Type(alike[0].dtype, tuple(map(common, _by_axis(x.shape for x in alike))))
        for alike in zip(*(region.outputs for region in regions), strict=True)
    ]
    results = ir.branch(index, regions, varying, types)
    return list(results[:count]), dict(zip(given, results[count:], strict=True))


def loop(scope: Scope, condition: int, body: int, operands: Sequence[ir.Value]) -> Outcome:
    """Sizes that change from one trip to the next become symbols."""
    graph = scope.model.graphs[body]
    unchanged = [before is after for before, after in zip(graph.inputs, graph.outputs, strict=True)]
    carried = [i for i, x in enumerate(operands) if not (unchanged[i] and x.node.is_constant)]
    arguments = [x.type if i in carried else x for i, x in enumerate(operands)]
    changing: set[tuple[int, int]] = set()

    def loosened(i: int) -> ir.Type:
        shape = [
            ir.symbol(scope.context.symbol_name()) if (i, axis) in changing else size
            for axis, size in enumerate(operands[i].shape)
        ]
        return ir.Type(operands[i].dtype, tuple(shape))

    while True:
        step = _Draft(scope, body, arguments)
        differing = {
            (i, axis)
            for i in carried
            for axis, sizes in enumerate(_by_axis([operands[i].shape, step.outputs[i].shape]))
            if sizes[0] != sizes[1]
        }
        if differing <= changing:
            break
        changing |= differing
        arguments = [loosened(i) if i in carried else x for i, x in enumerate(operands)]

    test = _Draft(scope, condition, arguments)
    keys = _union([test.scope.states, step.scope.states])
    if test.written or any(x.update.type != x.parameter.type for x in step.scope.states.values()):
        raise ir.UndecidableError("its condition writes a variable, or its body resizes one")
    regions = (
        test.finish([truth(test.outputs)], keys, []),
        step.finish([step.outputs[i] for i in carried], keys, keys),
    )
    initial = [*(operands[i] for i in carried), *_current(scope, keys)]
    _refuse_endless(*regions, initial)
    types = [*map(loosened, carried), *(x.type for x in initial[len(carried) :])]
    results = ir.loop(*regions, initial, types)
    final = dict(zip([*carried, *keys], results, strict=True))
    outputs = [x if unchanged[i] else final[i] for i, x in enumerate(operands)]
    return outputs, {key: final[key] for key in step.written}


def truth(outputs: Sequence[ir.Value]) -> ir.Value:
    """A condition, as a scalar."""
    fits = len(outputs) == 1 and outputs[0].dtype == bool and outputs[0].size == 1
    given = ", ".join(str(x.type) for x in outputs)
    ir.require(fits, f"its condition must be one bool, not ({given})")
    return ir.reshape(outputs[0], ())


def _by_axis(shapes: Iterable[ir.Shape]) -> list[tuple[ir.Dimension, ...]]:
    shapes = list(shapes)
    if len(set(map(len, shapes))) > 1:
        raise ir.UndecidableError("the rank of a result is known only at run time")
    return list(zip(*shapes, strict=True))


class EndlessLoopError(ir.IllFormedError):
    """No input can end the loop."""


def _refuse_endless(test: ir.Program, step: ir.Program, initial: Sequence[ir.Value]) -> None:
    """Notice a counter that is stuck within its first trips, as damage to a model leaves it."""
    position = {x: i for region in (test, step) for i, x in enumerate(region.inputs)}
    needed: list[int] = []
    pending = list(test.outputs)
    while pending:
        for node in ir.schedule([pending.pop()], scope=position):
            if node.regions or any(symbols_in(tuple(node.attributes.values()))):
                return
            if node.primitive == "parameter" and position[node.result] not in needed:
                needed.append(position[node.result])
                pending.append(step.outputs[needed[-1]])
    if not all(initial[i].node.is_constant and initial[i].size == 1 for i in needed):
        return
    goes_on = ir.Program([test.inputs[i] for i in needed], test.outputs)
    advance = ir.Program([step.inputs[i] for i in needed], [step.outputs[i] for i in needed])
    counters = ir.evaluate(ir.Program([], [initial[i] for i in needed]), [])
    for _ in range(3):
        if not ir.evaluate(goes_on, counters)[0]:
            return
        counters, before = ir.evaluate(advance, counters), counters
        if all(map(np.array_equal, before, counters)):
            raise EndlessLoopError("it never ends: nothing that its condition reads changes")


def is_native(node: ir.Node) -> bool:
    """Whether generated code can do the node, and all that is in its regions."""
    if node.primitive == "host" or node.symbols:
        return False
    for x in node.operands + node.results:
        if x.dtype.kind == "O" or not x.type.is_static:
            return False
    return all(is_native(inner) for region in node.regions for inner in region.nodes)
