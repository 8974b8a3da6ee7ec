"""What `lowlite run` takes from TFLITE_METADATA, and the masks and long sounds that it reads."""

import io
import zipfile
from contextlib import suppress
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
import soundfile
from detectors import OPTIONS, SSD
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import lowlite
from lowlite.errors import ModelError
from lowlite.model.description import read_descriptions


def metadata(mean=(), std=(), rate=0, labels=None, channels=0, outputs=None):
    """For one input and one output. Tables are dictionaries by slot, and bytes are tags."""
    b = flatbuffers.Builder()

    def write(value):
        if isinstance(value, str):
            return b.CreateString(value)
        if isinstance(value, tuple):
            return b.CreateNumpyVector(np.float32(value))
        if isinstance(value, list):
            offsets = list(map(write, value))
            b.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                b.PrependUOffsetTRelative(offset)
            return b.EndVector()
        offsets = {n: write(x) for n, x in value.items() if not isinstance(x, int | float | bytes)}
        b.StartObject(max(value, default=0) + 1)
        for slot, field in value.items():
            if slot in offsets:
                b.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
            elif isinstance(field, bytes):
                b.PrependUint8Slot(slot, field[0], 0)
            elif isinstance(field, float):
                b.PrependFloat32Slot(slot, field, 0)
            else:
                b.PrependUint32Slot(slot, field, 0)
        return b.EndObject()

    source = {3: {0: b"\4", 1: {0: rate, 1: channels}}, 4: [{0: b"\1", 1: {0: mean, 1: std}}]}
    result = {6: [{0: "other.txt", 2: b"\1"}, {0: labels, 2: b"\2"}]} if labels else {}
    b.Finish(write({3: [{2: [source], 3: outputs or [result]}]}), b"M001")
    return bytes(b.Output())


def save(op, shape, described=None, files=None, **details):
    b = lowlite.Builder()
    model = b.build(b.op(op, [b.input(shape, **details)], b.tensor(shape, name="y", **details)))
    model.metadata |= {"TFLITE_METADATA": described} if described else {}
    stream = io.BytesIO(model.to_bytes())
    for name, text in (files or {}).items():
        with zipfile.ZipFile(stream, "a") as archive:
            archive.writestr(name, text)
    Path("model.tflite").write_bytes(stream.getvalue())


@pytest.fixture
def run(command):
    Image.new("RGB", (2, 2), (10, 20, 30)).save("photo.png")
    return lambda *arguments: command("run", "model.tflite", *arguments, "--json")


def test_normalization_comes_from_the_metadata_unless_flags_are_given(run):
    save("ABS", (1, 2, 2, 3), metadata((1, 2, 3), (2,)))
    assert run("photo.png").json["outputs"][0]["values"][:3] == [4.5, 9, 13.5]
    assert run("photo.png", "--std", 10).json["outputs"][0]["values"][:3] == [1, 2, 3]


def test_uint8_inputs_take_the_pixels_themselves(run):
    save("RELU", (1, 2, 2, 3), metadata((127.5,), (127.5,)), dtype="uint8", scale=1)
    assert run("photo.png").json["outputs"][0]["values"][:3] == [10, 20, 30]


@pytest.mark.parametrize("described", [metadata((0,), (0,)), metadata((1, 2), (1,)), b"\xff" * 9])
def test_useless_metadata_is_noted(run, described):
    save("ABS", (1, 2, 2, 3), described)
    outcome = run("photo.png")
    assert outcome.json["outputs"][0]["values"][0] == pytest.approx(1 - 10 / 127.5)
    assert "not used" in outcome.err


@given(st.data())
def test_damaged_metadata_is_read_or_refused(data):
    b = lowlite.Builder()
    model = b.build(b.op("ABS", [b.input((1,))], b.tensor((1,))))
    content = bytearray(metadata((1,), (2,), 8000, "labels.txt"))
    for _ in range(3):
        content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    model.metadata["TFLITE_METADATA"] = bytes(content)
    with suppress(ModelError):
        assert len(read_descriptions(model)) <= 2


