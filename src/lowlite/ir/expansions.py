"""Primitives as simpler primitives, for a format that lacks them or defines them more loosely."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lowlite import ir
from lowlite.ir.fixed_point import double_rounding, single_rounding


def widened(node: ir.Node, narrow: np.dtype, wide: Any) -> ir.Value:
    """The node with its operands of one type converted to another, and its result back."""
    operands = [ir.convert(x, wide) if x.dtype == narrow else x for x in node.operands]
    return ir.convert(node.replace(operands).result, node.result.dtype)


def centred(x: ir.Value, zero_point: int, dtype: Any) -> ir.Value:
    return ir.convert(x, dtype) - zero_point if zero_point else ir.convert(x, dtype)


# Elementwise


def requantize(node: ir.Node) -> ir.Value:
    """Bit for bit, in float32 or int64."""
    return ir.convert(ir.convert(requantized_steps(node), np.int64), node["dtype"])


def requantized_steps(node: ir.Node) -> ir.Value:
    """The result, as whole numbers of the wider type that it was worked out in."""
    (x,), scale, zero_point = node.operands, node["scale"], node["zero_point"]
    if node["rounding"] == "even":
        steps = ir.round(ir.convert(x, np.float32) * scale.astype(np.float32))
        steps = ir.convert(steps, np.float64) if node["dtype"].itemsize > 2 else steps
    elif node["rounding"] == "twice":
        multiplier, left, right = double_rounding(scale)
        x = ir.convert(ir.convert(x, np.int64) * (1 << left) if left.any() else x, np.int32)
        high_half = (ir.convert(x, np.int64) * multiplier + 2**30) >> 31
        half = 1 << right >> 1
        steps = (high_half + ir.select(high_half < 0, -half, half)) / (1 << right)
    else:
        multiplier, right = single_rounding(scale, node["rounding"])
        steps = (ir.convert(x, np.int64) * multiplier + (1 << (right - 1))) >> right
    # In this order of operands, a NaN gives the lower limit.
    return ir.minimum(node["high"], ir.maximum(steps + zero_point, node["low"]))


def lookup(node: ir.Node) -> tuple[ir.Value, ir.Value]:
    """A table, and indices that are certain to lie in it."""
    (x,) = node.operands
    return ir.constant(node["table"]), centred(x, np.iinfo(x.dtype).min, np.int32)


def saturating(x: ir.Value, dtype: np.dtype, cast: Callable[[ir.Value], ir.Value]) -> ir.Value:
    """Floats as integers, from a `cast` that is defined only for those in range."""
    limits = np.iinfo(dtype)
    x = ir.convert(x, np.float32) if x.dtype.itemsize < 4 else x
    # The largest integer may not be a float, but the next one is, and so is the smallest.
    too_high = x >= float(limits.max + 1)
    inside = ir.select(ir.equal(x, x) & ~too_high, ir.maximum(limits.min, x), 0)
    return ir.select(too_high, limits.max, cast(inside))


def total_quotient(
    x: ir.Value, y: ir.Value, divide: Callable[[ir.Value, ir.Value], ir.Value]
) -> ir.Value:
    """x / y on integers, from a `divide` that may trap on 0, and on -1 where it overflows."""
    by_zero, ones = ir.equal(y, 0), np.array(-1).astype(x.dtype)
    if x.dtype.kind == "u":
        return ir.select(by_zero, ones, divide(x, ir.select(by_zero, 1, y)))
    negates = ir.equal(y, -1)
    quotient = divide(x, ir.select(by_zero | negates, 1, y))
    return ir.select(by_zero, ones, ir.select(negates, -x, quotient))


def atan2(y: ir.Value, x: ir.Value, atan: Callable[[ir.Value], ir.Value]) -> ir.Value:
    """From a float32 `atan` of the first octant, mirrored into the others."""

    def is_negative(v: ir.Value) -> ir.Value:
        return (v < 0) | (1 / v < 0)

    a, b = abs(y), abs(x)
    is_steep = a > b
    ratio = ir.select(ir.equal(a, b), 1, ir.select(is_steep, b / a, a / b))
    ratio = ir.select(ir.equal(a + b, 0), 0, ratio)
    angle = ir.convert(atan(ir.convert(ratio, np.float32)), x.dtype)
    if x.dtype == np.float64:  # add the tangent of what is missing, which is all but that angle
        sine, cosine = ir.sin(angle), ir.cos(angle)
        angle += (ratio * cosine - sine) / (cosine + ratio * sine)
    angle = ir.select(is_steep, math.pi / 2 - angle, angle)
    angle = ir.select(is_negative(x), math.pi - angle, angle)
    return angle * ir.select(is_negative(y), ir.constant(-1, x.dtype), 1)


# Indexing


def clamped(index: ir.Value, last: ir.Dimension) -> ir.Value:
    """`index` brought into 0..last, as int32."""
    index = ir.convert(index, np.int32 if np.can_cast(index.dtype, np.int32) else np.int64)
    return ir.convert(ir.clamp(index, 0, last), np.int32)


def flat_index(indices: Sequence[ir.Value], sizes: Sequence[ir.Dimension]) -> ir.Value:
    """The clamped position in these axes, once they are joined into one."""
    position = clamped(indices[0], sizes[0] - 1)
    for index, size in zip(indices[1:], sizes[1:], strict=True):
        position = position * size + clamped(index, size - 1)
    return position


def dilate(x: ir.Value, fill: ir.Value, dilations: Sequence[ir.Dimension]) -> ir.Value:
    """Each element heads a padded row of its own, and the rows are joined."""
    for axis, dilation in enumerate(dilations):
        if dilation != 1:
            size, rows = x.shape[axis], ir.expand_dims(x, axis + 1)
            padding = ir.with_entry([(0, 0)] * rows.rank, axis + 1, (0, dilation - 1))
            x = ir.reshape(
                ir.pad(rows, padding, fill), ir.with_entry(x.shape, axis, size * dilation)
            )
            x = ir.slice_axis(x, axis, 0, ir.dilated(size, dilation))
    return x


# Reductions


def combine(combiner: str, values: Sequence[ir.Value]) -> ir.Value:
    """The total so far comes second, where a maximum or minimum keeps it against a NaN."""
    return functools.reduce(lambda total, x: ir.elementwise(combiner, x, total), values)


def without_nan(x: ir.Value, combiner: str) -> ir.Value:
    """`x` with each NaN that the combiner passes over made its identity."""
    passes_over = ir.is_float(x.dtype) and combiner in ("maximum", "minimum")
    return ir.select(ir.equal(x, x), x, ir.identity_of(combiner, x.dtype)) if passes_over else x


def scan(x: ir.Value, combiner: str, axis: int) -> ir.Value:
    """By doubling: after each step an element covers twice as many before it."""
    size, identity, x = x.shape[axis], ir.identity_of(combiner, x.dtype), without_nan(x, combiner)
    if isinstance(size, int):
        for distance in (2**step for step in range(max(size - 1, 0).bit_length())):
            earlier = ir.pad(x, ir.with_entry([(0, 0)] * x.rank, axis, (distance, 0)), identity)
            x = combine(combiner, [x, ir.slice_axis(earlier, axis, 0, size)])
        return x

    def step(distance: ir.Value, x: ir.Value) -> list[ir.Value]:
        source = ir.iota([size]) - distance
        exists = ir.reshape(source >= 0, [size, *[1] * (x.rank - axis - 1)])
        earlier = ir.select(exists, ir.gather(x, source, axis=axis), identity)
        return [distance * 2, combine(combiner, [x, earlier])]

    return ir.while_loop(lambda distance, _: distance < size, step, ir.constant(1, np.int32), x)[1]


def reduce(x: ir.Value, combiner: str, axes: Sequence[int]) -> ir.Value:
    """The last element of a scan along each axis."""
    for axis in sorted(axes, reverse=True):
        padding = ir.with_entry([(0, 0)] * x.rank, axis, (1, 0))
        padded = ir.pad(x, padding, ir.identity_of(combiner, x.dtype))
        running = ir.scan(padded, combiner=combiner, axis=axis)
        last = ir.slice_axis(running, axis, x.shape[axis], 1)
        x = ir.reshape(last, x.shape[:axis] + x.shape[axis + 1 :])
    return x


def reduce_window(node: ir.Node) -> ir.Value:
    """One axis after another, as a strided slice for each position in the window."""
    (x,), combiner = node.operands, node["combiner"]
    x = ir.pad(without_nan(x, combiner), node["padding"], ir.identity_of(combiner, x.dtype))
    for axis, count in enumerate(node.result.shape):
        starts = (tap * node["dilations"][axis] for tap in range(node["window"][axis]))
        taps = [ir.slice_axis(x, axis, start, count, node["strides"][axis]) for start in starts]
        x = combine(combiner, taps)
    return x


# Products


def contract_in(node: ir.Node, dtype: Any) -> ir.Value:
    """A contraction or convolution of operands that are already `dtype`, with no zero points."""
    operands = [*map(centred, node.operands, node["zero_points"], [dtype] * 2)]
    return node.replace(operands, dtype=np.dtype(dtype), zero_points=(0, 0)).result


def block_products(x: ir.Value, y: ir.Value, blocks: int) -> ir.Value:
    """The integer product of each block of the depth on its own, as [block, m, n]."""

    def by_block(matrix: ir.Value) -> ir.Value:
        return ir.move_axis(
            ir.reshape(matrix, [matrix.shape[0], blocks, y.shape[1] // blocks]), 1, 0
        )

    return ir.contract(by_block(x), by_block(y), dtype=np.dtype(np.int32))


def scaled_contract(node: ir.Node) -> ir.Value:
    x, y, scales = node.operands
    sums = ir.convert(block_products(x, y, scales.shape[1]), scales.dtype)
    return ir.reduce(sums * ir.expand_dims(ir.transpose(scales, (1, 0)), 1), "add", [0])


def by_bytes(node: ir.Node) -> ir.Value | None:
    """A product of int16 and 8-bit operands as two of bytes, if their sums are sure to fit."""
    (x, weights), (point, weight_point) = node.operands, node["zero_points"]
    depth = weights.shape[-1] if node.primitive == "contract" else ir.product(weights.shape[1:])
    if x.dtype != np.int16 or weights.dtype.itemsize != 1 or ir.bounds(depth)[1] > 2**15:
        return None

    def product(part: ir.Value, zero_point: int) -> ir.Value:
        options = {"dtype": np.dtype(np.int32), "zero_points": (zero_point, weight_point)}
        total = node.replace([ir.convert(part, np.uint8), weights], **options).result
        return ir.convert(total, node["dtype"])

    unsigned, (high, low) = centred(x, -(2**15), np.int32), divmod(point + 2**15, 256)
    return product(unsigned / 256, high) * 256 + product(unsigned, low)


def with_explicit_padding(node: ir.Node) -> ir.Value:
    """A convolution whose pixels are already padded and set apart."""
    (x, weights), unpadded = node.operands, ((0, 0),) * len(node["padding"])
    apart = (1, *node["input_dilations"], 1) if node["input_dilations"] else None
    x = ir.pad(x, [(0, 0), *node["padding"], (0, 0)], node["zero_points"][0], apart)
    return node.replace([x, weights], padding=unpadded, input_dilations=()).result


def convolution(node: ir.Node) -> ir.Value:
    """A contraction for each position in the window."""
    x, weights = with_explicit_padding(node).node.operands
    x, weights = map(centred, (x, weights), node["zero_points"], [node["dtype"]] * 2)
    (outputs, *window, depth), groups = weights.shape, node["groups"]
    pixels = node.result.shape[:-1]

    def product(tap: tuple[int, ...]) -> ir.Value:
        starts = (0, *map(operator.mul, tap, node["dilations"]), 0)
        seen = ir.slice(x, starts, (*pixels, x.shape[-1]), (1, *node["strides"], 1))
        filters = ir.slice(weights, (0, *tap, 0), (outputs, *[1] * len(tap), depth))
        if outputs == groups and depth == 1:
            return seen * ir.reshape(filters, [outputs])
        rows = ir.move_axis(ir.reshape(seen, [ir.product(pixels), groups, depth]), 1, 0)
        filters = ir.reshape(filters, [groups, outputs // groups, depth])
        total = ir.contract(rows, filters, dtype=node["dtype"])
        return ir.reshape(ir.move_axis(total, 0, 1), node.result.shape)

    return combine("add", [*map(product, itertools.product(*map(range, window)))])
