"""Composites: whole where Relax has an operator of the same meaning, and otherwise inlined."""

from collections.abc import Callable
from typing import Any

import numpy as np
from tvm.relax import op

from lowlite import ir
from lowlite.export.relax.function import Expr, Function, rule
from lowlite.export.relax.reductions import pool_attributes
from lowlite.ir.expansions import without_nan


def _normalized(operator: Any) -> Callable[..., Expr | None]:
    def whole(function: Function, x: ir.Value, *, beta: float) -> Expr | None:
        """A larger beta could overflow unless the maximum is subtracted first."""
        return operator(function[x if beta == 1 else x * beta]) if 0 < beta <= 1 else None

    return whole


def _average_pool(function: Function, x: ir.Value, **pool: Any) -> Expr | None:
    attributes = pool_attributes(**pool)
    if not (attributes and ir.is_float(x.dtype)):
        return None
    return op.nn.avg_pool2d(function[x], count_include_pad=False, **attributes)


def _prelu(function: Function, x: ir.Value, alpha: ir.Value) -> Expr | None:
    """Relax's has one slope for each channel."""
    if x.dtype != np.float32 or alpha.rank > x.rank or x.shape[-1:] != (alpha.size,):
        return None
    if alpha.shape[-1:] != x.shape[-1:]:
        return None
    return op.nn.prelu(function[x], function[ir.reshape(alpha, [alpha.size])], axis=x.rank - 1)


def _resize_bilinear(
    function: Function,
    x: ir.Value,
    *,
    size: ir.Shape,
    align_corners: bool,
    half_pixel_centers: bool,
) -> Expr | None:
    """TVM's divides by zero to align the corners of one pixel."""
    sizes = (*size, *x.shape[1:3])
    if not ir.is_float(x.dtype) or not all(isinstance(n, int) and n > 1 for n in sizes):
        return None
    grid = (
        "half_pixel" if half_pixel_centers else "align_corners" if align_corners else "asymmetric"
    )
    return op.image.resize2d(
        function[x], size, layout="NHWC", method="linear", coordinate_transformation_mode=grid
    )


def _resize_nearest(
    function: Function, x: ir.Value, *, size: ir.Shape, align_corners: bool, **_: bool
) -> Expr | None:
    """Only by 1, 2 or 4. At other ratios, float32 rounding may decide which pixel is nearest."""
    ratios = zip(size, x.shape[1:3], strict=True)
    doubles = all(isinstance(new, int) and new in (old, 2 * old, 4 * old) for new, old in ratios)
    if align_corners or not doubles or x.dtype.name not in ("float32", "int8", "uint8", "int16"):
        return None
    return op.image.resize2d(
        function[x],
        size,
        layout="NHWC",
        method="nearest_neighbor",
        coordinate_transformation_mode="asymmetric",
        rounding_method="floor",
    )


def _arg_extreme(operator: Any) -> Callable[..., Expr | None]:
    def whole(function: Function, x: ir.Value, *, axis: int) -> Expr | None:
        if x.dtype == bool or ir.bounds(x.shape[axis])[0] <= 0:
            return None
        x = without_nan(x, "maximum" if operator is op.argmax else "minimum")
        # Where nothing beats the number that TVM starts from, it answers -1.
        index = op.astype(operator(function[x], axis), "int32")
        return op.maximum(index, function[ir.constant(0, np.int32)])

    return whole


def _top_k(function: Function, x: ir.Value, *, k: int) -> ir.Value:
    """Negated, so that NaN comes last."""
    order = ir.argsort(-x) if ir.is_float(x.dtype) else ir.argsort(x, descending=True)
    return ir.slice_axis(order, -1, 0, k)


_WHOLE: dict[str, Callable[..., Any]] = {
    "softmax": _normalized(op.nn.softmax),
    "log_softmax": _normalized(op.nn.log_softmax),
    "average_pool": _average_pool,
    "prelu": _prelu,
    "resize_bilinear": _resize_bilinear,
    "resize_nearest": _resize_nearest,
    "arg_max": _arg_extreme(op.argmax),
    "arg_min": _arg_extreme(op.argmin),
    "top_k": _top_k,
}


@rule("composite")
def _composite(function: Function, node: ir.Node, *operands: ir.Value) -> Any:
    if node["name"] in _WHOLE and all(0 not in x.shape for x in (*operands, *node.results)):
        whole = _WHOLE[node["name"]](function, *operands, **dict(node["options"]))
        if whole is not None:
            return whole
    [region] = node.regions
    for parameter, x in zip(region.inputs, operands, strict=True):
        function.bind(parameter, function[x])
    return list(region.outputs)
