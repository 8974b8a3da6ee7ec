"""Finding a chain of rewrites after which the target accepts a node."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import lowlite.rewrite.library  # noqa: F401
from lowlite.delegates.nodes import MALFORMED, Finding, GraphView, Node
from lowlite.model import Operator, Tensor
from lowlite.model.editing import live_operators, rewired
from lowlite.model.versions import lowest_version
from lowlite.rewrite.facts import Facts
from lowlite.rewrite.rules import REWRITES, Accuracy, DeclinedError, Rewrite, encoding, require
from lowlite.rewrite.sketch import MAX_NODES, Sketch

_LONGEST_CHAIN = 7
LITERT_RANK = 5  # above it, several of LiteRT's kernels fail on what a delegate would accept


@dataclass(frozen=True, eq=False)
class Plan:
    """What replaces a node. The target takes all of it, but for `refused` of the operators."""

    node: Operator
    operators: list[Operator]
    rewrites: tuple[Rewrite, ...]
    accuracy: Accuracy
    refused: int
    upstream: tuple[Operator, ...]  # earlier nodes, whose inputs it may read

    @property
    def cost(self) -> tuple[int, ...]:
        return self.refused, self.accuracy, len(self.operators), len(self.rewrites)


def is_taken(node: Node) -> bool:
    """Whether the target runs the node, and gets it right."""
    return node.accepted and not node.is_warned


class Search:
    def __init__(
        self,
        view: GraphView,
        facts: Facts,
        exact: bool,
        barred: Mapping[Operator, str] | None = None,
        suffices: Callable[[Node], bool] = is_taken,
    ) -> None:
        self._view, self._facts, self._exact = view, facts, exact
        self._barred = barred or {}  # nodes to leave as they are, and why
        self._suffices = suffices  # an operator that needs no further rewrite
        self.declined: defaultdict[Operator, list[str]] = defaultdict(list)

    def takes(self, operator: Operator) -> bool:
        return is_taken(self._view.judge(operator))

    def plans(self) -> list[Plan]:
        """For the nodes that the target does not take.

        If it takes no form of a node with a warning, then a form that it refuses is next best.
        """
        retreat = Search(
            self._view, self._facts, self._exact, self._barred, lambda node: not node.is_warned
        )
        plans = []
        for node in self._view.nodes:
            plan = None if is_taken(node) else self.best(node.operator)
            if plan is None and node.is_warned:
                plan = retreat.best(node.operator)
            plans.append(plan)
        return list(filter(None, plans))

    def best(self, node: Operator, chain: tuple[Rewrite, ...] = ()) -> Plan | None:
        """A chain uses a rewrite once, so it cannot go round in a circle. Composites may nest."""
        if node in self._barred:
            self.declined[node].append(self._barred[node])
            return None
        plans = []
        for rewrite in REWRITES if node.outputs and len(chain) < _LONGEST_CHAIN else ():
            is_fresh = rewrite not in chain or node.op == "STABLEHLO_COMPOSITE"
            if is_fresh and rewrite.applies_to(node):
                try:
                    plans.append(self._follow(rewrite, node, (*chain, rewrite)))
                except DeclinedError as reason:
                    if str(reason):
                        self.declined[node].append(f"{rewrite.name}: {reason}")
        if any(x and x.type == "RESOURCE" for x in (*node.inputs, *node.outputs)):
            why = "only new inputs and outputs could hold its state, and `fix` adds none"
            self.declined[node].append(f"any rewrite: {why}")
        elif not self._facts.is_sized(node):
            self.declined[node].append("other rewrites: its shapes are not fixed before the run")
        return min(plans, key=lambda plan: plan.cost, default=None)

    def _follow(self, rewrite: Rewrite, node: Operator, chain: tuple[Rewrite, ...]) -> Plan:
        operators, rewrites, accuracy = [], [rewrite], rewrite.accuracy_at(node)
        sketch = Sketch(node, self._facts)
        for operator in self._apply(rewrite, sketch):
            operator.version = lowest_version(operator)
            is_runnable = rank_of(operator) <= LITERT_RANK or (
                len(chain) == 1 and operator.op == node.op
            )
            if (_is_reshape(operator) and self._facts.is_sized(operator)) or (
                is_runnable and self._suffices(self._view.judge(operator))
            ):
                operators.append(operator)
            elif plan := self.best(operator, chain):
                operators += plan.operators
                rewrites += plan.rewrites
                accuracy = max(accuracy, plan.accuracy)
                sketch.upstream[:0] = plan.upstream
            else:
                raise DeclinedError(self._new_objection(node, operator))
            require(len(operators) <= 2 * MAX_NODES, f"it would take over {MAX_NODES} nodes")
        require(not (self._exact and accuracy), "it is not exact")
        operators = merge_reshapes(operators, node.outputs, operators)
        require(len(operators) <= MAX_NODES, f"it would take over {MAX_NODES} nodes")
        refused = sum(not self.takes(operator) for operator in operators)
        upstream = tuple(dict.fromkeys(sketch.upstream))
        return Plan(node, operators, tuple(dict.fromkeys(rewrites)), accuracy, refused, upstream)

    def _new_objection(self, node: Operator, part: Operator) -> str:
        known = {finding.cause for finding in objections(self._view.judge(node))}
        judged = self._view.judge(part)
        found = [finding for finding in objections(judged) if finding.cause not in known]
        verdict = "would have a warning" if judged.is_warned else "is refused too"
        return f"its {part.op} {verdict} ({found[0]})" if found else ""

    def _apply(self, rewrite: Rewrite, sketch: Sketch) -> list[Operator]:
        node = sketch.node
        require(self._facts.is_sized(node) or not rewrite.needs_shapes)
        try:
            operators = sketch.finished(rewrite.function(sketch, node, *node.inputs))
        except MALFORMED as error:
            raise DeclinedError(f"the node is malformed ({error!r})") from None
        if not self._facts.is_sized(node):
            # `finished` adds a RESHAPE where the stored shapes are stale, which would fix them.
            require(not any(map(_is_reshape, operators)) or node.op == "RESHAPE")
            self._facts.unsized.update(x for operator in operators for x in operator.outputs)
        return operators


def objections(node: Node) -> list[Finding]:
    return [*node.refusals, *(finding for finding in node.remarks if finding.kind == "warning")]


def rank_of(operator: Operator) -> int:
    return max(len(tensor.shape) for tensor in (*operator.inputs, *operator.outputs) if tensor)


def _is_reshape(operator: Operator) -> bool:
    return operator.op == "RESHAPE" and all(x and x.is_constant for x in operator.inputs[1:])


def merge_reshapes(
    operators: Sequence[Operator], needed: Iterable[Tensor], new: Collection[Operator]
) -> list[Operator]:
    """Join the RESHAPEs among `new` that follow each other, and drop what that leaves unused."""
    kept, fresh, merged = set(needed), set(new), []
    sources: dict[Tensor, Tensor] = {}
    aliases: dict[Tensor, Tensor] = {}
    for original in operators:
        operator = rewired(original, aliases)
        if original in fresh and _is_reshape(operator) and (x := operator.inputs[0]):
            output = operator.outputs[0]
            if encoding(x) == encoding(output) and not x.is_variable:
                x = operator.inputs[0] = sources[output] = sources.get(x, x)
                if x.shape == output.shape and output not in kept:
                    aliases[output] = x
        merged.append(operator)
    return live_operators(merged, kept)
