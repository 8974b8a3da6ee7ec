"""Nodes that pass XNNPACK's test and then fail, when LiteRT allocates or invokes.

The delegate tests a node, claims it, and only then builds it. By then there is no way back to the
built-in kernel, so the whole model is lost.
"""

from collections.abc import Iterator

import numpy as np

from lowlite.delegates.conditions import labelled, rank, same_type
from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import Target, either, failure, warning
from lowlite.delegates.targets.xnnpack.elementwise import FLOAT_BINARY, FLOAT_UNARY
from lowlite.delegates.targets.xnnpack.layers import LAYERS, SIGNED_WEIGHTS
from lowlite.delegates.targets.xnnpack.tensors import (
    BYTES,
    FLOAT,
    MAX_RANK,
    is_normal,
    not_empty,
    parameters,
    ratio,
    scales,
    unless_same_quantization,
    unpacks,
    values,
)
from lowlite.model import Tensor

COPIES = (
    "DEPTH_TO_SPACE MAX_POOL_2D PAD RESIZE_BILINEAR SLICE SPACE_TO_DEPTH STRIDED_SLICE TRANSPOSE"
)


@failure
def high_rank(node: Node, most: int) -> Iterator[str]:
    """Needs tensors of rank at most {most}."""
    yield from rank(most).findings(node)


@failure
def unusable_scale(node: Node) -> Iterator[str]:
    """Needs scales that are positive, finite and not subnormal."""
    for label, tensor in labelled(node):
        if (
            tensor.type in (*BYTES, *SIGNED_WEIGHTS)
            and not is_normal(scales(tensor))
            and not unpacks(node)
        ):
            yield f"{label} has scale {scales(tensor).min():g}"


@failure
def unusable_block_scale(node: Node) -> Iterator[str]:
    """Needs the scale of every block of weights to be positive and finite."""
    quantization = node.inputs[1].quantization
    if quantization and quantization.block_scales:
        found = quantization.block_scales.data
        if not is_normal(found):
            unusable = found[~(np.isfinite(found) & (found > 0))]
            yield f"a block of input 1 has scale {unusable[0]:g}"


@failure
def changes_type(node: Node, positions: tuple[int, ...]) -> Iterator[str]:
    """Needs the output to have the data's type."""
    yield from same_type(*positions).findings(node)


@failure
def rescales(node: Node, positions: tuple[int, ...]) -> Iterator[str]:
    """Needs the output to have the data's scale and zero point."""
    return unless_same_quantization(node, positions, BYTES)


def _layer(node: Node) -> tuple[Tensor, Tensor, Tensor | None]:
    """The input, the weights and the bias."""
    first, last = (2, 3) if node.op == "TRANSPOSE_CONV" else (0, 2)
    return node.inputs[first], node.inputs[1], node.input(last)


@failure
def large_multiplier(node: Node, limit: int) -> Iterator[str]:
    """Needs a multiplier (input scale times weight scale over output scale) below {limit}."""
    x, weights, _ = _layer(node)
    if x.type in BYTES and len(scales(weights)):
        factors = [parameters(x)[0], scales(weights).max()]
        if (multiplier := ratio(factors, parameters(node.output)[0])) >= limit:
            yield f"the multiplier is {multiplier:g}"


@failure
def no_kernel(node: Node) -> Iterator[str]:
    """Needs a mixture of types for which it has a kernel."""
    x, weights, bias = _layer(node)
    if x.type in BYTES:
        suits = weights.type in (("UINT8",) if x.type == "UINT8" else SIGNED_WEIGHTS)
        biases: tuple[str, ...] = ("INT32",)
    else:
        suits = weights.type != "UINT8"
        biases = FLOAT if weights.type == "FLOAT16" else ("FLOAT32",)
    if not suits or x.type != node.output.type or (bias and bias.type not in biases):
        types = [tensor.type.lower() for tensor in (x, weights, bias) if tensor]
        yield f"the node takes {either(types, 'and')} to {node.output.type.lower()}"


