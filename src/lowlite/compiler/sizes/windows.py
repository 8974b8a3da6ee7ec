"""Paddings and sliding windows over padded arrays."""

from collections.abc import Sequence
from typing import Any

from lowlite import ir
from lowlite.compiler.sizes.lengths import Lengths, fitted_axis, open_axes
from lowlite.ir import Dimension, Node, Shape, Value, with_entry


def require_fixed(sizes: Sequence[Dimension], what: str) -> None:
    if open_axes(tuple(sizes)):
        raise ir.UndecidableError(f"{what} is known only at run time")


def along(vector: Value, axis: int, rank: int) -> Value:
    return ir.reshape(vector, (vector.size, *[1] * (rank - axis - 1)))


def statically_padded(
    lengths: Lengths,
    x: Value,
    axis: int,
    size: Dimension,
    ends: tuple[Dimension, Dimension],
    dilation: Dimension,
    fill: Any,
    room: int,
) -> tuple[Value, tuple[int, int], int]:
    """An array, and the fixed padding and dilation of one axis that give the same as the true ones.

    Padded, the axis has `room` elements at least.
    """
    before, after = ends
    shape = with_entry(x.shape, axis, size)
    for amount in (before, after, dilation - 1):
        lengths.assume(amount, "a padding is negative, or a dilation is not positive")
    if dilation != 1 and size != 0:
        lengths.assume(size - 1, "an empty axis is dilated")
    if isinstance(before, int) and isinstance(dilation, int):
        if (ends, dilation) != ((0, 0), 1):
            x = lengths.masked(x, shape, fill, [axis])
        if not isinstance(after, int):
            after = max(room - before - int(ir.dilated(x.shape[axis], dilation)), 0)
        return x, (before, int(after)), dilation
    source = ir.iota([room]) - lengths.scalar(before)
    inside = (source >= 0) & (source < lengths.scalar(ir.dilated(size, dilation)))
    if dilation != 1:
        distance, source = source, source / lengths.scalar(dilation)
        inside &= ir.equal(source * lengths.scalar(dilation), distance)
    x = fitted_axis(lengths.live(x, shape), axis, max(x.shape[axis], 1))
    return ir.select(along(inside, axis, x.rank), ir.gather(x, source, axis=axis), fill), (0, 0), 1


def under_windows(
    lengths: Lengths,
    node: Node,
    x: Value,
    first: int,
    window: Shape,
    spread: Sequence[int],
    fill: Any,
) -> tuple[Value, tuple[tuple[int, int], ...], tuple[int, ...]]:
    """The operand, padding and input dilations for a window. It skips `first` axes at each end."""
    require_fixed(window, "the size of its window")
    shape, padding, apart, shifts = node.operands[0].shape, [], [], {}
    axes = zip(window, node["strides"], node["dilations"], node["padding"], spread, strict=True)
    for axis, (taps, stride, dilation, ends, step) in enumerate(axes, first):
        count = lengths.capacity(node.result.shape[axis])
        room = (count - 1) * stride + (span := int(ir.dilated(taps, dilation)))
        if not isinstance(ends[0], int) and max(spread) == 1:
            # SAME padding may depend on the size. The most is written, and the windows start late.
            lengths.assume(ends[0], "a padding is negative")
            lengths.assume(span - 1 - ends[0], "a padding is longer than the window")
            shifts[axis] = lengths.scalar(span - 1 - ends[0]), room
            ends, room = (span - 1, ends[1]), room + span - 1
        if taps != 1 and (ends, step) == ((0, 0), 1) and first:
            # Some convolution algorithms mix a pixel with its neighbours beyond the window.
            x = lengths.masked(x, shape, fill, [axis])
        x, ends, step = statically_padded(lengths, x, axis, shape[axis], ends, step, fill, room)
        least = room if axis in shifts else span
        shortfall = least - int(ir.dilated(x.shape[axis], step)) - sum(ends)
        padding.append((ends[0], ends[1] + max(shortfall, 0)) if count else ends)
        apart.append(step)
    if not shifts:
        return x, tuple(padding), tuple(apart)
    x = ir.pad(x, [(0, 0)] * first + padding + [(0, 0)] * first, fill)
    starts, sizes = zip(*(shifts.get(axis, (0, n)) for axis, n in enumerate(x.shape)), strict=True)
    return ir.dynamic_slice(x, starts, sizes), ((0, 0),) * len(padding), tuple(apart)
