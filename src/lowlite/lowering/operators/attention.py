"""The custom operator for attention, which litert-torch wrote before it had composites."""

import math

import numpy as np

from lowlite import ir
from lowlite.lowering.custom_options import real_option
from lowlite.lowering.operation import Operand, Operation, lowers
from lowlite.lowering.operators.softmax import softmax_of


@lowers("CUSTOM:odml.scaled_dot_product_attention")
def scaled_dot_product_attention(
    op: Operation, queries: Operand, keys: Operand, values: Operand, mask: Operand | None = None
) -> ir.Value:
    """Inputs are [batch, token, head, channel]. Neighbouring heads may share keys and values."""
    for x in queries, keys, values, mask or queries:
        ir.require(x.dtype == np.float32, f"its inputs must be float32, not {x.value.type}")
    ir.require(queries.rank == keys.rank == values.rank == 4, "its inputs must have four axes")
    (batch, count, heads, depth), groups = queries.shape, keys.shape[2]
    is_fixed = all(isinstance(size, int) and size for size in (heads, groups, depth))
    ir.require(is_fixed and heads % groups == 0, f"{groups} key heads cannot serve {heads} heads")

    def by_head(x: ir.Value) -> ir.Value:
        """As [batch, group, head of the group, token, channel]."""
        x = ir.transpose(x, [0, 2, 1, 3])
        return ir.reshape(x, [x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]])

    q, k, v = by_head(queries.value), by_head(keys.value), by_head(values.value)
    q = q * real_option(op.operator, "scale", 1 / math.sqrt(depth))
    scores = ir.contract(q, k, dtype=q.dtype)
    logits = ir.reshape(scores, [batch, heads, count, keys.shape[1]])
    if "logit_cap" in op.operator.attributes:
        cap = real_option(op.operator, "logit_cap")
        logits = ir.tanh(logits / cap) * cap
    weights = softmax_of(logits + mask.value if mask else logits)
    mixed = ir.contract(ir.reshape(weights, scores.shape), ir.move_axis(v, -1, -2), dtype=v.dtype)
    return ir.transpose(ir.reshape(mixed, [batch, heads, count, values.shape[3]]), [0, 2, 1, 3])
