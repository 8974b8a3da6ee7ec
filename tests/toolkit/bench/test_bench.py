import runpy
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from lowlite.cli.bench import show
from lowlite.tools.bench import engines, measuring


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr(measuring, "ROUNDS", 3)
    monkeypatch.setattr(measuring, "ROUND_SECONDS", 0)


def test_report(command, capsys, digits):
    report = command("bench", digits, "--vs", "litert", "--profile", "--threads", 2, "--json").json
    ours, theirs = report["engines"]["lowlite"], report["engines"]["litert"]
    assert report["speedup"] == theirs["latency"]["median"] / ours["latency"]["median"]
    for engine in ours, theirs:
        assert 0 < engine["latency"]["min"] <= engine["latency"]["median"]
        assert engine["warm"]["peak_bytes"] > 10**7
    nodes = {node for kernel in report["profile"] for node in kernel["nodes"]}
    assert {"node 0 (CONV_2D)", "node 3 (SOFTMAX)"} <= nodes
    assert report["threads"] == 2
    assert all(report["limits"][x["format"]] > 0 for x in report["profile"] if x["multiply_adds"])

    report["limits"] = {"int8": 2e10}
    report["profile"] = [
        {"kernel": "k", "nodes": ["node 7 (ADD)"], "seconds": 2e-3, "multiply_adds": 10**7}
        | {"native": native, "format": "int8" if native else None}
        for native in (True, False)
    ]
    show(report)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {
        "k 2 ms 50.0% 5.0 25% node 7 (ADD)",
        "k (in Python) 2 ms 50.0% 5.0 node 7 (ADD)",
    } <= set(lines)
    assert lines[-1] == f"lowlite runs at {report['speedup']:.2f}x the speed of LiteRT."


def test_engines_take_turns(monkeypatch):
    calls = []

    def start(name, path, exact, threads):
        return SimpleNamespace(invoke=lambda: calls.append(name))

    monkeypatch.setattr(engines, "start", start)
    measuring.race(Path(), "ab", exact=False, threads=1)
    assert "".join(calls) == "aabb" * 3


@pytest.mark.parametrize(
    ("engine", "home"), [("lowlite", "lowlite"), ("litert", "ai_edge_litert.interpreter")]
)
def test_both_engines_get_the_threads(monkeypatch, engine, home):
    monkeypatch.setattr(f"{home}.Interpreter", lambda path, **options: options)
    monkeypatch.setattr(engines, "_run_once", lambda options: options)
    assert engines.start(engine, Path(), False, 3)["num_threads"] == 3


def test_missing_litert_says_how_to_install_it(command, monkeypatch, digits):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    assert command("bench", digits, "--vs", "litert").refuses("pip install '.[litert]'")


def test_the_comparison_table_shows_what_it_left_out(monkeypatch, capsys, project, digits):
    shutil.copy(digits, ".")
    Path("broken.tflite").write_text("nothing")
    monkeypatch.syspath_prepend(project / "benchmarks")
    monkeypatch.setattr(sys, "argv", ["compare.py", "."])
    assert runpy.run_path(str(project / "benchmarks" / "compare.py"))["main"]() == 1
    _, _, broken, measured, mean, *_ = capsys.readouterr().out.splitlines()
    assert broken == "| broken |  |  | not compared |"
    assert mean == f"| **Geometric mean** of 1 |  |  | **{measured.split()[-2]}** |"
