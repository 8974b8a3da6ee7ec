"""Register tiles: the shape of a convolution's innermost work, chosen by counting cycles."""

import math
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import takewhile
from typing import Literal

import numpy as np

from lowlite.ir import Dimension, ceiling_divide
from lowlite.ir.dimensions import round_up
from lowlite.machines.description import BYTE_DOT, FLOAT_DOT, LONG_DOT, Dot, Machine, in_pairs

ADDRESS_REGISTERS = 8
MOST_ROWS = 14  # of a tile
# Products in a depthwise tile, and in a trip of another's loop. More only cost compile time.
LONGEST_UNROLLING, LONGEST_TRIP = 160, 192
MOST_HELD_REGISTERS = 4  # of a pixel's inputs: what one load fills
MOST_DEPTHWISE_PIXELS = 8
FEW_PIXELS = 4  # with no more, reading the weights costs more than multiplying by them
REMEMBERED_CHOICES = 4096  # a network repeats its layers' shapes

Tap = tuple[int, int]


@dataclass(frozen=True)
class Layer:
    """The geometry of a two-dimensional convolution."""

    shape: tuple[int, int, int, int]  # of the result: batch, height, width, channels
    window: tuple[int, int]
    strides: tuple[int, int]
    dilations: tuple[int, int]
    groups: int
    depth: int  # input channels in a group
    is_scaled: bool = False  # whether each row of the window has its own scale for each output
    has_gaps: bool = False  # whether some weights stand for no tap: see `gaps`

    @property
    def outputs(self) -> int:
        """Output channels in a group."""
        return self.shape[3] // self.groups

    @property
    def multiply_adds(self) -> int:
        return math.prod(self.shape) * math.prod(self.window) * self.depth

    @property
    def is_depthwise(self) -> bool:
        return self.depth == 1 and self.groups > 1

    @property
    def is_pointwise(self) -> bool:
        return self.window == self.strides == (1, 1)

    @property
    def runs(self) -> int:
        """Contiguous stretches of input in a row of the window."""
        return 1 if self.groups == self.dilations[1] == 1 else self.window[1]

    @property
    def run_length(self) -> int:
        return self.depth * self.window[1] // self.runs


