"""TFLite_Detection_PostProcess: decoding an SSD's boxes and keeping the best of them.

Equal scores go to the lower class and then to the lower anchor, as in LiteRT on one thread.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lowlite import ir
from lowlite.ir.primitives import may_match
from lowlite.lowering.boxes import (
    DROPPED,
    Boxes,
    best_of,
    columns,
    count_of,
    first_with,
    listed,
    overlap,
    pick,
)
from lowlite.lowering.custom_options import integer_option, real_option
from lowlite.lowering.indices import read_at, write_at
from lowlite.lowering.numerics.quantization import dequantize
from lowlite.lowering.numerics.tables import widened
from lowlite.lowering.operation import OPTION_CHECKS, Operand, Operation, lowers
from lowlite.model import Operator
from lowlite.model.annotated import POSTPROCESS

_NAME = f"CUSTOM:{POSTPROCESS}"
_FEW_DETECTIONS = 32  # with no more, the passes cost less than listing the candidates


@dataclass(frozen=True)
class _Options:
    detections: int
    detections_per_class: int
    classes: int
    classes_per_detection: int
    is_regular: bool
    score_threshold: float
    iou_threshold: float
    scales: tuple[float, ...]  # y, x, h, w


def _options(op: Operator) -> _Options:
    is_regular = bool(integer_option(op, "use_regular_nms", default=0))
    options = _Options(
        detections=integer_option(op, "max_detections", least=int(is_regular)),
        detections_per_class=integer_option(op, "detections_per_class", int(is_regular), 100),
        classes=integer_option(op, "num_classes", least=1),
        classes_per_detection=integer_option(op, "max_classes_per_detection", least=1),
        is_regular=is_regular,
        score_threshold=real_option(op, "nms_score_threshold"),
        iou_threshold=real_option(op, "nms_iou_threshold"),
        scales=tuple(real_option(op, f"{axis}_scale") for axis in "yxhw"),
    )
    iou = options.iou_threshold
    ir.require(0 < iou <= 1, f"option nms_iou_threshold must be above 0 and at most 1, not {iou}")
    ir.require(all(options.scales), "options y_scale, x_scale, h_scale and w_scale must not be 0")
    return options


OPTION_CHECKS[_NAME] = _options


def _decode(encodings: ir.Value, anchors: ir.Value, scales: tuple[float, ...]) -> Boxes:
    """Corners from offsets and log sizes, which are relative to each anchor's centre and size."""
    y, x, h, w = (column / scale for column, scale in zip(columns(encodings), scales, strict=True))
    anchor_y, anchor_x, anchor_h, anchor_w = columns(anchors)
    y, x = y * anchor_h + anchor_y, x * anchor_w + anchor_x
    half_h, half_w = ir.exp(h) * (anchor_h * 0.5), ir.exp(w) * (anchor_w * 0.5)
    return y - half_h, x - half_w, y + half_h, x + half_w


def _live(scores: ir.Value, options: _Options) -> ir.Value:
    return ir.select(scores >= options.score_threshold, scores, DROPPED)


def _take(
    live: ir.Value, best: ir.Value, boxes: Boxes, options: _Options
) -> tuple[ir.Value, ir.Value]:
    """The anchor with the best score, and the scores without it and those that it overlaps."""
    anchor = first_with(live, best)
    overlaps = overlap(boxes, pick(boxes, anchor)) > options.iou_threshold
    return anchor, ir.select(overlaps | ir.equal(ir.iota(live.shape), anchor), DROPPED, live)


def _fast(boxes: Boxes, scores: Operand, options: _Options) -> list[ir.Value]:
    """One suppression on each anchor's best score; then the best classes of each survivor."""

    def select(
        anchors: ir.Value, count: ir.Value, live: ir.Value, best: ir.Value
    ) -> list[ir.Value]:
        anchor, live = _take(live, best, boxes, options)
        return [write_at(anchors, count, anchor), count + 1, live, best_of(live)]

    # Dequantizing keeps the order, so the large array is read only in its stored form.
    live = _live(dequantize(replace(scores, value=best_of(scores.value))), options)
    anchors, count, *_ = ir.while_loop(
        lambda _, count, live, best: (count < options.detections) & (best > DROPPED),
        select,
        ir.full([options.detections], 0, np.int32),
        ir.constant(0, np.int32),
        live,
        best_of(live),
    )
    rows = dequantize(replace(scores, value=ir.gather(scores.value, anchors)))
    kept = min(options.classes_per_detection, options.classes)
    if kept == 1:
        classes = ir.expand_dims(first_with(rows, best_of(rows)), 1)
    else:
        classes = ir.slice_axis(ir.argsort(rows, descending=True), 1, 0, kept)
    chosen = ir.gather(rows, ir.iota(classes.shape), classes)
    return [ir.broadcast(ir.expand_dims(anchors, 1), classes.shape), classes, chosen, count]


