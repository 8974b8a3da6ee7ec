"""`lowlite run` on raw detectors, and what it draws and saves."""

import csv
import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from detectors import exported
from PIL import Image

import lowlite
from lowlite.detection import attach, strip

BOX = [0.5, 0.5, 0.5, 0.25]  # of a 64 x 64 input, in which the photo has rows 16 to 48


def constant_model(*outputs, size=64):
    b = lowlite.Builder()
    image = b.input((1, size, size, 3))
    copies = [b.op("RESHAPE", [np.float32(x), x.shape], b.tensor(x.shape)) for x in outputs]
    return b, image, copies


def save_yolo(task="detect", rest=(), others=(), **facts):
    table = np.zeros((1, 6 + len(rest), 84))
    table[0, :, 7] = [*BOX, 0.1, 0.9, *rest]
    b, image, outputs = constant_model(table, *others)
    seen = b.op("RESHAPE", [image, [64, 192]], b.tensor((64, 192), name="seen"))
    exported(b.build(outputs, seen), ["dog", "cat"], task, **facts).save("yolo.tflite")


@pytest.fixture(autouse=True)
def photo(scratch_folder):
    Image.new("RGB", (400, 200), (51, 0, 0)).save("photo.png")


def marked(name="drawn.png"):
    return (np.asarray(Image.open(name)) != (51, 0, 0)).any(2)


@pytest.mark.parametrize("model", ["yolo.tflite", "attached.tflite", "stripped.tflite"])
def test_a_yolo_is_letterboxed_and_its_boxes_are_the_photos(command, model):
    save_yolo(as_json=False)
    attach("yolo.tflite").save("attached.tflite")
    strip("attached.tflite").save("stripped.tflite")
    outcome = command("run", model, "photo.png", "-o", "out.npz", "--json")
    [cat] = outcome.json["detections"]
    assert (cat["label"], cat["score"], outcome.err) == ("cat", pytest.approx(0.9), "")
    assert cat["box"] == pytest.approx({"top": 0.25, "left": 0.25, "bottom": 0.75, "right": 0.75})
    red = np.load("out.npz")["seen"][:, 0]
    np.testing.assert_allclose(red, [114 / 255] * 16 + [0.2] * 32 + [114 / 255] * 16, 1e-6)


def test_a_raw_models_own_outputs_are_reported_and_flags_apply(command):
    save_yolo()
    flags = "--resize", "stretch", "--min-score", 0.05, "--json"
    report = command("run", "yolo.tflite", "photo.png", *flags).json
    assert [x["shape"] for x in report["outputs"]] == [[1, 6, 84], [64, 192]]
    assert [x["label"] for x in report["detections"]] == ["cat", "dog"]
    assert report["detections"][0]["box"]["top"] == pytest.approx(0.375)
    assert command("run", "yolo.tflite", "--resize", "crop").refuses("--resize needs an image")


def test_yolox_gets_bytes_with_blue_first_in_the_top_left_corner(command):
    b, image, outputs = constant_model(np.zeros((1, 84, 7)))
    seen = b.op("RESHAPE", [image, [64, 192]], b.tensor((64, 192), name="seen"))
    attach(b.build(outputs, seen), "yolox").save("model.tflite")
    assert command("run", "model.tflite", "photo.png", "-o", "out.npz").status == 0
    assert np.load("out.npz")["seen"][:, :3].tolist() == [[0, 0, 51]] * 32 + [[114] * 3] * 32


def test_a_segmenters_mask_leaves_out_the_bars(command):
    classes = np.zeros((1, 8, 8, 2))
    classes[0, ..., 0], classes[0, :4, :, 1] = 1, 2
    classes[0, :3] = 9, 0  # in the upper bar
    b, _, [logits] = constant_model(classes)
    b.build(b.op("SOFTMAX", [logits], b.tensor(logits.shape))).save("model.tflite")
    Image.new("RGB", (400, 100), (51, 0, 0)).save("photo.png")
    flags = "--resize", "letterbox", "-o", "drawn.png", "--json"
    [output] = command("run", "model.tflite", "photo.png", *flags).json["outputs"]
    assert [x["share"] for x in output["mask"]] == [0.5, 0.5]
    assert marked()[25:, 300].tolist() == [True] * 25 + [False] * 50  # from the first cell's centre


