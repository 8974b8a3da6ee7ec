"""Pooling over a large window an axis at a time, which takes k + k terms rather than k * k."""

import math

from lowlite import ir
from lowlite.ir import Node, Program, Value, with_entry

PASS_TERMS = 16  # one more pass over the image takes as long as this many terms


def separate_pools(program: Program) -> Program:
    return ir.rewrite(program, _separated)


def _separated(node: Node) -> Value | None:
    if node.primitive != "reduce_window" or not node.result.rank:
        return None
    (x,), window, shape = node.operands, node["window"], node.result.shape
    if x.dtype.itemsize == 2 and ir.is_float(x.dtype):  # the first pass would round its sums
        return None
    axis = next((axis for axis, size in enumerate(window) if size > 1), 0)
    growth = math.prod(x.shape[axis + 1 :]) / math.prod(shape[axis + 1 :])
    terms = window[axis] * growth + math.prod(window[axis + 1 :])
    if terms + PASS_TERMS >= math.prod(window):
        return None
    neutral = {"window": 1, "strides": 1, "dilations": 1, "padding": (0, 0)}
    first = {
        name: with_entry([item] * x.rank, axis, node[name][axis]) for name, item in neutral.items()
    }
    rest = {name: with_entry(node[name], axis, item) for name, item in neutral.items()}
    return node.replace([node.replace(**first).result], **rest).result
