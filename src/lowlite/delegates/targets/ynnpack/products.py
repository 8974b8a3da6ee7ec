"""YNNPACK's convolutions, matrix products and attention."""

from collections.abc import Iterator

from lowlite.delegates.conditions import (
    at_least,
    bounded,
    input_count,
    input_rank,
    input_types,
    option,
    output_count,
    output_rank,
    output_types,
    same_type,
)
from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import rule
from lowlite.delegates.targets.ynnpack.tensors import (
    FLOATS,
    MAX_RANK,
    PER_BYTE,
    known_activation,
    not_empty,
    supported,
    ynnpack,
)

INTEGER_WEIGHTS = ("INT8", *PER_BYTE)
CONVOLUTIONS = "CONV_2D DEPTHWISE_CONV_2D"


def _named(*functions: str) -> list[str]:
    return [f"{kind}:{name}" for name in functions for kind in ("CUSTOM", "STABLEHLO_COMPOSITE")]


MATRIX_PRODUCTS = ["BATCH_MATMUL", *_named("odml.runtime_bmm")]
ATTENTION = _named("odml.scaled_dot_product_attention", "odml.sdpa_transposed")


def _types(node: Node) -> str:
    inputs = ", ".join(tensor.type if tensor else "omitted" for tensor in node.inputs)
    return f"the inputs are ({inputs}) and the output is {node.output.type}".lower()


@rule
def product_types(node: Node, integer_outputs: tuple[str, ...], text: str) -> Iterator[str]:
    """Needs int8 data to have weights of int8 or narrower and {text}, and float data to have a
    float result."""
    data, weights = (tensor.type for tensor in node.inputs[:2])
    if data == "INT8":
        fits = weights in INTEGER_WEIGHTS and node.output.type in integer_outputs
    else:
        fits = data not in FLOATS or node.output.type in FLOATS
    if not fits:
        yield _types(node)


takes = ynnpack.takes

takes("CONV_2D", *supported(per_channel=(1, 2)))
takes("DEPTHWISE_CONV_2D", *supported(per_channel=(1,)))
takes(
    CONVOLUTIONS,
    input_count(3),
    output_count(1),
    input_types((*FLOATS, "INT8", "UINT8"), 0),
    same_type(0),
    input_rank(4, 4, 0, 1),
    input_rank(1, 1, 2),
    bounded("stride_h stride_w dilation_h_factor dilation_w_factor", least=1),
    known_activation,
)
takes(
    ["FULLY_CONNECTED", *MATRIX_PRODUCTS],
    output_count(1),
    not_empty(positions=(0, 1)),
    input_types((*FLOATS, "INT8"), 0),
    input_types((*FLOATS, *INTEGER_WEIGHTS), 1),
)
takes(
    "FULLY_CONNECTED",
    input_count(2, 3),
    *supported(per_channel=(1, 2)),
    product_types(integer_outputs=("INT8",), text="an int8 result"),
    input_rank(2, MAX_RANK, 0),
    input_rank(2, 2, 1),
    known_activation,
)
takes(
    MATRIX_PRODUCTS,
    at_least(2),
    *supported(0, 1, per_channel=(1,)),
    product_types(integer_outputs=("INT8", "INT32"), text="an int8 or int32 result"),
    input_rank(2, MAX_RANK, 0, 1),
)
takes(
    ATTENTION,
    at_least(3),
    output_count(1),
    input_types(FLOATS, 0, 1, 2),
    output_types(FLOATS),
    input_rank(4, 4, 0, 1, 2),
    output_rank(4, 4),
    input_types((*FLOATS, "BOOL", "INT32"), 3),
    input_types("INT32", 4),
)


@ynnpack.rule(CONVOLUTIONS)
def convolution_types(node: Node) -> Iterator[str]:
    """Needs a bias. It needs an int8 filter and an int32 bias for 8-bit data, and the data's own
    type for float data."""
    data, weights, bias = (tensor and tensor.type for tensor in map(node.input, range(3)))
    wanted = ("INT8", "INT32") if data in ("INT8", "UINT8") else (data, data)
    if (weights, bias) != wanted:
        yield _types(node)


@ynnpack.rule(CONVOLUTIONS)
def channels_agree(node: Node) -> Iterator[str]:
    """Needs the channel counts of the data, the filter, the bias and the output to agree."""
    data, weights, output = node.inputs[0].shape, node.inputs[1].shape, node.output.shape
    if node.op == "CONV_2D":
        channels, divides = weights[0], data[3] % weights[3] == 0
    else:
        channels, divides = weights[3], weights[0] == 1 and weights[3] % data[3] == 0
    if not divides:
        yield f"the filter has shape {weights} for {data[3]} input channels"
    if (bias := node.input(2)) and bias.shape[:1] != (channels,):
        yield f"the bias has shape {bias.shape} for {channels} output channels"
    if output and output[3:] != (channels,):  # a file may leave the output's shape out
        yield f"the output has shape {output} for {channels} channels"


@ynnpack.rule("DEPTHWISE_CONV_2D")
def multiplier_agrees(node: Node) -> Iterator[str]:
    """Needs a positive `depth_multiplier` to agree with the shapes."""
    stated, actual = node.options["depth_multiplier"], node.inputs[1].shape[3]
    actual //= node.inputs[0].shape[3]
    if stated > 0 and stated != actual:
        yield f"depth_multiplier is {stated} where the shapes give {actual}"


@ynnpack.rule("FULLY_CONNECTED")
def bias_type(node: Node) -> Iterator[str]:
    """Needs an int32 bias for int8 data, and a float one for float data."""
    data, bias = node.inputs[0].type, node.input(2)
    wanted = ("INT32",) if data == "INT8" else FLOATS
    if bias and data in (*FLOATS, "INT8") and bias.type not in wanted:
        yield f"the data is {data} and the bias is {bias.type}".lower()


@ynnpack.rule("FULLY_CONNECTED")
def units_fill_bytes(node: Node) -> Iterator[str]:
    """Needs an even number of units for 4-bit weights, and a multiple of 4 for 2-bit ones."""
    weights = node.inputs[1]
    if weights.shape[0] % PER_BYTE.get(weights.type, 1):
        yield f"there are {weights.shape[0]} units of {weights.type.lower()}"


@ynnpack.rule("BATCH_MATMUL")
def hybrid_is_asymmetric(node: Node) -> Iterator[str]:
    """Needs `asymmetric_quantize_inputs` to be set for float data with integer weights."""
    if node.inputs[0].type in FLOATS and node.inputs[1].type in INTEGER_WEIGHTS:
        yield from option("asymmetric_quantize_inputs", True).findings(node)


@ynnpack.rule("STABLEHLO_COMPOSITE")
def composite_is_inlined(node: Node) -> Iterator[str]:
    """Needs any other composite to be inlined first, so that it can judge the nodes of its
    decomposition."""
    yield f"the composite is {node.options['name']!r}"


@ynnpack.warning("FULLY_CONNECTED")
def shuffled_weights(node: Node) -> Iterator[str]:
    """`weights_format` is ignored, so shuffled weights give a wrong result."""
    yield from option("weights_format", "DEFAULT").findings(node)


@ynnpack.warning(["FULLY_CONNECTED", *CONVOLUTIONS.split()])
def sparse_weights(node: Node) -> Iterator[str]:
    """Sparse weights are read as if they were dense, so the result is wrong."""
    if node.inputs[1].sparsity:
        yield "input 1 is sparse"
