"""Each primitive on padded arrays.

A rule gets the symbolic node, for its true shapes, and its operands with padding at the end of each
open axis. The padding may hold anything, NaN included. Two arrays of one true shape need not have
the same capacity, so a rule fits its operands to each other.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lowlite import ir
from lowlite.compiler.sizes.lengths import Lengths, fitted, fitted_axis, open_axes
from lowlite.compiler.sizes.markers import neutral_tail
from lowlite.compiler.sizes.reshapes import reshaped
from lowlite.compiler.sizes.windows import along, require_fixed, statically_padded, under_windows
from lowlite.ir import Dimension, Node, Shape, Value, with_entry
from lowlite.ir.core import PRIMITIVES

Rule = Callable[..., Value]
RULES: dict[str, Rule] = {}

_OUTSIDE = "a slice leaves its operand"


def _rule(*primitives: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, rule))
        return rule

    return register


def _shapes(values: Sequence[Value]) -> list[Shape]:
    return [x.shape for x in values]


def _aligned(
    lengths: Lengths, arrays: Sequence[Value], shapes: Sequence[Shape], common: Shape, own: int = 0
) -> list[Value]:
    """Arrays that broadcast to `common`, but for their `own` last axes, with one capacity."""
    rooms = [list(x.shape) for x in arrays]
    for axis in range(-len(common), 0):
        at = axis - own
        meeting = [i for i, shape in enumerate(shapes) if len(shape) >= -at and shape[at] != 1]
        least = min((rooms[i][at] for i in meeting), default=1)
        for i in meeting:
            lengths.assume_equal(shapes[i][at], common[axis])
            rooms[i][at] = common[axis] if isinstance(common[axis], int) else least
    return [*map(fitted, arrays, rooms)]


def _clamped(lengths: Lengths, index: Value, highest: Dimension) -> Value:
    wide = ir.convert(index, np.int32 if np.can_cast(index.dtype, np.int32) else np.int64)
    highest_value = ir.convert(lengths.scalar(highest), wide.dtype)
    return ir.convert(ir.clamp(wide, 0, highest_value), np.int32)


# Sources and arithmetic


@_rule("size")
def _size(lengths: Lengths, node: Node) -> Value:
    return ir.convert(lengths.exact(node["size"]), node["dtype"])


@_rule("iota")
def _iota(lengths: Lengths, node: Node) -> Value:
    return node.replace(shape=lengths.capacities(node["shape"])).result


@_rule(*(name for name, known in PRIMITIVES.items() if ir.Trait.ELEMENTWISE in known.traits))
def _elementwise(lengths: Lengths, node: Node, *operands: Value) -> Value:
    shapes = _shapes(node.operands)
    return node.replace(_aligned(lengths, operands, shapes, node.result.shape)).result


@_rule("bitcast", "transpose", "checked", "scan")
def _unchanged(lengths: Lengths, node: Node, *operands: Value) -> Value:
    return node.replace(operands).result


# Index maps


@_rule("reshape")
def _reshape(lengths: Lengths, node: Node, x: Value) -> Value:
    return reshaped(lengths, x, node.operands[0].shape, node["shape"])


@_rule("broadcast")
def _broadcast(lengths: Lengths, node: Node, x: Value) -> Value:
    before, after = node.operands[0].shape, node["shape"]
    rooms = list(lengths.capacities(after))
    for axis in range(-x.rank, 0):
        if before[axis] != 1:
            lengths.assume_equal(before[axis], after[axis])
            if not isinstance(after[axis], int):
                rooms[axis] = max(min(rooms[axis], x.shape[axis]), 1)
            x = fitted_axis(x, axis + x.rank, rooms[axis])
    return ir.broadcast(x, rooms)


@_rule("slice")
def _slice(lengths: Lengths, node: Node, x: Value) -> Value:
    shape = node.operands[0].shape
    axes = zip(shape, node["starts"], node["sizes"], node["strides"], strict=True)
    for axis, (limit, start, size, stride) in enumerate(axes):
        if size != 0:
            ends = start, start + (size - 1) * stride
            first, last = ends if stride > 0 else ends[::-1]
            lengths.assume(first, _OUTSIDE)
            lengths.assume(limit - 1 - last, _OUTSIDE)
        room = lengths.capacity(size)
        if isinstance(start, int) and stride > 0:
            if not isinstance(size, int):
                room = max(min(room, ir.ceiling_divide(x.shape[axis] - start, stride)), 1)
            x = fitted_axis(x, axis, max(x.shape[axis], start + (room - 1) * stride + 1))
            x = ir.slice_axis(x, axis, start, room, stride)
        else:
            x = _window(lengths, x, axis, limit, lengths.scalar(start), size, stride)
    return x


def _window(
    lengths: Lengths,
    x: Value,
    axis: int,
    limit: Dimension,
    start: Value,
    size: Dimension,
    stride: int = 1,
) -> Value:
    """A slice of an axis of true length `limit`, from a run-time start."""
    x = lengths.live(x, with_entry(x.shape, axis, limit))
    if isinstance(size, int) and stride == 1 and size <= x.shape[axis]:
        corner = with_entry([0] * x.rank, axis, start)
        return ir.dynamic_slice(x, corner, with_entry(x.shape, axis, size))
    x = fitted_axis(x, axis, max(x.shape[axis], 1))
    return ir.gather(x, start + ir.iota([lengths.capacity(size)]) * stride, axis=axis)


@_rule("dynamic_slice")
def _dynamic_slice(lengths: Lengths, node: Node, x: Value, *starts: Value) -> Value:
    for axis, (limit, size) in enumerate(zip(node.operands[0].shape, node["sizes"], strict=True)):
        if size != limit:
            lengths.assume(limit - size, _OUTSIDE)
            start = _clamped(lengths, starts[axis], limit - size)
            x = _window(lengths, x, axis, limit, start, size)
    return x


@_rule("update_slice")
def _update_slice(lengths: Lengths, node: Node, x: Value, update: Value, *starts: Value) -> Value:
    """An update's padding must not land in `x`, so a short open axis is written whole."""
    shape, sizes = _shapes(node.operands[:2])
    corner: list[Any] = [0] * x.rank
    inside = []
    for axis, (limit, size) in enumerate(zip(shape, sizes, strict=True)):
        if size == limit:
            update = fitted_axis(update, axis, x.shape[axis])
            continue
        lengths.assume(limit - size, _OUTSIDE)
        start = _clamped(lengths, starts[axis], limit - size)
        if isinstance(size, int):
            x, corner[axis] = fitted_axis(x, axis, max(x.shape[axis], size)), start
        else:
            source = ir.iota([x.shape[axis]]) - start
            update = ir.gather(lengths.live(update, sizes, [axis]), source, axis=axis)
            inside.append(along((source >= 0) & (source < lengths.scalar(size)), axis, x.rank))
    if inside:
        kept = ir.dynamic_slice(x, corner, update.shape)
        update = ir.select(functools.reduce(operator.and_, inside), update, kept)
    whole = [axis for axis, size in enumerate(sizes) if size == shape[axis]]
    return ir.update_slice(x, lengths.live(update, shape, whole), corner)


