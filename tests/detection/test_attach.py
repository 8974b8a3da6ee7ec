import numpy as np
import pytest
from detectors import assert_detects, corners, raw_detector, real, some_anchors, suppress
from support import litert, litert_interpreter, native, random_inputs

import lowlite
from lowlite.detection import attach

HEIGHT, WIDTH = 64, 96
TYPES = ["float32", "uint8", "int8", "int16"]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def sample(model):
    """Inputs, and the real values that they make the raw model give."""
    inputs = random_inputs(model, np.random.default_rng(0))
    pairs = zip(litert(model, inputs), model.graphs[0].outputs, strict=True)
    return inputs, [real(array, tensor)[0] for array, tensor in pairs]


def cells(*strides):
    """The column, row and stride of each cell."""
    return np.array(
        [(x, y, s) for s in strides for y in range(HEIGHT // s) for x in range(WIDTH // s)]
    ).T


def check(attached, inputs, want):
    assert_detects(litert(attached, inputs, "builtin"), want)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shapes", [[(1, 50, 4), (1, 50, 3)], [(1, 50, 6), (1, 50, 1, 4)]])
def test_ssd(dtype, shapes):
    model, anchors = raw_detector(*shapes, dtype=dtype), some_anchors(50)
    inputs, outputs = sample(model)
    offsets, logits = sorted(outputs, key=lambda x: x.shape[-1] != 4)
    (y, x, h, w), (ya, xa, ha, wa) = offsets.reshape(50, 4).T, anchors.T
    boxes = corners(y / 10 * ha + ya, x / 10 * wa + xa, np.exp(h / 5) * ha, np.exp(w / 5) * wa)
    check(attach(model, anchors=anchors), inputs, suppress(boxes, sigmoid(logits)[:, 1:], 0.6))


@pytest.mark.parametrize("dtype", TYPES)
def test_mediapipe(dtype):
    column, row, stride = np.hstack([cells(8).repeat(2, 1), cells(16).repeat(6, 1)])
    model = raw_detector((1, len(row), 16), (1, len(row), 1), dtype=dtype)
    inputs, (offsets, logits) = sample(model)
    x, y = offsets[:, 0] + (column + 0.5) * stride, offsets[:, 1] + (row + 0.5) * stride
    w, h = np.maximum(offsets[:, 2:4].T, 0)
    boxes = corners(y / HEIGHT, x / WIDTH, h / HEIGHT, w / WIDTH)
    centres = np.stack([column + 0.5, row + 0.5], 1) * stride[:, np.newaxis]
    points = (offsets[:, 4:].reshape(-1, 6, 2) + centres[:, np.newaxis]) / [WIDTH, HEIGHT]
    check(attach(model), inputs, suppress(boxes, sigmoid(logits), 0.3, details=[points]))
    check(attach(model, keypoints=0), inputs, suppress(boxes, sigmoid(logits), 0.3))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("head", ["yolov5", "yolov8", "yolox"])
def test_yolo(head, transposed, dtype):
    column, row, stride = cells(8, 16, 32).repeat(3 if head == "yolov5" else 1, 1)
    model = raw_detector((1, 8, len(row)) if transposed else (1, len(row), 8), dtype=dtype)
    inputs, [table] = sample(model)
    table = table.T if transposed else table
    x, y, w, h = table[:, :4].T
    if head == "yolox":
        x, w = (x + column) * stride / WIDTH, np.exp(w) * stride / WIDTH
        y, h = (y + row) * stride / HEIGHT, np.exp(h) * stride / HEIGHT
    boxes = corners(y, x, np.maximum(h, 0), np.maximum(w, 0))
    scores = table[:, 4:] if head == "yolov8" else table[:, 5:] * table[:, 4:5]
    attached = attach(model, head, max_detections=20)
    check(attached, inputs, suppress(boxes, scores, 0.45, most=20))


def efficientdet_anchors():
    """Rows of y, x, h and w. Neither 64 nor 128 divides the width."""
    rows = []
    for down, across in (8, 12), (4, 6), (2, 3), (1, 2), (1, 1):
        for y, x, step in np.ndindex(down, across, 3):
            for ratio in 1, 2, 0.5:
                side = 3 * 2 ** (step / 3)
                rows.append([y + 0.5, x + 0.5, side / ratio**0.5, side * ratio**0.5])
                rows[-1] = np.divide(rows[-1], [down, across] * 2)
    return np.array(rows)


@pytest.mark.parametrize("is_joined", [True, False])
def test_efficientdet(is_joined):
    grids = [(1, 2), (8, 12), (4, 6), (1, 1), (2, 3)]
    levels = [(1, *grid, 9 * width) for grid in grids for width in (3, 4)]
    model = raw_detector(*([(1, 1161, 3), (1, 1161, 4)] if is_joined else levels))
    inputs, outputs = sample(model)
    logits, offsets = (
        np.vstack([x.reshape(-1, width) for x in sorted(outputs[first::2], key=lambda x: -x.size)])
        for first, width in ((0, 3), (1, 4))
    )
    (y, x, h, w), (ya, xa, ha, wa) = offsets.T, efficientdet_anchors().T
    boxes = corners(y * ha + ya, x * wa + xa, np.exp(h) * ha, np.exp(w) * wa)
    check(attach(model), inputs, suppress(boxes, sigmoid(logits), 0.5))
    wider = attach(model, "efficientdet", anchors={"anchor_scale": 6}).graphs[0].operators[-1]
    np.testing.assert_allclose(wider.inputs[2].data, efficientdet_anchors() * [1, 1, 2, 2], 1e-6)


def test_settings_replace_the_usual_ones_in_both_engines():
    model = raw_detector((1, 7, 300))
    inputs, [table] = sample(model)
    x, y, w, h = table[:4] / np.array([[3], [2], [5], [4]])
    scores = np.exp(table[4:].T) / np.exp(table[4:].T).sum(1, keepdims=True)
    want = suppress(corners(y, x, h.clip(0), w.clip(0)), scores[:, 1:], 0.7, 0.1, 150)
    settings = {"max_detections": 150, "score_threshold": 0.1, "iou_threshold": 0.7}
    attached = attach(
        model, "yolov8", scales=(2, 3, 4, 5), activation="softmax", classes=2, **settings
    )
    check(attached, inputs, want)
    assert_detects(native(attached, inputs), want)


def test_across_classes_a_box_is_reported_once():
    model = raw_detector((1, 6, 20))
    table = np.zeros((1, 6, 20), np.float32)
    table[0, :, 0] = 0.5, 0.5, 0.2, 0.2, 0.8, 0.9
    inputs = [np.zeros((1, HEIGHT, WIDTH, 3), np.float32), table]
    counts = [litert(attach(model, "yolov8", per_class=x), inputs)[3] for x in (True, False)]
    assert counts == [2, 1]


def test_activated_scores_are_recognised_and_used_as_they_are():
    b = lowlite.Builder()
    scores, boxes = b.input((1, 9, 4)), b.input((1, 9, 4))
    model = b.build(b.op("LOGISTIC", [scores], b.tensor((1, 9, 4))), boxes)
    sigmoid, postprocess = attach(model, anchors=some_anchors(9)).graphs[0].operators
    assert postprocess.inputs[1] is sigmoid.outputs[0]


def test_names_signatures_and_other_outputs():
    model = raw_detector((1, 50, 4), (1, 8), (1, 50, 3))
    model.graphs[0].outputs[1].name = "count"
    model.metadata["author"] = b"someone"
    before, attached = model.to_bytes(), attach(model, anchors=some_anchors(50))
    assert model.to_bytes() == before
    assert attached.metadata["author"] == b"someone"
    interpreter = litert_interpreter(attached)
    results = ["boxes", "classes", "scores", "count"]
    assert [x["name"] for x in interpreter.get_output_details()] == [*results, "raw_count"]
    signature = interpreter.get_signature_list()["detect"]
    assert sorted(signature["outputs"]) == sorted([*results, "head_1"])
    assert signature["inputs"] == list(model.signatures[0].inputs)


@pytest.mark.parametrize(
    ("shapes", "arguments", "message"),
    [
        ([(1, 50, 4), (1, 50, 3)], {"anchors": some_anchors(49)}, "50 boxes.* 49 anchors"),
        ([(1, 50, 4), (1, 50, 3)], {}, "50 boxes.* 138 or 774 anchors .* 96 x 64"),
        ([(1, 138, 4), (1, 138, 3)], {"classes": 1}, "3 classes, or 2 after .* not 1"),
        ([(1, 138, 4), (1, 138, 3)], {"activation": "relu"}, "not 'relu'"),
        ([(1, 138, 4), (1, 138, 3)], {"iou_threshold": 0}, "above 0"),
        ([(1, 138, 4), (1, 138, 3)], {"score_threshold": 50}, "from 0 to 1, not 50"),
        ([(1, 138, 4), (1, 138, 3)], {"max_detections": 0}, "from 1 to"),
        ([(1, 138, 4), (1, 138, 3)], {"scales": (1, 2)}, "one positive number or four"),
        ([(2, 50, 4), (2, 50, 3)], {}, r"\[2, 50, 4\]"),
        ([(1, 50, 8)], {}, "name its head"),
        ([(1, 50, 8)], {"head": "yolo"}, "no head 'yolo'"),
        ([(1, 50, 8)], {"head": "yolov5", "anchors": some_anchors(50)}, "takes no anchors"),
        ([(1, 8, 8, 24)], {"head": "yolov5"}, "levels concatenated"),
    ],
)
def test_bad_input(shapes, arguments, message):
    with pytest.raises(lowlite.Error, match=message):
        attach(raw_detector(*shapes), **arguments)
