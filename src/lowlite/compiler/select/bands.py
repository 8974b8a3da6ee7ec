"""Convolutions and matrix products for microcontrollers.

They differ from the tiled ones in three ways. Lanes run along the depth, since there are too few
registers for a wide tile. Weights keep their own type. And padding is never stored: a layer reads
a band, which holds only the padded rows under one row of its windows.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from lowlite import ir
from lowlite.compiler.passes.simplify import array_of
from lowlite.compiler.select import gaps, windows
from lowlite.compiler.select.primitives import TILED
from lowlite.compiler.select.tiles import Layer
from lowlite.ir import Node, Type, Value, ceiling_divide, dilated, round_up
from lowlite.ir.primitives import primitive
from lowlite.machines.description import Dot
from lowlite.machines.microcontrollers import DSP_BYTES, DSP_WORDS, Microcontroller

# Widened inputs take two registers, and so do a channel's weights. With two pointers and a counter,
# that leaves seven of Thumb's fourteen.
MOST_WIDENED_PIXELS = 6
LONGEST_DEPTHWISE_ROW = 32  # taps, all of which the kernel unrolls
WORKSPACE_ALIGNMENT = 16


@dataclass(frozen=True)
class BandTile:
    """The sums of `pixels` neighbours by `block` channels, which stay in registers."""

    layer: Layer
    image: tuple[int, int, int]  # the input's height, width and channels
    corner: tuple[int, int]  # the padding above and to the left
    zero: int  # what the padding holds
    dot: Dot
    pixels: int
    block: int
    has_band: bool
    gathers: bool = False  # whether a tile's windows are first copied end to end, as in im2col
    pads_runs: bool = False  # whether zero weights fill the last step of a run

    @property
    def channels(self) -> np.ndarray:
        return np.arange(self.layer.shape[3])

    def span(self, axis: int) -> int:
        return int(dilated(self.layer.window[axis], self.layer.dilations[axis]))

    def reach(self, axis: int) -> int:
        """How many padded rows or columns the windows cover."""
        return (self.layer.shape[1 + axis] - 1) * self.layer.strides[axis] + self.span(axis)

    def is_padded(self, axis: int) -> bool:
        return self.corner[axis] > 0 or self.reach(axis) > self.image[axis]

    @property
    def pixel_bytes(self) -> int:
        return self.image[2] * self.dot.inputs.itemsize

    @property
    def row_bytes(self) -> int:
        """Of the band, or of the input where there is none."""
        return (self.reach(1) if self.has_band else self.image[1]) * self.pixel_bytes

    @property
    def runs(self) -> tuple[int, int, int]:
        """A window as contiguous runs: their rows, their columns, and each one's length."""
        (height, width), depth = self.layer.window, self.layer.depth
        if self.layer.dilations[1] == 1:
            return height, 1, width * depth
        return height, width, depth

    @property
    def widens(self) -> bool:
        """Whether gathering turns bytes into the pairs of int16 that `smlad` takes."""
        return self.gathers and self.dot == DSP_BYTES

    @property
    def gathered_depth(self) -> int:
        rows, columns, length = self.runs
        return rows * columns * int(round_up(length, self.dot.depth) if self.widens else length)

    @property
    def gathered_pixel_bytes(self) -> int:
        """With room for the last copy, which moves a whole step."""
        if self.widens:
            return 2 * self.gathered_depth
        return (self.gathered_depth + self.dot.depth) * self.dot.inputs.itemsize

    @property
    def band_bytes(self) -> int:
        return int(round_up(self.has_band * self.span(0) * self.row_bytes, WORKSPACE_ALIGNMENT))

    @property
    def workspace_bytes(self) -> int:
        """The band, and then the gathered windows."""
        return self.band_bytes + self.gathers * self.pixels * self.gathered_pixel_bytes

    def lead(self, itemsize: int) -> int:
        """How many bytes before the input the results must start, to spare what is unread."""
        (images, rows, columns, outputs), (height, width, _) = self.layer.shape, self.image
        row, column = np.ix_(range(rows), range(0, columns, self.pixels))  # of each tile
        down, across = self.layer.strides
        if self.has_band:
            unread = np.clip(row * down + self.span(0) - self.corner[0], 0, height) * width
        else:
            unread = row * down * width + column * across
        written = (row * columns + np.minimum(column + self.pixels, columns)) * outputs * itemsize
        growth = written.max() - height * width * self.pixel_bytes  # from one image to the next
        ahead = (written - unread * self.pixel_bytes).max() + (images - 1) * max(growth, 0)
        return max(int(ahead), 0)


@primitive(TILED)
def banded_product(x: Value, weights: Value, *bias: Value, tile: BandTile) -> Type:
    """A two-dimensional convolution of `x` padded with `tile.zero`, on packed weights."""
    return Type(tile.dot.total, tile.layer.shape)


@primitive(TILED)
def banded_depthwise(x: Value, weights: Value, *bias: Value, tile: BandTile) -> Type:
    """Like `banded_product`, with one channel to a group."""
    return Type(tile.dot.total, tile.layer.shape)


BANDED = ("banded_product", "banded_depthwise")


