"""What a chain of reshapes, transposes and broadcasts comes to.

An element's place in such a view is a number in a mixed radix. Each digit has a size, and a stride
in the value beneath. A reshape leaves the digits alone, and a transpose reorders them.
"""

import itertools
from typing import NamedTuple

from lowlite.ir import Node, Value

REORDERINGS = ("reshape", "transpose")


class Digit(NamedTuple):
    size: int
    stride: int


class View(NamedTuple):
    base: Value
    nodes: list[Node]  # from the base on
    axes: list[list[Digit]] | None  # None if some axis is no whole number of digits

    def applied_to(self, x: Value) -> Value:
        """The same view of another value of the base's shape."""
        for node in self.nodes:
            x = node.replace([x]).result
        return x

    @property
    def keeps_order(self) -> bool:
        return self.axes is not None and _merged(self.axes) == [Digit(self.base.size, 1)]

    @property
    def keeps_rows(self) -> bool:
        """Whether each row along the last axis is one of the base's."""
        return self.axes is not None and self.axes[-1:] == [[(*self.base.shape[-1:], 1)]]


def view_of(x: Value, primitives: tuple[str, ...] = REORDERINGS) -> View:
    """`x` as a view of the first value that none of these `primitives` computes."""
    nodes: list[Node] = []
    while x.node.primitive in primitives:
        nodes.insert(0, x.node)
        x = x.node.operands[0]
    axes = _regrouped([Digit(x.size, 1)], x.shape)
    for node in nodes:
        axes = axes if axes is None else _through(node, axes)
    return View(x, nodes, axes)


def _through(node: Node, axes: list[list[Digit]]) -> list[list[Digit]] | None:
    shape = node.result.shape
    if node.primitive == "transpose":
        return [axes[axis] for axis in node["order"]]
    if node.primitive == "broadcast":
        axes = [[]] * (len(shape) - len(axes)) + axes
        axes = [digits or [Digit(size, 0)] for digits, size in zip(axes, shape, strict=True)]
    return _regrouped(_merged(axes), shape)


def _merged(axes: list[list[Digit]]) -> list[Digit]:
    """The fewest digits that count in the same way."""
    merged: list[Digit] = []
    for size, stride in itertools.chain(*axes):
        if merged and merged[-1].stride == size * stride:
            size *= merged.pop().size
        merged += [Digit(size, stride)] * (size > 1)
    return merged


def _regrouped(digits: list[Digit], shape: tuple[int, ...]) -> list[list[Digit]] | None:
    """The digits of each axis. One that spans two axes is split."""
    axes: list[list[Digit]] = []
    for left in shape:
        axes.append([])
        while left > 1:
            (size, stride), *digits = digits
            taken = min(size, left)
            if max(size, left) % taken:
                return None
            axes[-1].append(Digit(taken, stride * (size // taken)))
            digits = [Digit(size // taken, stride)] * (size > taken) + digits
            left //= taken
    return axes
