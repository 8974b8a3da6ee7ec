"""Depthwise convolutions: a few neighbouring pixels by one register of channels."""

from functools import cache, partial

import numpy as np

from lowlite.codegen.expressions import Expressions
from lowlite.codegen.frame import Frame
from lowlite.codegen.kernels.epilogue import emit_epilogue, starting_totals
from lowlite.codegen.llvm.vector import Vector
from lowlite.compiler.select.tiles import DepthwiseTile, Tap, tap_groups
from lowlite.ir import Dimension, Node, smaller
from lowlite.ir.indexing import Position


def emit_depthwise(frame: Frame, node: Node) -> None:
    tile: DepthwiseTile = node["tile"]
    (nest,), (_, _, width, channels) = frame.spec.nests, tile.layer.shape
    lanes = min(channels * tile.fold, tile.block)
    with frame.loops(nest.loops) as (image, row, i, block):
        column = smaller(i * tile.pixels, width - tile.pixels)  # the last moves back to fit
        _emit_tile(frame, node, (image, row, column), block, lanes)


def _emit_tile(frame: Frame, node: Node, corner: Position, block: Dimension, channels: int) -> None:
    tile: DepthwiseTile = node["tile"]
    layer, dot, b, values = tile.layer, tile.dot, frame.builder, Expressions(frame)
    (x, weights, *_), (image, row, column) = node.operands, corner
    first = smaller(block * tile.block, tile.last_start)
    # HVX has no short loads, so its arena has room to spare for a whole one.
    loaded = channels if frame.isa.machine.has_partial_vectors else tile.block

    @cache
    def input_at(down: int, across: int) -> Vector:
        at = (image, row * layer.strides[0] + down, column * layer.strides[1] + across, first)
        return b.load(values.address(x, at), x.dtype, loaded).zero_extended(tile.block)

    def seen(pixel: int, tap: Tap) -> Vector:
        across = pixel * tile.fold * layer.strides[1] + tap[1] * layer.dilations[1]
        return input_at(tap[0] * layer.dilations[0], across)

    def add_group(index: int, pixel: int, totals: list[Vector]) -> list[Vector]:
        """The products of one group of taps. The emitter shares what other pixels also need."""
        packed = (values.address(weights, (block, index, i * tile.block)) for i in range(dot.depth))
        factors = [b.load(at, dot.weights, tile.block) for at in packed]
        group = groups[index]
        taps = group + group[-1:] * (dot.depth - len(group))  # a filler's weights are zero
        inputs = _interleaved([seen(pixel, tap) for tap in taps], tile.segment_bytes)
        return [frame.isa.dot(dot, *step) for step in zip(totals, inputs, factors, strict=True)]

    def finish(start: int, totals: list[list[Vector]]) -> None:
        def pixel(i: Dimension) -> Position:
            return image, row, column + (start + i) * tile.fold

        order = np.where(tile.order < channels, tile.order, -1)
        emit_epilogue(frame, node, totals, pixel, first, order)

    groups, pixels = tap_groups(layer.window, dot.depth), range(tile.pixels // tile.fold)
    starts = partial(starting_totals, frame, node, (block,), dot.depth, tile.block // dot.depth)
    if not tile.slides:
        totals = [starts() for _ in pixels]
        for index in range(len(groups)):
            totals = [add_group(index, pixel, totals[pixel]) for pixel in pixels]
        finish(0, totals)
        return
    totals = []
    for pixel in pixels:
        running = starts()
        for index in range(len(groups)):
            running = add_group(index, pixel, running)
            frame.isa.fence(running)
        if frame.spec.epilogue == "unrolled":
            finish(pixel, [running])
        else:
            totals.append(running)
    if totals:
        finish(0, totals)


def _interleaved(taps: list[Vector], segment_bytes: int) -> list[Vector]:
    """As many registers again, in which each channel's taps are neighbours."""
    if len(taps) == 1:
        return taps
    half, dtype = len(taps) // 2, taps[0].dtype
    unit = np.dtype(f"i{half * dtype.itemsize}")
    registers = []
    halves = (_interleaved(part, segment_bytes) for part in (taps[:half], taps[half:]))
    for a, b in zip(*halves, strict=True):
        a, b = a.bitcast(unit), b.bitcast(unit)
        for lanes in _alternating(a.lanes, segment_bytes // unit.itemsize):
            registers.append(a.shuffle(lanes, b).bitcast(dtype))
    return registers


@cache
def _alternating(lanes: int, segment: int) -> list[tuple[int, ...]]:
    """Two shuffles, in which each segment's low or high half alternates with another vector's."""
    halves = np.arange(lanes).reshape(-1, 2, segment // 2).swapaxes(0, 1)
    return [tuple(np.stack([half, half + lanes], -1).ravel().tolist()) for half in halves]
