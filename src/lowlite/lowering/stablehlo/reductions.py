"""Reductions by a function that the model supplies, over axes or over sliding windows."""

from collections.abc import Sequence

import numpy as np

from lowlite import ir
from lowlite.ir.primitives import may_match
from lowlite.lowering.indices import require_vector, scalar
from lowlite.lowering.operation import Operand, Operation, lowers
from lowlite.lowering.stablehlo.common import (
    apply_body,
    axes_option,
    combiner_named,
    combiner_of,
    option_per_axis,
    other_axes,
    pad_or_crop,
    padding_option,
)


@lowers("STABLEHLO_REDUCE")
def reduce(op: Operation, *operands: Operand) -> list[ir.Value]:
    inputs, initial = _inputs_and_initial(operands)
    x, axes = inputs[0], axes_option(op, "dimensions", inputs[0].rank)
    combiner = _combiner(op, inputs)
    if combiner is None:
        return _fold(op, inputs, initial, sorted(axes))
    result = ir.elementwise(combiner, ir.reduce(x, combiner, axes), initial[0])
    if ir.is_float(x.dtype) and combiner in ("maximum", "minimum"):
        # The primitive passes over NaN, and StableHLO keeps it.
        result = ir.select(ir.reduce(ir.not_equal(x, x), "or", axes), np.nan, result)
    return [result]


@lowers("STABLEHLO_REDUCE_WINDOW")
def stablehlo_reduce_window(op: Operation, *operands: Operand) -> list[ir.Value]:
    """Padding, and the gaps that base dilations open, hold the initial value."""
    inputs, initial = _inputs_and_initial(operands)
    rank = inputs[0].rank
    window = option_per_axis(op, "window_dimensions", rank, default=1, low=1)
    strides = option_per_axis(op, "window_strides", rank, default=1, low=1)
    dilations = option_per_axis(op, "window_dilations", rank, default=1, low=1)
    spread = option_per_axis(op, "base_dilations", rank, default=1, low=1)
    pairs = padding_option(op, rank)
    padded = [pad_or_crop(x, pairs, fill, spread) for x, fill in zip(inputs, initial, strict=True)]
    if combiner := _combiner(op, inputs):
        return [_slide(padded[0], initial[0], combiner, window, strides, dilations)]
    windows = [_windows(x, window, strides, dilations) for x in padded]
    return _fold(op, windows, initial, range(0, 2 * rank, 2))


@lowers("REDUCE_WINDOW")
def reduce_window(
    op: Operation,
    x: Operand,
    initial: Operand,
    window: Operand,
    strides: Operand,
    dilations: Operand,
) -> ir.Value:
    combiner = combiner_named(op["reduce_function"], x.dtype)
    ir.require(combiner, f"its reduce function cannot be {op['reduce_function']}")
    for operand in (window, strides, dilations):
        require_vector(operand, repr(operand.tensor.name), x.rank)
    sliding = (op.known(operand).tolist() for operand in (window, strides, dilations))
    return _slide(x.value, scalar(initial, "the initial value"), str(combiner), *sliding)


def _slide(
    x: ir.Value,
    initial: ir.Value,
    combiner: str,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> ir.Value:
    # LiteRT takes ALL and ANY of numbers as C does. Its STABLEHLO_AND is logical here too.
    is_logical = combiner in ("and", "or")
    values, initial = (ir.convert(v, np.bool_) if is_logical else v for v in (x, initial))
    result = ir.reduce_window(
        values,
        combiner=combiner,
        window=tuple(window),
        strides=tuple(strides),
        dilations=tuple(dilations),
        padding=((0, 0),) * x.rank,
    )
    return ir.convert(ir.elementwise(combiner, initial, result), x.dtype)


def _windows(
    x: ir.Value, window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> ir.Value:
    """Each axis as two: the place within a window, then the window's own place."""
    for axis in reversed(range(x.rank)):
        span = ir.dilated(window[axis], dilations[axis])
        count = ir.larger((x.shape[axis] - span) // strides[axis] + 1, 0)
        taps = ir.iota([window[axis], 1]) * dilations[axis]
        x = ir.gather(x, taps + ir.iota([count]) * strides[axis], axis=axis)
    return x


def _inputs_and_initial(operands: Sequence[Operand]) -> tuple[list[ir.Value], list[ir.Value]]:
    count = len(operands) // 2
    ir.require(count and len(operands) == 2 * count, "each input needs one initial value")
    inputs = [x.value for x in operands[:count]]
    ir.require(
        all(may_match(x.shape, inputs[0].shape) for x in inputs), "the inputs differ in shape"
    )
    return inputs, [scalar(x, "an initial value") for x in operands[count:]]


def _combiner(op: Operation, inputs: Sequence[ir.Value]) -> str | None:
    return combiner_of(op, op["body_subgraph_index"], inputs[0].dtype) if len(inputs) == 1 else None


def _fold(
    op: Operation, inputs: list[ir.Value], initial: list[ir.Value], axes: Sequence[int]
) -> list[ir.Value]:
    """Any associative body, as a tree: each level combines neighbours, all of them at once."""
    shape, dtypes = inputs[0].shape, [x.dtype for x in inputs]
    kept = other_axes(axes, len(shape))
    count, rest = int(ir.product(shape[axis] for axis in axes)), [shape[axis] for axis in kept]
    if not count:
        return [ir.broadcast(x, rest) for x in initial]

    def combine(arguments: list[ir.Value]) -> list[ir.Value]:
        return apply_body(op, op["body_subgraph_index"], arguments, dtypes)

    rows = [ir.reshape(ir.transpose(x, [*axes, *kept]), [count, *rest]) for x in inputs]
    while count > 1:
        pairs, odd = divmod(count, 2)
        level = combine([ir.slice_axis(x, 0, side, pairs, 2) for side in (0, 1) for x in rows])
        if odd:
            left_over = (ir.slice_axis(x, 0, count - 1, 1) for x in rows)
            level = [ir.concatenate(parts, 0) for parts in zip(level, left_over, strict=True)]
        rows, count = level, pairs + odd
    return combine(initial + [ir.reshape(x, rest) for x in rows])
