"""Values, nodes and programs.

The IR is pure dataflow. A node points at its operands and nothing points back, so a program is
just its results: whatever they do not reach is not part of it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Flag, auto
from functools import cache, cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from lowlite.errors import ModelError
from lowlite.ir.dimensions import Dimension, Expression, Shape, symbols_in

if TYPE_CHECKING:
    from lowlite.ir.indexing import Clamped, Position
    from lowlite.ir.regions import Region


class IllFormedError(ModelError):
    """A primitive was given operands or attributes that do not fit it."""


def require(condition: object, message: str | Callable[[], str]) -> None:
    """Where a check runs for every node, a function spares it formatting the message."""
    if not condition:
        raise IllFormedError(message if isinstance(message, str) else message())


def is_float(dtype: np.dtype) -> bool:
    """One that has arithmetic. 8-bit floats are only ever moved."""
    return (dtype.kind == "f" and dtype.itemsize > 1) or dtype.type.__name__ == "bfloat16"


def is_integer(dtype: np.dtype) -> bool:
    return dtype.kind in "iu"


@cache
def dtype_name(dtype: np.dtype) -> str:
    """NumPy works it out in Python each time."""
    return dtype.name


@dataclass(frozen=True, slots=True)
class Type:
    dtype: np.dtype
    shape: Shape
    # The width of integers that are narrower than the byte that holds each, such as int4 weights.
    # Constants declare it and index maps keep it. Any other result has its dtype's whole range.
    bits: int | None = None

    @property
    def limits(self) -> tuple[int, int]:
        """The lowest and the highest integer."""
        count = 2 ** (self.bits or 8 * self.dtype.itemsize)
        lowest = -count // 2 if self.dtype.kind == "i" else 0
        return lowest, lowest + count - 1

    @property
    def widened(self) -> Type:
        return Type(self.dtype, self.shape)

    @property
    def is_static(self) -> bool:
        return Expression not in map(type, self.shape)

    def __str__(self) -> str:
        name = "string" if self.dtype.kind == "O" else dtype_name(self.dtype)
        name = name.replace("8", str(self.bits)) if self.bits else name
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


class attributed_to:
    """Label the nodes made inside, for error messages and profiles."""

    def __init__(self, *sources: str) -> None:
        self._sources = sources

    def __enter__(self) -> Callable[[tuple[str, ...]], object]:
        """A function that changes the label for the rest of the block."""
        self._token = _sources.set(self._sources)
        return _sources.set

    def __exit__(self, *exception: object) -> None:
        _sources.reset(self._token)


class Node:
    """One application of a primitive. Most have one `result`, which is the first of `results`."""

    __slots__ = (
        "attributes",
        "definition",
        "is_constant",
        "operands",
        "primitive",
        "regions",
        "result",
        "results",
        "root",
        "size_sources",
        "sources",
        "symbols",
    )

    def __init__(self, primitive: str, operands: Sequence[Value], **attributes: Any) -> None:
        self.primitive, self.definition = primitive, PRIMITIVES[primitive]
        self.attributes, self.sources = attributes, _sources.get()
        self.regions: tuple[Program, ...] = attributes.get("regions", ())
        self.symbols = tuple(symbols_in(tuple(attributes.values()))) if attributes else ()
        types = self.definition.typing(*operands, **attributes)
        self._connect(tuple(operands), types)

    def _connect(self, operands: tuple[Value, ...], types: Type | Sequence[Type]) -> None:
        self.operands = operands
        if isinstance(types, Type):
            self.result = Value(self, 0, types)
            self.results: tuple[Value, ...] = (self.result,)
        else:
            self.results = tuple([Value(self, index, type) for index, type in enumerate(types)])
            if self.results:
                self.result = self.results[0]
        # What must run first to reveal the symbolic sizes that the attributes mention.
        self.size_sources: tuple[Value, ...] = ()
        if self.symbols or self.regions:
            definitions = [symbol.definition for symbol in self.symbols]
            definitions += [x for region in self.regions for x in region.outer_size_sources]
            self.size_sources = tuple(dict.fromkeys(filter(None, definitions)))
        root = self.result if self.primitive == "parameter" else None
        # A loop may never end, so only a run enters it.
        waits = bool(root or self.symbols or self.size_sources or self.primitive == "loop")
        for x in operands:
            root = root or x.node.root
            waits = waits or not x.node.is_constant
        # One parameter that it depends on. Regions capture nothing, so that tells its scope.
        self.root: Value | None = root
        self.is_constant: bool = not waits

    def has(self, traits: Trait) -> bool:
        """Whether its primitive has any of these."""
        return bool(self.definition.traits._value_ & traits._value_)  # Flag's own `&` is slow

    def __getitem__(self, name: str) -> Any:
        return self.attributes[name]

    def replace(self, operands: Sequence[Value] | None = None, **attributes: Any) -> Node:
        operands = self.operands if operands is None else tuple(operands)
        if attributes or [*map(_type_of, operands)] != [*map(_type_of, self.operands)]:
            with attributed_to(*self.sources):
                return Node(self.primitive, operands, **self.attributes | attributes)
        # Most of what a pass does is this rewiring, which needs no second look at the types.
        twin = object.__new__(Node)
        twin.primitive, twin.definition = self.primitive, self.definition
        twin.attributes, twin.sources = self.attributes, self.sources
        twin.regions, twin.symbols = self.regions, self.symbols
        is_single = len(self.results) == 1
        twin._connect(operands, self.result.type if is_single else [*map(_type_of, self.results)])
        return twin


_type_of = attrgetter("type")


def _operator(primitive: str, reflected: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        operands = (self, as_value(other, self.dtype))
        return Node(primitive, operands[::-1] if reflected else operands).result

    return method


class Value:
    """An array that a node computes. Arithmetic builds nodes; `==` is identity."""

    __slots__ = ("dtype", "index", "node", "shape", "type")
    __array_ufunc__ = None  # `array * value` is ours to build, not NumPy's

    def __init__(self, node: Node, index: int, type: Type) -> None:
        self.node, self.index, self.type = node, index, type
        self.dtype: np.dtype = type.dtype
        self.shape: tuple[Any, ...] = type.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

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
    if isinstance(x, Expression):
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
        for x in pending:
            if x.node not in order and x not in known:
                sources = x.node.size_sources
                if sources and scope is not None:
                    sources = tuple(y for y in sources if not y.node.root or y.node.root in scope)
                stack.append((x.node, iter(sources + x.node.operands)))
                break
        else:
            stack.pop()
            if node is not None:
                order[node] = None
    return list(order)
