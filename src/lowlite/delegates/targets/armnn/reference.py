"""What CpuRef, Arm NN's portable backend, answers when a visitor asks about a layer."""

from collections.abc import Iterator

from lowlite.delegates.conditions import (
    input_rank,
    input_types,
    labelled,
    output_rank,
    output_types,
    stored_values,
)
from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import Rule, Target, rule
from lowlite.delegates.targets.armnn import visitors
from lowlite.delegates.targets.armnn.padding import PADS
from lowlite.delegates.targets.armnn.visitors import shape_of
from lowlite.model import Tensor

PER_CHANNEL = "per-channel int8"
FLOATS = ("float32", "float16")
BYTES = ("int8", "uint8")
COMMON = (*FLOATS, *BYTES, "int16")
NUMBERS = (*COMMON, "int32")

cpu_ref = Target("CpuRef")
takes = cpu_ref.takes


def _type(tensor: Tensor) -> str:
    """Arm NN has a type of its own for int8 with several zero points."""
    quantization = tensor.quantization
    if tensor.type == "INT8" and quantization and len(quantization.zero_point) > 1:
        return PER_CHANNEL
    return tensor.type.lower()


def _inputs(node: Node, positions: tuple[int, ...]) -> list[tuple[str, Tensor]]:
    return [pair for pair in labelled(node, *positions) if pair[0].startswith("input")]


@rule
def _reads(node: Node, types: tuple[str, ...], positions: tuple[int, ...]) -> Iterator[str]:
    """Needs data of type {types}."""
    for label, tensor in _inputs(node, positions):
        if _type(tensor) not in types:
            yield f"{label} is {_type(tensor)}"


@rule
def _writes(node: Node, types: tuple[str, ...]) -> Iterator[str]:
    """Needs an output of type {types}."""
    if _type(node.output) not in types:
        yield f"the output is {_type(node.output)}"


@rule
def _alike(node: Node, positions: tuple[int, ...], with_output: bool) -> Iterator[str]:
    """Needs data of one type."""
    tensors = labelled(node, *positions) if with_output else _inputs(node, positions)
    (first_label, first), *others = tensors
    for label, tensor in others:
        if _type(tensor) != _type(first):
            yield f"{first_label} is {_type(first)} and {label} is {_type(tensor)}"


def data(*types: str, at: tuple[int, ...] = (0,)) -> tuple[Rule, Rule]:
    """The inputs at the positions (with none, all) and the outputs have one of the types."""
    return _reads(types=types, positions=at), _alike(positions=at, with_output=True)


takes(
    f"""{visitors.ACTIVATIONS} {visitors.POOLS} {visitors.POOLS_3D} {visitors.NORMALIZATIONS}
    SPACE_TO_DEPTH DEPTH_TO_SPACE SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND MEAN UNPACK SPLIT_V
    TRANSPOSE STRIDED_SLICE {PADS}""",
    *data(*COMMON),
)
takes("SPLIT", *data(*COMMON, at=(1,)))
takes("PRELU BATCH_MATMUL FULLY_CONNECTED", *data(*COMMON, at=(0, 1)))
takes(f"{visitors.UNARY} {visitors.REDUCTIONS} GATHER GATHER_ND", *data(*NUMBERS))
takes(f"{visitors.ARITHMETIC} CONCATENATION PACK", *data(*NUMBERS, at=()))
takes("FLOOR LOG_SOFTMAX", *data(*FLOATS))
takes("LOGICAL_AND LOGICAL_OR LOGICAL_NOT", *data("bool", at=()))
takes(f"SOFTMAX {visitors.RESIZES} {visitors.CONVOLUTIONS}", *data(*COMMON, PER_CHANNEL))
takes("TRANSPOSE_CONV", *data(*COMMON, PER_CHANNEL, at=(2,)))
takes("RESHAPE SQUEEZE EXPAND_DIMS", *data(*NUMBERS, "bool"))
takes("SLICE", *data("float32", *BYTES, "int16", "int32"))
takes("TILE REVERSE_V2", *data(*NUMBERS, PER_CHANNEL))
takes("SCATTER_ND", *data(*NUMBERS, PER_CHANNEL, at=(1,)), input_types("INT32", 0, 2))
takes("BROADCAST_TO", *data(*NUMBERS, PER_CHANNEL, "int64"))
takes("LSTM", *data(*FLOATS, "int16", at=()))
takes("UNIDIRECTIONAL_SEQUENCE_LSTM", *data("float32", "int8"))

