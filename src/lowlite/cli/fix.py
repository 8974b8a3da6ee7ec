"""`lowlite fix`."""

from typing import Annotated

from typer import Option

from lowlite.cli.check import ROWS, operators_of
from lowlite.cli.options import Json, ModelFile, NewModelFile
from lowlite.cli.terminal import (
    show_json,
    show_line,
    show_table,
    some,
)
from lowlite.tools.reporting import Report, counted, percent


def fix(
    model: ModelFile,
    target: Annotated[str, Option(metavar="NAME", help="The delegate, as for `lowlite check`.")],
    output: NewModelFile,
    exact: Annotated[
        bool, Option("--exact", help="Skip rewrites that may round a result differently.")
    ] = False,
    batch: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Set the batch size, even if the model hard-codes one."),
    ] = None,
    shape: Annotated[
        list[str] | None,
        Option(metavar="NAME=SIZES", help="Set an input's shape, as in image=1,224,224,3."),
    ] = None,
    json: Json = False,
) -> None:
    """Rewrite a model so that a delegate accepts more of it.

    Examples:
        lowlite fix model.tflite --target gpu -o fixed.tflite
        lowlite fix model.tflite --target xnnpack --batch 4 -o batched.tflite
    """
    from lowlite.tools import fix as tool

    report = tool.fix(model, target, output, shape or [], exact=exact, batch=batch)
    (show_json if json else show)(report)


def show(report: Report) -> None:
    target, output = report["target"], report["file"]
    lost = f"{target} still fails on it" if _fails(report, "after") else ""
    if report["changes"]:
        show_line(f"Wrote {output}, but {lost}" if lost else f"Wrote {output} for {target}", "bold")
        header = ["", "Nodes", "Refused", "Warned", "Delegated", "Partitions", "Share of work"]
        rows = [
            [
                side,
                *(report[side][name.lower()] for name in header[1:-1]),
                "fails" if _fails(report, side) else percent(report[side]["share"]),
            ]
            for side in ("before", "after")
        ]
        show_table(header, rows, right=header[1:])
        _show_changes(report["changes"])
    elif lost or report["faults"]:
        outcome = "fails on the model" if lost else "may give wrong results"
        show_line(f"No rewrite helps: {target} {outcome}. {output} is a copy.", "bold")
    else:
        runs = "every node is delegated to" if report["falls_back"] else "the model runs on"
        why = "no rewrite helps on" if report["obstacles"] else runs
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
    _show_obstacles("Warnings that remain", report["faults"])
    heading = "Still on the CPU" if report["falls_back"] else "Still refused"
    _show_obstacles(heading, report["obstacles"])


def _fails(report: Report, side: str) -> bool:
    return bool(report[side]["fails"] or (report[side]["refused"] and not report["falls_back"]))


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


def _show_obstacles(heading: str, obstacles: list[Report]) -> None:
    if obstacles:
        show_line()
        show_line(f"{heading}:", "bold")
    for obstacle in obstacles[:ROWS]:
        show_line(f"- {operators_of(obstacle['nodes'])}: {obstacle['cause']}")
        for reason in obstacle["declined"]:
            show_line(f"    tried {reason}", "dim")
        if obstacle["advice"]:
            show_line(f"    {obstacle['advice']}")
    if len(obstacles) > ROWS:
        show_line(f"and {counted(len(obstacles) - ROWS, 'smaller cause')}: see --json")
