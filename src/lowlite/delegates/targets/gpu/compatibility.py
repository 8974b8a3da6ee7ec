"""The compatibility check. It looks at options and shapes, and hardly at types."""

import math
from collections.abc import Iterator

from lowlite.delegates.conditions import (
    activation,
    at_least,
    bounded,
    input_count,
    input_rank,
    input_types,
    option,
    output_count,
    output_rank,
    same_type,
    selected,
)
from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import Target, either, rule
from lowlite.delegates.targets import mediapipe
from lowlite.delegates.targets.gpu.operands import (
    FLOAT,
    computed,
    computed_inputs,
    fixed,
    not_fixed,
    reads,
    stored,
)

UNARY = "ABS COS ELU EXP FLOOR GELU LOG LOGISTIC NEG RSQRT SIGN SIN SQRT SQUARE TANH"
COMPARISONS = "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL"
BINARY = "DIV FLOOR_DIV FLOOR_MOD LOGICAL_AND MAXIMUM MINIMUM POW SQUARED_DIFFERENCE SUB"
RELUS = "LEAKY_RELU RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1"
ACTIVATIONS = ("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH")


@rule
def ranks_line_up(node: Node) -> Iterator[str]:
    """Needs inputs of one rank, unless one is a scalar or a vector. An input of shape [n, h, w, c]
    may also meet [n, c], or if n is 1, [1, 1] or any of rank 3."""
    short, long = sorted((tensor.shape for tensor in node.inputs), key=len)
    if len(short) < 2 or len(short) == len(long):
        return
    if len(long) == 4 and short == (long[0], long[3]):
        return
    if not (len(long) == 4 and long[0] == 1 and (len(short) == 3 or short == (1, 1))):
        yield f"the shapes are {either([list(tensor.shape) for tensor in node.inputs], 'and')}"


@rule
def known_cast(node: Node) -> Iterator[str]:
    """Needs a cast between bool and float, or among float32 and int32."""
    before, after = node.inputs[0].type, node.output.type
    types = {before, after}
    if not types <= {"FLOAT32", "INT32"} and types not in [{"BOOL", each} for each in FLOAT]:
        yield f"the cast is from {before.lower()} to {after.lower()}"


@rule
def input_is_not(node: Node, type: str) -> Iterator[str]:
    """Needs input 0 not to be {type}."""
    if node.inputs[0].type.lower() == type:
        yield f"input 0 is {type}"


@rule
def depthwise_sizes(node: Node) -> Iterator[str]:
    """Needs the input's batch, and `depth_multiplier` times its channels, in the output, the
    weights and the bias; an omitted bias counts as one channel."""
    x, weights, result = node.inputs[0].shape, node.inputs[1].shape, node.output.shape
    if x[0] != result[0]:
        yield f"the batch goes from {x[0]} to {result[0]}"
    channels = {"the input gives": x[3] * node.options["depth_multiplier"]}
    channels["the weights have"] = weights[3]
    if len(node.inputs) > 2:
        bias = node.inputs[2]
        channels["the bias has"] = math.prod(bias.shape) if bias else 1
    for source, count in channels.items():
        if count != result[3]:
            yield f"{source} {count} of {result[3]} channels"


@rule
def keeps_rank(node: Node) -> Iterator[str]:
    """Needs the output to have the input's rank if `keep_num_dims` is set."""
    before, after = len(node.inputs[0].shape), len(node.output.shape)
    if node.options["keep_num_dims"] and before != after:
        yield f"the rank goes from {before} to {after}"


@rule
def lstm_operands(node: Node) -> Iterator[str]:
    """Needs 20 or 24 inputs and 1 output for the full kernel; for the basic one 5 inputs, 2 of
    them constant, and 4 outputs."""
    inputs, outputs = len(node.inputs), len(node.outputs)
    if node.options["kernel_type"] == "FULL":
        if inputs not in (20, 24) or outputs != 1:
            yield f"there are {inputs} inputs and {outputs} outputs"
    elif (inputs, constant := inputs - len(computed(node)), outputs) != (5, 2, 4):
        yield f"there are {inputs} inputs, {constant} of them constant, and {outputs} outputs"


