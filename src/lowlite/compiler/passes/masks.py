"""Stopping attention after the last key that its mask leaves.

A language model attends over its whole KV cache, and masks what is not yet written. The count of
keys becomes a run-time length, under the markers that the padder uses for an open size.
"""

import numpy as np

from lowlite import ir
from lowlite.compiler.passes.attention_pattern import (
    Softmax,
    compact,
    keeps_rows,
    path_from_product,
    rewrite_attention,
)
from lowlite.compiler.sizes.markers import live_prefix, neutral_tail
from lowlite.ir import Node, Program, Value

FEWEST_KEYS = 128  # with fewer, finding the length costs about what it could save
# A key whose bias is this far below another's has a weight of exactly 0, for any score short of it.
HIDING_GAP = 1e30


def skip_masked_keys(program: Program) -> Program:
    return rewrite_attention(program, _up_to_last_visible)


def _up_to_last_visible(mixing: Node, softmax: Softmax) -> Value | None:
    (weights, values), logits = mixing.operands, softmax.operand
    if softmax.length or logits.shape[-1] < FEWEST_KEYS or not (bias := _bias(logits)):
        return None
    if bias.node.is_constant or bias.shape[-1:] != logits.shape[-1:] or softmax.beta < 2**-20:
        return None
    keys = ir.iota(logits.shape[-1:])
    is_hidden = bias < ir.reduce(bias, "maximum", [-1], keep_axes=True) - HIDING_GAP
    length = ir.reduce(ir.select(is_hidden, 0, keys), "maximum") + 1

    def visible(x: Value, fill: float) -> Value:
        live = live_prefix(x, length, axis=x.rank - 1)
        return neutral_tail(ir.select(keys < length, live, fill), length, axis=x.rank - 1)

    weights = visible(ir.reshape(softmax.of(logits, visible), weights.shape), 0)
    return mixing.replace([weights, neutral_tail(values, length, axis=values.rank - 1)]).result


def _bias(logits: Value) -> Value | None:
    """If the logits' last step adds or applies a mask: what it makes of a score of 0."""
    while keeps_rows(logits.node):
        logits = logits.node.operands[0]
    path = path_from_product(logits)
    if len(path) < 2 or logits.node.primitive not in ("add", "select"):
        return None
    # After another mask, every key that this one leaves might be hidden as deeply as the rest.
    if not all(map(_hides_no_key, path[1:-1], path)):
        return None
    scores, operands = path[-2], logits.node.operands
    others = [x for x in operands if x is not scores]
    if len(others) + 1 != len(operands) or any(map(path_from_product, others)):
        return None
    if logits.node.primitive == "add":
        return compact(others[0])
    zero = ir.constant(0, np.float32)
    return logits.node.replace([zero if x is scores else compact(x) for x in operands]).result


def _hides_no_key(y: Value, scores: Value) -> bool:
    """Whether the step from `scores` to `y` is a scale, or the same function for every key."""
    others = [x for x in y.node.operands if x is not scores]
    is_uniform = all(compact(x).shape[-1:] in ((), (1,)) for x in others)
    return y.dtype == np.float32 and (is_uniform or y.node.primitive == "multiply")
