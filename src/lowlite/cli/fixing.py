"""`lowlite fix`: rewrite a model for a target, and say what changed and what is left."""

from pathlib import Path
from typing import Any

import lowlite
from lowlite.cli.checking import ROWS, chosen_target, operators_of, percent, some
from lowlite.cli.destinations import refuse_overwriting, save
from lowlite.cli.terminal import Report, counted, show_line, show_table
from lowlite.delegates.report import Report as Placement
from lowlite.errors import InputError
from lowlite.model import content_of


def fix(path: Path, target: str, destination: Path, shapes: list[str], **options: Any) -> Report:
    """With nothing to change, the destination is a copy, so that a build can rely on it."""
    refuse_overwriting("-o", destination, [path, Path(target) if target.endswith(".py") else None])
    result = lowlite.fix(path, chosen_target(target), shapes=dict(map(_shape, shapes)), **options)
    save(destination, result.model.to_bytes() if result.changes else bytes(content_of(path)))
    nodes = result.report.nodes
    return {
        "target": result.report.target,
        "file": str(destination),
        "before": _placement(result.before),
        "after": _placement(result.report),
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


def _shape(text: str) -> tuple[str, list[int]]:
    name, separator, sizes = text.rpartition("=")
    if not separator or not all(size.strip().isdecimal() for size in sizes.split(",")):
        raise InputError(f"--shape takes a name and sizes, as in image=1,224,224,3, not {text!r}.")
    return name, [int(size) for size in sizes.split(",")]


def _placement(report: Placement) -> Report:
    return {
        "nodes": len(report.nodes),
        "refused": sum(not node.accepted for node in report.nodes),
        "warned": sum(bool(node.warnings) for node in report.nodes),
        "delegated": sum(node.delegated for node in report.nodes),
        "partitions": len(report.partitions),
        "share": report.share,
    }


def show(report: Report) -> None:
    target, output = report["target"], report["file"]
    if report["changes"]:
        show_line(f"Wrote {output} for {target}", "bold")
        header = ["", "Nodes", "Refused", "Warned", "Delegated", "Partitions", "Share of work"]
        rows = [
            [
                side,
                *(report[side][name.lower()] for name in header[1:-1]),
                percent(report[side]["share"]),
            ]
            for side in ("before", "after")
        ]
        show_table(header, rows, right=header[1:])
        _show_changes(report["changes"])
    else:
        why = "no rewrite helps on" if report["obstacles"] else "every node is delegated to"
        show_line(f"Nothing to fix: {why} {target}. {output} is a copy.", "bold")
    if report["differences"]:
        header = ["Output", "Largest difference", "Allowed"]
        rows = [
            [each["output"], f"{each['largest']:.3g}", f"{each['allowed']:.3g}"]
            for each in report["differences"]
        ]
        show_table(header, rows, right=header[1:])
    for note in report["notes"]:
        show_line(note)
    if warned := report["after"]["warned"]:
        show_line(f"{counted(warned, 'node')} with a warning: see `lowlite check`.")
    if report["obstacles"]:
        _show_obstacles(report["obstacles"])


def _show_changes(changes: list[Report]) -> None:
    show_line()
    show_line("Changes:", "bold")
    for change in changes:
        details = [f"error: {change['error']}" if change["error"] else "exact"]
        if nodes := change["nodes"]:
            details.insert(0, f"{counted(len(nodes), 'node')} at {some(list(map(str, nodes)), 5)}")
        if change["subgraph"]:
            details.insert(0, f"subgraph {change['subgraph']}")
        show_line(f"- {change['text']}")
        show_line(f"    {'; '.join(details)}", "dim")


def _show_obstacles(obstacles: list[Report]) -> None:
    show_line()
    show_line("Still on the CPU:", "bold")
    for obstacle in obstacles[:ROWS]:
        show_line(f"- {operators_of(obstacle['nodes'])}: {obstacle['cause']}")
        for reason in obstacle["declined"]:
            show_line(f"    tried {reason}", "dim")
        show_line(f"    {obstacle['advice']}")
    if len(obstacles) > ROWS:
        show_line(f"and {counted(len(obstacles) - ROWS, 'smaller cause')}: see --json")
