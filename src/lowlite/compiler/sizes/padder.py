"""A program with symbolic sizes as a static one, in the manner of XLA's dynamic padder.

Every array gets a fixed capacity, with its elements at the start of each axis. Lengths are scalars.
Lowering takes sizes that may be equal to be so, and slices that may fit to fit; here each such
assumption becomes a check. A static program cannot leave its buffers whatever the lengths are.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from lowlite import ir
from lowlite.compiler.sizes.lengths import Lengths, fitted, open_axes
from lowlite.compiler.sizes.reshapes import dense_shape, reshaped
from lowlite.compiler.sizes.rules import RULES
from lowlite.errors import Error
from lowlite.ir import Dimension, Node, Program, Shape, Type, Value
from lowlite.ir.dimensions import Symbol, as_symbol, symbols_in, terms_of
from lowlite.ir.extent import check_extent

LENGTH = Type(np.dtype(np.int32), ())


@dataclass(frozen=True)
class OpenSize:
    """A size that needs a capacity."""

    symbol: Symbol
    node: Node | None  # that reveals it, unless an input's shape does
    bound: int | None = None  # that no valid run exceeds, if there is one
    is_in_control_flow: bool = False


@dataclass(frozen=True)
class Padded:
    """Inputs and outputs are dense: all their padding follows all their elements.

    The last input holds the value of each of `given`, and the last output those of `reported`.
    """

    program: Program
    given: tuple[Symbol, ...]
    reported: tuple[Dimension, ...]
    capacities: dict[Dimension, int]  # of each size that is in an input's or an output's shape
    assumed: tuple[Dimension, ...]  # a run fails if one of these is negative
    # The failures that more room would mend, by message: the symbol and its capacity.
    overflows: dict[str, tuple[Symbol, int]]


def pad_to_capacity(
    program: Program, choose: Callable[[OpenSize], int], also_reported: Sequence[Dimension] = ()
) -> Padded:
    """`choose` gives each capacity. The outputs' open sizes are reported, and any others asked."""
    given = tuple(dict.fromkeys(symbols_in(tuple(x.shape for x in program.inputs))))
    scope = _Scope(program, choose)
    lengths, vector = scope.lengths, ir.parameter(np.int32, [len(given)], "sizes")
    for i, symbol in enumerate(given):
        with ir.attributed_to("An input"):
            size = ir.reshape(ir.slice_axis(vector, 0, i, 1), ())
            capacity = min(choose(OpenSize(symbol, None)), symbol.high)
            scope.admit(symbol, size, symbol.low, capacity)
    inputs = []
    for x in program.inputs:
        dense = dense_shape(x.shape)
        inputs.append(ir.parameter(x.dtype, lengths.capacities(dense), x.node["name"]))
        scope.values[x] = _reshaped(lengths, inputs[-1], dense, x.shape)
    for state in program.states:
        if state.update.type != state.parameter.type:
            where = ", ".join(state.update.node.sources)
            raise ir.UndecidableError(f"{where}: it changes the shape of a variable")
        scope.values[state.parameter] = state.parameter
    scope.pad_nodes()

    outputs = []
    for y in program.outputs:
        dense = dense_shape(y.shape)
        outputs.append(lengths.live(_reshaped(lengths, scope.values[y], y.shape, dense), dense))
    sizes = [*(size for y in program.outputs for size in y.shape), *also_reported]
    known = (n for n in sizes if symbols_in(n) and set(symbols_in(n)) <= lengths.narrowed.keys())
    reported = tuple(dict.fromkeys(known))
    # One more element keeps the vector from being empty, so that it can carry the checks.
    report = ir.stack([*map(lengths.scalar, reported), ir.constant(0, np.int32)], 0)
    states = [replace(state, update=scope.values[state.update]) for state in program.states]
    padded = Program([*inputs, vector], [*outputs, scope.checked(report)], states)
    assumed = tuple(sorted(lengths.assumed, key=str))
    ends = (size for x in (*program.inputs, *program.outputs) for size in x.shape)
    capacities = {size: lengths.capacity(size) for size in ends}
    return Padded(padded, given, reported, capacities, assumed, scope.overflows)


def has_open_sizes(program: Program) -> bool:
    return bool(_mentioned([*(x.node for x in program.inputs), *program.nodes]))


def _reshaped(lengths: Lengths, x: Value, before: Shape, after: Shape) -> Value:
    return x if before == after else reshaped(lengths, x, before, after)


