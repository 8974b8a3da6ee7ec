"""Non-maximum suppression, hard and soft.

Each selection is a few vector passes over the scores. LiteRT keeps candidates in a heap instead,
which orders equal scores in its own way, so a run that meets a tie is replayed on such a heap.
This is for the evaluator and the exporters: native code has a kernel that does the same.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lowlite import ir
from lowlite.ir.primitives import may_match
from lowlite.lowering import heap
from lowlite.lowering.boxes import (
    DROPPED,
    Boxes,
    best_of,
    columns,
    first_with,
    listed,
    overlap,
    pick,
)
from lowlite.lowering.indices import read_at, write_at
from lowlite.lowering.operation import Operand, Operation, lowers

Method = Callable[..., Sequence[ir.Value]]


@dataclass(frozen=True)
class _Contest:
    """Candidates, and the rules by which they put each other out."""

    capacity: ir.Dimension
    rows: ir.Value
    scores: ir.Value
    iou_threshold: ir.Value
    score_threshold: ir.Value
    sigma: ir.Value | None = None

    @property
    def boxes(self) -> Boxes:
        y1, x1, y2, x2 = columns(self.rows)
        return ir.minimum(y1, y2), ir.minimum(x1, x2), ir.maximum(y1, y2), ir.maximum(x1, x2)

    @property
    def candidates(self) -> ir.Value:
        return self.scores > self.score_threshold

    @property
    def candidate_count(self) -> ir.Value:
        return ir.reduce(ir.convert(self.candidates, np.int32), "add")

    @property
    def limit(self) -> ir.Value:
        """A box without area does not put itself out, and recurs until this many are selected."""
        return ir.minimum(self.candidate_count, self.capacity)

    @property
    def no_selection(self) -> list[ir.Value]:
        """Indices, scores and their count."""
        slots = [ir.full([self.capacity], 0, dtype) for dtype in (np.int32, np.float32)]
        return [*slots, ir.constant(0, np.int32)]

    def decay(self, iou: ir.Value) -> ir.Value:
        """The factor by which an overlap lowers a score."""
        assert self.sigma is not None
        return ir.exp(ir.select(self.sigma > 0, -0.5 / self.sigma, 0) * iou * iou)

    def either(
        self, condition: ir.Value, if_true: Method, if_false: Method, *extras: ir.Value
    ) -> Sequence[ir.Value]:
        """Run one of two methods on the contest and `extras`."""
        fields = (self.rows, self.scores, self.iou_threshold, self.score_threshold, self.sigma)
        own = [x for x in fields if x is not None]

        def region(method: Method) -> ir.Program:
            return ir.trace(
                lambda *x: method(_Contest(self.capacity, *x[: len(own)]), *x[len(own) :]),
                [x.type for x in (*own, *extras)],
            )

        regions = [region(if_false), region(if_true)]
        return ir.branch(ir.convert(condition, np.int32), regions, [*own, *extras])


def _select_by_scanning(contest: _Contest) -> tuple[ir.Value, ...]:
    """The selection with ties going to the lower index, and whether a heap might differ."""
    boxes, limit = contest.boxes, contest.limit

    def select(*state: ir.Value) -> list[ir.Value]:
        indices, scores, count, in_doubt, live, best = state
        index = first_with(live, best)
        # A heap's first top is the first of the best, so only later ties are in doubt.
        rivals = ir.reduce(ir.convert(ir.equal(live, best), np.int32), "add")
        in_doubt |= (count > 0) & (rivals > 1)
        iou = overlap(boxes, pick(boxes, index))
        stays = ~(iou >= contest.iou_threshold)
        if contest.sigma is not None:
            # Decay raises a negative score, which a heap sees only once that entry is on top.
            in_doubt |= (contest.sigma > 0) & (best <= 0)
            live *= contest.decay(iou)
            stays &= live > contest.score_threshold
        live = ir.select(stays, live, DROPPED)
        indices, scores = write_at(indices, count, index), write_at(scores, count, best)
        return [indices, scores, count + 1, in_doubt, live, best_of(live)]

    def goes_on(*state: ir.Value) -> ir.Value:
        _, _, count, _, _, best = state
        return (count < limit) & (best > DROPPED)

    live = ir.select(contest.candidates, contest.scores, DROPPED)
    initial = (*contest.no_selection, ir.constant(False), live, best_of(live))
    return ir.while_loop(goes_on, select, *initial)[:4]


def _select_from_heap(contest: _Contest) -> tuple[ir.Value, ...]:
    """The selection in LiteRT's order. The top entry faces the selections it has not yet met."""
    boxes, limit, slots = contest.boxes, contest.limit, ir.iota([contest.capacity])

    def visit(*state: ir.Value) -> list[ir.Value]:
        indices, scores, count, queue, size, keys, met = state
        index = read_at(queue, ir.constant(0, np.int32))
        queue = heap.pop(queue, size, keys)
        unmet = (slots >= read_at(met, index)) & (slots < count)
        iou = overlap(pick(boxes, indices), pick(boxes, index))
        chosen = returns = ~ir.reduce(unmet & (iou >= contest.iou_threshold), "or")
        score = read_at(keys, index)
        if contest.sigma is not None:
            lowered = score * ir.reduce(ir.select(unmet, contest.decay(iou), 1), "multiply")
            chosen &= ir.equal(lowered, score)
            returns &= lowered > contest.score_threshold
            keys, met = write_at(keys, index, lowered), write_at(met, index, count)
        return [
            write_at(indices, count, ir.select(chosen, index, 0)),
            write_at(scores, count, ir.select(chosen, score, 0)),
            count + ir.convert(chosen, np.int32),
            heap.push(queue, ir.select(returns, size - 1, heap.NOWHERE), index, keys),
            ir.select(returns, size, size - 1),
            keys,
            met,
        ]

    def goes_on(*state: ir.Value) -> ir.Value:
        _, _, count, _, size, _, _ = state
        return (count < limit) & (size > 0)

    size, met = contest.candidate_count, ir.full(contest.scores.shape, 0, np.int32)
    queue = heap.heap_of(listed(contest.candidates, contest.scores.size), size, contest.scores)
    return ir.while_loop(goes_on, visit, *contest.no_selection, queue, size, contest.scores, met)[
        :3
    ]


