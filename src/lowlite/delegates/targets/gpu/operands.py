"""Which inputs the GPU delegate reads as it builds its program, and which as it runs."""

from collections.abc import Iterator

from lowlite.delegates.conditions import labelled, output_count, selected
from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import Rule, rule
from lowlite.model import Tensor

FLOAT = ("FLOAT32", "FLOAT16")


def stored(node: Node, tensor: Tensor) -> Tensor | None:
    """The constant that the delegate reads for the tensor. It looks through the DEQUANTIZE of
    float16 weights and through nothing else. An empty constant has no data to read."""
    producer = node.graph.producer(tensor)
    if producer and producer.widens_weights:
        tensor = producer.inputs[0]
    return tensor if tensor.is_constant and 0 not in tensor.shape else None


def computed(node: Node) -> list[int]:
    """The positions of the inputs that are known only at run time."""
    return [i for i, tensor in enumerate(node.inputs) if tensor and not stored(node, tensor)]


def computed_tensors(node: Node) -> list[tuple[str, Tensor]]:
    """The inputs and outputs that live on the GPU, with their labels."""
    return [] if node.widens_weights else [p for p in labelled(node) if not stored(node, p[1])]


def constants(node: Node, positions: tuple[int, ...]) -> Iterator[tuple[str, Tensor]]:
    """The constant inputs at the positions (with none, all), as they are stored."""
    for label, tensor in () if node.widens_weights else selected(node, "input", positions):
        if source := stored(node, tensor):
            yield label, source


def bhwc(tensor: Tensor) -> tuple[int, ...]:
    """The shape on the GPU, where the first axis is the batch and the others end in channels."""
    batch, *rest = tensor.shape
    return (batch, *[1] * (3 - len(rest)), *rest)


@rule
def computed_inputs(node: Node, counts: tuple[int, ...]) -> Iterator[str]:
    """Needs {counts} of the inputs to be computed, and the others constant."""
    if len(positions := computed(node)) not in counts:
        yield f"the computed inputs are {positions}"


@rule
def fixed(node: Node, position: int) -> Iterator[str]:
    """Needs input {position} to be constant."""
    if position in computed(node):
        producer = node.graph.producer(node.inputs[position])
        origin = f"the result of {producer.op}" if producer else "set at run time"
        yield f"input {position} is {origin}"


@rule
def not_fixed(node: Node, position: int) -> Iterator[str]:
    """Needs input {position} to be computed."""
    if position not in computed(node):
        yield f"input {position} is constant"


def reads(*counts: int) -> tuple[Rule, ...]:
    return computed_inputs(counts=counts), output_count(1)
