"""Suppression among oriented boxes, which LiteRT's kernel would take for upright ones.

Their overlap is ProbIoU, as in YOLO's training. A box stands for the Gaussian with its mean and
covariance. If B is the Bhattacharyya distance of two of those, it is 1 - sqrt(1 - exp(-B)).
"""

import math
from typing import Any

import numpy as np

from lowlite.rewrite.detection.anchors import Size
from lowlite.rewrite.detection.formulas import Term

# All pairs are compared, so only the best candidates take part. An object has about ten.
_CANDIDATES_PER_ROW, _FEWEST, _MOST = 10, 1000, 4000
_TINY = 1e-12


def suppress_rotated(
    scores: Term, boxes: list[Term], angles: Term, size: Size, options: dict[str, Any]
) -> Term:
    """Scores of -1, but for the best class of each box that no better box overlaps."""
    b, count = scores.b, scores.shape[1]
    rivals = min(
        count, int(np.clip(_CANDIDATES_PER_ROW * options["max_detections"], _FEWEST, _MOST))
    )
    best = scores.reduce("REDUCE_MAX", 2)
    ranking = [b.tensor((rivals,)), b.tensor((rivals,), "int32")]
    order = Term(b, b.op("TOPK_V2", [best.reshape(count).tensor, rivals], ranking)[1])

    in_pixels = [part.take(order, 1) * side for part, side in zip(boxes, size * 2, strict=True)]
    distance = _bhattacharyya(in_pixels, angles.take(order, 1))
    rank = distance.like(np.arange(rivals)[np.newaxis])
    overlaps = distance < -math.log(max(1 - (1 - options["nms_iou_threshold"]) ** 2, _TINY))
    beats = overlaps & (_down(rank) < rank)
    if options["use_regular_nms"]:
        classes = scores.reduce("ARG_MAX", 2, "int32").take(order, 1)
        beats &= _down(classes).equals(classes)

    survives = beats.reduce("REDUCE_ANY", 0).step("LOGICAL_NOT").cast("float32")
    is_kept = order.reshape(rivals, 1).step(
        "SCATTER_ND", survives, [count], shape=(count,), dtype="float32"
    )
    is_best = scores.equals(best.reshape(1, count, 1))
    return scores.only_where(is_best & (is_kept.reshape(1, count, 1) > 0), -1)


def _down(row: Term) -> Term:
    """A row as a column, so that arithmetic with the row covers all pairs."""
    return row.reshape(row.shape[1], 1)


def _bhattacharyya(boxes: list[Term], angles: Term) -> Term:
    """d' S^-1 d / 4 + log(det S / 4 sqrt(det S1 det S2)) / 2, for S = S1 + S2 and an offset d."""
    y, x, height, width = boxes
    # A uniform spread over a length L has the variance L^2 / 12.
    along, across = width * width / 12, height * height / 12
    cos, sin = angles.step("COS"), angles.step("SIN")
    xx = along * cos * cos + across * sin * sin
    yy = along * sin * sin + across * cos * cos
    xy = (along - across) * cos * sin
    root = (width * height / 12).at_least(_TINY)  # of the determinant

    xx, yy, xy = (_down(part) + part for part in (xx, yy, xy))
    dx, dy = _down(x) - x, _down(y) - y
    determinant = (xx * yy - xy * xy).at_least(_TINY)
    apart = (yy * dx * dx - xy * dx * dy * 2 + xx * dy * dy) / determinant
    unlike = (determinant / (_down(root * 4) * root)).step("LOG")
    return apart / 4 + unlike / 2
