"""Windowed primitives in terms of simpler ones.

Pools become reductions over a view. Convolutions become plain two-dimensional ones where a tuned
kernel can take them, and otherwise a reduction too.
"""

import math

import numpy as np

from lowlite import ir
from lowlite.compiler.select import gaps
from lowlite.compiler.select.primitives import recode, windows
from lowlite.ir import Node, Value, with_entry


def pool_as_reduction(node: Node) -> Value:
    (x,), combiner = node.operands, node["combiner"]
    x = ir.pad(x, node["padding"], ir.identity_of(combiner, x.dtype))
    seen = windows(x, window=node["window"], strides=node["strides"], dilations=node["dilations"])
    return ir.reduce(seen, combiner, range(x.rank, 2 * x.rank))


def padded_input(node: Node) -> Value:
    """A convolution's input with its padding and its own dilation written out."""
    x, spread = node.operands[0], node["input_dilations"]
    padding = [(0, 0), *node["padding"], (0, 0)]
    return ir.pad(x, padding, node["zero_points"][0], (1, *spread, 1) if spread else None)


def extended(x: Value, extra: tuple[int, ...]) -> Value:
    """With elements at the end of each axis that no result needs. The same fill merges pads."""
    fill = x.node.operands[1] if x.node.primitive == "pad" else 0
    return ir.pad(x, [(0, count) for count in extra], fill)


def _widened(node: Node, x: Value, y: Value) -> tuple[Value, Value]:
    x, y = ir.convert(x, node["dtype"]), ir.convert(y, node["dtype"])
    first, second = node["zero_points"]
    return x - first if first else x, y - second if second else y


def contraction_as_reduction(node: Node) -> Value:
    x, y = _widened(node, *node.operands)
    return ir.reduce(ir.expand_dims(x, -2) * ir.expand_dims(y, -3), "add", [-1])


