"""Operators that slide a window along any axis, as slices and elementwise operators."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from lowlite.model import Operator, Tensor
from lowlite.rewrite.library.padding import dilated
from lowlite.rewrite.rules import Accuracy, require, require_float, rewrite
from lowlite.rewrite.sketch import Sketch, around

_IDENTITIES = {"ADD": 0, "MUL": 1, "MAXIMUM": -math.inf, "MINIMUM": math.inf}
_BODIES = {f"STABLEHLO_{'MULTIPLY' if op == 'MUL' else op}": op for op in _IDENTITIES}
_LONGEST_SCAN = 256  # a matrix does this many multiply-adds for each addition that it replaces


def _slide(b: Sketch, op: str, x: Tensor, axis: int, taps: int, stride: int, gap: int) -> Tensor:
    """Combine, for each place of a window along one axis, the elements under its taps."""
    room = x.shape[axis] - (taps - 1) * gap
    shifts = [b.select(x, {axis: range(i * gap, i * gap + room, stride)}) for i in range(taps)]
    return functools.reduce(lambda total, term: b.emit(op, [total, term], total.shape), shifts)


def _reduced(b: Sketch, op: str, x: Tensor, initial: Tensor, *sliding: Sequence[int]) -> Tensor:
    require(op in _IDENTITIES, "it neither adds, multiplies nor takes extremes")
    require(x.type in ("FLOAT32", "INT32") and not x.quantization, "it is not float32 or int32")
    for axis, (taps, stride, gap) in enumerate(zip(*sliding, strict=True)):
        x = _slide(b, op, x, axis, taps, stride, gap)
    if b.facts.is_known(initial) and b.facts.value(initial).item() == _IDENTITIES[op]:
        return x
    return b.emit(op, [x, b.reshape(initial, (1,))], x.shape)


@rewrite("REDUCE_WINDOW", Accuracy.ROUNDING)
def window_as_slices(
    b: Sketch, node: Operator, x: Tensor, initial: Tensor, *sliding: Tensor
) -> Tensor:
    """REDUCE_WINDOW becomes a slice for each tap along each axis, and elementwise operators."""
    sizes = (b.value(each, "window").tolist() for each in sliding)
    return _reduced(b, node.options["reduce_function"], x, initial, *sizes)


@rewrite("STABLEHLO_REDUCE_WINDOW", Accuracy.ROUNDING)
def stablehlo_window_as_slices(b: Sketch, node: Operator, *inputs: Tensor) -> Tensor:
    """STABLEHLO_REDUCE_WINDOW becomes PADV2, slices and elementwise operators."""
    body = b.facts.model.graphs[node.options["body_subgraph_index"]]
    require(len(inputs) == 2 and len(body.operators) == 1, "its body is not one operator")
    (x, initial), [combiner] = inputs, body.operators
    is_plain = set(combiner.inputs) == set(body.inputs) and combiner.outputs == body.outputs
    require(is_plain, "its body does not just combine its two arguments")
    names = ("base_dilations", "window_dimensions", "window_strides", "window_dilations")
    spread, *sliding = (list(node.options[name] or [1] * len(x.shape)) for name in names)
    pairs = np.reshape(node.options["padding"] or [0, 0] * len(x.shape), (-1, 2))
    pairs[:, 1] -= np.subtract(spread, 1)  # the gap after the last element
    x = b.pad(dilated(b, x, spread, initial), pairs, initial)
    return _reduced(b, _BODIES.get(combiner.op, combiner.op), x, initial, *sliding)


@rewrite("LOCAL_RESPONSE_NORMALIZATION", Accuracy.ROUNDING)
def response_as_sums(b: Sketch, node: Operator, x: Tensor) -> Tensor:
    """LOCAL_RESPONSE_NORMALIZATION becomes a sum of shifted squares, POW and MUL."""
    require_float(x)
    options, last = node.options, len(x.shape) - 1
    radius = min(options["radius"], x.shape[last] - 1)
    squares = b.pad(b.emit("MUL", [x, x], x.shape), [(0, 0)] * last + [(radius, radius)])
    y = _slide(b, "ADD", squares, last, 2 * radius + 1, 1, 1)
    for op, number in (
        ("MUL", options["alpha"]),
        ("ADD", options["bias"]),
        ("POW", -options["beta"]),
    ):
        y = b.emit(op, [y, b.stored([number], x)], x.shape)
    return b.emit("MUL", [x, y], x.shape)


@rewrite("CUMSUM", Accuracy.ROUNDING)
def cumulative_sum_as_dense(b: Sketch, node: Operator, x: Tensor, axes: Tensor) -> Tensor:
    """A short CUMSUM becomes FULLY_CONNECTED with a triangle of ones."""
    require_float(x)
    axis = b.value(axes, "axis").item() % len(x.shape)
    (outer, inner), size = around(x.shape, axis), x.shape[axis]
    require(size <= _LONGEST_SCAN, f"its axis has over {_LONGEST_SCAN} elements")
    triangle = np.tri(size, k=-int(node.options["exclusive"]), dtype=np.float32)
    weights = triangle.T if node.options["reverse"] else triangle
    order = (0, 2, 1) if inner > 1 else ()
    rows = b.reshape(b.transpose(b.reshape(x, (outer, size, inner)), order), (outer * inner, size))
    sums = b.emit("FULLY_CONNECTED", [rows, weights, None], rows.shape)
    return b.transpose(b.reshape(sums, (outer, inner, size)), order)
