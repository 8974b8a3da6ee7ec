import os
import sys

import pytest
from programs import dense, growing, vocabulary
from tools import require

import lowlite
from lowlite.machines.cpus import X86_TRIPLE, named_target


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("Cortex_A76", "Did you mean cortex-a76?"),
        ("a53", "Did you mean cortex-a53?"),
        ("hasswell", "Did you mean haswell"),
        ("raspberry pi", "such as x86-64-v3 or cortex-a53"),
    ],
)
def test_an_unknown_cpu_gets_the_nearest_names(command, digits, typed, advice):
    outcome = command("export", digits, "--to", "object", "--cpu", typed, "-o", "out")
    assert outcome.refuses(f"{typed!r} for --cpu", advice)
    assert "znver" not in outcome.err


def test_so_does_an_unknown_lowlite_cpu():
    with pytest.raises(ValueError, match=r"for LOWLITE_CPU\. Did you mean skylake"):
        named_target(X86_TRIPLE, "skylak-")


LIBRARY = ("--to", "library", "-o", "lib.so")


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--prefix", "p"], "--prefix is only for --to object"),
        (["--cpu", "hexagonv66"], "use --to object"),
        (["--cpu", "haswell", "--cpu", "cortex-a76"], "one architecture"),
        (["--shape", "nothing=1"], "There is no input 'nothing'. The inputs are 'features'"),
        (["--shape", "x=99999999999,4"], "too large"),
        (["--shape", "x=1,3"], "dense.tflite: Cannot compile for inputs of [1, 3]"),
        (["--max-shape", "x=9,5"], "cannot bound"),
        (["--signature", "other"], "dense.tflite: There is no signature 'other'"),
        (["absent.tflite"], "absent.tflite"),
    ],
)
def test_a_library_refuses_what_does_not_fit(command, flags, advice):
    dense().save("dense.tflite")
    assert command("export", "dense.tflite", *LIBRARY, *flags).refuses(advice)
    assert os.listdir() == ["dense.tflite"]


@pytest.mark.parametrize("flags", [["--shape", "x=1"], ["--cpu", "haswell"] * 2, ["other.tflite"]])
def test_some_arguments_are_only_for_a_library(command, digits, flags):
    outcome = command("export", digits, *flags, "--to", "object", "-o", "out")
    assert outcome.refuses("only for --to library")


def test_a_library_names_the_model_that_it_cannot_hold(command, digits):
    vocabulary().save("words.tflite")
    growing().save("growing.tflite")
    assert command("export", digits, "words.tflite", *LIBRARY).refuses("words.tflite", "STRING")
    assert command("export", "growing.tflite", *LIBRARY).refuses("growing.tflite", "--max-size")
    b = lowlite.Builder()
    rows = b.op("RANGE", [0, b.input((), "int32"), 1], b.tensor((1,), "int32"))
    sums = [b.op("CUMSUM", [rows, 0], b.tensor((1,), "int32"))]
    for _ in range(9):
        sums.append(b.op("CUMSUM", [sums[-1], 0], b.tensor((1,), "int32")))
    b.build(b.op("ADD_N", sums, b.tensor((1,), "int32"))).save("huge.tflite")
    outcome = command("export", "huge.tflite", *LIBRARY, "--max-size", 2**28)
    assert outcome.refuses("huge.tflite", "GiB")


def test_a_signature_that_cannot_be_compiled_is_left_out_with_a_note(command):
    require("cc")
    b = lowlite.Builder()
    x = b.input((1, 1), name="x", shape_signature=(1, -1))
    b.signature("infer", {"x": x}, {"y": (y := b.op("NEG", [x], b.tensor((1, 1))))})
    other = b.subgraph()
    saved = other.custom("Unheard", [path := other.input((1,))], other.tensor((1,)))
    other.signature("save", {"path": path}, {"saved": saved})
    other.finish(saved)
    b.build(y).save("trainable.tflite")
    sizes, left_out = command("export", "trainable.tflite", *LIBRARY, "--json").json["notes"]
    assert "only [1, 1] is compiled" in sizes
    assert "signature 'save' is left out" in left_out and "Unheard" in left_out


@pytest.mark.skipif(sys.platform == "win32", reason="there a DLL needs no cross compiler")
def test_a_missing_compiler_is_explained(command, digits, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CC", "no-such-cc -O1")
    assert command("export", digits, "--to", "library", "-o", "lib").refuses("'no-such-cc'")
    monkeypatch.delenv("CC")
    monkeypatch.setitem(sys.modules, "ziglang", None)
    for name, problem in ("lib", "there is no cc"), ("lib.dll", "windows needs a cross compiler"):
        outcome = command("export", digits, "--to", "library", "-o", name)
        assert outcome.refuses(problem, "pip install '.[ziglang]'")


def test_a_compiler_that_fails_is_quoted(command, digits, monkeypatch):
    monkeypatch.setenv("CC", f"{require('cc')} --no-such-flag")
    outcome = command("export", digits, "--to", "library", "-o", "lib")
    assert outcome.refuses("did not build the library", "no-such-flag")
    assert not os.listdir()