@rule
def basic_lstm_never_clips(node: Node) -> Iterator[str]:
    """Needs `cell_clip` and `proj_clip` to be 0 in the basic kernel."""
    for name in ("cell_clip", "proj_clip"):
        if node.options["kernel_type"] == "BASIC" and node.options[name]:
            yield f"{name} is {node.options[name]:g}"


@rule
def basic_lstm_depth(node: Node) -> Iterator[str]:
    """Needs the depth of the basic kernel's gates to be a multiple of 4."""
    if node.options["kernel_type"] == "BASIC" and (depth := node.outputs[3].shape[-1]) % 4:
        yield f"output 3 has a depth of {depth}"


@rule
def one_hot_layout(node: Node) -> Iterator[str]:
    """Needs `axis` to be -1, and indices of size 1 along every axis but the last and, from rank 4,
    the first."""
    shape, axis = node.inputs[0].shape, node.options["axis"]
    # Upstream means to allow the last axis, but compares with that axis's size.
    if axis != -1 and (axis,) != shape[-1:]:
        yield f"axis is {axis}"
    if any(size != 1 for size in shape[len(shape) > 3 : -1]):
        yield f"the indices have shape {list(shape)}"


@rule
def scalar_levels(node: Node) -> Iterator[str]:
    """Needs scalar on and off values."""
    for label, tensor in selected(node, "input", (2, 3)):
        if tensor.shape not in ((), (1,)):
            yield f"{label} has shape {list(tensor.shape)}"


@rule
def whole_or_scalar_choices(node: Node) -> Iterator[str]:
    """Needs inputs 1 and 2 to be scalars or to have the output's shape."""
    for label, tensor in selected(node, "input", (1, 2)):
        if tensor.shape not in ((), (0,), (1,), node.output.shape):
            yield f"{label} has shape {list(tensor.shape)} for {list(node.output.shape)}"


@rule
def no_computed_matrices(node: Node) -> Iterator[str]:
    """Needs inputs 1 and 2 to be constant if they have rank 2."""
    for label, tensor in selected(node, "input", (1, 2)):
        if len(tensor.shape) == 2 and not stored(node, tensor):
            yield f"{label} is computed and has rank 2"


@rule
def condition_broadcasts(node: Node) -> Iterator[str]:
    """Needs a condition that broadcasts to the output from its last axis."""
    condition, result = node.inputs[0].shape, node.output.shape
    pairs = zip(condition[::-1], result[::-1], strict=False)
    if len(condition) > len(result) or any(size not in (1, wanted) for size, wanted in pairs):
        yield f"the condition has shape {list(condition)} for {list(result)}"


@rule
def one_sampling_mode(node: Node) -> Iterator[str]:
    """Needs at most one of `align_corners` and `half_pixel_centers`."""
    if node.options["align_corners"] and node.options["half_pixel_centers"]:
        yield "both are set"


@rule
def pads_an_image(node: Node) -> Iterator[str]:
    """Needs paddings of shape [3, 2] or [4, 2]."""
    if (shape := node.inputs[1].shape) not in ((3, 2), (4, 2)):
        yield f"the paddings have shape {list(shape)}"


@rule
def warp_fits(node: Node) -> Iterator[str]:
    """Needs a warp with the data's batch and at least 2 channels."""
    data, warp = (tensor.shape for tensor in node.inputs)
    if data[0] != warp[0] or warp[3] < 2:
        yield f"the warp has shape {list(warp)} for {list(data)}"


