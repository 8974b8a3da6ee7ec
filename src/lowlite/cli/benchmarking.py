"""`lowlite bench`: latency, start-up time, memory, and where the time goes."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import lowlite
from lowlite.cli import engines, tensors
from lowlite.cli.terminal import Report, counted, duration, show_line, show_table, size, tell
from lowlite.errors import ExecutionError

ROUNDS = 21
ROUND_SECONDS = 0.025
SPIN_SECONDS = 0.03  # for the other engine's idle threads to stop spinning


def bench(path: Path, *, peer: str | None, profile: bool, exact: bool, threads: int) -> Report:
    for note in tensors.placeholder_notes(lowlite.load(path).graphs[0].inputs):
        tell("note", note)
    names = engines_with(peer)
    # Start-up goes first: a model that crashes an engine then takes only a child with it.
    starts = {name: _start_up([name, str(path), str(exact), str(threads)]) for name in names}
    latencies = race(path, names, exact, threads)
    report: Report = {
        "threads": threads,
        "engines": {name: {"latency": latencies[name], **starts[name]} for name in names},
    }
    if peer:
        report["speedup"] = latencies[peer]["median"] / latencies["lowlite"]["median"]
    if profile:
        report |= _profile(path, exact)
    return report


def engines_with(peer: str | None) -> list[str]:
    if peer:
        engines.require_litert()
    return ["lowlite", peer] if peer else ["lowlite"]


def race(
    path: Path, names: Sequence[str], exact: bool, threads: int
) -> dict[str, dict[str, float]]:
    """Seconds per invoke. Engines take turns, so a busy machine slows all of them alike."""
    interpreters = {name: engines.start(name, path, exact, threads) for name in names}
    rounds: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(ROUNDS):
        for name, interpreter in interpreters.items():
            time.sleep(SPIN_SECONDS if threads > 1 else 0)
            rounds[name].append(_time_round(interpreter.invoke))
    return {
        name: {"median": statistics.median(times), "min": min(times), "max": max(times)}
        for name, times in rounds.items()
    }


def _time_round(invoke: Callable[[], None]) -> float:
    invoke()  # takes the processor's caches back from the other engine
    began, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < ROUND_SECONDS or not count:
        invoke()
        count += 1
    return elapsed / count


def _start_up(arguments: list[str]) -> Report:
    """Two new processes share a new cache: the first compiles, and the second finds the code."""
    with tempfile.TemporaryDirectory() as cache:
        return {state: _first_result(arguments, cache) for state in ("cold", "warm")}


def _first_result(arguments: list[str], cache: str) -> Report:
    engine, path, *_ = arguments
    began = time.perf_counter()
    child = subprocess.run(
        [sys.executable, "-P", "-m", engines.__name__, *arguments],
        env=os.environ | {"LOWLITE_CACHE": cache, "PYTHONIOENCODING": "utf-8:backslashreplace"},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    seconds, answer = time.perf_counter() - began, child.stdout.strip()
    if child.returncode:
        last_words = child.stderr.strip().rpartition("\n")[2]
        raise ExecutionError(
            answer or f"{engine} stopped with status {child.returncode} on {path}. {last_words}"
        )
    return {"seconds": seconds, "peak_bytes": int(answer) if answer else None}


def _profile(path: Path, exact: bool) -> Report:
    """On one thread, since the limits are those of one core."""
    from lowlite.api.profile import measured_limits, profile

    inputs = engines.sample_inputs(lowlite.Interpreter(str(path)))
    rows = profile(path, inputs, exact=exact, seconds=ROUNDS * ROUND_SECONDS)
    kernels = [
        {
            "kernel": row.kind,
            "nodes": sorted(row.sources, key=_numbers_in),
            "seconds": row.seconds,
            "multiply_adds": row.multiply_adds,
            "native": row.native,
            "format": row.format or None,
        }
        for row in rows
    ]
    return {"profile": kernels, "limits": measured_limits()}


def _numbers_in(source: str) -> list[int]:
    return [int(number) for number in re.findall(r"\b[0-9]{1,9}\b", source)]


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
    column = {
        "Latency, median": duration(latency["median"]),
        "Latency, best round": duration(latency["min"]),
        "Latency, worst round": duration(latency["max"]),
    }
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
                kernel["kernel"] + ("" if kernel["native"] else " (evaluator)"),
                duration(seconds),
                f"{seconds / total:.1%}",
                f"{rate / 1e9:.1f}" if rate else "",
                f"{rate / limit:.0%}" if rate and limit else "",
                ", ".join(re.sub(r"^node (.+?) \((.*)\)$", r"\1 \2", x) for x in kernel["nodes"]),
            )
        )
    numbers = ["Time", "Share", "GMAC/s", "Of limit"]
    show_table(["Kernel", *numbers, "Nodes"], rows, right=numbers)
    rates = ", ".join(f"{name} {limit / 1e9:.0f}" for name, limit in limits.items())
    show_line()
    show_line(f"The kernels ran on one core, whose measured limits in GMAC/s are: {rates}.")
