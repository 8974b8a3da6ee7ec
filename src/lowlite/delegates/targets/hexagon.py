"""Qualcomm's Hexagon DSP delegate, at two revisions.

Acceptance never looks at scales, zero points or outputs' types. The builders that run afterwards
do, and what they cannot build fails the whole delegate: those cases are the warnings.
"""

import math
from collections.abc import Iterator

from lowlite.delegates.conditions import (
    activation,
    at_least,
    bounded,
    constant,
    input_count,
    input_types,
    inputs,
    labelled,
    option,
    rank,
    stored_values,
    version,
)
from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import Target, advises
from lowlite.delegates.targets.shared import dropped_activation, dropped_offset

BYTES = "UINT8 INT8"
INDICES = "INT32 INT64"

hexagon = Target(
    "hexagon",
    title="Hexagon",
    revision="TensorFlow's `tensorflow/lite/delegates/hexagon`, when it had RSQRT and still "
    "capped RESIZE_BILINEAR at 65; partition limits and warnings follow `hexagon-2026`",
    verified="Verdicts were compared with upstream's acceptance code, compiled and called on each "
    "node. Warnings come from reading its builders; nothing was run on a DSP.",
    max_partitions=4,
    min_nodes=2,
    static_only=True,
)
takes = hexagon.takes

clamps = activation("NONE RELU RELU6 RELU_N1_TO_1")
short_strides = bounded("stride_h stride_w", most=3)
exactly_version_1, exactly_version_2 = version(1, least=1), version(2, least=2)

hexagon.require(rank(4))

takes("ADD SUB MUL", version(2), inputs(BYTES, BYTES), clamps)
takes("MAXIMUM MINIMUM", version(2), inputs(BYTES, BYTES))
takes("SQUARED_DIFFERENCE", exactly_version_2, inputs("INT8", "INT8"))
takes("RSQRT", exactly_version_2, inputs("INT8"))
takes("RELU", exactly_version_2, inputs(BYTES))
takes("HARD_SWISH NEG", exactly_version_1, inputs(BYTES))
takes("RELU6 TANH LOGISTIC SOFTMAX QUANTIZE", version(2), inputs(BYTES))
takes("L2_NORMALIZATION MAX_POOL_2D AVERAGE_POOL_2D", version(2), inputs(BYTES), activation("NONE"))

takes("CONV_2D DEPTHWISE_CONV_2D", version(3), inputs(BYTES, BYTES, "INT32"), clamps, short_strides)
takes("CONV_2D", option("dilation_h_factor", 1), option("dilation_w_factor", 1))
takes(
    "TRANSPOSE_CONV",
    version(3),
    inputs("INT32", BYTES, BYTES, "INT32", optional=1),
    short_strides,
    option("padding", "SAME", "VALID"),
)
takes(
    "FULLY_CONNECTED",
    version(4),
    inputs(BYTES, BYTES, "INT32"),
    constant(2),
    clamps,
    option("keep_num_dims", False),
    option("weights_format", "DEFAULT"),
)

takes("ARG_MAX ARG_MIN TRANSPOSE", version(2), inputs(BYTES, "INT32"))
takes("MEAN PAD MIRROR_PAD", version(2), inputs(BYTES, "INT32"), constant(1))
takes("MIRROR_PAD", option("mode", "REFLECT", "SYMMETRIC"))
takes("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", version(3), inputs(BYTES, "INT32"), constant(1))
takes("CONCATENATION PACK", version(2), input_types(BYTES))
takes("RESHAPE", exactly_version_1, input_count(1, 2), input_types(BYTES, 0))
takes("SPACE_TO_DEPTH DEPTH_TO_SPACE", version(2), inputs(BYTES))
takes("SPLIT", version(2), inputs("INT32", BYTES), constant(0))
takes("SLICE", version(2), inputs(BYTES, INDICES, INDICES), constant(1, 2))
takes(
    "STRIDED_SLICE",
    version(2),
    inputs(BYTES, "INT32", "INT32", "INT32"),
    constant(1, 2, 3),
    option("ellipsis_mask", 0),
    option("new_axis_mask", 0),
    dropped_offset,
)
takes("CONCATENATION TRANSPOSE_CONV", dropped_activation)


def _pair(node: Node, pattern: str) -> tuple[int, int]:
    return node.options[pattern.format("h")], node.options[pattern.format("w")]