def _declare_elementwise(target: Target) -> None:
    target.takes(f"{RELUS} PRELU")
    target.takes(UNARY, input_count(1))
    target.takes(f"{UNARY} CAST HARD_SWISH QUANTIZE", *reads(1))
    target.takes(f"{BINARY} GATHER", input_count(2), *reads(1, 2))
    target.takes(f"ADD ADD_N MUL {COMPARISONS}", input_count(2))
    target.takes("ADD MUL", ranks_line_up)
    target.takes("DIV MUL SUB", activation(ACTIVATIONS))
    target.takes("CAST", known_cast)
    target.takes("DENSIFY", *reads(0))
    target.takes("DEQUANTIZE", input_count(1), output_count(1), input_is_not(type="int16"))
    target.takes(
        "SELECT SELECT_V2",
        input_count(3),
        output_count(1),
        input_types(("BOOL", *FLOAT), 0),
        condition_broadcasts,
        whole_or_scalar_choices,
        no_computed_matrices,
    )
    target.takes("SOFTMAX", option("beta", 1))
    reductions = "MEAN REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM"
    target.takes(reductions, *reads(1))
    target.takes("CUMSUM", input_types(FLOAT, 0), same_type(0))
    target.takes(f"{reductions} CUMSUM", input_count(2), input_types("INT32", 1), fixed(position=1))


def _declare_layers(target: Target) -> None:
    convolutions, pools = "CONV_2D DEPTHWISE_CONV_2D", "AVERAGE_POOL_2D MAX_POOL_2D"
    target.takes(f"{convolutions} TRANSPOSE_CONV", *reads(1, 2))
    target.takes(f"{convolutions} {pools} TRANSPOSE_CONV", bounded("stride_h stride_w", least=1))
    target.takes(f"{convolutions} {pools}", activation(ACTIVATIONS))
    target.takes(convolutions, bounded("dilation_h_factor dilation_w_factor", least=1))
    target.takes(pools, *reads(1), bounded("filter_height filter_width", least=1))
    target.takes(
        "DEPTHWISE_CONV_2D",
        input_rank(4, 4, 0, 1),
        output_rank(4, 4),
        depthwise_sizes,
    )
    target.takes(
        "FULLY_CONNECTED",
        option("weights_format", "DEFAULT"),
        computed_inputs(counts=(0, 1, 2)),
        not_fixed(position=0),
        keeps_rank,
    )
    target.takes("BATCH_MATMUL", input_count(2), output_count(1))
    target.takes(
        "LSTM", lstm_operands, activation("TANH"), basic_lstm_never_clips, basic_lstm_depth
    )
    target.takes("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", *reads(1))
    target.takes("RESIZE_BILINEAR", one_sampling_mode)


def _declare_custom(target: Target) -> None:
    window = mediapipe.positive_window
    target.takes("CUSTOM:Resampler", *reads(2), input_rank(4, 4), warp_fits)
    target.takes(mediapipe.TRANSPOSED_CONVOLUTION, at_least(2), window)
    target.takes(mediapipe.POOLING, computed_inputs(counts=(1,)), output_count(2), window)
    target.takes(mediapipe.UNPOOLING, *reads(2), window)


def _declare_movement(target: Target) -> None:
    target.takes("CONCATENATION PACK SPLIT SPLIT_V UNPACK")
    target.takes("DEPTH_TO_SPACE RESHAPE SPACE_TO_DEPTH TILE TRANSPOSE", *reads(1))
    target.takes("DEPTH_TO_SPACE SPACE_TO_DEPTH", bounded("block_size", least=2))
    target.takes("MIRROR_PAD PAD PADV2", *reads(1), pads_an_image)
    target.takes("MIRROR_PAD", option("mode", "REFLECT"))
    target.takes("SLICE", input_count(3))
    masks = ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
    target.takes("STRIDED_SLICE", input_count(4), *(option(mask, 0) for mask in masks))
    target.takes("SLICE STRIDED_SLICE", input_rank(3, 4, 0))
    target.takes("GATHER", input_types("INT32", 1), input_rank(1, 1, 1))
    target.takes(
        "ONE_HOT",
        input_types("INT32", 0),
        input_types("FLOAT32", 2, 3),
        fixed(position=2),
        fixed(position=3),
        scalar_levels,
        one_hot_layout,
    )


def declare(target: Target) -> None:
    _declare_elementwise(target)
    _declare_layers(target)
    _declare_movement(target)
    _declare_custom(target)
