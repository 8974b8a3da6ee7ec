"""Deciding which folds and plans to keep: those that leave the model better placed."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lowlite.delegates import Target
from lowlite.delegates.costs import multiply_adds
from lowlite.delegates.nodes import GraphView
from lowlite.delegates.report import Report, Verdict, placement
from lowlite.model import Model, Operator, Tensor, editing
from lowlite.model.calls import live_graphs
from lowlite.rewrite.facts import Facts
from lowlite.rewrite.scalars import fenced
from lowlite.rewrite.search import Plan, Search, is_taken, merge_reshapes

Cluster = list[Plan]  # plans that help only if all of them are applied


class Score(NamedTuple):
    """Lower is better."""

    new_faults: int
    faults: int
    work: int  # multiply-adds left on the CPU
    nodes: int  # left on the CPU
    has_refusals: bool  # without any, only the limits on partitions are in the way
    partitions: int


class Judge:
    def __init__(self, target: Target, original: Model, report: Report) -> None:
        self.target = target
        self._work = sum(node.multiply_adds for node in report.nodes)
        self._left = sum(not node.delegated for node in report.nodes)
        self._faults = self._faults_in(original, report)

    def score(self, model: Model, report: Report | None = None) -> Score:
        """Plainer forms may do more work, which does not count against a model that was all on the
        CPU anyway. And where the target takes nothing, having fewer nodes is no gain.
        """
        report, running = report or placement(model, self.target), live_graphs(model)
        nodes = [node for node in report.nodes if node.subgraph in running]
        left = [node for node in nodes if not node.delegated]
        faults = self._faults_in(model, report)
        return Score(
            (faults - self._faults).total(),
            faults.total(),
            min(sum(node.multiply_adds for node in left), self._work),
            max(len(left), self._left) if left and len(left) == len(nodes) else len(left),
            not all(node.accepted for node in nodes),
            sum(partition.subgraph in running for partition in report.partitions),
        )

    def _faults_in(self, model: Model, report: Report) -> Counter[tuple[str, ...]]:
        """Each goes by its operator and the names of its outputs, which outlast other changes."""
        running = live_graphs(model)
        operators = [
            model.graphs[node.subgraph].operators[node.index]
            for node in report.nodes
            if node.subgraph in running and is_fault(node, self.target)
        ]
        return Counter((node.op, *(x.name for x in node.outputs)) for node in operators)


def is_fault(node: Verdict, target: Target) -> bool:
    """Whether the node has a warning, and the target gets to see it."""
    return bool(node.warnings) and (node.delegated or target.reads_refused)


def fold(view: GraphView, facts: Facts) -> list[Operator]:
    """Store the results of refused nodes that no run changes, and of the nodes that follow.

    Weights stay compressed unless the target takes the layers that read them.
    """
    stored: set[Tensor] = set()
    for node in view.nodes:
        if not node.outputs or not facts.is_known(node.output):
            continue
        if node.op == "DEQUANTIZE":
            is_wanted = not is_taken(node) and all(n.accepted for n in view.consumers(node.output))
        else:
            is_wanted = not is_taken(node) or not stored.isdisjoint(node.inputs)
        if is_wanted:
            stored.update(node.outputs)
    if not stored:
        return []
    for tensor in stored:
        tensor.data = facts.value(tensor)
    graph = view.model.graphs[view.number]
    remaining = [operator for operator in graph.operators if stored.isdisjoint(operator.outputs)]
    live = editing.live_operators(remaining, editing.results_of(view.model, view.number))
    graph.operators, kept = live, set(live)
    return [node.operator for node in view.nodes if node.operator not in kept]


class Trial:
    """One graph with some of its plans applied."""

    def __init__(self, view: GraphView, judge: Judge, clusters: Iterable[Cluster]) -> None:
        self.clusters = list(clusters)
        self.plans = [plan for cluster in self.clusters for plan in cluster]
        model, graph = view.model, view.model.graphs[view.number]
        chosen = {plan.node: plan.operators for plan in self.plans}
        spliced = [new for old in graph.operators for new in chosen.get(old, [old])]
        fresh = {operator for plan in self.plans for operator in plan.operators}
        merged = merge_reshapes(spliced, editing.results_of(model, view.number), fresh)
        written = {tensor for operator in fresh for tensor in operator.outputs}
        self.operators = [
            part
            for each in merged
            for part in ([each] if written.isdisjoint(each.outputs) else fenced(view, each))
        ]
        self.has_fences = self.operators != merged

        graphs = list(model.graphs)
        graphs[view.number] = dataclasses.replace(graph, operators=self.operators)
        changed = dataclasses.replace(model, graphs=graphs)
        report = placement(changed, judge.target)
        self.score = judge.score(changed, report)
        self._is_delegated = {
            tensor: node.delegated
            for node in report.nodes
            if node.subgraph == view.number
            for tensor in self.operators[node.index].outputs
        }

    def is_stranded(self, cluster: Cluster) -> bool:
        """Whether what is left of the cluster's operators is all on the CPU."""
        written = [x for plan in cluster for node in plan.operators for x in node.outputs]
        return {self._is_delegated[x] for x in written if x in self._is_delegated} == {False}


