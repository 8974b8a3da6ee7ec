"""Byte products that are summed in 16 bits, for a machine whose byte dot has no wider sums.

`vpmaddubsw` adds two products of bytes in each 16-bit lane, and saturates. An input is at most 255,
so it is exact unless the two weights add up to more than 128 in size. Such a step is split.

Further steps are added with wrapping. If a lane's positive weights add up to P and its negative
ones to -N, its sum lies between -255 N and 255 P. Started from 255 N - 2^15, it fits in 16 bits
while P + N is at most 257. A *segment* is a stretch of steps over which that holds in every lane of
a tile. The kernel widens its sums after each segment.

A step is twice as deep as a word product's and costs the same, and widening costs about one more.
So this wins where segments average two steps or more: on four-bit weights, and on most layers with
one scale for all their weights. With a scale for each channel, too many steps are split.
"""

from dataclasses import dataclass, replace

import numpy as np

from lowlite import ir
from lowlite.compiler.select.packing import pack_product
from lowlite.compiler.select.tiles import Layer, ProductTile, layer_cycles, product_tiles
from lowlite.ir import Node, Value
from lowlite.machines.description import BYTE_DOT, WORD_DOT, Machine

LIMIT, SEGMENT_LIMIT = 2**15 // 255, 2**16 // 255
NIBBLE_STEPS = LIMIT // (2 * 8)  # in a segment of four-bit weights, which starts from zero
ENTRY = np.dtype(np.int16)  # of a table of segments

MOST_VECTORS = 3  # any lane can end a segment, so a wider tile has shorter ones
LEAST_WORK = 2**16  # multiply-adds; a smaller layer cannot repay the search for segments
WIDENING_STEPS = 1.2  # what it costs to end a segment
FEWEST_PIXELS = 8  # with fewer, mispredicting a segment's end costs more than the segment
# No layer wins whose weights' mean magnitude is above this, and a sample is enough to tell.
LARGEST_MEAN, SAMPLES = 20, 1024


@dataclass(frozen=True)
class SegmentedTile(ProductTile):
    """Each run of its weights has room for `rows` rows, and then a table of its segments.

    An entry is the step of the inputs at which a segment starts, and its length. A zero ends the
    table. Each segment has a row of 16-bit offsets to start from, and then its weights. The run's
    first row holds the 32-bit numbers that cancel all those offsets.
    """

    rows: int = 0


