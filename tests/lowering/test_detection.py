"""Non-maximum suppression and SSD post-processing against LiteRT."""

import numpy as np
import pytest
import support
from hypothesis import given, settings
from hypothesis import strategies as st

import lowlite
from lowlite.errors import ExecutionError, ModelError

OPTIONS = {
    "max_detections": 8,
    "max_classes_per_detection": 1,
    "num_classes": 5,
    "nms_score_threshold": 0.3,
    "nms_iou_threshold": 0.4,
    "y_scale": 10.0,
    "x_scale": 8.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
}


def suppression(count, size, is_soft=False):
    """A model whose inputs are boxes, scores, both thresholds and, if soft, sigma."""
    b = lowlite.Builder()
    boxes, scores = b.input([count, 4]), b.input([count])
    size = b.input([], "int32") if size is None else b.constant(size)
    operands = [boxes, scores, size, *(b.input([]) for _ in range(2 + is_soft))]
    outputs = [b.tensor([1], "int32"), *[b.tensor([1])] * is_soft, b.tensor([], "int32")]
    return b.build(b.op(f"NON_MAX_SUPPRESSION_V{4 + is_soft}", operands, outputs))


def floats(*items):
    return [np.asarray(item, np.float32) for item in items]


def scattered_boxes(rng, count):
    """Half of the sides are negative: the corners may come in any order."""
    corner = rng.uniform(0, 1, (count, 2))
    return np.hstack([corner, corner + rng.uniform(-0.5, 0.5, (count, 2))])


def disjoint_boxes(count):
    return np.arange(count)[:, None] + [0, 0, 0.5, 0.5]


def selected(model, *inputs):
    indices, *_, count = support.assert_matches_litert(model, floats(*inputs), allow_constant=True)
    return indices[:count].tolist()


@pytest.mark.parametrize(("count", "size"), [(1, 3), (17, 1), (40, 6), (70, 100)])
def test_hard_suppression(count, size):
    rng = np.random.default_rng(count)
    scores = rng.uniform(0.1, 1, count)
    assert selected(suppression(count, size), scattered_boxes(rng, count), scores, 0.2, 0.15)


@pytest.mark.parametrize(("iou", "floor", "sigma"), [(0.9, 0.2, 0.1), (0.3, 0, 0.5), (0.3, 0, 0)])
def test_soft_suppression(iou, floor, sigma):
    rng = np.random.default_rng(0)
    inputs = (scattered_boxes(rng, 50), rng.uniform(0, 1, 50), iou, floor, sigma)
    assert len(selected(suppression(50, 45, is_soft=True), *inputs)) > 10


def test_soft_suppression_of_negative_scores():
    rng = np.random.default_rng(0)
    inputs = (scattered_boxes(rng, 30), rng.uniform(-2, 0.5, 30), 0.8, -np.inf, 0.05)
    assert len(selected(suppression(30, 30, is_soft=True), *inputs)) > 20


def test_equal_scores_come_in_heap_order():
    order = selected(suppression(8, 8), disjoint_boxes(8), np.ones(8), 0.5, 0)
    assert sorted(order) == list(range(8)) != order


@settings(max_examples=10)
@given(seed=st.integers(0, 2**16), levels=st.integers(1, 9), sigma=st.sampled_from([0, 0.3]))
def test_any_pattern_of_ties(seed, levels, sigma):
    rng = np.random.default_rng(seed)
    scores = rng.integers(0, levels, 21, endpoint=True) / levels
    selected(suppression(21, 12, is_soft=True), scattered_boxes(rng, 21), scores, 0.2, 0, sigma)


@pytest.mark.parametrize("floor", [0.65, 0.9])
@pytest.mark.parametrize("levels", [50, 2**24])
def test_a_detector_with_few_or_many_candidates(floor, levels):
    rng = np.random.default_rng(0)
    scores = rng.integers(0, levels, 3549) / levels
    assert len(selected(suppression(3549, 30), scattered_boxes(rng, 3549), scores, 0.1, floor)) > 20


