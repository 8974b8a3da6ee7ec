"""Reshaping a padded array."""

import math
from collections.abc import Iterator

from lowlite import ir
from lowlite.compiler.sizes.lengths import Lengths, fitted_axis, open_axes
from lowlite.ir import Shape, Value


def reshaped(lengths: Lengths, x: Value, before: Shape, after: Shape) -> Value:
    """`x`, whose true shape is `before`, with the true shape `after`."""
    x = ir.reshape(x, [room for room, size in zip(x.shape, before, strict=True) if size != 1])
    axis = 0
    for old, new in _groups(_without_ones(before), _without_ones(after)):
        lengths.assume_equal(ir.product(old), ir.product(new))
        if old != new:
            is_dense = not open_axes(old[1:]) and not open_axes(new[1:])
            x = (_regrouped if is_dense else _gathered)(lengths, x, axis, old, new)
        axis += len(new)
    rooms = iter(x.shape)
    return ir.reshape(x, [1 if size == 1 else next(rooms) for size in after])


def dense_shape(shape: Shape) -> Shape:
    """With the axes joined up to the last open one, so that all padding follows all elements."""
    count = max(open_axes(shape), default=0) + 1
    return (ir.product(shape[:count]), *shape[count:]) if count > 1 else shape


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _groups(before: Shape, after: Shape) -> Iterator[tuple[Shape, Shape]]:
    """The shortest runs of axes that hold the same elements in both shapes."""
    while before or after:
        ends = ((i, j) for i in range(1, len(before) + 1) for j in range(1, len(after) + 1))
        alike = (end for end in ends if _are_alike(before, after, *end))
        i, j = next(alike, (len(before), len(after)))
        yield before[:i], after[:j]
        before, after = before[i:], after[j:]


def _are_alike(before: Shape, after: Shape, i: int, j: int) -> bool:
    heads = ir.product(before[:i]), ir.product(after[:j])
    tails = ir.product(before[i:]), ir.product(after[j:])
    return any(a == b and a != 0 for a, b in (heads, tails))


def _regrouped(lengths: Lengths, x: Value, axis: int, old: Shape, new: Shape) -> Value:
    """No padding lies between the elements, so they stay where they are."""
    outer, inner = x.shape[:axis], x.shape[axis + len(old) :]
    total = math.prod(x.shape[axis : axis + len(old)])
    rooms = list(lengths.capacities(new))
    if open_axes(new) and (row := math.prod(rooms[1:])):
        rooms[0] = max(min(rooms[0], total // row), 1)
    flat = fitted_axis(ir.reshape(x, (*outer, total, *inner)), axis, math.prod(rooms))
    return ir.reshape(flat, (*outer, *rooms, *inner))


def _gathered(lengths: Lengths, x: Value, axis: int, old: Shape, new: Shape) -> Value:
    """Each element's place in the true order tells where it was."""
    if not old:
        x, old = ir.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])), (1,)
    place = ir.constant(0, "int32")
    for i, size in enumerate(new):
        position = ir.iota([lengths.capacity(size), *[1] * (len(new) - i - 1)])
        place = place * lengths.scalar(size) + position if i else position
    indices = []
    for size in reversed(old[1:]):
        quotient = place / lengths.scalar(size)
        indices.append(place - quotient * lengths.scalar(size))
        place = quotient
    shape = (*x.shape[:axis], *old, *x.shape[axis + len(old) :])
    return ir.gather(lengths.live(x, shape), place, *reversed(indices), axis=axis)
