import contextlib
import io
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lowlite
from lowlite.cli import main
from lowlite.cli.terminal import duration, size
from lowlite.tools import inspect as inspecting
from lowlite.tools.reporting import printable


def imports_of(*arguments):
    """The top-level packages that `python -m lowlite` loads for a command that succeeds."""
    command = [sys.executable, "-X", "importtime", "-m", "lowlite", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}


def test_help_loads_nothing_heavy():
    packages = imports_of("--help")
    assert "typer" in packages
    assert not packages & {"numpy", "llvmlite", "rich", "PIL"}


def test_running_needs_no_litert(digits):
    packages = imports_of("run", digits, digits.with_name("digit.png"))
    assert "PIL" in packages
    assert not packages & {"ai_edge_litert", "tensorflow"}


def test_version(command):
    outcome = command("--version")
    assert (outcome.status, outcome.out) == (0, f"lowlite {lowlite.__version__}\n")


@pytest.mark.parametrize("arguments", [["walk"], ["run"], ["run", "m", "--top", 0]])
def test_bad_usage(command, arguments):
    assert command(*arguments).refuses("Usage:")


@pytest.mark.parametrize(
    "name",
    ["run", "bench", "inspect", "check", "fix", "diff", "export"]
    + [f"nms {action}" for action in ("fuse", "attach", "strip")],
)
def test_help_is_in_words(command, name):
    text = command(*name.split(), "--help").out
    assert text.startswith(f"Usage: lowlite {name} [OPTIONS] MODEL")
    assert not set(text) & set("{}<>")
    examples = text.partition("\nExamples:\n")[2].splitlines()
    assert examples
    assert all(line.startswith(f"  lowlite {name} ") for line in examples)
    assert "..." not in command(*name.split()[:-1], "--help").out.partition("Commands:")[2]


def test_output_may_go_to_a_string(digits):
    with contextlib.redirect_stdout(io.StringIO()) as stream:
        assert main(["inspect", str(digits)]) == 0
    assert "CONV_2D" in stream.getvalue()


@pytest.mark.parametrize("name", ["run", "bench", "inspect"])
def test_bad_models(command, digits, name):
    Path("short.tflite").write_bytes(digits.read_bytes()[:5000])
    assert command(name, "short.tflite").refuses("short.tflite is damaged or cut short")
    assert command(name, "absent.tflite").refuses("Cannot open absent.tflite")
    assert command(name, digits.with_name("digit.png")).refuses("not a TensorFlow Lite model")


def test_even_a_fault_of_ours_is_one_line(command, monkeypatch):
    monkeypatch.setattr(inspecting, "inspect", lambda *_, **__: {}["key"])
    outcome = command("inspect", "model.tflite")
    assert outcome.status == 2
    assert outcome.err.startswith("error: KeyError('key'). This is a fault in lowlite")


@given(st.text(st.characters()))
def test_any_text_becomes_printable(text):
    assert printable(text).isprintable()


def test_units():
    assert [duration(x) for x in (0, 4.567e-7, 0.0009999, 12.34)] == [
        "0 us",
        "0.457 us",
        "1 ms",
        "12.3 s",
    ]
    assert [size(x) for x in (0, 999, 999_999, 4_070_174)] == ["0 B", "999 B", "1 MB", "4.07 MB"]
