"""Positions in arrays, and the index maps: which element of its operand a view has at each.

A position's coordinates may be symbolic, such as the indices of the loops around it.
"""

import operator
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from lowlite.ir.core import Node, Value
from lowlite.ir.dimensions import Dimension, Shape

Position = tuple[Dimension, ...]
# Reads an element of an array of run-time indices, and brings it into 0..highest.
Clamped = Callable[[Value, Position, Dimension], Dimension]


def dense_strides(shape: Sequence[Dimension]) -> tuple[Any, ...]:
    return tuple(accumulate(reversed(shape), operator.mul, initial=1))[-2::-1]


def flatten(position: Position, shape: Sequence[Dimension]) -> Dimension:
    return sum(i * stride for i, stride in zip(position, dense_strides(shape), strict=True))


def unflatten(index: Dimension, shape: Sequence[Dimension]) -> Position:
    """The inverse of `flatten`, in a form that cancels when it is flattened again."""
    position: list[Dimension] = []
    above: Dimension = 0
    for size, stride in zip(shape, dense_strides(shape), strict=True):
        quotient = above if size == 1 else index // stride
        position.append(quotient - above * size)
        above = quotient
    return tuple(position)


def broadcast_position(position: Position, shape: Sequence[Dimension]) -> Position:
    """Where an operand of this shape is read for a result at `position`."""
    trailing = position[len(position) - len(shape) :]
    return tuple(0 if size == 1 else i for i, size in zip(trailing, shape, strict=True))


def reshaped_position(position: Position, before: Shape, after: Shape) -> Position:
    return position if before == after else unflatten(flatten(position, before), after)


def window_start(x: Value, starts: Sequence[Value], sizes: Shape, clamped: Clamped) -> Position:
    """The corner of a window at run-time `starts`, moved so that it lies inside `x`."""
    axes = zip(starts, x.shape, sizes, strict=True)
    return tuple(clamped(start, (), limit - size) for start, limit, size in axes)


def source_position(node: Node, position: Position, clamped: Clamped) -> Position:
    """Which element of its first operand a node with an index map has at `position`."""
    assert node.definition.index_map, f"{node.primitive} has no index map"
    return node.definition.index_map(node, position, clamped)


# The index maps


def identity(node: Node, position: Position, clamped: Clamped) -> Position:
    return position


def reshape(node: Node, position: Position, clamped: Clamped) -> Position:
    return reshaped_position(position, node.result.shape, node.operands[0].shape)


def broadcast(node: Node, position: Position, clamped: Clamped) -> Position:
    return broadcast_position(position, node.operands[0].shape)


def transpose(node: Node, position: Position, clamped: Clamped) -> Position:
    return tuple(position[node["order"].index(axis)] for axis in range(len(position)))


def slice(node: Node, position: Position, clamped: Clamped) -> Position:
    axes = zip(node["starts"], position, node["strides"], strict=True)
    return tuple(start + i * stride for start, i, stride in axes)


def dynamic_slice(node: Node, position: Position, clamped: Clamped) -> Position:
    x, *starts = node.operands
    corner = window_start(x, starts, node["sizes"], clamped)
    return tuple(start + i for start, i in zip(corner, position, strict=True))


def gather(node: Node, position: Position, clamped: Clamped) -> Position:
    (x, *indices), axis = node.operands, node["axis"]
    end = len(position) - (x.rank - axis - len(indices))
    chosen = (
        clamped(index, broadcast_position(position[axis:end], index.shape), size - 1)
        for index, size in zip(indices, x.shape[axis:], strict=False)
    )
    return (*position[:axis], *chosen, *position[end:])