def test_keypoints(command):
    save_yolo("pose", [0.5, 0.5, 0.8, 0.1, 0.7, 0.1], kpt_shape=(2, 3))
    [cat] = command("run", "yolo.tflite", "photo.png", "-o", "drawn.png", "--json").json[
        "detections"
    ]
    assert cat["keypoints"][1] == pytest.approx({"x": 0.1, "y": 0.9, "score": 0.1})
    assert marked()[100, 200] and not marked()[180, 40]


def test_an_oriented_box(command):
    save_yolo("obb", [np.arctan2(3, 4)])
    [cat] = command("run", "yolo.tflite", "photo.png", "-o", "drawn.png", "--json").json[
        "detections"
    ]
    corners = np.array([[x["x"] * 400, x["y"] * 200] for x in cat["corners"]])
    np.testing.assert_allclose(corners, [[150, 0], [310, 120], [250, 200], [90, 80]], atol=1e-3)
    assert cat["box"] == pytest.approx(
        {"top": 0, "left": 0.225, "bottom": 1, "right": 0.775}, abs=1e-6
    )
    assert marked()[158:162, 278:282].any() and not marked()[150, 100:170].any()


def test_a_mask_is_drawn_within_its_box(command):
    prototypes = np.full((1, 16, 16, 2), -9.0)
    prototypes[0, :, 8:, 0] = 9
    save_yolo("segment", [1, 0], [prototypes])
    [cat] = command("run", "yolo.tflite", "photo.png", "-o", "drawn.png", "--json").json[
        "detections"
    ]
    assert cat["share"] == pytest.approx(1 / 8, abs=0.04)
    assert np.flatnonzero(marked()[100]).tolist() == [99, *range(200, 300)]
    assert "Area" in command("run", "yolo.tflite", "photo.png").out


def test_movenets_skeleton(command):
    points = np.zeros((1, 1, 17, 3))
    points[0, 0, 5:8] = [0.5, 0.25, 0.9], [0.5, 0.75, 0.8], [0.7, 0.25, 0.1]
    b, _, outputs = constant_model(points)
    b.build(outputs).save("pose.tflite")
    [pose] = command("run", "pose.tflite", "photo.png", "-o", "drawn.png", "--json").json["poses"]
    elbow = pose["keypoints"][7]
    assert elbow == pytest.approx({"label": "left elbow", "x": 0.25, "y": 0.9, "score": 0.1})
    assert marked()[100, 100:300].all() and not marked()[110:].any()
    assert "right shoulder" in command("run", "pose.tflite", "photo.png", "-o", "pose.csv").out
    assert Path("pose.csv").read_text("utf-8").count("\n") == 18


def test_movenet_for_several_people(command):
    people = np.zeros((1, 6, 56))
    people[0, :, -1] = 0.4, 0.8, 0.1, 0, 0, 0
    b, _, outputs = constant_model(people)
    b.build(outputs).save("pose.tflite")
    poses = command("run", "pose.tflite", "photo.png", "--json").json["poses"]
    assert [x["score"] for x in poses] == pytest.approx([0.8, 0.4])


def test_a_yolo_classifier_is_cropped_and_named(command):
    b, image, _ = constant_model()
    means = b.op("MEAN", [image, [1, 2]], b.tensor((1, 3)))
    exported(b.build(means), ["red", "green", "blue"], "classify").save("model.tflite")
    image = Image.open("photo.png")
    image.paste((0, 255, 0), (0, 0, 80, 200))
    image.save("photo.png")
    top = command("run", "model.tflite", "photo.png", "--json").json["outputs"][0]["top"]
    assert [(x["label"], round(x["score"], 3)) for x in top[:2]] == [("red", 0.2), ("green", 0)]


