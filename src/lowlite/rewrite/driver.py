"""`fix`: settle shapes, fold, rewrite, and check the result against the original."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import TopologicalSorter

from lowlite.delegates import Target, check
from lowlite.delegates.nodes import GraphView
from lowlite.delegates.report import Report, placement
from lowlite.errors import Error, InputError
from lowlite.model import Model, Operator, editing, load
from lowlite.model.calls import entry_graphs, live_graphs
from lowlite.rewrite import batching, indices
from lowlite.rewrite import sizing as sizes
from lowlite.rewrite.advice import Obstacle, faults, obstacles
from lowlite.rewrite.detection.fusion import annotated_functions, fuse
from lowlite.rewrite.facts import Engine, Facts
from lowlite.rewrite.overwriting import protect
from lowlite.rewrite.placement import Judge, Score, fold, rewrite_graph
from lowlite.rewrite.rules import Accuracy
from lowlite.rewrite.search import Plan, Search, is_taken
from lowlite.rewrite.sizing import Sizing
from lowlite.rewrite.verification import (
    BrokenError,
    Difference,
    UnrunnableError,
    compare,
    compare_alone,
    require_repeatable,
)


class VerificationError(Error, RuntimeError):
    """A rewritten model does not give the original's results."""


@dataclass(frozen=True)
class Change:
    rewrites: tuple[str, ...]  # the first applied to the nodes, the others to what it emitted
    text: str
    subgraph: int
    nodes: tuple[int, ...]  # in the original
    error: str | None  # None where it is exact


@dataclass(frozen=True)
class Result:
    model: Model = field(repr=False)
    changes: tuple[Change, ...]
    before: Report
    report: Report
    differences: tuple[Difference, ...]
    obstacles: tuple[Obstacle, ...] = field(repr=False)
    notes: tuple[str, ...]
    faults: tuple[Obstacle, ...] = field(repr=False)


Place = tuple[int, int]  # of a node in the original: its graph and its index


@dataclass(frozen=True)
class Preview:
    report: Report  # without causes
    changed: set[Place]


@dataclass
class _Limits:
    """What the rewrites may do. It narrows whenever a result cannot be vouched for."""

    exact: bool
    unverifiable: dict[Place, str] = field(default_factory=dict)  # nodes to leave, and why


