"""Weights that stand for no tap at all.

Outputs whose windows differ can share one wider window, if each has zeros for the taps that it
lacks. But zero times a NaN or an infinity is NaN, so a float kernel must be able to skip these
gaps. A gap is stored as -0.0, and a real zero as +0.0. Packing keeps that difference at no cost.
"""

import numpy as np

from lowlite import ir
from lowlite.ir import Type, Value
from lowlite.ir.primitives import primitive

GAP = -0.0


@primitive()
def with_gaps(weights: Value) -> Type:
    """Marks a convolution's weights as holding gaps, until its kernel is chosen."""
    return weights.type


def has_gaps(weights: Value) -> bool:
    return weights.node.primitive == "with_gaps"


def unmarked(weights: Value) -> Value:
    return weights.node.operands[0] if has_gaps(weights) else weights


def marked(weights: Value) -> Value:
    """Integers need no mark, since their product with zero is always zero."""
    return with_gaps(weights) if ir.is_float(weights.dtype) else weights


def widened(weights: Value, padding: list[tuple[int, int]], zero_point: int) -> Value:
    """With gaps around each window. The caller marks them, once it has rearranged them."""
    padding = [(0, 0), *padding, (0, 0)]
    if not ir.is_float(weights.dtype):
        return ir.pad(weights, padding, zero_point)
    # -0.0 + 0.0 is +0.0, and no other number changes.
    return ir.pad(unmarked(weights) if has_gaps(weights) else weights + 0.0, padding, GAP)


def is_gap(weights: Value) -> Value:
    bits = np.dtype(f"i{weights.dtype.itemsize}")
    return ir.equal(ir.bitcast(weights, bits), np.array(GAP, weights.dtype).view(bits))
