"""Nodes that Arm NN accepts, and then cannot build, aborts on or gets wrong.

A visitor asks a backend only about types. Shapes are validated when the whole network is optimized
and loaded, and an error there is an exception with no way back to LiteRT's kernels. Each rule
names the releases in which its fault was seen.
"""

import math
from collections.abc import Iterator

from lowlite.delegates.conditions import (
    input_rank,
    input_types,
    labelled,
    option,
    selected,
    stored_values,
)
from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import Rule, advises, failure, warning
from lowlite.delegates.targets.armnn.padding import PADS
from lowlite.delegates.targets.armnn.visitors import (
    COMPARISONS,
    REDUCTIONS,
    RESIZES,
    armnn,
    shape_of,
)
from lowlite.delegates.targets.shared import KEEP_AN_AXIS
from lowlite.model import Tensor

TESTED = "23.08"

# CpuRef copies these without looking at the values.
_COPIES = "CAST DEPTH_TO_SPACE EXPAND_DIMS RESHAPE SHAPE SLICE SQUEEZE STRIDED_SLICE TRANSPOSE"


def _runs_on_cpu_ref(node: Node) -> bool:
    return node.backends[0] == "CpuRef"


def _scales(tensor: Tensor) -> list[float]:
    return tensor.quantization.scale.tolist() if tensor.quantization else []


@advises(KEEP_AN_AXIS)
@failure
def no_scalar_results(node: Node) -> Iterator[str]:
    """Needs results of rank 1 or more."""
    for label, tensor in selected(node, "output", ()):
        # The visitors of these two make a vector of their result.
        if not tensor.shape and node.op not in ("DEQUANTIZE", "STRIDED_SLICE"):
            yield f"{label} has rank 0"


@failure
def no_empty_data(node: Node) -> Iterator[str]:
    """Needs tensors that are not empty (later releases refuse some such nodes instead)."""
    for label, tensor in labelled(node):
        is_parameter = tensor.is_constant and tensor.type in ("INT32", "INT64")
        if 0 in tensor.shape and not is_parameter:
            yield f"{label} has shape {list(tensor.shape)}"


@advises("Use int32 for plain integers.")
@failure
def integers_have_scales(node: Node) -> Iterator[str]:
    """Needs a scale for each int8, uint8 or int16 tensor that it computes with."""
    decodes = _runs_on_cpu_ref(node) and node.op not in _COPIES.split()
    for label, tensor in labelled(node):
        is_checked = tensor.type == "UINT8" and tensor in node.outputs
        is_decoded = decodes and tensor.type in ("INT8", "UINT8", "INT16")
        if (is_checked or is_decoded) and not any(_scales(tensor)):
            yield f"{label} is {tensor.type.lower()} with no scale"


@failure
def no_constant_conditions(node: Node) -> Iterator[str]:
    """Needs bool inputs to be computed."""
    for label, tensor in selected(node, "input", ()):
        if tensor.type == "BOOL" and tensor.is_constant:
            yield f"{label} is constant"


@failure
def computed_data(node: Node, position: int) -> Iterator[str]:
    """Needs the data to be computed, since it never connects a constant."""
    if node.inputs[position].is_constant:
        yield f"input {position} is constant"


@advises("Reshape the input of lower rank, with axes of size 1 in front.")
@failure
def equal_ranks(node: Node) -> Iterator[str]:
    """Needs both inputs to have the same rank."""
    if len(shape_of(node, 0)) != len(shape_of(node, 1)):
        yield f"the ranks are {len(node.inputs[0].shape)} and {len(node.inputs[1].shape)}"


@failure
def rows_are_given(node: Node) -> Iterator[str]:
    """Needs data of rank 1 or 2 to have the output's rows, since it flattens only higher ranks."""
    shape, depth = shape_of(node, 0), node.inputs[1].shape[1]
    if len(shape) <= 2 and shape[0] != math.prod(shape) // depth:
        yield f"the data has shape {list(shape)} for a depth of {depth}"


@failure
def shrinks_one_step(node: Node) -> Iterator[str]:
    """Needs a shrunk axis to have a positive stride, and an end within 1 of its beginning."""
    bounds = zip(*map(stored_values, node.inputs[1:4]), strict=False)
    for axis, (begin, end, stride) in enumerate(bounds):
        if node.options["shrink_axis_mask"] >> axis & 1 and (abs(end - begin) > 1 or stride < 0):
            yield f"axis {axis} goes from {begin} to {end} by {stride}"


