"""Primitives that change an array step by step: scatters and scans."""

import math

import numpy as np

from lowlite import ir
from lowlite.codegen import elementwise
from lowlite.codegen.expressions import Expressions
from lowlite.codegen.frame import Frame
from lowlite.codegen.llvm.emitter import INDEX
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
