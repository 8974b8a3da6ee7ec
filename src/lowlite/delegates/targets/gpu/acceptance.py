"""What the delegate tests of a node beyond the compatibility check: types, ranks and versions."""

from collections.abc import Iterator

from lowlite.delegates.conditions import rank, version
from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import Target, note, rule
from lowlite.delegates.targets.gpu.compatibility import BINARY, COMPARISONS, RELUS, UNARY
from lowlite.delegates.targets.gpu.operands import FLOAT, computed_tensors
from lowlite.model import Tensor

_MAX_VERSIONS = {
    1: "CUMSUM DENSIFY GATHER ONE_HOT PRELU RESHAPE SELECT SELECT_V2",
    2: f"{UNARY} {BINARY} {COMPARISONS} {RELUS} ADD ADD_N AVERAGE_POOL_2D CONCATENATION "
    "MAX_POOL_2D MIRROR_PAD PAD PADV2 QUANTIZE SLICE SOFTMAX SPACE_TO_DEPTH",
    3: "DEQUANTIZE MUL RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR TRANSPOSE_CONV",
    4: "LSTM STRIDED_SLICE TRANSPOSE",
    6: "CONV_2D DEPTHWISE_CONV_2D",
    9: "FULLY_CONNECTED",
}
_FURTHER_TYPES = {
    ("input", "BOOL"): ("CAST", "LOGICAL_AND", "SELECT", "SELECT_V2"),
    ("input", "INT32"): ("CAST", "GATHER", "ONE_HOT"),
    ("output", "BOOL"): ("CAST", "LOGICAL_AND", *COMPARISONS.split()),
    ("output", "INT32"): ("CAST",),
}


def _is_in_the_arena(node: Node, tensor: Tensor) -> bool:
    """The delegate tests the types of no other tensors."""
    producer = node.graph.producer(tensor)
    is_unpacked = producer is not None and producer.op == "DENSIFY"
    return not (tensor.is_variable or is_unpacked or node.graph.is_prepared(tensor))


@rule
def computed_types(node: Node, types: tuple[str, ...]) -> Iterator[str]:
    """Needs computed tensors to be {types}, except for conditions, indices and casts."""
    for label, tensor in computed_tensors(node):
        is_exempt = node.op in _FURTHER_TYPES.get((label.split()[0], tensor.type), ())
        if tensor.type.lower() not in types and not is_exempt and _is_in_the_arena(node, tensor):
            yield f"{label} is {tensor.type.lower()}"


def _readers(node: Node, tensor: Tensor) -> list[Node]:
    """A node that reads the tensor twice counts twice."""
    return [each for each in node.graph.consumers(tensor) for x in each.inputs if x is tensor]


@rule
def condition_ends_in_floats(node: Node) -> Iterator[str]:
    """Needs a comparison to have one reader: a CAST, SELECT or SELECT_V2 with a float result."""
    readers = _readers(node, node.output)
    if len(readers) != 1:
        yield f"output 0 has {len(readers)} readers"
        return
    (reader,) = readers
    if reader.op not in ("CAST", "SELECT", "SELECT_V2") or reader.output.type not in FLOAT:
        yield f"the reader is {reader.op} with a result of type {reader.output.type.lower()}"


@rule
def cast_condition_is_private(node: Node) -> Iterator[str]:
    """Needs a cast from bool to float to follow a node, and its input and output to have one reader
    each."""
    source = node.inputs[0]
    if source.type == "BOOL" and node.output.type in FLOAT:
        if node.graph.producer(source) is None:
            yield "no node computes input 0"
        for label, tensor in (("input 0", source), ("output 0", node.output)):
            if (count := len(_readers(node, tensor))) != 1:
                yield f"{label} has {count} readers"


@note
def needs_opencl(node: Node) -> Iterator[str]:
    """SPLIT and SPLIT_V stay on the CPU if the device has no OpenCL."""
    yield ""


def declare(target: Target) -> None:
    target.require(computed_types(types=("float32", "float16", "int8", "uint8")), rank(4))
    for most, operators in _MAX_VERSIONS.items():
        target.takes(operators, version(most))
    target.takes(COMPARISONS, condition_ends_in_floats)
    target.takes("CAST", cast_condition_is_private)
    target.takes("SPLIT SPLIT_V", needs_opencl)