def rewrite_graph(view: GraphView, search: Search, judge: Judge) -> Trial:
    """Apply the plans that help."""
    clusters = [each for each in _clusters(search.plans(), search) if _is_gain(each, view, search)]
    best = Trial(view, judge, clusters)
    worse: list[list[Cluster]] = []  # than an earlier best, so not worth placing again

    def drop(unwanted: list[Cluster]) -> bool:
        """Do without these, unless the model is worse for it."""
        nonlocal best
        kept = [cluster for cluster in best.clusters if cluster not in unwanted]
        if kept != best.clusters and kept not in worse:
            if (trial := Trial(view, judge, kept)).score <= best.score:
                best = trial
            else:
                worse.append(kept)
        return kept == best.clusters

    def drop_stranded() -> None:
        stranded = list(filter(best.is_stranded, best.clusters))
        # Some may be on the CPU on purpose, to keep a faulty node from the target.
        if not drop(stranded):
            drop([each for each in stranded if not _has_fault(each, view)])

    drop_stranded()
    # Each kind of change must earn its place beside the others, which it may depend on.
    kinds = defaultdict(list)
    for cluster in best.clusters:
        kinds[frozenset(plan.rewrites[0].name for plan in cluster)].append(cluster)
    for alike in kinds.values():
        drop(alike)
    drop_stranded()
    drop(best.clusters)
    graph = view.model.graphs[view.number]
    graph.operators = []
    editing.append(graph, best.operators)
    return best


def _has_fault(cluster: Cluster, view: GraphView) -> bool:
    nodes = {plan.node for plan in cluster}
    return any(node.is_warned for node in view.nodes if node.operator in nodes)


def _clusters(plans: Sequence[Plan], search: Search) -> list[Cluster]:
    """Plans that meet at refused RESHAPEs, which cancel only if both sides are applied."""
    writers: dict[Tensor | None, Plan] = {}
    clusters: dict[Plan, Cluster] = {}
    for plan in plans:
        clusters[plan] = [plan]
        if plan.refused:
            for writer in filter(None, map(writers.get, plan.node.inputs)):
                if clusters[writer] is not clusters[plan]:
                    joined = clusters[writer] + clusters[plan]
                    clusters |= dict.fromkeys(joined, joined)
            for operator in plan.operators:
                if not search.takes(operator):
                    writers |= dict.fromkeys(operator.outputs, plan)
    distinct = {id(cluster): cluster for cluster in clusters.values()}
    return [sorted(cluster, key=plans.index) for cluster in distinct.values()]


def _is_gain(cluster: Cluster, view: GraphView, search: Search) -> bool:
    """RESHAPEs that stay on the CPU must be fewer than the nodes that leave it."""
    nodes = {plan.node for plan in cluster}
    has_work = any(multiply_adds(view.judge(node)) for node in nodes)
    if has_work or _has_fault(cluster, view) or not any(plan.refused for plan in cluster):
        return True
    results = editing.results_of(view.model, view.number)
    needed = [
        tensor
        for node in nodes
        for tensor in node.outputs
        if tensor in results or any(n.operator not in nodes for n in view.consumers(tensor))
    ]
    operators = [operator for plan in cluster for operator in plan.operators]
    merged = merge_reshapes(operators, needed, operators)
    replaced = nodes.union(*(plan.upstream for plan in cluster))
    return sum(not search.takes(operator) for operator in merged) < len(replaced)
