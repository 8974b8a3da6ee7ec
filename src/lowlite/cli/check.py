"""`lowlite check`."""

import gc
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from lowlite.cli.options import Json, ModelFile
from lowlite.cli.terminal import (
    show_json,
    show_line,
    show_table,
    size,
    some,
)
from lowlite.errors import InputError
from lowlite.tools.reporting import Report, counted, percent

ROWS = 12  # of a table; --json and --html have them all
HEADINGS = {
    "failure": "Why it fails",
    "refusal": "Why nodes stay on the CPU, most costly first",
    "symptom": "Left on the CPU as a result",
    "warning": "Accepted, but will fail or give wrong results if delegated",
    "note": "Depends on the device",
}
WITHOUT_FALLBACK = {"refusal": "Why it cannot run", "warning": "Will fail or give wrong results"}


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
    # Nearly all that a check allocates lives to its end, so frequent collections only cost time.
    gc.set_threshold(100_000)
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
    _show_summary(report)
    if report["fix"]:
        _show_prospect(report)
    for section, heading in _headings(report).items():
        if causes := [cause for cause in report["causes"] if _section(cause) == section]:
            show_line()
            show_line(f"{heading}:", "bold")
            for cause in causes[:ROWS]:
                _show_cause(cause, report)
            _show_rest(causes, "cause")
    if report["falls_back"] and not report["fails"]:
        _show_partitions(report["partitions"], _total(report))
    if report["resolver"]:
        _show_resolver(report["resolver"])


def _headings(report: Report) -> dict[str, str]:
    return HEADINGS if report["falls_back"] else HEADINGS | WITHOUT_FALLBACK


def _section(cause: Report) -> str:
    return "failure" if cause["fails"] else "symptom" if cause["symptom"] else str(cause["kind"])


def _show_summary(report: Report) -> None:
    target, nodes = report["target"], counted(len(report["nodes"]), "node")
    share = f"{percent(report['share'])} of the {_unit(report)}"
    doubt = ", but its results may be wrong" if _is_doubtful(report) else ""
    if report["falls_back"] and report["fails"]:
        show_line(f"{target} will fail on this model, and run none of it", "bold")
    elif report["falls_back"]:
        partitions = report["partitions"]
        crossing = f"; {size(_crossing(report))} copied in and out" if partitions else ""
        show_line(f"{target} takes {share}{doubt}", "bold")
        show_line(
            f"{_delegated(report)} of {nodes} in {counted(len(partitions), 'partition')}{crossing}"
        )
    elif refused := sum(not node["accepted"] for node in report["nodes"]):
        show_line(f"{target} cannot run the model: it refuses {refused} of {nodes}", "bold")
    elif report["fails"]:
        show_line(f"{target} cannot run the model: it accepts {nodes}, and then fails", "bold")
    else:
        show_line(f"{target} can run the model: it accepts {nodes}{doubt}", "bold")


def _is_doubtful(report: Report) -> bool:
    return any(node["delegated"] and node["warnings"] for node in report["nodes"])


def _show_prospect(report: Report) -> None:
    show_line()
    show_line(f"Next step: {report['fix']['text']}", "bold")
    show_line(f"    {report['fix']['command']}")


def _show_resolver(calls: list[str]) -> None:
    show_line()
    show_line("Register these kernels:", "bold")
    show_line(f"static tflite::MicroMutableOpResolver<{len(calls)}> resolver;")
    for call in calls:
        show_line(f"resolver.{call};")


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


def _show_cause(cause: Report, report: Report) -> None:
    affected = [report["nodes"][place] for place in cause["nodes"]]
    places = [_place(node["subgraph"], node["index"]) for node in affected]
    noun, work = "nodes" if places[1:] else "node", cause["multiply_adds"]
    share = f"; {percent(work / _total(report))} of the multiply-adds" if work else ""
    show_line(f"- {cause['text'][0].upper()}{cause['text'][1:]}")
    show_line(f"    {operators_of(affected)} ({noun} {some(places, 5)}){share}", "dim")
    # What refuses accepted nodes lies elsewhere in their graph.
    is_elsewhere = cause["kind"] == "refusal" and any(node["accepted"] for node in affected)
    if cause["example"] and not cause["symptom"]:
        names_its_node = is_elsewhere or cause["example"].startswith("node ")
        start = "" if names_its_node else f"in node {places[0]}, "
        show_line(f"    {start}{cause['example']}", "dim")
    if report["falls_back"] and (gain := _gain(cause, report)):
        show_line(f"    {gain}")
    result = (report["fix"] or {}).get("result")
    rewritten = len(set(cause["nodes"]) & set(result["changed"])) if result else 0
    if rewritten and not is_elsewhere:
        count = f"{rewritten} of these nodes" if rewritten < len(places) else f"the {noun}"
        show_line(f"    `lowlite fix` rewrites {count}.")
    if cause["advice"] and rewritten < len(places):
        show_line(f"    {cause['advice']}")


def _gain(cause: Report, report: Report) -> str:
    frees, blocks = (percent(cause[name] / (_total(report) or 1)) for name in ("frees", "blocks"))
    if cause["frees"] and cause["blocks"] > cause["frees"] and blocks != frees:
        return (
            f"Mending this frees {frees} of the multiply-adds, or {blocks} after the other causes."
        )
    if cause["frees"]:
        return f"Mending this frees {frees} of the multiply-adds."
    if cause["blocks"]:
        return f"Mending this frees {blocks} of the multiply-adds, after the other causes."
    if cause["partitions"] < len(report["partitions"]):
        return f"Mending this leaves {counted(cause['partitions'], 'partition')}."
    return ""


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
            _outcome(report),
            _delegated(report),
            len(report["partitions"]) if report["falls_back"] else "-",
            size(_crossing(report)) if report["falls_back"] else "-",
            sum(bool(node["warnings"]) for node in report["nodes"]),
        ]
        for report in reports
    ]
    show_table(header, rows, right=header[1:])
    show_line()
    show_line("Add --target NAME for the reasons.")


def _outcome(report: Report) -> str:
    if not (report["falls_back"] or all(node["accepted"] for node in report["nodes"])):
        return "cannot run"
    return "fails" if report["fails"] else percent(report["share"])


def _total(report: Report) -> int:
    return sum(node["multiply_adds"] for node in report["nodes"])


def _unit(report: Report) -> str:
    return "multiply-adds" if _total(report) else "nodes"


def _delegated(report: Report) -> int:
    return sum(node["delegated"] for node in report["nodes"])


def _crossing(report: Report) -> int:
    return sum(each["input_bytes"] + each["output_bytes"] for each in report["partitions"])


def _place(subgraph: int, index: int) -> str:
    return f"{subgraph}:{index}" if subgraph else str(index)


def operators_of(nodes: list[Report]) -> str:
    uses = Counter(node["op"] for node in nodes).most_common()
    return some([f"{count} {op}" for op, count in uses], 3)
