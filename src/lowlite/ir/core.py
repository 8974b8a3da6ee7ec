"""Values, nodes and programs.

The IR is pure dataflow. A node points at its operands and nothing points back, so a program is
just its results: whatever they do not reach is not part of it.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Flag, auto
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from lowlite.errors import ModelError
from lowlite.ir.dimensions import Dimension, Shape, product, symbols_in

if TYPE_CHECKING:
    from lowlite.ir.indexing import Clamped, Position
    from lowlite.ir.regions import Region


class IllFormedError(ModelError):
    """A primitive was given operands or attributes that do not fit it."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise IllFormedError(message)


def is_float(dtype: np.dtype) -> bool:
    """One that has arithmetic. 8-bit floats are only ever moved."""
    return (dtype.kind == "f" and dtype.itemsize > 1) or dtype.type.__name__ == "bfloat16"


def is_integer(dtype: np.dtype) -> bool:
    return dtype.kind in "iu"


@cache
def _name_of(dtype: np.dtype) -> str:
    """NumPy works this out anew each time, and every typing rule asks for its message."""
    return dtype.name


@dataclass(frozen=True)
class Type:
    dtype: np.dtype
    shape: Shape

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)

    def __str__(self) -> str:
        name = "string" if self.dtype.kind == "O" else _name_of(self.dtype)
        return f"{name}[{', '.join(map(str, self.shape))}]"


class Trait(Flag):
    """What the passes may assume of a primitive, or must do for it."""

    NONE = 0
    ELEMENTWISE = auto()  # arithmetic on operands that broadcast
    KEEPS_POSITIONS = auto()  # an element comes from the operands' elements at its own position
    REPEATS = auto()  # it is cheap, and its result may be far larger than its operands
    VIEW = auto()  # free to repeat in every kernel that reads it
    ASSEMBLY = auto()  # its operands are parts of its result
    STATEMENT = auto()  # its elements must be written in order
    UPDATE = auto()  # its result is its first operand, with some elements changed
    CONTROL = auto()  # it decides at run time which of its regions run
    PRODUCT = auto()  # sums of products of its first two operands, or the end of such a sum
    TILED = auto()  # it has a `tile`, and reads its operands from memory
    ANCHOR = auto()  # it shapes a kernel's loop nest, so a kernel has one at most
    ALWAYS_STORED = auto()  # it cannot be computed where it is read
    MAY_ALIAS = auto()  # its result may share memory with its operands
    NEVER_FOLDED = auto()  # the compiler does not evaluate it, even on constants


@dataclass(frozen=True)
class Primitive:
    """All that the passes know of an operation. `ir.primitives.primitive` declares one."""

    name: str
    typing: Callable[..., Type | Sequence[Type]]  # operands positionally, attributes by keyword
    traits: Trait = Trait.NONE
    # Where each element is one of the first operand's: see `indexing.source_position`.
    index_map: Callable[[Node, Position, Clamped], Position] | None = None
    # See `regions.operand_regions`. Without a rule, all of every operand is needed.
    regions: Callable[[Node, Region], list[Region]] | None = None


PRIMITIVES: dict[str, Primitive] = {}

_sources: ContextVar[tuple[str, ...]] = ContextVar("sources", default=())


@contextmanager
def attributed_to(*sources: str) -> Iterator[None]:
    """Label the nodes made inside, for error messages and profiles."""
    token = _sources.set(sources)
    try:
        yield
    finally:
        _sources.reset(token)


