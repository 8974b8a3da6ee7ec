"""Which dot instruction a product uses, and how wide its weights are stored."""

import math
from dataclasses import replace

import numpy as np

from lowlite import ir
from lowlite.compiler.select.tiles import ProductTile
from lowlite.ir import Node, Value
from lowlite.machines.description import (
    BYTE_DOT,
    FLOAT_DOT,
    LONG_DOT,
    SIGNED_BYTE_DOT,
    WIDENING_DOT,
    WORD_DOT,
    Dot,
    Machine,
)


def choose_dot(node: Node, machine: Machine) -> Dot | None:
    x = node.operands[0]
    if node["dtype"] == np.float32:
        return FLOAT_DOT if FLOAT_DOT.total in machine.vector_types else None
    if node["dtype"] != np.int32 or not np.can_cast(x.dtype, np.int16):
        return None
    if (byte_dot := _byte_dot(x, machine)) and _weights_fit(node, np.int8):
        return byte_dot
    if machine.has_saturating_dot and node.primitive == "contract" and fits_nibbles(node):
        return BYTE_DOT  # see `segments`
    if _takes_long_dot(node, machine, node["zero_points"][1]):
        return LONG_DOT
    word_dot = WIDENING_DOT if WIDENING_DOT in machine.fused_dots else WORD_DOT
    return word_dot if _weights_fit(node, np.int16) else None


def _byte_dot(x: Value, machine: Machine) -> Dot | None:
    dots = [dot for dot in (BYTE_DOT, SIGNED_BYTE_DOT) if dot in machine.fused_dots]
    is_byte = x.dtype.itemsize == 1
    return max(dots, key=lambda dot: dot.inputs == x.dtype) if dots and is_byte else None


def _takes_long_dot(node: Node, machine: Machine, zero_point: int) -> bool:
    """With this zero point taken off the weights. A depthwise layer has no neighbours to pair."""
    x, weights = node.operands
    is_depthwise = node.attributes.get("groups", 1) > 1 and weights.shape[-1] == 1
    if not machine.needs_long_dot or x.dtype.itemsize > 1 or is_depthwise or fits_nibbles(node):
        return False
    if (array := ir.constant_value(weights)) is None:
        return False
    low, high = int(array.min()) - zero_point, int(array.max()) - zero_point
    if low != -128 or high > 127:
        return low > -128 and high <= 127
    places = np.flatnonzero(array == array.min())
    return not np.isin(places + LONG_DOT.depth, places).any()  # a step apart, and so perhaps summed


def _weights_fit(node: Node, dtype: type[np.integer]) -> bool:
    """Whether `dtype` holds the weights once their zero point is taken off."""
    weights, zero_point = node.operands[1], node["zero_points"][1]
    low, high = weights.type.limits
    if zero_point and (array := ir.constant_value(weights)) is not None:
        low, high = int(array.min()), int(array.max())
    return np.iinfo(dtype).min <= low - zero_point and high - zero_point <= np.iinfo(dtype).max


def with_input_sums(node: Node, machine: Machine) -> Value | None:
    """Keep the byte product for weights whose zero point z would make them nine bits wide.

    With m the middle of their type, sum(x * (w - z)) = sum(x * (w - m)) + (m - z) * sum(x).
    The last sum costs as much as one more register of outputs, so it takes a few to repay it.
    """
    (x, weights), (input_zero, zero) = node.operands, node["zero_points"]
    is_eligible = node["dtype"] == np.int32 and weights.dtype.itemsize == 1
    is_wide = node.attributes.get("groups", 1) == 1 and node.result.shape[-1] > 2 * machine.lanes
    if not (is_eligible and is_wide) or _weights_fit(node, np.int8):
        return None
    middle = np.iinfo(weights.dtype).min + 128
    # The long dot gains less, and Winograd's products on words beat it.
    repays_long_dot = node.result.shape[-1] >= 8 * machine.lanes and weights.shape[1:3] != (3, 3)
    if not (_byte_dot(x, machine) or (repays_long_dot and _takes_long_dot(node, machine, middle))):
        return None
    window = weights.shape[-1:] if node.primitive == "contract" else weights.shape[1:]
    ones = ir.constant(np.ones((1, *window), np.int8))
    sums = node.replace([x, ones], zero_points=(input_zero, 0)).result
    return node.replace(zero_points=(input_zero, middle)).result + sums * (middle - zero)


def centred_weights(node: Node, dot: Dot, stays_narrow: bool) -> Value:
    """With `stays_narrow`, bytes remain bytes for a word product, whose kernel widens them."""
    weights, zero_point = node.operands[1], node["zero_points"][1]
    if zero_point:
        weights = ir.convert(weights, np.int16) - zero_point
    as_bytes = stays_narrow and dot.weights == np.int16 and _weights_fit(node, np.int8)
    return ir.convert(weights, np.int8 if as_bytes else dot.weights)


def fits_nibbles(node: Node) -> bool:
    """Whether a product's weights are four bits wide once their zero point is taken off.

    The kernel reads each as the top of a byte, so the sum must have room for bytes times bytes.
    """
    (x, weights), zero_point = node.operands, node["zero_points"][1]
    if not weights.type.bits or node["dtype"] != np.int32:
        return False
    low, high = (limit - zero_point for limit in weights.type.limits)
    depth = math.prod(weights.shape[1:] if node.primitive == "convolution" else weights.shape[-1:])
    return low >= -8 and high <= 7 and x.dtype.itemsize == 1 and depth <= 2**16


def in_nibbles(tile: ProductTile) -> ProductTile:
    """With two weights to a byte, if its steps pair up."""
    return replace(tile, steps_per_byte=2) if tile.steps % 2 == 0 else tile