@failure
def one_output_scale(node: Node) -> Iterator[str]:
    """Needs one scale for the whole output."""
    if _runs_on_cpu_ref(node) and (count := len(_scales(node.output))) > 1:
        yield f"the output has {count} scales"


@failure
def one_sampling_mode(node: Node) -> Iterator[str]:
    """Needs at most one of `align_corners` and `half_pixel_centers`."""
    if node.options["align_corners"] and node.options["half_pixel_centers"]:
        yield "both are set"


def _unreached(node: Node) -> Iterator[str]:
    """The axes along which a TRANSPOSE_CONV's output goes on past its last window."""
    weights, x = node.inputs[1:3]
    for axis, stride in ((1, node.options["stride_h"]), (2, node.options["stride_w"])):
        reach = (x.shape[axis] - 1) * stride + weights.shape[axis]
        if (size := node.output.shape[axis]) > reach:
            yield f"the windows cover {reach} of {size} along axis {axis}"


@failure
def windows_cover_the_output(node: Node) -> Iterator[str]:
    """Needs the windows to cover the whole output if the padding is VALID."""
    if node.options["padding"] == "VALID":
        yield from _unreached(node)


@warning
def negative_padding(node: Node) -> Iterator[str]:
    """SAME padding wraps round if the windows do not cover the output, so the result is wrong."""
    if node.options["padding"] == "SAME":
        yield from _unreached(node)


@warning
def groups_are_ignored(node: Node) -> Iterator[str]:
    """CpuRef ignores groups, so the result is wrong (later releases refuse the node instead)."""
    channels, depth = node.inputs[0].shape[-1], node.inputs[1].shape[-1]
    if "CpuRef" in node.backends and channels != depth:
        yield f"there are {channels // depth} groups"


@warning
def sparse_read_as_dense(node: Node) -> Iterator[str]:
    """Sparse weights are read as if they were dense, so the result is wrong."""
    if node.inputs[1].sparsity:
        yield "input 1 is sparse"


@warning
def pads_four_axes(node: Node) -> Iterator[str]:
    """CpuRef copies no data above rank 4, so the result is all padding."""
    if _runs_on_cpu_ref(node):
        yield from input_rank(0, 4, 0).findings(node)


@warning
def sequence_read_as_floats(node: Node) -> Iterator[str]:
    """CpuRef reads the sequence as float32 whatever its type, so it is wrong or crashes."""
    if _runs_on_cpu_ref(node):
        yield from input_types("FLOAT32", 0).findings(node)


def _seen(operators: str, *rules: Rule) -> None:
    armnn.takes(operators, *(rule.seen_in(TESTED) for rule in rules))


_GENERAL = (no_scalar_results, no_empty_data, integers_have_scales, no_constant_conditions)
armnn.require(*(rule.seen_in(TESTED) for rule in _GENERAL))
armnn.takes(COMPARISONS, equal_ranks.seen_in(f"{TESTED} to 24.02"))
_seen("BATCH_MATMUL LOGICAL_AND LOGICAL_OR", equal_ranks)
_seen(f"{PADS} PRELU UNPACK", computed_data(position=0))
_seen("SPLIT", computed_data(position=1))
_seen(
    f"MEAN {REDUCTIONS} L2_NORMALIZATION REVERSE_V2 SLICE STRIDED_SLICE",
    input_rank(0, 4, 0).failing,
)
_seen("PACK", input_rank(1, 4).failing)
_seen(f"{PADS} TILE", input_types("INT32", 1).failing)
_seen("PAD PADV2", pads_four_axes)
_seen("STRIDED_SLICE", *(option(name, 0).failing for name in ("ellipsis_mask", "new_axis_mask")))
_seen("STRIDED_SLICE", option("offset", False).failing, shrinks_one_step)
_seen("QUANTIZE", one_output_scale)
_seen(RESIZES, one_sampling_mode)
_seen("CONV_2D", groups_are_ignored)
_seen("FULLY_CONNECTED", rows_are_given, sparse_read_as_dense)
_seen("TRANSPOSE_CONV", windows_cover_the_output, negative_padding)
_seen("UNIDIRECTIONAL_SEQUENCE_LSTM", sequence_read_as_floats)
