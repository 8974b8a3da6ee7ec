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
    if not roots or roots[0].advice == QUANTIZE:  # which no rewrite does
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
        found = preview(model, target, Evaluator(), _unimportant(report))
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
    return unknown | {"text": _gain(report, found.report, target), "result": result}


def _gain(before: CheckReport, after: CheckReport, target: delegates.Target) -> str:
    old, new = summary(before), summary(after)
    if before.fails and not new["delegated"]:
        return "`lowlite fix` should remove the failure, but only by leaving every node to the CPU."
    gains = []
    if before.fails:
        gains.append("mend some of the failures" if after.fails else "remove the failure")
    elif new["warned"] < old["warned"]:
        gains.append(f"cut the nodes with a warning from {old['warned']} to {new['warned']}")
    if target.falls_back and not after.fails:
        if before.fails:
            gains.append(f"give the delegate {percent(after.share)} of the work")
        elif percent(after.share) != percent(before.share):
            gains.append(f"raise the share from {percent(before.share)} to {percent(after.share)}")
        if new["partitions"] < old["partitions"]:
            gains.append(f"cut the partitions from {old['partitions']} to {new['partitions']}")
    left = [each["nodes"] - each["delegated"] for each in (old, new)]
    if left[1] < left[0] and not (gains and target.falls_back):
        nodes = "nodes on the CPU" if target.falls_back else "refused nodes"
        gains.append(f"cut the {nodes} from {left[0]} to {left[1]}")
    return f"`lowlite fix` should {either(gains, 'and') if gains else 'help a little'}."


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
