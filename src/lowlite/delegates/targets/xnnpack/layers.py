"""The operators with weights: convolutions, FULLY_CONNECTED, BATCH_MATMUL and attention."""

import math
from collections.abc import Iterator

from lowlite.delegates.conditions import (
    bounded,
    constant,
    input_rank,
    input_types,
    option,
    output_rank,
    same_type,
    selected,
)
from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import Rule, Target, rule
from lowlite.delegates.targets import mediapipe
from lowlite.delegates.targets.xnnpack.tensors import (
    ANY,
    FLOAT,
    NOT_HALF,
    arity,
    clamps,
    data,
    fixed,
    is_normal,
    not_empty,
    parameters,
    scales,
    unless_per_tensor,
    unpacks,
    values,
)
from lowlite.model import Tensor

SIGNED_WEIGHTS = ("INT8", "INT4", "INT2")
LAYERS = "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED"
ATTENTION = [
    f"{kind}:odml.scaled_dot_product_attention" for kind in ("STABLEHLO_COMPOSITE", "CUSTOM")
]


def _channel_axis(node: Node) -> int:
    if node.op == "BATCH_MATMUL":
        return len(node.inputs[1].shape) - (2 if node.options["adj_y"] else 1)
    return 3 if node.op == "DEPTHWISE_CONV_2D" else 0


@rule
def weight_scales(node: Node) -> Iterator[str]:
    """Needs signed weights to have one scale or one for each output channel, and uint8 weights to
    have one, with quantized dimension 0."""
    weights = node.inputs[1]
    if weights.type == "UINT8":
        yield from unless_per_tensor("input 1", weights)
    elif weights.type in SIGNED_WEIGHTS and len(scales(weights)) > 1:
        if (axis := weights.quantization.axis) != _channel_axis(node):
            yield f"input 1 is quantized along axis {axis}, not {_channel_axis(node)}"
    elif weights.type in SIGNED_WEIGHTS and weights.quantization is None:
        yield "input 1 is not quantized"


@rule
def valid_quantization(node: Node, position: int) -> Iterator[str]:
    """Needs an integer input {position} to have positive normal scales, and a zero point that is in
    its type's range, or 0 for a bias or per-channel weights."""
    tensor = node.input(position)
    if tensor is None or tensor.type in FLOAT or not tensor.quantization:
        return
    label, found = f"input {position}", scales(tensor)
    if not is_normal(found):
        yield f"{label} has scale {next(scale for scale in found if not is_normal(scale)):g}"
    if not len(found) or (tensor.type == "INT32" and len(found) > 1):
        return
    spans = {"INT8": range(-128, 128), "UINT8": range(256)}
    allowed = spans.get(tensor.type, range(1)) if len(found) == 1 else range(1)
    if (zero_point := int(tensor.quantization.zero_point[0])) not in allowed:
        yield f"{label} has zero point {zero_point}"


@rule
def quantized_bias(node: Node, position: int) -> Iterator[str]:
    """Needs an int32 bias to be quantized, with quantized dimension 0."""
    if (bias := node.input(position)) and bias.type == "INT32":
        if bias.quantization is None or not len(scales(bias)):
            yield f"input {position} is not quantized"
        elif bias.quantization.axis != 0:
            yield f"input {position} has quantized dimension {bias.quantization.axis}"


@rule
def has_bias(node: Node) -> Iterator[str]:
    """Needs a bias."""
    if node.input(2) is None:
        yield "input 2 is omitted"


def _type_as_read(node: Node, tensor: Tensor) -> str:
    """Float16 constants are read in place if they serve only as layers' weights and biases."""
    producer = node.graph.producer(tensor)
    if producer and producer.op == "DEQUANTIZE" and unpacks(producer):
        readers = node.graph.consumers(tensor)
        in_place = all(x.op in LAYERS.split() and x.inputs[0] is not tensor for x in readers)
        if in_place and producer.inputs[0].type == "FLOAT16":
            return "FLOAT16"
    return tensor.type


@rule
def bias_suits_weights(node: Node) -> Iterator[str]:
    """Needs a float32 bias for float32 weights, and a float one for float16 weights; a DEQUANTIZE
    of float16 counts as float16."""
    if bias := node.input(2):
        of_weights, of_bias = _type_as_read(node, node.inputs[1]), _type_as_read(node, bias)
        if of_weights in FLOAT and of_bias not in (of_weights, "FLOAT32"):
            yield f"the weights are {of_weights.lower()} and the bias is {of_bias.lower()}"


