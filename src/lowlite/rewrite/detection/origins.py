"""Evidence from the graph: which kind of operator computes each column of an output.

A head concatenates boxes, scores and whatever else it predicts, and each part ends in other
operators. So each value gets a mark, which moves with it through reshapes, slices and joins.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lowlite.errors import Error
from lowlite.model import Graph, Operator, Tensor
from lowlite.model.editing import Draft
from lowlite.rewrite.detection.postprocess import as_float

SIGMOID = "s"
LONE_SIGMOID = "o"  # of one column alone, such as objectness
SOFTMAX = "m"
LINEAR = "c"  # straight from a convolution: a logit, or a box that is not decoded
SUM, DIFFERENCE = "+", "-"  # perhaps times a constant
CONSTANT = "k"
OTHER = "?"

_MARKS = {
    "LOGISTIC": SIGMOID,
    "SOFTMAX": SOFTMAX,
    "CONV_2D": LINEAR,
    "FULLY_CONNECTED": LINEAR,
    "ADD": SUM,
    "SUB": DIFFERENCE,
}
_IN_PIXELS = 0x80  # a bit of the mark: the last step multiplied the value by a stride
_SMALLEST_STRIDE = 3.5  # 4, less the error of a quantized constant
_DEEPEST, _MOST_VALUES = 40, 2**26


@dataclass(frozen=True)
class Columns:
    """The marks of a table's columns. They are empty where the graph shows nothing."""

    marks: str = ""
    in_pixels: tuple[bool, ...] = ()

    def __add__(self, other: "Columns") -> "Columns":
        return Columns(self.marks + other.marks, self.in_pixels + other.in_pixels)

    @property
    def is_telling(self) -> bool:
        return len(set(self.marks)) > 1


class Origins:
    def __init__(self, graph: Graph) -> None:
        self._producers = {x: operator for operator in graph.operators for x in operator.outputs}
        self._known: dict[Tensor, np.ndarray] = {}
        self._allowance = 8 * _MOST_VALUES

    def columns(self, table: Tensor, box_axis: int) -> Columns:
        """Of a table of [1, A, B], if the marks are the same for every box."""
        if math.prod(table.shape) > _MOST_VALUES:
            return Columns()
        rows = np.moveaxis(self._marks(table), box_axis, 0).reshape(table.shape[box_axis], -1)
        if (rows != rows[0]).any():
            return Columns()
        marks = (rows[0] % _IN_PIXELS).tobytes().decode()
        return Columns(marks, tuple((rows[0] >= _IN_PIXELS).tolist()))

    def is_activated(self, scores: Tensor) -> bool:
        """Whether the scores come from a sigmoid or a softmax, and so are not logits."""
        marks = set(self.columns(scores, 1).marks)
        return bool(marks) and marks <= {SIGMOID, LONE_SIGMOID, SOFTMAX}

    def _marks(self, tensor: Tensor, depth: int = 0) -> np.ndarray:
        if tensor not in self._known:
            operator = self._producers.get(tensor)
            moved = self._moved(operator, tensor, depth) if operator else None
            self._known[tensor] = _filled(tensor, operator) if moved is None else moved
        return self._known[tensor]

    def _moved(self, operator: Operator, result: Tensor, depth: int) -> np.ndarray | None:
        """The operands' marks in their new places, if that is all that the operator does."""
        self._allowance -= math.prod(result.shape)
        if depth > _DEEPEST or self._allowance < 0:
            return None
        try:
            moved = self._move(operator, result, lambda x: self._marks(x, depth + 1))
        except (Error, ValueError, TypeError, IndexError):  # Its operands do not fit it.
            return None
        return moved if moved is not None and moved.shape == result.shape else None

    def _move(
        self, operator: Operator, result: Tensor, marks: Callable[[Tensor], np.ndarray]
    ) -> np.ndarray | None:
        inputs, options = list(filter(None, operator.inputs)), operator.options
        if sum(math.prod(x.shape) for x in inputs) > _MOST_VALUES:
            return None
        match operator.op, inputs:
            case "RESHAPE" | "SQUEEZE" | "EXPAND_DIMS" | "QUANTIZE" | "DEQUANTIZE", [x, *_]:
                return marks(x).reshape(result.shape)
            case "TRANSPOSE", [x, axes] if axes.data is not None:
                return marks(x).transpose(axes.data)
            case "CONCATENATION", _:
                return np.concatenate(list(map(marks, inputs)), options["axis"])
            case "SLICE" | "STRIDED_SLICE", [x, begin, _, *steps]:
                return _sliced(marks(x), result.shape, begin, steps, options.get("begin_mask", 0))
            case "MUL" | "DIV", [x, y] if (factor := self._constant(y)) is not None:
                with np.errstate(all="ignore"):
                    return _scaled(marks(x), factor if operator.op == "MUL" else 1 / factor)
            case "MUL", [x, y] if (factor := self._constant(x)) is not None:
                return _scaled(marks(y), factor)
        return None

    def _constant(self, tensor: Tensor) -> np.ndarray | None:
        operator = self._producers.get(tensor)
        if operator and operator.op == "DEQUANTIZE":
            tensor = operator.inputs[0] or tensor
        return as_float(Draft(), tensor).data if tensor.is_constant else None


def _filled(tensor: Tensor, operator: Operator | None) -> np.ndarray:
    mark = _MARKS.get(operator.op, OTHER) if operator else CONSTANT if tensor.is_constant else OTHER
    if mark == SIGMOID and 1 in tensor.shape[1:]:
        mark = LONE_SIGMOID
    return np.broadcast_to(np.uint8(ord(mark)), tensor.shape)


def _sliced(
    marks: np.ndarray, shape: tuple[int, ...], begin: Tensor, steps: list[Tensor], from_start: int
) -> np.ndarray | None:
    if begin.data is None or any(x.data is None or (x.data != 1).any() for x in steps):
        return None
    starts = [0 if from_start >> axis & 1 else x for axis, x in enumerate(begin.data.tolist())]
    rest = marks[tuple(slice(start, None) for start in starts)]
    return rest[tuple(map(slice, shape))]


def _scaled(marks: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """A multiple of a sum still shows how a box was decoded. One of a sigmoid is no score."""
    plain = marks % _IN_PIXELS
    kept = np.where(np.isin(plain, [ord(SUM), ord(DIFFERENCE)]), plain, ord(OTHER))
    kept = kept + (factor > _SMALLEST_STRIDE) * np.uint8(_IN_PIXELS)
    return np.where(np.isclose(factor, 1, atol=0.01), marks, kept)
