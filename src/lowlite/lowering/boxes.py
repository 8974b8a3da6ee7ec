"""Vector arithmetic on scored boxes, for non-maximum suppression.

Boxes are coordinate-major: four arrays ymin, xmin, ymax and xmax, each with a box in every lane.
A box that is out of the running has the score `DROPPED`.
"""

from collections.abc import Sequence

import numpy as np

from lowlite import ir

Boxes = Sequence[ir.Value]

DROPPED = -np.inf


def columns(rows: ir.Value) -> list[ir.Value]:
    """The first four columns of a matrix."""
    return [ir.reshape(ir.slice_axis(rows, 1, i, 1), rows.shape[:1]) for i in range(4)]


def pick(boxes: Boxes, index: ir.Value) -> Boxes:
    return [ir.gather(coordinate, index) for coordinate in boxes]


def overlap(a: Boxes, b: Boxes) -> ir.Value:
    """Intersection over union; 0 where either box has no area."""

    def shared(axis: int) -> ir.Value:
        return ir.maximum(ir.minimum(a[axis + 2], b[axis + 2]) - ir.maximum(a[axis], b[axis]), 0)

    area_a, area_b = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    intersection = shared(0) * shared(1)
    return ir.select(intersection > 0, intersection / (area_a + area_b - intersection), 0)


def best_of(scores: ir.Value) -> ir.Value:
    return ir.reduce(scores, "maximum", [-1])


def first_with(scores: ir.Value, score: ir.Value) -> ir.Value:
    """The lowest index along the last axis that has `score`."""
    count = scores.shape[-1]
    matches = ir.equal(scores, ir.expand_dims(score, -1))
    return ir.reduce(ir.select(matches, ir.iota([count]), count - 1), "minimum", [-1])


def count_of(chosen: ir.Value) -> ir.Value:
    return ir.reduce(ir.convert(chosen, np.int32), "add")


def listed(chosen: ir.Value, length: ir.Dimension) -> ir.Value:
    """The indices at which `chosen` holds, in order, and then zeros."""
    ranks = ir.scan(ir.convert(chosen, np.int32), combiner="add", axis=0)
    places = ir.select(chosen, ranks - 1, -1)
    return ir.scatter(ir.full([length], 0, np.int32), ir.iota(chosen.shape), places)
