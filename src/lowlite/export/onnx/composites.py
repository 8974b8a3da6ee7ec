"""Composites that ONNX has an operator for. Any other is inlined."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowlite import ir
from lowlite.export.onnx.scope import OnnxTranslator, channels_first, form, permuted, rule

_ACTIVATIONS = {"elu": "Elu", "gelu": "Gelu", "hard_swish": "HardSwish", "leaky_relu": "LeakyRelu"}


@rule("composite")
def inline(scope: OnnxTranslator, node: ir.Node, *operands: ir.Value) -> Sequence[ir.Value]:
    return ir.inline(node.regions[0], operands)


@form(*_ACTIVATIONS)
def activation(
    scope: OnnxTranslator, node: ir.Node, x: ir.Value, **options: Any
) -> ir.Value | None:
    if "approximate" in options:
        options["approximate"] = "tanh" if options["approximate"] else "none"
    operator = _ACTIVATIONS[node["name"]]
    return scope.elementwise(operator, x, **options) if x.dtype == np.float32 else None


@form("prelu")
def prelu(scope: OnnxTranslator, node: ir.Node, x: ir.Value, slope: ir.Value) -> ir.Value | None:
    fits = x.dtype == np.float32 and x.shape == node.result.shape
    return scope.elementwise("PRelu", x, slope) if fits else None


@form("softmax", "log_softmax")
def softmax(scope: OnnxTranslator, node: ir.Node, x: ir.Value, beta: float) -> ir.Value | None:
    """A huge beta would overflow, unless the maximum came off first."""
    if not 0 < beta < 2**16:
        return None
    x, operator = x if beta == 1 else x * beta, node["name"].title().replace("_", "")
    order = scope[x].order
    name = scope.emit(operator, scope[x].name, axis=order.index(x.rank - 1))
    return scope.value(name, x.type, order)


@form("local_response_normalization")
def local_response_normalization(
    scope: OnnxTranslator, node: ir.Node, x: ir.Value, radius: ir.Dimension, **terms: float
) -> ir.Value | None:
    fits = x.dtype == np.float32 and x.rank == 4 and isinstance(radius, int)
    if not (fits and terms["alpha"] > 0 and terms["beta"] > 0):
        return None
    size, order = 2 * radius + 1, channels_first(4)
    terms["alpha"] *= int(size)  # ONNX averages the window
    return scope.value(scope.emit("LRN", scope.read(x, order), size=size, **terms), x.type, order)


# Resizing


def _resized(scope: OnnxTranslator, node: ir.Node, x: ir.Value, **attributes: str) -> ir.Value:
    """By factors where they are whole, since those do not mention the batch."""
    order, pairs = channels_first(4), [*zip(x.shape, node.result.shape, strict=True)]
    inputs: list[Any] = [None, scope.vector(permuted(node.result.shape, order))]
    if factors := _whole_factors(pairs):
        inputs = [np.array(permuted(factors, order), np.float32)]
    name = scope.emit("Resize", scope.read(x, order), None, *inputs, **attributes)
    return scope.value(name, node.result.type, order)


def _whole_factors(pairs: Sequence[tuple[Any, Any]]) -> list[int] | None:
    factors = [1 if before == after else after // before for before, after in pairs]
    is_whole = all(
        isinstance(factor, int) and before * factor == after
        for factor, (before, after) in zip(factors, pairs, strict=True)
    )
    return factors if is_whole else None


@form("resize_bilinear")
def resize_bilinear(
    scope: OnnxTranslator, node: ir.Node, x: ir.Value, **grid: Any
) -> ir.Value | None:
    if x.dtype != np.float32:
        return None
    mode = "half_pixel" if grid["half_pixel_centers"] else "asymmetric"
    mode = "align_corners" if grid["align_corners"] else mode
    return _resized(scope, node, x, mode="linear", coordinate_transformation_mode=mode)


@form("resize_nearest")
def resize_nearest(
    scope: OnnxTranslator, node: ir.Node, x: ir.Value, **grid: Any
) -> ir.Value | None:
    """Only for powers of two. Elsewhere a runtime's float rounding could pick another pixel."""
    factors = _whole_factors([*zip(x.shape, node.result.shape, strict=True)])
    fits = x.dtype in (np.float32, np.int8, np.uint8) and not grid["align_corners"]
    if not (fits and factors and all(n.bit_count() == 1 for n in factors)):
        return None
    modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return _resized(scope, node, x, mode="nearest", **modes)


# Detection


@form("non_max_suppression")
def non_max_suppression(
    scope: OnnxTranslator,
    node: ir.Node,
    boxes: ir.Value,
    scores: ir.Value,
    iou_threshold: ir.Value,
    score_threshold: ir.Value,
) -> Sequence[ir.Value] | None:
    """NonMaxSuppression, and an If that falls back on the region in the runs where they differ.

    LiteRT orders equal scores by a heap, and selects a box without area over and over. It also
    suppresses at the threshold, where ONNX does so only above it.
    """
    capacity, region = node.results[0].shape[0], node.regions[0]
    if 0 in (capacity, scores.shape[0]):
        return None
    usable = (iou_threshold > 2.0**-100) & (iou_threshold <= 1)
    just_below = ir.select(usable, iou_threshold * (1 - 2.0**-24), 0.5)
    triples = scope.emit(
        "NonMaxSuppression",
        ir.expand_dims(boxes, 0),
        ir.reshape(scores, [1, 1, scores.shape[0]]),
        scope.vector([capacity]),
        ir.reshape(just_below, [1]),
        ir.reshape(score_threshold, [1]),
    )
    count = ir.symbol(scope.graph.names.claim("selected"))
    rows = scope.value(triples, ir.Type(np.dtype(np.int64), (count, 3)))
    indices = ir.convert(ir.reshape(ir.slice_axis(rows, 1, 2, 1), [count]), np.int32)
    chosen, corners = ir.gather(scores, indices), ir.gather(boxes, indices)
    top, left, bottom, right = (ir.slice_axis(corners, 1, side, 1) for side in range(4))
    height, width = bottom - top, right - left
    area = abs(height * width)
    equals = ir.convert(ir.equal(ir.expand_dims(chosen, 1), scores), np.int32)
    agrees = usable & ir.equal(ir.reduce(equals, "add"), count)
    agrees &= ir.reduce((area > 0) & (area < np.inf), "and")
    selection = [ir.pad(x, [(0, capacity - count)]) for x in (indices, chosen)]
    operands = [*selection, ir.constant(count, np.int32), *node.operands]
    types = [x.type for x in (*node.results, *node.operands)]
    replayed = ir.trace(lambda *x: ir.inline(region, x[3:]), types)
    kept = ir.trace(lambda *x: x[:3], types)
    return ir.branch(ir.convert(agrees, np.int32), [replayed, kept], operands)
