"""What XNNPACK asks of single tensors."""

from collections.abc import Iterator

import numpy as np

from lowlite.delegates.conditions import (
    activation,
    constant,
    input_count,
    input_types,
    labelled,
    output_count,
    output_types,
    selected,
    stored_values,
)
from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import Rule, rule
from lowlite.model import Tensor

MAX_RANK = 6

FLOAT = ("FLOAT32", "FLOAT16")
BYTES = ("INT8", "UINT8")
ANY = FLOAT + BYTES
NOT_HALF = ("FLOAT32", *BYTES)

CLAMPS = ("NONE", "RELU", "RELU_N1_TO_1", "RELU6")
clamps = activation(CLAMPS)


def scales(tensor: Tensor) -> np.ndarray:
    """Empty unless the tensor is quantized per tensor or per channel."""
    return tensor.quantization.scale if tensor.quantization else np.zeros(0, np.float32)


def parameters(tensor: Tensor) -> tuple[np.float32, int]:
    """The scale and zero point. LiteRT leaves both 0 unless there is one for the whole tensor."""
    if tensor.quantization is None or len(tensor.quantization.scale) != 1:
        return np.float32(0), 0
    return tensor.quantization.scale[0], int(tensor.quantization.zero_point[0])


def is_normal(values: np.ndarray | np.floating) -> bool:
    """Whether all are positive, finite and not subnormal."""
    return bool(np.all(np.isfinite(values) & (values >= np.finfo(np.float32).tiny)))


def ratio(numerators: list[np.float32], denominator: np.float32) -> np.float32:
    """In single precision, which decides the cases at a limit."""
    with np.errstate(all="ignore"):
        return np.float32(np.prod(numerators, dtype=np.float32) / denominator)


def values(node: Node, position: int) -> list[int]:
    """The numbers in a stored integer input. Other inputs have none, and rules of their own."""
    tensor = node.inputs[position]
    return stored_values(tensor) if tensor.type in ("INT32", "INT64") else []


def unpacks(node: Node | None) -> bool:
    """Whether the node only expands weights, which the delegate does once, as it is applied."""
    if node is None or len(node.inputs) != 1 or len(node.outputs) != 1:
        return False
    source, result = node.inputs[0], node.output
    if node.op == "DENSIFY":
        is_typed = source.type == result.type and source.type in (*FLOAT, "INT8")
        return is_typed and source.sparsity is not None and source.is_constant
    if node.op != "DEQUANTIZE" or source.sparsity is not None or result.type != "FLOAT32":
        return False
    if source.type != "FLOAT16" and (source.type != "INT8" or source.quantization is None):
        return False
    return source.is_constant or unpacks(node.graph.producer(source))


@rule
def fixed(node: Node, position: int) -> Iterator[str]:
    """Needs input {position} to be constant, or unpacked from a float16, int8 or sparse
    constant."""
    if (tensor := node.input(position)) and not unpacks(node.graph.producer(tensor)):
        yield from constant(position).findings(node)


def _tensors(node: Node, positions: tuple[int, ...], outputs: bool) -> list[tuple[str, Tensor]]:
    return labelled(node, *positions) if outputs else list(selected(node, "input", positions))


def unless_per_tensor(label: str, tensor: Tensor) -> Iterator[str]:
    if tensor.quantization is None:
        yield f"{label} is not quantized"
    elif len(scales(tensor)) != 1:
        yield f"{label} has {len(scales(tensor))} scales"
    elif tensor.quantization.axis != 0:
        yield f"{label} has quantized dimension {tensor.quantization.axis}"


@rule
def per_tensor(node: Node, positions: tuple[int, ...], outputs: bool) -> Iterator[str]:
    """Needs 8-bit data to have one scale, and quantized dimension 0."""
    for label, tensor in _tensors(node, positions, outputs):
        if tensor.type in BYTES:
            yield from unless_per_tensor(label, tensor)


@rule
def not_empty(node: Node, positions: tuple[int, ...], outputs: bool) -> Iterator[str]:
    """Needs dimensions other than 0."""
    for label, tensor in _tensors(node, positions, outputs):
        if min(tensor.shape, default=1) <= 0:
            yield f"{label} has shape {list(tensor.shape)}"


def unless_same_quantization(
    node: Node, positions: tuple[int, ...], types: tuple[str, ...]
) -> Iterator[str]:
    for label, tensor in selected(node, "input", positions):
        for other, result in selected(node, "output", ()):
            if result.type in types and parameters(tensor) != parameters(result):
                before, after = ("({:g}, {})".format(*parameters(x)) for x in (tensor, result))
                yield f"{label} has scale and zero point {before} and {other} has {after}"


@rule
def keeps_quantization(
    node: Node, positions: tuple[int, ...], types: tuple[str, ...]
) -> Iterator[str]:
    """Needs an output of type {types} to have the scale and zero point of the data that goes in."""
    return unless_same_quantization(node, positions, types)


def arity(*counts: int) -> tuple[Rule, ...]:
    return input_count(*counts), output_count(1)


def data(
    types: tuple[str, ...], *positions: int, result: tuple[str, ...] | None = None
) -> tuple[Rule, ...]:
    """The types of the inputs at the positions, and of the outputs unless `result` gives those."""
    rules = input_types(types, *positions), output_types(result or types)
    return (*rules, per_tensor(positions=positions, outputs=True)) if "INT8" in types else rules