@_rule("pad")
def _pad(lengths: Lengths, node: Node, x: Value, fill: Value) -> Value:
    axes = zip(node.operands[0].shape, node["padding"], node["dilations"], strict=True)
    padding, dilations = [], []
    for axis, (size, ends, dilation) in enumerate(axes):
        room = lengths.capacity(node.result.shape[axis])
        x, ends, dilation = statically_padded(lengths, x, axis, size, ends, dilation, fill, room)
        padding.append(ends)
        dilations.append(dilation)
    return ir.pad(x, padding, fill, dilations)


@_rule("concatenate")
def _concatenate(lengths: Lengths, node: Node, *parts: Value) -> Value:
    axis, shapes = node["axis"], _shapes(node.operands)
    rooms = []
    for i, size in enumerate(node.result.shape):
        rooms.append(size if isinstance(size, int) else max(min(x.shape[i] for x in parts), 1))
        for shape in shapes if i != axis else ():
            lengths.assume_equal(shape[i], size)
    parts = tuple(fitted(x, with_entry(rooms, axis, x.shape[axis])) for x in parts)

    # Up to the first open part, no padding comes between them.
    sizes = tuple(shape[axis] for shape in shapes)
    count = min(open_axes(sizes), default=len(parts)) + 1
    result, end = ir.concatenate(parts[:count], axis), sum(sizes[:count])
    for x, size in zip(parts[count:], sizes[count:], strict=True):
        room = lengths.capacity(node.result.shape[axis])
        start = lengths.scalar(end)
        if isinstance(size, int):
            corner = with_entry([0] * x.rank, axis, start)
            result = lengths.live(result, with_entry(result.shape, axis, end))
            x = lengths.live(x, with_entry(node.result.shape, axis, size))
            result = ir.update_slice(fitted_axis(result, axis, max(room, size)), x, corner)
        else:
            source = ir.iota([room]) - start
            moved = ir.gather(lengths.live(x, with_entry(x.shape, axis, size)), source, axis=axis)
            earlier = along(source < 0, axis, x.rank)
            result = ir.select(earlier, fitted_axis(result, axis, room), moved)
        end += size
    return result


