"""Operators on tensors of any rank, as the same operators on tensors of rank 4.

The RESHAPEs at either end keep the old rank. They cancel where a neighbour is rewritten too.
"""

import itertools
import math
from collections.abc import Callable, Collection, Hashable, Sequence

import numpy as np

from lowlite.model import Operator, Tensor
from lowlite.rewrite.facts import Shape
from lowlite.rewrite.library.selection import sliced_ranges
from lowlite.rewrite.rules import Accuracy, require, require_copy, require_whole_scales, rewrite
from lowlite.rewrite.sketch import Sketch, aligned, around, resized

RANK = 4
BINARY = (
    "ADD SUB MUL DIV MAXIMUM MINIMUM POW SQUARED_DIFFERENCE PRELU FLOOR_DIV FLOOR_MOD "
    "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL LOGICAL_AND LOGICAL_OR"
)
UNARY = (
    "ABS CAST CEIL COS DEQUANTIZE ELU EXP FLOOR GELU HARD_SWISH LEAKY_RELU LOG LOGICAL_NOT "
    "LOGISTIC NEG QUANTIZE RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND RSQRT SIGN SIN SQRT "
    "SQUARE TANH"
)
REDUCTIONS = "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ALL REDUCE_ANY"
_ELEMENTWISE = f"{UNARY} {BINARY} SELECT SELECT_V2"


def _groups(kinds: Sequence[Hashable], sizes: Sequence[int]) -> list[list[int]]:
    """Runs of axes of one kind, which can merge. Empty ones lead, to make up the rank."""
    axes = [axis for axis, size in enumerate(sizes) if size != 1]
    runs = [list(run) for _, run in itertools.groupby(axes, kinds.__getitem__)]
    return [[] for _ in range(RANK - len(runs))] + runs


def _merged(shape: Sequence[int], groups: list[list[int]]) -> Shape:
    return tuple(math.prod(shape[axis] for axis in group) for group in groups)


def _along(
    b: Sketch, x: Tensor, axes: Collection[int], step: Callable[[Tensor, dict[int, int]], Tensor]
) -> Tensor:
    """Apply a step that changes only these axes. It is told their places in a view of rank 4."""
    rank = range(len(x.shape))
    kinds = [axis if axis in axes else None for axis in rank]
    groups = _groups(kinds, [0 if axis in axes else x.shape[axis] for axis in rank])
    if len(groups) > RANK:
        for axis in axes:
            x = _along(b, x, [axis], step)
        return x
    places = {group[0]: i for i, group in enumerate(groups) if group and group[0] in axes}
    y = step(b.reshape(x, _merged(x.shape, groups)), places)
    return b.reshape(y, [y.shape[places[axis]] if axis in axes else x.shape[axis] for axis in rank])


def _require_elementwise(node: Operator, inputs: Sequence[Tensor]) -> None:
    require(all(x.type not in ("INT2", "INT4", "UINT4", "STRING") for x in inputs))
    # SELECT does not broadcast. A condition of rank 1 chooses whole rows.
    require(node.op != "SELECT" or len({x.shape for x in inputs}) == 1)
    require_whole_scales(node)


@rewrite(_ELEMENTWISE)
def scalars_as_vectors(b: Sketch, node: Operator, *inputs: Tensor) -> Tensor:
    """An elementwise operator's scalars become vectors of one element."""
    require(not all(x.shape for x in inputs))
    _require_elementwise(node, inputs)
    return b.again([b.with_rank(x, 1) for x in inputs], aligned(node.outputs[0].shape, 1))


@rewrite(f"{BINARY} SELECT_V2 BATCH_MATMUL")
def equal_ranks(b: Sketch, node: Operator, *inputs: Tensor) -> Tensor:
    """An operand of lower rank gets leading axes of size 1."""
    rank = len(node.outputs[0].shape)
    lower = [x for x in inputs if len(x.shape) < rank]
    require(lower)
    _require_elementwise(node, inputs)
    # Below rank 4 the GPU delegate gives the axes of a constant other meanings than those of data.
    tables = [x for x in lower if b.facts.is_known(x) and math.prod(x.shape[:-1]) > 1]
    require(rank >= RANK or node.op == "BATCH_MATMUL" or not tables)
    return b.again([b.with_rank(x, rank) for x in inputs])


@rewrite(_ELEMENTWISE)
def elementwise_in_rank_4(b: Sketch, node: Operator, *inputs: Tensor) -> Tensor:
    """An elementwise operator's tensors are reshaped to rank 4."""
    _require_elementwise(node, inputs)
    shape = node.outputs[0].shape
    shapes = [aligned(x.shape, len(shape)) for x in inputs]
    groups = _groups([tuple(each[i] == 1 for each in shapes) for i in range(len(shape))], shape)
    require(len(groups) == RANK, "its broadcasts alternate over more than four axes")
    views = [b.reshape(x, _merged(each, groups)) for x, each in zip(inputs, shapes, strict=True)]
    require(views != list(inputs))
    return b.again(views, _merged(shape, groups))


