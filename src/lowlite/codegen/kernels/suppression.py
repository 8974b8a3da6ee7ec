"""Non-maximum suppression: the best candidate leaves a heap, and faces the boxes selected so far.

`lowering/operators/suppression.py` defines the result. This heap is arranged as that one is.
"""

from dataclasses import dataclass

import numpy as np

from lowlite.codegen import elementwise
from lowlite.codegen.expressions import Expressions
from lowlite.codegen.frame import Frame
from lowlite.codegen.kernels.sorting import ordered_bits, with_magnitude_order
from lowlite.codegen.llvm.emitter import INDEX, Emitter, Pointer
from lowlite.codegen.llvm.vector import Vector
from lowlite.compiler.select.ordering import MOST_LANES, suppression_layout
from lowlite.ir import Node

INT32, FLOAT32 = np.dtype(np.int32), np.dtype(np.float32)

Box = list[Vector]  # ymin, xmin, ymax and xmax


class _Heap:
    """An entry has a key in its high half and an index in its low half. The root is entry 1."""

    def __init__(self, b: Emitter, memory: Pointer) -> None:
        self.b, self.memory, self.size = b, memory, b.variable(b.index(0))
        b.store(memory, b.constant(np.iinfo(INDEX).max, INDEX))  # nothing rises above the root

    def push(self, score: Vector, index: Vector) -> None:
        self.size.value += 1
        self._rise(self.size.value, (ordered_bits(score).convert(INDEX) << 32) | index)

    def pop(self) -> tuple[Vector, Vector]:
        """The top's score and index. The hole sinks to a leaf, and the last entry rises from it."""
        b, end = self.b, self.size.value
        top, last = self._entry(b.index(1)), self._entry(end)
        b.store(self._at(end), b.constant(np.iinfo(INDEX).min, INDEX))  # it loses to its sibling
        hole = b.variable(b.index(1))
        with b.loop_while(lambda: hole.value * 2 < end):
            left = hole.value * 2
            child = left + (self._key(left + 1) >= self._key(left)).convert(INDEX)
            b.store(self._at(hole.value), self._entry(child))
            hole.value = child
        self._rise(hole.value, last)
        self.size.value = end - 1
        return with_magnitude_order((top >> 32).convert(INT32)).bitcast(FLOAT32), top & 2**32 - 1

    def _rise(self, start: Vector, entry: Vector) -> None:
        b, hole, key = self.b, self.b.variable(start), (entry >> 32).convert(INT32)
        with b.loop_while(lambda: self._key(hole.value >> 1) < key):
            b.store(self._at(hole.value), self._entry(hole.value >> 1))
            hole.value >>= 1
        b.store(self._at(hole.value), entry)

    def _at(self, place: Vector) -> Pointer:
        return self.b.offset(self.memory, place * INDEX.itemsize)

    def _entry(self, place: Vector) -> Vector:
        return self.b.load(self._at(place), INDEX)

    def _key(self, place: Vector) -> Vector:
        return self.b.load(self.b.offset(self._at(place), 4), INT32)


