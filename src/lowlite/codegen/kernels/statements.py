"""Primitives that change an array step by step: scatters, scans and sorts."""

import math

import numpy as np

from lowlite import ir
from lowlite.codegen import elementwise
from lowlite.codegen.expressions import Expressions
from lowlite.codegen.frame import Frame
from lowlite.codegen.llvm.emitter import INDEX
from lowlite.codegen.llvm.vector import Vector
from lowlite.ir import Node
from lowlite.ir.indexing import Position


def _row_lanes(frame: Frame, row: tuple[int, ...]) -> int:
    """A width that divides the last axis, for work that must not be done twice."""
    return math.gcd(row[-1], frame.isa.machine.loop_lanes(2)) if row else 1


def _in_lanes(frame: Frame, row: tuple[int, ...]) -> tuple[int, ...]:
    return (*row[:-1], row[-1] // _row_lanes(frame, row)) if row else ()


def _with_lanes(frame: Frame, position: Position, row: tuple[int, ...]) -> Position:
    lanes = _row_lanes(frame, row)
    return (*position[:-1], position[-1] * lanes + frame.lanes(lanes)) if row else ()


def emit_scatter(frame: Frame, node: Node) -> None:
    (store,), b, values = frame.kernel.stores, frame.builder, Expressions(frame)
    x, updates, *indices = node.operands
    row = x.shape[len(indices) :]
    with frame.loops(frame.spec.nests[0].loops) as position:
        chosen = [values.operand(index, position).convert(INDEX) for index in indices]
        inside = b.constant(True, bool)
        for i, size in zip(chosen, x.shape, strict=False):
            inside = inside & (i.bitcast(np.uint64) < size)
        with b.when(inside), b.loops(_in_lanes(frame, row)) as along:
            along = _with_lanes(frame, along, row)
            target = (
                *(b.symbol(i, 0, n - 1) for i, n in zip(chosen, x.shape, strict=False)),
                *along,
            )
            new = values.at(updates, position + along)
            if node["combiner"] != "replace":
                new = elementwise.apply(node["combiner"], new, frame.load(store.buffer, target))
            frame.store(store.buffer, target, new)


def emit_scan(frame: Frame, node: Node) -> None:
    (store,), b = frame.kernel.stores, frame.builder
    (x,), axis, combiner = node.operands, node["axis"], node["combiner"]
    row = x.shape[axis + 1 :]
    dtype = np.dtype(np.float32) if elementwise.is_half(x.dtype) else x.dtype
    with frame.loops(frame.spec.nests[0].loops) as before, b.loops(_in_lanes(frame, row)) as after:
        total = b.variable(
            b.constant(ir.identity_of(combiner, dtype), dtype, _row_lanes(frame, row))
        )
        with b.loop(frame.count("length", x.shape[axis])) as i:
            position = (*before, i, *_with_lanes(frame, after, row))
            term = elementwise.convert(Expressions(frame).at(x, position), dtype)
            total.value = elementwise.apply(combiner, term, total.value)
            frame.store(store.buffer, position, elementwise.convert(total.value, x.dtype))


def emit_argsort(frame: Frame, node: Node) -> None:
    """Heapsort, which needs no second buffer. Breaking ties by index makes it stable."""
    (store,), b, values = frame.kernel.stores, frame.builder, Expressions(frame)
    (x,), room = node.operands, store.value.shape[-1]
    length = frame.count("length", room)
    with frame.loops(frame.spec.nests[0].loops) as row:

        def place(slot: Vector) -> Position:
            return (*row, b.symbol(slot, 0, room - 1))

        def entry(slot: Vector) -> Vector:
            return frame.load(store.buffer, place(slot))

        def comes_before(i: Vector, j: Vector) -> Vector:
            order = (j, i) if node["descending"] else (i, j)
            first, second = (values.at(x, place(k)) for k in order)
            return _is_less(first, second) | (~_is_less(second, first) & (i < j))

        with b.loop(length) as i:
            frame.store(store.buffer, (*row, i), b.index(i).convert(np.int32))
        # The first length // 2 rounds build the heap; each later one moves its top to the end.
        with b.loop(length // 2 + length) as round:
            countdown = b.index(length // 2 + length - 1 - round)
            is_building = countdown >= (count := b.index(length))
            top, end = (countdown - count).maximum(0), countdown.minimum(count)
            source = is_building.select(top, end)
            sinking, hole = entry(source), b.variable(top)
            frame.store(store.buffer, place(source), entry(top))
            limit = b.variable(end)
            with b.loop_while(lambda: hole.value * 2 + 1 < limit.value):
                left = hole.value * 2 + 1
                right = (left + 1).minimum(end - 1)
                child = comes_before(entry(left), entry(right)).select(right, left)
                sinks = comes_before(sinking, larger := entry(child))
                frame.store(store.buffer, place(hole.value), larger)
                hole.value, limit.value = sinks.select(child, hole.value), sinks.select(end, 0)
            frame.store(store.buffer, place(hole.value), sinking)


def _is_less(a: Vector, b: Vector) -> Vector:
    """With NaN above every number."""
    is_number, is_nan = elementwise.apply("equal", a, a), elementwise.apply("not_equal", b, b)
    return elementwise.apply("less", a, b) | (is_number & is_nan)
