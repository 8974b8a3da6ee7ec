"""MediaPipe's custom operators, whose options delegates read as the runtime's own."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import rule
from lowlite.model.format.schema import ENUMS

TRANSPOSED_CONVOLUTION = "CUSTOM:Convolution2DTransposeBias"
POOLING = "CUSTOM:MaxPoolingWithArgmax2D"
UNPOOLING = "CUSTOM:MaxUnpooling2D"


class Window(NamedTuple):
    padding: str
    strides: tuple[int, int]  # height, width
    size: tuple[int, int]  # this and the activation belong to the pooling operators
    activation: str


def window_of(node: Node) -> Window:
    """The options are a C struct, and fields past their end are zero."""
    fields = struct.unpack_from("<6i", node.operator.custom_options.ljust(24, b"\0"))
    padding, stride_w, stride_h, width, height, activation = fields
    activations = dict(enumerate([*ENUMS["ActivationFunctionType"], "SIGMOID"]))
    return Window(
        {1: "SAME", 2: "VALID"}.get(padding, str(padding)),
        (stride_h, stride_w),
        (height, width),
        activations.get(activation, str(activation)),
    )


@rule
def positive_window(node: Node) -> Iterator[str]:
    """Needs strides and window sizes of at least 1."""
    window = window_of(node)
    if min(window.strides) < 1:
        yield f"the strides are {window.strides}"
    if node.name != TRANSPOSED_CONVOLUTION and min(window.size) < 1:
        yield f"the window is {window.size}"


@rule
def pooling_activation(node: Node, allowed: tuple[str, ...]) -> Iterator[str]:
    """Needs the fused activation to be {allowed}."""
    if (activation := window_of(node).activation) not in allowed:
        yield f"the fused activation is {activation}"