@failure
def weight_zero_point(node: Node) -> Iterator[str]:
    """Needs signed weights to have no zero point, except in a hybrid CONV_2D."""
    weights = node.inputs[1]
    if weights.type not in SIGNED_WEIGHTS or not weights.quantization:
        return
    if node.op == "CONV_2D" and node.inputs[0].type in FLOAT:
        return
    offsets = {0, 8} if weights.type == "INT4" else {0}  # 8 marks unsigned nibbles
    if found := set(weights.quantization.zero_point.tolist()) - offsets:
        yield f"input 1 has zero point {min(found)}"


@failure
def mixed_bias_scales(node: Node) -> Iterator[str]:
    """Needs as many scales for the bias as for the weights."""
    _, weights, bias = _layer(node)
    if bias and bias.type == "INT32" and len(scales(bias)) != len(scales(weights)):
        yield f"the weights have {len(scales(weights))} scales and the bias {len(scales(bias))}"


@failure
def unsigned_product(node: Node) -> Iterator[str]:
    """Needs quantized matrices to be int8."""
    if node.inputs[0].type == "UINT8":
        yield "input 0 is uint8"


@failure
def empty_input(node: Node) -> Iterator[str]:
    """Needs inputs that are not empty."""
    yield from not_empty(positions=(), outputs=False).findings(node)


@failure
def unread_weights(node: Node) -> Iterator[str]:
    """Needs a reader for each constant that is dequantized."""
    if unpacks(node) and not node.graph.consumers(node.output):
        yield "output 0 has no reader"


@warning
def end_at_zero(node: Node) -> Iterator[str]:
    """An end of 0 is read as the end of the axis, so a result that should be empty is not."""
    for axis, end in enumerate(values(node, 2)):
        if end == 0 and not node.options["end_mask"] >> axis & 1 and not node.options["offset"]:
            yield f"the end of axis {axis} is 0"


@warning
def transposed_square(node: Node) -> Iterator[str]:
    """A TRANSPOSE that feeds both sides of a BATCH_MATMUL and nothing else gives a wrong product,
    unless it only swaps the last two axes."""
    (x, y), graph = node.inputs, node.graph
    readers, swap = {node}, graph.producer(y)
    if node.options["adj_y"] and swap and _matrix_transpose(swap):
        readers, y = {node, swap}, swap.inputs[0]
    elif node.options["adj_y"]:
        return
    is_private = set(graph.consumers(x)) == readers and x not in graph.outputs
    if x is not y or node.options["adj_x"] or not is_private:
        return
    source = graph.producer(x)
    if (order := _order(source)) and not _matrix_transpose(source):
        yield f"both inputs are one tensor, transposed by {order}"


def _order(node: Node | None) -> list[int]:
    """Of a TRANSPOSE that XNNPACK takes."""
    if not (node and node.op == "TRANSPOSE" and node.accepted):
        return []
    return [axis % len(node.output.shape) for axis in values(node, 1)]


def _matrix_transpose(node: Node | None) -> bool:
    """Whether it swaps only the last two axes, which XNNPACK folds into a product."""
    last = len(order := _order(node)) - 1
    return order == [*range(last - 1), last, last - 1]


def declare(target: Target) -> None:
    convolutions = "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV"
    target.require(high_rank(most=MAX_RANK), unusable_scale)
    unary = f"{FLOAT_UNARY} ELU LEAKY_RELU LOGISTIC TANH SOFTMAX"
    target.takes(f"{unary} {COPIES} RESHAPE", changes_type(positions=(0,)))
    target.takes(COPIES, rescales(positions=(0,)))
    target.takes(f"{FLOAT_BINARY} CONCATENATION", changes_type(positions=()))
    target.takes("CONCATENATION", rescales(positions=()))
    target.takes("SPLIT", changes_type(positions=(1,)), rescales(positions=(1,)))
    target.takes(
        f"{convolutions} FULLY_CONNECTED BATCH_MATMUL", large_multiplier(limit=256), no_kernel
    )
    target.takes(convolutions, mixed_bias_scales)
    target.takes(f"{LAYERS} BATCH_MATMUL", weight_zero_point)
    target.takes("BATCH_MATMUL", unsigned_product, transposed_square)
    target.takes("FULLY_CONNECTED", unusable_block_scale)
    target.takes("BATCH_MATMUL SOFTMAX", empty_input)
    target.takes("DEQUANTIZE", unread_weights)
    target.takes("STRIDED_SLICE", end_at_zero)