def _unless_paired(node: Node, mixed: set[tuple[str, str]]) -> Iterator[str]:
    first, second = pair = node.inputs[0].type, node.inputs[1].type
    if first != second and pair not in mixed:
        yield f"input 0 is {first.lower()} and input 1 is {second.lower()}"


@rule
def same_weights(node: Node) -> Iterator[str]:
    """Needs weights of the input's type."""
    return _unless_paired(node, set())


@rule
def same_or_hybrid_weights(node: Node) -> Iterator[str]:
    """Needs input 1 to have the type of input 0, or to be int8 beside float32."""
    return _unless_paired(node, {("FLOAT32", "INT8")})


@rule
def same_or_narrow_weights(node: Node) -> Iterator[str]:
    """Needs weights of the input's type, or int8, int4 or int2 ones beside float or int8."""
    return _unless_paired(node, {(x, w) for x in (*FLOAT, "INT8") for w in SIGNED_WEIGHTS})


@rule
def enough_channels(node: Node) -> Iterator[str]:
    """Needs an input with at least as many channels as the weights."""
    if (given := node.inputs[0].shape[3]) < (needed := node.inputs[1].shape[3]):
        yield f"the input has {given} and the weights have {needed}"


@rule
def whole_multiplier(node: Node) -> Iterator[str]:
    """Needs `depth_multiplier` to divide the number of output channels."""
    multiplier, channels = node.options["depth_multiplier"], node.inputs[1].shape[3]
    if multiplier > 0 and channels % multiplier:
        yield f"depth_multiplier is {multiplier} for {channels} channels"


@rule
def plain_weights(node: Node) -> Iterator[str]:
    """Needs weights that are dense or come from DENSIFY, and no `quant_spec`."""
    if node.inputs[1].sparsity:
        yield "input 1 is sparse"
    if spec := node.options["quant_spec"]:
        yield f"quant_spec has {len(spec)} bytes"


@rule
def bias_per_unit(node: Node) -> Iterator[str]:
    """Needs a bias to have one element for each row of the weights."""
    bias, rows = node.input(2), node.inputs[1].shape[0]
    if bias and math.prod(bias.shape) != rows:
        yield f"the bias has {math.prod(bias.shape)} elements for {rows} rows"


@rule
def symmetric_weights(node: Node) -> Iterator[str]:
    """Needs an int8 input 1 to have zero point 0 if input 0 is an integer."""
    first, second = node.inputs[:2]
    if first.type not in FLOAT and second.type == "INT8" and (zero := parameters(second)[1]):
        yield f"input 1 has zero point {zero}"


@rule
def whole_bytes(node: Node) -> Iterator[str]:
    """Needs a row of int4 or int2 weights to fill whole bytes."""
    weights = node.inputs[1]
    if weights.shape[1] % {"INT4": 2, "INT2": 4}.get(weights.type, 1):
        yield f"a row has {weights.shape[1]} {weights.type.lower()} weights"


@rule
def narrow_scales(node: Node, block: int) -> Iterator[str]:
    """Needs blocks that are multiples of {block} weights, and a scale for each row of other int2
    weights."""
    weights = node.inputs[1]
    if weights.type not in SIGNED_WEIGHTS or not (found := weights.quantization):
        return
    if found.block_size % block:
        yield f"the block size is {found.block_size}"
    if weights.type == "INT2" and len(found.scale) not in (0, weights.shape[found.axis]):
        yield f"input 1 has {len(found.scale)} scales"


@rule
def matrices(node: Node) -> Iterator[str]:
    """Needs both inputs to have rank 2 or more."""
    for label, tensor in selected(node, "input", (0, 1)):
        if len(tensor.shape) < 2:
            yield f"{label} has rank {len(tensor.shape)}"


@rule
def per_tensor_product(node: Node) -> Iterator[str]:
    """Needs input 1 to have one scale if input 0 is int8."""
    if node.inputs[0].type == "INT8" and (count := len(scales(node.inputs[1]))) > 1:
        yield f"input 1 has {count} scales"


@rule
def transposed_channels(node: Node) -> Iterator[str]:
    """Needs 4 sizes in input 0, and weights with the channels of the input and of those sizes."""
    sizes, weights, x = node.inputs[:3]
    if sizes.shape != (4,):
        yield f"input 0 has shape {list(sizes.shape)}"
    elif (asked := values(node, 0)) and asked[3] != weights.shape[0]:
        yield f"the output has {asked[3]} channels and the weights make {weights.shape[0]}"
    if x.shape[3] != weights.shape[3]:
        yield f"the input has {x.shape[3]} channels and the weights read {weights.shape[3]}"


