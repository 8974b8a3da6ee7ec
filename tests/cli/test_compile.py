import sys
from pathlib import Path

import numpy as np
import programs
import pytest
from detectors import exported, raw_detector

import lowlite


def test_the_report(command):
    programs.accumulator().save("model.tflite")
    flags = ["--cpu", "cortex-a76", "--shape", "x=2,3", "--max-shape", "x=9,3"]
    heading, _, *rows = command("compile", "model.tflite", *flags, "-o", "app").out.splitlines()
    assert heading.startswith("Wrote app (")
    assert heading.endswith("for cortex-a76")
    assert [row.split(maxsplit=2)[1:] for row in rows[1:]] == [
        ["add", "[1, 3]"],
        ["add", "[2, 3]"],
        ["add", "[1..64, 3]"],
        ["scale", "[1]"],
    ]


def _negation(shape):
    b = lowlite.Builder()
    return b.build(b.op("NEG", [b.input(shape, name="input")], b.tensor(shape)))


def test_a_shape_is_for_the_inputs_of_its_name_that_it_fits_best(command):
    for name, shape in {"wide": (1, 9), "narrow": (1, 4), "cube": (1, 4, 4)}.items():
        _negation(shape).save(name)
    flags = ["--shape", "input=2,4", "--shape", "input=3,4,4", "--max-shape", "input=1,9"]
    report = command("compile", "wide", "narrow", "cube", *flags, "-o", "app", "--json").json
    shapes = [[x["shapes"][0] for x in model["programs"]] for model in report["models"]]
    assert shapes == [[[1, 9]], [[1, 4], [2, 4]], [[1, 4, 4], [3, 4, 4]]]


def test_a_bound_that_the_model_cannot_run_is_refused(command):
    b = lowlite.Builder()
    x = b.input((1, 4), name="x")
    b.build(b.op("RESHAPE", [x, [2, 2]], b.tensor((2, 2)))).save("model.tflite")
    outcome = command("compile", "model.tflite", "--max-shape", "x=8,4", "-o", "app")
    assert outcome.refuses("[8, 4]", "RESHAPE")


def test_run_needs_no_compiler_even_for_a_raw_detector(command, cache, digits, monkeypatch):
    exported(raw_detector((1, 14, 126)), 10).save("raw.tflite")
    runs = [("run", x, digits.with_name("digit.png"), "--json") for x in (digits, "raw.tflite")]
    assert command("compile", digits, "raw.tflite", "-o", "app").status == 0
    with monkeypatch.context() as deployed:
        deployed.setenv("LOWLITE_COMPILED", "app")
        deployed.setitem(sys.modules, "llvmlite", None)
        reports = [command(*arguments).json for arguments in runs]
        assert command("compile", digits, "-o", "app").refuses("needs llvmlite")
    assert not cache.exists()
    assert reports == [command(*arguments).json for arguments in runs]


def test_a_signature_that_cannot_be_compiled_is_left_out(command, monkeypatch):
    b = lowlite.Builder()
    x, other = b.input((2,)), b.subgraph()
    z = other.input((2,))
    other.signature("odd", {"z": z}, {"y": (y := other.custom("Odd", [z], other.tensor((2,))))})
    other.finish(y)
    b.build(b.op("NEG", [x], b.tensor((2,)))).save("model.tflite")
    [note] = command("compile", "model.tflite", "-o", "app", "--json").json["notes"]
    assert note.startswith("Signature 'odd' of model.tflite is left out")
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    assert lowlite.compile("model.tflite", compiled="app")([1, 2]).tolist() == [-1, -2]
    with pytest.raises(lowlite.Error, match="custom operator 'Odd'"):
        lowlite.Interpreter("model.tflite", compiled="app").get_signature_runner()(
            z=np.ones(2, "f4")
        )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["words.tflite"], "strings or hash tables"),
        (["gone.tflite"], "gone.tflite"),
        (["--cpu", "a76"], "cortex-a76"),
        (["--cpu", "hexagonv66"], "--to object"),
        (["--shape", "y=1,4"], "no input 'y'"),
        (["--shape", "1,4"], "a name and sizes"),
        (["--shape", "x=1,5"], "FULLY_CONNECTED"),
        (["--shape", "x=99999999999,4"], "too large"),
        (["--max-shape", "x=1,4,9"], "--max-shape"),
        (["--max-shape", "x=0,4"], "above 0"),
        (["-o", "dense.tflite"], "would overwrite"),
    ],
)
def test_bad_input(command, arguments, cause):
    programs.dense().save("dense.tflite")
    programs.vocabulary().save("words.tflite")
    assert command("compile", "dense.tflite", "-o", "app", *arguments).refuses(cause)
    assert not Path("app").exists()


def test_diff_compiles_its_own_code(command, digits, monkeypatch):
    monkeypatch.setenv("LOWLITE_COMPILED", "gone")
    assert command("diff", digits, digits).status == 0


def test_usage(command):
    assert command("compile", "--help").out.startswith(
        "Usage: lowlite compile [OPTIONS] MODEL...\n"
    )
