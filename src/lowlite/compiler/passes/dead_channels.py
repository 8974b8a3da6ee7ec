"""Not computing the channels that the next layer multiplies only by zero.

Weight decay leaves many: nine in ten, in the last layers of a small MobileNet.
"""

import numpy as np

from lowlite import ir
from lowlite.compiler.passes.simplify import array_of, is_folded
from lowlite.ir import Node, Program, Trait, Value

MOST_STEPS = 64  # nodes between two layers


def drop_dead_channels(program: Program, multiple: int, least_share: float = 0) -> Program:
    """Only of integers. In floats, zero times an infinity is not zero.

    A `multiple` of channels stays, to fill the last register. A layer changes only if it loses more
    than `least_share` of its inputs.
    """
    # A layer that has lost outputs may have no use for more of its inputs, so repeat.
    while True:
        pruned = ir.rewrite_knowing(program, _Pruner(program, multiple, least_share).pruned)
        if pruned is program:
            return program
        program = pruned


class _Pruner:
    def __init__(self, program: Program, multiple: int, least_share: float) -> None:
        self._readers = ir.reader_counts(program)
        self._multiple, self._least_share = multiple, least_share

    def pruned(self, old: Node, new: Node) -> Value | None:
        if not _is_integer_layer(new) or new.attributes.get("groups", 1) > 1:
            return None
        x, weights = new.operands[0], np.asarray(array_of(new.operands[1]))
        if (weights[0] == new["zero_points"][1]).mean() <= self._least_share:
            return None  # as nearly always, which one filter is enough to show
        is_dead = (weights == new["zero_points"][1]).all(axis=tuple(range(weights.ndim - 1)))
        count = ir.round_up(max(int((~is_dead).sum()), 1), self._multiple)
        if count >= (1 - self._least_share) * is_dead.size:
            return None
        kept = np.sort(np.argsort(is_dead, kind="stable")[:count])
        if (fewer := self._only(kept, old.operands[0], x, MOST_STEPS)) is None:
            return None
        return new.replace([fewer, ir.constant(weights[..., kept])]).result

    def _only(self, kept: np.ndarray, old: Value, x: Value, depth: int) -> Value | None:
        """These channels of `x`, which was `old`, if nothing else needs the others."""
        node = x.node
        if (array := array_of(x)) is not None:
            return x if x.shape[-1:] in ((), (1,)) else ir.constant(array[..., kept])
        if self._readers[old] > 1 or not depth:
            return None
        if _is_integer_layer(node):
            weights = np.asarray(array_of(node.operands[1]))
            groups, filters = node.attributes.get("groups", 1), ir.constant(weights[kept])
            if groups == 1:
                return node.replace([node.operands[0], filters]).result
            if groups != len(weights) or weights.shape[-1] > 1:
                return None
            source = self._only(kept, old.node.operands[0], node.operands[0], depth - 1)
            return source and node.replace([source, filters], groups=len(kept)).result
        if not node.has(Trait.ELEMENTWISE):
            return None
        pairs = zip(old.node.operands, node.operands, strict=True)
        operands = []
        for before, operand in pairs:
            is_spread = operand.shape[-1:] in ((), (1,))
            y = operand if is_spread else self._only(kept, before, operand, depth - 1)
            if y is None:
                return None
            operands.append(y)
        if np.shape(scale := node.attributes.get("scale", 1))[-1:] in ((), (1,)):
            return node.replace(operands).result
        return node.replace(operands, scale=scale[..., kept]).result


def _is_integer_layer(node: Node) -> bool:
    if node.primitive not in ("convolution", "contract") or not ir.is_integer(node["dtype"]):
        return False
    if not is_folded(weights := node.operands[1]):
        return False
    # A large matrix is not read here, and keeps the one layout that all signatures share.
    is_small_matrix = weights.rank == 2 and not isinstance(weights.node["array"], ir.Deferred)
    return node.primitive == "convolution" or is_small_matrix
