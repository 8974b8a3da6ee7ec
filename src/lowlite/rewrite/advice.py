"""What still keeps nodes on the CPU after the rewrites, and why none of them helped."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lowlite.delegates.report import Report
from lowlite.model import Model

_FOLLOWS = "These will be delegated once the refused nodes around them are fixed."


@dataclass(frozen=True)
class Obstacle:
    """One rule or limit that still keeps nodes on the CPU."""

    cause: str
    nodes: tuple[int, ...]  # indices into the report's
    declined: tuple[str, ...]  # why the rewrites for one of them did not apply
    advice: str


def obstacles(
    model: Model, report: Report, declined: Mapping[str, Sequence[str]]
) -> tuple[Obstacle, ...]:
    """`declined` goes by the name of a node's first output."""
    found = []
    for cause in report.causes:
        if cause.kind == "refusal":
            verdicts = [report.nodes[place] for place in cause.nodes]
            # A RESHAPE is mostly refused for the sake of its neighbours.
            verdict = min(verdicts, key=lambda each: each.op == "RESHAPE")
            outputs = model.graphs[verdict.subgraph].operators[verdict.index].outputs
            reasons = declined.get(outputs[0].name, ()) if outputs else ()
            advice = _FOLLOWS if cause.symptom else cause.advice
            found.append(Obstacle(cause.text, cause.nodes, tuple(reasons), advice))
    return tuple(found)
