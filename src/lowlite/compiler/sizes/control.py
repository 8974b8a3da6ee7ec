"""Padding branches and loops. A region takes the sizes that it uses as further parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from lowlite import ir
from lowlite.compiler.sizes.lengths import fitted, open_axes
from lowlite.compiler.sizes.symbols import OpenSize, mentioned, too_large
from lowlite.ir import Node, Program, Shape, Value
from lowlite.ir.dimensions import Symbol, as_symbol, symbols_in

if TYPE_CHECKING:
    from lowlite.compiler.sizes.scope import Scope


def _captured(scope: Scope, node: Node) -> list[Symbol]:
    return [symbol for symbol in mentioned([node]) if symbol in scope.lengths.narrowed]


def _enter(
    scope: Scope, region: Program, arrays: Sequence[Value], captured: Sequence[Symbol]
) -> tuple[Scope, list[Value]]:
    """A region's scope, and its parameters: the arrays, and then the sizes that it captures."""
    inner = scope.of_region(region)
    parameters = [ir.parameter(x.dtype, x.shape) for x in arrays]
    inner.values.update(zip(region.inputs, parameters, strict=True))
    for symbol in captured:
        parameters.append(ir.parameter(np.int32, ()))
        inner.lengths.define(symbol, parameters[-1], *ir.bounds(scope.lengths.narrowed[symbol]))
    return inner, parameters


def _decided_by(scope: Scope, node: Node) -> list[tuple[int, int, Symbol]]:
    """The result, axis and symbol of each size that a loop or a branch decides."""
    axes = ((i, *axis) for i, y in enumerate(node.results) for axis in enumerate(y.shape))
    symbols = ((i, axis, as_symbol(size)) for i, axis, size in axes)
    return [(i, axis, s) for i, axis, s in symbols if s and s not in scope.lengths.narrowed]


def _leave(
    scope: Scope, node: Node, rooms: Sequence[Shape], decided: Sequence[tuple[int, int, Symbol]]
) -> list[Value]:
    """The arrays that this region of `node` returns, and then the sizes that it decides."""
    outputs, results = scope.program.outputs, []
    free = {(i, axis) for i, axis, _ in decided}
    for i, (y, room) in enumerate(zip(outputs, rooms, strict=True)):
        for axis, size in enumerate(y.shape):
            if (i, axis) not in free:
                scope.lengths.assume_equal(size, node.results[i].shape[axis])
        x = fitted(scope.values[y], room)  # type: ignore[arg-type]
        is_kept = x.node.primitive == "parameter"
        results.append(x if is_kept else scope.lengths.live(x, y.shape))
    return results + [scope.lengths.scalar(outputs[i].shape[axis]) for i, axis, _ in decided]


def _with_checks(scope: Scope, parameters: Sequence[Value], results: Sequence[Value]) -> Program:
    """A check is carried by the smallest result, since it keeps that from being in place."""
    results = list(results)
    carriers = [i for i, y in enumerate(results) if y.size]
    if carriers:
        i = min(carriers, key=lambda i: (results[i] in parameters, results[i].size))
        results[i] = scope.checked(results[i])
    return Program(parameters, results)


def pad_branch(scope: Scope, node: Node, index: Value, *operands: Value) -> Sequence[Value]:
    captured, decided = _captured(scope, node), _decided_by(scope, node)
    shapes = zip(node.operands[1:], node.regions[0].inputs, strict=True)
    arrays = [
        scope.lengths.live(scope.conformed(x, given.shape, wanted.shape), wanted.shape)
        for x, (given, wanted) in zip(operands, shapes, strict=True)
    ]
    arms = [_enter(scope, region, arrays, captured) for region in node.regions]
    for inner, _ in arms:
        inner.pad_nodes()
    rooms = []
    for i, y in enumerate(node.results):
        given = (inner.values[inner.program.outputs[i]].shape for inner, _ in arms)
        largest = map(max, zip(*given, strict=True))
        axes = zip(y.shape, largest, strict=True)
        rooms.append(tuple(n if isinstance(n, int) else max(room, 1) for n, room in axes))
    regions = [
        _with_checks(inner, parameters, _leave(inner, node, rooms, decided))
        for inner, parameters in arms
    ]
    sizes = [scope.lengths.scalars[symbol] for symbol in captured]
    results = ir.branch(index, regions, [*arrays, *sizes])
    for (i, axis, symbol), size in zip(decided, results[len(rooms) :], strict=True):
        scope.lengths.define(symbol, size, 0, rooms[i][axis])
    return results[: len(rooms)]


