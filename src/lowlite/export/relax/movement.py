"""Sources and index maps. TVM checks no index, so every rule keeps its own in range."""

import functools
import operator

import numpy as np
from tvm.relax import op

from lowlite import ir
from lowlite.errors import UnsupportedError
from lowlite.export.relax.function import Expr, Function, rule
from lowlite.ir.expansions import clamped, flat_index, without_nan

_SCATTER_MODES = {
    "replace": "update",
    "add": "add",
    "multiply": "mul",
    "maximum": "max",
    "minimum": "min",
}


@rule("iota")
def _iota(function: Function, node: ir.Node) -> ir.Value:
    shape, axis = node["shape"], node["axis"]
    counts = op.arange(0, function.size(shape[axis]), 1, "int64")
    line = ir.convert(function.value(counts, np.int64, [shape[axis]]), node["dtype"])
    return ir.broadcast(ir.reshape(line, [shape[axis], *[1] * (len(shape) - axis - 1)]), shape)


@rule("size")
def _size(function: Function, node: ir.Node) -> ir.Value:
    size = op.reshape(op.shape_to_tensor(function.shape([node["size"]])), ())
    return ir.convert(function.value(size, np.int64, ()), node["dtype"])


@rule("reshape")
def _reshape(function: Function, node: ir.Node, x: ir.Value) -> Expr:
    elements, count = function[x], node.result.size
    if x.size != count:  # then only a run can tell that they agree
        flat = function.value(op.reshape(elements, function.shape([x.size])), x.dtype, [count])
        elements = function[flat]
    return op.reshape(elements, function.shape(node["shape"]))


@rule("transpose")
def _transpose(function: Function, node: ir.Node, x: ir.Value) -> Expr:
    return op.permute_dims(function[x], list(node["order"]))


@rule("broadcast")
def _broadcast(function: Function, node: ir.Node, x: ir.Value) -> Expr:
    return op.broadcast_to(function.fitted(x, node["shape"]), function.shape(node["shape"]))


def _run_from(x: ir.Value, axis: int, start: ir.Value, size: ir.Dimension, stride: int) -> ir.Value:
    steps = ir.iota([size])
    return ir.gather(x, (steps if stride == 1 else steps * stride) + start, axis=axis)


def _stop(start: int, size: int, stride: int, whole: int) -> int:
    """As in Python, where -1 means the last element and not the place before the first."""
    stop = start + (size - 1) * stride + (1 if stride > 0 else -1)
    return stop if stop >= 0 else -whole - 1


@rule("slice")
def _slice(function: Function, node: ir.Node, x: ir.Value) -> ir.Value:
    """One strided_slice for the static axes, and a gather for each of the others."""
    windows = enumerate(zip(node["starts"], node["sizes"], node["strides"], strict=True))
    cut = {axis: window for axis, window in windows if window != (0, x.shape[axis], 1)}
    static = {
        axis: window
        for axis, window in cut.items()
        if all(isinstance(n, int) for n in (*window, x.shape[axis])) and window[1] and window[2]
    }
    if static:
        starts, _, strides = map(list, zip(*static.values(), strict=True))
        stops = [_stop(*window, x.shape[axis]) for axis, window in static.items()]
        shape = [static[axis][1] if axis in static else n for axis, n in enumerate(x.shape)]
        sliced = op.strided_slice(function[x], list(static), starts, stops, strides)
        x = function.value(sliced, x.dtype, shape)
    for axis, (start, size, stride) in cut.items():
        if axis not in static:
            x = _run_from(x, axis, ir.constant(start, np.int32), size, stride)
    return x


@rule("pad")
def _pad(function: Function, node: ir.Node, x: ir.Value, fill: ir.Value) -> ir.Value | Expr:
    widths, number = [n for ends in node["padding"] for n in ends], function.number(fill)
    if 0 in x.shape:
        return ir.broadcast(fill, node.result.shape)
    # nn.pad has no dilations, and holds its widths and a float64 value as attributes.
    is_plain = set(node["dilations"]) == {1} and all(isinstance(n, int) for n in widths)
    if is_plain and number is not None and float(number) == number:
        return op.nn.pad(function[x], widths, pad_value=float(number))
    for axis, ((before, _), step) in enumerate(
        zip(node["padding"], node["dilations"], strict=True)
    ):
        if (node["padding"][axis], step) == ((0, 0), 1):
            continue
        # Gather from x and one more slice, of the fill. An index past the end is clamped to it.
        places = ir.iota([node.result.shape[axis]], dtype=np.int64)
        places = places if before == 0 else places - before
        sources = places if step == 1 else places / step
        hits = ir.equal(abs(sources) * step, places)
        filler = ir.broadcast(fill, ir.with_entry(x.shape, axis, 1))
        extended = ir.concatenate([x, filler], axis)
        x = ir.gather(extended, ir.select(hits, sources, x.shape[axis]), axis=axis)
    return x


