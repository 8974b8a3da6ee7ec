import io
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from support import litert

import lowlite

LOGITS = np.float32([[1, 3, 2]])
PROBABILITIES = np.exp(LOGITS[0]) / np.exp(LOGITS).sum()


def unary(op, shape=(1, 3), dtype="float32", files=None, **details):
    """Writes model.tflite, with attached files if there are any."""
    b = lowlite.Builder()
    x = b.input(shape, dtype, name="x", **details)
    model = b.build(b.op(op, [x], b.tensor(shape, dtype, name="y", **details)))
    stream = io.BytesIO(model.to_bytes())
    if files:
        with zipfile.ZipFile(stream, "a") as archive:
            for name, text in files.items():
                archive.writestr(name, text)
    Path("model.tflite").write_bytes(stream.getvalue())


def difference():
    b = lowlite.Builder()
    x, y = (b.input((2,), "int32", name=f"serving_default_{name}:0") for name in "xy")
    result = b.op("SUB", [x, y], b.tensor((2,), "int32", name="file"))
    b.signature("serving_default", {"x": x, "y": y}, {"difference": result})
    b.build(result, b.op("ADD", [x, y], b.tensor((2,), "int32", name="a/b"))).save("model.tflite")


@pytest.fixture
def run(command):
    def call(array, *flags):
        np.save("x.npy", array)
        return command("run", "model.tflite", "x.npy", *flags)

    return call


def test_the_demo_reads_its_digit(command, digits):
    image, labels = digits.with_name("digit.png"), digits.with_name("labels.txt")
    outcome = command("run", digits, image, "--labels", labels, "--top", 3)
    title, _, _, best, *others = outcome.out.splitlines()
    assert (outcome.status, outcome.err, title) == (0, "", "digit: int8[1, 10]")
    assert best.split()[1:] == ["2", "two"]
    assert len(others) == 2


def test_exact_saves_the_bytes_of_litert(command, digits):
    pixels = np.random.default_rng(3).integers(0, 256, (8, 8), np.uint8)
    Image.fromarray(pixels).save("noise.png")
    assert command("run", digits, "noise.png", "--exact", "-o", "y.npy").status == 0
    (want,) = litert(digits, [(pixels - 128.0).astype(np.int8).reshape(1, 8, 8, 1)])
    assert len(np.unique(want)) > 2
    assert_array_equal(np.load("y.npy"), want, strict=True)


def test_a_softmax_is_ranked_without_labels(run):
    unary("SOFTMAX")
    top = run(LOGITS, "--json").json["outputs"][0]["top"]
    assert [(x["index"], x["label"]) for x in top] == [(1, None), (2, None), (0, None)]
    assert [x["score"] for x in top] == pytest.approx(PROBABILITIES[[1, 2, 0]], rel=1e-5)


def test_other_outputs_are_summarized_unless_ranking_is_asked_for(run):
    unary("NEG", (1, 20))
    assert "min -20.0000, max -1.0000, mean -10.5000" in run(np.arange(1, 21)).out
    (output,) = run(np.arange(1, 21), "--top", 1, "--json").json["outputs"]
    assert output["top"] == [{"index": 0, "label": None, "score": -1}]


def test_json_has_no_nan(run):
    unary("NEG")
    (output,) = run([np.nan, np.inf, 1], "--json").json["outputs"]
    assert (output["values"], output["mean"]) == ([None, None, -1], None)


def test_attached_labels_serve_unless_others_are_given(run):
    unary("SOFTMAX", files={"vocab.txt": "x\ny\nz", "few.txt": "p\nq", "names.txt": "a\nb\nc"})
    Path("own.txt").write_text("d\ne\nf\n")
    for flags, want in ((), "b"), (("--labels", "own.txt"), "e"):
        assert run(LOGITS, "--json", *flags).json["outputs"][0]["top"][0]["label"] == want


def test_a_missing_background_label_is_named(run):
    unary("SOFTMAX")
    Path("own.txt").write_text("cat\ndog\n")
    outcome = run(LOGITS, "--labels", "own.txt", "-o", "y.npy")
    assert outcome.refuses("own.txt has 2 labels", "3 classes", "background")
    assert not Path("y.npy").exists()


