"""Declaring a rewrite: the operators it replaces, and how far its results may be from theirs.

    @rewrite("SQUARE")
    def square_as_product(b, node, x):
        '''SQUARE becomes MUL.'''
        require(x.type == "FLOAT32", "its data is not float32")
        return b.emit("MUL", [x, x], x.shape)

A rewrite takes a `Sketch`, the node and the node's inputs, and returns the node's results in any
shape of the right size. It knows no target: the search asks the target about what it emits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from lowlite.model import Operator, Tensor

Function = Callable[..., Any]

# The types that every one of LiteRT's copying kernels has.
_MOVABLE = ("FLOAT32", "INT8", "UINT8", "INT16", "INT32", "INT64", "BOOL")


class Accuracy(IntEnum):
    EXACT = 0
    ROUNDING = 1  # floats round differently; integers stay exact
    STEP = 2  # and a quantized result may be the next one up or down

    @property
    def statement(self) -> str | None:
        return (None, "float rounding, for finite values", "one quantization step")[self]


class DeclinedError(Exception):
    """The rewrite does not apply to this node. The message says why, or is empty where the node
    simply lacks what the rewrite is for.
    """


def require(condition: object, reason: str = "") -> None:
    if not condition:
        raise DeclinedError(reason)


@dataclass(frozen=True, eq=False)
class Rewrite:
    function: Function
    operators: tuple[str, ...]  # none stands for all
    accuracy: Accuracy
    needs_shapes: bool

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def text(self) -> str:
        return " ".join((self.function.__doc__ or "").partition("\n\n")[0].split())

    def applies_to(self, node: Operator) -> bool:
        return not self.operators or name_of(node) in self.operators

    def accuracy_at(self, node: Operator) -> Accuracy:
        if any("FLOAT" in tensor.type for tensor in node.outputs):
            return min(self.accuracy, Accuracy.ROUNDING)
        return self.accuracy if self.accuracy is Accuracy.STEP else Accuracy.EXACT


REWRITES: list[Rewrite] = []


def rewrite(
    operators: str = "", accuracy: Accuracy = Accuracy.EXACT, needs_shapes: bool = True
) -> Callable[[Function], Function]:
    """Of two rewrites that do equally well, the search takes the one declared first."""

    def declare(function: Function) -> Function:
        REWRITES.append(Rewrite(function, tuple(operators.split()), accuracy, needs_shapes))
        return function

    return declare


def name_of(node: Operator) -> str:
    return f"CUSTOM:{node.custom_code}" if node.op == "CUSTOM" else node.op


def encoding(tensor: Tensor) -> tuple[Any, ...]:
    """What a stored value means: the type, the scales and the zero points."""
    if not (quantization := tensor.quantization):
        return tensor.type, (), ()
    return tensor.type, (*quantization.scale.tolist(),), (*quantization.zero_point.tolist(),)


def zero_point(tensor: Tensor) -> int:
    _, _, zero_points = encoding(tensor)
    require(len(set(zero_points)) <= 1, "its channels have different zero points")
    return int(zero_points[0]) if zero_points else 0


def require_copy(node: Operator, *sources: Tensor) -> None:
    """The node only moves values about, so any other operators that do so can stand in."""
    encodings = {encoding(tensor) for tensor in (*sources, *node.outputs)}
    require(len(encodings) == 1, "its inputs and outputs have different scales")
    kind, scales, _ = encodings.pop()
    require(kind in _MOVABLE, f"LiteRT cannot slice and join {kind.lower()}")
    require(len(scales) <= 1, "its data has a scale for each channel")


def require_whole_scales(node: Operator) -> None:
    tensors = filter(None, (*node.inputs, *node.outputs))
    require(all(len(encoding(x)[1]) <= 1 for x in tensors), "it has a scale for each channel")


def require_float(*tensors: Tensor) -> None:
    require(all(tensor.type == "FLOAT32" for tensor in tensors), "its data is not float32")
