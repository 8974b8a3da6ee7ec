"""The refusals and warnings that are left after the rewrites, and why none of those helped."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lowlite.delegates import Target
from lowlite.delegates.causes import Cause
from lowlite.delegates.report import Report
from lowlite.model import Model
from lowlite.rewrite.placement import is_fault

Declined = Mapping[str, Sequence[str]]  # goes by the name of a node's first output

_FOLLOWS = "These will be delegated once the refused nodes around them are fixed."


@dataclass(frozen=True)
class Obstacle:
    """One rule or limit that still keeps nodes on the CPU, or gives them a warning."""

    cause: str
    nodes: tuple[int, ...]  # indices into the report's
    declined: tuple[str, ...]  # why the rewrites for one of them did not apply
    advice: str


def obstacles(model: Model, report: Report, declined: Declined) -> tuple[Obstacle, ...]:
    causes = [cause for cause in report.causes if cause.kind == "refusal"]
    return tuple(_obstacle(model, report, cause, cause.nodes, declined) for cause in causes)


def faults(
    model: Model, target: Target, report: Report, declined: Declined
) -> tuple[Obstacle, ...]:
    """The warnings on nodes that the target is given."""
    return tuple(
        _obstacle(model, report, cause, places, declined)
        for cause in report.causes
        if cause.kind == "warning"
        and (places := [place for place in cause.nodes if is_fault(report.nodes[place], target)])
    )


def _obstacle(
    model: Model, report: Report, cause: Cause, places: Sequence[int], declined: Declined
) -> Obstacle:
    verdicts = (report.nodes[place] for place in places)
    nodes = (model.graphs[each.subgraph].operators[each.index] for each in verdicts)
    # A RESHAPE is mostly refused for the sake of its neighbours.
    node = min(nodes, key=lambda each: (not each.outputs, each.op == "RESHAPE"))
    reasons = declined.get(node.outputs[0].name, ()) if node.outputs else ()
    advice = _FOLLOWS if cause.symptom else cause.advice
    return Obstacle(cause.text, tuple(places), tuple(reasons), advice)
