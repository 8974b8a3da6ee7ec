"""Choosing the best candidates, and gathering the keypoints, angles and masks of those."""

import math
from typing import Any

import numpy as np

from lowlite.model import Graph, Tensor
from lowlite.model.editing import Draft
from lowlite.rewrite.detection import heads, postprocess
from lowlite.rewrite.detection.candidates import (
    ANGLES,
    KEYPOINTS,
    MASK_WEIGHTS,
    PROTOTYPES,
    Candidates,
)
from lowlite.rewrite.detection.formulas import Term
from lowlite.rewrite.detection.rotated import suppress_rotated

FURTHER_OUTPUTS = ("keypoints", "angles", "masks")
# The kernel ignores this option. It records a threshold that earlier operators have applied.
ROTATED_THRESHOLD = "rotated_iou_threshold"


def select(b: Draft, graph: Graph, found: Candidates, options: dict[str, Any]) -> dict[str, Tensor]:
    """The detector's outputs by name."""
    options = options | dict(zip(postprocess.SCALES, found.scales, strict=True))
    scores = found.scores
    centres = _decoded(b, found) if found.details else []
    if ANGLES in found.details and (threshold := options["nms_iou_threshold"]) < 1:
        angles, size = Term(b, found.details[ANGLES]), heads.image_size(graph)
        scores = suppress_rotated(Term(b, scores), centres, angles, size, options).tensor
        options |= {"nms_iou_threshold": 1.0, ROTATED_THRESHOLD: threshold}

    rows = max(options["max_detections"] * options["max_classes_per_detection"], 0)
    results = [b.tensor(shape) for shape in ((1, rows, 4), (1, rows), (1, rows), (1,))]
    anchors = b.constant(found.anchors, "float32", name="anchors")
    postprocess.write_postprocess(b, [found.encodings, scores, anchors], results, options)
    named = dict(zip(postprocess.OUTPUT_NAMES, results, strict=True))
    if not found.details:
        return named

    boxes, classes, best, count = (Term(b, x) for x in results)
    is_used = count > np.arange(rows)[:, np.newaxis]  # The kernel may not write the other rows.
    sides = boxes.reshape(rows, 4).only_where(is_used, 0)
    corners = [sides.columns(n, n + 1) for n in range(4)]
    background = scores.shape[2] - options["num_classes"]
    column = (classes.reshape(rows, 1) + background).only_where(is_used, 0).cast("int32")
    by_class = Term.real(b, scores).reshape(*scores.shape[1:]).transpose(1, 0)
    rivals = by_class.take(column.reshape(rows), 0)
    winners = _winners(corners, best.reshape(rows, 1).only_where(is_used, 0), centres, rivals)

    def gather(name: str) -> Term:
        kept = Term.real(b, found.details[name]).take(winners, 1)
        return kept.only_where(is_used.reshape(1, rows, *[1] * (len(kept.shape) - 2)), 0)

    if KEYPOINTS in found.details:
        named["keypoints"] = gather(KEYPOINTS).tensor
    if ANGLES in found.details:
        named["angles"] = gather(ANGLES).tensor
    if PROTOTYPES in found.details:
        prototypes = Term.real(b, found.details[PROTOTYPES])
        named["masks"] = _masks(gather(MASK_WEIGHTS), prototypes, corners).tensor
    return named


def _decoded(b: Draft, found: Candidates) -> list[Term]:
    """The y, x, height and width of all candidates, each [1, N], as the kernel will find them."""
    encodings, anchors = Term.real(b, found.encodings), found.anchors.T
    y, x, h, w = (
        encodings.columns(n, n + 1).reshape(1, len(found.anchors)) / scale
        for n, scale in enumerate(found.scales)
    )
    centre = [y * anchors[2] + anchors[0], x * anchors[3] + anchors[1]]
    return [*centre, h.step("EXP") * anchors[2], w.step("EXP") * anchors[3]]


def _winners(corners: list[Term], scores: Term, centres: list[Term], rivals: Term) -> Term:
    """Which candidate each row is. The kernel does not tell, so it is found by box and score.

    Of candidates that are equal in both, the kernel and ARG_MIN each take the first.
    """
    top, left, bottom, right = corners
    kept = [(top + bottom) * 0.5, (left + right) * 0.5, bottom - top, right - left]
    distance = rivals.squared_difference(scores)
    for own, others in zip(kept, centres, strict=True):
        distance += others.squared_difference(own)
    return distance.reduce("ARG_MIN", 1, "int32")


def _masks(weights: Term, prototypes: Term, corners: list[Term]) -> Term:
    """The sigmoid of each weighted sum of prototypes, in the cells that its box touches."""
    (_, rows, depth), (_, height, width, _) = weights.shape, prototypes.shape
    flat = prototypes.reshape(1, height * width, depth)
    logits = weights.step("BATCH_MATMUL", flat, shape=(1, rows, height * width), adj_y=True)

    def touched(low: Term, high: Term, *shape: int) -> Term:
        edges = np.linspace(0, 1, math.prod(shape) + 1)
        return ((low < edges[1:]) & (high > edges[:-1])).cast("float32").reshape(1, rows, *shape)

    top, left, bottom, right = corners
    masks = logits.step("LOGISTIC").reshape(1, rows, height, width)
    return masks * touched(top, bottom, height, 1) * touched(left, right, 1, width)