@pytest.mark.parametrize("count", [2, 3, 15, 16, 17, 300])
def test_every_candidate_leaves_the_heap_in_litert_s_order(count, rng):
    scores = rng.integers(-3, 4, count) * rng.choice([-1.0, 1.0], count)  # with both zeros
    assert len(selected(suppression(count, count), disjoint_boxes(count), scores, 0.5, -9)) == count


def test_thresholds_and_their_strictness():
    model, boxes = suppression(3, 3), [[0, 0, 1, 2], [0, 0, 1, 1], [5, 5, 6, 6]]
    assert selected(model, boxes, [0.9, 0.8, 0.5], 0.5, 0.5) == [0]
    assert selected(model, boxes, [0.9, 0.8, 0.5], 0.51, 0.49) == [0, 1, 2]
    assert selected(model, boxes, [0.9, 0.8, 0.5], 0, 0) == [0]
    assert selected(model, boxes, [0.9, np.nan, 0.5], 0.6, 0) == [0, 2]
    assert selected(model, boxes, [0.9, 0.8, 0.5], 0.5, 1) == []
    assert selected(suppression(3, 1), boxes, [0.1, 0.8, 0.8], 0.5, 0) == [1]
    assert selected(suppression(3, 1), boxes, [0.1, 0.8, 0.8], 0.5, 0.8) == []


def test_a_box_without_area_recurs():
    boxes = [[0, 0, 0, 1], [0, 0, 1, 1], [2, 2, 3, 3]]
    assert selected(suppression(3, 5), boxes, [0.9, 0.8, 0.7], 0.5, 0) == [0, 0, 0]


def test_an_output_size_that_is_an_input():
    boxes, scores, iou, floor = floats(disjoint_boxes(6), np.arange(6), 0.5, 0)
    support.assert_matches_litert(suppression(6, None), [boxes, scores, np.int32(4), iou, floor])


@pytest.mark.parametrize(("count", "size"), [(0, 3), (4, 0)])
def test_nothing_to_select(count, size):
    inputs = floats(disjoint_boxes(count), np.ones(count), 0.5, 0)
    support.assert_gives(suppression(count, size), inputs, [np.zeros(size, np.int32), np.int32(0)])


def test_negative_arguments_are_refused():
    with pytest.raises(ModelError, match="max_output_size -1 is negative"):
        lowlite.lower(suppression(4, -1))
    inputs = floats(disjoint_boxes(4), np.ones(4), 0.5, 0, -1)
    with pytest.raises(ExecutionError, match=r"NON_MAX_SUPPRESSION_V5.*sigma"):
        support.results_of(suppression(4, 2, is_soft=True), inputs)


def postprocess(dtype="float32", count=60, columns=6, width=4, options=OPTIONS):
    """A model and its inputs. int8 and uint8 hold the same real numbers."""
    b, rng = lowlite.Builder(), np.random.default_rng(count)
    offset = -128 if dtype == "int8" else 0

    def stored(steps, scale, zero_point):
        if dtype == "float32":
            return ((steps - zero_point + rng.uniform(0, 1, steps.shape)) * scale).astype(dtype), {}
        return (steps + offset).astype(dtype), {"scale": scale, "zero_point": zero_point + offset}

    encodings, encoding_format = stored(rng.integers(0, 256, (1, count, width)), 0.02, 120)
    # No row repeats a score, since LiteRT's order for an anchor's equal classes is unspecified.
    steps = rng.permuted(np.tile(np.arange(256), (1, count, 1)), axis=2)[..., :columns]
    scores, score_format = stored(steps, 1 / 256, 0)
    anchors, anchor_format = stored(rng.integers(40, 200, (count, 4)), 1 / 256, 0)
    operands = [
        b.input(encodings.shape, dtype, **encoding_format),
        b.input(scores.shape, dtype, **score_format),
        b.constant(anchors, **anchor_format),
    ]
    outputs = [b.tensor([]) for _ in range(4)]
    b.custom("TFLite_Detection_PostProcess", operands, outputs, options)
    return b.build(outputs), [encodings, scores]