def in_segments(
    node: Node, weights: Value, layer: Layer, machine: Machine
) -> tuple[SegmentedTile, Value] | None:
    """A tile and its packed weights, if those are small enough to beat the word product."""
    is_possible = machine.has_saturating_dot and all(x.dtype.itemsize == 1 for x in node.operands)
    is_possible &= weights.node.is_constant and not layer.is_depthwise
    if not is_possible or layer.multiply_adds < LEAST_WORK:
        return None
    tiles = product_tiles(layer, BYTE_DOT, 1, machine)[:MOST_VECTORS]
    tile = min(tiles, key=lambda tile: layer_cycles(tile, machine))
    word_steps = replace(tile, dot=WORD_DOT).steps
    if tile.pixels < FEWEST_PIXELS or not 1 < tile.steps < np.iinfo(ENTRY).max // 2:
        return None
    array = np.asarray(ir.constant_value(weights))
    if abs(array.flat[:: array.size // SAMPLES | 1].astype(int)).mean() > LARGEST_MEAN:
        return None

    packed = np.asarray(ir.constant_value(pack_product(ir.constant(array), tile)), np.int16)
    if (split := _with_safe_steps(packed.reshape(-1, *packed.shape[-2:]))) is None:
        return None
    rows, steps = split
    positive, negative = _loads(rows)
    starts = _segment_starts(positive + negative, steps)
    if ((steps >= 0).sum() + WIDENING_STEPS * starts.sum()) / len(rows) + 1 > 0.95 * word_steps:
        return None
    rows = _with_offsets(rows, negative, steps, starts, tile.steps)
    stored = np.hstack([rows, _table(starts, steps, rows.shape[1:])])
    stored = stored.reshape(*packed.shape[:-2], -1, rows.shape[2])
    return SegmentedTile(**vars(tile), rows=rows.shape[1]), ir.constant(stored)


def _loads(rows: np.ndarray) -> np.ndarray:
    """Along a new first axis: each pair's positive weights' sum, and its negative ones' size."""
    pairs = rows.view(np.int32)  # shifts part them faster than strides do
    even, odd = pairs.astype(np.int16), (pairs >> 16).astype(np.int16)
    total = even + odd
    positive = np.maximum(np.maximum(even, odd), np.maximum(total, 0))
    return np.stack([positive, positive - total])


def _with_safe_steps(runs: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """[run, row, weight], and the step that each row multiplies, or -1 for a spare row.

    A step that could saturate by itself is divided into nearly equal parts. One keeps its place,
    and the others follow the run. None if there are too many of those.
    """
    count, depth, _ = runs.shape
    peaks = _loads(runs).max(0).max(-1)
    # A pair's parts may each be rounded up, and a weight of 128 fits no byte.
    parts = np.where(peaks < LIMIT, 1, ir.ceiling_divide(peaks, LIMIT - 2))
    if (spare := (parts - 1).sum(1).max()) > depth:
        return None
    rows = np.pad(runs, [(0, 0), (0, spare), (0, 0)])
    steps = np.pad(np.tile(np.arange(depth), (count, 1)), [(0, 0), (0, spare)], constant_values=-1)
    run, step, part = np.nonzero(np.arange(1, parts.max()) < parts[..., None])
    place = depth + np.arange(len(run)) - np.searchsorted(run, run)
    # The sum of (w + i) // n over i below n is w.
    whole, n = runs[run, step], parts[run, step, None]
    rows[run, step], rows[run, place] = whole // n, (whole + part[:, None] + 1) // n
    steps[run, place] = step
    return rows, steps


def _segment_starts(loads: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Whether each row starts a segment, from each pair's P + N. Each is as long as it can be."""
    starts = np.diff(steps, prepend=-2) != 1
    # As [row, lane, run], each operation runs along the many runs.
    loads, running = loads.transpose(1, 2, 0).copy(), np.int16(0)
    for load, start in zip(loads, starts.T, strict=True):
        start |= (running + load).max(0) > SEGMENT_LIMIT
        running = running * ~start + load
    return starts & (steps >= 0)


def _with_offsets(
    rows: np.ndarray, negative: np.ndarray, steps: np.ndarray, starts: np.ndarray, depth: int
) -> np.ndarray:
    """The runs as they are stored, in bytes. `negative` is each pair's N."""
    count, length, width = rows.shape
    (run, row), is_used = np.nonzero(starts), steps >= 0
    negative = np.add.reduceat(negative.reshape(count * length, -1), run * length + row)
    offsets = 255 * negative.astype(np.int32) - 2**15
    totals = np.add.reduceat(offsets[:, ::2] + offsets[:, 1::2], np.flatnonzero(row == 0))

    places = 1 + np.arange(length) + starts.cumsum(1)
    # Layers of one shape share their code only if they have the same room.
    room = ir.round_up(int(places[is_used].max()) + 1, ir.ceiling_divide(depth, 2))
    stored = np.zeros((count, room, width), np.int8)
    stored[:, 0] = (-totals).astype(np.int32).view(np.int8)
    stored[run, places[starts] - 1] = offsets.astype(np.int16).view(np.int8)
    stored[np.nonzero(is_used)[0], places[is_used]] = rows[is_used]
    return stored


def _table(starts: np.ndarray, steps: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Each run's entries, as further rows for stored weights of this shape."""
    count, (room, width) = len(starts), shape
    table = np.zeros((count, ir.round_up(room, width // (2 * ENTRY.itemsize)), 2), ENTRY)
    segments = starts.cumsum(1) - 1
    run, row = np.nonzero(starts)
    table[run, segments[run, row], 0] = steps[run, row]
    ends = np.where(np.diff(run, append=-1), (steps >= 0).sum(1)[run], np.roll(row, -1))
    table[run, segments[run, row], 1] = ends - row
    return table.view(np.int8).reshape(count, -1, width)
