"""From verdicts to partitions: the limits under which an accepted node still stays on the CPU."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from lowlite.delegates.nodes import Finding, GraphView, quoted
from lowlite.delegates.subsets import Edges, claimed_subsets
from lowlite.model import Operator


@dataclass
class Split:
    operators: list[Operator]  # with the inputs that they read once the delegate is applied
    subsets: list[list[int]] = field(default_factory=list)
    left: dict[int, Finding] = field(default_factory=dict)  # why an accepted node is in no subset

    def leave(self, indices: Iterable[int], cause: str, found: str = "") -> None:
        self.left |= dict.fromkeys(indices, Finding("refusal", cause, found))


def split_graph(graph: GraphView, edges: Edges) -> Split:
    target = graph.target
    split = Split([node.operator for node in graph.nodes])
    accepted = {node.index for node in graph.nodes if node.accepted}
    if target.static_only and graph.allocations.dynamic:
        split.leave(accepted, _dynamic_cause(graph))
        return split

    for node in graph.nodes:
        if node.eviction:
            split.leave([node.index], node.eviction.cause, node.eviction.found)
            accepted.remove(node.index)

    weights = [node for node in graph.nodes if target.reads_float16 and node.widens_weights]
    candidates = accepted - {node.index for node in weights}
    if weights and len(candidates) + len(weights) == len(graph.nodes):
        candidates, weights = set(range(len(graph.nodes))), []
    split.leave(
        accepted - candidates,
        f"on {target.title}, float16 weights are read as stored, "
        "and their DEQUANTIZE is delegated only with the whole subgraph",
    )

    def grouped(claimed: set[int]) -> list[list[int]] | None:
        if target.partitions:
            return target.partitions(graph, claimed)
        return claimed_subsets(split.operators, claimed, edges)

    preview = grouped(candidates)
    if preview is None:
        split.leave(accepted, "LiteRT cannot order this subgraph's nodes, so every delegate fails")
        return split
    split.leave(candidates.difference(*preview), "the compiler removed the node")
    kept = _keep_largest(graph, preview, split)
    stored = {node.output: node.inputs[0] for node in weights}
    for index in kept if stored else ():
        inputs = [stored.get(tensor, tensor) for tensor in graph.nodes[index].inputs]
        split.operators[index] = replace(split.operators[index], inputs=inputs)
    # The runtime partitions again with only the kept nodes, which can regroup them.
    split.subsets = grouped(kept) or []
    return split


def _keep_largest(graph: GraphView, preview: list[list[int]], split: Split) -> set[int]:
    """Of partitions of one size LiteRT may keep any; with up to 16 it keeps the earliest."""
    title, most, least = graph.target.title, graph.target.max_partitions, graph.target.min_nodes
    kept: set[int] = set()
    for place, subset in enumerate(sorted(preview, key=len, reverse=True)):
        found = f"its partition has {len(subset)} node{'s' * (len(subset) > 1)}"
        if len(subset) < least:
            split.leave(subset, f"{title} needs at least {least} nodes in a partition", found)
        elif most is not None and place >= most:
            largest = "largest partition" if most == 1 else f"{most} largest partitions"
            split.leave(subset, f"{title} takes only the {largest}", found)
        else:
            kept.update(subset)
    return kept


def _dynamic_cause(graph: GraphView) -> str:
    tensor, (index, reason) = next(iter(graph.allocations.dynamic.items()))
    place = f" of subgraph {graph.number}" if graph.number else ""
    return (
        f"on {graph.target.title}, one dynamic tensor refuses the whole subgraph, and node {index}"
        f"{place} ({graph.nodes[index].name}) makes {quoted(tensor)} dynamic: {reason}"
    )
