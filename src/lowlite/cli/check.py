"""`lowlite check`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from lowlite.cli.options import Json, ModelFile
from lowlite.cli.terminal import (
    percent,
    show_json,
    show_line,
    show_table,
    size,
    some,
)
from lowlite.errors import InputError
from lowlite.tools.reporting import Report, counted

ROWS = 12  # of a table; --json and --html have them all
HEADINGS = {
    "refusal": "Why nodes stay on the CPU",
    "warning": "Accepted, but will fail or give wrong results",
    "note": "Depends on the device",
}


def check(
    model: ModelFile,
    target: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The delegate: hexagon, hexagon-2026, armnn, ynnpack, xnnpack, gpu, ethos-u55, "
            "ethos-u65, ethos-u85 or tflite-micro. "
            "A .py file can define your own. Default: compare them all.",
        ),
    ] = None,
    compiled: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Instead of a target, read what the Edge TPU compiler, Vela or LiteRT's NPU "
            "compiler made of the model.",
        ),
    ] = None,
    backends: Annotated[
        str | None, Option(metavar="A,B", help="Arm NN's backends, in order of preference.")
    ] = None,
    max_partitions: Annotated[
        int | None, Option(metavar="N", min=1, help="Delegate only the N largest partitions.")
    ] = None,
    min_nodes: Annotated[
        int | None, Option(metavar="N", min=1, help="Delegate only partitions of N nodes or more.")
    ] = None,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Also draw the graph in an HTML page.")
    ] = None,
    strict: Annotated[
        bool, Option("--strict", help="Exit with 1 if a node stays on the CPU or has a warning.")
    ] = False,
    json: Json = False,
) -> None:
    """Show which nodes a delegate accepts, and why it refuses others.

    Examples:
        lowlite check model.tflite
        lowlite check model.tflite --target gpu --html graph.html
        lowlite check model.tflite --compiled model_edgetpu.tflite
    """
    from lowlite.tools import check as tool

    if compiled and (target or backends or max_partitions or min_nodes):
        raise InputError("--compiled reads the target and its limits from the file. Give it alone.")
    if strict and not (target or compiled):
        raise InputError("--strict needs one target. Name it with --target.")
    report = tool.check(
        model,
        target,
        compiled,
        html,
        backends=backends and backends.replace(",", " "),
        max_partitions=max_partitions,
        min_nodes=min_nodes,
    )
    (show_json if json else show)(report)
    if strict and not tool.passes(report):
        raise Exit(1)


def show(report: Report) -> None:
    if "targets" in report:
        _show_comparison(report["targets"])
        return
    if report["falls_back"]:
        _show_placement(report)
    else:
        _show_whether_it_runs(report)
    nodes = report["nodes"]
    total = sum(node["multiply_adds"] for node in nodes)
    headings = HEADINGS if report["falls_back"] else HEADINGS | {"refusal": "Why it cannot run"}
    for kind, heading in headings.items():
        if causes := [cause for cause in report["causes"] if cause["kind"] == kind]:
            show_line()
            show_line(f"{heading}:", "bold")
            for cause in causes[:ROWS]:
                _show_cause(cause, nodes, total)
            _show_rest(causes, "cause")
    if report["resolver"]:
        _show_resolver(report["resolver"])


def _show_whether_it_runs(report: Report) -> None:
    nodes = counted(len(report["nodes"]), "node")
    if refused := sum(not node["accepted"] for node in report["nodes"]):
        show_line(
            f"{report['target']} cannot run the model: it refuses {refused} of {nodes}", "bold"
        )
    else:
        show_line(f"{report['target']} can run the model: it accepts {nodes}", "bold")


def _show_resolver(calls: list[str]) -> None:
    show_line()
    show_line("Register these kernels:", "bold")
    show_line(f"static tflite::MicroMutableOpResolver<{len(calls)}> resolver;")
    for call in calls:
        show_line(f"resolver.{call};")


def _show_placement(report: Report) -> None:
    nodes, partitions = report["nodes"], report["partitions"]
    show_line(f"{report['target']} takes {percent(report['share'])} of the {_unit(report)}", "bold")
    crossing = f"; {size(_crossing(report))} copied in and out" if partitions else ""
    show_line(
        f"{_delegated(report)} of {counted(len(nodes), 'node')} in "
        f"{counted(len(partitions), 'partition')}{crossing}"
    )
    _show_partitions(partitions, sum(node["multiply_adds"] for node in nodes))


def _show_partitions(partitions: list[Report], total: int) -> None:
    costliest = sorted(enumerate(partitions), key=lambda pair: -pair[1]["multiply_adds"])
    header = ["Partition", "Nodes", "Multiply-adds", "In", "Out", "First node"]
    rows = [
        [
            number,
            len(partition["nodes"]),
            percent(partition["multiply_adds"] / (total or 1)),
            size(partition["input_bytes"]),
            size(partition["output_bytes"]),
            _place(partition["subgraph"], partition["nodes"][0]),
        ]
        for number, partition in sorted(costliest[:ROWS], key=lambda pair: pair[0])
    ]
    show_table(header, rows, right=header)
    _show_rest(partitions, "partition")


def _show_cause(cause: Report, nodes: list[Report], total: int) -> None:
    affected = [nodes[place] for place in cause["nodes"]]
    places = [_place(node["subgraph"], node["index"]) for node in affected]
    noun, work = "nodes" if places[1:] else "node", cause["multiply_adds"]
    share = f"; {percent(work / total)} of the multiply-adds" if work else ""
    show_line(f"- {cause['text'][0].upper()}{cause['text'][1:]}")
    show_line(f"    {operators_of(affected)} ({noun} {some(places, 5)}){share}", "dim")
    if cause["example"]:
        show_line(f"    in node {places[0]}, {cause['example']}", "dim")


def _show_rest(items: list[Report], noun: str) -> None:
    if len(items) > ROWS:
        show_line(f"and {counted(len(items) - ROWS, f'smaller {noun}')}: see --html or --json")


def _show_comparison(reports: list[Report]) -> None:
    show_line(f"What each target takes of {counted(len(reports[0]['nodes']), 'node')}", "bold")
    unit = _unit(reports[0])
    header = ["Target", f"Share of {unit}", "Nodes", "Partitions", "Copied", "Warnings"]
    rows = [
        [
            report["target"],
            percent(report["share"]) if _runs(report) else "cannot run",
            _delegated(report),
            len(report["partitions"]),
            size(_crossing(report)),
            sum(bool(node["warnings"]) for node in report["nodes"]),
        ]
        for report in reports
    ]
    show_table(header, rows, right=header[1:])
    show_line()
    show_line("Add --target NAME for the reasons.")


def _runs(report: Report) -> bool:
    return report["falls_back"] or all(node["accepted"] for node in report["nodes"])


def _unit(report: Report) -> str:
    return "multiply-adds" if any(node["multiply_adds"] for node in report["nodes"]) else "nodes"


def _delegated(report: Report) -> int:
    return sum(node["delegated"] for node in report["nodes"])


def _crossing(report: Report) -> int:
    return sum(each["input_bytes"] + each["output_bytes"] for each in report["partitions"])


def _place(subgraph: int, index: int) -> str:
    return f"{subgraph}:{index}" if subgraph else str(index)


def operators_of(nodes: list[Report]) -> str:
    uses = Counter(node["op"] for node in nodes).most_common()
    return some([f"{count} {op}" for op, count in uses], 3)
