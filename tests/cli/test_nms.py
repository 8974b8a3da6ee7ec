from pathlib import Path

import numpy as np
import pytest
from detectors import OPTIONS, SSD, raw_detector, some_anchors, ssd_detector
from PIL import Image

import lowlite


def fixed_detector(**options):
    """Sees class 1 in the top right of any image, and less surely class 0 in the bottom left."""
    b = lowlite.Builder()
    b.input((1, 8, 8, 3), "uint8")
    anchors = [[0.75, 0.25, 0.2, 0.2], [0.4, 0.75, 0.2, 0.3]]
    inputs = [np.zeros((1, 2, 4), np.float32), [[[0.4, 0.1, 0], [0.2, 0.9, 0]]], anchors]
    results = b.custom(SSD, inputs, [b.tensor(()) for _ in range(4)], OPTIONS | options)
    b.build(results[::-1]).save("detector.tflite")
    Image.new("RGB", (400, 200)).save("photo.png")
    return "detector.tflite", "photo.png"


@pytest.mark.parametrize("name", ["anchors.csv", "anchors.npy"])
def test_strip_then_attach(command, name):
    ssd_detector("int8").save("whole.tflite")
    arguments = "whole.tflite", "-o", "raw.tflite", "--save-anchors", name, "--json"
    report = command("nms", "strip", *arguments).json
    assert (report["anchors"], report["options"]) == (40, OPTIONS)
    assert [output["type"] for output in report["outputs"]] == ["int8", "int8"]
    outcome = command("nms", "attach", "raw.tflite", "-o", "back.tflite", "--anchors", name)
    assert "40 anchors" in outcome.out
    anchors = lowlite.load("back.tflite").graphs[0].operators[-1].inputs[2]
    np.testing.assert_array_equal(anchors.data, some_anchors(40))
    assert "in order" in command("nms", "attach", "whole.tflite", "-o", "back.tflite").out


def test_attach_takes_its_flags(command):
    raw_detector((1, 8, 50)).save("raw.tflite")
    flags = "--head yolov8 --scales 64,96,64,96 --across-classes --max-detections 7 --classes 3"
    report = command(
        "nms", "attach", "raw.tflite", "-o", "new.tflite", *flags.split(), "--json"
    ).json
    wanted = {"x_scale": 96, "use_regular_nms": False, "num_classes": 3}
    assert report["options"].items() >= wanted.items()
    assert report["outputs"][0] == {"name": "boxes", "type": "float32", "shape": [1, 7, 4]}


def test_fuse(command):
    model = ssd_detector()
    model.save("plain.tflite")
    outcome = command("nms", "fuse", "plain.tflite", "-o", "new.tflite")
    assert (outcome.status, "nothing to fuse" in outcome.out) == (0, True)
    b = lowlite.Builder()
    inputs, outputs = [b.input((1, 4)) for _ in range(3)], [b.tensor(()) for _ in range(4)]
    b.build(b.composite(SSD, inputs, outputs, b.subgraph().finish(), OPTIONS)).save("marked.tflite")
    assert (
        f"Fused {SSD} at node 0" in command("nms", "fuse", "marked.tflite", "-o", "new.tflite").out
    )
    assert lowlite.load("new.tflite").graphs[0].operators[0].custom_code == SSD


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fuse -o whole.tflite", "would overwrite"),
        ("attach -o whole.tflite", "would overwrite"),
        ("strip -o whole.tflite", "would overwrite"),
        ("strip -o a.npy --save-anchors a.npy", "would overwrite"),
        ("strip -o new.tflite --save-anchors a.xlsx", ".npy or .csv"),
        ("strip -o absent/new.tflite", "Cannot write"),
        ("attach -o new.tflite --scales ten", "'ten'"),
    ],
)
def test_a_refusal_writes_nothing(command, arguments, cause):
    ssd_detector().save("whole.tflite")
    assert command("nms", *arguments.split(), "whole.tflite").refuses(cause)
    assert list(Path().glob("*.*")) == [Path("whole.tflite")]


@pytest.mark.parametrize("labels", ["dog\ncat\nowl\n", "???\ndog\ncat\nowl\n"])
def test_run_lists_detections(command, labels):
    Path("labels.txt").write_text(labels)
    arguments = "run", *fixed_detector(), "--labels", "labels.txt"
    [cat] = command(*arguments, "--json").json["detections"]
    assert (cat["index"], cat["label"], cat["score"]) == (1, "cat", pytest.approx(0.9))
    assert cat["box"] == pytest.approx({"top": 0.3, "left": 0.6, "bottom": 0.5, "right": 0.9})
    assert "dog" in command(*arguments, "--min-score", 0).out
    assert "dog" not in command(*arguments, "--min-score", 0, "--top", 1).out
    assert "Nothing was detected" in command(*arguments, "--min-score", 1).out


def test_run_lists_every_class_of_a_box_and_no_unused_row(command):
    files = fixed_detector(use_regular_nms=False, max_classes_per_detection=4)
    found = command("run", *files, "--min-score", 0, "--json").json["detections"]
    assert [x["score"] for x in found] == pytest.approx([0.9, 0.4, 0.2, 0.1, 0, 0])


def test_run_draws_on_the_photo_at_its_own_size(command):
    assert command("run", *fixed_detector(), "-o", "drawn.png").status == 0
    marked = np.asarray(Image.open("drawn.png")).any(2)
    assert marked.shape == (200, 400)
    assert np.flatnonzero(marked[80]).tolist() == [239, 359]
    assert np.flatnonzero(marked[:, 350]).tolist() == [59, 99]


def test_run_refuses(command, digits):
    model, photo = fixed_detector()
    Path("labels.txt").write_text("dog\ncat\nowl\nfox\n")
    assert command("run", model, photo, "--labels", "labels.txt").refuses("4 labels", "3 classes")
    assert command("run", model, photo, "-o", photo).refuses("would overwrite")
    assert command("run", model, "-o", "drawn.png").refuses("needs an image")
    assert command("run", digits, photo, "-o", "drawn.png").refuses("nms attach")
    assert command("run", digits, "--min-score", 0.5).refuses("applies to detectors")