def test_a_guess_stands_beside_the_result(command):
    b, _, outputs = constant_model(np.zeros((1, 896, 16)), np.zeros((1, 896, 1)), size=128)
    b.build(outputs).save("faces.tflite")
    assert command("run", "faces.tflite", "photo.png").out.endswith("--mean and --std.\n")
    assert "guesses" not in command("run", "faces.tflite", "photo.png", "--std", 1, "--json").json
    b = lowlite.Builder()
    b.build(b.op("ABS", [b.input((1, 8))], b.tensor((1, 8)))).save("sound.tflite")
    soundfile.write("sound.wav", np.zeros(8), 16000)
    assert command("run", "sound.tflite", "sound.wav").out.endswith("set --rate.\n")
    assert "--rate" not in command("run", "sound.tflite", "sound.wav", "--rate", 16000).out


def test_an_unclear_head_says_why(command):
    b, _, outputs = constant_model(np.zeros((1, 56, 84)))
    b.build(outputs).save("model.tflite")
    assert command("run", "model.tflite", "photo.png", "-o", "x.png").refuses(
        "nms attach", "--head"
    )


def test_one_file_gives_csv_or_json_lines(command):
    save_yolo()
    for name in "out.csv", "out.jsonl":
        assert "cat" in command("run", "yolo.tflite", "photo.png", "-o", name).out
    [row] = csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines())
    assert (row["file"], row["label"], float(row["top"])) == (
        "photo.png",
        "cat",
        pytest.approx(0.25),
    )
    assert json.loads(Path("out.jsonl").read_text())["detections"][0]["label"] == "cat"


@pytest.fixture
def photos():
    save_yolo()
    Path("photos/inner").mkdir(parents=True)
    for name in "a.png", "a.bmp", "a.bmp.png", "inner/b.jpg":
        Image.open("photo.png").save(f"photos/{name}")


@pytest.mark.parametrize("gallery", ["drawn", "photos/drawn"])
def test_a_folder_is_drawn_into_a_folder(command, photos, gallery):
    Path("photos/broken.png").write_text("no picture")
    for _ in range(2):
        outcome = command("run", "yolo.tflite", "photos", "-o", gallery)
        assert (outcome.status, outcome.out) == (
            1,
            f"Wrote {gallery}: 5 files, of which 1 failed.\n",
        )
    drawn = sorted(x.relative_to(gallery).as_posix() for x in Path(gallery).rglob("*.*"))
    assert drawn == ["a.bmp.png", "a.bmp.png.png", "a.png", "inner/b.jpg"]
    assert np.flatnonzero(marked(f"{gallery}/a.png")[100]).tolist() == [99, 299]


def test_drawings_never_replace_photos(command, photos, digits):
    assert command("run", "yolo.tflite", "photos", "-o", "photos/.").refuses("would overwrite")
    Path("links").mkdir()
    Path("links/a.png").symlink_to(Path("photos/a.png").absolute())
    assert command("run", "yolo.tflite", "photos", "-o", "links").refuses("would overwrite")
    assert command("run", "yolo.tflite", "photos", "-o", "one.png").refuses("a folder for")
    assert command("run", digits, "photos", "-o", "drawn").refuses("no mask to draw")
    assert not Path("drawn").exists()


def test_a_job_without_resize_keeps_the_name_that_partial_files_have(command, photos):
    flags = "((None, None, None, Preparation(normalization=None, rate=None)), False)"
    name = hashlib.sha256(Path("yolo.tflite").read_bytes() + flags.encode()).hexdigest()
    Path("out.csv.partial").write_text(f"lowlite run {name}\n")
    arguments = "run", "yolo.tflite", "photos", "-o", "out.csv"
    assert command(*arguments, "--resize", "crop").refuses("other flags")
    assert command(*arguments).status == 0