@dataclass(frozen=True)
class ProductTile:
    """Some pixels by `vectors` registers of `lanes` output channels.

    Weights are packed [batch, group, strip, window row, run, step, channel, dot depth], so that a
    tile reads them straight through. A strip holds a block's channels, or an equal part of them:
    so tiles of several widths can read the same array. Four-bit weights may hold two steps in each
    byte.
    """

    layer: Layer
    dot: Dot
    lanes: int
    vectors: int
    batches: int  # sets of weights: one for all images, or one each
    steps_per_byte: int = 1
    strips: int = 1  # in a block

    def place(self, block: Dimension, vector: int) -> tuple[Dimension, int]:
        """The strip that holds a register of a block's channels, and which of its registers."""
        strip, register = divmod(vector, self.strip)
        return block * self.strips + strip, register

    @property
    def strip(self) -> int:
        """How many registers wide a strip is."""
        return self.vectors // self.strips

    @property
    def block(self) -> int:
        return self.lanes * self.vectors

    @property
    def channels(self) -> np.ndarray:
        """The output channel in each accumulator lane, as [group, block, lane]."""
        layer, blocks = self.layer, ceiling_divide(self.layer.outputs, self.block)
        within = np.arange(blocks * self.block).reshape(blocks, -1)
        return np.arange(layer.groups)[:, None, None] * layer.outputs + within

    @property
    def steps(self) -> int:
        return ceiling_divide(self.layer.run_length, self.dot.depth)

    @property
    def pixels(self) -> int:
        """That share one set of weights."""
        return math.prod(self.layer.shape[:3]) // self.batches

    @property
    def weight_bytes(self) -> int:
        """Of one set, in the type that the dot takes."""
        layer = self.layer
        return layer.shape[3] * math.prod(layer.window) * layer.depth * self.dot.weights.itemsize

    def steps_per_load(self, machine: Machine) -> int:
        """How many steps of a pixel's inputs one register holds."""
        return machine.multiplier_bytes // self.dot.step.itemsize or 1

    def registers(self, rows: int, machine: Machine) -> int:
        """Beside the accumulators, the weights and one pixel, unless each weight is used once."""
        operands = (self.vectors if rows > 1 else 1) + 1 + (self.dot not in machine.fused_dots)
        if machine.multiplier_bytes:  # every pixel keeps a register
            loaded = max(self.vectors * self.dot.pixels, machine.load_bytes // machine.vector_bytes)
            operands = loaded + rows + 2 * (machine.is_in_order or self.dot.pixels > 1)
        if (
            self.dot == LONG_DOT
        ):  # two steps of weights, a pixel's two pairs, and products under way
            operands = round_up(self.vectors, 2) + 2 + (6 if machine.is_in_order else 2)
        if self.steps_per_byte > 1 and rows > 1:
            operands += self.vectors + 1  # the bytes wait for their second step, beside a mask
        # Beside 16-bit sums, the totals wait in memory.
        has_totals = self.layer.is_scaled and not self.is_summed_narrow(machine)
        return rows * self.vectors * (1 + has_totals) + operands

    def is_summed_narrow(self, machine: Machine) -> bool:
        return self.dot == BYTE_DOT and machine.has_saturating_dot

    def steps_per_trip(self, rows: int, machine: Machine) -> int:
        """Where products multiply by lanes: a pixel holds as many whole registers as have room."""
        held = self.steps_per_load(machine)
        if self.dot == LONG_DOT:
            return held // 2  # each takes three instructions for two steps, and holds nothing
        spare = 0 if machine.is_in_order else machine.registers - self.registers(rows, machine)

        def fits(count: int) -> bool:
            # A loop loads into neighbouring registers, which LLVM only finds with one to spare.
            trips, rest = divmod(self.steps, count)
            has_room = (count // held - 1) * rows + (trips > 1) <= spare
            is_short = rows * self.vectors * (count + rest) <= LONGEST_TRIP
            return has_room and is_short and trips > 0 and rest < held

        return max(filter(fits, range(held, MOST_HELD_REGISTERS * held + 1, held)), default=held)


@dataclass(frozen=True)
class Sweep:
    """How tiles cover the pixels: `rows` at a time, along lines of `line` pixels."""

    rows: int
    line: int
    lines: int
    tiles: int  # in all the lines
    cycles: float


def product_tiles(layer: Layer, dot: Dot, batches: int, machine: Machine) -> list[ProductTile]:
    """One of each width that is worth considering."""
    pairs, has_pairs = in_pairs(dot), math.prod(layer.shape[:3]) > batches
    if pairs in machine.fused_dots and has_pairs and layer.run_length % pairs.depth == 0:
        dot = pairs
    lanes = machine.lanes
    while lanes > machine.segment_bytes // 4 and lanes >= 2 * layer.outputs:
        lanes //= 2
    most = min(ceiling_divide(layer.outputs, lanes), 8 // dot.pixels // (1 + layer.is_scaled))
    return [ProductTile(layer, dot, lanes, vectors, batches) for vectors in range(1, most + 1)]


@lru_cache(REMEMBERED_CHOICES)
def choose_product_tile(layer: Layer, dot: Dot, batches: int, machine: Machine) -> ProductTile:
    tiles = product_tiles(layer, dot, batches, machine)
    return min(tiles, key=lambda tile: choose_sweep(tile, layer.is_pointwise, machine).cycles)


@lru_cache(REMEMBERED_CHOICES)
def choose_sweep(tile: ProductTile, evenly_spaced: bool, machine: Machine, only: int = 0) -> Sweep:
    """Along image rows, or through all pixels, which wastes less but may cost addressing.

    `only` asks for lines of that many pixels.
    """
    layer, costs, is_fused = tile.layer, machine.costs, tile.dot in machine.fused_dots
    steps = layer.window[0] * layer.runs * tile.steps
    whole, rest = divmod(ceiling_divide(layer.outputs, tile.lanes), tile.vectors)
    latency = costs.product_latency if is_fused or tile.dot == FLOAT_DOT else 1

    together, held = tile.dot.pixels, tile.steps_per_load(machine)
    is_streamed = tile.weight_bytes > machine.first_level_bytes and tile.pixels > FEW_PIXELS

    @cache
    def block_cycles(rows: int, vectors: int) -> float:
        products = rows * vectors / costs.products_per_cycle
        loads = (rows / held + vectors * together) / costs.loads_per_cycle
        waiting = is_streamed * vectors * costs.second_level_load
        # Whichever is not the bottleneck still takes slots in the front end.
        step = max(products, loads, waiting, latency) + 0.15 * min(products, loads) + 0.25
        if machine.multiplier_bytes:
            step = _lane_step_cycles(tile, rows, vectors, machine)
        stores = vectors // 4 + (vectors % 4).bit_count()
        epilogue = rows * (vectors * costs.epilogue + stores * costs.store)
        return steps * step + epilogue + costs.tile_overhead

    def fits(rows: int) -> bool:
        return tile.registers(rows, machine) <= machine.registers

    pixels, sweeps = tile.pixels, []
    heights = [*takewhile(fits, range(together, MOST_ROWS + 1, together))]
    for line in [only] if only else dict.fromkeys([pixels, layer.shape[2]]):
        is_scattered = line != layer.shape[2] and not evenly_spaced
        for rows in heights:
            if rows > line or (is_scattered and rows > ADDRESS_REGISTERS):
                break
            cycles = whole * block_cycles(rows, tile.vectors) + is_scattered * rows * costs.address
            cycles += block_cycles(rows, rest) if rest else 0
            if machine.multiplier_bytes and is_scattered:  # each run moves every pixel's pointer
                runs = (whole + bool(rest)) * layer.window[0] * layer.runs
                cycles += runs * rows / costs.products_per_cycle
            count = pixels // line * ceiling_divide(line, rows)
            sweeps.append(Sweep(rows, line, pixels // line, count, count * cycles))
    return min(sweeps, key=lambda sweep: sweep.cycles)


def _lane_step_cycles(tile: ProductTile, rows: int, vectors: int, machine: Machine) -> float:
    """Where products multiply by lanes, every other instruction counts as one of them."""
    costs, unrolled = machine.costs, min(tile.steps_per_trip(rows, machine), tile.steps)
    products, weights = float(rows * vectors), float(vectors * tile.dot.pixels)
    inputs, fetches = rows / tile.steps_per_load(machine), rows / unrolled
    if tile.dot == LONG_DOT:  # a register holds the weights of two vectors
        products, weights = 1.5 * rows * round_up(vectors, 2), vectors / 2
        inputs = fetches = rows / 2
    loads = weights * machine.vector_bytes / machine.load_bytes
    fetches += loads if loads <= 0.5 else math.ceil(loads)
    reading = (inputs + weights) / costs.loads_per_cycle
    busiest = max(products / costs.products_per_cycle, reading, costs.product_latency)
    # Loads do not all hit the first level, so of two tiles the one that reads less is safer.
    return busiest + 0.15 * reading + (fetches + 3 / unrolled) / costs.products_per_cycle


@lru_cache(REMEMBERED_CHOICES)
def choose_pixels_in_lanes(layer: Layer, dot: Dot, machine: Machine) -> int:
    """How many neighbours a layer with few outputs should compute as one pixel's channels."""
    images, rows, width, outputs = layer.shape
    (height, taps), (down, across) = layer.window, layer.strides
    if outputs >= 2 * machine.lanes or layer.groups > 1 or layer.dilations[1] > 1:
        return 1

    def cycles(pixels: int) -> float:
        wide = replace(
            layer,
            shape=(images, rows, ceiling_divide(width, pixels), outputs * pixels),
            window=(height, taps + (pixels - 1) * across),
            strides=(down, across * pixels),
        )
        # A wide pixel's epilogue is a pass of its own, so it has to win clearly.
        penalty = 1.15 if pixels > 1 else 1
        return layer_cycles(choose_product_tile(wide, dot, 1, machine), machine) * penalty

    useful = [n for n in (1, 2, 4, 8, 16, 32) if n == 1 or n * outputs <= 4 * machine.lanes]
    return min((n for n in useful if n <= width), key=cycles)


def layer_cycles(tile: ProductTile, machine: Machine) -> float:
    """With the wait for weights that are too many to stay in the core's cache."""
    excess = max(tile.batches * tile.weight_bytes - machine.cache_bytes, 0)
    waiting = excess / machine.costs.bytes_per_cycle
    return choose_sweep(tile, tile.layer.is_pointwise, machine).cycles + waiting


@dataclass(frozen=True)
class DepthwiseTile:
    """`pixels` neighbours in a row, by one register of `block` input channels.

    A dot instruction sums neighbouring elements, so the registers of several taps are interleaved
    first. Weights are packed [block, tap group, channel in `order`, dot depth].

    Where a pixel's channels fill only part of a register, it holds `fold` pixels end to end.
    """

    layer: Layer
    dot: Dot
    block: int
    pixels: int
    segment_bytes: int
    fold: int
    # What the outermost of its unrolled loops runs over. By "pixels", all weights stay in
    # registers. By "rows" of the window, each input is used up as soon as it is loaded.
    by: Literal["taps", "pixels", "rows"] = "taps"

    @property
    def order(self) -> np.ndarray:
        """The channel in each accumulator lane. Interleaving deals each segment out in turn."""
        segments = np.arange(self.block).reshape(-1, self.dot.depth, self.segment_bytes // 4)
        return segments.swapaxes(0, 1).reshape(-1)

    @property
    def last_start(self) -> int:
        """The last block moves back to fit, so that one piece of code serves for all."""
        return max(self.layer.shape[3] - self.block, 0)

    @property
    def channels(self) -> np.ndarray:
        """The channel in each lane of the whole layer, as [block, lane]."""
        starts = np.arange(0, self.layer.shape[3], self.block).clip(max=self.last_start)
        return starts[:, None] + self.order % (self.block // self.fold)


def tap_groups(window: tuple[int, int], depth: int) -> list[list[Tap]]:
    """The taps that share a dot: columns where possible, as the next pixel can reuse those."""
    height, width = window
    whole = height - height % depth
    groups = [
        [(y, x) for y in range(top, top + depth)]
        for top in range(0, whole, depth)
        for x in range(width)
    ]
    if whole < height:
        columns = depth // (height - whole)
        for left in range(0, width, columns):
            span = range(left, min(left + columns, width))
            groups.append([(y, x) for x in span for y in range(whole, height)])
    return groups


def choose_depthwise_tile(layer: Layer, dot: Dot, machine: Machine) -> DepthwiseTile:
    _, _, width, channels = layer.shape
    block = machine.vector_bytes // dot.inputs.itemsize
    can_fold = layer.strides[1] == 1 and block % channels == 0 and block <= width * channels
    fold = block // channels if can_fold else 1
    while block * dot.inputs.itemsize > machine.segment_bytes and block >= 2 * channels * fold:
        block //= 2
    products = len(tap_groups(layer.window, dot.depth)) * dot.depth
    # Pixels that share no inputs gain little from one tile, and their inputs crowd the registers.
    shares_inputs = fold == layer.strides[1] == 1 or dot.depth == 1
    fitting = machine.registers // (2 if shares_inputs else 4) // dot.depth
    tile = DepthwiseTile(layer, dot, block, fold, machine.segment_bytes, fold)
    if machine.multiplier_bytes and dot.depth > 1:
        # The weights, as many registers of interleaved inputs, and one pixel's totals and scales.
        if 2 * (products + dot.depth) <= machine.registers:
            tile, fitting = replace(tile, by="pixels"), MOST_DEPTHWISE_PIXELS
    elif (
        machine.multiplier_bytes and 2 * block <= channels >= round_up(channels, 2 * block) * 8 / 9
    ):
        # Two registers of channels take one load. Beside the totals are a row's weights and inputs.
        room = machine.registers - 2 * (layer.window[1] + 2)
        if pixels := max(room, 0) // (2 * block // machine.lanes):
            tile, fitting = replace(tile, block=2 * block, by="rows"), pixels
    most = min(MOST_DEPTHWISE_PIXELS, fitting, LONGEST_UNROLLING // products, width // fold)
    # A tile costs about one pixel more than it holds: its weights, and its window's overhang.
    count = min(range(1, max(most, 1) + 1), key=lambda n: ceiling_divide(width, n * fold) * (n + 1))
    return replace(tile, pixels=count * fold)
