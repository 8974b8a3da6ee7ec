"""The sizes of code that is compiled with some left open, as plain data."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Shape: TypeAlias = tuple[int, ...]
Pattern: TypeAlias = tuple[tuple[int | str, ...], ...]  # input shapes, with names for open sizes
# A number, a symbol's name, or the name of an operation followed by its operands.
Formula: TypeAlias = int | str | tuple[Any, ...]

_OPERATIONS: dict[str, Any] = {
    "sum": sum,
    "product": math.prod,
    "minimum": min,
    "quotient": lambda pair: pair[1] and pair[0] // pair[1],
}


def value_of(formula: Formula, sizes: Mapping[str, int]) -> int:
    """Raises KeyError for a symbol that has no value yet."""
    if isinstance(formula, tuple):
        return _OPERATIONS[formula[0]]([value_of(x, sizes) for x in formula[1:]])
    return formula if isinstance(formula, int) else sizes[formula]


class OpenSizes(NamedTuple):
    """The code's last input takes the sizes of `capacities`. Its last output gives `revealed`."""

    inputs: Pattern
    capacities: dict[str, int]
    revealed: tuple[str, ...]
    assumed: tuple[Formula, ...]  # of the inputs' sizes: the code fails if one is negative
    tensors: dict[int, tuple[Formula, ...]]  # the shapes that are open, by the tensor's index
    overflows: dict[str, tuple[str, int]]  # by a failure's message: the symbol and its capacity
    largest: dict[str, int]  # the value of each symbol from which its capacity was chosen

    def match(self, shapes: Sequence[Shape]) -> dict[str, int] | None:
        """The open sizes of these input shapes, if the code has room for them."""
        sizes: dict[str, int] = {}
        for pattern, shape in zip(self.inputs, shapes, strict=True):
            for wanted, size in zip(pattern, shape, strict=True):
                if size != (sizes.setdefault(wanted, size) if isinstance(wanted, str) else wanted):
                    return None
        return (
            sizes
            if all(0 < sizes[name] <= room for name, room in self.capacities.items())
            else None
        )

    def accept(self, sizes: Mapping[str, int]) -> bool:
        return all(value_of(excess, sizes) >= 0 for excess in self.assumed)

    def shape(self, index: int, sizes: Mapping[str, int]) -> Shape | None:
        """None if it is fixed, or if no run has revealed it yet."""
        try:
            return tuple(value_of(size, sizes) for size in self.tensors[index])
        except KeyError:
            return None


def leading(array: np.ndarray, shape: Shape) -> np.ndarray:
    """The first elements of a padded array, in their true shape."""
    return array.reshape(-1)[: math.prod(shape)].reshape(shape)


def pattern_of(examples: Sequence[Sequence[Shape]]) -> tuple[Pattern, dict[str, int]]:
    """The axes that vary get names, with the largest of each. Those that vary alike share one."""
    names: dict[Shape, str] = {}

    def size(seen: Shape) -> int | str:
        return seen[0] if len(set(seen)) == 1 else names.setdefault(seen, f"n{len(names)}")

    inputs = (zip(*shapes, strict=True) for shapes in zip(*examples, strict=True))
    pattern = tuple(tuple(map(size, axes)) for axes in inputs)
    return pattern, {name: max(seen) for seen, name in names.items()}
