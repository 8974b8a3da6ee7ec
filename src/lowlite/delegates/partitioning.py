"""From verdicts to partitions: the limits under which an accepted node still stays on the CPU."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from lowlite.delegates.nodes import Finding, GraphView, quoted
from lowlite.delegates.subsets import Edges, claimed_subsets
from lowlite.model import Operator

_UNORDERED = Finding(
    "refusal",
    "LiteRT cannot order this subgraph's nodes, so every delegate fails",
    advice="The file is damaged. Convert the model again.",
)


@dataclass
class Split:
    operators: list[Operator]  # with the inputs that they read once the delegate is applied
    subsets: list[list[int]] = field(default_factory=list)
    left: dict[int, Finding] = field(default_factory=dict)  # why an accepted node is in no subset

    def leave(self, indices: Iterable[int], cause: str, found: str = "") -> None:
        self.left |= dict.fromkeys(indices, Finding("refusal", cause, found, is_symptom=True))


def split_graph(graph: GraphView, edges: Edges, mended: Collection[int] = ()) -> Split:
    """`mended` has nodes to treat as accepted. If one already is, so are its graph's shapes."""
    target = graph.target
    split = Split([node.operator for node in graph.nodes])
    accepted = {node.index for node in graph.nodes if node.accepted}
    if target.static_only and graph.allocations.dynamic and accepted.isdisjoint(mended):
        split.left = dict.fromkeys(accepted, dynamic_shapes(graph))
        return split
    accepted.update(mended)

    weights = [node for node in graph.nodes if target.reads_float16 and node.widens_weights]
    candidates = accepted - {node.index for node in weights}
    if weights and len(candidates) + len(weights) == len(graph.nodes):
        candidates, weights = set(range(len(graph.nodes))), []
    split.leave(
        accepted - candidates,
        f"{target.title} reads float16 weights as they are stored, "
        "and takes their DEQUANTIZE only with the whole subgraph",
    )

    def grouped(claimed: set[int]) -> list[list[int]] | None:
        if target.partitions:
            return target.partitions(graph, claimed)
        return claimed_subsets(split.operators, claimed, edges)

    preview = grouped(candidates)
    if preview is None:
        split.left = dict.fromkeys(accepted, _UNORDERED)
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


def dynamic_shapes(graph: GraphView) -> Finding:
    tensor, (index, reason) = next(iter(graph.allocations.dynamic.items()))
    place = f" of subgraph {graph.number}" if graph.number else ""
    origin = f"node {index}{place} ({graph.nodes[index].name})"
    return Finding(
        "refusal",
        f"{graph.target.title} needs every tensor of a subgraph to have a static shape",
        f"{origin} makes {quoted(tensor)} dynamic ({reason})",
    )
