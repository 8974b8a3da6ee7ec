"""Making a graph that was converted for one batch size compute several such batches at once.

Converters build the batch into much more than RESHAPEs. At a batch of 1 they drop its axis, reduce
over it, merge it with attention heads, and join constants such as a class token to the data. So the
batch is not looked for. As in JAX's `vmap`, each tensor that depends on the inputs holds the
original's values for one copy after another: shape [n, ...] becomes [copies * n, ...]. A rule for
each operator, in `operators.py`, keeps that so.
"""

import dataclasses
from collections.abc import Iterator, Sequence

from lowlite.delegates.nodes import MALFORMED, quoted
from lowlite.model import Operator, Tensor, editing
from lowlite.model.versions import lowest_version
from lowlite.rewrite.batching.operators import RULES, one_by_one
from lowlite.rewrite.batching.sketch import BatchSketch, stacked
from lowlite.rewrite.facts import Facts
from lowlite.rewrite.library.stablehlo import inline_composite
from lowlite.rewrite.rules import DeclinedError, name_of, require
from lowlite.rewrite.search import LITERT_RANK, merge_reshapes, rank_of
from lowlite.rewrite.sketch import Sketch


class UnbatchableError(Exception):
    """The message names the node, and says why."""


def repeat(
    facts: Facts, number: int, inputs: Sequence[Tensor], copies: int
) -> dict[Operator, Operator]:
    """Give a settled graph that many copies of these inputs.

    Returns the node that each new operator stands for.
    """
    graph, batcher = facts.model.graphs[number], _Batcher(facts, inputs, copies)
    origins: dict[Operator, Operator] = {}
    for node in graph.operators:
        try:
            origins |= dict.fromkeys(batcher.replacement(node), node)
        except (DeclinedError, *MALFORMED) as reason:
            result = f" that gives {quoted(node.outputs[0])}" if node.outputs else ""
            raise UnbatchableError(f"the {node.op}{result}: {reason}") from None
    for output in dict.fromkeys(graph.outputs):
        if output not in batcher.twins:
            raise UnbatchableError(f"output {quoted(output)}: it does not depend on the batch")

    # The original tensors stay, with new shapes, since inputs, outputs and signatures name them.
    originals = {twin: tensor for tensor, twin in batcher.twins.items()}
    for twin, tensor in originals.items():
        vars(tensor).update(vars(twin))
    origins = {editing.rewired(operator, originals): node for operator, node in origins.items()}
    by_outputs = {(*operator.outputs,): node for operator, node in origins.items()}
    merged = merge_reshapes(list(origins), editing.results_of(facts.model, number), origins)
    graph.operators = []
    editing.append(graph, merged)
    return {operator: by_outputs[(*operator.outputs,)] for operator in merged}


class _Batcher:
    def __init__(self, facts: Facts, inputs: Sequence[Tensor], copies: int) -> None:
        self._facts, self._copies = facts, copies
        self.twins: dict[Tensor, Tensor] = {}  # of the tensors that differ between copies
        self._stack(inputs)

    def _stack(self, tensors: Sequence[Tensor]) -> None:
        for x in tensors:
            twin = dataclasses.replace(x, shape=stacked(x.shape, self._copies), buffer=None)
            if x in self._facts.unsized:
                self._facts.unsized.add(twin)
            else:
                twin.shape_signature = None
            self.twins[x] = twin

    def replacement(self, node: Operator) -> Iterator[Operator]:
        if self.twins.keys().isdisjoint(node.inputs):
            yield node
        elif node.outputs and all(map(self._facts.is_known, node.outputs)):  # such as SHAPE
            for output in node.outputs:
                output.data = self._facts.value(output)
        elif node.op == "STABLEHLO_COMPOSITE":
            body = Sketch(node, self._facts)
            for part in body.finished(inline_composite(body, node, *node.inputs)):
                self._facts.visit(part)
                yield from self.replacement(part)
        else:
            yield from self._batched(node)

    def _batched(self, node: Operator) -> list[Operator]:
        require(node.op != "ASSIGN_VARIABLE", "a resource variable has the batch built in")
        # A recurrent layer has a row of state for each sample. LiteRT zeroes it at the start.
        states = [x for x in node.inputs if x and x.is_variable]
        self._stack([x for x in (*states, *node.outputs) if x not in self.twins])
        b = self._sketch(node)
        if not self._facts.is_sized(node):
            is_source = self._facts.unsized.isdisjoint(node.inputs)
            require(not is_source or node.op.startswith("RESIZE"), "its shapes depend on the data")
            return [b.node]
        try:
            if (results := RULES.get(name_of(node), one_by_one)(b, node, *node.inputs)) is None:
                if not states:  # they are not in the graph yet, so the node cannot be lowered
                    self._require_fit(b.node)
                return [b.node]
            require(_is_runnable(b.operators, node))
        except DeclinedError:
            if states or node.subgraphs:
                raise
            self._stack(node.outputs)
            b = self._sketch(node)
            results = one_by_one(b, node)
        operators = b.finished(results)
        for operator in operators:
            operator.version = lowest_version(operator)
        return operators

    def _sketch(self, node: Operator) -> BatchSketch:
        return BatchSketch(node, self.twins, self._facts, self._copies)

    def _require_fit(self, node: Operator) -> None:
        """The node itself must treat its first axis as the batch."""
        wanted, self._facts.misfit = [output.shape for output in node.outputs], None
        self._facts.visit(node)
        is_fit = [output.shape for output in node.outputs] == wanted and not self._facts.misfit
        require(is_fit, "it has the batch built in")


def _is_runnable(operators: Sequence[Operator], original: Operator) -> bool:
    most = max(LITERT_RANK, rank_of(original))
    return all(
        rank_of(each) <= most for each in operators if each.op not in ("RESHAPE", "TRANSPOSE")
    )