@rewrite("BATCH_MATMUL")
def matmul_in_rank_4(b: Sketch, node: Operator, x: Tensor, y: Tensor) -> Tensor:
    """BATCH_MATMUL has its batch axes merged, to reach rank 4."""
    require(len(x.shape) != RANK or len(y.shape) != RANK)
    require_whole_scales(node)
    shape = node.outputs[0].shape
    left, right = (aligned(z.shape, len(shape)) for z in (x, y))
    kinds = [(m == 1, n == 1) for m, n in zip(left, right, strict=True)]
    groups = _groups(kinds, shape[:-2])
    require(not any(groups[:-2]), "its broadcasts alternate over more than two batch axes")
    left, right, shape = (
        (*_merged(each, groups[-2:]), *each[-2:]) for each in (left, right, shape)
    )
    return b.again([b.reshape(x, left), b.reshape(y, right)], shape)


@rewrite(BINARY)
def explicit_broadcast(b: Sketch, node: Operator, *inputs: Tensor) -> Tensor:
    """An operand that is broadcast is first repeated to the result's shape."""
    shape = node.outputs[0].shape
    require(any(x.shape != shape for x in inputs))
    require(node.op != "PRELU" and all(x.type in ("FLOAT32", "INT8", "UINT8") for x in inputs))
    is_large = math.prod(shape) > 2**16 and any(x.is_constant for x in inputs)
    require(not is_large, "its constant would be too large to store")
    require_whole_scales(node)
    return b.again([b.broadcast(x, shape) for x in inputs])


@rewrite("SOFTMAX LOG_SOFTMAX L2_NORMALIZATION")
def rows_in_rank_4(b: Sketch, node: Operator, x: Tensor) -> Tensor:
    """An operator along the last axis has its other axes merged, to reach rank 4."""
    require(len(x.shape) > RANK)
    rows = b.reshape(x, (1, 1, math.prod(x.shape[:-1]), x.shape[-1]))
    return b.again([rows], rows.shape)


def reduced_axes(b: Sketch, x: Tensor, axes: Tensor) -> set[int]:
    return set((b.value(axes, "axes").reshape(-1) % max(len(x.shape), 1)).tolist())


@rewrite(REDUCTIONS)
def keep_reduced_axes(b: Sketch, node: Operator, x: Tensor, axes: Tensor) -> Tensor:
    """A reduction keeps the reduced axes, and a RESHAPE drops them."""
    require(x.shape and not node.options["keep_dims"])
    # LiteRT has a kernel with its own rounding for a quantized mean that keeps axes 1 and 2.
    require(
        node.op != "MEAN"
        or x.type == "FLOAT32"
        or len(x.shape) != RANK
        or not node.outputs[0].shape
    )
    reduced = reduced_axes(b, x, axes)
    shape = [1 if axis in reduced else size for axis, size in enumerate(x.shape)]
    return b.again([x, axes], shape, keep_dims=True)


@rewrite(REDUCTIONS, Accuracy.ROUNDING)
def reduction_in_rank_4(b: Sketch, node: Operator, x: Tensor, axes: Tensor) -> Tensor:
    """A reduction's tensors are reshaped to rank 4."""
    require(x.shape and len(x.shape) != RANK)
    # LiteRT rounds a mean over axes 1 and 2 of four in its own way, but those two would merge.
    is_free = x.type == "FLOAT32" or node.op != "REDUCE_PROD"
    require(is_free, "LiteRT's rounding of a quantized product depends on its shape")
    reduced = reduced_axes(b, x, axes)
    groups = _groups([axis in reduced for axis in range(len(x.shape))], x.shape)
    chosen = [i for i, group in enumerate(groups) if group and group[0] in reduced]
    view = _merged(x.shape, groups)
    if len(groups) > RANK:
        is_staged = x.type == "FLOAT32" or node.op not in ("MEAN", "SUM")
        require(is_staged, "reduced and kept axes alternate too often")
        for axis in chosen:
            outer, inner = around(view, axis)
            rows = b.reshape(x, (1, outer, view[axis], inner))
            x = b.again([rows, [2]], (1, outer, 1, inner), keep_dims=True)
            view = resized(view, axis, 1)
        return x
    require(chosen or view[0] == 1, "it reduces nothing")
    shape = [1 if i in chosen else size for i, size in enumerate(view)]
    return b.again([b.reshape(x, view), chosen or [0]], shape, keep_dims=True)


@rewrite("ARG_MAX ARG_MIN")
def search_along_last_axis(b: Sketch, node: Operator, x: Tensor, axis: Tensor) -> Tensor:
    """ARG_MAX and ARG_MIN search the last axis of a tensor of rank 4, after a TRANSPOSE."""
    require_whole_scales(node)
    [searched] = reduced_axes(b, x, axis)
    require(len(x.shape) != RANK or searched != RANK - 1)
    (outer, inner), size = around(x.shape, searched), x.shape[searched]
    if inner > 1:
        x = b.transpose(b.reshape(x, (1, outer, size, inner)), (0, 1, 3, 2))
    return b.again([b.reshape(x, (1, outer, inner, size)), RANK - 1], (1, outer, inner))


