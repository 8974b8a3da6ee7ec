"""Operators that reshape, join, repeat or regroup, as RESHAPE, CONCATENATION and TRANSPOSE."""

import functools
import math

import numpy as np

from lowlite.model import Operator, Tensor
from lowlite.rewrite.library.resampling import nearest_indices
from lowlite.rewrite.rules import require, require_copy, rewrite
from lowlite.rewrite.sketch import MAX_NODES, Sketch, around, resized

_NARROW = 4  # inputs to a CONCATENATION, which every delegate takes
_MASK_ELEMENTS = 2**12


@rewrite("SQUEEZE EXPAND_DIMS RESHAPE STABLEHLO_RESHAPE")
def as_reshape(b: Sketch, node: Operator, x: Tensor, *_: Tensor) -> Tensor:
    """A change of shape becomes one RESHAPE to a constant shape."""
    return x


@rewrite("PACK")
def upsampling_as_resize(b: Sketch, node: Operator, x: Tensor, *others: Tensor) -> Tensor:
    """A PACK that repeats each row or column of an image becomes RESIZE_NEAREST_NEIGHBOR."""
    axis, count = node.options["axis"] % 5 - 1, 1 + len(others)
    require(set(others) == {x} and len(x.shape) == 4 and axis in (1, 2))
    require(x.type in ("FLOAT32", "INT8", "UINT8"))
    require_copy(node, x)
    shape = resized(x.shape, axis, x.shape[axis] * count)
    sources = nearest_indices(x.shape[axis], shape[axis], False, False)
    require(np.array_equal(sources, np.arange(shape[axis]) // count), "a resize rounds otherwise")
    return b.emit("RESIZE_NEAREST_NEIGHBOR", [x, shape[1:3]], shape)


@rewrite("PACK")
def pack_as_concatenation(b: Sketch, node: Operator, *parts: Tensor) -> Tensor:
    """PACK becomes CONCATENATION and RESHAPE."""
    require_copy(node, *parts)
    shape = parts[0].shape
    axis = node.options["axis"] % (len(shape) + 1)
    if axis < len(shape):
        return b.join(parts, axis)
    columns = {part: b.reshape(part, (math.prod(shape), 1)) for part in dict.fromkeys(parts)}
    return b.join([columns[part] for part in parts], 1)


@rewrite("PACK")
def pack_as_sum(b: Sketch, node: Operator, *parts: Tensor) -> Tensor:
    """A PACK of int32 becomes a sum of its inputs, each times 1 in its place and 0 elsewhere."""
    require(all(x.type == "INT32" and not x.quantization for x in parts))
    count, shape = len(parts), node.outputs[0].shape
    outer, inner = around(shape, node.options["axis"] % len(shape))
    view, terms = (1, outer, count, inner), []
    require(math.prod(view) <= _MASK_ELEMENTS, "its masks would be too large to store")
    known = np.zeros(view, np.int32)
    for part, mask in zip(parts, np.eye(count, dtype=np.int32), strict=True):
        column, places = b.reshape(part, (1, outer, 1, inner)), mask.reshape(1, 1, count, 1)
        if b.facts.is_known(column):
            known += b.facts.value(column) * places
        else:  # one operand has the result's shape, since NPUs broadcast only the other
            terms.append(b.emit("MUL", [column, np.broadcast_to(places, view)], view))
    if known.any() or not terms:
        terms.append(b.constant(known))
    return functools.reduce(lambda total, term: b.emit("ADD", [total, term], view), terms)


@rewrite("CONCATENATION")
def narrow_concatenation(b: Sketch, node: Operator, *parts: Tensor) -> Tensor:
    """A CONCATENATION of many inputs becomes a tree of narrow ones."""
    require(len(parts) > _NARROW and node.options["fused_activation_function"] == "NONE")
    require_copy(node, *parts)
    axis = node.options["axis"] % len(parts[0].shape)
    join = functools.cache(lambda group: b.join(group, axis))
    while len(parts) > 1:
        parts = tuple(join(parts[i : i + _NARROW]) for i in range(0, len(parts), _NARROW))
    return parts[0]


@rewrite("TILE BROADCAST_TO")
def repeat_as_concatenation(b: Sketch, node: Operator, x: Tensor, _: Tensor) -> Tensor:
    """TILE and BROADCAST_TO become a CONCATENATION for each axis that grows."""
    require_copy(node, x)
    shape = node.outputs[0].shape
    x = b.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    for axis, size in reversed(list(enumerate(shape))):
        require(size <= x.shape[axis] * MAX_NODES**2, "it repeats its input too often")
        x = b.join([x] * (size // x.shape[axis]), axis)
    return x


@rewrite("SPACE_TO_DEPTH DEPTH_TO_SPACE")
def depth_blocks_as_transpose(b: Sketch, node: Operator, x: Tensor) -> Tensor:
    """SPACE_TO_DEPTH and DEPTH_TO_SPACE become TRANSPOSE between two RESHAPEs."""
    require_copy(node, x)
    block, to_depth = node.options["block_size"], node.op == "SPACE_TO_DEPTH"
    batch, height, width, depth = node.outputs[0].shape if to_depth else x.shape
    middle = (block, width) if to_depth else (width, block)
    return b.transpose(b.reshape(x, (batch * height, *middle, depth // block)), (0, 2, 1, 3))


@rewrite("SPACE_TO_BATCH_ND")
def space_to_batch_as_transpose(
    b: Sketch, node: Operator, x: Tensor, block: Tensor, paddings: Tensor
) -> Tensor:
    """SPACE_TO_BATCH_ND becomes PAD, RESHAPE and TRANSPOSE."""
    require_copy(node, x)
    blocks = b.value(block, "block shape").tolist()
    x = b.pad(x, [(0, 0), *b.value(paddings, "paddings").tolist(), (0, 0)])
    pairs = zip(node.outputs[0].shape[1:-1], blocks, strict=True)
    x = b.reshape(x, (x.shape[0], *(size for pair in pairs for size in pair), x.shape[-1]))
    last = len(x.shape) - 1
    return b.transpose(x, [*range(2, last, 2), 0, *range(1, last, 2), last])


@rewrite("BATCH_TO_SPACE_ND")
def batch_to_space_as_transpose(
    b: Sketch, node: Operator, x: Tensor, block: Tensor, crops: Tensor
) -> Tensor:
    """BATCH_TO_SPACE_ND becomes RESHAPE, TRANSPOSE and SLICE."""
    require_copy(node, x)
    blocks, batch = b.value(block, "block shape").tolist(), node.outputs[0].shape[0]
    count, whole = len(blocks), (batch, *np.multiply(x.shape[1:-1], blocks).tolist(), x.shape[-1])
    spatial = [axis for i in range(count) for axis in (count + 1 + i, i)]
    x = b.transpose(b.reshape(x, (*blocks, batch, *x.shape[1:])), [count, *spatial, 2 * count + 1])
    return b.pad(b.reshape(x, whole), [(0, 0), *(-b.value(crops, "crops")).tolist(), (0, 0)])
