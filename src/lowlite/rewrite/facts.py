"""What is known of each tensor before a run: whether its shape is fixed, and maybe its value."""

import math
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from lowlite.delegates.dynamic import is_resizable
from lowlite.delegates.nodes import quoted
from lowlite.errors import Error, ModelError
from lowlite.model import Model, Operator, Tensor
from lowlite.model.editing import has_effects

Shape = tuple[int, ...]
Known = Mapping[Tensor, np.ndarray]

_READS_ONLY_SHAPES = ("SHAPE", "RANK", "ZEROS_LIKE")
RANDOM = ("MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM")
_SHAPING_ELEMENTS = 64  # an operand that decides a shape is no larger
_FOLDED_ELEMENTS = 2**16  # a larger result is stored only if its operands were as large


class Engine(Protocol):
    """The meaning of operators, which rewriting borrows. Each method may raise `lowlite.Error`."""

    def shapes(self, model: Model, operator: Operator, known: Known) -> Sequence[Shape | None]:
        """Of the outputs, given the values of some inputs. None where only a run can tell."""

    def values(self, model: Model, operator: Operator, known: Known) -> Sequence[np.ndarray]:
        """Of the outputs, given the values of all the inputs that matter."""

    def run(self, model: Model, graph: int, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The graph's outputs, followed by those of a second run if it keeps state."""


class Facts:
    """Visiting an operator stores in its outputs the shapes that it gives them."""

    def __init__(self, model: Model, engine: Engine) -> None:
        self.model, self._engine = model, engine
        self.unsized: set[Tensor] = set()
        self.corrected: list[Tensor] = []  # whose stored shapes were missing, stale or open
        self.producers: dict[Tensor, Operator] = {}
        self.misfit: str | None = None  # the first operator that its inputs do not fit
        self._inputs = {tensor for graph in model.graphs for tensor in graph.inputs}
        self._sources: dict[Tensor, Operator] = {}  # of what no run can change
        self._values: dict[Tensor, np.ndarray] = {}

    def is_sized(self, operator: Operator) -> bool:
        return self.unsized.isdisjoint((*operator.inputs, *operator.outputs))

    def is_known(self, tensor: Tensor) -> bool:
        is_stored = tensor.buffer is not None and tensor not in self._inputs
        return is_stored or tensor in self._sources

    def value(self, tensor: Tensor) -> np.ndarray:
        if tensor.is_constant:
            return np.asarray(tensor.data)
        if tensor not in self._values:
            source = self._sources[tensor]
            known = {x: self.value(x) for x in source.inputs if x in self._sources}
            values = self._engine.values(self.model, source, known)
            self._values.update(zip(source.outputs, values, strict=True))
        return self._values[tensor]

    def evaluate(self, operators: Sequence[Operator], x: Tensor, values: np.ndarray) -> np.ndarray:
        """The result of a chain of operators that starts at `x`, if `x` had these values."""
        for operator in operators:
            [values] = self._engine.values(self.model, operator, {x: values})
            [x] = operator.outputs
        return values

    def visit(self, operator: Operator) -> None:
        self.producers |= dict.fromkeys(operator.outputs, operator)
        for tensor, shape in zip(operator.outputs, self._shapes(operator), strict=True):
            if shape is None or 0 in shape:
                self.unsized.add(tensor)
                if shape and 0 not in tensor.shape:
                    self._note_misfit(operator, "nothing is left of its input")
            elif shape != tensor.shape or is_resizable(tensor):
                self.corrected.append(tensor)
                tensor.shape, tensor.shape_signature = shape, None
        if self._is_foldable(operator):
            self._sources |= dict.fromkeys(operator.outputs, operator)
            try:
                if _size(operator.outputs) <= _SHAPING_ELEMENTS or operator.op != "DEQUANTIZE":
                    self.value(operator.outputs[0])
            except Error:  # it fails in every run, and goes on doing so
                for tensor in operator.outputs:
                    del self._sources[tensor]

    def _note_misfit(self, operator: Operator, reason: str) -> None:
        if operator.outputs and not self.misfit:
            self.misfit = f"the {operator.op} that gives {quoted(operator.outputs[0])}: {reason}"

    def _shapes(self, operator: Operator) -> Sequence[Shape | None]:
        unknown = [None] * len(operator.outputs)
        if not self.unsized.isdisjoint(operator.inputs):
            return unknown
        if operator.op == "READ_VARIABLE":
            return [self._variable_shape(operator)] * len(unknown)
        if any(x and x.type == "RESOURCE" for x in (*operator.inputs, *operator.outputs)):
            return [() if x.type == "RESOURCE" and not x.shape else None for x in operator.outputs]
        small = [
            x for x in operator.inputs if x in self._values and _size([x]) <= _SHAPING_ELEMENTS
        ]
        try:
            shapes = self._engine.shapes(self.model, operator, {x: self.value(x) for x in small})
        except Error as error:
            if isinstance(error, ModelError):
                self._note_misfit(operator, str(error))
            return unknown
        grows = operator.op.endswith("WHILE") and shapes != [x and x.shape for x in operator.inputs]
        return unknown if grows else shapes

    def _variable_shape(self, read: Operator) -> Shape | None:
        """The stored one, if every assignment agrees with it."""
        shapes = {tensor.shape_signature or tensor.shape for tensor in read.outputs}
        for graph in self.model.graphs:
            for other in graph.operators:
                if other.op == "ASSIGN_VARIABLE" and other.inputs[:1] == read.inputs[:1]:
                    shapes |= {x.shape_signature or x.shape for x in other.inputs[1:] if x}
        shape = shapes.pop() if len(shapes) == 1 else ()
        return shape if shape and -1 not in shape else None

    def _is_foldable(self, operator: Operator) -> bool:
        inputs = [tensor for tensor in operator.inputs if tensor]
        if has_effects(operator) or operator.op in RANDOM or not self.is_sized(operator):
            return False
        if any(tensor.type in ("STRING", "VARIANT") for tensor in operator.outputs):
            return False
        if operator.op in _READS_ONLY_SHAPES:
            return _size(operator.outputs) <= _FOLDED_ELEMENTS
        is_small = _size(operator.outputs) <= max(_FOLDED_ELEMENTS, _size(inputs))
        return is_small and all(map(self.is_known, inputs))


def _size(tensors: Sequence[Tensor | None]) -> int:
    return sum(math.prod(tensor.shape) for tensor in tensors if tensor)
