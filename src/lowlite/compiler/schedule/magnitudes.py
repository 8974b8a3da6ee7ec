"""How large a value can be, whatever the inputs are. A small one needs less care to narrow."""

import math

import numpy as np

from lowlite.compiler.passes.simplify import is_folded
from lowlite.compiler.select.packing import absolute_sums
from lowlite.ir import Node, Value

FARTHEST = 8  # nodes back, which is enough for any fused chain of quantized arithmetic
MOST_WEIGHTS = 2**19  # more take long to read, and beside their products an epilogue costs little
MOST_CHANNELS = 4096  # a larger constant counts as weights
ROUNDING = 1 + 2**-20  # more than a float32 operation can add


def magnitude(x: Value, distance: int = FARTHEST, reads_weights: bool = True) -> np.ndarray:
    """A bound on |x|: one number, or one for each channel. Only a finite bound rules out NaN."""
    if x.dtype.kind not in "iu" and x.dtype != np.float32:
        return np.array(math.inf)
    if x.dtype.kind in "iu" and not reads_weights:
        distance = 0
    with np.errstate(invalid="ignore", over="ignore"):
        bound = _of_node(x.node, distance - 1, reads_weights) if distance else np.array(math.inf)
    if x.dtype == np.float32:
        return np.where(bound < np.finfo(np.float32).max / 2, bound * ROUNDING, math.inf)
    limits = np.iinfo(x.dtype)
    return np.fmin(bound, float(max(limits.max, -limits.min)))


def _of_node(node: Node, distance: int, reads_weights: bool) -> np.ndarray:
    def of(x: Value) -> np.ndarray:
        return magnitude(x, distance, reads_weights)

    match node.primitive:
        case "constant" if reads_weights or node.result.size <= MOST_CHANNELS:
            sizes = abs(np.asarray(node["array"]).astype(np.float64))
            return sizes if sizes.shape[-1:] == (sizes.size,) else sizes.max(initial=0)
        case "requantize":
            return np.array(float(max(-node["low"], node["high"])))
        case "pad" | "reshape":
            return np.max([of(x).max() for x in node.operands])
        case "tiled_product" | "tiled_depthwise" if node.result.dtype == np.int32:
            return _of_tile(node, distance)
        case _ if len(node.results) > 1 or node.result.dtype.kind == "u":
            pass  # a negative result would wrap to a large one
        case "convert":
            return of(node.operands[0])
        case "recode":
            return of(node.operands[0]) + abs(node["offset"])
        case "add" | "subtract":
            return of(node.operands[0]) + of(node.operands[1])
        case "multiply":
            return of(node.operands[0]) * of(node.operands[1])
    return np.array(math.inf)


def _of_tile(node: Node, distance: int) -> np.ndarray:
    """As if every input were as large as any can be, and had the sign of its weight."""
    (x, *constants), tile = node.operands, node["tile"]
    if not all(map(is_folded, constants)) or constants[0].size > MOST_WEIGHTS:
        return np.array(math.inf)
    weights, *bias = (np.asarray(y.node["array"]) for y in constants)
    largest = absolute_sums(weights, tile) * magnitude(x, distance).max()
    largest += abs(bias[0].astype(np.float64)) if bias else 0
    by_channel, last = np.zeros(node.result.shape[-1]), node.result.shape[-1] - 1
    np.maximum.at(by_channel, tile.channels.clip(max=last), largest)
    return by_channel
