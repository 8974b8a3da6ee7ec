"""What StableHLO's operators share: lists of axes, signed padding, and scalar bodies."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowlite import ir
from lowlite.lowering.operation import Operation

LARGEST = 2**31 - 1

COMBINERS = {
    **dict.fromkeys(["ADD", "STABLEHLO_ADD"], "add"),
    **dict.fromkeys(["MUL", "STABLEHLO_MULTIPLY"], "multiply"),
    **dict.fromkeys(["MAXIMUM", "STABLEHLO_MAXIMUM"], "maximum"),
    **dict.fromkeys(["MINIMUM", "STABLEHLO_MINIMUM"], "minimum"),
    **dict.fromkeys(["ALL", "LOGICAL_AND", "STABLEHLO_AND"], "and"),
    **dict.fromkeys(["ANY", "LOGICAL_OR", "STABLEHLO_OR"], "or"),
}


def option_per_axis(
    op: Operation, name: str, count: int, default: int | None = None, low: int = 0
) -> list[int]:
    """An option that is `count` numbers of at least `low`. With a `default` it may be absent."""
    values = list(op[name]) or ([] if default is None else [default] * count)
    ir.require(len(values) == count, f"{name} {values} must have {count} entries")
    ir.require(all(low <= n <= LARGEST for n in values), f"{name} {values} is out of range")
    return values


def padding_option(op: Operation, count: int) -> list[tuple[int, int]]:
    amounts = option_per_axis(op, "padding", 2 * count, default=0, low=-LARGEST)
    return list(zip(amounts[::2], amounts[1::2], strict=True))


def axes_option(op: Operation, name: str, rank: int, count: int | None = None) -> list[int]:
    """An option that is distinct axes of `rank`."""
    axes = option_per_axis(op, name, len(op[name]) if count is None else count)
    fit = len(set(axes)) == len(axes) and all(axis < rank for axis in axes)
    ir.require(fit, f"{name} {axes} must be distinct axes below {rank}")
    return axes


def other_axes(axes: Sequence[int], rank: int) -> list[int]:
    return [axis for axis in range(rank) if axis not in axes]


def untranspose(x: ir.Value, order: Sequence[int]) -> ir.Value:
    """The tensor that `x` would be, transposed by `order`."""
    ir.require(sorted(order) == list(range(x.rank)), f"axes {list(order)} do not fit {x.type}")
    return ir.transpose(x, np.argsort(order).tolist())


def pad_or_crop(
    x: ir.Value, pairs: Sequence[tuple[int, int]], fill: Any, dilations: Sequence[int]
) -> ir.Value:
    """`ir.pad`, where a negative amount cuts elements off."""
    result = ir.pad(
        x, [(max(before, 0), max(after, 0)) for before, after in pairs], fill, dilations
    )
    for axis, (before, after) in enumerate(pairs):
        start, cut = max(-before, 0), max(-after, 0)
        result = ir.slice_axis(result, axis, start, result.shape[axis] - start - cut)
    return result


def combiner_named(name: str, dtype: np.dtype) -> str | None:
    """The primitives' word for an operator or a reduce function, if they have one."""
    combiner = COMBINERS.get(name)
    logical = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}
    return logical.get(combiner, combiner) if combiner and dtype.kind == "b" else combiner


def combiner_of(op: Operation, body: int, dtype: np.dtype) -> str | None:
    """The combiner that a body is, if it is one operator on its two arguments."""
    graph = op.scope.model.graphs[body]
    if len(graph.operators) != 1 or len(graph.inputs) != 2:
        return None
    [only] = graph.operators
    is_plain = only.options.get("fused_activation_function", "NONE") == "NONE"
    is_wired = only.inputs in (graph.inputs, graph.inputs[::-1]) and only.outputs == graph.outputs
    return combiner_named(only.op, dtype) if is_plain and is_wired else None


def apply_body(
    op: Operation, body: int, arguments: Sequence[ir.Value], dtypes: Sequence[np.dtype]
) -> list[ir.Value]:
    """A function of scalars, on every element of the arguments at once."""
    shape = ir.broadcast_shapes(*(x.shape for x in arguments))
    results = op.scope.call(body, [ir.broadcast(x, shape) for x in arguments])
    fits = [x.dtype for x in results] == list(dtypes)
    ir.require(fits, f"its body must give {', '.join(map(str, dtypes))}")
    return [ir.broadcast(ir.reshape(x, ()) if x.size == 1 else x, shape) for x in results]
