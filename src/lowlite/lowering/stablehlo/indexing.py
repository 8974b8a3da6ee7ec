"""StableHLO's gather and scatter: a window of the operand for each vector of start indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowlite import ir
from lowlite.ir.primitives import may_match
from lowlite.lowering.indices import components, positions, widened
from lowlite.lowering.operation import Operand, Operation, lowers
from lowlite.lowering.stablehlo.common import (
    apply_body,
    axes_option,
    combiner_of,
    option_per_axis,
    other_axes,
    untranspose,
)


@lowers("STABLEHLO_GATHER")
def gather(op: Operation, x: Operand, indices: Operand) -> ir.Value:
    """A window that would leave the operand is moved back inside it."""
    window = option_per_axis(op, "slice_sizes", x.rank)
    room = [limit - size for limit, size in zip(x.shape, window, strict=True)]
    fits = all(ir.bounds(spare)[1] >= 0 for spare in room)
    ir.require(fits, f"a slice of {window} does not fit {x.value.type}")
    batch, starts = _starts(op, indices, "start_index_map", x.rank)
    starts = {axis: ir.clamp(i, 0, x.shape[axis] - window[axis]) for axis, i in starts.items()}
    order, where = _coordinates(x.shape, window, batch, starts)
    windows = ir.gather(ir.transpose(op.assuming(x.value, *room), order), *where)
    windows = untranspose(windows, _after(batch, order))

    kept = other_axes(axes_option(op, "collapsed_slice_dims", x.rank), x.rank)
    result = ir.reshape(windows, [*batch, *(window[axis] for axis in kept)])
    offsets = axes_option(op, "offset_dims", result.rank, len(kept))
    return untranspose(result, other_axes(offsets, result.rank) + offsets)


@lowers("STABLEHLO_SCATTER")
def scatter(op: Operation, *operands: Operand) -> list[ir.Value]:
    """The inputs are the targets, the indices, and the updates. What falls outside is dropped."""
    count = len(operands) // 2
    ir.require(count and len(operands) % 2, "it takes targets, indices and as many updates")
    targets, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    shape, first = targets[0].shape, updates[0]
    fits = all(may_match(x.shape, shape) for x in targets)
    fits = fits and all(may_match(x.shape, first.shape) for x in updates)
    ir.require(fits, "the targets must have one shape, and so must the updates")

    kept = other_axes(axes_option(op, "inserted_window_dims", len(shape)), len(shape))
    offsets = axes_option(op, "update_window_dims", first.rank, len(kept))
    sizes = {axis: first.shape[offset] for axis, offset in zip(kept, offsets, strict=True)}
    window = [sizes.get(axis, 1) for axis in range(len(shape))]
    batch, starts = _starts(op, indices, "scatter_dims_to_operand_dims", len(shape))
    order, where = _coordinates(shape, window, batch, starts)

    def windows_of(update: Operand) -> ir.Value:
        ordered = ir.transpose(update.value, other_axes(offsets, first.rank) + offsets)
        return ir.transpose(ir.reshape(ordered, [*batch, *window]), _after(batch, order))

    arranged = [ir.transpose(x.value, order) for x in targets]
    results = _update(op, arranged, [windows_of(x) for x in updates], where)
    return [untranspose(result, order) for result in results]


def _starts(
    op: Operation, indices: Operand, option: str, rank: int
) -> tuple[ir.Shape, dict[int, ir.Value]]:
    """The shape of the batch of windows, and where each starts on the axes that `option` lists."""
    vectors, axis = widened(indices.value), op["index_vector_dim"]
    vectors = (
        ir.expand_dims(vectors, -1) if axis == indices.rank else ir.move_axis(vectors, axis, -1)
    )
    axes = axes_option(op, option, rank, vectors.shape[-1])
    return vectors.shape[:-1], dict(zip(axes, components(vectors), strict=True))


def _coordinates(
    shape: ir.Shape, window: Sequence[Any], batch: ir.Shape, starts: dict[int, ir.Value]
) -> tuple[list[int], list[ir.Value]]:
    """An order of the operand's axes, and the indices of the windows on the first few of them.

    Axes that every window covers come last and get no index, so they are copied as whole rows.
    """
    ir.require(shape, "the operand cannot be a scalar")
    partial = [i for i, size in enumerate(shape) if i in starts or window[i] != size] or [0]
    spanned = (*batch, *(window[axis] for axis in partial))
    where = []
    for place, axis in enumerate(partial, len(batch)):
        start = starts.get(axis, ir.full(batch, 0, np.int32))
        start = ir.reshape(start, [*batch, *[1] * len(partial)])
        is_single = window[axis] == 1
        where.append(
            start if is_single else start + ir.convert(positions(spanned, place), start.dtype)
        )
    return partial + other_axes(partial, len(shape)), where


def _after(batch: ir.Shape, order: Sequence[int]) -> list[int]:
    return [*range(len(batch)), *(len(batch) + axis for axis in order)]


def _update(
    op: Operation, targets: list[ir.Value], updates: list[ir.Value], where: list[ir.Value]
) -> Sequence[ir.Value]:
    body, count = op["update_computation_subgraph_index"], len(targets)
    graph = op.scope.model.graphs[body]
    replaces = not graph.operators and graph.outputs == graph.inputs[count:]
    if combiner := "replace" if replaces else combiner_of(op, body, targets[0].dtype):
        pairs = zip(targets, updates, strict=True)
        return [ir.scatter(x, update, *where, combiner=combiner) for x, update in pairs]

    # Any other body may depend on the order of updates, so they are applied one row at a time.
    spanned = ir.broadcast_shapes(*(index.shape for index in where))
    rows = ir.product(spanned)
    if rows == 0 or targets[0].size == 0:
        return targets
    queues = [ir.broadcast(index, spanned) for index in where] + updates
    queues = [ir.reshape(x, [rows, *x.shape[len(spanned) :]]) for x in queues]

    def step(row: ir.Value, *current: ir.Value) -> list[ir.Value]:
        taken = [ir.gather(queue, row) for queue in queues]
        at, given = taken[: len(where)], taken[len(where) :]
        held = [ir.gather(x, *at) for x in current]
        combined = apply_body(op, body, held + given, [x.dtype for x in current])
        return [row + 1, *(ir.scatter(x, y, *at) for x, y in zip(current, combined, strict=True))]

    return ir.while_loop(lambda row, *_: row < rows, step, ir.constant(0, np.int32), *targets)[1:]
