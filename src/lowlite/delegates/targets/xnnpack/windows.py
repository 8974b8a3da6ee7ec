"""Pooling and resizing."""

from collections.abc import Iterator

from lowlite.delegates.conditions import (
    bounded,
    constant,
    input_count,
    input_rank,
    input_types,
    output_count,
    output_rank,
    output_types,
)
from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import Target, rule
from lowlite.delegates.targets import mediapipe
from lowlite.delegates.targets.xnnpack.tensors import (
    ANY,
    CLAMPS,
    FLOAT,
    NOT_HALF,
    arity,
    clamps,
    data,
    not_empty,
    values,
)


@rule
def skips_nothing(node: Node) -> Iterator[str]:
    """Needs strides no larger than the window."""
    for step, size in (("stride_h", "filter_height"), ("stride_w", "filter_width")):
        if node.options[step] > node.options[size]:
            yield f"{step} is {node.options[step]} and {size} is {node.options[size]}"


@rule
def tiles_the_image(node: Node) -> Iterator[str]:
    """Needs strides that equal the window, and SAME or VALID padding."""
    window = mediapipe.window_of(node)
    if window.strides != window.size:
        yield f"the strides are {window.strides} and the window is {window.size}"
    if window.padding not in ("SAME", "VALID"):
        yield f"the padding is {window.padding}"


@rule
def positive_height(node: Node) -> Iterator[str]:
    """Needs a new height of at least 1."""
    if (size := values(node, 1)) and size[0] < 1:
        yield f"the new height is {size[0]}"


def declare(target: Target) -> None:
    target.takes("AVERAGE_POOL_2D", *data(FLOAT))
    target.takes("MAX_POOL_2D", *data(NOT_HALF, result=ANY))
    target.takes(
        "AVERAGE_POOL_2D MAX_POOL_2D",
        *arity(1),
        bounded("stride_h stride_w filter_height filter_width", least=1),
        skips_nothing,
        clamps,
    )
    target.takes(mediapipe.POOLING, input_count(1), output_count(2))
    target.takes(mediapipe.UNPOOLING, *arity(2))
    target.takes(
        [mediapipe.POOLING, mediapipe.UNPOOLING],
        input_types("FLOAT32", 0),
        output_types("FLOAT32", 0),
        input_rank(4, 4),
        output_rank(4, 4),
        not_empty(positions=(), outputs=True),
        mediapipe.positive_window,
        mediapipe.pooling_activation(allowed=CLAMPS),
        tiles_the_image,
    )
    target.takes(
        "RESIZE_BILINEAR",
        *arity(2),
        *data(NOT_HALF, 0, result=ANY),
        input_rank(4, 4, 0),
        output_rank(4, 4),
        not_empty(positions=(0,), outputs=True),
        input_types("INT32", 1),
        input_rank(1, 1, 1),
        constant(1),
        positive_height,
    )