@dataclass
class _Verdict:
    differences: list[Difference] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unverifiable: dict[Place, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Steps:
    """The steps that change a whole graph before its nodes are rewritten. Each may be left out."""

    sizing: Sizing
    repeats: bool = True  # builds a larger batch from copies, rather than just resize the inputs
    narrows: bool = True
    folds: bool = True


class _Attempt:
    """The model after those steps, and all that then helps."""

    def __init__(
        self, model: Model, judge: Judge, engine: Engine, steps: _Steps, limits: _Limits
    ) -> None:
        self.model, self.steps, self._judge = editing.copy(model), steps, judge
        self.sizing, self.facts = steps.sizing, Facts(self.model, engine)
        self.plans: list[Plan] = []
        self.changes: list[Change] = []
        self.declined: dict[str, list[str]] = {}
        self.places = {
            node: (number, index)
            for number, graph in enumerate(self.model.graphs)
            for index, node in enumerate(graph.operators)
        }
        for number in entry_graphs(model):
            if steps.repeats and self.sizing.copies > 1:
                self._repeat(number, Facts(self.model, engine))
            self._narrow(number)
            self._settle(number)
        for number in _callers_first(model):
            if number in live_graphs(self.model):
                self._improve(number, limits)

    @cached_property
    def score(self) -> Score:
        return self._judge.score(self.model)

    @property
    def accuracy(self) -> Accuracy:
        return max((plan.accuracy for plan in self.plans), default=Accuracy.EXACT)

    @property
    def rewrites(self) -> list[str]:
        return [name for change in self.changes for name in change.rewrites]

    def _adopt(self, origins: Mapping[Operator, Operator]) -> None:
        self.places |= {new: self.places[old] for new, old in origins.items()}

    def _repeat(self, number: int, facts: Facts) -> None:
        single, inputs = sizes.one_copy(self.model, number, self.sizing)
        if inputs:
            sizes.settle(facts, number, single)
            self._adopt(batching.repeat(facts, number, inputs, self.sizing.copies))

    def _narrow(self, number: int) -> None:
        view = GraphView(self.model, number, self._judge.target)
        if nodes := indices.narrowable(view) if self.steps.narrows else []:
            self._adopt(indices.narrow(view, nodes))
            self._note("narrow_indices", "Indices of type int64 become int32.", number, nodes)

    def _settle(self, number: int) -> None:
        count, inputs = len(self.facts.corrected), self.model.graphs[number].inputs
        sizes.settle(self.facts, number, self.sizing)
        fixed = [inputs[position] for graph, position in self.sizing.shapes if graph == number]
        if fixed:
            shapes = ", ".join(f"{x.name!r} is {list(x.shape)}" for x in fixed)
            self._note("fix_shapes", f"Input shapes are fixed: {shapes}.", number)
        elif len(self.facts.corrected) > count:
            self._note("store_shapes", "Shapes that the file lacked are filled in.", number)

    def _fold(self, number: int) -> list[Operator]:
        view = GraphView(self.model, number, self._judge.target)
        return fold(view, self.facts) if self.steps.folds else []

    def _improve(self, number: int, limits: _Limits) -> None:
        model, target = self.model, self._judge.target
        if number not in entry_graphs(model):
            self._narrow(number)
            sizes.settle_callee(self.facts, number)
        folded = self._fold(number)
        view = GraphView(model, number, target)
        reasons = limits.unverifiable
        barred = {node: reasons[place] for node, place in self.places.items() if place in reasons}
        search = Search(view, self.facts, limits.exact, barred)
        trial = rewrite_graph(view, search, self._judge)
        plans = trial.plans
        self.plans += plans
        if plans:  # a layer that is now accepted may read weights that are still compressed
            stored = {x for node in self._fold(number) for x in node.outputs}
            folded += [node.operator for node in view.nodes if not stored.isdisjoint(node.outputs)]
        if folded:
            self._note("fold", "Results that no run changes are stored.", number, folded)
        for node in view.nodes:
            if node.outputs and not is_taken(node):
                self.declined[node.output.name] = search.declined[node.operator]
        alike = defaultdict(list)
        for plan in plans:
            alike[plan.rewrites, plan.accuracy].append(self.places[plan.node][1])
        for (rewrites, accuracy), nodes in alike.items():
            names = tuple(rewrite.name for rewrite in rewrites)
            text = " ".join(rewrite.text for rewrite in rewrites)
            self.changes.append(Change(names, text, number, _distinct(nodes), accuracy.statement))
        if trial.has_fences:
            text = "Scalars are made and read on the CPU, since the target would fail on them."
            self._note("fence_scalars", text, number)
        if (folded or plans or self.sizing.copies > 1) and protect(view):
            text = "A tensor is copied where LiteRT would write over it while it is still needed."
            self._note("protect", text, number)

    def _note(self, name: str, text: str, number: int, nodes: Iterable[Operator] = ()) -> None:
        changed = _distinct(self.places[node][1] for node in nodes)
        self.changes.append(Change((name,), text, number, changed, None))

    def finished(self) -> Model:
        """The model as a reader of the written file will have it."""
        pruned = editing.copy(self.model)
        editing.prune(pruned)
        return load(pruned.to_bytes())


def _callers_first(model: Model) -> Iterable[int]:
    """A graph's shapes come from the nodes that call it."""
    order = TopologicalSorter[int]()
    for number, graph in enumerate(model.graphs):
        order.add(number)
        for callee in (callee for node in graph.operators for callee in node.subgraphs):
            order.add(callee, number)
    return order.static_order()


def _distinct(numbers: Iterable[int]) -> tuple[int, ...]:
    return (*sorted(set(numbers)),)


def fix(
    original: Model,
    target: Target,
    engine: Engine,
    exact: bool,
    batch: int | None,
    shapes: Mapping[str, Sequence[int]],
) -> Result:
    before, changes = check(original, target), _fusions(original)
    # A fused operator is the meaning of its function, whose body may be only a placeholder.
    model = base = fuse(original) if changes else original
    judge = Judge(target, base, placement(base, target))
    asked = sizes.requested(base, batch, shapes)
    differences: list[Difference] = []
    notes: list[str] = []
    declined: dict[str, list[str]] = {}
    is_placed = all(node.delegated and not node.warnings for node in before.nodes)
    limits = _Limits(exact)
    while asked.shapes or not is_placed:
        attempt = _best_attempt(base, judge, engine, asked, limits)
        declined = attempt.declined
        if not asked.shapes and attempt.score >= judge.score(base):
            break
        result = attempt.finished()
        verdict = _verified(base, result, attempt, engine)
        if verdict.unverifiable:
            limits.unverifiable |= verdict.unverifiable
        elif excess := _excess(verdict.differences):
            if not attempt.accuracy:
                raise _failure(attempt.rewrites, excess)
            limits.exact = True
            notes.append(f"Only exact rewrites are used. With the others, {excess}.")
        else:
            model, differences, changes = result, verdict.differences, changes + attempt.changes
            notes += verdict.notes
            break
    notes += (
        f"Node {index}{f' of subgraph {number}' if number else ''} is not changed. Tried {reason}."
        for (number, index), reason in sorted(limits.unverifiable.items())
    )
    report = check(model, target)
    left = obstacles(model, report, declined)
    unmended = faults(model, target, report, declined)
    return Result(model, (*changes,), before, report, (*differences,), left, (*notes,), unmended)


def preview(
    model: Model, target: Target, before: Report, engine: Engine, spared: Iterable[Place]
) -> Preview:
    """What `fix` is likely to achieve, from one unverified attempt that leaves some nodes alone."""
    limits = _Limits(exact=False, unverifiable=dict.fromkeys(spared, ""))
    judge, steps = Judge(target, model, before), _Steps(sizes.stored_batch(model))
    attempt = _Attempt(model, judge, engine, steps, limits)
    changed = {(change.subgraph, index) for change in attempt.changes for index in change.nodes}
    editing.prune(attempt.model)
    return Preview(placement(attempt.model, target), changed)


def _fusions(model: Model) -> list[Change]:
    error = "not measured, since the function's body may be a stub"
    return [
        Change(("fuse",), f"The function {node.options['name']} is fused.", number, (index,), error)
        for number, index, node in annotated_functions(model)
    ]


def _best_attempt(
    model: Model, judge: Judge, engine: Engine, asked: Sizing, limits: _Limits
) -> _Attempt:
    def attempt(steps: _Steps) -> _Attempt:
        return _Attempt(model, judge, engine, steps, limits)

    # An open batch is fixed only if that does better than leaving it open.
    frozen = Sizing({**sizes.stored_batch(model).shapes, **asked.shapes}, asked.copies)
    choices = [asked] if frozen == asked else [asked, frozen]
    try:
        attempts = [attempt(_Steps(sizing)) for sizing in choices]
    except batching.UnbatchableError as reason:
        # A loop cannot be repeated, but may have been converted for any batch.
        attempts = [attempt(_Steps(sizing, repeats=False)) for sizing in choices]
        if not sizes.has_open_batch(model, asked) or attempts[0].facts.misfit:
            raise _misfit(str(reason)) from None
    best = min(attempts, key=lambda each: each.score)
    if asked.shapes and best.facts.misfit:
        raise _misfit(best.facts.misfit)
    if "narrow_indices" in best.rewrites:
        best = min(attempt(replace(best.steps, narrows=False)), best, key=lambda each: each.score)
    if "fold" in best.rewrites and best.score.new_faults:
        best = min(attempt(replace(best.steps, folds=False)), best, key=lambda each: each.score)
    best.declined = attempts[-1].declined  # an open batch is no reason if fixing it does not help
    return best


def _misfit(where: str) -> InputError:
    return InputError(
        f"The model does not fit these input shapes. It fails at {where}. "
        "Convert it again with the shapes that you need."
    )


def _verified(original: Model, result: Model, attempt: _Attempt, engine: Engine) -> _Verdict:
    """Where the whole models differ or cannot be run, each change is run alone, to find a fault."""
    verdict, sizing, broken = _Verdict(), attempt.sizing, ""
    entries, doubtful = entry_graphs(original), attempt.plans
    try:
        require_repeatable(attempt.facts)
        for numbers in zip(entries, entry_graphs(result), strict=True):
            verdict.differences += compare(
                engine, (original, result), numbers, attempt.accuracy, sizing.copies
            )
        if not _excess(verdict.differences):
            # The sample may not have taken a branch or entered a loop.
            doubtful = [plan for plan in doubtful if attempt.places[plan.node][0] not in entries]
    except BrokenError as reason:
        broken = str(reason)
    except UnrunnableError as reason:
        if any(original.graphs[n].inputs[i].shape != new for (n, i), new in sizing.shapes.items()):
            raise InputError(f"New input shapes cannot be verified: {reason}.") from None
        verdict.notes.append(
            f"Each change was tested alone, because the whole model cannot be: {reason}."
        )
    for plan in doubtful:
        try:
            _verify_alone(plan, attempt.facts, engine)
        except UnrunnableError as reason:
            why = f"{plan.rewrites[0].name}: it cannot be verified ({reason})"
            verdict.unverifiable[attempt.places[plan.node]] = why
    if broken and not verdict.unverifiable:
        raise _failure(attempt.rewrites, broken)
    return verdict


def _verify_alone(plan: Plan, facts: Facts, engine: Engine) -> None:
    names = [rewrite.name for rewrite in plan.rewrites]
    # No kernel reads a version, so the node may be one that is unsafe to run on noise.
    if names == ["recompute_version"]:
        return
    try:
        differences = compare_alone(engine, plan, facts)
    except BrokenError as reason:
        raise _failure(names, str(reason)) from None
    if (excess := _excess(differences)) and "in_float" in names:
        # With some scales it is the 8-bit kernel that is far from the real result.
        raise UnrunnableError(f"in float, {excess}")
    if excess:
        raise _failure(names, excess)


def _excess(differences: Iterable[Difference]) -> str:
    for each in differences:
        if each.largest > each.allowed:
            return f"{each.output!r} is off by {each.largest:.3g} and {each.allowed:.3g} is allowed"
    return ""


def _failure(rewrites: Iterable[str], excess: str) -> VerificationError:
    names, excess = ", ".join(dict.fromkeys(rewrites)), excess.removesuffix(".")
    return VerificationError(f"Verification failed after {names}: {excess}. Nothing was written.")
