"""Lowering a graph: walking its operators, and tracking the value of each tensor and variable."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from lowlite import ir
from lowlite.errors import Error, ExecutionError, UnsupportedError
from lowlite.ir.extent import least_elements
from lowlite.limits import MAX_ELEMENTS, MAX_RANK
from lowlite.lowering.context import Context
from lowlite.lowering.coverage import is_supported
from lowlite.lowering.operation import Operand, Operation, lower_operation
from lowlite.lowering.sizes import Sizes, as_update
from lowlite.model import Model, Tensor
from lowlite.model.storage import blank, storage_dtype, variable_key

# Given the program so far, returns what its first output is in this run. Its other results are
# what the rest of the model may still read.
Resolve = Callable[[ir.Program], np.ndarray]


def evaluating(evaluate: Callable[[ir.Program], Sequence[np.ndarray]]) -> Resolve:
    """Answers by running as much of the program as its first output needs."""
    return lambda so_far: evaluate(replace(so_far, outputs=so_far.outputs[:1]))[0]


class Scope:
    """The whole program, or one region of it. Inlined graphs share their caller's scope.

    State is functional: reading it for the first time makes a parameter, named by its key.
    """

    def __init__(
        self, context: Context, resolve: Resolve | None = None, parent: Scope | None = None
    ) -> None:
        self.context, self.resolve, self.parent = context, resolve, parent
        self.inputs: list[ir.Value] = []
        self.states: dict[str, ir.State] = {}
        self._sizes = Sizes(context.symbol_name)
        self._frames: list[dict[Any, ir.Value]] = []

    @property
    def model(self) -> Model:
        return self.context.model

    def program(
        self, graph: int, shapes: Sequence[ir.Shape], outputs: Sequence[Tensor] | None = None
    ) -> ir.Program:
        """A graph as a whole program, which returns `outputs` in place of its own if given."""
        self._initialize()
        entry = self.model.graphs[graph]
        for tensor, shape in zip(entry.inputs, shapes, strict=True):
            self.inputs.append(ir.parameter(storage_dtype(tensor), shape, tensor.name))
        outputs = entry.outputs if outputs is None else outputs
        results = self.call(graph, self.inputs, outputs)
        names = [tensor.name for tensor in outputs]
        return ir.Program(self.inputs, results, list(self.states.values()), output_names=names)

    def _initialize(self) -> None:
        """The bodies of CALL_ONCE take no inputs, so what they assign is known before any run."""
        context = self.context
        bodies = [op.subgraphs[0] for op in context.operators if op.op == "CALL_ONCE"]
        scope = Scope(replace(context, held={}), evaluating(lambda x: ir.evaluate(x, [])))
        for body in dict.fromkeys(bodies):
            if is_supported(self.model, body):  # if not, neither is any graph that calls it
                scope.call(body, [])
        states = ir.Program([], [], list(scope.states.values()))
        context.initial.update(zip(scope.states, ir.evaluate(states, []), strict=True))

    # Graphs

    def call(
        self, graph: int, arguments: Sequence[ir.Value], outputs: Sequence[Tensor] | None = None
    ) -> list[ir.Value]:
        """The outputs of a graph, inlined."""
        callee = self.model.graphs[graph]
        wanted = [storage_dtype(tensor) for tensor in callee.inputs]
        if (given := [x.dtype for x in arguments]) != wanted:
            wanted_text, given_text = (", ".join(map(str, types)) for types in (wanted, given))
            ir.require(False, f"subgraph {graph} takes ({wanted_text}), not ({given_text})")
        outputs = callee.outputs if outputs is None else outputs
        last_use = {x: index for index, op in enumerate(callee.operators) for x in op.inputs}
        last_use |= dict.fromkeys(outputs, len(callee.operators))
        with self.keeping([]) as values:
            values.update(zip(callee.inputs, arguments, strict=True))
            for index, operator in enumerate(callee.operators):
                self._visit(Operation(operator, self, graph, index), values)
                for tensor in (*operator.inputs, *operator.outputs):
                    if last_use.get(tensor, index) <= index:
                        values.pop(tensor, None)
            return [self._read(tensor, graph, values) for tensor in outputs]

    def region(self, graph: int, types: Sequence[ir.Type]) -> ir.Program:
        """A graph that uses no state, as a function of values of these types."""
        inner = Scope(self.context, parent=self)
        region = ir.trace(lambda *inputs: inner.call(graph, inputs), types)
        ir.require(not inner.states, f"subgraph {graph} cannot use variables here")
        return region

    def _visit(self, op: Operation, values: dict[Tensor, ir.Value]) -> None:
        try:
            with ir.attributed_to(op.source):
                self.context.count_visit()
                operands = [
                    Operand(x, self._read(x, op.graph, values)) if x else None
                    for x in op.operator.inputs
                ]
                results = lower_operation(op, operands)
                for tensor, value in zip(op.operator.outputs, results, strict=True):
                    _check_limits(value)
                    values[tensor] = as_update(value)
                    self.context.shapes[tensor] = value.shape
                    if tensor.is_variable:
                        self.assign(tensor, op.graph, values[tensor])
                self.context.check_extents(results)
        except ExecutionError:
            raise  # it names the node that failed, which may be an earlier one
        except Error as error:
            raise type(error)(f"{op.source}: {error}") from None

    def _read(self, tensor: Tensor, graph: int, values: dict[Tensor, ir.Value]) -> ir.Value:
        if tensor.is_variable:
            return self.read_state(self._key(tensor, graph), blank(tensor, tensor.shape))
        return values[tensor] if tensor in values else self.context.constant(tensor)

    # State

    def _key(self, tensor: Tensor, graph: int) -> str:
        return variable_key(graph, self.model.graphs[graph].tensors.index(tensor))

    def assign(self, tensor: Tensor, graph: int, value: ir.Value) -> None:
        self._read(tensor, graph, {})
        self.write_state(self._key(tensor, graph), value)

    def read_state(self, key: str, default: np.ndarray) -> ir.Value:
        """`default` is what the state starts as, unless CALL_ONCE sets it."""
        if key not in self.states:
            initial = self.context.first_value(key, default)
            source = self.parent.read_state(key, default) if self.parent else initial
            parameter = ir.parameter(source.dtype, source.shape, key)
            self.states[key] = ir.State(parameter, parameter, initial)
        return self.states[key].update

    def write_state(self, key: str, value: ir.Value) -> None:
        """Replace state that has been read."""
        self.states[key] = replace(self.states[key], update=value)

    # Values that decide structure

    @contextmanager
    def keeping(self, values: Sequence[ir.Value]) -> Iterator[dict[Any, ir.Value]]:
        """Tell `resolve` that these values, and any added to the table, will be read later."""
        self._frames.append(dict(enumerate(values)))
        try:
            yield self._frames[-1]
        finally:
            self._frames.pop()

    def known(self, value: ir.Value) -> np.ndarray:
        array = ir.constant_value(value)
        if array is not None:
            return array
        if self.resolve is None:
            raise ir.UndecidableError("an operand that decides its structure is not a constant")
        live = [x for frame in self._frames for x in frame.values()]
        return self.resolve(ir.Program(self.inputs, [value, *live], list(self.states.values())))

    def sizes(self, value: ir.Value, low: int) -> list[Any]:
        if value.node.is_constant or self.resolve:
            return self.known(value).reshape(-1).tolist()
        return self._sizes.of(value, low)


def _check_limits(value: ir.Value) -> None:
    if value.rank > MAX_RANK:
        raise UnsupportedError(f"its result has rank {value.rank} and the limit is {MAX_RANK}")
    if least_elements(value.shape) > MAX_ELEMENTS:
        raise UnsupportedError(f"{value.type} is over the limit of {MAX_ELEMENTS:,} elements")
