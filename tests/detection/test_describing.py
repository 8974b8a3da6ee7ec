"""What detectors say of themselves, and what their metadata says after `attach` and `strip`."""

import contextlib
import json

import numpy as np
import pytest
from detectors import (
    assert_detects,
    corners,
    exported,
    flatbuffer,
    raw_detector,
    some_anchors,
    ssd_detector,
    suppress,
    with_files,
)
from hypothesis import given
from hypothesis import strategies as st
from support import litert, random_inputs

import lowlite
from lowlite.detection import attach, strip
from lowlite.model import metadata
from lowlite.model.description import read_descriptions
from lowlite.model.ultralytics import read_export

RESULTS = ["location", "category", "score", "number of detections"]


def subgraph(model):
    return metadata.read(lowlite.load(model.to_bytes()))["subgraphs"][0]


def names(model):
    return [entry["name"] for entry in subgraph(model)["outputs"]]


def mediapipe_detector(columns=4, has_log_sizes=True):
    """Its scores come first, and with 4 classes only the metadata tells them from the boxes."""
    model = with_files(raw_detector((1, 30, 4), (1, 30, columns)), {"kinds": "a\nb\nc\nd"})
    anchors = [dict(enumerate(row)) for row in some_anchors(30)[:, [1, 0, 3, 2]].tolist()]
    numbers = [4, 30, columns, 4, (columns - 4) // 2, 2, 3.0, 2.0, 5.0, 4.0, has_log_sizes, True]
    detector = flatbuffer({1: {0: {0: anchors}}, 2: dict(enumerate(numbers))})
    image = {4: [{0: True, 1: {0: np.float32([3]), 1: np.float32([7])}}]}
    outputs = [
        {0: "score", 2: ["one", "anchors"], 6: [{0: "kinds", 2: 2, 3: "de"}]},
        {0: "location"},
    ]
    custom = [{0: "DETECTOR_METADATA", 1: np.frombuffer(detector, np.uint8)}, {0: "other"}]
    main = {2: [image, {}, {}], 3: outputs, 9: custom}
    model.metadata["TFLITE_METADATA"] = flatbuffer({3: [main], 4: "an author"})
    return model


@pytest.mark.parametrize("has_log_sizes", [True, False])
@pytest.mark.parametrize("columns", [4, 8])
def test_mediapipes_metadata_gives_the_anchors_and_the_decoding(columns, has_log_sizes):
    model = mediapipe_detector(columns, has_log_sizes)
    inputs = random_inputs(model, np.random.default_rng(0))
    logits, offsets, anchors = inputs[1][0], inputs[2][0], some_anchors(30)
    sizes = offsets[:, 2:4] / [4, 5]
    sizes = (np.exp(sizes) if has_log_sizes else sizes.clip(0)) * anchors[:, 2:]
    points = offsets.reshape(30, -1, 2) / [2, 3] * anchors[:, None, 2:] + anchors[:, None, :2]
    details = [points[:, 2:, ::-1]] * (columns > 4)
    boxes, scores = corners(*points[:, 0].T, *sizes.T), 1 / (1 + np.exp(-logits))
    assert_detects(litert(attach(model), inputs), suppress(boxes, scores, 0.3, details=details))


def test_what_the_author_wrote_stays_and_the_labels_move_to_the_classes():
    attached = attach(mediapipe_detector())
    main, graph = subgraph(attached), attached.graphs[0]
    assert metadata.read(attached)["author"] == "an author"
    assert names(attached) == RESULTS
    assert [entry["name"] for entry in main["custom"]] == ["other", "lowlite.image"]
    assert main["output_groups"] == [{"name": "detection_result", "tensor_names": RESULTS[:3]}]
    described = read_descriptions(attached)
    assert (described[graph.inputs[0]].mean, described[graph.inputs[0]].std) == ((3,), (7,))
    assert [(x.name, x.locale) for x in described[graph.outputs[1]].label_files] == [
        ("kinds", "de")
    ]


@pytest.mark.parametrize(
    ("head", "shapes", "mean", "std", "framing"),
    [
        ("yolov8", [(1, 7, 126)], 0, 255, ["letterbox", True, 114, False]),
        ("yolox", [(1, 126, 7)], 0, 1, ["letterbox", False, 114, True]),
        ("ssd", [(1, 138, 4), (1, 138, 3)], 127.5, 127.5, ["stretch", True, 0, False]),
    ],
)
def test_attach_writes_how_to_prepare_the_image(head, shapes, mean, std, framing):
    attached = attach(raw_detector(*shapes), head)
    image = read_descriptions(attached)[attached.graphs[0].inputs[0]]
    assert (image.mean, image.std) == ((mean,), (std,))
    size = subgraph(attached)["inputs"][0]["content"]["properties"].fields["default_size"]
    assert size == {"width": 96, "height": 64}
    stored = json.loads(metadata.custom(metadata.read(attached), "lowlite.image"))
    assert stored == dict(zip(["resize", "centred", "fill", "bgr"], framing, strict=True))


def test_descriptions_follow_the_outputs_through_attach_and_strip():
    model = exported(raw_detector((1, 12, 126), (1, 9)), ["cat", "dog"], "pose", kpt_shape=(2, 3))
    attached = attach(model)
    assert names(attached) == [*RESULTS, "keypoints", "head_1"]
    assert attached.files["labels.txt"] == b"cat\ndog\n"
    assert next(iter(attached.files)) == "metadata.json"  # where Ultralytics looks
    stripped = strip(attached)
    assert names(stripped) == ["box_encodings", "class_scores", "candidate_keypoints", "head_1"]
    assert [x["type"] for x in subgraph(stripped)["outputs"][1]["files"]] == [metadata.AXIS_LABELS]
    assert subgraph(stripped)["output_groups"] is None
    restored = attach(stripped.to_bytes())
    assert list(restored.metadata) == ["TFLITE_METADATA"]
    assert repr(subgraph(restored)) == repr(subgraph(attached))


def test_a_model_stripped_with_its_four_descriptions_in_place_gets_them_back():
    stripped = strip(ssd_detector())
    stripped.metadata["TFLITE_METADATA"] = flatbuffer({3: [{3: [{0: x} for x in "abcd"]}]})
    assert names(attach(stripped)) == list("abcd")


@pytest.mark.parametrize("as_json", [True, False])
def test_ultralytics_dictionary(as_json):
    labels = [f"it's\n{n}" for n in range(12)]
    export = read_export(exported(raw_detector((1, 4)), labels, "pose", as_json, imgsz=[64, 96]))
    assert (export.task, export.size, export.names[10]) == ("pose", (64, 96), "it's 10")


@pytest.mark.parametrize(
    "text",
    [
        "{'task': open('made', 'w'), 'names': ['a']}",
        "[" * 10**5,
        "-" * 10**5 + "1",
        "{[]: 1}",
        "\0",
    ],
    ids=range(5),
)
def test_the_dictionary_is_never_evaluated(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    assert read_export(with_files(raw_detector((1, 4)), {"temp_meta.txt": text})) is None
    assert not list(tmp_path.iterdir())


@given(st.data())
def test_damaged_metadata_is_used_or_refused(data):
    model = mediapipe_detector(8)
    content = bytearray(model.metadata["TFLITE_METADATA"])
    for _ in range(3):
        content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    model.metadata["TFLITE_METADATA"] = bytes(content)
    with contextlib.suppress(lowlite.Error):
        assert len(names(attach(model))) in (4, 5)