def convolution_as_reduction(node: Node) -> Value:
    x, weights = _widened(node, padded_input(node), gaps.unmarked(node.operands[1]))
    outputs, *window, depth = weights.shape
    groups, spatial = node["groups"], len(window)
    # The channels of a group are one more window, which moves by its own length.
    seen = windows(
        x,
        window=(1, *window, depth),
        strides=(1, *node["strides"], depth),
        dilations=(1, *node["dilations"], 1),
    )
    weights = ir.reshape(weights, (groups, outputs // groups, *window, depth))
    products = seen * weights
    if gaps.has_gaps(node.operands[1]):
        products = ir.select(gaps.is_gap(weights), ir.constant(0, products.dtype), products)
    return ir.reshape(ir.reduce(products, "add", range(-spatial - 1, 0)), node.result.shape)


def as_two_dimensional(node: Node) -> Value:
    """One spatial axis gains a second. With three, each plane of the window is a convolution."""
    x, weights = padded_input(node), node.operands[1]
    strides, dilations, shape = node["strides"], node["dilations"], node.result.shape

    def convolve(x: Value, weights: Value, strides: tuple, dilations: tuple) -> Value:
        geometry = {"strides": strides, "dilations": dilations, "input_dilations": ()}
        return node.replace([x, weights], padding=((0, 0),) * len(strides), **geometry).result

    if len(strides) == 1:
        x, weights = ir.expand_dims(x, 1), ir.expand_dims(weights, 1)
        return ir.reshape(convolve(x, weights, (1, *strides), (1, *dilations)), shape)
    planes = []
    for k in range(weights.shape[1]):
        seen = ir.slice_axis(x, 1, k * dilations[0], shape[1], strides[0])
        plane = ir.reshape(ir.slice_axis(weights, 1, k, 1), (-1, *weights.shape[2:]))
        planes.append(
            convolve(ir.reshape(seen, (-1, *x.shape[2:])), plane, strides[1:], dilations[1:])
        )
    return ir.reshape(sum(planes[1:], planes[0]), shape)


def transposed_by_phases(node: Node) -> Value:
    """A transposed convolution that never multiplies the gaps between its input's pixels.

    With pixels s apart, output q*s + p meets only every s-th tap. So each phase p is an ordinary
    convolution over ceil(k / s) taps; they run as one, with the phases as further channels.
    """
    x, weights = node.operands
    spread, (batch, *sizes, outputs) = node["input_dilations"], node.result.shape
    window, depth = weights.shape[1:-1], weights.shape[-1]
    taps = [ir.ceiling_divide(k, s) for k, s in zip(window, spread, strict=True)]
    filling = [(t * s - k, 0) for t, s, k in zip(taps, spread, window, strict=True)]
    is_whole = not any(before for before, _ in filling)
    weights = weights if is_whole else gaps.widened(weights, filling, node["zero_points"][1])
    weights = ir.reshape(weights, (outputs, taps[0], spread[0], taps[1], spread[1], depth))
    weights = ir.transpose(ir.reverse(weights, [2, 4]), (2, 4, 0, 1, 3, 5))

    padding, starts = [], []
    for axis, (before, _) in enumerate(node["padding"]):
        # With taps - 1 pixels of padding, the phases begin k - 1 outputs before the first pixel.
        start, s = window[axis] - 1 - before, spread[axis]
        earlier = ir.ceiling_divide(max(-start, 0), s)
        later = ir.ceiling_divide(start + sizes[axis], s) - x.shape[1 + axis]
        padding.append((taps[axis] - 1 + earlier, max(later, 0)))
        starts.append(start + earlier * s)
    weights = ir.reshape(weights, (-1, *taps, depth))
    operands = [x, weights if is_whole else gaps.marked(weights)]
    phases = node.replace(operands, padding=tuple(padding), input_dilations=()).result

    _, height, width, _ = phases.shape
    y = ir.reshape(phases, (batch, height, width, spread[0], spread[1] * outputs))
    y = ir.reshape(ir.transpose(y, (0, 1, 3, 2, 4)), (batch, height * spread[0], -1, outputs))
    return ir.slice(y, (0, *starts, 0), node.result.shape)


def with_pixels_as_channels(node: Node, pixels: int) -> Node:
    """Several neighbouring outputs as the channels of one, to fill lanes that would be idle.

    The window widens to cover them all, and each one's weights are shifted along it. The last
    wide pixel of a row may run past its end.
    """
    (down, across), (zero, weight_zero) = node["strides"], node["zero_points"]
    excess = -node.result.shape[2] % pixels * across
    x = ir.pad(padded_input(node), [(0, 0), (0, 0), (0, excess), (0, 0)], zero)
    reach, weights = (pixels - 1) * across, node.operands[1]
    taps = np.arange(weights.shape[2] + reach) + reach - across * np.arange(pixels)[:, None]
    copies = ir.gather(gaps.widened(weights, [(0, 0), (reach, reach)], weight_zero), taps, axis=2)
    copies = ir.reshape(ir.move_axis(copies, 2, 0), (-1, weights.shape[1], *copies.shape[3:]))
    geometry = {"strides": (down, pixels * across), "padding": ((0, 0),) * 2, "input_dilations": ()}
    return node.replace([x, gaps.marked(copies)], **geometry)


def without_depth_multiplier(node: Node) -> Value:
    """Repeat each input channel for each filter that reads it."""
    x, weights = node.operands
    repeats = weights.shape[0] // node["groups"]
    repeated = ir.broadcast(ir.expand_dims(x, -1), (*x.shape, repeats))
    x = ir.reshape(repeated, with_entry(x.shape, 3, weights.shape[0]))
    return node.replace([x, weights], groups=weights.shape[0]).result


def largest_sum(node: Node) -> int:
    """A bound on the magnitude of an integer contraction or convolution."""
    (x, y), zero_points = node.operands, node["zero_points"]

    def reach(value: Value, zero_point: int) -> int:
        limits = np.iinfo(value.dtype)
        return max(limits.max - zero_point, zero_point - limits.min)

    depth = y.shape[-1] if node.primitive == "contract" else math.prod(y.shape[1:])
    weights = ir.constant_value(y)
    if weights is None:
        return reach(x, zero_points[0]) * reach(y, zero_points[1]) * depth
    sums = abs(weights.astype(np.int64) - zero_points[1]).reshape(-1, depth).sum(axis=1)
    return reach(x, zero_points[0]) * int(sums.max())


def in_32_bits(node: Node) -> Value | None:
    """A 64-bit sum of narrow products as one 32-bit sum, or as one for each byte of the input."""
    (x, y), (zero_point, weight_zero_point) = node.operands, node["zero_points"]
    largest, int32 = largest_sum(node), np.dtype(np.int32)
    if largest < 2**31:
        return recode(
            node.replace(dtype=int32).result, offset=0, dtype=node["dtype"], largest=largest
        )
    if x.dtype != np.int16 or zero_point or largest >= 2**38:
        return None
    parts = {"dtype": int32, "zero_points": (0, weight_zero_point)}
    high, low = (node.replace([part, y], **parts).result for part in (x >> 8, x & 255))
    return (ir.convert(high, np.int64) << 8) + ir.convert(low, np.int64)