def in_bands(node: Node, machine: Microcontroller) -> Value:
    """A two-dimensional convolution or a contraction. Rare kinds become plain reductions."""
    x, weights = node.operands[0], _centred(node)
    is_usual = node["dtype"] == np.float32 or (node["dtype"] == np.int32 and x.dtype.itemsize <= 2)
    if node.primitive == "contract":
        if weights is None or not is_usual or math.prod(weights.shape[:-2]) > 1:
            return windows.contraction_as_reduction(node)
        outputs, depth = weights.shape[-2:]
        layer = Layer((1, 1, x.size // depth, outputs), (1, 1), (1, 1), (1, 1), 1, depth)
        corner = 0, 0
    else:
        if weights is None or not is_usual:
            return windows.convolution_as_reduction(node)
        _, height, width, depth = weights.shape
        geometry = node["strides"], node["dilations"], node["groups"]
        layer = Layer(node.result.shape, (height, width), *geometry, depth)
        if layer.groups > 1 and (not layer.is_depthwise or width > LONGEST_DEPTHWISE_ROW):
            return windows.convolution_as_reduction(node)
        x, corner = _without_padding(node)
    is_unpadded = x.size == layer.depth * math.prod(layer.shape[:3])
    if layer.is_pointwise and is_unpadded:
        layer = replace(layer, shape=(1, 1, x.size // layer.depth, layer.outputs))
        x = ir.reshape(x, (*layer.shape[:3], layer.depth))

    zero, filters = node["zero_points"][0], weights.reshape(layer.shape[3], -1)
    tile = _choose_tile(layer, x, corner, zero, filters.dtype, node["dtype"], machine)
    if layer.groups > 1:
        total = banded_depthwise(x, ir.constant(_in_blocks(filters, tile.block, 1)), tile=tile)
    else:
        total = banded_product(x, ir.constant(_packed(filters, tile)), tile=tile)
    total = ir.reshape(total, node.result.shape)
    # sum((x - z) * w) = sum(x * w) - z * sum(w), and the second term joins the bias.
    return total + (-zero * filters.sum(axis=1, dtype=np.int64)).astype(np.int32) if zero else total


def _centred(node: Node) -> np.ndarray | None:
    """Constant weights less their zero point, in the narrowest type that holds them."""
    weights = node.operands[1]
    if gaps.has_gaps(weights) or (array := ir.constant_value(weights)) is None:
        return None
    if not ir.is_integer(array.dtype):
        return array
    wide = array.astype(np.int64) - node["zero_points"][1]
    fitting = (x for x in (np.int8, np.int16, np.int32) if (wide.astype(x) == wide).all())
    return wide.astype(next(fitting, np.int32))


def _without_padding(node: Node) -> tuple[Value, tuple[int, int]]:
    """The input beneath any PAD of its zero point, and all the padding above and to the left."""
    x, ((top, _), (left, _)) = node.operands[0], node["padding"]
    if max(node["input_dilations"], default=1) > 1:
        return windows.padded_input(node), (0, 0)
    if x.node.primitive == "pad" and max(x.node["dilations"]) == 1:
        images, rows, columns, channels = x.node["padding"]
        if images == channels == (0, 0) and array_of(x.node.operands[1]) == node["zero_points"][0]:
            return x.node.operands[0], (top + rows[0], left + columns[0])
    return x, (top, left)


def _choose_tile(
    layer: Layer,
    x: Value,
    corner: tuple[int, int],
    zero: int,
    weights: np.dtype,
    total: np.dtype,
    machine: Microcontroller,
) -> BandTile:
    plain, width = Dot(x.dtype, weights, total, 1), layer.shape[2]
    tile = BandTile(layer, x.shape[1:], corner, zero, plain, 1, machine.lanes, has_band=True)
    is_padded = tile.is_padded(0) or tile.is_padded(1)
    if layer.groups > 1:
        return replace(
            tile, pixels=_even_share(width, machine.depthwise_pixels), has_band=is_padded
        )

    dot = next((dot for dot in machine.fused_dots if replace(dot, depth=1) == plain), plain)
    pads_runs = dot.total.kind == "i" and not machine.has_predicates
    tile = replace(tile, dot=dot, has_band=is_padded, pads_runs=pads_runs)
    if dot == DSP_BYTES and width > 1 and not machine.is_frugal:
        return replace(tile, pixels=_even_share(width, MOST_WIDENED_PIXELS), gathers=True)
    if dot == DSP_WORDS and width > 1:
        return replace(tile, pixels=_even_share(width, 4))
    pixels, block = machine.tile
    if width == 1 or dot == DSP_BYTES:
        pixels, block = 1, 4
    rows, columns, length = tile.runs
    steps = rows * columns * ceiling_divide(length, dot.depth)
    gathers = machine.lanes > 1 and ceiling_divide(tile.gathered_depth, dot.depth) < steps
    return replace(tile, pixels=_even_share(width, pixels), block=block, gathers=gathers)


def _even_share(count: int, most: int) -> int:
    """A tile size that divides the count, if one is nearly as large: a remainder doubles code."""
    sizes = range(min(count, most), most // 2, -1)
    return next((size for size in sizes if count % size == 0), min(count, most))


def _packed(filters: np.ndarray, tile: BandTile) -> np.ndarray:
    """In the order that the kernel reads them: [block, run, step, channel, element of the step]."""
    length = tile.gathered_depth if tile.gathers and not tile.widens else tile.runs[2]
    runs = filters.reshape(len(filters), -1, length)
    if tile.pads_runs:
        runs = np.pad(runs, [(0, 0), (0, 0), (0, -length % tile.dot.depth)])
    if tile.dot == DSP_WORDS:  # `sxtb16` pairs the first byte with the third
        runs = runs.reshape(len(runs), -1, 2, 2).swapaxes(2, 3).reshape(runs.shape)
    return _in_blocks(runs, tile.block, tile.dot.depth)


def _in_blocks(runs: np.ndarray, block: int, step: int) -> np.ndarray:
    """A last block or a last step may be short."""
    runs = runs.reshape(len(runs), -1, runs.shape[-1])
    channel, run, element = np.indices(runs.shape).reshape(3, -1)
    return runs.ravel()[np.lexsort((element, channel, element // step, run, channel // block))]
