"""Operators that pick elements, as plain slices and concatenations."""

import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

from lowlite.model import Operator, Tensor
from lowlite.rewrite.rules import require, require_copy, rewrite
from lowlite.rewrite.sketch import Sketch, around, resized


@rewrite("UNPACK SPLIT SPLIT_V")
def split_as_slices(b: Sketch, node: Operator, *inputs: Tensor) -> list[Tensor]:
    """UNPACK, SPLIT and SPLIT_V become a SLICE for each result."""
    x = inputs[node.op == "SPLIT"]
    require_copy(node, x)
    if node.op == "UNPACK":
        axis, sizes = node.options["axis"] % len(x.shape), [1] * len(node.outputs)
    else:
        axis = b.value(inputs[0 if node.op == "SPLIT" else 2], "axis").item() % len(x.shape)
        sizes = [output.shape[axis] for output in node.outputs]
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [b.select(x, {axis: range(*pair)}) for pair in bounds]


def sliced_ranges(b: Sketch, node: Operator, x: Tensor, *bounds: Tensor) -> list[range]:
    """The indices that a SLICE or STRIDED_SLICE reads along each axis of its input."""
    vectors = [b.value(bound, "bounds").tolist() for bound in bounds]
    if node.op == "SLICE":
        pairs = zip(vectors[0], node.outputs[0].shape, strict=True)
        return [range(start, start + size) for start, size in pairs]

    def has(mask: str, entry: int) -> bool:
        return bool(node.options[f"{mask}_mask"] >> entry & 1)

    indices: list[slice] = []
    shrunk, after_ellipsis = set(), None
    for entry, (begin, end, step) in enumerate(zip(*vectors, strict=True)):
        if has("ellipsis", entry):
            after_ellipsis = len(indices)
        elif not has("new_axis", entry):
            if has("shrink_axis", entry):
                shrunk.add(len(indices))
            is_open = has("end", entry) or has("shrink_axis", entry)
            indices.append(
                slice(None if has("begin", entry) else begin, None if is_open else end, step)
            )
    gap = len(indices) if after_ellipsis is None else after_ellipsis
    ranges, skipped = [range(size) for size in x.shape], len(x.shape) - len(indices)
    for position, index in enumerate(indices):
        axis = position + skipped * (position >= gap)
        if node.options["offset"] and index.stop is not None:
            count = len(range(0, index.stop, index.step))
            ranges[axis] = ranges[axis][index.start :: index.step][:count]
        else:
            ranges[axis] = ranges[axis][index][: 1 if position in shrunk else None]
    return ranges


@rewrite("SLICE STRIDED_SLICE")
def plain_slice(b: Sketch, node: Operator, x: Tensor, *bounds: Tensor) -> Tensor:
    """A slice with masks or backward steps becomes a plain one, REVERSE_V2 and RESHAPE."""
    require_copy(node, x)
    return sliced(b, x, dict(enumerate(sliced_ranges(b, node, x, *bounds))))


def sliced(b: Sketch, x: Tensor, ranges: dict[int, range]) -> Tensor:
    """The elements in these ranges, which may run backwards."""
    x = b.select(x, {axis: each[:: 1 if each.step > 0 else -1] for axis, each in ranges.items()})
    for axis, each in ranges.items():
        if each.step < 0 and len(each) > 1:
            x = b.emit("REVERSE_V2", [x, [axis]], x.shape)
    return x


@rewrite("STRIDED_SLICE")
def steps_as_reshape(b: Sketch, node: Operator, x: Tensor, *bounds: Tensor) -> Tensor:
    """A slice with stride n becomes a RESHAPE to rows of n, and a slice of the first column."""
    require_copy(node, x)
    ranges = dict(enumerate(sliced_ranges(b, node, x, *bounds)))
    stepped = {axis: each for axis, each in ranges.items() if each.step != 1 and len(each) > 1}
    require(stepped and all(each.step > 0 for each in stepped.values()))
    x = b.select(x, {axis: each for axis, each in ranges.items() if axis not in stepped})
    for axis, each in stepped.items():
        (outer, inner), size, span = around(x.shape, axis), x.shape[axis], len(each) * each.step
        # The rows start early rather than overhang, where the axis is long enough.
        start = min(each.start, max(size - span, 0))
        if each.start - start >= each.step:
            start = each.start
        rows = b.reshape(x, (outer, size, inner))
        rows = b.pad(rows, [(0, 0), (-start, start + span - size), (0, 0)])
        rows = b.reshape(rows, (outer, len(each), each.step, inner))
        column = b.select(rows, {2: range(each.start - start, each.start - start + 1)})
        x = b.reshape(column, resized(x.shape, axis, len(each)))
    return x


