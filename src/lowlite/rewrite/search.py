"""Finding a chain of rewrites after which the target accepts a node."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import lowlite.rewrite.library  # noqa: F401
from lowlite.delegates.nodes import MALFORMED, GraphView
from lowlite.model import Operator, Tensor
from lowlite.model.editing import live_operators, rewired
from lowlite.model.versions import lowest_version
from lowlite.rewrite.facts import Facts
from lowlite.rewrite.rules import REWRITES, Accuracy, DeclinedError, Rewrite, encoding, require
from lowlite.rewrite.sketch import MAX_NODES, Sketch

_LONGEST_CHAIN = 7
_LITERT_RANK = 5  # above it, several of LiteRT's kernels fail on what a delegate would accept


@dataclass(frozen=True, eq=False)
class Plan:
    """What replaces a node. The target accepts all of it, but perhaps for some RESHAPEs."""

    node: Operator
    operators: list[Operator]
    rewrites: tuple[Rewrite, ...]
    accuracy: Accuracy
    refused: int

    @property
    def cost(self) -> tuple[int, int, int]:
        return self.refused, self.accuracy, len(self.operators)


class Search:
    def __init__(
        self,
        view: GraphView,
        facts: Facts,
        exact: bool,
        barred: Mapping[Operator, str] | None = None,
        is_wary: bool = False,
    ) -> None:
        self._view, self._facts, self._exact = view, facts, exact
        self._barred = barred or {}  # nodes to leave as they are, and why
        self._is_wary = is_wary  # a warning counts as a refusal
        self.declined: defaultdict[Operator, list[str]] = defaultdict(list)

    def accepts(self, operator: Operator) -> bool:
        node = self._view.judge(operator)
        return node.accepted and not (self._is_wary and node.is_warned)

    def keeps(self, operator: Operator) -> bool:
        node = self._view.judge(operator)
        return node.accepted and not node.eviction

    def plans(self) -> list[Plan]:
        """For the nodes left on the CPU, and those with a warning that a rewrite wholly removes."""
        wary = Search(self._view, self._facts, self._exact, self._barred, is_wary=True)
        plans: list[Plan] = []
        for node in self._view.nodes:
            plan = None if node.accepted else self.best(node.operator)
            parts = map(self._view.judge, plan.operators) if plan else [node]
            is_warned = any(part.is_warned for part in parts)
            safer = wary.best(node.operator) if is_warned else None
            if safer and (node.eviction or not safer.refused):
                plan = safer
            plans += filter(None, [plan])
        return plans

    def best(self, node: Operator, chain: tuple[Rewrite, ...] = ()) -> Plan | None:
        """A chain uses a rewrite once, so it cannot go round in a circle. Composites may nest."""
        if node in self._barred:
            self.declined[node].append(self._barred[node])
            return None
        plans = []
        for rewrite in REWRITES if node.outputs and len(chain) < _LONGEST_CHAIN else ():
            is_fresh = rewrite not in chain or node.op == "STABLEHLO_COMPOSITE"
            if is_fresh and node.op in (rewrite.operators or [node.op]):
                try:
                    plans.append(self._follow(rewrite, node, (*chain, rewrite)))
                except DeclinedError as reason:
                    if str(reason):
                        self.declined[node].append(f"{rewrite.name}: {reason}")
        if not self._facts.is_sized(node):
            self.declined[node].append("any rewrite: its shapes are not fixed before the run")
        return min(plans, key=lambda plan: plan.cost, default=None)

    def _follow(self, rewrite: Rewrite, node: Operator, chain: tuple[Rewrite, ...]) -> Plan:
        operators, rewrites, accuracy = [], [rewrite], rewrite.accuracy_at(node)
        for operator in self._apply(rewrite, node):
            operator.version = lowest_version(operator)
            is_runnable = _rank(operator) <= _LITERT_RANK or (
                len(chain) == 1 and operator.op == node.op
            )
            if (_is_reshape(operator) and self._facts.is_sized(operator)) or (
                is_runnable and self.accepts(operator)
            ):
                operators.append(operator)
            elif plan := self.best(operator, chain):
                operators += plan.operators
                rewrites += plan.rewrites
                accuracy = max(accuracy, plan.accuracy)
            else:
                raise DeclinedError(self._new_objection(node, operator))
            require(len(operators) <= 2 * MAX_NODES, f"it would take over {MAX_NODES} nodes")
        require(not (self._exact and accuracy), "it is not exact")
        operators = merge_reshapes(operators, node.outputs, operators)
        require(len(operators) <= MAX_NODES, f"it would take over {MAX_NODES} nodes")
        refused = sum(
            _is_reshape(operator) and not self.accepts(operator) for operator in operators
        )
        return Plan(node, operators, tuple(dict.fromkeys(rewrites)), accuracy, refused)

    def _new_objection(self, node: Operator, part: Operator) -> str:
        known = {finding.cause for finding in self._view.judge(node).refusals}
        found = [
            finding for finding in self._view.judge(part).refusals if finding.cause not in known
        ]
        return f"its {part.op} is refused too ({found[0]})" if found else ""

    def _apply(self, rewrite: Rewrite, node: Operator) -> list[Operator]:
        require(self._facts.is_sized(node) or not rewrite.needs_shapes)
        sketch = Sketch(node, self._facts)
        try:
            return sketch.finished(rewrite.function(sketch, node, *node.inputs))
        except MALFORMED as error:
            raise DeclinedError(f"the node is malformed ({error!r})") from None


def _rank(operator: Operator) -> int:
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
