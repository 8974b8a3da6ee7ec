"""What a lowering is given, and the table of lowerings."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from lowlite import ir
from lowlite.errors import UnsupportedError
from lowlite.model import Operator, Tensor
from lowlite.model.format.options import complete_options
from lowlite.model.storage import operator_key, storage_dtype

if TYPE_CHECKING:
    from lowlite.lowering.scope import Scope

# A lowering takes the Operation and then one Operand per input; an input that may be absent has
# the default None. It returns one value per output.
Lowering = Callable[..., ir.Value | Sequence[ir.Value]]
L = TypeVar("L", bound=Lowering)

FLEX_PREFIX = "CUSTOM:Flex"
LOWERINGS: dict[str, Lowering] = {}
# What can be refused when a model is loaded, before any shape is known.
OPTION_CHECKS: dict[str, Callable[[Operator], object]] = {}

# Stands for a scale of 0. It can be divided by, but no float32 scales bring it back to a step.
_VANISHING_SCALE = 2.0**-400


def lowers(*names: str) -> Callable[[L], L]:
    """Register a lowering for builtin operators, or for custom ones as "CUSTOM:name"."""

    def register(lowering: L) -> L:
        LOWERINGS.update(dict.fromkeys(names, lowering))
        return lowering

    return register


def name_of(operator: Operator) -> str:
    return f"CUSTOM:{operator.custom_code}" if operator.op == "CUSTOM" else operator.op


def flex(*names: str) -> list[str]:
    """What `lowers` calls the Flex operators for these operators of TensorFlow."""
    return [FLEX_PREFIX + name for name in names]


def flex_name(op: Operation) -> str:
    return op.name.removeprefix(FLEX_PREFIX)


def place_of(graph: int, index: int) -> str:
    return f"node {index} of subgraph {graph}" if graph else f"node {index}"


@dataclass(frozen=True, eq=False)
class Format:
    """A tensor's number format. Its declared shape is only a hint: shapes follow from inputs."""

    tensor: Tensor

    @cached_property
    def dtype(self) -> np.dtype:
        return storage_dtype(self.tensor)

    @property
    def is_quantized(self) -> bool:
        return self.tensor.quantization is not None and ir.is_integer(self.dtype)

    @cached_property
    def scales(self) -> np.ndarray:
        """One float32 scale, or one for each index along the quantized axis."""
        quantization = self.tensor.quantization
        scales = quantization.scale if quantization else np.zeros(0, np.float32)
        usable = scales.size and np.isfinite(scales).all()
        ir.require(usable, lambda: f"tensor {self.tensor.name!r} needs a finite scale")
        return scales

    @cached_property
    def zero_points(self) -> np.ndarray:
        quantization = self.tensor.quantization
        points = quantization.zero_point if quantization else np.zeros(0, np.int64)
        reach = 2**15 if self.dtype.itemsize <= 2 else 2**31 - 1
        fits = all(-reach <= point <= reach for point in set(points.tolist()))
        ir.require(fits, lambda: f"the zero point of tensor {self.tensor.name!r} is out of range")
        return points if points.size else np.zeros(1, np.int64)

    @property
    def scale(self) -> float:
        """The tensor's one scale: the float32's exact value, as a Python float."""
        single = len(set(self.scales.tolist())) == 1 and self.scales[0] > 0
        ir.require(single, lambda: f"tensor {self.tensor.name!r} must have one positive scale")
        return float(self.scales[0])

    @cached_property
    def zero_point(self) -> int:
        """The tensor's one zero point; 0 if it is not quantized."""
        single = len(set(self.zero_points.tolist())) == 1
        ir.require(single, lambda: f"tensor {self.tensor.name!r} must have one zero point")
        return int(self.zero_points[0])


@dataclass(frozen=True, eq=False)
class Operand(Format):
    """An input: its stored values, and how to read them."""

    value: ir.Value

    @cached_property
    def scale(self) -> float:
        """An input may have a scale of 0, which makes all of its values 0."""
        return super().scale if np.count_nonzero(self.scales) else _VANISHING_SCALE

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.value.shape

    @property
    def rank(self) -> int:
        return self.value.rank