def test_the_metadata_chooses_the_labels(run):
    save("ABS", (1, 2), metadata(labels="names"), {"other.txt": "x\ny", "names": "a\nb"})
    assert run().json["outputs"][0]["top"][0]["label"] == "a"


def labelled(**locales):
    return {6: [{0: name, 2: b"\2", 3: locale} for name, locale in locales.items()]}


def classes(outcome, field):
    return {x["index"]: x[field] for x in outcome.json["outputs"][0]["top"]}


def test_labels_are_in_english_or_in_the_locale_asked_for(run):
    locales = {"ids": "", "german": "de", "american": "en-US", "british": "en-GB"}
    save("ABS", (1, 1), metadata(outputs=[labelled(**locales)]), {x: x for x in locales})
    assert classes(run(), "label") == {0: "american"}
    for locale, label in ("de", "german"), ("de-AT", "german"), ("en_gb.UTF-8", "british"):
        assert classes(run("--locale", locale), "label") == {0: label}
    assert run("--locale", "fr").refuses("--locale fr", "'de', 'en-US', 'en-GB'")
    save("ABS", (1, 1), metadata(outputs=[labelled(a="fr", b="de")]), {"a": "chat", "b": "Katze"})
    assert classes(run(), "label") == {0: "chat"}


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("a\n\nc\n", ["a", None, "c"]),
        ("\r\nb\r\nc\r\n\r\n", [None, "b", "c"]),
        ("a\nb\n\n", ["a", "b", None]),
        ("a\n\nb\n\nc\n", ["a", "b", "c"]),
    ],
)
def test_a_blank_line_in_the_models_labels_is_a_class_without_a_name(run, text, want):
    save("ABS", (1, 3), metadata(labels="names"), {"names": text})
    assert classes(run(), "label") == dict(enumerate(want))


def calibrated(transformation=0):
    return {4: [{0: b"\2", 1: {0: bytes([transformation]), 1: 0.125}}], 6: [{0: "c", 2: b"\4"}]}


@pytest.mark.parametrize(
    ("transformation", "odds"), [(0, np.exp), (1, lambda x: x), (2, lambda x: x / (1 - x))]
)
def test_scores_are_calibrated_before_they_are_ranked(run, transformation, odds):
    sigmoids = "0.5,1,0\n\n1, 2, 0, 0.3\r\n1,1,0,0.7\n"
    save("ABS", (1, 5), metadata(outputs=[calibrated(transformation)]), {"c": sigmoids})
    np.save("x.npy", np.float32([0.25, 0.9, 0.3, 0.6, 0.8]))
    first, third = odds(0.25), odds(0.3) ** 2
    want = [0.5 * first / (1 + first), 0.125, third / (1 + third), 0.125, 0.125]
    got = classes(run("x.npy", "-o", "y.npy"), "score")
    assert got == pytest.approx(dict(enumerate(want)))
    assert list(got.values()) == sorted(got.values(), reverse=True)
    assert np.array_equal(np.load("y.npy")[0], np.load("x.npy"))
    np.save("x.npy", np.float32([0, 0, 1, 1, 0]))
    assert None not in classes(run("x.npy"), "score").values()


def test_detections_are_calibrated_by_class_before_the_threshold(run):
    b = lowlite.Builder()
    b.input((1, 2, 2, 3))
    anchors = [[0.75, 0.25, 0.2, 0.2], [0.4, 0.75, 0.2, 0.3]]
    inputs = [np.zeros((1, 2, 4), np.float32), [[[0.4, 0, 0], [0, 0.9, 0]]], anchors]
    model = b.build(b.custom(SSD, inputs, [b.tensor(()) for _ in range(4)], OPTIONS))
    model.metadata["TFLITE_METADATA"] = metadata(outputs=[{}, {}, calibrated(), {}])
    model.save("model.tflite")
    with zipfile.ZipFile("model.tflite", "a") as archive:
        archive.writestr("c", "1,5,-1\n0.2,1,0\n1,1,0")
    [found] = run("photo.png").json["detections"]
    assert (found["index"], found["score"]) == (0, pytest.approx(1 / (1 + np.exp(-1))))