@dataclass(frozen=True)
class _Selected:
    """The boxes that have been selected, a register of them at a time."""

    b: Emitter
    memory: Pointer
    lanes: int

    def _coordinates(self, slot: Vector) -> list[Pointer]:
        start = self.b.offset(self.memory, ((slot & -MOST_LANES) * 4 + (slot & MOST_LANES - 1)) * 4)
        return [self.b.offset(start, i * MOST_LANES * 4) for i in range(4)]

    def add(self, slot: Vector, box: Box) -> None:
        for at, coordinate in zip(self._coordinates(slot), box, strict=True):
            self.b.store(at, coordinate)

    def face(
        self, box: Box, first: Vector, end: Vector, threshold: Vector, rate: Vector | None
    ) -> tuple[Vector, Vector]:
        """Whether `box` survives those from `first` to `end`, and its score's factor."""
        b, lanes = self.b, self.lanes
        start, survives = b.variable(first & -lanes), b.variable(b.constant(True, bool))
        factors = b.variable(b.constant(1, FLOAT32, lanes))
        with b.loop_while(lambda: survives.value & (start.value < end)):
            others = [b.load(at, FLOAT32, lanes) for at in self._coordinates(start.value)]
            slots = start.value.convert(INT32) + b.constant(np.arange(lanes), INT32)
            counts = (slots >= first.convert(INT32)) & (slots < end.convert(INT32))
            iou = counts.select(_overlap(others, box), 0)
            survives.value = ~(counts & (iou >= threshold)).any()
            if rate:
                factors.value *= counts.select(elementwise.apply("exp", rate * iou * iou), 1)
            start.value += lanes
        factor = factors.value
        while factor.lanes > 1:
            low, high = factor.parts(factor.lanes // 2)
            factor = low * high
        return survives.value, factor


def _overlap(a: Box, b: Box) -> Vector:
    """Intersection over union; 0 where either box has no area."""
    height, width = ((a[i + 2].minimum(b[i + 2]) - a[i].maximum(b[i])).maximum(0) for i in range(2))
    area_a, area_b = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    iou = height * width / (area_a + area_b - height * width)
    # A coordinate that is NaN reaches its box's area.
    return ((height * width > 0) & (area_a + area_b).equals(area_a + area_b)).select(iou, 0)


def emit_suppression(frame: Frame, node: Node) -> None:
    (store,), b, values = frame.kernel.stores, frame.builder, Expressions(frame)
    most, rows, scores, *rules = node.operands
    iou_threshold, floor, *sigma = (values.at(x, ()) for x in rules)
    rate = (sigma[0] > 0).select(-0.5 / sigma[0], 0) if sigma else None
    boxes, capacity = scores.shape[0], node["capacity"]
    at = suppression_layout(boxes, capacity)

    def element(array: int, index: Vector) -> Pointer:
        return b.offset(frame.pointer(store.buffer, array), index * 4)

    def record(slot: Vector, index: Vector, score: Vector) -> None:
        b.store(element(at.indices, slot), index.convert(INT32))
        b.store(element(at.scores, slot), score)

    with b.loop(capacity) as i:
        record(b.index(i), b.index(0), b.constant(0, FLOAT32))
    heap = _Heap(b, element(at.heap, b.index(0)))
    with b.loop(boxes) as i, b.when((score := values.at(scores, (i,))) > floor):
        heap.push(score, b.index(i))
        b.store(element(at.met, b.index(i)), b.constant(0, INT32))

    selected = _Selected(b, element(at.corners, b.index(0)), frame.isa.machine.loop_lanes(1))
    total = b.variable(b.index(0))
    limit = heap.size.value.minimum(values.at(most, ()).convert(INDEX)).minimum(capacity)
    with b.loop_while(lambda: (total.value < limit) & (heap.size.value > 0)):
        (score, index), slot = heap.pop(), total.value
        row = b.symbol(index, 0, boxes - 1)
        y1, x1, y2, x2 = (values.at(rows, (row, i)) for i in range(4))
        sides = [(y1, y2), (x1, x2)]
        box = [elementwise.apply(name, *side) for name in ("minimum", "maximum") for side in sides]
        met = b.load(element(at.met, index), INT32).convert(INDEX)
        survives, factor = selected.face(box, met, slot, iou_threshold, rate)
        with b.when(survives):
            b.store(element(at.met, index), slot.convert(INT32))
            with b.when((score * factor).equals(score)):
                record(slot, index, score)
                selected.add(slot, box)
                total.value = slot + 1
            # Even a selected box returns, and is then put out by itself if it has an area.
            with b.when(score * factor > floor):
                heap.push(score * factor, index)
    b.store(element(at.total, b.index(0)), total.value.convert(INT32))
