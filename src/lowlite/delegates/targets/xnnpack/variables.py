"""Resource variables, each of which XNNPACK holds as a tensor of one type and shape."""

from collections.abc import Iterator

from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import Target, rule
from lowlite.delegates.targets.xnnpack.tensors import ANY, data
from lowlite.model import Tensor

ACCESSES = ("READ_VARIABLE", "ASSIGN_VARIABLE")


def _value(access: Node) -> Tensor:
    return access.output if access.op == "READ_VARIABLE" else access.inputs[1]


def _described(tensor: Tensor) -> str:
    return f"{tensor.type.lower()} {list(tensor.shape)}"


def _accesses(node: Node, handle: Tensor) -> Iterator[Node]:
    return (user for user in node.graph.consumers(handle) if user.op in ACCESSES)


@rule
def local_handle(node: Node) -> Iterator[str]:
    """Needs a variable from a VAR_HANDLE in the same subgraph."""
    producer = node.graph.producer(node.inputs[0])
    if producer is None or producer.op != "VAR_HANDLE":
        yield f"input 0 is {f'the result of {producer.op}' if producer else 'a subgraph input'}"


@rule
def one_shape(node: Node) -> Iterator[str]:
    """Needs every access to have the type and shape of the first one that is accepted."""
    for earlier in _accesses(node, node.inputs[0]):
        if earlier.index >= node.index:
            break
        if earlier.accepted:
            here, there = _described(_value(node)), _described(_value(earlier))
            if here != there:
                yield f"the value is {here} and that of node {earlier.index} is {there}"
            break


@rule
def known_shape(node: Node) -> Iterator[str]:
    """Needs the value that is read to have rank 1 or more."""
    if not node.output.shape:
        yield "output 0 has rank 0"


@rule
def is_accessed(node: Node) -> Iterator[str]:
    """Needs at least one read or assignment of the variable to be accepted."""
    if not any(access.accepted for access in _accesses(node, node.output)):
        yield "no access is accepted"


def declare(target: Target) -> None:
    target.takes("VAR_HANDLE", is_accessed)
    target.takes(ACCESSES, *data(ANY, 1), local_handle, one_shape)
    target.takes("READ_VARIABLE", known_shape)