@pytest.mark.parametrize("files", [{}, {"c": "1,2"}, {"c": "a,b,c"}, {"c": "-1,1,0"}])
def test_a_damaged_calibration_is_noted(run, files):
    save("ABS", (1, 1), metadata(outputs=[calibrated()]), files)
    outcome = run("--top", 1)
    assert classes(outcome, "score") == {0: 0}
    assert "is damaged, and is not used" in outcome.err


@pytest.mark.parametrize("lines", [1, 4])
def test_a_calibration_for_other_classes_is_refused(run, lines):
    save("ABS", (1, 3), metadata(outputs=[calibrated()]), {"c": "1,1,0\n" * lines})
    assert run().refuses(f"{lines} line", "3 classes")


def test_the_metadata_gives_the_channels(run):
    save("ABS", (1, 4), metadata(rate=8000, channels=2))
    soundfile.write("both.flac", [[0.5, 0.25], [0, 0.125]], 8000)
    assert run("both.flac").json["outputs"][0]["values"] == [0.5, 0.25, 0, 0.125]


def test_a_long_sound_is_run_window_by_window_at_the_models_rate(run):
    save("ABS", (1, 4), metadata(rate=8))
    soundfile.write("long.wav", [0.5, 0, 0, 0, 0, 0, 0.25, 0, 0, 0.75], 8, "FLOAT")
    report = run("long.wav", "--top", 1, "-o", "y.npy").json
    windows = [
        (x["start"], x["end"], x["outputs"][0]["top"][0]["index"]) for x in report["windows"]
    ]
    assert windows == [(0, 0.5, 0), (0.5, 1, 2), (1, 1.25, 1)]
    assert report["outputs"][0]["top"] == [{"index": 0, "label": None, "score": 0.5 * 4 / 10}]
    assert np.load("y.npy").shape == (3, 1, 4)
    assert len(run("long.wav", "--rate", 16).json["windows"]) == 5


def test_a_mask_is_listed_and_drawn(command, run):
    pixels = np.zeros((80, 160, 3), np.uint8)
    pixels[:, :120, 0] = pixels[:, 120:, 2] = 200
    Image.fromarray(pixels).save("photo.png")
    save("RELU", (1, 8, 8, 3), files={"labels.txt": "red\ngreen\nblue"})
    assert run("photo.png", "-o", "drawn.png").json["outputs"][0]["mask"] == [
        {"index": 0, "label": "red", "share": 0.75},
        {"index": 2, "label": "blue", "share": 0.25},
    ]
    tinted = (np.asarray(Image.open("drawn.png")) != pixels).any(2)
    assert np.flatnonzero(tinted[40]).tolist() == list(range(120, 160))
    assert "25.0%      2  blue" in command("run", "model.tflite", "photo.png").out
    Path("few.txt").write_text("red\ngreen")
    save("SOFTMAX", (1, 8, 8, 3))
    assert run("photo.png", "--labels", "few.txt").refuses("2 labels", "3 classes")


def test_one_channel_is_the_foreground(run):
    Image.fromarray(np.uint8([[0, 255], [255, 255]])).save("photo.png")
    save("LOGISTIC", (1, 2, 2, 1), files={"labels.txt": "person"})
    found = run("photo.png").json["outputs"][0]["mask"]
    assert [(x["label"], x["share"]) for x in found] == [("person", 0.75), ("background", 0.25)]


def test_a_model_may_give_the_classes_themselves(run):
    b = lowlite.Builder()
    classes = b.op("ARG_MAX", [b.input((1, 2, 2, 3)), 3], b.tensor((1, 2, 2), "int64"))
    b.build(classes).save("model.tflite")
    Path("labels.txt").write_text("r\ng\nb\nunseen")
    report = run("photo.png", "--labels", "labels.txt", "-o", "drawn.png").json
    assert report["outputs"][0]["mask"] == [{"index": 2, "label": "b", "share": 1}]


def test_a_picture_is_no_mask(run):
    save("RELU", (1, 8, 8, 3))
    assert "mask" not in run("photo.png").json["outputs"][0]
    assert run("photo.png", "-o", "drawn.png").refuses("no mask")
