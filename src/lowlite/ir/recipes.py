"""Deferred constants that are computed from others, such as packed weights and their sums."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

from lowlite.ir import functions, primitives
from lowlite.ir.core import Node, Trait, Type, Value, schedule
from lowlite.ir.deferred import LARGE_BYTES, Box, Deferred, Elements, IndivisibleError, slices
from lowlite.ir.evaluator import constant_value
from lowlite.ir.regions import Interval, operand_regions
from lowlite.ir.structure import rebuild

MOST_STEPS = 64  # each reader repeats them, so a longer recipe is better computed once
_MOVES = {"constant", "reshape", "transpose", "broadcast", "slice", "pad", "concatenate", "bitcast"}


def recipe_for(x: Value, known: Mapping[Value, Value] = {}) -> Deferred | None:
    """A recipe for a constant value, if that is a few cheap steps on large arrays.

    `known` has constants that stand for some of the values on the way.
    """
    nodes = schedule([x], known)
    operands = [y for node in nodes for y in node.operands]
    if all(y.size * y.dtype.itemsize < LARGE_BYTES for y in (x, *operands)):
        return None
    if not all(map(_is_cheap, nodes)):
        return None
    recipe = Recipe(rebuild([x], known)[0] if any(y in known for y in operands) else x)
    return recipe if recipe.steps <= MOST_STEPS and recipe.size > 1 else None


def transformed(x: Value, function: Callable[..., np.ndarray], type: Type, *options: Any) -> Value:
    """The constant `function(x, *options)`, for work that NumPy does better than primitives would.

    The function's name and the options' `repr` must decide its result.
    """
    if x.node.primitive != "constant" and (recipe := recipe_for(x)):
        x = functions.narrow_constant(recipe)
    if x.node.primitive == "constant" and x.size * x.dtype.itemsize >= LARGE_BYTES:
        return functions.narrow_constant(_Transformed(type, function, x, options))
    return functions.constant(function(constant_value(x), *options))


def _is_cheap(node: Node) -> bool:
    if node.has(Trait.ELEMENTWISE):
        return not any(isinstance(item, np.ndarray) for item in node.attributes.values())
    return node.primitive in (*_MOVES, "reduce") and node.result.dtype.kind != "O"


class Recipe(Deferred):
    """The elements of a constant value."""

    def __init__(self, value: Value) -> None:
        super().__init__(value.dtype, value.shape)
        self.value, self._nodes = value, schedule([value])
        arrays = (node["array"] for node in self._nodes if node.primitive == "constant")
        self._inner = [array for array in arrays if isinstance(array, Deferred)]
        self.steps = len(self._nodes) + sum(x.steps for x in self._inner)
        computed = (node.result for node in self._nodes if node.primitive != "constant")
        sizes = [x.size * x.dtype.itemsize for x in computed] + [x.widest for x in self._inner]
        self.widest = max(sizes, default=0)

    def identity(self) -> Iterator[Any]:
        numbers = {node: number for number, node in enumerate(self._nodes)}
        for node in self._nodes:
            if node.primitive == "constant":
                yield from _identity(node["array"])
            else:
                operands = [numbers[x.node] for x in node.operands]
                yield repr((node.primitive, operands, node.attributes)).encode()

    def computed(self) -> np.ndarray:
        return np.asarray(constant_value(self.value))

    def part(self, box: Box) -> Deferred:
        @cache
        def part(x: Value, box: Box) -> Value:
            return x if _shape(box) == x.shape else _restricted(x.node, box, part)

        return Recipe(part(self.value, box))

    def page_out(self) -> None:
        for array in self._inner:
            array.page_out()


class _Transformed(Deferred):
    def __init__(
        self, type: Type, function: Callable[..., np.ndarray], x: Value, options: tuple[Any, ...]
    ) -> None:
        super().__init__(type.dtype, type.shape)
        self._function, self._array, self._options = function, Recipe(x), options

    def identity(self) -> Iterator[Any]:
        yield repr((self._function.__module__, self._function.__name__, self._options)).encode()
        yield self._array.digest.encode()

    def computed(self) -> np.ndarray:
        return self._function(np.asarray(self._array), *self._options)

    def page_out(self) -> None:
        self._array.page_out()


def _identity(array: Elements) -> Iterator[Any]:
    if isinstance(array, Deferred):
        yield array.digest.encode()
    else:
        yield repr((array.dtype, array.shape)).encode()
        yield array.ravel().view(np.uint8)


def _shape(box: Box) -> tuple[int, ...]:
    return tuple(map(len, box))


def _restricted(node: Node, box: Box, part: Callable[[Value, Box], Value]) -> Value:
    """That box of the node's result, from the `part` of each operand that it needs."""
    if node.primitive == "constant":
        if isinstance(array := node["array"], Recipe):
            return part(array.value, box)
        return primitives.constant(
            array=array.part(box) if isinstance(array, Deferred) else array[slices(box)]
        )
    regions = operand_regions(node, tuple(Interval(x.start, x.stop) for x in box))
    boxes = [tuple(range(int(start), int(stop)) for start, stop in region) for region in regions]
    x, needed, shape = node.operands[0], boxes[0], _shape(box)
    match node.primitive:
        case "reshape":
            # Both boxes keep the flat order, so they hold the same elements if they hold as many.
            if math.prod(_shape(needed)) != math.prod(shape):
                raise IndivisibleError
            return functions.reshape(part(x, needed), shape)
        case "slice":
            # Only the axes that are being divided, since a reshape beneath may allow no others.
            axes = zip(needed, shape, node.result.shape, x.shape, strict=True)
            needed = tuple(some if n < most else range(size) for some, n, most, size in axes)
            moves = zip(needed, box, node["starts"], node["strides"], strict=True)
            starts = [first + b.start * step - a.start for a, b, first, step in moves]
            return functions.slice(part(x, needed), starts, shape, node["strides"])
        case "pad":
            if not all(needed):
                return functions.broadcast(node.operands[1], shape)
            moves = zip(needed, box, node["padding"], node["dilations"], strict=True)
            padding = [
                (before + a[0] * step - b[0], b[-1] - before - a[-1] * step)
                for a, b, (before, _), step in moves
            ]
            return functions.pad(part(x, needed), padding, node.operands[1], node["dilations"])
        case "broadcast":
            return functions.broadcast(part(x, needed), shape)
        case "concatenate":
            parts = [part(y, own) for y, own in zip(node.operands, boxes, strict=True) if all(own)]
            return functions.concatenate(parts, node["axis"])
    result = node.replace([*map(part, node.operands, boxes)]).result
    if result.shape != shape:  # a bitcast, divided within an element
        raise IndivisibleError
    return result
