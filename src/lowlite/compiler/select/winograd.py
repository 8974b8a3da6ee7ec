"""Winograd's three-by-three convolution: an m-by-m patch from (m + 2)^2 products, not 9 m^2.

    patch = A^T [ (G weights G^T) * (B^T inputs B) ] A

Summed over channels, the product in the middle is a one-by-one convolution of (m + 2)^2 groups.
B and A hold small integers, and are written out in the kernel. G is scaled here to be integers too,
so 8-bit layers come out exact: their sums wrap modulo 2^32, and the scale is divided out after.

Floats are not exact. In F(4x4) an input cancels out of the outputs that it does not belong to only
up to rounding, so a huge one swamps them. In either size, infinities meet and make NaNs. The
transforms notice such patches, and compute them directly.
"""

import math
from dataclasses import replace

import numpy as np

from lowlite import ir
from lowlite.compiler.passes.batches import SHARED_CACHE_FACTOR
from lowlite.compiler.passes.encoding import encoded_range
from lowlite.compiler.select.packing import pack_product
from lowlite.compiler.select.primitives import (
    MOST_STACK_BYTES,
    WINOGRAD_SCALES,
    fused_winograd,
    tiled_product,
    winograd_inputs,
    winograd_outputs,
)
from lowlite.compiler.select.tiles import (
    Layer,
    ProductTile,
    choose_product_tile,
    choose_sweep,
    layer_cycles,
)
from lowlite.compiler.select.windows import extended
from lowlite.ir import Node, Value
from lowlite.machines.description import FLOAT_DOT, WORD_DOT, Dot, Machine

G = {
    2: np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]),
    4: np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]]),
}
LEAST_CYCLES = 30_000  # a smaller layer saves too little to be worth three kernels
FEWEST_FUSED_PATCHES = 6  # a shorter tile would wait for its weights