@rule("concatenate")
def _concatenate(function: Function, node: ir.Node, *parts: ir.Value) -> Expr:
    axis, shape = node["axis"], node.result.shape
    filled = [x for x in parts if x.shape[axis] != 0] or parts
    fitted = [function.fitted(x, ir.with_entry(shape, axis, x.shape[axis])) for x in filled]
    return op.concat(fitted, axis)


@rule("dynamic_slice")
def _dynamic_slice(function: Function, node: ir.Node, x: ir.Value, *starts: ir.Value) -> ir.Value:
    for axis, (start, size) in enumerate(zip(starts, node["sizes"], strict=True)):
        if size != x.shape[axis]:
            x = _run_from(x, axis, clamped(start, x.shape[axis] - size), size, 1)
    return x


@rule("update_slice")
def _update_slice(
    function: Function, node: ir.Node, x: ir.Value, update: ir.Value, *starts: ir.Value
) -> ir.Value:
    """Spread the update over the whole of `x`, and choose it inside its window."""
    inside = []
    for axis, (start, size) in enumerate(zip(starts, update.shape, strict=True)):
        if size == 0:
            return x
        if size != (whole := x.shape[axis]):
            places = ir.iota([whole]) - clamped(start, whole - size)
            update = update if size == 1 else ir.gather(update, places, axis=axis)
            covered = (places >= 0) & (places < size)
            inside.append(ir.reshape(covered, [whole, *[1] * (x.rank - axis - 1)]))
    return ir.select(functools.reduce(operator.and_, inside), update, x) if inside else update


@rule("gather")
def _gather(function: Function, node: ir.Node, x: ir.Value, *indices: ir.Value) -> ir.Value | Expr:
    axis = node["axis"]
    if len(indices) == 1:
        # take clamps in the index's own type, which must hold the size.
        [index] = indices
        index = index if index.dtype == np.int32 else ir.convert(index, np.int64)
        return op.take(function[x], function[index], axis, mode="clip")
    sizes, rest = x.shape[axis : axis + len(indices)], x.shape[axis + len(indices) :]
    merged = ir.reshape(x, [*x.shape[:axis], ir.product(sizes), *rest])
    return ir.gather(merged, flat_index(indices, sizes), axis=axis)


@rule("scatter")
def _scatter(
    function: Function, node: ir.Node, x: ir.Value, updates: ir.Value, *indices: ir.Value
) -> ir.Value:
    """Into rows. Updates that are out of range go to one more row, which is then cut off."""
    combiner = node["combiner"]
    if combiner in ("and", "or") and x.dtype != bool:
        raise UnsupportedError(f"Relax cannot scatter integers with a bitwise {combiner}")
    if 0 in updates.shape:
        return x
    if x.dtype == bool:
        numbers = [ir.convert(truths, np.uint8) for truths in (x, updates)]
        combiner = {"or": "maximum", "and": "minimum"}.get(combiner, combiner)
        return ir.convert(ir.scatter(*numbers, *indices, combiner=combiner), np.bool_)
    updates = without_nan(updates, combiner)
    sizes, wide = x.shape[: len(indices)], [ir.convert(index, np.int64) for index in indices]
    rows, width = ir.product(sizes), ir.product(x.shape[len(indices) :])
    inside = ((i >= 0) & (i < size) for i, size in zip(wide, sizes, strict=True))
    places = ir.select(functools.reduce(operator.and_, inside), flat_index(wide, sizes), rows)
    table = ir.pad(ir.reshape(x, [rows, width]), [(0, 1), (0, 0)])
    operands = (
        table,
        ir.reshape(places, [places.size, 1]),
        ir.reshape(updates, [places.size, width]),
    )
    written = op.scatter_nd(*(function[y] for y in operands), _SCATTER_MODES[combiner])
    kept = ir.slice_axis(function.value(written, x.dtype, table.shape), 0, 0, rows)
    return ir.reshape(kept, x.shape)
