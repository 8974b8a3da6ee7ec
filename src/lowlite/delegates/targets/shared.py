"""Rules about one operator's operands that several delegates happen to have."""

import math
from collections.abc import Iterator

from lowlite.delegates.conditions import activation, option, stored_values
from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import rule, warning

KEEP_AN_AXIS = "Give scalars the shape [1], and reduce with keepdims=True."


def padded_axes(node: Node) -> Iterator[tuple[int, int, tuple[int, int]]]:
    """Each axis of a padding operator, its extent and its two amounts, if those are constant."""
    amounts = stored_values(node.inputs[1])
    pairs = zip(amounts[::2], amounts[1::2], strict=False)
    return zip(range(len(amounts)), node.inputs[0].shape, pairs, strict=False)


@rule
def one_for_each_axis(node: Node) -> Iterator[str]:
    """Needs the other inputs to be vectors with one element for each axis of input 0."""
    data_rank = len(node.inputs[0].shape)
    for position, tensor in enumerate(node.inputs[1:], 1):
        if tensor.shape != (data_rank,):
            yield f"input {position} has shape {tensor.shape} for {data_rank} axes"


@rule
def single(node: Node, position: int) -> Iterator[str]:
    """Needs input {position} to have one element."""
    if (tensor := node.input(position)) and math.prod(tensor.shape) != 1:
        yield f"input {position} has shape {tensor.shape}"


@warning
def dropped_activation(node: Node) -> Iterator[str]:
    """The fused activation is left out, so only the output's range clamps the result."""
    yield from activation("NONE").findings(node)


@warning
def dropped_offset(node: Node) -> Iterator[str]:
    """`offset` is ignored, so the ends are taken as positions and the result is wrong."""
    yield from option("offset", False).findings(node)
