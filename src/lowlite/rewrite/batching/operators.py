"""How each operator computes several copies at once.

A rule takes the original node and its inputs. It returns the stacked results in any shape of the
right size, or None if the node serves as it is. Most rules keep the rank where they can, since
delegates refuse high ones. A node that has no rule, or that its rule declines, runs `one_by_one`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lowlite.model import Operator, Tensor
from lowlite.model.editing import rewired
from lowlite.rewrite.batching.sketch import BatchSketch, stacked
from lowlite.rewrite.library.ranks import BINARY, REDUCTIONS, UNARY, reduced_axes
from lowlite.rewrite.library.selection import sliced, sliced_ranges
from lowlite.rewrite.rules import require
from lowlite.rewrite.sketch import aligned

Rule = Callable[..., Tensor | Sequence[Tensor] | None]
RULES: dict[str, Rule] = {}


def batches(operators: str) -> Callable[[Rule], Rule]:
    def declare(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(operators.split(), rule))
        return rule

    return declare


def _on_lifted(
    b: BatchSketch, node: Operator, inputs: Sequence[Any], **options: Any
) -> list[Tensor]:
    """The node's operator on operands that have an axis for the copies."""
    results = [b.like(output, b.lifted(output), node.op) for output in node.outputs]
    return b.op(node.op, inputs, results, **node.options | options)


def one_by_one(b: BatchSketch, node: Operator, *_: Tensor | None) -> list[Tensor]:
    """Where nothing better applies, each copy gets a node of its own."""
    is_plain = not node.subgraphs and not any(x and x.is_variable for x in node.inputs)
    require(is_plain, "it has the batch built in")
    varying = [x for x in dict.fromkeys(node.inputs) if x and b.varies(x)]
    runs = []
    for copy in range(b.copies):
        parts = {y: b.like(y, y.shape, node.op) for y in node.outputs}
        for x in varying:
            size = math.prod(x.shape[:1])
            rows = b.select(b.stack(x), {0: range(copy * size, (copy + 1) * size)})
            parts[x] = b.reshape(rows, x.shape)
        b.operators.append(rewired(node, parts))
        runs.append([b.with_rank(parts[y], 1) for y in node.outputs])
    return [b.join(results, 0) for results in zip(*runs, strict=True)]


@batches(
    "CONV_2D CONV_3D DEPTHWISE_CONV_2D AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D DEPTH_TO_SPACE "
    "SPACE_TO_DEPTH RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR LOCAL_RESPONSE_NORMALIZATION "
    "EMBEDDING_LOOKUP FAKE_QUANT LSTM RNN SVDF CUSTOM:Convolution2DTransposeBias "
    # These two move the batch, but a dilated convolution has one at each end, and they cancel.
    "SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND"
)
def layer(b: BatchSketch, node: Operator, x: Tensor, *rest: Tensor | None) -> None:
    """The first axis of the first input is a batch already."""
    b.require_shared(*rest)


@batches("IF WHILE")
def control_flow(b: BatchSketch, node: Operator, *_: Tensor) -> None:
    """The subgraphs stay as they are, so they must work on any batch."""


@batches("ONE_HOT")
def one_hot(b: BatchSketch, node: Operator, indices: Tensor, *rest: Tensor) -> None:
    require(indices.shape and node.options["axis"])
    b.require_shared(*rest)


@batches("RESHAPE SQUEEZE EXPAND_DIMS STABLEHLO_RESHAPE")
def reshape(b: BatchSketch, node: Operator, x: Tensor, *_: Tensor) -> Tensor:
    return b.stack(x)


@batches(f"{UNARY} {BINARY} ATAN2 SELECT_V2 BATCH_MATMUL")
def broadcasting(b: BatchSketch, node: Operator, *inputs: Tensor) -> Tensor | list[Tensor]:
    """A shared operand, such as an attention bias, is broadcast over the copies."""
    shape = node.outputs[0].shape
    rank = max(len(shape), 3 if node.op == "BATCH_MATMUL" else 1)
    first = aligned(shape, rank)[0]
    # The copies can share the first axis unless something is broadcast along a part of it.
    if all(aligned(x.shape, rank)[0] == (first if b.varies(x) else 1) for x in inputs):
        views = {x: stacked(aligned(x.shape, rank), b.copies) for x in inputs if b.varies(x)}
        operands = [b.reshape(b.stack(x), views[x]) if x in views else x for x in inputs]
        return b.again(operands, stacked(aligned(shape, rank), b.copies))
    return _on_lifted(b, node, [b.lift(x, rank) if b.varies(x) else x for x in inputs])