def pad_loop(scope: Scope, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
    """It carries its arrays, the sizes that it captures, and the sizes that change."""
    lengths, captured, decided = scope.lengths, _captured(scope, node), _decided_by(scope, node)
    rooms = [list(x.shape) for x in operands]
    for i, axis, symbol in decided:
        bound = _settled_size(scope, node, i, axis, rooms[i][axis])
        changing = OpenSize(symbol, node, bound, is_in_control_flow=True)
        rooms[i][axis] = scope.capacity(changing, least=max(rooms[i][axis], 1))
    arrays = []
    for i, (x, given) in enumerate(zip(operands, node.operands, strict=True)):
        for axis, size in enumerate(node.results[i].shape):
            if set(symbols_in(size)) <= lengths.narrowed.keys():
                lengths.assume_equal(given.shape[axis], size)
                rooms[i][axis] = size if isinstance(size, int) else max(rooms[i][axis], 1)
        arrays.append(lengths.live(fitted(x, rooms[i]), given.shape))

    def entered(region: Program) -> tuple[Scope, list[Value]]:
        inner, parameters = _enter(scope, region, arrays, captured)
        for i, axis, _ in decided:
            parameters.append(ir.parameter(np.int32, ()))
            (symbol,) = symbols_in(region.inputs[i].shape[axis])
            inner.lengths.define(symbol, parameters[-1], 0, rooms[i][axis])
        return inner, parameters

    test, parameters = entered(node.regions[0])
    test.pad_nodes()
    condition = _with_checks(test, parameters, [test.values[test.program.outputs[0]]])

    step, parameters = entered(node.regions[1])
    # A size that outgrows its room fails the run, so the body need have no room for more.
    for i, axis, _ in decided:
        if open_axes(shape := step.program.outputs[i].shape, [axis]):
            size, room = shape[axis], rooms[i][axis]
            step.lengths.ceilings[size] = min(room, step.lengths.ceilings.get(size, room))
    step.pad_nodes()
    results, count = _leave(step, node, [*map(tuple, rooms)], decided), len(arrays)
    sizes = [
        ir.checked(size, size <= rooms[i][axis], too_large(symbol, rooms[i][axis]))
        for (i, axis, symbol), size in zip(decided, results[count:], strict=True)
    ]
    unchanged = parameters[count : count + len(captured)]
    body = _with_checks(step, parameters, [*results[:count], *unchanged, *sizes])

    first = [lengths.scalar(node.operands[i].shape[axis]) for i, axis, _ in decided]
    initial = [*arrays, *(lengths.scalars[symbol] for symbol in captured), *first]
    final = ir.loop(condition, body, initial)
    for (i, axis, symbol), size in zip(decided, final[count + len(captured) :], strict=True):
        lengths.define(symbol, size, 0, rooms[i][axis])
    return final[:count]


def _settled_size(scope: Scope, node: Node, i: int, axis: int, first: int) -> int | None:
    """The bound of a size that changes, if every trip gives it the same value."""
    size = node.regions[1].outputs[i].shape[axis]
    is_settled = set(symbols_in(size)) <= scope.lengths.narrowed.keys()
    return max(first, scope.lengths.capacity(size), 1) if is_settled else None