@_rule("gather")
def _gather(lengths: Lengths, node: Node, x: Value, *indices: Value) -> Value:
    (shape, *shapes), axis = _shapes(node.operands), node["axis"]
    chosen = _aligned(lengths, indices, shapes, ir.broadcast_shapes(*shapes))
    indexed = range(axis, axis + len(indices))
    for i in open_axes(shape, indexed):
        lengths.assume(shape[i] - ir.smaller(node.result.size, 1), "it gathers from an empty axis")
        chosen[i - axis] = _clamped(lengths, chosen[i - axis], shape[i] - 1)
    return ir.gather(lengths.live(x, shape, indexed), *chosen, axis=axis)


@_rule("scatter")
def _scatter(lengths: Lengths, node: Node, x: Value, updates: Value, *indices: Value) -> Value:
    """The padding's updates are sent out of range. What lands in the padding of `x` is harmless."""
    shape, given, *shapes = _shapes(node.operands)
    common = ir.broadcast_shapes(*shapes)
    first, *others = _aligned(lengths, indices, shapes, common)
    rooms = np.broadcast_shapes(*(index.shape for index in (first, *others)))
    for a, b in zip(given, (*common, *shape[len(indices) :]), strict=True):
        lengths.assume_equal(a, b)
    if open_axes(common):
        signed = ir.convert(first, np.int64 if first.dtype.kind == "u" else first.dtype)
        first = lengths.masked(ir.broadcast(signed, rooms), common, -1, range(len(common)))
        for axis in open_axes(common):
            first = neutral_tail(first, lengths.scalar(common[axis]), axis=axis)
    updates = lengths.live(fitted(updates, (*rooms, *x.shape[len(indices) :])), given)
    return node.replace([lengths.live(x, shape), updates, first, *others]).result


# Reductions


def _neutral(lengths: Lengths, x: Value, shape: Shape, fill: Any, axes: Sequence[int]) -> Value:
    x = lengths.masked(x, shape, fill, axes)
    for axis in open_axes(shape, axes):
        x = neutral_tail(x, lengths.scalar(shape[axis]), axis=axis)
    return x


@_rule("reduce")
def _reduce(lengths: Lengths, node: Node, x: Value) -> Value:
    identity = ir.identity_of(node["combiner"], x.dtype)
    x = _neutral(lengths, x, node.operands[0].shape, identity, node["axes"])
    return node.replace([x]).result


@_rule("argsort")
def _argsort(lengths: Lengths, node: Node, x: Value) -> Value:
    """Ties keep their order, so padding that ties with the last element still follows it."""
    last = ir.identity_of("maximum" if node["descending"] else "minimum", x.dtype)
    if ir.is_float(x.dtype) and not node["descending"]:
        last = np.array(np.nan, x.dtype)
    return node.replace([_neutral(lengths, x, node.operands[0].shape, last, [x.rank - 1])]).result


@_rule("reduce_window")
def _reduce_window(lengths: Lengths, node: Node, x: Value) -> Value:
    identity = ir.identity_of(node["combiner"], x.dtype)
    x, padding, _ = under_windows(lengths, node, x, 0, node["window"], [1] * x.rank, identity)
    return node.replace([x], padding=padding).result


@_rule("convolution")
def _convolution(lengths: Lengths, node: Node, x: Value, weights: Value) -> Value:
    require_fixed((*node.operands[1].shape, node["groups"]), "the shape of its weights")
    depth = weights.shape[-1] * node["groups"]
    lengths.assume_equal(node.operands[0].shape[-1], depth)
    x, spread = fitted_axis(x, x.rank - 1, depth), node["input_dilations"] or [1] * (x.rank - 2)
    zero = node["zero_points"][0]
    x, padding, spread = under_windows(lengths, node, x, 1, weights.shape[1:-1], spread, zero)
    spread = spread if node["input_dilations"] else ()
    return node.replace([x, weights], padding=padding, input_dilations=spread).result


@_rule("scaled_contract")
def _scaled_contract(lengths: Lengths, node: Node, x: Value, y: Value, scales: Value) -> Value:
    require_fixed(node.operands[1].shape, "the shape of weights in blocks")
    lengths.assume_equal(node.operands[0].shape[1], y.shape[1])
    return node.replace([fitted_axis(x, 1, y.shape[1]), y, scales]).result


@_rule("contract")
def _contract(lengths: Lengths, node: Node, *factors: Value) -> Value:
    shapes = _shapes(node.operands)
    aligned = _aligned(lengths, factors, shapes, node.result.shape[:-2], own=2)
    depths = [shape[-1] for shape in shapes]
    lengths.assume_equal(*depths)
    fixed = [depth for depth in depths if isinstance(depth, int)]
    room = min(fixed or [x.shape[-1] for x in aligned])
    operands = []
    for x, shape, zero in zip(aligned, shapes, node["zero_points"], strict=True):
        x = fitted_axis(x, x.rank - 1, room)
        shape = (*shape[:-1], room if fixed else depths[0])
        operands.append(_neutral(lengths, x, shape, zero, [x.rank - 1]))
    return node.replace(operands).result