@hexagon.rule("DEPTHWISE_CONV_2D")
def dilation_without_stride(node: Node) -> Iterator[str]:
    """Needs strides of 1 in a dilated convolution."""
    dilation, strides = _pair(node, "dilation_{}_factor"), _pair(node, "stride_{}")
    if dilation != (1, 1) and strides != (1, 1):
        yield f"the dilation is {dilation} and the strides are {strides}"


@hexagon.rule("DEPTHWISE_CONV_2D")
def plain_depth_multiplier(node: Node) -> Iterator[str]:
    """Needs a `depth_multiplier` of 1, unless there is one input channel and no dilation."""
    multiplier, shape = node.options["depth_multiplier"], node.inputs[0].shape
    dilation = _pair(node, "dilation_{}_factor")
    if multiplier != 1 and (shape[3:] != (1,) or dilation != (1, 1)):
        yield f"depth_multiplier is {multiplier}, with input shape {shape} and dilation {dilation}"


@hexagon.rule("RESIZE_BILINEAR")
def size_is_a_pair(node: Node) -> Iterator[str]:
    """Needs a new size of 2 elements."""
    if (count := math.prod(node.inputs[1].shape)) != 2:
        yield f"the new size has {count} elements"


@hexagon.rule("RESIZE_BILINEAR", limit=65)
def size_is_small(node: Node, limit: int) -> Iterator[str]:
    """Needs a new height and width of at most {limit}."""
    size = stored_values(node.inputs[1])
    if max(size, default=0) > limit:
        yield f"the new size is {'x'.join(map(str, size))}"


@advises("Quantize the model fully, so that every 8-bit tensor has a scale.")
@hexagon.failure()
def unquantized_bytes(node: Node) -> Iterator[str]:
    """Needs every 8-bit tensor to have a scale."""
    if node.op != "RESHAPE":  # the one builder that passes no range along
        for label, tensor in labelled(node):
            if tensor.type in BYTES.split() and not tensor.quantization:
                yield f"{label} is {tensor.type.lower()} without quantization"


@hexagon.failure("CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV")
def computed_weights(node: Node) -> Iterator[str]:
    """Needs the weights, and the bias of TRANSPOSE_CONV, to be constant."""
    yield from constant(1, 3).findings(node)


@hexagon.failure("ARG_MAX ARG_MIN")
def computed_axis(node: Node) -> Iterator[str]:
    """Needs the axis to be constant."""
    yield from constant(1).findings(node)


@hexagon.warning("MEAN")
def shifted_negative_axis(node: Node) -> Iterator[str]:
    """Below rank 4 even a negative axis is shifted to fit four dimensions, to a wrong one."""
    input_rank = len(node.inputs[0].shape)
    for axis in stored_values(node.inputs[1]):
        if axis < 0 and input_rank < 4:
            yield f"an axis is {axis} at rank {input_rank}"


hexagon_2026 = hexagon.derive(
    "hexagon-2026", revision="LiteRT f67457790c9c (2026-08-21), `tflite/delegates/hexagon`"
)
hexagon_2026.drop("RESIZE_BILINEAR", size_is_small)
hexagon_2026.takes("CONCATENATION PACK", at_least(1), at_least(1, "output"))


@hexagon_2026.rule("FULLY_CONNECTED")
def weights_have_one_scale(node: Node) -> Iterator[str]:
    """Needs weights that are quantized neither per channel nor by blocks."""
    quantization = node.inputs[1].quantization
    if quantization is None or quantization.axes:  # upstream overlooks the multi-axis form
        return
    if quantization.block_scales:
        yield f"the weights are quantized in blocks of {quantization.block_size}"
    elif len(quantization.scale) > 1:
        yield f"the weights have {len(quantization.scale)} scales"


@hexagon_2026.rule("MAX_POOL_2D", limit=12)
def padded_window_is_small(node: Node, limit: int) -> Iterator[str]:
    """Needs window sides of at most {limit} with SAME padding."""
    height, width = node.options["filter_height"], node.options["filter_width"]
    if node.options["padding"] == "SAME" and max(height, width) > limit:
        yield f"the window is {height}x{width}"


@hexagon_2026.rule("DEPTHWISE_CONV_2D", limit=2)
def filter_is_tall(node: Node, limit: int) -> Iterator[str]:
    """Needs a filter height of at least {limit}."""
    for height in node.inputs[1].shape[1:2]:
        if height < limit:
            yield f"the filter's height is {height}"
