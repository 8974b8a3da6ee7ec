"""What `lowlite fix` would gain for a model that `lowlite check` has found wanting."""

import shlex
from pathlib import Path

from lowlite import delegates
from lowlite.delegates.costs import stored_bytes
from lowlite.delegates.diagnosis import QUANTIZE
from lowlite.delegates.report import Report as CheckReport
from lowlite.delegates.rules import either
from lowlite.errors import Error
from lowlite.model import Model
from lowlite.tools.reporting import Report, percent

# A preview of anything larger would take much longer than the check itself.
_MOST_NODES, _MOST_BYTES = 3000, 200_000_000
_REWRITTEN_NODES = 100


def prospect(
    path: Path, model: Model, name: str, target: delegates.Target, report: CheckReport
) -> Report | None:
    """The command and its likely result, or None if it would not help.

    `name` is the target as the user typed it. The result is None if it could not be foreseen.
    """
    roots = [cause for cause in report.causes if cause.kind != "note" and not cause.symptom]
    refusals = [cause for cause in roots if cause.kind == "refusal"]
    if not roots or (refusals and refusals[0].advice == QUANTIZE):  # which no rewrite does
        return None
    output = path.with_stem(f"{path.stem}_fixed")
    command = shlex.join(["lowlite", "fix", str(path), "--target", name, "-o", str(output)])
    unknown = {"command": command, "text": "`lowlite fix` may help.", "result": None}
    tensors = [tensor for graph in model.graphs for tensor in graph.tensors if tensor.is_constant]
    if len(report.nodes) > _MOST_NODES or sum(map(stored_bytes, tensors)) > _MOST_BYTES:
        return unknown

    from lowlite.api.fix import Evaluator
    from lowlite.rewrite.driver import preview

    try:
        found = preview(model, target, report, Evaluator(), _unimportant(report))
    except Error:
        return unknown
    if _standing(found.report) <= _standing(report):
        return None
    changed = [
        place
        for place, node in enumerate(report.nodes)
        if (node.subgraph, node.index) in found.changed
    ]
    result = summary(found.report) | {"changed": changed}
    gain = _gain if target.falls_back else _gain_without_fallback
    text = f"`lowlite fix` should {gain(summary(report), result)}."
    return {"command": command, "text": text, "result": result}


def _gain_without_fallback(old: Report, new: Report) -> str:
    if not (new["refused"] or new["fails"]):
        return "make the model run" if old["refused"] or old["fails"] else _gain(old, new)
    if new["refused"] < old["refused"]:
        cut = f"cut the refused nodes from {old['refused']} to {new['refused']}"
        return f"{cut}, but the model will still not run"
    return "help a little, but the model will still not run"


def _gain(old: Report, new: Report) -> str:
    """Of two summaries."""
    if old["fails"] and not new["delegated"]:
        return "remove the failure, but only by leaving every node to the CPU"
    gains = []
    if old["fails"]:
        gains.append("mend some of the failures" if new["fails"] else "remove the failure")
    elif new["warned"] < old["warned"]:
        gains.append(f"cut the nodes with a warning from {old['warned']} to {new['warned']}")
    if not new["fails"]:
        before, after = percent(old["share"]), percent(new["share"])
        if old["fails"]:
            gains.append(f"give the delegate {after} of the work")
        elif after != before:
            move = "raise" if new["share"] > old["share"] else "lower"
            gains.append(f"{move} the share from {before} to {after}")
        if new["partitions"] < old["partitions"]:
            gains.append(f"cut the partitions from {old['partitions']} to {new['partitions']}")
    left = [each["nodes"] - each["delegated"] for each in (old, new)]
    if left[1] < left[0] and not gains:
        gains.append(f"cut the nodes on the CPU from {left[0]} to {left[1]}")
    return either(gains, "and") if gains else "help a little"


def summary(report: CheckReport) -> Report:
    return {
        "nodes": len(report.nodes),
        "refused": sum(not node.accepted for node in report.nodes),
        "warned": sum(bool(node.warnings) for node in report.nodes),
        "delegated": sum(node.delegated for node in report.nodes),
        "partitions": len(report.partitions),
        "share": report.share,
        "fails": report.fails,
    }


def _unimportant(report: CheckReport) -> list[tuple[int, int]]:
    """Where many nodes are refused, those that keep no work from the delegate."""
    refused = {place for place, node in enumerate(report.nodes) if not node.accepted}
    costly = [cause.nodes for cause in report.causes if cause.frees or cause.blocks]
    if not costly or len(refused) <= _REWRITTEN_NODES:
        return []
    nodes = [report.nodes[place] for place in refused.difference(*costly)]
    return [(node.subgraph, node.index) for node in nodes]


def _standing(report: CheckReport) -> tuple[float, ...]:
    """Higher is better. With nothing delegated, having fewer nodes is no gain."""
    delegated = [node for node in report.nodes if node.delegated]
    wrong = sum(bool(node.warnings) for node in delegated)
    left = len(report.nodes) - len(delegated) if delegated else float("inf")
    return not report.fails, -wrong, round(report.share, 3), -left, -len(report.partitions)
