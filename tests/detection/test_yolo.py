"""Each kind of YOLO head against a NumPy decode, and the evidence that tells them apart."""

import contextlib

import numpy as np
import pytest
from detectors import assert_detects, corners, exported, raw_detector, real, rows_in_use, suppress
from hypothesis import given, settings
from hypothesis import strategies as st
from support import litert, native

import lowlite
from lowlite.detection import attach, strip

HEIGHT, WIDTH, CELLS = 64, 96, 126


def feed(model, *tables):
    """Inputs that make the raw model give the tables, and the values that it then gives."""
    image, *slots = model.graphs[0].inputs
    arrays = []
    for table, slot in zip(tables, slots, strict=True):
        if steps := slot.quantization:
            table = np.rint(table / steps.scale + steps.zero_point)
        arrays.append(np.asarray(table, slot.dtype)[np.newaxis])
    values = [real(array, slot)[0] for array, slot in zip(arrays, slots, strict=True)]
    return [np.zeros(image.shape, np.float32), *arrays], values


def predictions(classes, rest=0, count=CELLS):
    """Rows of x, y, w, h, scores and further columns."""
    random = np.random.default_rng(2)
    parts = (0.1, 0.9, 2), (0.1, 0.5, 2), (0, 0.9, classes), (-1, 1, rest)
    return np.hstack([random.uniform(low, high, (count, n)) for low, high, n in parts])


def boxes_of(rows):
    return corners(*rows[:, [1, 0, 3, 2]].T)


def check(attached, inputs, want):
    """In LiteRT with and without XNNPACK, and once more after the head is cut off and restored."""
    for kernels in "builtin", "default":
        assert_detects(litert(attached, inputs, kernels), want)
    assert_detects(litert(attach(strip(attached).to_bytes()), inputs), want)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("shape", [(5, 3), (6, 2)])
def test_pose(dtype, shape):
    rest = shape[0] * shape[1]
    model = exported(raw_detector((1, 6 + rest, CELLS), dtype=dtype), 2, "pose", kpt_shape=shape)
    inputs, [table] = feed(model, predictions(2, rest).T)
    rows = table.T
    want = suppress(boxes_of(rows), rows[:, 4:6], 0.45, details=[rows[:, 6:].reshape(-1, *shape)])
    check(attach(model), inputs, want)
    assert_detects(native(attach(model), inputs), want)


@pytest.mark.parametrize("per_class", [True, False])
def test_equal_boxes_keep_their_own_keypoints_and_unused_rows_are_zero(per_class):
    rows = np.zeros((CELLS, 8))
    rows[:, :4], rows[:, 6] = 0.5, np.arange(CELLS)
    rows[[9, 20, 30, 40], 4:6] = [0.5, 0], [0.8, 0], [0.8, 0], [0, 0.7]
    model = raw_detector((1, 8, CELLS))
    attached = attach(model, "yolo11", classes=2, per_class=per_class, max_detections=3)
    points = litert(attached, feed(model, rows.T)[0])[4]
    assert points[0, :, 0, 0].tolist() == [20, 40 * per_class, 0]


def masks_of(rows, weights, prototypes):
    masks = 1 / (1 + np.exp(-np.einsum("np,hwp->nhw", weights, prototypes)))
    for mask, box in zip(masks, rows, strict=True):
        top, left, bottom, right = box * np.tile(mask.shape, 2)
        y, x = np.indices(mask.shape)
        mask[(y + 1 <= top) | (y >= bottom) | (x + 1 <= left) | (x >= right)] = 0
    return masks


@pytest.mark.parametrize("head", ["yolov5", "yolov8"])
@pytest.mark.parametrize("channels_first", [False, True])
def test_segmentation(head, channels_first):
    is_old = head == "yolov5"
    rows = predictions(3 + is_old, 32, CELLS * (3 if is_old else 1))
    prototypes = np.random.default_rng(3).normal(0, 0.5, (16, 24, 32)).astype(np.float32)
    tables = (
        prototypes.transpose(2, 0, 1) if channels_first else prototypes,
        rows if is_old else rows.T,
    )
    model = raw_detector(*((1, *x.shape) for x in tables), channels_first=channels_first)
    inputs, _ = feed(model, *tables)
    scores = rows[:, 5:8] * rows[:, 4:5] if is_old else rows[:, 4:7]
    masks = masks_of(boxes_of(rows), rows[:, -32:], prototypes)
    want = suppress(boxes_of(rows), scores, 0.45, most=20, details=[masks])
    attached = attach(model, head, max_detections=20)
    check(attached, inputs, want)
    assert_detects(native(attached, inputs), want)


