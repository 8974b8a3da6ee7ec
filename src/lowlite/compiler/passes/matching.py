"""For patterns of primitives, which are written with `match`."""

import math

from lowlite.compiler.passes.simplify import array_of
from lowlite.ir import Value


def operands_of(x: Value, primitive: str) -> tuple[Value, ...]:
    """Empty, unless that primitive computes `x`."""
    return x.node.operands if x.node.primitive == primitive else ()


def number_of(x: Value) -> float:
    """NaN, unless `x` is a known scalar."""
    array = None if x.rank else array_of(x)
    return math.nan if array is None else float(array.item())
