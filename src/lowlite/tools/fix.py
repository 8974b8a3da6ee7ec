"""`lowlite fix`: rewrite a model for a target, and say what changed and what is left."""

from pathlib import Path
from typing import Any

import lowlite
from lowlite.delegates.report import Report as CheckReport
from lowlite.delegates.targets import find_target
from lowlite.model import content_of
from lowlite.rewrite.advice import Obstacle
from lowlite.tools.check import chosen_target
from lowlite.tools.destinations import refuse_overwriting, save
from lowlite.tools.prospect import summary
from lowlite.tools.reporting import Report
from lowlite.tools.tensors import named_shape


def fix(path: Path, target: str, destination: Path, shapes: list[str], **options: Any) -> Report:
    """With nothing to change, the destination is a copy, so that a build can rely on it."""
    refuse_overwriting("-o", destination, [path, Path(target) if target.endswith(".py") else None])
    chosen = dict(named_shape("--shape", text) for text in shapes)
    found = find_target(chosen_target(target))
    result = lowlite.fix(path, found, shapes=chosen, **options)
    save(destination, result.model.to_bytes() if result.changes else bytes(content_of(path)))
    return {
        "target": result.report.target,
        "falls_back": found.falls_back,
        "file": str(destination),
        "before": summary(result.before),
        "after": summary(result.report),
        "changes": [vars(change) for change in result.changes],
        "differences": [vars(difference) for difference in result.differences],
        "faults": [_obstacle(each, result.report) for each in result.faults],
        "obstacles": [_obstacle(each, result.report) for each in result.obstacles],
        "notes": result.notes,
    }


def _obstacle(obstacle: Obstacle, report: CheckReport) -> Report:
    nodes = [report.nodes[place] for place in obstacle.nodes]
    places = [{"subgraph": node.subgraph, "index": node.index, "op": node.op} for node in nodes]
    return vars(obstacle) | {"nodes": places}