def test_labels_reach_the_terminal_as_text(run):
    unary("SOFTMAX", files={"labels.txt": "[bold]a[/x]\n\x1b[2Jb\n:cat:"})
    shown = run(LOGITS).out
    assert all(label in shown for label in ["[bold]a[/x]", r"\x1b[2Jb", ":cat:"])
    assert "\x1b" not in shown


def test_floats_are_quantized_and_results_are_real(run):
    unary("RELU", dtype="int8", scale=0.5, zero_point=-10)
    outcome = run([-1.0, 2.4, 1000.0], "--json", "-o", "y.npy")
    assert outcome.json["outputs"][0]["values"] == [0, 2.5, 68.5]
    assert_array_equal(np.load("y.npy"), np.int8([[-10, -5, 127]]), strict=True)


def test_image_flags_are_not_silently_ignored(run):
    unary("NEG")
    assert run(LOGITS, "--std", 255).refuses("need an image")


def test_an_open_batch_follows_the_array(run):
    unary("NEG", shape_signature=(-1, 3))
    assert run(np.ones((4, 3)), "--json").json["outputs"][0]["shape"] == [4, 3]


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((2, 3), np.int8), "x.npy is int8[2, 3], but input 'x' is int8[1, 3]"),
        (np.uint8([[1, 2, 200]]), "would change its values"),
        (np.float32([[1, 2, np.nan]]), "NaN"),
        (np.array([["a", "b", "c"]]), "but input 'x' is int8"),
        (np.array([[1, None, 3]]), "Python objects"),
    ],
)
def test_arrays_that_do_not_fit(run, array, cause):
    unary("RELU", dtype="int8", scale=0.5)
    assert run(array).refuses(cause)


@pytest.mark.parametrize(
    ("files", "want"),
    [
        (["x.npy", "y.npy"], [4, 5]),
        (["named.npz"], [4, 5]),
        (["ordered.npz"], [4, 5]),
        (["y.npy", "only_x.npz"], [4, 5]),
        (["x.npy"], [5, 7]),
    ],
)
def test_files_find_their_inputs(command, files, want):
    difference()
    x, y = [5, 7], [1, 2]
    np.save("x.npy", x)
    np.save("y.npy", y)
    np.savez("named.npz", y=y, x=x)
    np.savez("ordered.npz", x, y)
    np.savez("only_x.npz", **{"serving_default_x:0": x})
    outcome = command("run", "model.tflite", *files, "--json")
    assert outcome.json["outputs"][0]["values"] == want
    assert ("all zeros" in outcome.err) == (files == ["x.npy"])


def test_files_without_an_input(command):
    difference()
    np.savez("x.npz", x=[1, 2])
    np.savez("z.npz", z=[1, 2])
    np.savez("three.npz", [1, 2], [1, 2], [1, 2])
    assert command("run", "model.tflite", "z.npz").refuses("'z'", "'x', 'y'")
    assert command("run", "model.tflite", "x.npz", "x.npz").refuses("a second time")
    assert command("run", "model.tflite", "three.npz").refuses("2 inputs but was given 3")
    assert command("run", "model.tflite", "absent.png").refuses("absent.png", "no such file")


def test_several_outputs_are_saved_by_name(run):
    difference()
    assert run([5, 7], "-o", "out.npy").refuses("2 outputs", ".npz")
    assert run([5, 7], "-o", "out.npz").status == 0
    with np.load("out.npz") as saved:
        assert {name: saved[name].tolist() for name in saved} == {"file": [5, 7], "a/b": [5, 7]}


@pytest.mark.parametrize("target", ["x.npy", "link.npy", "model.tflite"])
def test_output_never_replaces_an_input(run, target):
    unary("NEG")
    os.symlink("x.npy", "link.npy")
    assert run(LOGITS, "-o", target).refuses("would overwrite")
    assert_array_equal(np.load("x.npy"), LOGITS)


def test_output_that_cannot_be_written(run):
    unary("NEG")
    assert run(LOGITS, "-o", "absent/y.npy").refuses("Cannot write absent/y.npy")
    assert run(LOGITS, "-o", "y.txt").refuses(".npy or .npz")
