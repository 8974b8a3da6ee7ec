"""`lowlite bench`."""

from enum import StrEnum
from typing import Annotated

from typer import Option

from lowlite.cli.options import Exact, Json, ModelOrBundle, Threads
from lowlite.cli.terminal import (
    duration,
    show_json,
    show_line,
    show_table,
    size,
)
from lowlite.errors import InputError
from lowlite.tools.reporting import Report, counted


class Peer(StrEnum):
    LITERT = "litert"


def bench(
    model: ModelOrBundle,
    vs: Annotated[
        Peer | None, Option(metavar="litert", help="Also measure LiteRT, for comparison.")
    ] = None,
    profile: Annotated[bool, Option("--profile", help="Show the time in each kernel.")] = False,
    threads: Threads = 1,
    exact: Exact = False,
    json: Json = False,
) -> None:
    """Measure a model's latency, memory and start-up time.

    For a .litertlm bundle, measure tokens a second.

    Examples:
        lowlite bench model.tflite --vs litert
        lowlite bench model.tflite --profile
    """
    from lowlite.tools.bench import language, measuring
    from lowlite.tools.language.bundle import is_bundle

    if is_bundle(model):
        if vs or profile or exact:
            raise InputError("--vs, --profile and --exact take a .tflite file, not a bundle.")
        return (show_json if json else _show_language)(language.bench(model, threads))
    report = measuring.bench(
        model, peer=vs and vs.value, profiled=profile, exact=exact, threads=threads
    )
    (show_json if json else show)(report)


def show(report: Report) -> None:
    if "profile" in report:
        _show_profile(report["profile"], report["limits"])
    columns = {name: _column(figures) for name, figures in report["engines"].items()}
    show_table(
        [counted(report["threads"], "thread"), *columns],
        [(row, *(column[row] for column in columns.values())) for row in columns["lowlite"]],
        right=columns,
    )
    if "speedup" in report:
        show_line()
        show_line(f"lowlite runs at {report['speedup']:.2f}x the speed of LiteRT.", "bold")


def _column(figures: Report) -> dict[str, str]:
    latency = figures["latency"]
    return {
        "Latency, median": duration(latency["median"]),
        "Latency, best round": duration(latency["min"]),
        "Latency, worst round": duration(latency["max"]),
    } | _start_up(figures)


def _show_language(report: Report) -> None:
    def rate(part: Report) -> str:
        return f"{part['tokens_per_second']:.1f} tokens/s"

    prompt, answer = report["prompt"], report["answer"]
    rows = {
        f"Prompt of {prompt['tokens']} tokens": rate(prompt),
        f"Answer of {answer['tokens']} tokens": rate(answer),
        "Time to the first token": duration(report["first_token_seconds"]),
        "Weights read for each token": size(report["weight_bytes"]),
        "Memory bandwidth, measured": f"{size(report['memory_bytes_per_second'])}/s",
        "Share of it that the answer uses": f"{report['bandwidth_share']:.0%}",
    } | _start_up(report)
    show_table([counted(report["threads"], "thread"), "lowlite"], rows.items(), right=["lowlite"])


def _start_up(figures: Report) -> dict[str, str]:
    column = {}
    for state in "cold", "warm":
        peak = figures[state]["peak_bytes"]
        column[f"Start-up, {state}"] = duration(figures[state]["seconds"])
        column[f"Peak memory, {state}"] = size(peak) if peak else "unknown"
    return column


def _show_profile(kernels: list[Report], limits: dict[str, float]) -> None:
    total = sum(kernel["seconds"] for kernel in kernels) or 1
    rows = []
    for kernel in kernels:
        seconds, work = kernel["seconds"], kernel["multiply_adds"]
        rate, limit = seconds and work / seconds, limits.get(kernel["format"])
        rows.append(
            (
                kernel["kernel"] + ("" if kernel["native"] else " (in Python)"),
                duration(seconds),
                f"{seconds / total:.1%}",
                f"{rate / 1e9:.1f}" if rate else "",
                f"{rate / limit:.0%}" if rate and limit else "",
                ", ".join(kernel["nodes"]),
            )
        )
    numbers = ["Time", "Share", "GMAC/s", "Of peak"]
    show_table(["Kernel", *numbers, "Nodes"], rows, right=numbers)
    rates = ", ".join(f"{name} {limit / 1e9:.0f}" for name, limit in limits.items())
    show_line()
    show_line(f"The kernels ran on one core. Its measured peak rates in GMAC/s are: {rates}.")
