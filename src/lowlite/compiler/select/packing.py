"""Laying weights out in the order that a tile reads them.

This is written in the IR, so it folds for constant weights and runs as a loop for others.
"""

from collections.abc import Sequence

import numpy as np

from lowlite import ir
from lowlite.compiler.select.tiles import DepthwiseTile, ProductTile, tap_groups
from lowlite.ir import Value


def _padded_to(x: Value, shape: Sequence[int]) -> Value:
    return ir.pad(x, [(0, want - have) for have, want in zip(x.shape, shape, strict=True)])


def pack_product(weights: Value, tile: ProductTile) -> Value:
    layer, depth = tile.layer, tile.dot.depth
    sets, runs = tile.batches * layer.groups, layer.window[0] * layer.runs
    width = tile.block // tile.strips
    strips = ir.ceiling_divide(layer.outputs, width)
    weights = ir.reshape(weights, (sets, layer.outputs, runs, layer.run_length))
    weights = _padded_to(weights, (sets, strips * width, runs, tile.steps * depth))
    weights = ir.reshape(weights, (sets, strips, width, runs * tile.steps, depth))
    shape = (tile.batches, layer.groups, strips, layer.window[0], layer.runs, tile.steps, -1)
    packed = ir.reshape(ir.transpose(weights, (0, 1, 3, 2, 4)), shape)
    if tile.steps_per_byte == 1:
        return packed
    even, odd = (ir.slice_axis(packed, 5, start, tile.steps // 2, 2) for start in (0, 1))
    return (even & 15) + odd * 16  # NumPy has no vector code for shifting bytes left


def pack_scales(scales: Value, tile: ProductTile) -> Value:
    """From [output, window row] to [strip, window row, channel]."""
    (outputs, rows), width = scales.shape, tile.block // tile.strips
    scales = _padded_to(scales, (ir.round_up(outputs, width), rows))
    return ir.transpose(ir.reshape(scales, (-1, width, rows)), (0, 2, 1))


def pack_depthwise(weights: Value, tile: DepthwiseTile) -> Value:
    channels, height, width, _ = weights.shape
    blocks, depth, absent = ir.ceiling_divide(channels, tile.block), tile.dot.depth, height * width
    taps = [
        [y * width + x for y, x in group] + [absent] * (depth - len(group))
        for group in tap_groups((height, width), depth)
    ]
    weights = _padded_to(ir.reshape(weights, (channels, -1)), (blocks * tile.block, absent + 1))
    packed = ir.gather(weights, tile.channels[:, None, :, None], np.array(taps)[:, None, :])
    return ir.reshape(packed, (blocks, len(taps), -1))


def absolute_sums(packed: np.ndarray, tile: ProductTile | DepthwiseTile) -> np.ndarray:
    """At least the sum of the magnitudes of each lane's weights, laid out as `tile.channels`."""
    sizes = abs(packed.astype(np.float32))
    if isinstance(tile, DepthwiseTile):
        return sizes.sum(axis=1, dtype=np.float64).reshape(*tile.channels.shape, -1).sum(axis=-1)
    if tile.steps_per_byte > 1:
        sizes = np.full_like(sizes, 2 * 8)
    sums = sizes.sum(axis=(3, 4, 5), dtype=np.float64)
    sums = sums.reshape(*sums.shape[:2], -1, tile.dot.depth).sum(axis=-1).max(axis=0)
    missing = tile.channels[0].size - sums.shape[1]  # strips of the last block
    return np.pad(sums, [(0, 0), (0, missing)]).reshape(tile.channels.shape)
