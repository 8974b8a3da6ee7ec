"""Kernels that have no tile: any value, a vector of positions at a time."""

from collections.abc import Iterator
from contextlib import contextmanager

from lowlite.codegen.expressions import Expressions
from lowlite.codegen.frame import Frame
from lowlite.compiler.schedule.nests import Nest
from lowlite.compiler.schedule.vectorizing import VectorNest
from lowlite.ir.indexing import Position


def emit_stores(frame: Frame) -> None:
    frame.load_scalars()
    for store, nest in zip(frame.kernel.stores, frame.spec.nests, strict=True):
        values, node = Expressions(frame), store.value.node
        with _positions(frame, nest) as position:
            if node.primitive != "update_slice":
                frame.store(store.buffer, position, values.at(store.value, position))
                continue
            x, update, *starts = node.operands
            corner = values.window_start(x, starts, update.shape)
            target = tuple(start + i for start, i in zip(corner, position, strict=True))
            frame.store(store.buffer, target, values.at(update, position))


@contextmanager
def _positions(frame: Frame, nest: Nest) -> Iterator[Position]:
    assert isinstance(nest, VectorNest)
    with frame.loops(nest.loops) as counters:
        yield nest.position(counters, frame.lanes(nest.lanes * nest.rows))