@dataclass(eq=False)
class _Scope:
    """The padding of a program, or of one of its regions."""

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
        if node.primitive == "host" or any(x.dtype.kind == "O" for x in (*operands, *node.results)):
            raise ir.UndecidableError("strings and hash tables have no native form")
        if not _mentioned([node]):
            return node.replace(operands).results
        match node.primitive:
            case "read_size":
                (symbol,) = symbols_in(node["symbol"])
                if symbol not in self.lengths.narrowed:  # a region may repeat an outer one's
                    self._reveal(symbol, node, operands[0])
                return operands
            case "composite":
                return self._inlined(node, operands)
            case "branch":
                return self._branch(node, *operands)
            case "loop":
                return self._loop(node, operands)
        if node.primitive not in RULES:
            raise ir.UndecidableError("it needs sizes that are fixed")
        result = RULES[node.primitive](self.lengths, node, *operands)
        axes = zip(node.result.shape, result.shape, strict=True)
        return [fitted(result, [size if isinstance(size, int) else room for size, room in axes])]

    # Symbols

    def admit(self, symbol: Symbol, x: Value, low: int, high: int) -> None:
        """Define a symbol as the scalar `x`. The run fails unless that lies within the bounds."""
        wide = ir.convert(x, np.int32 if np.can_cast(x.dtype, np.int32) else np.int64)
        wide = ir.checked(wide, wide >= low, f"a size is less than {low}")
        wide = ir.checked(wide, wide <= high, _too_large(symbol, high))
        self.lengths.define(symbol, ir.convert(wide, np.int32), low, high)

    def _reveal(self, symbol: Symbol, node: Node, x: Value) -> None:
        """A symbol that is in no array's shape needs no capacity."""
        high = symbol.high
        if symbol in self._in_shapes:
            bound = self._bound_from_slices(symbol)
            high = self._capacity(OpenSize(symbol, node, bound, self.is_region))
        self.admit(symbol, x, symbol.low, max(high, symbol.low))

    def _capacity(self, size: OpenSize, least: int = 0) -> int:
        capacity = max(self.choose(size), least)
        if size.bound is not None and capacity >= size.bound:
            return size.bound
        assert size.node
        message = ": ".join([*size.node.sources[:1], _too_large(size.symbol, capacity)])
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

    def _inlined(self, node: Node, operands: Sequence[Value]) -> list[Value]:
        (region,) = node.regions
        inner = replace(self, program=region, is_region=True, values={})
        for x, given, array in zip(region.inputs, node.operands, operands, strict=True):
            inner.values[x] = self._conformed(array, given.shape, x.shape)
        inner.pad_nodes()
        return [inner.values[y] for y in region.outputs]

    def _conformed(self, x: Value, shape: Shape, wanted: Shape) -> Value:
        for a, b in zip(shape, wanted, strict=True):
            self.lengths.assume_equal(a, b)
        return x if shape == wanted else fitted(x, self.lengths.capacities(wanted))

    def _captured(self, node: Node) -> list[Symbol]:
        return [symbol for symbol in _mentioned([node]) if symbol in self.lengths.narrowed]

    def _enter(
        self, region: Program, arrays: Sequence[Value], captured: Sequence[Symbol]
    ) -> tuple[_Scope, list[Value]]:
        """A region's scope, and its parameters: the arrays, and then the sizes that it captures."""
        inner = _Scope(region, self.choose, self.overflows, is_region=True)
        parameters = [ir.parameter(x.dtype, x.shape) for x in arrays]
        inner.values.update(zip(region.inputs, parameters, strict=True))
        for symbol in captured:
            parameters.append(ir.parameter(np.int32, ()))
            inner.lengths.define(symbol, parameters[-1], *ir.bounds(self.lengths.narrowed[symbol]))
        return inner, parameters

    def _decided_by(self, node: Node) -> list[tuple[int, int, Symbol]]:
        """The result, axis and symbol of each size that a loop or a branch decides."""
        axes = ((i, *axis) for i, y in enumerate(node.results) for axis in enumerate(y.shape))
        symbols = ((i, axis, as_symbol(size)) for i, axis, size in axes)
        return [(i, axis, s) for i, axis, s in symbols if s and s not in self.lengths.narrowed]

    def _leave(
        self, node: Node, rooms: Sequence[Shape], decided: Sequence[tuple[int, int, Symbol]]
    ) -> list[Value]:
        """The arrays that this region of `node` returns, and then the sizes that it decides."""
        outputs, results = self.program.outputs, []
        free = {(i, axis) for i, axis, _ in decided}
        for i, (y, room) in enumerate(zip(outputs, rooms, strict=True)):
            for axis, size in enumerate(y.shape):
                if (i, axis) not in free:
                    self.lengths.assume_equal(size, node.results[i].shape[axis])
            x = fitted(self.values[y], room)  # type: ignore[arg-type]
            is_kept = x.node.primitive == "parameter"
            results.append(x if is_kept else self.lengths.live(x, y.shape))
        return results + [self.lengths.scalar(outputs[i].shape[axis]) for i, axis, _ in decided]

    def _with_checks(self, parameters: Sequence[Value], results: Sequence[Value]) -> Program:
        """A check is carried by the smallest result, since it keeps that from being in place."""
        results = list(results)
        carriers = [i for i, y in enumerate(results) if y.size]
        if carriers:
            i = min(carriers, key=lambda i: (results[i] in parameters, results[i].size))
            results[i] = self.checked(results[i])
        return Program(parameters, results)

    def _branch(self, node: Node, index: Value, *operands: Value) -> Sequence[Value]:
        captured, decided = self._captured(node), self._decided_by(node)
        shapes = zip(node.operands[1:], node.regions[0].inputs, strict=True)
        arrays = [
            self.lengths.live(self._conformed(x, given.shape, wanted.shape), wanted.shape)
            for x, (given, wanted) in zip(operands, shapes, strict=True)
        ]
        arms = [self._enter(region, arrays, captured) for region in node.regions]
        for inner, _ in arms:
            inner.pad_nodes()
        rooms = []
        for i, y in enumerate(node.results):
            given = (inner.values[inner.program.outputs[i]].shape for inner, _ in arms)
            largest = map(max, zip(*given, strict=True))
            axes = zip(y.shape, largest, strict=True)
            rooms.append(tuple(n if isinstance(n, int) else max(room, 1) for n, room in axes))
        regions = [
            inner._with_checks(parameters, inner._leave(node, rooms, decided))
            for inner, parameters in arms
        ]
        sizes = [self.lengths.scalars[symbol] for symbol in captured]
        results = ir.branch(index, regions, [*arrays, *sizes])
        for (i, axis, symbol), size in zip(decided, results[len(rooms) :], strict=True):
            self.lengths.define(symbol, size, 0, rooms[i][axis])
        return results[: len(rooms)]

    def _loop(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        """It carries its arrays, the sizes that it captures, and the sizes that change."""
        lengths, captured, decided = self.lengths, self._captured(node), self._decided_by(node)
        rooms = [list(x.shape) for x in operands]
        for i, axis, symbol in decided:
            bound = self._settled_size(node, i, axis, rooms[i][axis])
            size = OpenSize(symbol, node, bound, is_in_control_flow=True)
            rooms[i][axis] = self._capacity(size, least=max(rooms[i][axis], 1))
        arrays = []
        for i, (x, given) in enumerate(zip(operands, node.operands, strict=True)):
            for axis, size in enumerate(node.results[i].shape):
                if set(symbols_in(size)) <= lengths.narrowed.keys():
                    lengths.assume_equal(given.shape[axis], size)
                    rooms[i][axis] = size if isinstance(size, int) else max(rooms[i][axis], 1)
            arrays.append(lengths.live(fitted(x, rooms[i]), given.shape))

        def entered(region: Program) -> tuple[_Scope, list[Value]]:
            inner, parameters = self._enter(region, arrays, captured)
            for i, axis, _ in decided:
                parameters.append(ir.parameter(np.int32, ()))
                (symbol,) = symbols_in(region.inputs[i].shape[axis])
                inner.lengths.define(symbol, parameters[-1], 0, rooms[i][axis])
            return inner, parameters

        test, parameters = entered(node.regions[0])
        test.pad_nodes()
        condition = test._with_checks(parameters, [test.values[test.program.outputs[0]]])

        step, parameters = entered(node.regions[1])
        # A size that outgrows its room fails the run, so the body need have no room for more.
        for i, axis, _ in decided:
            if open_axes(shape := step.program.outputs[i].shape, [axis]):
                size, room = shape[axis], rooms[i][axis]
                step.lengths.ceilings[size] = min(room, step.lengths.ceilings.get(size, room))
        step.pad_nodes()
        results, count = step._leave(node, [*map(tuple, rooms)], decided), len(arrays)
        sizes = [
            ir.checked(size, size <= rooms[i][axis], _too_large(symbol, rooms[i][axis]))
            for (i, axis, symbol), size in zip(decided, results[count:], strict=True)
        ]
        unchanged = parameters[count : count + len(captured)]
        body = step._with_checks(parameters, [*results[:count], *unchanged, *sizes])

        first = [lengths.scalar(node.operands[i].shape[axis]) for i, axis, _ in decided]
        initial = [*arrays, *(lengths.scalars[symbol] for symbol in captured), *first]
        final = ir.loop(condition, body, initial)
        for (i, axis, symbol), size in zip(decided, final[count + len(captured) :], strict=True):
            lengths.define(symbol, size, 0, rooms[i][axis])
        return final[:count]

    def _settled_size(self, node: Node, i: int, axis: int, first: int) -> int | None:
        """The bound of a size that changes, if every trip gives it the same value."""
        size = node.regions[1].outputs[i].shape[axis]
        is_settled = set(symbols_in(size)) <= self.lengths.narrowed.keys()
        return max(first, self.lengths.capacity(size), 1) if is_settled else None


def _too_large(symbol: Symbol, capacity: int) -> str:
    return f"the size {symbol} is over its bound of {capacity}"


def nested(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for region in node.regions:
            yield from nested(region.nodes)


def _mentioned(nodes: Sequence[Node]) -> list[Symbol]:
    """The symbols in the types and attributes of these nodes, and of those in their regions."""
    mentions = (
        (*node.attributes.values(), *(x.shape for x in (*node.operands, *node.results)))
        for node in nested(nodes)
    )
    return list(dict.fromkeys(symbols_in(tuple(mentions))))
