"""Timing the engines: their runs in this process, and their start-up in new ones."""

import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import lowlite
from lowlite.api.profile import measured_limits, profile
from lowlite.errors import ExecutionError
from lowlite.tools import tensors
from lowlite.tools.bench import engines
from lowlite.tools.notes import note
from lowlite.tools.peers import require_litert
from lowlite.tools.reporting import Report

_LOG = logging.getLogger("lowlite")

ROUNDS = 21
ROUND_SECONDS = 0.025
SPIN_SECONDS = 0.03  # for the other engine's idle threads to stop spinning


def bench(path: Path, *, peer: str | None, profiled: bool, exact: bool, threads: int) -> Report:
    for message in tensors.placeholder_notes(lowlite.load(path).graphs[0].inputs):
        note(message)
    names = engines_with(peer)
    # Start-up goes first: a model that crashes an engine then takes only a child with it.
    _LOG.info("Timing the start-up, which compiles the model")
    starts = {name: start_up([name, str(path), str(exact), str(threads)]) for name in names}
    _LOG.info("Timed the start-up", extra={"is_done": True})
    latencies = race(path, names, exact, threads)
    report: Report = {
        "threads": threads,
        "engines": {name: {"latency": latencies[name], **starts[name]} for name in names},
    }
    if peer:
        report["speedup"] = latencies[peer]["median"] / latencies["lowlite"]["median"]
    if profiled:
        report |= _profile(path, exact)
    return report


def engines_with(peer: str | None) -> list[str]:
    if peer:
        require_litert()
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


def start_up(arguments: list[str]) -> Report:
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
    inputs = engines.sample_inputs(lowlite.Interpreter(str(path)))
    rows = profile(path, inputs, exact=exact, seconds=ROUNDS * ROUND_SECONDS)
    kernels = [
        {
            "kernel": row.kind,
            "nodes": list(row.sources),
            "seconds": row.seconds,
            "multiply_adds": row.multiply_adds,
            "native": row.native,
            "format": row.format or None,
        }
        for row in rows
    ]
    return {"profile": kernels, "limits": measured_limits()}
