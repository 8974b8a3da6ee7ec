"""Padding the nodes of a program or a region, and keeping track of its symbols and checks."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from lowlite import ir
from lowlite.compiler.select.ordering import SUPPRESSIONS, suppression_kernel
from lowlite.compiler.sizes.control import pad_branch, pad_loop
from lowlite.compiler.sizes.lengths import Lengths, fitted
from lowlite.compiler.sizes.rules import RULES
from lowlite.compiler.sizes.symbols import OpenSize, mentioned, nested, too_large
from lowlite.errors import Error
from lowlite.ir import Node, Program, Shape, Value
from lowlite.ir.dimensions import Symbol, as_symbol, symbols_in, terms_of
from lowlite.ir.extent import check_extent


@dataclass(eq=False)
class Scope:
    program: Program
    choose: Callable[[OpenSize], int]
    overflows: dict[str, tuple[Symbol, int]] = field(default_factory=dict)
    is_region: bool = False
    lengths: Lengths = field(default_factory=Lengths)
    values: dict[Value, Value] = field(default_factory=dict)
    _guards: list[tuple[tuple[str, ...], str, Value]] = field(default_factory=list)

    def pad_nodes(self) -> None:
        for node in self.program.nodes:
            with ir.attributed_to(*node.sources):
                try:
                    results = self._padded(node, [self.values[x] for x in node.operands])
                    for y in results:
                        check_extent(y.node)
                except Error as error:
                    where = ", ".join(node.sources)
                    raise type(error)(f"{where}: {error}".replace(f"{where}: " * 2, "")) from None
                self.values.update(zip(node.results, results, strict=True))
                for size in (size for y in node.results for size in y.shape):
                    self.lengths.assume(size, "a size is negative")
            self._collect_guards(node.sources)

    def _collect_guards(self, sources: tuple[str, ...]) -> None:
        self._guards += [(sources, problem, holds) for holds, problem in self.lengths.guards]
        self.lengths.guards.clear()

    def checked(self, x: Value) -> Value:
        """`x`, once all that the scope has assumed is found to hold."""
        self._collect_guards(())
        for (sources, problem), guards in groupby(self._guards, lambda guard: guard[:2]):
            with ir.attributed_to(*sources):
                holds = functools.reduce(operator.and_, (guard[2] for guard in guards))
                x = ir.checked(x, holds, problem)
        return x

    def _padded(self, node: Node, operands: list[Value]) -> Sequence[Value]:
        if node.is_constant:
            return node.results
        if not mentioned([node]):
            return node.replace(operands).results
        match node.primitive:
            case "read_size":
                (symbol,) = symbols_in(node["symbol"])
                if symbol not in self.lengths.narrowed:  # a region may repeat an outer one's
                    self._reveal(symbol, node, operands[0])
                return operands
            case "composite" if node["name"] in SUPPRESSIONS and node.results[0].size != 0:
                return self._suppression(node, *operands)
            case "composite":
                return self._inlined(node, operands)
            case "branch":
                return pad_branch(self, node, *operands)
            case "loop":
                return pad_loop(self, node, operands)
        if node.primitive not in RULES:
            raise ir.UndecidableError("it needs sizes that are fixed")
        result = RULES[node.primitive](self.lengths, node, *operands)
        axes = zip(node.result.shape, result.shape, strict=True)
        return [fitted(result, [size if isinstance(size, int) else room for size, room in axes])]

    def _suppression(self, node: Node, boxes: Value, scores: Value, *rules: Value) -> list[Value]:
        """Minus infinity is above no threshold, so the padding holds no candidate."""
        (count, _), (scored,) = (x.shape for x in node.operands[:2])
        self.lengths.assume_equal(count, scored)
        scores = fitted(self.lengths.masked(scores, (scored,), -np.inf, [0]), boxes.shape[:1])
        (limit,) = node.results[0].shape
        operands = [self.lengths.scalar(limit), boxes, scores, *rules]
        return suppression_kernel(operands, self.lengths.capacity(limit))

    # Symbols

    def admit(self, symbol: Symbol, x: Value, low: int, high: int) -> None:
        """Define a symbol as the scalar `x`. The run fails unless that lies within the bounds."""
        wide = ir.convert(x, np.int32 if np.can_cast(x.dtype, np.int32) else np.int64)
        wide = ir.checked(wide, wide >= low, f"a size is less than {low}")
        wide = ir.checked(wide, wide <= high, too_large(symbol, high))
        self.lengths.define(symbol, ir.convert(wide, np.int32), low, high)

    def _reveal(self, symbol: Symbol, node: Node, x: Value) -> None:
        """A symbol that is in no array's shape needs no capacity."""
        high = symbol.high
        if symbol in self._in_shapes:
            bound = self._bound_from_slices(symbol)
            high = self.capacity(OpenSize(symbol, node, bound, self.is_region))
        self.admit(symbol, x, symbol.low, max(high, symbol.low))

    def capacity(self, size: OpenSize, least: int = 0) -> int:
        capacity = max(self.choose(size), least)
        if size.bound is not None and capacity >= size.bound:
            return size.bound
        assert size.node
        message = ": ".join([*size.node.sources[:1], too_large(size.symbol, capacity)])
        self.overflows[message] = size.symbol, capacity
        return capacity

    @functools.cached_property
    def _in_shapes(self) -> set[Symbol]:
        values = (y for node in nested(self.program.nodes) for y in node.results)
        return set(symbols_in(tuple(y.shape for y in values)))

    def _bound_from_slices(self, symbol: Symbol) -> int | None:
        """A slice lies within its operand, which bounds the count of WHERE, for example."""
        bounds = []
        for node in self.program.nodes:
            if node.primitive in ("slice", "dynamic_slice"):
                limits, starts = node.operands[0].shape, node.attributes.get("starts", ())
                for size, limit in (*zip(node["sizes"], limits), *zip(starts, limits)):  # noqa: B905
                    offset = terms_of(size).get((), 0)
                    is_known = set(symbols_in(limit)) <= self.lengths.narrowed.keys()
                    if as_symbol(size - offset) == symbol and is_known:
                        bounds.append(self.lengths.capacity(limit) - offset)
        return min(bounds, default=None)

    # Regions

    def of_region(self, region: Program) -> Scope:
        return Scope(region, self.choose, self.overflows, is_region=True)

    def _inlined(self, node: Node, operands: Sequence[Value]) -> list[Value]:
        (region,) = node.regions
        inner = replace(self, program=region, is_region=True, values={})
        for x, given, array in zip(region.inputs, node.operands, operands, strict=True):
            inner.values[x] = self.conformed(array, given.shape, x.shape)
        inner.pad_nodes()
        return [inner.values[y] for y in region.outputs]

    def conformed(self, x: Value, shape: Shape, wanted: Shape) -> Value:
        for a, b in zip(shape, wanted, strict=True):
            self.lengths.assume_equal(a, b)
        return x if shape == wanted else fitted(x, self.lengths.capacities(wanted))