@rewrite("REVERSE_V2")
def reverse_as_gather(b: Sketch, node: Operator, x: Tensor, axes: Tensor) -> Tensor:
    """REVERSE_V2 becomes GATHER with constant indices."""
    require_copy(node, x)
    for axis in (b.value(axes, "axes").reshape(-1) % len(x.shape)).tolist():
        x = b.take(x, axis, np.arange(x.shape[axis])[::-1])
    return x


def _runs(indices: list[int]) -> Iterator[range]:
    start = 0
    for end in range(1, len(indices) + 1):
        if end == len(indices) or indices[end] != indices[end - 1] + 1:
            yield range(indices[start], indices[end - 1] + 1)
            start = end


@rewrite("GATHER")
def gather_as_slices(b: Sketch, node: Operator, x: Tensor, indices: Tensor) -> Tensor:
    """GATHER with constant indices becomes slices and their CONCATENATION."""
    require_copy(node, x)
    chosen = b.value(indices, "indices").reshape(-1).astype(np.int64)
    axis = node.options["axis"] % len(x.shape)
    require(not node.options["batch_dims"], "it has batch dimensions")
    require(chosen.min() >= 0 and chosen.max() < x.shape[axis], "an index is out of range")
    steps, repeats = set(np.diff(chosen).tolist()), len(chosen) // x.shape[axis]
    if len(steps) == 1 and (step := steps.pop()) > 0:
        return b.select(x, {axis: range(int(chosen[0]), int(chosen[-1]) + 1, step)})
    if np.array_equal(chosen, np.arange(x.shape[axis]).repeat(repeats)):
        outer, inner = around(x.shape, axis)
        return b.join([b.reshape(x, (outer, x.shape[axis], inner))] * repeats, 2)
    part = functools.cache(lambda run: b.select(x, {axis: run}))
    return b.join([part(run) for run in _runs(chosen.tolist())], axis)


@rewrite("GATHER EMBEDDING_LOOKUP")
def gather_by_vector(b: Sketch, node: Operator, *inputs: Tensor) -> Tensor:
    """GATHER and EMBEDDING_LOOKUP become GATHER with one axis of indices."""
    x, indices = inputs if node.op == "GATHER" else inputs[::-1]
    require(node.op != "GATHER" or len(indices.shape) != 1)
    require(not node.options.get("batch_dims"), "it has batch dimensions")
    require_copy(node, x)
    axis, count = node.options.get("axis", 0) % len(x.shape), int(np.prod(indices.shape))
    flat = b.reshape(indices, (count,))
    return b.emit("GATHER", [x, flat], resized(x.shape, axis, count), axis=axis)


@rewrite("GATHER_ND")
def gather_by_offsets(b: Sketch, node: Operator, x: Tensor, indices: Tensor) -> Tensor:
    """GATHER_ND with constant indices, or with indices into one axis, becomes GATHER."""
    require_copy(node, x)
    depth, count = indices.shape[-1], math.prod(indices.shape[:-1])
    indexed, rest = x.shape[:depth], x.shape[depth:]
    if depth == 1 and not b.facts.is_known(indices):
        return b.emit("GATHER", [x, b.reshape(indices, (count,))], (count, *rest), axis=0)
    points = b.value(indices, "indices").reshape(count, depth)
    require(((points >= 0) & (points < indexed)).all(), "an index is out of range")
    rows = b.reshape(x, (1, 1, math.prod(indexed), math.prod(rest)))
    return b.take(rows, 2, np.ravel_multi_index(tuple(points.T), indexed))


@rewrite("CUMSUM")
def plain_cumulative_sum(b: Sketch, node: Operator, x: Tensor, axes: Tensor) -> Tensor:
    """An exclusive or reverse CUMSUM becomes a plain one, with PAD, SLICE and REVERSE_V2."""
    require(node.options["exclusive"] or node.options["reverse"])
    require_copy(node, x)
    axis = b.value(axes, "axis").item() % len(x.shape)

    def turned(y: Tensor) -> Tensor:
        return b.emit("REVERSE_V2", [y, [axis]], y.shape) if node.options["reverse"] else y

    shift = [
        (1, -1) if i == axis and node.options["exclusive"] else (0, 0) for i in range(len(x.shape))
    ]
    return turned(b.again([b.pad(turned(x), shift), axes], exclusive=False, reverse=False))