@dataclass(frozen=True, eq=False)
class Operation:
    """One operator being lowered. `op["stride_h"]` reads an option."""

    operator: Operator
    scope: Scope
    graph: int
    index: int

    @property
    def source(self) -> str:
        """What errors and profiles call it."""
        return f"{place_of(self.graph, self.index)} ({self.name})"

    @cached_property
    def name(self) -> str:
        return name_of(self.operator)

    @cached_property
    def exact(self) -> bool:
        """Whether integer results must be those of LiteRT's reference kernels, bit for bit.

        Always so for quantized 16-bit results, which all of LiteRT's kernel sets round that way.
        """
        return self.scope.context.exact or any(
            tensor.type == "INT16" and tensor.quantization for tensor in self.operator.outputs
        )

    @property
    def follows_micro(self) -> bool:
        """Whether they must be TFLite Micro's instead, where the two differ."""
        return self.scope.context.follows_micro

    @cached_property
    def outputs(self) -> list[Format]:
        return [Format(tensor) for tensor in self.operator.outputs]

    @property
    def output(self) -> Format:
        ir.require(self.operator.outputs, "it has no output")
        return self.outputs[0]

    def __getitem__(self, option: str) -> Any:
        operator = self.operator
        value = operator.options[option]
        # Without a table LiteRT reads zeros, even where the schema's default is another number.
        is_absent = not operator.has_options and operator.options == complete_options(
            operator.op, None
        )
        return type(value)() if is_absent and isinstance(value, int | float) else value

    def known(self, x: Operand | ir.Value) -> np.ndarray:
        """The values of something that decides the program's structure, such as an axis.

        If they depend on the inputs, the program is cut here and specialized to what a run finds.
        """
        return self.scope.known(x.value if isinstance(x, Operand) else x)

    def sizes(self, x: Operand | ir.Value, low: int = 0) -> list[Any]:
        """The elements, flattened, of an integer tensor of sizes or positions.

        Like `known`, except that a symbolic program gets a symbol of at least `low` for each
        element that depends on the inputs. Plain numbers are not checked against `low`.
        """
        value = x.value if isinstance(x, Operand) else x
        ir.require(ir.is_integer(value.dtype), lambda: f"sizes must be integers, not {value.type}")
        return self.scope.sizes(value, low)

    def assuming(self, x: ir.Value, *excesses: ir.Dimension) -> ir.Value:
        """`x`, which is right only while none of the symbolic `excesses` is negative."""
        for excess in excesses if self.scope.context.checks_assumptions else ():
            if isinstance(excess, ir.Expression) and ir.bounds(excess)[0] < 0:
                holds = ir.constant(excess, np.int32) >= 0
                x = ir.checked(x, holds, "it cannot take these sizes while they are open")
        return x

    def assign(self, variable: Operand, value: ir.Value) -> None:
        """Give a variable tensor the value that later operators, and the next run, will read."""
        ir.require(
            variable.tensor.is_variable, lambda: f"{variable.tensor.name!r} must be a variable"
        )
        self.scope.assign(variable.tensor, self.graph, ir.reshape(value, variable.shape))

    def advance(
        self, initial: np.ndarray, step: Callable[[ir.Value], ir.Value], is_arbitrary: bool = False
    ) -> ir.Value:
        """This operator's private state, such as a random counter, which `step` then updates.

        If `initial` is arbitrary, each interpreter draws its own in place of a cached one.
        """
        key = operator_key(self.graph, self.index, is_arbitrary)
        if is_arbitrary:
            self.scope.context.arbitrary.add(key)
        current = self.scope.read_state(key, initial)
        self.scope.write_state(key, step(current))
        return current


def lower_operation(op: Operation, operands: Sequence[Operand | None]) -> Sequence[ir.Value]:
    """Apply the operator's lowering, holding its inputs and its results to what they declare."""
    if op.name not in LOWERINGS:
        raise UnsupportedError("it is not supported")
    outcome = LOWERINGS[op.name](op, *_arguments(LOWERINGS[op.name], list(operands)))
    results, outputs = [outcome] if isinstance(outcome, ir.Value) else outcome, op.outputs
    ir.require(
        len(results) == len(outputs), lambda: f"it has {len(outputs)} outputs, not {len(results)}"
    )
    for value, output in zip(results, outputs, strict=True):
        if value.dtype != output.dtype:
            name = output.tensor.name
            ir.require(False, f"it gives {value.dtype}, but tensor {name!r} is {output.dtype}")
    return results


def _arguments(lowering: Lowering, operands: list[Operand | None]) -> list[Operand | None]:
    named, rest = _parameters(lowering)
    while rest is None and len(operands) > len(named) and operands[-1] is None:
        operands.pop()
    fewest = sum(parameter.default is parameter.empty for parameter in named)
    if len(operands) < fewest or (rest is None and len(operands) > len(named)):
        most = " or more" if rest else "" if fewest == len(named) else f" to {len(named)}"
        ir.require(False, f"it has {len(operands)} inputs, and takes {fewest}{most}")
    for position, operand in enumerate(operands):
        parameter = named[position] if position < len(named) else rest
        if operand is None and parameter and not _is_optional(parameter):
            ir.require(False, f"its input {position} ({parameter.name}) is missing")
    return operands


def _is_optional(parameter: inspect.Parameter) -> bool:
    """By its default. `*operands` can have none, so there it goes by the type."""
    if parameter.kind is parameter.VAR_POSITIONAL:
        return isinstance(None, parameter.annotation)
    return parameter.default is None


@cache
def _parameters(lowering: Lowering) -> tuple[list[inspect.Parameter], inspect.Parameter | None]:
    """The parameters that take one operand each, and the one that takes the rest."""
    _, *parameters = inspect.signature(lowering, eval_str=True).parameters.values()
    named = [x for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    return named, next((x for x in parameters if x.kind == x.VAR_POSITIONAL), None)
