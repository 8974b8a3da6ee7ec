"""Reductions, scans, sorting and windows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm.relax import op

from lowlite import ir
from lowlite.export.relax.function import Expr, Function, rule
from lowlite.ir import expansions
from lowlite.ir.dimensions import symbols_in
from lowlite.ir.primitives import Padding

_REDUCERS = {"add": op.sum, "multiply": op.prod, "maximum": op.max, "minimum": op.min}
_SCANNERS = {"add": op.cumsum, "multiply": op.cumprod}
_ON_BOOLS = {"or": "maximum", "and": "minimum"}


def _widened(node: ir.Node) -> ir.Value | None:
    """The node in a type that TVM can combine: no bools, and no 16-bit sums of floats."""
    x, combiner = node.operands[0], node["combiner"]
    if x.dtype == bool:
        wide = node.replace([ir.convert(x, np.uint8)], combiner=_ON_BOOLS.get(combiner, combiner))
    elif ir.is_float(x.dtype) and x.dtype.itemsize == 2:
        wide = node.replace([ir.convert(x, np.float32)])
    else:
        return None
    return ir.convert(wide.result, x.dtype)


def never_empty(x: ir.Value, axes: Sequence[int], identity: Any) -> ir.Value:
    """With one more element on those of these axes that may have none.

    TVM sets a total to its identity on the first trip of its loop, so it needs that trip.
    """
    lacks = [axis in axes and ir.bounds(size)[0] <= 0 for axis, size in enumerate(x.shape)]
    return ir.pad(x, [(0, int(lacking)) for lacking in lacks], identity)


@rule("reduce")
def _reduce(function: Function, node: ir.Node, x: ir.Value) -> ir.Value | Expr:
    combiner, axes, shape = node["combiner"], list(node["axes"]), node.result.shape
    identity = ir.identity_of(combiner, x.dtype)
    if wide := _widened(node):
        return wide
    if combiner not in _REDUCERS:
        return expansions.reduce(x, combiner, axes)
    x = never_empty(x, axes, identity)
    if not (ir.is_float(x.dtype) and combiner in ("maximum", "minimum")):
        return _REDUCERS[combiner](function[x], axes)
    # TVM starts afresh at each NaN, and from the farthest finite number rather than an infinity.
    counts = x > identity if combiner == "maximum" else x < identity
    extreme = _REDUCERS[combiner](function[ir.select(counts, x, identity)], axes)
    return ir.select(
        ir.reduce(counts, "or", axes), function.value(extreme, x.dtype, shape), identity
    )


@rule("scan")
def _scan(function: Function, node: ir.Node, x: ir.Value) -> ir.Value | Expr:
    combiner, axis = node["combiner"], node["axis"]
    if wide := _widened(node):
        return wide
    if combiner not in _SCANNERS:
        return expansions.scan(x, combiner, axis)
    longer = never_empty(x, [axis], ir.identity_of(combiner, x.dtype))
    totals = function.value(_SCANNERS[combiner](function[longer], axis), x.dtype, longer.shape)
    return ir.slice_axis(totals, axis, 0, x.shape[axis])


@rule("argsort")
def _argsort(function: Function, node: ir.Node, x: ir.Value) -> Expr:
    """TVM's sort is stable, but takes few types and has no place for NaN."""
    if ir.is_float(x.dtype):
        finite = ir.minimum(np.finfo(np.float64).max, ir.convert(x, np.float64))
        keys = ir.select(ir.equal(x, x), finite, np.inf)
    else:
        keys = ir.convert(x ^ 2**63 if x.dtype == np.uint64 else x, np.int64)
    return op.argsort(function[keys], -1, node["descending"], "int32")


def pool_attributes(window: ir.Shape, strides: ir.Shape, padding: Padding) -> Any:
    """The attributes of a pool over the height and width of images, if Relax can hold them."""
    (top, bottom), (left, right) = padding
    attributes = {"pool_size": window, "strides": strides, "padding": (top, left, bottom, right)}
    if any(symbols_in(tuple(attributes.values()))):
        return None
    return attributes | {"layout": "NHWC"}


@rule("reduce_window")
def _reduce_window(function: Function, node: ir.Node, x: ir.Value) -> ir.Value | Expr:
    if wide := _widened(node):
        return wide
    combiner, padding = node["combiner"], node["padding"]
    steps = list(zip(node["window"], node["strides"], node["dilations"], padding, strict=True))
    still = (1, 1, 1, (0, 0))
    if combiner == "maximum" and x.rank == 4 and steps[0] == steps[3] == still:
        pool = pool_attributes(node["window"][1:3], node["strides"][1:3], padding[1:3])
        if pool:
            return op.nn.max_pool2d(function[x], dilation=node["dilations"][1:3], **pool)
    # One axis at a time: gather each window along a new axis, and reduce that.
    for axis, (window, stride, dilation, ends) in enumerate(steps):
        if steps[axis] != still:
            widths = ir.with_entry([(0, 0)] * x.rank, axis, ends)
            x = ir.pad(x, widths, ir.identity_of(combiner, x.dtype))
            places = ir.iota([node.result.shape[axis], 1]) * stride + ir.iota([window]) * dilation
            x = ir.reduce(ir.gather(x, places, axis=axis), combiner, [axis + 1])
    return x
