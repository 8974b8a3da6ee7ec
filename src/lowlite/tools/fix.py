"""`lowlite fix`: rewrite a model for a target, and say what changed and what is left."""

from pathlib import Path
from typing import Any

import lowlite
from lowlite.model import content_of
from lowlite.tools.check import chosen_target
from lowlite.tools.destinations import refuse_overwriting, save
from lowlite.tools.prospect import summary
from lowlite.tools.reporting import Report
from lowlite.tools.tensors import named_shape


def fix(path: Path, target: str, destination: Path, shapes: list[str], **options: Any) -> Report:
    """With nothing to change, the destination is a copy, so that a build can rely on it."""
    refuse_overwriting("-o", destination, [path, Path(target) if target.endswith(".py") else None])
    chosen = dict(named_shape("--shape", text) for text in shapes)
    result = lowlite.fix(path, chosen_target(target), shapes=chosen, **options)
    save(destination, result.model.to_bytes() if result.changes else bytes(content_of(path)))
    nodes = result.report.nodes
    return {
        "target": result.report.target,
        "file": str(destination),
        "before": summary(result.before),
        "after": summary(result.report),
        "changes": [vars(change) for change in result.changes],
        "differences": [vars(difference) for difference in result.differences],
        "obstacles": [
            vars(obstacle)
            | {
                "nodes": [
                    {k: getattr(nodes[i], k) for k in ("subgraph", "index", "op")}
                    for i in obstacle.nodes
                ]
            }
            for obstacle in result.obstacles
        ],
        "notes": result.notes,
    }
