"""YNNPACK's elementwise operators, softmax and conversions."""

from collections.abc import Iterator

from lowlite.delegates.conditions import (
    input_count,
    input_types,
    labelled,
    output_count,
    output_types,
    same_type,
)
from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import rule
from lowlite.delegates.targets.ynnpack.tensors import (
    FLOATS,
    PER_BYTE,
    is_quantized,
    known_activation,
    supported,
    ynnpack,
)

UNARY = """ABS CEIL COS EXP FLOOR LOG LOGISTIC NEG ROUND RSQRT SIGN SIN SQRT SQUARE TANH
    ELU GELU HARD_SWISH LEAKY_RELU RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1
    STABLEHLO_ABS STABLEHLO_COSINE STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG
    STABLEHLO_LOGISTIC STABLEHLO_NEGATE STABLEHLO_RSQRT STABLEHLO_TANH"""
BINARY = """ADD SUB MUL DIV MAXIMUM MINIMUM POW SQUARED_DIFFERENCE PRELU
    STABLEHLO_ADD STABLEHLO_SUBTRACT STABLEHLO_MULTIPLY STABLEHLO_DIVIDE STABLEHLO_MAXIMUM
    STABLEHLO_MINIMUM STABLEHLO_POWER"""
CONVERSIONS = "CAST STABLEHLO_CONVERT"


@rule
def whole_bytes(node: Node, side: str) -> Iterator[str]:
    """Needs every {side} to have at least 8 bits."""
    for label, tensor in labelled(node):
        if label.startswith(side) and tensor.type in PER_BYTE:
            yield f"{label} is {tensor.type.lower()}"


@rule
def unquantized(node: Node, side: str) -> Iterator[str]:
    """Needs an {side} that is not quantized."""
    if is_quantized(tensor := node.inputs[0] if side == "input" else node.output):
        yield f"the {side} is quantized {tensor.type.lower()}"


takes = ynnpack.takes
one_to_one = (input_count(1), output_count(1), *supported())
whole_input, whole_output = whole_bytes(side="input"), whole_bytes(side="output")

takes(UNARY, *one_to_one, whole_input, whole_output, same_type())
takes(CONVERSIONS, *one_to_one, whole_input, whole_output)
takes("SOFTMAX LOG_SOFTMAX", *one_to_one, same_type())
takes("QUANTIZE", *one_to_one, unquantized(side="input"), whole_output)
takes("DEQUANTIZE", *one_to_one, unquantized(side="output"), whole_input)

takes(BINARY, input_count(2), output_count(1), *supported(), whole_input, whole_output)
takes("ADD SUB MUL DIV", known_activation)
takes("DIV STABLEHLO_DIVIDE", output_types(FLOATS))

takes(
    "STABLEHLO_CLAMP",
    input_count(3),
    output_count(1),
    *supported(),
    input_types(("FLOAT32", "FLOAT64", *PER_BYTE), 1),
    same_type(),
)


@ynnpack.rule(CONVERSIONS)
def converts_no_constant(node: Node) -> Iterator[str]:
    """Needs an input that is not a constant or a variable: LiteRT converts a constant only once."""
    source = node.inputs[0]
    if source.is_constant or source.is_variable:
        yield f"the input is a {'variable' if source.is_variable else 'constant'}"


@ynnpack.rule(CONVERSIONS)
def truncates_nothing(node: Node) -> Iterator[str]:
    """Needs a conversion other than from float32 or float16 to an integer, which it would round."""
    yield from _float_to_integer(node, ("FLOAT32", "FLOAT16"))


@ynnpack.warning(CONVERSIONS)
def rounds_instead_of_truncating(node: Node) -> Iterator[str]:
    """A conversion from bfloat16 or float64 to an integer rounds, where LiteRT truncates."""
    yield from _float_to_integer(node, ("BFLOAT16", "FLOAT64"))


def _float_to_integer(node: Node, floats: tuple[str, ...]) -> Iterator[str]:
    source, result = node.inputs[0].type, node.output.type
    if source in floats and result in ("INT32", "INT16", "INT8", "UINT8"):
        yield f"{source.lower()} becomes {result.lower()}"


@ynnpack.rule("SQRT RSQRT STABLEHLO_RSQRT")
def root_has_no_scale(node: Node) -> Iterator[str]:
    """Needs an input with no quantization, since it could not report a negative value."""
    if node.inputs[0].quantization:
        yield f"the input is {node.inputs[0].type.lower()} with a scale"