takes("FLOOR_DIV", _writes(types=(*FLOATS, "int32")))  # DIV then FLOOR, which integers skip
takes("GATHER GATHER_ND REVERSE_V2", input_types("INT32", 1))
takes("BATCH_MATMUL", input_rank(2, 5, 0, 1))
takes("FULLY_CONNECTED", input_rank(0, 1, 2))
takes(visitors.CONVOLUTIONS, input_types("FLOAT32 FLOAT16 INT32", 2))
takes("UNIDIRECTIONAL_SEQUENCE_LSTM", input_types("FLOAT32 INT8", *range(1, 12), *range(20, 24)))
# Their tests count the output's elements, which raises for a scalar.
takes(
    f"{visitors.UNARY} LOGICAL_NOT PRELU CAST QUANTIZE RESHAPE SQUEEZE",
    output_rank(1, 5),
)
takes(
    visitors.COMPARISONS,
    _reads(types=(*NUMBERS, "bool"), positions=()),
    _alike(positions=(), with_output=False),
    output_types("BOOL"),
)
takes(
    "ARG_MAX ARG_MIN",
    _reads(types=(*NUMBERS, "int64"), positions=(0,)),
    output_types("INT32 INT64"),
)
takes("FILL", input_types("INT32", 0), _writes(types=(*FLOATS, "int32")))
takes("SHAPE", output_types("INT32"))
for _operator, _sources, _results in (
    ("CAST", (*NUMBERS, PER_CHANNEL, "int64"), (*NUMBERS, PER_CHANNEL, "int64")),
    ("QUANTIZE", (*COMMON, PER_CHANNEL), (*BYTES, PER_CHANNEL, "int16")),
    ("DEQUANTIZE", (*BYTES, "int16", "float16"), FLOATS),
):
    takes(_operator, _reads(types=_sources, positions=(0,)), _writes(types=_results))


@cpu_ref.rule(visitors.FUSING, types=COMMON)
def activation_has_a_kernel(node: Node, types: tuple[str, ...]) -> Iterator[str]:
    """Needs {types} for a fused activation."""
    if node.activation != "NONE" and _type(node.output) not in types:
        yield f"{node.activation} is fused on {_type(node.output)}"


@cpu_ref.rule(visitors.ACTIVATIONS)
def keeps_the_rank(node: Node) -> Iterator[str]:
    """Needs an output of the input's rank, and no scalar."""
    if (given := len(shape_of(node, 0))) != (made := len(node.output.shape)):
        yield f"rank {given} becomes rank {made}"


@cpu_ref.rule(visitors.ARITHMETIC, "PRELU")
def shapes_broadcast(node: Node) -> Iterator[str]:
    """Needs inputs that broadcast against each other."""
    first, second = shape_of(node, 0), shape_of(node, 1)
    if any(len({*pair} - {1}) > 1 for pair in zip(first[::-1], second[::-1], strict=False)):
        yield f"the shapes are {first} and {second}"


@cpu_ref.rule(visitors.CONVOLUTIONS, "TRANSPOSE_CONV")
def filter_matches_data(node: Node) -> Iterator[str]:
    """Needs a filter of the data's type, or 8 bits for both: neither hybrid nor 16x8."""
    given, weights = _type(node.inputs[2 * (node.op == "TRANSPOSE_CONV")]), _type(node.inputs[1])
    if given != weights and not {given, weights} <= {*BYTES, PER_CHANNEL}:
        yield f"the data is {given} and the filter is {weights}"


@cpu_ref.rule("FULLY_CONNECTED")
def bias_matches_weights(node: Node) -> Iterator[str]:
    """Needs a bias of the type of float weights, or an int32 one for quantized weights."""
    weights, bias = _type(node.inputs[1]), node.input(2)
    if bias and _type(bias) != (weights if weights in FLOATS else "int32"):
        yield f"the weights are {weights} and the bias is {_type(bias)}"


@cpu_ref.rule("DEPTHWISE_CONV_2D")
def quantized_has_a_bias(node: Node) -> Iterator[str]:
    """Needs a bias if the data is quantized."""
    if not node.input(2) and _type(node.inputs[0]) not in FLOATS:
        yield "there is no bias"


@cpu_ref.rule("DEQUANTIZE")
def one_scale(node: Node) -> Iterator[str]:
    """Needs one scale for the whole input."""
    if (quantization := node.inputs[0].quantization) and len(quantization.scale) > 1:
        yield f"input 0 has {len(quantization.scale)} scales"


@cpu_ref.rule("DEQUANTIZE")
def scalars_are_constant(node: Node) -> Iterator[str]:
    """Needs a scalar to be constant."""
    if not node.output.shape and not node.inputs[0].is_constant:
        yield "input 0 is a computed scalar"


@cpu_ref.rule("MEAN")
def mean_has_the_right_rank(node: Node) -> Iterator[str]:
    """Needs an output that keeps the rank or loses one for each listed axis, and is no scalar."""
    given, made = len(shape_of(node, 0)), len(node.output.shape)
    axes = len({axis % given for axis in stored_values(node.inputs[1])})
    if made not in (given, max(given - axes, 1) if axes else 1):
        yield f"{axes} axes take rank {given} to rank {made}"
