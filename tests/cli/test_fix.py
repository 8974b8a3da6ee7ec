from pathlib import Path

import pytest

import lowlite
from lowlite.rewrite import rules


@pytest.fixture
def model():
    b = lowlite.Builder()
    y = b.op("SQUEEZE", [b.input((1, 1, 6), name="x")], b.tensor((1, 6)), squeeze_dims=[1])
    y = b.op("ATAN2", [y, y], b.tensor((1, 6), name="\x1b[31mangle"))
    b.build(y).save("model.tflite")
    return Path("model.tflite")


def test_report(command, model):
    shown = command("fix", model, "--target", "xnnpack", "-o", "out.tflite").out
    for part in ("one RESHAPE", "1 node at 0; exact", "\\x1b[31mangle", "1 ATAN2", "Build ATAN2"):
        assert part in shown
    assert lowlite.load("out.tflite").graphs[0].operators[0].op == "RESHAPE"


def test_json(command, model):
    report = command(
        "fix", model, "--target", "xnnpack", "-o", "out", "--shape", "x=2,1,6", "--json"
    ).json
    assert (report["before"]["refused"], report["after"]["refused"]) == (2, 1)
    assert [change["rewrites"] for change in report["changes"]] == [["fix_shapes"], ["as_reshape"]]
    assert report["differences"][0]["largest"] == 0
    assert report["obstacles"][0]["nodes"] == [{"subgraph": 0, "index": 1, "op": "ATAN2"}]


def test_nothing_to_fix_is_a_success(command, digits):
    outcome = command("fix", digits, "--target", "tflite-micro", "-o", "out.tflite")
    assert (outcome.status, outcome.out[:14]) == (0, "Nothing to fix")
    assert Path("out.tflite").read_bytes() == digits.read_bytes()


NPU = """
import lowlite
target = lowlite.Target("npu")
target.takes("MUL")

@target.{kind}("ABS")
def never(node):
    '''Needs a miracle.'''
    yield ""
"""


@pytest.mark.parametrize(
    ("kind", "first", "headline", "shares"),
    [
        ("failure", "SQUARE", "Wrote out, but npu still fails on it", 0),
        ("warning", "SQUARE", "Wrote out for npu", 2),
        ("failure", "ABS", "No rewrite helps: npu fails on the model", 0),
        ("warning", "ABS", "No rewrite helps: npu may give wrong results", 0),
    ],
)
def test_a_fault_that_remains_comes_before_any_gain(command, kind, first, headline, shares):
    b = lowlite.Builder()
    y = b.op(first, [b.input((3,))], b.tensor((3,)))
    b.build(b.op("ABS", [y], b.tensor((3,)))).save("model.tflite")
    Path("npu.py").write_text(NPU.format(kind=kind))
    shown = command("fix", "model.tflite", "--target", "npu.py", "-o", "out").out
    assert shown.startswith(headline) and shown.count("%") == shares
    assert "needs a miracle" in shown.partition("Warnings that remain:")[2]


def test_a_runtime_with_no_fallback_fails_until_every_node_is_accepted(command, model):
    shown = command("fix", model, "--target", "tflite-micro", "-o", "out").out
    assert "tflite-micro fails on the model" in shown and "Still refused:" in shown


def test_a_failed_verification_writes_nothing(command, model, monkeypatch):
    def negating(b, node, x):
        return b.emit("NEG", [x], x.shape)

    faulty = rules.Rewrite(negating, ("SQUEEZE",), rules.Accuracy.EXACT, True)
    monkeypatch.setattr("lowlite.rewrite.search.REWRITES", [faulty])
    assert command("fix", model, "--target", "xnnpack", "-o", "out").refuses("after negating")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--target", "gpu", "-o", "model.tflite"], "would overwrite"),
        (["--target", "tpu", "-o", "out"], "no target 'tpu'"),
        (["--target", "gpu", "-o", "out", "--shape", "1,2"], "a name and sizes"),
        (["--target", "gpu", "-o", "missing/out"], "Cannot write"),
    ],
)
def test_bad_input(command, model, flags, cause):
    assert command("fix", model, *flags).refuses(cause)
