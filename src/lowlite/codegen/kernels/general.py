"""Kernels that have no tile: any value, a vector of positions at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from lowlite.codegen.expressions import Expressions
from lowlite.codegen.frame import Frame
from lowlite.compiler.schedule.stage_nests import StagedNest, reductions_for, row_axes
from lowlite.compiler.schedule.vectorizing import VectorNest
from lowlite.ir import smaller
from lowlite.ir.indexing import Position, unflatten


def emit_stores(frame: Frame) -> None:
    frame.load_scalars()
    if isinstance(staged := frame.spec.nests[0], StagedNest):
        _emit_stages(frame, staged)
        return
    for store, nest in zip(frame.kernel.stores, frame.spec.nests, strict=True):
        assert isinstance(nest, VectorNest)
        values, node = Expressions(frame, jams=nest.is_jammed), store.value.node
        with _positions(frame, nest) as position:
            if node.primitive != "update_slice":
                frame.store(store.buffer, position, values.at(store.value, position))
                continue
            x, update, *starts = node.operands
            corner = values.window_start(x, starts, update.shape)
            target = tuple(start + i for start, i in zip(corner, position, strict=True))
            frame.store(store.buffer, target, values.at(update, position))


def _emit_stages(frame: Frame, nest: StagedNest) -> None:
    remaining = iter(frame.kernel.stores)
    with frame.loops(nest.loops) as (band,):
        first = smaller(band * nest.height, nest.rows - nest.height)  # the last moves back to fit
        for argument, pitch in nest.private:
            frame.keep_on_stack(argument, nest.height * pitch, first * pitch)
        for within, count in nest.passes:
            stores = list(islice(remaining, count))
            alike = reductions_for(frame.kernel, stores) if count > 1 else []
            values = Expressions(frame, alike=alike)
            shape = stores[0].value.shape
            with _positions(frame, within) as (row, *rest):
                position = (*unflatten(first + row, shape[: row_axes(shape, nest.rows)]), *rest)
                for store in stores:
                    frame.store(store.buffer, position, values.at(store.value, position))


@contextmanager
def _positions(frame: Frame, nest: VectorNest) -> Iterator[Position]:
    with frame.loops(nest.loops) as counters:
        yield nest.position(counters, frame.lanes(nest.lanes * nest.rows))
