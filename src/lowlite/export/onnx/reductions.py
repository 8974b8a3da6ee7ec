"""Reductions, scans, sorting and pools."""

import math
from typing import Any

import numpy as np

from lowlite import ir
from lowlite.errors import UnsupportedError
from lowlite.export.onnx import quantized
from lowlite.export.onnx.elementwise import in_working_type, ordered
from lowlite.export.onnx.scope import OnnxTranslator, channels_first, form, rule
from lowlite.ir import expansions

_REDUCTIONS = {"add": "Sum", "multiply": "Prod", "maximum": "Max", "minimum": "Min"}


def _along(scope: OnnxTranslator, operator: str, x: ir.Value, axes: tuple[int, ...]) -> ir.Value:
    kept = [axis for axis in range(x.rank) if axis not in axes]
    order = scope[x].order
    name = scope.emit(operator, scope[x].name, scope.vector([*map(order.index, axes)]), keepdims=0)
    type = ir.Type(x.dtype, tuple(x.shape[axis] for axis in kept))
    return scope.value(name, type, tuple(kept.index(axis) for axis in order if axis in kept))


@form("reduce", "scan", "reduce_window")
def widen(scope: OnnxTranslator, node: ir.Node, x: ir.Value) -> ir.Value | None:
    combiner = node["combiner"]
    if x.dtype == bool:
        combiner = {"and": "minimum", "or": "maximum"}.get(combiner, combiner)
        if node.primitive == "reduce" and x.size == node.result.size:
            return ir.reshape(x, node.result.shape)
        return node.replace([ir.convert(x, np.int32)], combiner=combiner).result > 0
    if x.dtype == np.uint64 and combiner in ("maximum", "minimum"):
        return ir.convert(node.replace([ordered(x)]).result ^ -(2**63), np.uint64)
    return None if _is_max_pool(node) else in_working_type(node, x.dtype)


@rule("reduce")
def reduce(scope: OnnxTranslator, node: ir.Node, x: ir.Value) -> ir.Value:
    """ONNX Runtime sums and multiplies integers as floats, which neither wrap nor keep all bits."""
    combiner, axes = node["combiner"], node["axes"]
    if ir.is_integer(x.dtype) and combiner == "add":
        if x.dtype == np.int32:
            return ir.convert(_along(scope, "ReduceSum", ir.convert(x, np.int64), axes), np.int32)
        return expansions.reduce(x, combiner, axes)
    if ir.is_float(x.dtype) or (x.dtype == np.int32 and combiner in ("maximum", "minimum")):
        x = expansions.without_nan(x, combiner)
        return _along(scope, "Reduce" + _REDUCTIONS[combiner], x, axes)
    return expansions.reduce(x, combiner, axes)


@form("divide")
def mean(scope: OnnxTranslator, node: ir.Node, total: ir.Value, count: ir.Value) -> ir.Value | None:
    inner = total.node.operands[0].node if total.node.primitive == "reshape" else total.node
    if inner.primitive != "reduce" or inner["combiner"] != "add" or total.dtype != np.float32:
        return None
    x, axes = inner.operands[0], inner["axes"]
    if 0 in x.shape or scope.number(count) != ir.product(x.shape[axis] for axis in axes):
        return None
    if axes == (1, 2) and scope[x].order == channels_first(4):
        return ir.reshape(_pooled(scope, "GlobalAveragePool", x, (1, 1)), total.shape)
    return ir.reshape(_along(scope, "ReduceMean", x, axes), total.shape)


@rule("scan")
def scan(scope: OnnxTranslator, node: ir.Node, x: ir.Value) -> ir.Value:
    combiner, axis = node["combiner"], node["axis"]
    if combiner != "add":
        return expansions.scan(x, combiner, axis)
    order = scope[x].order
    sums = scope.emit("CumSum", scope[x].name, np.int64(order.index(axis)))
    return scope.value(sums, x.type, order)


# Orders


def _keys(x: ir.Value, nan: float) -> ir.Value:
    """What sorts as `x` does, with NaN as the given infinity, beyond those of `x`."""
    if not ir.is_float(x.dtype):
        return ordered(x)
    largest = np.finfo(np.float64).max
    return ir.select(ir.equal(x, x), ir.clamp(ir.convert(x, np.float64), -largest, largest), nan)


