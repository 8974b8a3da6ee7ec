"""Padding a tensor at its edges, and between its elements."""

import numpy as np

from lowlite import ir
from lowlite.lowering.indices import require_vector, scalar, size_pairs, stored_zero
from lowlite.lowering.operation import Operand, Operation, lowers


@lowers("PAD", "PADV2")
def pad(op: Operation, x: Operand, paddings: Operand, fill: Operand | None = None) -> ir.Value:
    pairs = size_pairs(op, paddings, "the paddings", x.rank)
    value = stored_zero(op.output) if fill is None else _padding_value(x, fill)
    return ir.pad(x.value, pairs, value)


@lowers("DILATE")
def dilate(op: Operation, x: Operand, dilations: Operand, fill: Operand) -> ir.Value:
    """An axis of size d and dilation s becomes (d - 1) * s + 1."""
    require_vector(dilations, "the dilations", x.rank)
    spacing = op.sizes(dilations, low=1)
    return ir.pad(x.value, [(0, 0)] * x.rank, _padding_value(x, fill), spacing)


@lowers("MIRROR_PAD")
def mirror_pad(op: Operation, x: Operand, paddings: Operand) -> ir.Value:
    mode = op["mode"]
    ir.require(mode in ("REFLECT", "SYMMETRIC"), f"its mode cannot be {mode}")
    repeats_edge, result = int(mode == "SYMMETRIC"), x.value
    for axis, (before, after) in enumerate(size_pairs(op, paddings, "the paddings", x.rank)):
        if before == after == 0:
            continue
        size = x.shape[axis]
        limit = size - 1 + repeats_edge
        ir.require(
            ir.bounds(limit - ir.larger(before, after))[1] >= 0,
            f"{mode} pads axis {axis} of size {size} by at most {limit}, not {before} and {after}",
        )
        result = op.assuming(result, limit - ir.larger(before, after))
        # Fold the positions about each edge in turn.
        index = ir.iota([before + size + after]) - before
        index = ir.maximum(index, -repeats_edge - index)
        index = ir.minimum(index, ir.constant(size - 1 + limit, np.int32) - index)
        result = ir.gather(result, index, axis=axis)
    return result


def _padding_value(x: Operand, fill: Operand) -> ir.Value:
    ir.require(fill.dtype == x.dtype, f"the padding value must be {x.dtype}, not {fill.dtype}")
    return scalar(fill, "the padding value")
