"""One narrow copy for a run of gathers at known indices, such as a resize and a mirror pad."""

import numpy as np

from lowlite import ir
from lowlite.compiler.passes.simplify import array_of, is_folded
from lowlite.ir import Node, Program, Value


def merge_gathers(program: Program) -> Program:
    readers = ir.reader_counts(program)

    def merged(old: Node, new: Node) -> Value | None:
        if not (has_known_indices(new) or new.primitive == "requantize"):
            return None
        inner = new.operands[0].node
        is_private = has_known_indices(inner) and readers[old.operands[0]] == 1
        if new.primitive == "requantize":
            return _narrowed_first(new, inner) if is_private else None
        return (_composed(new, inner) if is_private else None) or _without_identity(new)

    return ir.rewrite_knowing(program, merged)


def has_known_indices(node: Node) -> bool:
    return node.primitive == "gather" and all(map(is_folded, node.operands[1:]))


def _narrowed_first(requantize: Node, gather: Node) -> Value | None:
    """Requantizes before the array grows, so that less is computed and less is moved."""
    x, *indices = gather.operands
    if requantize["scale"].ndim or gather.result.size < x.size:
        return None
    return gather.replace([requantize.replace([x]).result, *indices]).result


def _indices_by_axis(node: Node) -> dict[int, np.ndarray] | None:
    """The gather's indices for each axis, if each is a list that varies along that axis alone."""
    (x, *indices), first = node.operands, node["axis"]
    if node.result.rank != x.rank:
        return None
    lists = {}
    for axis, index in enumerate(indices, first):
        size = node.result.shape[axis]
        if index.shape != (size, *[1] * (first + len(indices) - 1 - axis)):
            return None
        lists[axis] = np.clip(np.asarray(array_of(index)).ravel(), 0, x.shape[axis] - 1)
    return lists


def _composed(outer: Node, inner: Node) -> Value | None:
    first, second = _indices_by_axis(inner), _indices_by_axis(outer)
    if not (first and second):
        return None
    x, axes = inner.operands[0], range(min(first | second), max(first | second) + 1)
    # Along the last axis each lane has its own index, which is worth a pass of its own.
    if x.rank - 1 in axes:
        return None
    lists = (first.get(i, np.arange(x.shape[i]))[second.get(i, slice(None))] for i in axes)
    indices = (
        np.int32(at).reshape(-1, *[1] * (axes[-1] - i)) for i, at in enumerate(lists, axes[0])
    )
    y = ir.gather(x, *indices, axis=axes[0])
    return _without_identity(y.node) or y


def _without_identity(node: Node) -> Value | None:
    x, lists = node.operands[0], _indices_by_axis(node)
    is_same = lists and all(np.array_equal(at, np.arange(x.shape[i])) for i, at in lists.items())
    return x if is_same else None