@rule
def transposed_geometry(node: Node) -> Iterator[str]:
    """Needs a kernel that fits in the output with VALID padding. With SAME, it needs a kernel no
    smaller than the stride, and an input whose size is the output's over the stride, rounded up."""
    if node.op == "CUSTOM":
        padding, strides, *_ = mediapipe.window_of(node)
        before, after = node.inputs[0].shape[1:3], node.output.shape[1:3]
    else:
        padding = node.options["padding"]
        strides = node.options["stride_h"], node.options["stride_w"]
        before, after = node.inputs[2].shape[1:3], tuple(values(node, 0)[1:3])
    if padding not in ("SAME", "VALID"):
        yield f"the padding is {padding}"
    kernel = node.inputs[1].shape[1:3]
    axes = zip(("height", "width"), before, after, kernel, strides, strict=False)
    for axis, size, result, taps, stride in axes:
        if padding == "VALID" and taps > result:
            yield f"the kernel's {axis} is {taps} and the output's is {result}"
        if padding == "SAME" and taps < stride:
            yield f"the kernel's {axis} is {taps} at stride {stride}"
        if padding == "SAME" and size != -(-result // stride):
            yield f"the {axis} goes from {size} to {result} at stride {stride}"


@rule
def attention_sizes(node: Node) -> Iterator[str]:
    """Needs one depth for queries, keys and values, and a mask whose last axis spans the keys and
    values."""
    queries, keys, results = (x.shape for x in node.inputs[:3])
    if len(set(depths := [queries[-1], keys[-1], results[-1]])) > 1:
        yield f"the depths are {depths}"
    if (mask := node.input(3)) and not keys[1] == results[1] == mask.shape[-1]:
        yield f"the mask spans {mask.shape[-1]} of {keys[1]} keys and {results[1]} values"


def _bias(position: int) -> tuple[Rule, ...]:
    types = input_types((*FLOAT, "INT32"), position)
    return types, quantized_bias(position=position), valid_quantization(position=position)


def declare(target: Target) -> None:
    weights = input_types(ANY, 1), weight_scales, valid_quantization(position=1)
    filled = not_empty(positions=(), outputs=True)

    def convolution(image: int, bias: int) -> tuple[Rule, ...]:
        ranks = input_rank(4, 4, *sorted((image, 1))), input_rank(1, 1, bias), output_rank(4, 4)
        return *ranks, filled, fixed(position=1), fixed(position=bias)

    target.takes(LAYERS, *data(ANY, 0), same_type(0), *_bias(2), bias_suits_weights)
    target.takes(
        "CONV_2D DEPTHWISE_CONV_2D",
        *arity(3),
        has_bias,
        *weights,
        *convolution(image=0, bias=2),
        bounded("stride_h stride_w dilation_h_factor dilation_w_factor", least=1),
    )
    target.takes("CONV_2D", same_or_hybrid_weights, enough_channels)
    target.takes(
        "DEPTHWISE_CONV_2D", same_weights, bounded("depth_multiplier", least=1), whole_multiplier
    )
    target.takes(
        "FULLY_CONNECTED",
        *arity(2, 3),
        plain_weights,
        option("weights_format", "DEFAULT"),
        input_types((*ANY, "INT4", "INT2"), 1),
        input_rank(2, 2, 1),
        not_empty(positions=(1,), outputs=False),
        weight_scales,
        narrow_scales(block=32),
        fixed(position=1),
        fixed(position=2),
        bias_per_unit,
        same_or_narrow_weights,
        symmetric_weights,
        whole_bytes,
    )
    target.takes(
        "TRANSPOSE_CONV",
        *arity(3, 4),
        input_types("INT32", 0),
        constant(0),
        *data(NOT_HALF, 2),
        *weights,
        *_bias(3),
        *convolution(image=2, bias=3),
        transposed_channels,
        transposed_geometry,
    )
    target.takes(f"{LAYERS} TRANSPOSE_CONV", clamps)
    target.takes(
        mediapipe.TRANSPOSED_CONVOLUTION,
        *arity(3),
        has_bias,
        *data(("FLOAT32",)),
        *convolution(image=0, bias=2),
        mediapipe.positive_window,
        transposed_geometry,
    )
    target.takes(
        "BATCH_MATMUL",
        *data(ANY, 0),
        *weights,
        same_or_hybrid_weights,
        symmetric_weights,
        per_tensor_product,
        matrices,
    )
    target.takes(ATTENTION, *data(("FLOAT32",), 0, 1, 2, 3), attention_sizes)