def litert_detections(model, inputs):
    """LiteRT's outputs, with zeros in the rows that it leaves unwritten."""
    options = model.graphs[0].operators[0].attributes
    *tables, count = support.litert(model, inputs)
    row, group = np.arange(tables[0].shape[1]), options["max_classes_per_detection"]
    is_unused = (row // group >= count) | (row % group >= options["num_classes"])
    for table in tables:
        table[0, row >= count if options.get("use_regular_nms") else is_unused] = 0
    return [*tables, count]


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int8"])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"max_detections": 70, "nms_score_threshold": 0.9, "num_classes": 6},
        {"max_classes_per_detection": 3},
        {"max_classes_per_detection": 7, "max_detections": 30},
        {"use_regular_nms": True, "max_detections": 25},
        {"use_regular_nms": 1, "detections_per_class": 1, "max_classes_per_detection": 2},
    ],
    ids=str,
)
def test_postprocess(dtype, changes):
    """LiteRT has no int8 kernel, so the uint8 twin is the oracle there."""
    options = OPTIONS | changes
    want = litert_detections(*postprocess({"int8": "uint8"}.get(dtype, dtype), options=options))
    assert want[3] >= 5
    support.assert_gives(*postprocess(dtype, options=options), want)


@pytest.mark.parametrize("is_regular", [False, True])
def test_a_full_size_detector_with_many_ties(is_regular):
    options = OPTIONS | {"num_classes": 90, "max_detections": 40, "use_regular_nms": is_regular}
    model, inputs = postprocess("uint8", 1917, columns=91, width=6, options=options)
    want = litert_detections(model, inputs)
    assert len(np.unique(want[2])) < 10
    support.assert_gives(model, inputs, want)


@pytest.mark.parametrize("is_regular", [False, True])
def test_candidates_that_just_fit_the_short_list_or_do_not(is_regular, rng):
    options = OPTIONS | {"max_detections": 200, "use_regular_nms": is_regular}
    model, (encodings, scores) = postprocess("uint8", 1024, options=options)
    for candidates in (5, 128, 129):
        few = np.where((rng.permutation(1024) < candidates)[:, None], scores | 128, scores // 4)
        support.assert_gives(model, [encodings, few], litert_detections(model, [encodings, few]))


def test_a_score_at_the_threshold_is_kept():
    model, (encodings, scores) = postprocess(
        "uint8", options=OPTIONS | {"nms_score_threshold": 0.5}
    )
    scores[:] = 127
    assert support.results_of(model, [encodings, scores])[3] == 0
    scores[0, 7, [2, 4]] = 128
    _, classes, confidences, count = support.results_of(model, [encodings, scores])
    assert (classes[0, 0], confidences[0, 0], count) == (1, 0.5, 1)


@pytest.mark.parametrize("name", OPTIONS)
def test_a_missing_option_is_an_error_at_load(name):
    model, _ = postprocess(options={key: x for key, x in OPTIONS.items() if key != name})
    with pytest.raises(ModelError, match=f"Detection_PostProcess.*option {name} is missing"):
        lowlite.Interpreter(model_content=model.to_bytes())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_classes": 3}, r"scores must be \[1, 60, 3\]"),
        ({"max_detections": -1}, "max_detections must be from 0"),
        ({"max_detections": "ten"}, "max_detections must be a number"),
        ({"nms_iou_threshold": 0.0}, "nms_iou_threshold must be above 0"),
        ({"h_scale": 0.0}, "must not be 0"),
    ],
)
def test_a_wrong_option_is_an_error(changes, message):
    with pytest.raises(ModelError, match=message):
        lowlite.lower(postprocess(options=OPTIONS | changes)[0])
