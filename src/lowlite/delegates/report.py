"""What a target will do with a model."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from typing import Any

from lowlite.delegates.causes import Case, Cause, Outcome, root_causes
from lowlite.delegates.compiled import against_foreign_code, compiled_target
from lowlite.delegates.costs import multiply_adds, stored_bytes
from lowlite.delegates.dynamic import Allocator
from lowlite.delegates.nodes import Finding, GraphView, Node
from lowlite.delegates.partitioning import split_graph
from lowlite.delegates.rules import Kind, Names, Target, names
from lowlite.delegates.subsets import borders
from lowlite.delegates.targets import find_target
from lowlite.errors import InputError
from lowlite.model import Model, ModelSource, Tensor, load
from lowlite.model.calls import entry_graphs
from lowlite.model.numbering import ordered_nodes


@dataclass(frozen=True)
class Verdict:
    subgraph: int
    index: int
    op: str
    accepted: bool  # by the delegate's test of this node
    delegated: bool  # after the limits on partitions and whole graphs too
    partition: int | None  # an index into the report's
    multiply_adds: int
    reasons: tuple[str, ...]
    warnings: tuple[str, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Partition:
    subgraph: int
    nodes: tuple[int, ...]
    multiply_adds: int
    inputs: tuple[str, ...]  # the tensors that cross the border in each run, so no weights
    outputs: tuple[str, ...]
    input_bytes: int
    output_bytes: int


@dataclass(frozen=True)
class Report:
    target: str
    share: float  # of the multiply-adds that are delegated; of the nodes in a model without any
    fails: bool  # the delegate as a whole, so that in fact it runs nothing
    partitions: tuple[Partition, ...] = field(repr=False)
    causes: tuple[Cause, ...] = field(repr=False)  # root causes first
    nodes: tuple[Verdict, ...] = field(repr=False)
    resolver: tuple[str, ...] = field(default=(), repr=False)  # the calls that register its kernels


def check(
    model: ModelSource,
    target: str | Target | None = None,
    *,
    compiled: ModelSource | None = None,
    backends: Names | None = None,
    max_partitions: int | None = None,
    min_nodes: int | None = None,
) -> Report:
    """Say which nodes the target takes and why not the others. Keywords override its defaults.

    With `compiled` in place of a target, say what a vendor's compiler took when it wrote that file.
    """
    changes: dict[str, Any] = {
        "backends": None if backends is None else names(backends),
        "max_partitions": max_partitions,
        "min_nodes": min_nodes,
    }
    changes = {name: value for name, value in changes.items() if value is not None}
    model = load(model)
    if compiled is not None and target is None and not changes:
        return _Checker(model, compiled_target(model, compiled)).explained()
    if compiled is not None or target is None:
        raise InputError("Give either a target, with any limits, or a compiled file alone.")
    found = find_target(target)
    found = found.derive(found.name, **changes)
    found.require(*against_foreign_code(model, found))
    return _Checker(model, found).explained()


def placement(model: Model, target: Target) -> Report:
    """A report without causes, which take most of the time, for comparing versions of a model."""
    return _Checker(model, target).report()


class _Checker:
    def __init__(self, model: Model, target: Target) -> None:
        self.model, self.target = model, target
        allocator = Allocator(model)
        self.graphs = [GraphView(model, n, target, allocator) for n in range(len(model.graphs))]
        self.verdicts: list[Verdict] = []
        self.partitions: list[Partition] = []
        self.cases: dict[int, Case] = {}  # of the nodes that run, by their place in `verdicts`
        self.edges = ordered_nodes(model)

    def explained(self) -> Report:
        report = self.report()
        causes = root_causes(self.cases, self._foresee)
        return replace(report, causes=causes, nodes=self._with_lost_subgraphs())

    def report(self) -> Report:
        self.splits = [split_graph(graph, self.edges[graph.number]) for graph in self.graphs]
        self.work = [[multiply_adds(node) for node in graph.nodes] for graph in self.graphs]
        absorbed = self._absorb_callees()
        for graph in self.graphs:
            self._add_graph(graph, graph.number in absorbed)
        running = [verdict for verdict in self.verdicts if verdict.subgraph not in absorbed]
        return Report(
            self.target.name,
            _share(running),
            bool(self._failing()),
            tuple(self.partitions),
            (),
            tuple(self.verdicts),
            self._resolver(),
        )

    def _resolver(self) -> tuple[str, ...]:
        if self.target.registration is None:
            return ()
        used = {node.name for graph in self.graphs for node in graph.nodes}
        return tuple(sorted(map(self.target.registration, used & self.target.operators.keys())))

    def _absorb_callees(self) -> set[int]:
        """The graphs that only delegated nodes call, which never run. Callers get their work."""
        callers = defaultdict(list)
        for graph in self.graphs:
            for node in graph.nodes:
                for callee in node.operator.subgraphs:
                    callers[callee].append((graph.number, node.index))
        taken = [{index for subset in split.subsets for index in subset} for split in self.splits]
        entries = entry_graphs(self.model)
        above = {callee: {number for number, _ in calls} for callee, calls in callers.items()}
        absorbed: dict[int, None] = {}
        for callee in TopologicalSorter(above).static_order():
            calls = [] if callee in entries else callers[callee]
            if calls and all(n in absorbed or index in taken[n] for n, index in calls):
                absorbed[callee] = None
        for callee in reversed(absorbed):
            total, self.work[callee] = sum(self.work[callee]), [0] * len(self.work[callee])
            for number, index in callers[callee]:
                self.work[number][index] += total
        return set(absorbed)

    def _add_graph(self, graph: GraphView, is_absorbed: bool) -> None:
        split, work = self.splits[graph.number], self.work[graph.number]
        places = {} if is_absorbed else self._add_partitions(graph)
        for node in graph.nodes:
            left = None if is_absorbed else split.left.get(node.index)
            findings = (*node.refusals, *filter(None, [left]), *node.remarks)
            if not is_absorbed:
                is_built = node.index in places or self.target.reads_refused
                self.cases[len(self.verdicts)] = Case(node, findings, work[node.index], is_built)
            self.verdicts.append(
                Verdict(
                    graph.number,
                    node.index,
                    node.op,
                    accepted=node.accepted,
                    delegated=node.accepted if is_absorbed else node.index in places,
                    partition=places.get(node.index),
                    multiply_adds=work[node.index],
                    reasons=_texts(findings, "refusal"),
                    warnings=_texts(findings, "warning"),
                    notes=_texts(findings, "note"),
                )
            )

    def _add_partitions(self, graph: GraphView) -> dict[int, int]:
        """Returns the partition of each delegated node."""

        def crossing(tensors: list[Tensor]) -> list[Tensor]:
            return [tensor for tensor in tensors if not graph.stored_source(tensor)]

        split, work = self.splits[graph.number], self.work[graph.number]
        ends = borders(split.operators, split.subsets, graph.outputs)
        places: dict[int, int] = {}
        for subset, (reads, writes) in zip(split.subsets, ends, strict=True):
            places |= dict.fromkeys(subset, len(self.partitions))
            inputs, outputs = crossing(reads), crossing(writes)
            self.partitions.append(
                Partition(
                    graph.number,
                    tuple(subset),
                    sum(work[index] for index in subset),
                    tuple(tensor.name for tensor in inputs),
                    tuple(tensor.name for tensor in outputs),
                    sum(map(stored_bytes, inputs)),
                    sum(map(stored_bytes, outputs)),
                )
            )
        return places

    def _foresee(self, places: Collection[int]) -> Outcome:
        mended = defaultdict(list)
        for place in places:
            mended[self.verdicts[place].subgraph].append(self.verdicts[place].index)
        work = partitions = 0
        for graph, split in zip(self.graphs, self.splits, strict=True):
            indices = mended[graph.number]
            if indices:
                split = split_graph(graph, self.edges[graph.number], indices)
            # A compiler's partitions may be read from its file, and so lack the mended nodes.
            taken = set(indices if self.target.partitions else ()).union(*split.subsets)
            work += sum(self.work[graph.number][index] for index in taken)
            partitions += len(split.subsets)
        return Outcome(work, partitions)

    def _with_lost_subgraphs(self) -> tuple[Verdict, ...]:
        """One delegate builds all the subgraphs, so each says that it is lost with another."""
        verdicts, failing = list(self.verdicts), self._failing()
        told = {node.graph.number for node in failing}
        for place, verdict in enumerate(verdicts) if failing else ():
            if verdict.partition is not None and verdict.subgraph not in told:
                told.add(verdict.subgraph)
                lost = (
                    f"the whole delegate fails at node {failing[0].index} of subgraph "
                    f"{failing[0].graph.number}, so this subgraph is not delegated either"
                )
                verdicts[place] = replace(verdict, warnings=(*verdict.warnings, lost))
        return tuple(verdicts)

    def _failing(self) -> list[Node]:
        built = [case for case in self.cases.values() if case.is_built]
        return [case.node for case in built if any(each.fails for each in case.findings)]


def _texts(findings: Sequence[Finding], kind: Kind) -> tuple[str, ...]:
    return tuple(str(finding) for finding in findings if finding.kind == kind)


def _share(verdicts: list[Verdict]) -> float:
    if total := sum(verdict.multiply_adds for verdict in verdicts):
        return sum(verdict.multiply_adds for verdict in verdicts if verdict.delegated) / total
    return sum(verdict.delegated for verdict in verdicts) / len(verdicts) if verdicts else 0.0