class Node:
    """One application of a primitive."""

    def __init__(self, primitive: str, operands: Sequence[Value], **attributes: Any) -> None:
        self.primitive = primitive
        self.definition = PRIMITIVES[primitive]
        self.operands = tuple(operands)
        self.attributes = attributes
        self.sources = _sources.get()
        types = self.definition.typing(*operands, **attributes)
        types = [types] if isinstance(types, Type) else types
        self.results = tuple(Value(self, index, type) for index, type in enumerate(types))
        # What must run first to reveal the symbolic sizes that the attributes mention.
        definitions = [symbol.definition for symbol in symbols_in(tuple(attributes.values()))]
        definitions += [x for region in self.regions for x in region.outer_size_sources]
        self.size_sources: tuple[Value, ...] = tuple(dict.fromkeys(filter(None, definitions)))
        # One parameter that it depends on. Regions capture nothing, so that tells its scope.
        roots = self.results if primitive == "parameter" else (x.node.root for x in operands)
        self.root: Value | None = next(filter(None, roots), None)
        self.is_constant: bool = (
            primitive not in ("parameter", "loop")  # a loop may never end, so only a run enters it
            and not self.size_sources
            and all(operand.node.is_constant for operand in operands)
            and not any(symbols_in(tuple(attributes.values())))
        )

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def regions(self) -> tuple[Program, ...]:
        return self.attributes.get("regions", ())

    def has(self, traits: Trait) -> bool:
        """Whether its primitive has any of these."""
        return bool(self.definition.traits.value & traits.value)

    def __getitem__(self, name: str) -> Any:
        return self.attributes[name]

    def replace(self, operands: Sequence[Value] | None = None, **attributes: Any) -> Node:
        with attributed_to(*self.sources):
            operands = self.operands if operands is None else operands
            return Node(self.primitive, operands, **self.attributes | attributes)


def _operator(primitive: str, reflected: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        operands = (self, as_value(other, self.dtype))
        return Node(primitive, operands[::-1] if reflected else operands).result

    return method


@dataclass(frozen=True, eq=False)
class Value:
    """An array that a node computes. Arithmetic builds nodes; `==` is identity."""

    node: Node
    index: int
    type: Type

    __array_ufunc__ = None  # `array * value` is ours to build, not NumPy's

    @property
    def dtype(self) -> np.dtype:
        return self.type.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> Any:
        return product(self.type.shape)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)

    def __neg__(self) -> Value:
        return Node("negate", [self]).result

    def __abs__(self) -> Value:
        return Node("abs", [self]).result

    def __invert__(self) -> Value:
        return Node("not", [self]).result

    def __repr__(self) -> str:
        return f"<{self.node.primitive}: {self.type}>"


def as_value(x: Value | Dimension | Any, dtype: Any = None) -> Value:
    """A value as it is; a number, array or symbolic size as a value of `dtype`."""
    if isinstance(x, Value):
        return x
    if not isinstance(x, tuple) and any(symbols_in(x)):
        return Node("size", [], size=x, dtype=np.dtype(dtype or np.int32)).result
    return Node("constant", [], array=np.asarray(x, dtype)).result


@dataclass(frozen=True, eq=False)
class State:
    """A value that outlives a run: `update` is the next run's `parameter`."""

    parameter: Value
    update: Value
    initial: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A function of its inputs and state. As a region, it has no state and captures nothing."""

    inputs: Sequence[Value]
    outputs: Sequence[Value]
    states: Sequence[State] = ()
    output_names: Sequence[str] = field(default=(), kw_only=True)

    @property
    def parameters(self) -> list[Value]:
        return [*self.inputs, *(state.parameter for state in self.states)]

    @property
    def results(self) -> list[Value]:
        return [*self.outputs, *(state.update for state in self.states)]

    @cached_property
    def nodes(self) -> list[Node]:
        """Everything but the parameters, operands before their users."""
        nodes = schedule(self.results, scope=set(self.parameters))
        return [node for node in nodes if node.primitive != "parameter"]

    @cached_property
    def outer_size_sources(self) -> list[Value]:
        """What reveals the sizes that it mentions, but that the program around it has to read."""
        own = set(self.nodes) | {x.node for x in self.parameters}
        return [x for node in self.nodes for x in node.size_sources if x.node not in own]

    def __repr__(self) -> str:
        from lowlite.ir.printer import format_program

        return format_program(self)


def schedule(
    results: Iterable[Value], known: Container[Value] = (), scope: Container[Value] | None = None
) -> list[Node]:
    """The nodes that `results` need, short of the `known` values, in depth-first post-order.

    With the parameters of a region as `scope`, sizes that come from outside it count as known.
    """
    order: dict[Node, None] = {}
    stack: list[tuple[Node | None, Iterator[Value]]] = [(None, iter(results))]
    while stack:
        node, pending = stack[-1]
        needed = next((v.node for v in pending if v.node not in order and v not in known), None)
        if needed is not None:
            sources = needed.size_sources
            if sources and scope is not None:
                sources = tuple(x for x in sources if not x.node.root or x.node.root in scope)
            stack.append((needed, iter(sources + needed.operands)))
        elif stack.pop() and node is not None:
            order[node] = None
    return list(order)