def probable_overlap(a, b):
    def gaussian(row):
        cos, sin = np.cos(row[-1]), np.sin(row[-1])
        turn = np.array([[cos, -sin], [sin, cos]])
        x, y, w, h = row[:4] * [WIDTH, HEIGHT, WIDTH, HEIGHT]
        return np.array([x, y]), turn @ np.diag([w * w / 12, h * h / 12]) @ turn.T

    (first, p), (second, q) = gaussian(a), gaussian(b)
    offset, mean, det = first - second, (p + q) / 2, np.linalg.det
    distance = offset @ np.linalg.solve(mean, offset) / 8
    distance += np.log(det(mean) / np.sqrt(det(p) * det(q))) / 2
    return 1 - np.sqrt(1 - np.exp(-distance))


@pytest.mark.parametrize("per_class", [True, False])
def test_oriented_boxes(per_class):
    model = exported(raw_detector((1, 8, CELLS)), 3, "obb")
    inputs, [table] = feed(model, predictions(3, 1).T)
    rows = table.T[np.argsort(-table[4:7].max(0))]
    classes, scores = rows[:, 4:7].argmax(1), rows[:, 4:7].max(1)
    kept = [
        n
        for n in np.flatnonzero(scores >= 0.25)
        if not any(
            probable_overlap(rows[n], rows[better]) > 0.45
            for better in range(n)
            if classes[better] == classes[n] or not per_class
        )
    ]
    want = [column[kept] for column in (boxes_of(rows), classes, scores, rows[:, 7])]
    attached = attach(model, per_class=per_class)
    check(attached, inputs, want)
    assert_detects(native(attached, inputs), want)


def test_oriented_boxes_overlap_as_they_are_turned():
    rows = np.zeros((CELLS, 6))
    rows[0] = 0.5, 0.5, 48 / WIDTH, 4 / HEIGHT, 0.9, 0.5
    rows[1] = 0.5, 0.5, 48 / WIDTH, 4 / HEIGHT, 0.8, -0.5  # crosses it
    rows[2] = 0.5, 0.5, 4 / WIDTH, 48 / HEIGHT, 0.7, 0.5 + np.pi / 2  # is the same box
    model = raw_detector((1, 6, CELLS))
    results = litert(attach(model, "yolov8", classes=1), feed(model, rows.T)[0])
    assert rows_in_use(results)[3].tolist() == [0.5, -0.5]


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize(("task", "rest"), [("detect", 0), ("pose", 6), ("obb", 1), ("segment", 8)])
def test_finished_rows(task, rest, channels_first):
    rows = predictions(2, rest, 30)
    rows[:, 5], boxes = np.arange(30) % 7, boxes_of(rows)
    prototypes = np.random.default_rng(3).normal(0, 1, (16, 24, 8)).astype(np.float32)
    details = {
        "detect": lambda: [],
        "pose": lambda: [rows[:, 6:].reshape(-1, 2, 3)],
        "obb": lambda: [rows[:, 6]],
        "segment": lambda: [masks_of(boxes, rows[:, 6:], prototypes)],
    }[task]()
    kept = [n for n in np.argsort(-rows[:, 4]) if rows[n, 4] >= 0.25]
    want = [column[kept] for column in (boxes, rows[:, 5], rows[:, 4], *details)]
    if task != "obb":
        rows[:, :4] = boxes[:, [1, 0, 3, 2]]
    if channels_first:  # which are in pixels
        rows[:, :4] *= [WIDTH, HEIGHT] * 2
        rows[:, 6:] *= [WIDTH, HEIGHT, 1] * 2 if task == "pose" else 1
    tables = [rows, prototypes][: 1 + (task == "segment")]
    model = raw_detector(*((1, *x.shape) for x in tables), channels_first=channels_first)
    check(attach(exported(model, 7, task, kpt_shape=(2, 3))), feed(model, *tables)[0], want)


