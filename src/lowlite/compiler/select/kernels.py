"""Choosing a kernel for each convolution and contraction."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from lowlite import ir
from lowlite.compiler.passes.encoding import encode, encoded_zero
from lowlite.compiler.select import gaps, matrices, windows, winograd
from lowlite.compiler.select.bands import in_bands
from lowlite.compiler.select.blockwise import tile_scaled_contraction
from lowlite.compiler.select.formats import (
    centred_weights,
    choose_dot,
    fits_nibbles,
    in_nibbles,
    with_input_sums,
)
from lowlite.compiler.select.ordering import argsort_kernel
from lowlite.compiler.select.packing import pack_depthwise, pack_product
from lowlite.compiler.select.primitives import tiled_depthwise, tiled_product
from lowlite.compiler.select.segments import in_segments
from lowlite.compiler.select.tiles import (
    FEW_PIXELS,
    Layer,
    choose_depthwise_tile,
    choose_pixels_in_lanes,
    choose_product_tile,
)
from lowlite.ir import Node, Program, Value, expansions
from lowlite.machines.description import BYTE_DOT, FLOAT_DOT, LONG_DOT, WIDENING_DOT, Dot, Machine
from lowlite.machines.microcontrollers import Microcontroller

LARGEST_DEPTHWISE_WINDOW = 128  # taps, all of which the kernel unrolls
MOST_PHASES = 1024  # of a transposed convolution, each of which has a copy of the weights
MOST_PLANES = 64  # of a three-dimensional window, each of which is a kernel
ROWS_TO_REPAY_PACKING = 8  # of weights that arrive at run time


def select_kernels(program: Program, machine: Machine) -> Program:
    """Afterwards no convolution, contraction, `argsort` or `reduce_window` is left."""

    def selected(node: Node) -> Value | None:
        if node.primitive == "scaled_contract":
            tiled = tile_scaled_contraction(node, machine)
            return tiled or _selected_in(expansions.scaled_contract(node), node, selected)
        if node.primitive not in ("convolution", "contract"):
            return _without_tile(node)
        if simpler := _simpler(node, machine) or with_input_sums(node, machine):
            return _selected_in(simpler, node, selected)
        dot = choose_dot(node, machine)
        if node.primitive == "contract":
            return _contraction(node, dot, machine)
        return _convolution(node, dot, machine)

    return ir.rewrite(program, selected)


def select_banded_kernels(program: Program, machine: Machine) -> Program:
    """The same for a microcontroller, whose products are in `bands`."""
    assert isinstance(machine, Microcontroller)

    def selected(node: Node) -> Value | None:
        if node.primitive == "scaled_contract":
            return _selected_in(expansions.scaled_contract(node), node, selected)
        if node.primitive not in ("convolution", "contract"):
            return _without_tile(node)
        simpler = _simpler(node, machine)
        return _selected_in(simpler, node, selected) if simpler else in_bands(node, machine)

    return ir.rewrite(program, selected)


def _selected_in(replacement: Value, node: Node, selected: Callable[[Node], Value | None]) -> Value:
    """A replacement for the node, whose own new nodes have been through selection."""
    return ir.rebuild([replacement], {x: x for x in node.operands}, selected)[0]


def _without_tile(node: Node) -> Value | None:
    if node.primitive == "argsort":
        return argsort_kernel(node)
    return windows.pool_as_reduction(node) if node.primitive == "reduce_window" else None


def _simpler(node: Node, machine: Machine) -> Value | None:
    """The same product in terms of ones that are closer to what the tuned kernels take."""
    (x, weights), dtype = node.operands, node["dtype"]
    if ir.is_float(dtype) and dtype.itemsize == 2:
        wide = [ir.convert(operand, np.float32) for operand in node.operands]
        return ir.convert(node.replace(wide, dtype=FLOAT_DOT.total).result, dtype)
    if dtype == np.int64 and max(x.dtype.itemsize, weights.dtype.itemsize) <= 2:
        return windows.in_32_bits(node)
    if node.primitive == "contract":
        return matrices.with_batch_as_rows(node) or matrices.with_even_steps(node, machine)
    if x.rank > 4 and weights.shape[1] > MOST_PLANES:
        return windows.convolution_as_reduction(node)
    if x.rank != 4:
        return windows.as_two_dimensional(node)
    is_plain = node["strides"] == node["dilations"] == (1, 1) and node["groups"] == 1
    if is_plain and 1 < math.prod(node["input_dilations"]) <= MOST_PHASES:
        return windows.transposed_by_phases(node)
    if weights.shape[-1] == 1 and 1 < node["groups"] < weights.shape[0]:
        return windows.without_depth_multiplier(node)
    return None


def _corrected(total: Value, node: Node, dot: Dot, weights: Value, axes: Sequence[int]) -> Value:
    """sum((x - z) * w) = sum(x * w) - z * sum(w), where z is the input's zero as it is stored."""
    zero = encoded_zero(node.operands[0].dtype, node["zero_points"][0], dot)
    if not zero:
        return total
    sums = ir.integer_sum(weights, axes) * -zero
    return total + (ir.expand_dims(sums, -2) if sums.rank > 1 else sums)


