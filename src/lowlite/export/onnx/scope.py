"""What a rule works with: values as named tensors, in whichever order of axes they happen to be.

ONNX's image operators want channels first, and the IR has them last. A value therefore keeps the
order that its operator left it in, and most rules work in their operand's order. A Transpose
appears only where a reader needs another.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from lowlite import ir
from lowlite.export.onnx.graph import Graph
from lowlite.export.translator import Translator, is_stored
from lowlite.ir.dimensions import Atom, Minimum, Symbol, as_symbol

Order: TypeAlias = tuple[int, ...]
# A name, a value in its natural order, a constant, or None for an input that is left out.
Input: TypeAlias = str | ir.Value | np.ndarray | np.generic | None

# Each takes the scope, the node and its operands. A form may decline with None; a rule may not.
Rule: TypeAlias = Callable[..., Any]
RULES: dict[str, Rule] = {}
FORMS: dict[str, list[Rule]] = defaultdict(list)


def rule(*primitives: str) -> Callable[[Rule], Rule]:
    """The translation of these primitives that always works."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, function))
        return function

    return register


def form(*names: str) -> Callable[[Rule], Rule]:
    """A standard form for these primitives or composites. The latest one is tried first."""

    def register(function: Rule) -> Rule:
        for name in names:
            FORMS[name].insert(0, function)
        return function

    return register


@dataclass(frozen=True)
class Tensor:
    """It holds transpose(value, order)."""

    name: str
    order: Order


def natural(rank: int) -> Order:
    return tuple(range(rank))


def channels_first(rank: int) -> Order:
    return (0, rank - 1, *range(1, rank - 1))


def permuted(items: Sequence[Any], order: Order) -> tuple[Any, ...]:
    return tuple(items[axis] for axis in order)