def _regular(boxes: Boxes, scores: Operand, options: _Options) -> list[ir.Value]:
    """Suppression within each class, always advancing the class whose next score is highest.

    That yields the merged ranking directly, and each detection reads only one class's scores.
    """

    # The next class is read at the end of the trip before, so that a trip can write in place.
    def next_class(live: ir.Value, leaders: ir.Value) -> list[ir.Value]:
        label = first_with(leaders, best := best_of(leaders))
        return [live, leaders, label, read_at(live, label), best]

    def select(*state: ir.Value) -> list[ir.Value]:
        count, anchors, classes, chosen, taken, live, leaders, label, row, best = state
        anchor, row = _take(row, best, boxes, options)
        total = read_at(taken, label) + 1
        leader = ir.select(total < options.detections_per_class, best_of(row), DROPPED)
        return [
            count + 1,
            write_at(anchors, count, anchor),
            write_at(classes, count, label),
            write_at(chosen, count, best),
            write_at(taken, label, total),
            *next_class(write_at(live, label, row), write_at(leaders, label, leader)),
        ]

    live = _live(ir.transpose(dequantize(scores), (1, 0)), options)
    count, *slots = ir.while_loop(
        lambda count, *state: (count < options.detections) & (state[-1] > DROPPED),
        select,
        ir.constant(0, np.int32),
        *(ir.full([options.detections], 0, dtype) for dtype in (np.int32, np.int32, np.float32)),
        ir.full([options.classes], 0, np.int32),
        *next_class(live, best_of(live)),
    )[:4]
    return [*(ir.expand_dims(x, 1) for x in slots), count]


def _select(boxes: Boxes, scores: Operand, options: _Options) -> Sequence[ir.Value]:
    """Each detection is a pass over the anchors, so many are found on a short list if it fits."""
    select, anchors = _regular if options.is_regular else _fast, scores.shape[0]
    if options.detections <= _FEW_DETECTIONS or not isinstance(anchors, int) or anchors < 1024:
        return select(boxes, scores, options)
    room = anchors // 8

    def among_all(_: ir.Value, stored: ir.Value, *boxes: ir.Value) -> list[ir.Value]:
        return select(boxes, replace(scores, value=stored), options)

    def among_few(is_candidate: ir.Value, stored: ir.Value, *boxes: ir.Value) -> list[ir.Value]:
        # The list ends in copies of an anchor that is no candidate.
        ranks, filler = ir.iota([room]), first_with(is_candidate, ir.constant(False))
        few = ir.select(ranks < count_of(is_candidate), listed(is_candidate, room), filler)
        places, *rest = among_all(is_candidate, ir.gather(stored, few), *pick(boxes, few))
        return [ir.gather(few, places), *rest]

    is_candidate = ir.reduce(dequantize(scores) >= options.score_threshold, "or", [-1])
    operands = [is_candidate, scores.value, *boxes]
    regions = [ir.trace(x, [y.type for y in operands]) for x in (among_all, among_few)]
    return ir.branch(ir.convert(count_of(is_candidate) <= room, np.int32), regions, operands)


def _check_inputs(encodings: Operand, scores: Operand, anchors: Operand, classes: int) -> None:
    for x in (encodings, scores, anchors):
        usable = x.dtype in (np.float16, np.float32) or (x.is_quantized and x.scale > 0)
        ir.require(usable, f"{x.tensor.name!r} must be float32 or quantized, not {x.dtype}")
    fits = anchors.rank == 2 and anchors.shape[1] == 4
    ir.require(fits, f"anchors must have the shape [N, 4], not {list(anchors.shape)}")
    count = anchors.shape[0]
    fits = encodings.rank == 3 and encodings.shape[2] >= 4
    fits = fits and may_match(encodings.shape[:2], (1, count))
    ir.require(fits, f"box encodings must be [1, {count}, 4], not {list(encodings.shape)}")
    fits = any(may_match(scores.shape, (1, count, classes + background)) for background in (0, 1))
    expected = f"[1, {count}, {classes}], or one wider with a background class"
    ir.require(fits, f"scores must be {expected}, not {list(scores.shape)}")


@lowers(_NAME)
def detection_postprocess(
    op: Operation, encodings: Operand, scores: Operand, anchors: Operand
) -> list[ir.Value]:
    options = _options(op.operator)
    _check_inputs(encodings, scores, anchors, options.classes)
    row_count = options.detections * options.classes_per_detection
    if not options.detections or anchors.shape[0] == 0:
        shapes = ((1, row_count, 4), (1, row_count), (1, row_count), (1,))
        return [ir.full(shape, 0, np.float32) for shape in shapes]

    encodings, scores, anchors = (
        replace(x, value=widened(x.value)) for x in (encodings, scores, anchors)
    )
    centres = dequantize(anchors)
    boxes = _decode(ir.reshape(dequantize(encodings), encodings.shape[1:]), centres, options.scales)
    stored = ir.reshape(scores.value, scores.shape[1:])
    foreground = ir.slice_axis(stored, 1, stored.shape[1] - options.classes, options.classes)
    chosen, classes, confidences, count = _select(boxes, replace(scores, value=foreground), options)
    count = ir.checked(
        count, ir.slice_axis(centres, 1, 2, 2) >= 0, "an anchor has a negative height or width"
    )

    def rows(x: ir.Value) -> ir.Value:
        """From [detection, class of it] to one row of the output each, and zeros elsewhere."""
        x = ir.select(ir.iota(x.shape) < count, ir.convert(x, np.float32), 0)
        spare = options.classes_per_detection - x.shape[1]
        x = ir.pad(
            x,
            [(0, spare * options.detections), (0, 0)]
            if options.is_regular
            else [(0, 0), (0, spare)],
        )
        return ir.reshape(x, (1, row_count))

    corners = ir.stack([rows(coordinate) for coordinate in pick(boxes, chosen)], 2)
    return [
        corners,
        rows(classes),
        rows(confidences),
        ir.reshape(ir.convert(count, np.float32), [1]),
    ]
