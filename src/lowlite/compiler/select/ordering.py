"""Sorting and non-maximum suppression as single kernels.

Both need working memory, so each primitive's result is longer than the answer that it starts with.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowlite import ir
from lowlite.ir import Node, Program, Trait, Type, Value, regions
from lowlite.ir.primitives import INT32, STATEMENT, primitive
from lowlite.ir.regions import Region

SUPPRESSIONS = ("non_max_suppression", "soft_non_max_suppression")
MOST_LANES = 16


def _whole_rows(node: Node, region: Region) -> list[Region]:
    return [(*region[:-1], *regions.whole(node.operands[0].shape[-1:]))]


@primitive(STATEMENT | Trait.NEVER_FOLDED, regions=_whole_rows)
def sort_indices(x: Value, *, descending: bool) -> Type:
    """Each row of `argsort`, and as much again to work in."""
    return Type(INT32, (*x.shape[:-1], 2 * x.shape[-1]))


def argsort_kernel(node: Node) -> Value:
    (x,) = node.operands
    return ir.slice_axis(sort_indices(x, descending=node["descending"]), -1, 0, x.shape[-1])


class SuppressionLayout(NamedTuple):
    """Where each array starts in the result of `suppress`, and where they all end."""

    indices: int
    scores: int
    total: int
    corners: int  # of the selected boxes: for each `MOST_LANES` of them, a row of each coordinate
    met: int  # for each box, how many of the selected ones have lowered its score
    heap: int  # of pairs
    end: int


def suppression_layout(boxes: int, capacity: int) -> SuppressionLayout:
    sizes = [capacity, capacity, 1, 4 * ir.round_up(capacity, MOST_LANES), boxes, 2 * (boxes + 2)]
    return SuppressionLayout(0, *np.cumsum([ir.round_up(n, MOST_LANES) for n in sizes]).tolist())


@primitive(STATEMENT | Trait.NEVER_FOLDED)
def suppress(limit: Value, boxes: Value, scores: Value, *thresholds: Value, capacity: int) -> Type:
    """One of the `SUPPRESSIONS`, which stops at `limit` boxes or at `capacity`."""
    return Type(INT32, (suppression_layout(scores.shape[0], capacity).end,))


def suppression_kernel(operands: Sequence[Value], capacity: int) -> list[Value]:
    """The selected indices, their scores, and how many there are."""
    memory = suppress(*operands, capacity=capacity)
    at = suppression_layout(operands[2].shape[0], capacity)
    indices, scores = (ir.slice_axis(memory, 0, x, capacity) for x in (at.indices, at.scores))
    total = ir.reshape(ir.slice_axis(memory, 0, at.total, 1), ())
    return [indices, ir.bitcast(scores, np.float32), total]


def select_suppressions(program: Program) -> Program:
    """Before composites are inlined. A single box needs no heap: it is just the best."""

    def selected(node: Node) -> list[Value] | None:
        if node.primitive != "composite" or node["name"] not in SUPPRESSIONS:
            return None
        (capacity,) = node.results[0].shape
        operands = [ir.constant(capacity, np.int32), *node.operands]
        return suppression_kernel(operands, capacity) if capacity > 1 else None

    return ir.rewrite(program, selected)