def test_finished_rows_without_metadata_need_their_classes():
    model = raw_detector((1, 300, 6))
    with pytest.raises(lowlite.Error, match="--classes"):
        attach(model, "end-to-end")
    rows = np.zeros((300, 6))
    rows[:2] = [0.4, 0.3, 0.6, 0.7, 0.9, 17], [0.4, 0.3, 0.6, 0.7, 0.8, 17]
    want = [[0.3, 0.4, 0.7, 0.6]] * 2, [17, 17], [0.9, 0.8]
    check(attach(model, "end-to-end", classes=80), feed(model, rows)[0], want)


@pytest.mark.parametrize("classes", [1, 4, 80])
@pytest.mark.parametrize("transposed", [False, True])
def test_boxes_and_scores_in_two_outputs(classes, transposed):
    rows = predictions(classes)
    tables = [x.T if transposed else x for x in (rows[:, :4], rows[:, 4:])]
    model = raw_detector(*((1, *x.shape) for x in tables))
    want = suppress(boxes_of(rows), rows[:, 4:], 0.45, most=10)
    check(attach(model, "yolov8", max_detections=10), feed(model, *tables)[0], want)


@pytest.mark.parametrize("transposed", [False, True])
def test_more_classes_than_boxes(transposed):
    rows = predictions(80, count=21)
    table = rows if transposed else rows.T
    model = raw_detector((1, *table.shape), size=(32, 32))
    want = suppress(boxes_of(rows), rows[:, 4:], 0.45, most=10)
    check(attach(model, "yolov8", max_detections=10), feed(model, table)[0], want)


def graph_of(*parts, stride=1, as_corners=False, classes=3):
    """Ends as YOLOv8 does. After the scores come `parts`, each an operator and a width."""
    b = lowlite.Builder()
    b.input((1, HEIGHT, WIDTH, 3))

    def step(op, *inputs, width=2, **options):
        return b.op(op, inputs, b.tensor((1, width, 50)), **options)

    def source(width):
        return b.input((1, width, 50))

    centre = np.full((1, 2, 50), 0.5, np.float32)
    low, high = step("SUB", centre, source(2)), step("ADD", centre, source(2))
    halves = (
        [low, high]
        if as_corners
        else [step("MUL", step("ADD", low, high), [0.5]), step("SUB", high, low)]
    )
    box = step("MUL", step("CONCATENATION", *halves, width=4, axis=1), [float(stride)], width=4)
    others = [step(op, source(n), width=n) for op, n in [("LOGISTIC", classes), *parts]]
    width = 4 + sum(x.shape[1] for x in others)
    return b.build(step("CONCATENATION", box, *others, width=width, axis=1))


@pytest.mark.parametrize(
    ("parts", "further"),
    [
        ([], {}),
        ([("ABS", 1)], {"angles": (1, 100)}),
        ([("ABS", 2), ("LOGISTIC", 1)] * 2, {"keypoints": (1, 100, 2, 3)}),
        ([("ABS", 6)], {"keypoints": (1, 100, 3, 2)}),
    ],
)
def test_the_graph_shows_what_the_columns_are(parts, further):
    graph = attach(graph_of(*parts)).graphs[0]
    assert {x.name: x.shape for x in graph.outputs[4:]} == further
    assert next(x for x in graph.operators if x.custom_code).attributes["num_classes"] == 3


