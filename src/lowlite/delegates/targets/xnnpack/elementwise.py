"""Elementwise operators, softmax, reductions and the unpacking of weights."""

import math
from collections.abc import Iterator

import numpy as np

from lowlite.delegates.conditions import (
    constant,
    input_rank,
    input_types,
    option,
    same_type,
    selected,
)
from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import Target, rule, symptom
from lowlite.delegates.targets.xnnpack.tensors import (
    ANY,
    BYTES,
    FLOAT,
    MAX_RANK,
    arity,
    clamps,
    data,
    fixed,
    is_normal,
    not_empty,
    ratio,
    scales,
    unless_per_tensor,
    unpacks,
    values,
)
from lowlite.model import Tensor

FLOAT_UNARY = (
    "ABS CEIL COS EXP FLOOR GELU HARD_SWISH LOG NEG RELU RELU6 RELU_N1_TO_1 ROUND RSQRT SIN SQRT "
    "SQUARE"
)
FLOAT_BINARY = "DIV MAXIMUM MINIMUM PRELU SQUARED_DIFFERENCE"
REDUCTIONS = "MEAN REDUCE_MAX REDUCE_MIN SUM"


def _rescaling(node: Node, *sources: Tensor) -> np.float32 | None:
    """The product of the scales over the output's, where all are 8-bit with a scale each."""
    if all(x.type in BYTES and len(scales(x)) == 1 for x in (*sources, node.output)):
        return ratio([scales(x)[0] for x in sources], scales(node.output)[0])
    return None


@rule
def sum_scales(node: Node, low: int, high: int) -> Iterator[str]:
    """Needs an input's scale over the output's to be at least 2^{low} and below 2^{high}."""
    for label, tensor in selected(node, "input", ()):
        if (found := _rescaling(node, tensor)) is not None and not 2**low <= found < 2**high:
            yield f"the ratio for {label} is {found:g}"


@rule
def product_scale(node: Node, low: int, high: int) -> Iterator[str]:
    """Needs the product of the input scales over the output's to be at least 2^{low} and below
    2^{high}."""
    if (found := _rescaling(node, *node.inputs)) is not None and not 2**low <= found < 2**high:
        yield f"the ratio is {found:g}"


@rule
def conversion_scale(node: Node, low: int, high: int) -> Iterator[str]:
    """Needs an 8-bit input's scale over an 8-bit output's to be from 2^{low} to 2^{high}."""
    if (found := _rescaling(node, node.inputs[0])) is not None and not 2**low <= found <= 2**high:
        yield f"the ratio is {found:g}"


@rule
def slope(node: Node, low: int, high: int) -> Iterator[str]:
    """Needs `alpha` to be a normal number, and its product with the ratio of 8-bit scales to have a
    magnitude from 2^{low} to 2^{high}."""
    alpha = np.float32(node.options["alpha"])
    if not is_normal(abs(alpha)):
        yield f"alpha is {alpha:g}"
    elif (positive := _rescaling(node, node.inputs[0])) is not None:
        negative = ratio([positive, alpha], np.float32(1))
        # The multiplier has 8 fractional bits, and reaches one step less far below zero.
        if abs(negative) < 2**low or not 2**low - 2**high <= negative <= 2**high:
            yield f"alpha times the ratio is {negative:g}"


@rule
def requantizes_within_type(node: Node) -> Iterator[str]:
    """Needs an 8-bit input to keep its type."""
    if node.inputs[0].type in BYTES:
        yield from same_type(0).findings(node)


@rule
def dequantizes(node: Node) -> Iterator[str]:
    """Needs float16 or int8 weights to unpack, or else a float output and a non-empty int8 or uint8
    input with one scale and quantized dimension 0."""
    if unpacks(node):
        return
    (source,), (result,) = node.inputs, node.outputs
    if source.type in BYTES:
        yield from unless_per_tensor("input 0", source)
    else:
        yield f"input 0 is {source.type.lower()}"
    if result.type not in FLOAT:
        yield f"output 0 is {result.type.lower()}"
    yield from not_empty(positions=(0,), outputs=False).findings(node)


@rule
def dequantized_rank(node: Node, most: int) -> Iterator[str]:
    """Needs data other than weights to have rank at most {most}."""
    if len(node.inputs[0].shape) > most and not unpacks(node):
        yield f"input 0 has rank {len(node.inputs[0].shape)}"


@rule
def densifies(node: Node) -> Iterator[str]:
    """Needs a sparse float32, float16 or int8 constant, and an output of its type."""
    if not unpacks(node):
        source = node.inputs[0]
        form = "sparse" if source.sparsity else "dense"
        yield f"input 0 is {form} {source.type.lower()} and output 0 is {node.output.type.lower()}"


@symptom
def unpacks_for_the_delegate(node: Node) -> Iterator[str]:
    """Needs every node that reads unpacked weights to be accepted."""
    if unpacks(node):
        for reader in node.graph.consumers(node.output):
            if not unpacks(reader) and not reader.accepted:
                yield f"node {reader.index} ({reader.op}) is refused"


@rule
def reduces_something(node: Node, most: int) -> Iterator[str]:
    """Needs 1 to {most} axes, and no axis 0 for a scalar."""
    if not 1 <= (count := math.prod(node.inputs[1].shape)) <= most:
        yield f"there are {count} axes"
    if not node.inputs[0].shape and values(node, 1) == [0]:
        yield "input 0 is a scalar"


def declare(target: Target) -> None:
    shaped = input_rank(0, MAX_RANK), not_empty(positions=(), outputs=False)
    unary, binary = (*arity(1), *shaped), (*arity(2), *shaped)
    conversion = conversion_scale(low=-8, high=7)

    target.takes(FLOAT_UNARY, *unary, *data(FLOAT))
    target.takes("ELU", *unary, *data((*FLOAT, "INT8")))
    target.takes("LOGISTIC TANH LEAKY_RELU QUANTIZE", *unary, *data(ANY))
    target.takes("LEAKY_RELU", conversion, slope(low=-8, high=7))
    target.takes("QUANTIZE", conversion, requantizes_within_type)
    target.takes("DEQUANTIZE", dequantizes, dequantized_rank(most=MAX_RANK))
    target.takes("DENSIFY", densifies)
    target.takes("DEQUANTIZE DENSIFY", unpacks_for_the_delegate)

    target.takes("ADD SUB MUL", *binary, *data(ANY), same_type())
    target.takes("ADD SUB", sum_scales(low=-10, high=8))
    target.takes("MUL", product_scale(low=-16, high=8))
    target.takes(FLOAT_BINARY, *binary, *data(FLOAT))
    target.takes("ADD SUB MUL DIV", clamps)
    target.takes("PRELU", fixed(position=1))

    target.takes("SOFTMAX", *arity(1), *data(FLOAT), option("beta", 1))
    target.takes(
        REDUCTIONS,
        *arity(2),
        *data(ANY, 0),
        input_types("INT32", 1),
        input_rank(0, 1, 1),
        constant(1),
        reduces_something(most=MAX_RANK),
    )