def _select_best(contest: _Contest) -> Sequence[ir.Value]:
    best = best_of(contest.scores)
    found = best > contest.score_threshold
    row = (ir.select(found, x, 0) for x in (first_with(contest.scores, best), best))
    return *(ir.reshape(x, [1]) for x in row), ir.convert(found, np.int32)


def _select_among_all(contest: _Contest) -> Sequence[ir.Value]:
    *selection, in_doubt = _select_by_scanning(contest)
    return contest.either(
        in_doubt, lambda same, *_: _select_from_heap(same), lambda _, *kept: kept, *selection
    )


def _select(contest: _Contest) -> Sequence[ir.Value]:
    if contest.capacity == 0:
        return contest.no_selection
    if contest.capacity == 1:
        return _select_best(contest)
    return _select_among_all(contest)


@lowers("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(
    op: Operation,
    boxes: Operand,
    scores: Operand,
    max_output_size: Operand,
    iou_threshold: Operand,
    score_threshold: Operand,
    sigma: Operand | None = None,
) -> list[ir.Value]:
    fits = boxes.rank == 2 and boxes.shape[1] == 4 and may_match(scores.shape, boxes.shape[:1])
    ir.require(fits, f"boxes {boxes.value.type} and scores {scores.value.type} do not fit")
    rules = [x for x in (iou_threshold, score_threshold, sigma) if x]
    floats = all(x.dtype == np.float32 for x in (boxes, scores, *rules))
    ir.require(floats, "boxes, scores and thresholds must be float32")
    scalars = all(x.value.size == 1 for x in (max_output_size, *rules))
    ir.require(scalars, "max_output_size and each threshold must be one number")
    [size] = op.sizes(max_output_size)
    ir.require(ir.bounds(size)[1] >= 0, f"max_output_size {size} is negative")

    numbers = [ir.reshape(x.value, ()) for x in rules]
    if sigma and ir.constant_value(numbers[-1]) == 0:
        numbers.pop()
    capacity = ir.smaller(size, scores.shape[0])
    *slots, count = ir.composite_of_many(
        "non_max_suppression" if len(numbers) == 2 else "soft_non_max_suppression",
        lambda *operands: _select(_Contest(capacity, *operands)),
        boxes.value,
        scores.value,
        *numbers,
    )
    if sigma:
        count = ir.checked(count, sigma.value >= 0, "sigma must not be negative")
    return [*(ir.pad(x, [(0, size - capacity)]) for x in slots[: 2 if sigma else 1]), count]