@pytest.mark.parametrize("as_corners", [False, True])
@pytest.mark.parametrize("stride", [1, 32])
def test_the_graph_shows_corners_and_pixels(stride, as_corners):
    model = graph_of(stride=stride, as_corners=as_corners)
    low, high, logits = np.random.default_rng(0).uniform(0, 0.4, (3, 3, 50))
    inputs, _ = feed(model, low[:2], high[:2], logits)
    boxes = np.vstack([0.5 - low[1::-1], 0.5 + high[1::-1]]).T
    boxes *= np.divide(stride, [HEIGHT, WIDTH] * 2) if stride > 1 else 1
    check(attach(model), inputs, suppress(boxes, 1 / (1 + np.exp(-logits.T)), 0.45))


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (raw_detector((1, 300, 6)), {"head": "yolov8"}, "--box-axis .* --head end-to-end"),
        (raw_detector((1, 300, 57)), {"head": "yolov5"}, "--box-axis"),
        (raw_detector((1, 84, 84), size=(64, 64)), {"head": "yolov8"}, "--box-axis"),
        (raw_detector((1, 56, CELLS)), {"head": "yolov8"}, "--classes 52 or --classes 1"),
        (raw_detector((1, 11, CELLS)), {"head": "yolov8", "classes": 1}, "as --keypoints"),
        (raw_detector((1, 10, CELLS)), {"head": "yolov8", "classes": 1}, "5 further columns"),
        (raw_detector((1, 10, CELLS)), {"head": "yolov8", "classes": 9}, "room for 6"),
        (raw_detector((1, 84, CELLS)), {"head": "yolov5"}, "one for each cell.* --head yolov8"),
        (raw_detector((1, 378, 85)), {"head": "yolo11"}, "three for each cell.* --head yolov5"),
        (
            raw_detector((1, 9, 96), (1, 9, 24), (1, 9, 6)),
            {"head": "yolov8"},
            "levels concatenated",
        ),
        (raw_detector((1, 20, CELLS), (1, 16, 24, 8)), {"head": "yolov8"}, "--classes 8"),
        (raw_detector((1, 50, 4), (1, 50, 9)), {"head": "yolov5"}, "objectness.* --classes 8"),
        (graph_of(), {"head": "yolox"}, "distances.* --head yolov8"),
        (graph_of(classes=5), {"classes": 3}, "5 class scores"),
        (exported(raw_detector((1, 7, CELLS)), 3), {"head": "yolov5"}, "metadata .* not yolov5"),
        (exported(raw_detector((1, 7, CELLS)), 3), {"head": "ssd"}, "metadata .* not ssd"),
        (exported(raw_detector((1, 7, CELLS)), 3), {"head": "end-to-end"}, "raw head"),
        (exported(raw_detector((1, 7, CELLS)), 3), {"classes": 2}, "names 3 classes, but"),
        (exported(raw_detector((1, 7, CELLS)), 2), {}, "names 2 classes, .* --classes"),
        (exported(raw_detector((1, 7, CELLS)), 3, "classify"), {}, "'classify'"),
    ],
)
def test_what_stays_open_or_contradicts_is_refused(model, arguments, message):
    with pytest.raises(lowlite.Error, match=message):
        attach(model, **arguments)


@pytest.mark.parametrize("axis", [1, 2])
def test_box_axis_settles_a_square_table(axis):
    rows, model = predictions(80, count=84), raw_detector((1, 84, 84), size=(64, 64))
    attached = attach(model, "yolov8", box_axis=axis, max_detections=5)
    want = suppress(boxes_of(rows), rows[:, 4:], 0.45, most=5)
    check(attached, feed(model, rows if axis == 1 else rows.T)[0], want)


def test_yolov5s_own_metadata_names_no_task():
    rows = predictions(4, count=3 * CELLS)
    model = exported(raw_detector((1, *rows.shape)), 3, task=None, as_json=False)
    want = suppress(boxes_of(rows), rows[:, 5:] * rows[:, 4:5], 0.45, most=10)
    check(attach(model, max_detections=10), feed(model, rows)[0], want)


SIZES = st.sampled_from([1, 2, 4, 5, 6, 7, 12, 36, CELLS])


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.just(1), SIZES, SIZES) | st.just((1, 2, 3, 6)), min_size=1, max_size=2),
    st.sampled_from([None, "ssd", "mediapipe", "yolov5", "yolov8", "yolox", "end-to-end"]),
    st.sampled_from([None, None, "detect", "pose", "segment", "obb"]),
    st.fixed_dictionaries(
        {},
        optional={"classes": SIZES, "keypoints": st.integers(0, 2), "box_axis": st.integers(1, 2)},
    ),
)
def test_any_outputs_give_a_model_that_runs_or_a_message(shapes, head, task, arguments):
    model = raw_detector(*shapes)
    if task:
        exported(model, 2, task, kpt_shape=(2, 3))
    with contextlib.suppress(lowlite.errors.InputError):
        inputs = [np.full(x.shape, 0.5, np.float32) for x in model.graphs[0].inputs]
        assert litert(attach(model, head, **arguments), inputs)[0].shape == (1, 100, 4)
