"""Starting a tile's accumulators from the bias, which saves adding it afterwards."""

import numpy as np

from lowlite import ir
from lowlite.compiler.passes.simplify import is_folded
from lowlite.compiler.schedule.fusion import beneath_reshape
from lowlite.ir import Node, Program, Value

BIASED = ("tiled_product", "tiled_depthwise", "banded_product", "banded_depthwise")


def absorb_biases(program: Program) -> Program:
    readers = ir.reader_counts(program)

    def absorbed(old: Node, new: Node) -> Value | None:
        if old.primitive != "add" or not is_folded(bias := old.operands[1]):
            return None
        total = old.operands[0]
        anchor = beneath_reshape(total)
        is_private = anchor.node.primitive in BIASED and readers[total] == readers[anchor] == 1
        is_per_channel = bias.shape[-1:] in ((), (bias.size,)) and total.shape == old.result.shape
        if not (is_private and is_per_channel and total.shape[-1:] == anchor.shape[-1:]):
            return None
        tiled = beneath_reshape(new.operands[0]).node
        packed = np.resize(np.asarray(bias.node["array"]), anchor.shape[-1])
        packed = packed.take(tiled["tile"].channels, mode="clip")
        started = tiled.replace([*tiled.operands, ir.constant(packed)]).result
        return ir.reshape(started, total.shape)

    return ir.rewrite_knowing(program, absorbed)