@batches("ADD_N SELECT")
def same_shapes(b: BatchSketch, node: Operator, *inputs: Tensor) -> Tensor:
    if node.op == "SELECT" and not inputs[0].shape and node.outputs[0].shape:
        condition, *choices = inputs
        chosen = b.stack(condition) if b.varies(condition) else condition
        return b.again([chosen, *map(b.lift, choices)], b.lifted(node.outputs[0]))
    return b.again([b.stack(x) for x in inputs])


@batches("CONCATENATION PACK")
def join(b: BatchSketch, node: Operator, *parts: Tensor) -> Tensor | list[Tensor]:
    """A shared part, such as a class token, is repeated for each copy."""
    if axis := node.options["axis"] % len(node.outputs[0].shape):
        return b.again([b.stack(part) for part in parts], axis=axis)
    return _on_lifted(b, node, [b.lift(part) for part in parts], axis=1)


@batches("UNPACK")
def unpack(b: BatchSketch, node: Operator, x: Tensor) -> list[Tensor] | None:
    if node.options["axis"] % len(x.shape):
        return None
    return _on_lifted(b, node, [b.lift(x)], axis=1)


@batches("SPLIT SPLIT_V")
def split(b: BatchSketch, node: Operator, *inputs: Tensor) -> list[Tensor] | None:
    x, axis = (inputs[1], inputs[0]) if node.op == "SPLIT" else (inputs[0], inputs[2])
    if reduced_axes(b, x, axis) != {0}:
        return None
    return _on_lifted(b, node, [1, b.lift(x)] if node.op == "SPLIT" else [b.lift(x), inputs[1], 1])


@batches(f"{REDUCTIONS} ARG_MAX ARG_MIN CUMSUM REVERSE_V2")
def along_axes(
    b: BatchSketch, node: Operator, x: Tensor, axes: Tensor
) -> Tensor | list[Tensor] | None:
    chosen = reduced_axes(b, x, axes)
    if x.shape and 0 not in chosen:
        return None
    if len(chosen) > 1 and x.shape[0] == 1:  # as in a layer normalization from PyTorch
        chosen.remove(0)
        stack, keeps_axes = b.stack(x), node.options.get("keep_dims", True)
        kept = [size for axis, size in enumerate(stack.shape) if axis not in chosen]
        return b.again([stack, sorted(chosen)], None if keeps_axes else kept)
    require(x.shape, "its input is a scalar")
    shifted = np.array(sorted(chosen), np.int32) + 1
    return _on_lifted(b, node, [b.lift(x), shifted if axes.shape else shifted.reshape(())])


@batches("SOFTMAX LOG_SOFTMAX L2_NORMALIZATION TOPK_V2")
def along_last_axis(
    b: BatchSketch, node: Operator, x: Tensor, *rest: Tensor
) -> list[Tensor] | None:
    return None if len(x.shape) > 1 else _on_lifted(b, node, [b.lift(x), *rest])


@batches("FULLY_CONNECTED")
def fully_connected(
    b: BatchSketch, node: Operator, x: Tensor, *rest: Tensor | None
) -> list[Tensor] | None:
    b.require_shared(*rest)
    is_vector = len(x.shape) == 1 and node.options["keep_num_dims"]
    return _on_lifted(b, node, [b.lift(x), *rest]) if is_vector else None


@batches("TRANSPOSE")
def transpose(b: BatchSketch, node: Operator, x: Tensor, permutation: Tensor) -> Tensor:
    order = (b.value(permutation, "permutation") % max(len(x.shape), 1)).tolist()
    if order[:1] == [0] or x.shape[:1] == (1,):
        return b.transpose(b.stack(x), [0, *filter(None, order)])
    return b.transpose(b.lift(x), [0, *(axis + 1 for axis in order)])


@batches("SLICE STRIDED_SLICE")
def slice_(b: BatchSketch, node: Operator, x: Tensor, *bounds: Tensor) -> Tensor:
    first, *others = sliced_ranges(b, node, x, *bounds)
    if first == range(x.shape[0]):
        return sliced(b, b.stack(x), dict(enumerate(others, 1)))
    return sliced(b, b.lift(x), dict(enumerate([first, *others], 1)))