@rewrite("REVERSE_V2")
def reverse_in_rank_4(b: Sketch, node: Operator, x: Tensor, axes: Tensor) -> Tensor:
    """REVERSE_V2 has its untouched axes merged, to reach rank 4."""
    require(len(x.shape) > RANK)
    require_copy(node, x)
    shape = x.shape
    for axis in sorted(reduced_axes(b, x, axes)):
        outer, inner = around(shape, axis)
        rows = b.reshape(x, (1, outer, shape[axis], inner))
        x = b.again([rows, [2]], rows.shape)
    return x


@rewrite("SLICE STRIDED_SLICE")
def slice_in_rank_4(b: Sketch, node: Operator, x: Tensor, *bounds: Tensor) -> Tensor:
    """A slice has its untouched axes merged, to reach rank 4."""
    require_copy(node, x)
    ranges = sliced_ranges(b, node, x, *bounds)
    require(len(x.shape) != RANK and all(each.step > 0 for each in ranges))
    axes = [axis for axis, size in enumerate(x.shape) if len(ranges[axis]) != size]
    return _along(b, x, axes, lambda y, at: b.select(y, {at[axis]: ranges[axis] for axis in at}))


@rewrite("PAD PADV2 MIRROR_PAD")
def pad_in_rank_4(b: Sketch, node: Operator, x: Tensor, pairs: Tensor, *fill: Tensor) -> Tensor:
    """Padding has its untouched axes merged, to reach rank 4."""
    require(len(x.shape) != RANK)
    require_copy(node, x)
    amounts = b.value(pairs, "paddings")

    def step(y: Tensor, places: dict[int, int]) -> Tensor:
        moved = np.zeros((RANK, 2), np.int32)
        moved[list(places.values())] = amounts[list(places)]
        return b.again([y, moved, *fill], y.shape + moved.sum(axis=1))

    return _along(b, x, np.flatnonzero(amounts.any(axis=1)).tolist(), step)


@rewrite("CONCATENATION")
def concatenation_in_rank_4(b: Sketch, node: Operator, *parts: Tensor) -> Tensor:
    """CONCATENATION has its untouched axes merged, to reach rank 4."""
    shape = node.outputs[0].shape
    require(len(shape) > RANK)
    require_whole_scales(node)
    axis = node.options["axis"] % len(shape)
    outer, inner = around(shape, axis)
    views = {x: b.reshape(x, (1, outer, x.shape[axis], inner)) for x in dict.fromkeys(parts)}
    return b.again([views[x] for x in parts], (1, outer, shape[axis], inner), axis=2)


@rewrite("GATHER")
def gather_in_rank_4(b: Sketch, node: Operator, x: Tensor, indices: Tensor) -> Tensor:
    """GATHER has its untouched axes merged, to reach rank 4."""
    require(len(x.shape) > RANK and len(indices.shape) == 1 and not node.options["batch_dims"])
    require_copy(node, x)
    axis = node.options["axis"] % len(x.shape)
    outer, inner = around(x.shape, axis)
    view = b.reshape(x, (1, outer, x.shape[axis], inner))
    return b.again([view, indices], (1, outer, *indices.shape, inner), axis=2)


@rewrite("GATHER_ND")
def indices_as_matrix(b: Sketch, node: Operator, x: Tensor, indices: Tensor) -> Tensor:
    """GATHER_ND has its indices reshaped to a matrix, with a row for each point."""
    require(len(indices.shape) != 2)
    count, depth = math.prod(indices.shape[:-1]), indices.shape[-1]
    return b.again([x, b.reshape(indices, (count, depth))], (count, *x.shape[depth:]))


@rewrite("TRANSPOSE")
def transpose_in_rank_4(b: Sketch, node: Operator, x: Tensor, permutation: Tensor) -> Tensor:
    """TRANSPOSE becomes one or more of rank 4, which move neighbouring axes together."""
    require_copy(node, x)
    sizes = x.shape
    order = (b.value(permutation, "permutation") % max(len(sizes), 1)).tolist()
    current = [axis for axis, size in enumerate(sizes) if size != 1]
    order = [axis for axis in order if axis in current]
    # Axes that follow each other before and after have the same displacement.
    shifts = [order.index(a) - current.index(a) if a in current else 0 for a in range(len(sizes))]
    groups = _groups(shifts, sizes)
    if len(groups) == RANK:
        moved = sorted(range(RANK), key=lambda i: order.index(groups[i][0]) if groups[i] else -1)
        return b.transpose(b.reshape(x, _merged(sizes, groups)), moved)
    while current != order:
        done = next(i for i, axis in enumerate(order) if axis != current[i])
        start = end = current.index(order[done])
        while end < len(order) and current[end] == order[done + end - start]:
            end += 1
        blocks = [current[:done], current[done:start], current[start:end], current[end:]]
        x = b.transpose(b.reshape(x, _merged(sizes, blocks)), (0, 2, 1, 3))
        current = blocks[0] + blocks[2] + blocks[1] + blocks[3]
    return x
