"""From each node's findings to a few causes, in the order in which they are worth mending.

A cause's own nodes say little of its cost. One refused ADD has no multiply-adds, yet it can cut a
backbone in two, of which the GPU delegate keeps only the larger half. So the graph is partitioned
again as if the cause were mended, and once more as if it were the only one left.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from heapq import nlargest
from typing import NamedTuple

from lowlite.delegates.advice import advice
from lowlite.delegates.diagnosis import Diagnosis
from lowlite.delegates.nodes import Finding, Node
from lowlite.delegates.rules import Kind

_MOST_WEIGHED = 50  # each takes two passes over the graph, and every node may have its own cause


@dataclass(frozen=True)
class Cause:
    """One rule, limit or fact about the model, and the nodes that fall under it."""

    kind: Kind
    text: str
    example: str  # what was found in the first node
    nodes: tuple[int, ...]  # indices into the report's
    multiply_adds: int  # of those nodes
    frees: int  # the multiply-adds that move to the delegate if those nodes alone are mended
    blocks: int  # those that stay on the CPU if all the others are mended
    partitions: int  # how many there are if those nodes alone are mended
    fails: bool  # it makes the whole delegate fail
    symptom: bool  # it goes away with the other causes
    advice: str


class Case(NamedTuple):
    """What is known of one node."""

    node: Node
    findings: Sequence[Finding]
    multiply_adds: int
    is_built: bool  # so that a failure in it counts


class Outcome(NamedTuple):
    multiply_adds: int  # that are delegated
    partitions: int


Group = dict[int, Finding]  # by the node's place in the report
Foresight = Callable[[Collection[int]], Outcome]  # if the nodes at these places were mended


def root_causes(cases: Mapping[int, Case], foresee: Foresight) -> tuple[Cause, ...]:
    diagnosis = Diagnosis([case.node for case in cases.values()])
    groups = _with_post_processing_merged(_grouped(cases, diagnosis), cases, diagnosis)
    groups = _with_same_nodes_merged(groups)
    roots = [group for group in groups if _is_root(_first(group))]
    refused = set().union(*roots)
    now, best = foresee(()), foresee(refused)

    def work(group: Group) -> int:
        return sum(cases[place].multiply_adds for place in group)

    largest = nlargest(_MOST_WEIGHED, roots, key=lambda group: (work(group), len(group)))

    def weighed(group: Group) -> Cause:
        finding, is_weighed = _first(group), any(group is each for each in largest)
        alone = foresee(group) if is_weighed else now
        last = foresee(refused - group.keys()) if is_weighed else best
        return Cause(
            finding.kind,
            finding.cause,
            finding.found,
            tuple(group),
            work(group),
            frees=max(alone.multiply_adds - now.multiply_adds, 0),
            blocks=max(best.multiply_adds - last.multiply_adds, 0),
            partitions=alone.partitions,
            fails=finding.fails and any(cases[place].is_built for place in group),
            symptom=finding.is_symptom,
            advice=advice(finding, [cases[place].node for place in group], diagnosis),
        )

    return tuple(sorted(map(weighed, groups), key=lambda cause: _urgency(cause, now), reverse=True))


def _urgency(cause: Cause, now: Outcome) -> tuple[int, ...]:
    """A failure comes first and a symptom last. Between them, work counts before partitions."""
    joined = max(now.partitions - cause.partitions, 0)
    gain = cause.frees + cause.blocks
    return cause.fails, not cause.symptom, gain, cause.multiply_adds, joined, len(cause.nodes)


def _first(group: Group) -> Finding:
    return next(iter(group.values()))


def _is_root(finding: Finding) -> bool:
    return finding.kind == "refusal" and not finding.is_symptom


def _grouped(cases: Mapping[int, Case], diagnosis: Diagnosis) -> list[Group]:
    """Where one fact explains why a node is refused, it stands in for the node's refusals."""
    groups: defaultdict[tuple[Kind, str], Group] = defaultdict(dict)
    for place, (node, findings, *_) in cases.items():
        if not node.accepted and (fact := diagnosis.sole_reason(node)):
            findings = [fact, *(each for each in findings if each.kind != "refusal")]
        for finding in findings:
            groups[finding.kind, finding.cause][place] = finding
    return list(groups.values())


def _with_post_processing_merged(
    groups: list[Group], cases: Mapping[int, Case], diagnosis: Diagnosis
) -> list[Group]:
    """Non-maximum suppression brings a crowd of small nodes, which break a rule each."""

    def is_late(group: Group) -> bool:
        nodes = (cases[place].node for place in group)
        return _is_root(_first(group)) and all(map(diagnosis.is_post_processing, nodes))

    if len(late := list(filter(is_late, groups))) < 2:
        return groups
    merged = dict.fromkeys(sorted(set().union(*late)), diagnosis.post_processing)
    return [merged, *(group for group in groups if not is_late(group))]


def _with_same_nodes_merged(groups: list[Group]) -> list[Group]:
    """Rules that refuse just the same nodes are mended together."""
    alike = defaultdict(list)
    for number, group in enumerate(groups):
        alike[tuple(group) if _is_root(_first(group)) else number].append(group)
    return [
        {place: _joined([group[place] for group in same]) for place in same[0]}
        for same in alike.values()
    ]


def _joined(findings: list[Finding]) -> Finding:
    """As in "the GPU needs this, and needs that"."""
    first, *others = (each.cause for each in findings)
    subject = first.partition(" needs ")[0]
    return replace(
        findings[0],
        cause=", and ".join([first, *(each.removeprefix(f"{subject} ") for each in others)]),
        found=", ".join(dict.fromkeys(each.found for each in findings if each.found)),
    )
