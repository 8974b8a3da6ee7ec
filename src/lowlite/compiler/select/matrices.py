"""How a contraction's weights are packed.

A large constant matrix has one layout whatever the number of rows. So every batch size, and both
the prefill and the decoding of a language model, read the same packed copy.
"""

import math
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from lowlite import ir
from lowlite.compiler.passes.simplify import is_folded
from lowlite.compiler.select.formats import centred_weights, fits_nibbles, in_nibbles
from lowlite.compiler.select.tiles import (
    FEW_PIXELS,
    REMEMBERED_CHOICES,
    Layer,
    ProductTile,
    choose_product_tile,
    choose_sweep,
    product_tiles,
)
from lowlite.ir import Node, Value
from lowlite.machines.description import BYTE_DOT, WORD_DOT, Dot, Machine

MANY_ROWS = 240  # stands for any large count: most heights of a tile divide it


def is_shared(weights: Value, machine: Machine) -> bool:
    """A smaller matrix stays in the cache, where a layout that suits the rows is worth a copy."""
    return weights.node.is_constant and weights.size > machine.first_level_bytes


def choose_layout(
    node: Node, layer: Layer, dot: Dot, machine: Machine
) -> tuple[ProductTile, Value]:
    """The tile for a contraction as this layer, and its weights in the type that is packed."""
    batches, _, rows, _ = layer.shape
    if not is_shared(node.operands[1], machine):
        weights = centred_weights(node, dot, stays_narrow=rows <= FEW_PIXELS)
        return choose_product_tile(layer, dot, batches, machine), weights
    weights = centred_weights(node, dot, stays_narrow=True)
    return _shared_tile(layer, dot, weights.dtype, fits_nibbles(node), machine), weights


@lru_cache(REMEMBERED_CHOICES)
def _shared_tile(
    layer: Layer, dot: Dot, stored: np.dtype, are_nibbles: bool, machine: Machine
) -> ProductTile:
    """A strip is as wide as the best tile for many rows. With fewer, a tile takes several."""
    batches, _, rows, _ = layer.shape
    cycles = partial(_cycles, stored=stored, machine=machine)
    tiles = product_tiles(_with_rows(layer, MANY_ROWS), dot, batches, machine)
    tiles = [*map(in_nibbles, tiles)] if are_nibbles else tiles
    strip = min(tiles[1:] or tiles, key=cycles)  # one register would need a load for each product
    layer = _with_rows(layer, max(rows, strip.dot.pixels))
    wider = enumerate(tiles[strip.vectors - 1 :: strip.vectors], start=1)
    return min((replace(tile, layer=layer, strips=n) for n, tile in wider), key=cycles)


def _with_rows(layer: Layer, rows: int) -> Layer:
    return replace(layer, shape=ir.with_entry(layer.shape, 2, rows))


def _cycles(tile: ProductTile, stored: np.dtype, machine: Machine) -> float:
    """With what each tile spends on a register of weights, which favours the taller tiles."""
    sweep, layer = choose_sweep(tile, True, machine), tile.layer
    registers = ir.ceiling_divide(layer.outputs, tile.lanes) * layer.window[0] * tile.steps
    # It widens bytes, and shifts or masks nibbles. Beside two-step products, these count half.
    unpacking = (stored != tile.dot.weights) + (tile.steps_per_byte > 1)
    each = unpacking / (1 if tile.dot in machine.fused_dots else 2)
    products = sweep.tiles * registers * tile.dot.pixels * each
    return sweep.cycles + products / machine.costs.products_per_cycle


def with_whole_squares(x: Value, tile: ProductTile) -> Value:
    """A matrix dot takes two rows in the time that another takes one, so a lone row goes twice."""
    return ir.broadcast(x, ir.with_entry(x.shape, x.rank - 2, tile.layer.shape[2]))


def with_batch_as_rows(node: Node) -> Value | None:
    """Where constant weights broadcast along some batch axes only, rather than copy them."""
    (x, y), (*batch, rows, outputs) = node.operands, node.result.shape
    own = (1,) * (len(batch) + 2 - y.rank) + y.shape[:-2]
    if not y.node.is_constant or math.prod(own) in (1, math.prod(batch)):
        return None
    order = sorted(range(len(batch)), key=lambda axis: own[axis] == 1)
    order += [len(batch), len(batch) + 1]
    x = ir.transpose(ir.broadcast(x, (*batch, rows, x.shape[-1])), order)
    tall = [ir.reshape(z, (math.prod(own), -1, z.shape[-1])) for z in (x, y)]
    total = ir.reshape(node.replace(tall).result, (*x.shape[:-1], outputs))
    return ir.transpose(total, [order.index(axis) for axis in range(len(order))])


def with_even_steps(node: Node, machine: Machine) -> Value | None:
    """Two steps of a dot share each byte of nibbles, so zero weights fill up an odd one."""
    (x, y), (zero, weight_zero) = node.operands, node["zero_points"]
    widest = BYTE_DOT if machine.has_saturating_dot else WORD_DOT
    excess = -y.shape[-1] % (2 * max(dot.depth for dot in (widest, *machine.fused_dots)))
    if not (excess and is_folded(y) and is_shared(y, machine) and fits_nibbles(node)):
        return None
    padding = [*[(0, 0)] * max(x.rank, y.rank), (0, excess)]
    padded = ir.pad(y, padding[-y.rank :], weight_zero)
    weights = ir.recipe_for(padded) or np.asarray(ir.constant_value(padded))
    longer = ir.pad(x, padding[-x.rank :], zero), ir.narrow_constant(weights, y.type.bits)
    return node.replace(longer).result