def choose_patch(
    node: Node, layer: Layer, dot: Dot, weights: Value, machine: Machine, rival: Dot | None = None
) -> int | None:
    """The side of the patch that is quickest, if any beats the direct convolution.

    That would use the same dot, or else the `rival`.
    """
    is_plain = layer.strides == layer.dilations == (1, 1) and layer.groups == 1
    is_on_bytes = dot.inputs == np.int16 and node.operands[0].dtype.itemsize == 1
    is_eligible = dot == FLOAT_DOT or is_on_bytes
    is_eligible &= machine.has_partial_vectors and not layer.has_gaps
    if layer.window != (3, 3) or not (is_plain and is_eligible and weights.node.is_constant):
        return None

    def cycles(side: int) -> float:
        middle, costs = _middle(layer, side), machine.costs
        registers = ir.ceiling_divide(layer.depth, machine.vector_bytes // dot.inputs.itemsize)
        checks = registers * costs.winograd_check if _is_checked(dot, side) else 0
        registers += ir.ceiling_divide(layer.outputs, machine.lanes)
        products = layer_cycles(choose_product_tile(middle, dot, 1, machine), machine)
        return products + middle.shape[2] * (registers * costs.winograd_transform[side] + checks)

    direct = layer_cycles(choose_product_tile(layer, rival or dot, 1, machine), machine)
    if direct < LEAST_CYCLES:
        return None
    quicker = [side for side in sorted(G, key=cycles) if cycles(side) < 0.9 * direct]
    return next((side for side in quicker if dot == FLOAT_DOT or _fits(node, weights, side)), None)


def _is_checked(dot: Dot, side: int) -> bool:
    """For uneven inputs. Each output of F(2x2) is a sum over its own window alone."""
    return dot == FLOAT_DOT and side > 2


def _middle(layer: Layer, side: int) -> Layer:
    patches = layer.shape[0] * math.prod(ir.ceiling_divide(size, side) for size in layer.shape[1:3])
    points = (side + 2) ** 2
    return Layer(
        (1, 1, patches, points * layer.outputs), (1, 1), (1, 1), (1, 1), points, layer.depth
    )


def _transformed(weights: Value, side: int, dot: Dot) -> Value:
    outputs, _, _, depth = weights.shape
    type = ir.Type(dot.weights, ((side + 2) ** 2, outputs, depth))
    return ir.transformed(weights, _factors, type, side, dot)


def _factors(weights: np.ndarray, side: int, dot: Dot) -> np.ndarray:
    """float32 is exact for 16-bit integers."""
    outputs, _, _, depth = weights.shape
    taps = weights.transpose(1, 2, 0, 3).reshape(9, -1)
    factors = np.kron(G[side], G[side]).astype(np.float32) @ taps.astype(np.float32, copy=False)
    if dot == FLOAT_DOT:
        factors /= WINOGRAD_SCALES[side]
    return factors.astype(dot.weights, copy=False).reshape(-1, outputs, depth)


def _fits(node: Node, weights: Value, side: int) -> bool:
    """The weights must stay 16-bit, and the sum must survive its scale's power of two."""
    low, high = encoded_range(node.operands[0].dtype, node["zero_points"][0], WORD_DOT)
    rows = np.asarray(ir.constant_value(weights), np.int32).reshape(weights.shape[0], -1)
    sizes, scale = abs(rows), WINOGRAD_SCALES[side]
    # Each input is the middle of its range, give or take half of the range.
    largest_sum = (abs((high + low) * rows.sum(1)) + (high - low) * sizes.sum(1)).max() // 2
    largest_factor = int(abs(G[side]).sum(axis=1).max()) ** 2 * int(sizes.max())
    return int(largest_sum) * (scale & -scale) < 2**31 and largest_factor < 2**15


def _gains(weights: Value) -> Value:
    """The square of each input channel's largest weight, relative to the largest of all.

    Channels may be in different units, and their weights then make up for it.
    """
    largest = abs(np.asarray(ir.constant_value(weights))).max(axis=(0, 1, 2))
    with np.errstate(invalid="ignore"):  # a NaN only sends every patch the direct way
        return ir.constant(np.square(largest / largest.max()))


def _in_blocks(weights: Value, machine: Machine) -> Value:
    """[block, row, column, depth, lane]. The last block of outputs moves back to fit."""
    outputs, *window = weights.shape
    lanes = min(outputs, machine.lanes)
    if rest := outputs % lanes:
        parts = (0, outputs - rest), (outputs - lanes, lanes)
        weights = ir.concatenate([ir.slice_axis(weights, 0, *part) for part in parts], 0)
    return ir.move_axis(ir.reshape(weights, (-1, lanes, *window)), 1, -1)


def winograd(
    x: Value, weights: Value, layer: Layer, dot: Dot, side: int, machine: Machine
) -> Value:
    """The convolution of a padded and encoded `x`."""
    excess = [-size % side for size in layer.shape[1:3]]
    x = extended(x, (0, *excess, 0))
    gains = [_gains(weights)] if _is_checked(dot, side) else []
    direct = [x, _in_blocks(weights, machine)] if dot == FLOAT_DOT else []
    middle, transformed = _middle(layer, side), _transformed(weights, side, dot)
    if is_worth_fusing(middle, dot, machine):
        tile, patches = _fused_tile(middle, dot, machine)
        operands = x, pack_product(transformed, tile), *direct[1:], *gains
        return fused_winograd(*operands, tile=tile, patches=patches, side=side, shape=layer.shape)
    tile = choose_product_tile(middle, dot, 1, machine)
    inputs = winograd_inputs(x, *gains, side=side, shape=layer.shape)
    products = tiled_product(inputs, pack_product(transformed, tile), tile=tile)
    return winograd_outputs(products, *direct, side=side, shape=layer.shape)


def _patch_bytes(middle: Layer, dot: Dot) -> int:
    """Of one patch's points, before and after the products."""
    return middle.groups * middle.depth * dot.inputs.itemsize + middle.shape[3] * dot.total.itemsize


def is_worth_fusing(middle: Layer, dot: Dot, machine: Machine) -> bool:
    """Fused, each tile reads all the weights. That pays if they lie nearer than the patches do."""
    own, shared = machine.cache_bytes, SHARED_CACHE_FACTOR * machine.cache_bytes
    weights = middle.shape[3] * middle.depth * dot.weights.itemsize
    patch = _patch_bytes(middle, dot)
    if FEWEST_FUSED_PATCHES * patch > MOST_STACK_BYTES:
        return False
    patches = middle.shape[2] * patch
    return any(weights <= 0.75 * cache and patches > 2 * cache for cache in (own, shared))


def _fused_tile(middle: Layer, dot: Dot, machine: Machine) -> tuple[ProductTile, int]:
    """The quickest of the tiles whose patches fit the stack, and how many it has."""
    most = min(MOST_STACK_BYTES // _patch_bytes(middle, dot), middle.shape[2])
    options = []
    for count in range(min(most, FEWEST_FUSED_PATCHES), min(most, machine.registers // 2) + 1):
        few = replace(middle, shape=ir.with_entry(middle.shape, 2, count))
        sweep = choose_sweep(tile := choose_product_tile(few, dot, 1, machine), True, machine)
        options.append((sweep.cycles / count, replace(tile, layer=middle), sweep.rows))
    return min(options, key=lambda option: option[0])[1:]