class OnnxTranslator(Translator[Tensor]):
    def __init__(self, graph: Graph, exact: bool) -> None:
        super().__init__()
        self.graph, self.exact = graph, exact
        self.sizes: dict[Atom, str] = {}
        # For an int8 value that was made from one, the uint8 value that is 128 higher.
        self.unsigned: dict[ir.Value, ir.Value] = {}
        self.label = ""

    def call(self, region: ir.Program, arguments: Sequence[Tensor], graph: Graph) -> OnnxTranslator:
        """A scope in which to read a region's outputs."""
        inner = OnnxTranslator(graph, self.exact)
        inner.sizes, inner.label = dict(self.sizes), self.label
        for x, tensor in zip(region.inputs, arguments, strict=True):
            inner.bind(x, tensor)
        return inner

    def store(self, array: np.ndarray) -> Tensor:
        return Tensor(self.graph.constant(array), natural(array.ndim))

    def bind(self, x: ir.Value, held: Tensor) -> None:
        super().bind(x, held)
        shape = permuted(x.shape, held.order)
        self.graph.names.types.setdefault(held.name, ir.Type(x.dtype, shape))
        for axis, size in enumerate(shape):
            if (unknown := as_symbol(size)) and unknown not in self.sizes:
                self.sizes[unknown] = self.emit("Shape", held.name, start=axis, end=axis + 1)

    def apply(self, node: ir.Node) -> ir.Value | Sequence[ir.Value]:
        outer, self.label = self.label, node.sources[0] if node.sources else ""
        name = node["name"] if node.primitive == "composite" else node.primitive
        options = dict(node.attributes.get("options", ()))
        forms = (function(self, node, *node.operands, **options) for function in FORMS[name])
        outcome = next(filter(None, forms), None)
        outcome = outcome or RULES[node.primitive](self, node, *node.operands)
        self.label = outer
        return outcome

    # Nodes

    def emit(self, operator: str, *inputs: Input, **attributes: Any) -> str:
        return self.emit_many(operator, 1, *inputs, **attributes)[0]

    def emit_many(
        self, operator: str, count: int, *inputs: Input, **attributes: Any
    ) -> tuple[str, ...]:
        def name_of(item: Input) -> str:
            if isinstance(item, np.ndarray | np.generic):
                return self.graph.constant(np.asarray(item))
            return self.read(item) if isinstance(item, ir.Value) else item or ""

        return self.graph.add(operator, [*map(name_of, inputs)], count, self.label, **attributes)

    def value(self, name: str, type: ir.Type, order: Order | None = None) -> ir.Value:
        """A tensor as a value, on which a rule can build further primitives."""
        x = ir.parameter(type.dtype, type.shape)
        self.bind(x, Tensor(name, order or natural(x.rank)))
        return x

    def elementwise(
        self, operator: str, *operands: ir.Value, dtype: Any = None, **attributes: Any
    ) -> ir.Value:
        """An operator whose operands broadcast. Its result has the first one's type by default."""
        shape = ir.broadcast_shapes(*(x.shape for x in operands))
        order = self.order_for(shape, operands)
        name = self.emit(operator, *(self.read(x, order) for x in operands), **attributes)
        return self.value(name, ir.Type(np.dtype(dtype or operands[0].dtype), shape), order)

    # Orders of axes

    def order_for(self, shape: ir.Shape, operands: Sequence[ir.Value]) -> Order:
        """The order of the fullest operand; among equals, one that an operator has chosen."""
        plain = natural(len(shape))
        candidates = [x for x in operands if x.rank == len(shape) and not is_stored(x)]
        fullest = max(
            candidates,
            key=lambda x: (sum(size != 1 for size in x.shape), self[x].order != plain),
            default=None,
        )
        return self[fullest].order if fullest else plain

    def read(self, x: ir.Value, order: Order | None = None) -> str:
        """The name of `x` in this order. A longer order adds leading axes, as broadcasting does."""
        order = order or natural(x.rank)
        added = len(order) - x.rank if x.rank and order != natural(len(order)) else 0
        order = order if added or len(order) == x.rank else natural(x.rank)
        shape = (1,) * added + x.shape
        if (array := self.array(x)) is not None:
            return self.graph.constant(array.reshape(shape).transpose(order))
        held = self[x]
        name, current = held.name, (*range(added), *(added + axis for axis in held.order))
        if current == order and not added:
            return name
        if [a for a in current if shape[a] != 1] == [a for a in order if shape[a] != 1]:
            return self.reshaped(name, permuted(shape, order))
        if added:
            name = self.emit("Unsqueeze", name, np.arange(added))
        return self.emit("Transpose", name, perm=tuple(map(current.index, order)))

    def arranged(self, x: ir.Value, order: Order) -> ir.Value:
        """`x`, held in this order."""
        return self.value(self.read(x, order), x.type, order)

    def reshaped(self, name: str, shape: ir.Shape) -> str:
        if sum(not isinstance(size, int) for size in shape) == 1 and 0 not in shape:
            return self.emit("Reshape", name, self.vector([*map(_or_inferred, shape)]))
        return self.emit("Reshape", name, self.vector(shape), allowzero=1)

    # Symbolic sizes, as int64 vectors

    def vector(self, sizes: Sequence[ir.Dimension | ir.Value]) -> str:
        """Of sizes, or of integer scalars."""
        if all(isinstance(size, int) for size in sizes):
            return self.graph.constant(np.array(sizes, np.int64))
        parts = [*map(self._size, sizes)]
        return self.emit("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def _size(self, size: ir.Dimension | ir.Value) -> str:
        if isinstance(size, ir.Value):
            return self.read(ir.reshape(ir.convert(size, np.int64), [1]))
        if isinstance(size, int):
            return self.vector([size])
        terms = []
        for atoms, factor in size.terms.items():
            factors = [*map(self._atom, atoms)]
            factors += [] if factor == 1 and atoms else [self._size(factor)]
            terms.append(functools.reduce(functools.partial(self.emit, "Mul"), factors))
        return functools.reduce(functools.partial(self.emit, "Add"), terms)

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Symbol):
            if atom not in self.sizes:
                raise ir.UndecidableError(f"nothing in reach reveals the size {atom}")
            return self.sizes[atom]
        a, b = map(self._size, atom.arguments)
        if isinstance(atom, Minimum):
            return self.emit("Min", a, b)
        if ir.bounds(atom.arguments[0])[0] < 0:  # Div truncates, but Mod rounds down
            a = self.emit("Sub", a, self.emit("Mod", a, b))
        return self.emit("Div", a, b)


def _or_inferred(size: ir.Dimension) -> int:
    return size if isinstance(size, int) else -1