def _top(scope: OnnxTranslator, keys: ir.Value, count: ir.Dimension, largest: bool) -> ir.Value:
    """TopK gives ties to the lower index."""
    _, indices = scope.emit_many("TopK", 2, keys, scope.vector([count]), largest=int(largest))
    type = ir.Type(np.dtype(np.int64), (*keys.shape[:-1], count))
    return ir.convert(scope.value(indices, type), np.int32)


@rule("argsort")
def argsort(scope: OnnxTranslator, node: ir.Node, x: ir.Value) -> ir.Value:
    return _top(scope, _keys(x, np.inf), x.shape[-1], node["descending"])


@form("top_k")
def top_k(scope: OnnxTranslator, node: ir.Node, x: ir.Value, k: int) -> ir.Value:
    return _top(scope, _keys(x, -np.inf), k, largest=True)


@form("arg_max", "arg_min")
def arg_extreme(scope: OnnxTranslator, node: ir.Node, x: ir.Value, axis: int) -> ir.Value | None:
    if x.dtype.itemsize > 4 or x.dtype == np.uint32 or ir.bounds(x.shape[axis])[0] == 0:
        return None
    is_max = node["name"] == "arg_max"
    keys = expansions.without_nan(ordered(x), "maximum" if is_max else "minimum")
    order = scope[keys].order
    name = scope.emit("ArgMax" if is_max else "ArgMin", scope[keys].name, axis=order.index(axis))
    found = scope.value(name, ir.Type(np.dtype(np.int64), ir.with_entry(x.shape, axis, 1)), order)
    return ir.convert(ir.reshape(found, node.result.shape), node.result.dtype)


# Pools


def _pooled(
    scope: OnnxTranslator, operator: str, x: ir.Value, pixels: ir.Shape, **attributes: Any
) -> ir.Value:
    name = scope.emit(operator, scope.read(x, channels_first(4)), **attributes)
    type = ir.Type(x.dtype, (x.shape[0], *pixels, x.shape[3]))
    return scope.value(name, type, channels_first(4))


def _geometry(window: tuple, strides: tuple, padding: tuple) -> dict[str, Any] | None:
    """A pool's attributes, if they are numbers and every window holds a pixel."""
    before, after = zip(*padding, strict=True)
    if not all(isinstance(n, int) for n in (*window, *before, *after)):
        return None
    fits = all(max(ends) < span for ends, span in zip(padding, window, strict=True))
    return {"kernel_shape": window, "strides": strides, "pads": before + after} if fits else None


def _is_max_pool(node: ir.Node) -> bool:
    if node.primitive != "reduce_window" or node["combiner"] != "maximum":
        return False
    on_pixels = node["dilations"] == (1,) * 4 and all(
        (node["window"][axis], node["strides"][axis], node["padding"][axis]) == (1, 1, (0, 0))
        for axis in (0, 3)
    )
    return on_pixels and node.result.dtype in (np.float32, np.int8, np.uint8)


@rule("reduce_window")
def reduce_window(scope: OnnxTranslator, node: ir.Node, x: ir.Value) -> ir.Value:
    if not all(isinstance(span, int) for span in node["window"]):
        raise UnsupportedError(f"its window of {list(node['window'])} is known only at run time")
    if not _is_max_pool(node):
        return expansions.reduce_window(node)
    if geometry := _geometry(*(node[name][1:3] for name in ("window", "strides", "padding"))):
        return _pooled(scope, "MaxPool", x, node.result.shape[1:3], **geometry)
    padded = ir.pad(x, node["padding"], ir.identity_of("maximum", x.dtype))
    return node.replace([padded], padding=((0, 0),) * 4).result


@form("average_pool")
def average_pool(
    scope: OnnxTranslator, node: ir.Node, x: ir.Value, **pool: tuple
) -> ir.Value | None:
    is_quantized = x.dtype in quantized.BYTES and not scope.exact
    if not (is_quantized or x.dtype == np.float32) or not (geometry := _geometry(**pool)):
        return None
    real = quantized.dequantized(scope, x, 1, 0) if is_quantized else x
    if pool["window"] == x.shape[1:3] and not any(geometry["pads"]):
        y = _pooled(scope, "GlobalAveragePool", real, (1, 1))
    else:
        y = _pooled(scope, "AveragePool", real, node.result.shape[1:3], **geometry)
    # The nudge sends ties away from zero. It is under half the distance from a tie to any other
    # average, which is 1 / (2 * pixels).
    nudge = 1 + 1 / (1024 * math.prod(pool["window"]))
    return ir.requantize(y, nudge, 0, x.dtype) if is_quantized else y