@batches("DYNAMIC_UPDATE_SLICE")
def update(b: BatchSketch, node: Operator, x: Tensor, part: Tensor, start: Tensor) -> Tensor:
    require(not b.varies(start) and x.shape[0] == part.shape[0], "it has the batch built in")
    return b.again([b.stack(x), b.stack(part), start])


@batches("PAD PADV2 MIRROR_PAD TILE")
def grow(
    b: BatchSketch, node: Operator, x: Tensor, amounts: Tensor, *fill: Tensor
) -> list[Tensor] | None:
    nothing = int(node.op == "TILE")
    b.require_shared(*fill)
    if (b.value(amounts, "amounts")[0] == nothing).all():
        return None
    shifted = np.insert(b.facts.value(amounts), 0, nothing, axis=0)
    return _on_lifted(b, node, [b.lift(x), shifted, *fill])


@batches("BROADCAST_TO")
def broadcast_to(b: BatchSketch, node: Operator, x: Tensor, _: Tensor) -> Tensor:
    shape = node.outputs[0].shape
    before = aligned(x.shape, len(shape))
    if before[:1] == shape[:1]:
        rows = b.reshape(b.stack(x), stacked(before, b.copies))
        return b.broadcast(rows, stacked(shape, b.copies))
    return b.broadcast(b.lift(x, len(shape)), (b.copies, *shape))


@batches("GATHER")
def gather(
    b: BatchSketch, node: Operator, x: Tensor, indices: Tensor
) -> Tensor | list[Tensor] | None:
    axis, batch_dims = node.options["axis"] % len(x.shape), node.options["batch_dims"]
    if batch_dims:
        return b.again([b.stack(x), b.stack(indices)])
    if not b.varies(indices):
        return None if axis else _on_lifted(b, node, [b.lift(x), indices], axis=1)
    if b.varies(x):
        return _on_lifted(b, node, [b.lift(x), b.lift(indices)], axis=axis + 1, batch_dims=1)
    if not axis:
        return None
    # The copies come out in the place of the indexed axis, and must move to the front.
    outer, inner = math.prod(x.shape[:axis]), x.shape[axis + 1 :]
    y = b.again([x, b.lift(indices)], (*x.shape[:axis], *b.lifted(indices), *inner))
    rows = b.reshape(y, (outer, b.copies, math.prod((*indices.shape, *inner))))
    return b.transpose(rows, (1, 0, 2))


@batches("GATHER_ND")
def gather_nd(b: BatchSketch, node: Operator, x: Tensor, indices: Tensor) -> Tensor:
    depth, count = indices.shape[-1], math.prod(indices.shape[:-1])
    points = b.reshape(b.stack(indices), (b.copies, count, depth))
    if b.varies(x):
        offsets = np.zeros((b.copies, 1, depth), indices.dtype)
        offsets[:, 0, 0] = np.arange(b.copies) * x.shape[0]
        if b.facts.is_known(points):
            points = b.stored(b.facts.value(points) + offsets, points)
        else:
            points = b.emit("ADD", [points, offsets], points.shape)
    table = b.stack(x) if b.varies(x) else x
    return b.again([table, points], (b.copies, count, *x.shape[depth:]))


@batches("TRANSPOSE_CONV CONV_3D_TRANSPOSE")
def transposed_convolution(b: BatchSketch, node: Operator, *inputs: Tensor | None) -> Tensor:
    b.require_shared(inputs[1], *inputs[3:])
    return b.again([b.node.outputs[0].shape, *b.node.inputs[1:]])


@batches(
    "UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN "
    "BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN"
)
def sequence(
    b: BatchSketch, node: Operator, x: Tensor, *rest: Tensor | None
) -> list[Tensor] | None:
    """A time-major layer has its batch second, so the copies move there and back."""
    if not node.options["time_major"]:
        return None
    b.require_shared(*rest)
    steps, batch, depth = x.shape
    inner = (steps, b.copies * batch)
    rows = b.reshape(b.stack(x), (b.copies, steps, batch * depth))
    data = b.reshape(b.transpose(rows, (1, 0, 2)), (*inner, depth))
    outputs = [b.like(y, (*inner, y.shape[2]), node.op) for y in node.outputs]
    b.op(node.op, [data, *b.node.inputs[1:]], outputs, **node.options)
    b.operators[-1].intermediates = node.intermediates
    folded = [b.reshape(y, (steps, b.copies, batch * y.shape[2])) for y in outputs]
    return [b.transpose(y, (1, 0, 2)) for y in folded]