def _layer_of(node: Node) -> Layer:
    _, height, width, depth = node.operands[1].shape
    geometry = node["strides"], node["dilations"], node["groups"]
    has_gaps = gaps.has_gaps(node.operands[1])
    return Layer(node.result.shape, (height, width), *geometry, depth, has_gaps=has_gaps)


def _convolution(node: Node, dot: Dot | None, machine: Machine) -> Value:
    layer = _layer_of(node)
    if dot is None or (layer.is_depthwise and math.prod(layer.window) > LARGEST_DEPTHWISE_WINDOW):
        return windows.convolution_as_reduction(node)
    if (pixels := choose_pixels_in_lanes(layer, dot, machine)) > 1:
        wide = _tiled(windows.with_pixels_as_channels(node, pixels), dot, machine)
        images, height, width, outputs = layer.shape
        return ir.slice_axis(ir.reshape(wide, (images, height, -1, outputs)), 2, 0, width)
    return _tiled(node, dot, machine)


def _tiled(node: Node, dot: Dot, machine: Machine) -> Value:
    layer = _layer_of(node)
    node = node.replace([node.operands[0], gaps.unmarked(node.operands[1])])
    if dot == LONG_DOT and layer.window == (3, 3):
        words = centred_weights(node, WIDENING_DOT, stays_narrow=False)
        if winograd.choose_patch(node, layer, WIDENING_DOT, words, machine, rival=dot):
            dot = WIDENING_DOT
    padded = windows.padded_input(node)
    x = encode(padded, node["zero_points"][0], dot)
    has_few_pixels = math.prod(layer.shape[:3]) <= FEW_PIXELS
    weights = centred_weights(node, dot, stays_narrow=has_few_pixels)
    if side := winograd.choose_patch(node, layer, dot, weights, machine):
        total = winograd.winograd(x, weights, layer, dot, side, machine)
    elif layer.is_depthwise:
        column = choose_depthwise_tile(layer, dot, machine)
        packed = pack_depthwise(ir.convert(weights, dot.weights), column)
        total = tiled_depthwise(_staggered(x, machine), packed, tile=column)
    elif segmented := in_segments(node, weights, layer, machine):
        (narrow, packed), dot = segmented, BYTE_DOT
        total = tiled_product(encode(padded, node["zero_points"][0], dot), packed, tile=narrow)
    else:
        tile = choose_product_tile(layer, dot, 1, machine)
        if has_few_pixels and weights.size > machine.first_level_bytes and fits_nibbles(node):
            tile = in_nibbles(tile)
        total = tiled_product(x, pack_product(weights, tile), tile=tile)
    return _corrected(total, node, dot, weights, [1, 2, 3])


def _staggered(x: Value, machine: Machine) -> Value:
    """With a spare cache line to each pixel, where all of a tile's would meet in a set or two."""
    if x.shape[3] * x.dtype.itemsize % (machine.cache_way_bytes // 2):
        return x
    return windows.extended(x, (0, 0, 0, machine.cache_line // x.dtype.itemsize))


def _contraction(node: Node, dot: Dot | None, machine: Machine) -> Value:
    """A one-by-one convolution, in which the rows are pixels and a batch has its own weights."""
    x, y = node.operands
    *batch, rows, outputs = node.result.shape
    depth = y.shape[-1]
    batches = 1 if math.prod(y.shape[:-2]) == 1 else math.prod(batch)
    pixels = math.prod(batch) * rows // batches
    # Lanes along the depth need no packing, and waste nothing when the outputs are few.
    few_rows = 2 if _is_transposed(x) or _is_transposed(y) else ROWS_TO_REPAY_PACKING - 1
    is_thin = outputs <= 2 or (pixels <= few_rows and not y.node.is_constant)
    if dot is None or (is_thin and depth >= 4 * machine.lanes):
        return windows.contraction_as_reduction(node)
    layer = Layer((batches, 1, pixels, outputs), (1, 1), (1, 1), (1, 1), 1, depth)
    x = ir.reshape(ir.broadcast(x, (*batch, rows, depth)), (batches, 1, pixels, depth))
    tile, weights = matrices.choose_layout(node, layer, dot, machine)
    each = ir.broadcast(weights, (*batch, outputs, depth)) if batches > 1 else weights
    x = encode(matrices.with_whole_squares(x, tile), node["zero_points"][0], dot)
    total = ir.slice_axis(tiled_product(x, pack_product(each, tile), tile=tile), 2, 0, pixels)
    return _corrected(ir.reshape(total, node.result.shape), node, dot, weights, [-1])


def _is_transposed(x: Value) -> bool:
    """Then its depth may be strided, and each row of the other operand would gather it again."""
    while x.node.primitive in ("reshape", "neutral_tail"):
        x = x.node.operands[0]
    return x.node.primitive == "transpose"
