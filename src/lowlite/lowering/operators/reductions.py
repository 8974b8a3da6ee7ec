"""Sums, means, products and extremes along axes, the extremes' positions, and running sums."""

from functools import partial
from typing import Any

import numpy as np

from lowlite import ir
from lowlite.ir.fixed_point import multiplier_and_shift
from lowlite.lowering.numerics import q31
from lowlite.lowering.numerics.quantization import activation_limits, centred, is_scaled, rescale
from lowlite.lowering.numerics.tables import widened
from lowlite.lowering.operation import Operand, Operation, lowers

COMBINERS = {
    "REDUCE_MAX": "maximum",
    "REDUCE_MIN": "minimum",
    "REDUCE_ALL": "and",
    "REDUCE_ANY": "or",
    "ARG_MAX": "maximum",
    "ARG_MIN": "minimum",
}


def _axes(op: Operation, x: Operand, axes: Operand) -> list[int]:
    ir.require(ir.is_integer(axes.dtype), f"its axes must be integers, not {axes.value.type}")
    listed = op.known(axes).reshape(-1).tolist() if x.rank else []
    return sorted({ir.normalize_axis(axis, x.rank) for axis in listed})


def _one_axis(op: Operation, x: Operand, axis: Operand) -> int:
    ir.require(x.rank > 0, "its input must not be a scalar")
    ir.require(axis.value.size == 1, f"its axis must be one number, not {axis.value.type}")
    return _axes(op, x, axis)[0]


def _count(x: Operand, axes: list[int]) -> Any:
    return ir.product(x.shape[axis] for axis in axes)


@lowers("REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL", "REDUCE_ANY")
def reduce_extreme(op: Operation, x: Operand, axes: Operand) -> ir.Value:
    combiner, chosen = COMBINERS[op.name], _axes(op, x, axes)
    y = ir.reduce(x.value, combiner, chosen, op["keep_dims"])
    count = _count(x, chosen)
    if not ir.is_float(x.dtype) or ir.bounds(count)[0] > 0:
        return y
    import ml_dtypes  # slow to load, and seldom needed

    largest = ml_dtypes.finfo(x.dtype).max
    start = -largest if combiner == "maximum" else largest  # LiteRT's is a finite number
    return ir.select(ir.constant(count, np.int32) > 0, y, start)


@lowers("SUM", "MEAN")
def sum_or_mean(op: Operation, x: Operand, axes: Operand) -> ir.Value:
    chosen = _axes(op, x, axes)
    add_up = partial(ir.reduce, combiner="add", axes=chosen, keep_axes=op["keep_dims"])
    count = _count(x, chosen)
    divisor = ir.larger(count, 1) if op.name == "MEAN" else 1
    if ir.is_float(x.dtype):
        total = add_up(widened(x.value))
        return ir.convert(total / count if op.name == "MEAN" else total, x.dtype)
    if not is_scaled(x):
        if divisor == 1:
            return add_up(x.value)
        return ir.convert(add_up(ir.convert(x.value, np.int64)) / divisor, x.dtype)
    if count == 0 and op.exact:  # the reference leaves a stored 0, not the zero point
        return add_up(x.value)

    most = 2**31 // 256**x.dtype.itemsize - 1  # that an int32 is sure to hold the sum of
    overflows = ir.bounds(count)[0] > most
    total = add_up(ir.convert(x.value, np.int64 if overflows else np.int32)) - count * x.zero_point
    total = total if overflows else op.assuming(total, most - count)
    total = op.assuming(total, count - 1) if op.exact else total
    scale = x.scale / op.output.scale
    if not op.exact and isinstance(divisor, int):
        return rescale(total, scale / divisor, op.output)
    if not op.exact:
        return rescale(ir.convert(total, np.float32) / divisor, scale, op.output)
    steps = _scaled_mean(total, scale, ir.constant(divisor, np.int64))
    limits = activation_limits(op.output)
    return ir.convert(ir.clamp(steps + op.output.zero_point, *limits), op.output.dtype)


def _scaled_mean(total: ir.Value, scale: float, count: ir.Value) -> ir.Value:
    """The reference divides the multiplier, which may leave it short of its 31 bits."""
    multiplier, shift = map(int, multiplier_and_shift(scale))
    spare = ir.minimum(q31.bit_length(count) - 1, min(32, 31 + shift))
    total = ir.convert(total, np.int64)
    if shift > 0:
        left = ir.maximum(shift - spare, 0) & 31
        wrapped = ir.convert(total << left, np.int32)  # as "twice" does
        total = ir.select(left > 0, ir.convert(wrapped, np.int64), total)
    divided = (ir.constant(multiplier, np.int64) << spare) / count
    return q31.scale_by(total, divided, ir.minimum(shift - spare, 0))


@lowers("REDUCE_PROD")
def reduce_prod(op: Operation, x: Operand, axes: Operand) -> ir.Value:
    chosen = _axes(op, x, axes)
    plain = ir.reduce(x.value, "multiply", chosen, op["keep_dims"])
    if not is_scaled(x):
        return plain
    count = _count(x, chosen)
    ir.require(isinstance(count, int), "a quantized product needs a fixed number of factors")
    if count == 0:
        return rescale(ir.convert(plain, np.int32), 1 / op.output.scale, op.output)

    # Every LiteRT kernel rounds after each factor, and so strays far from the real product.
    scale = x.scale / op.output.scale ** (1 / count)
    order = [*chosen, *(axis for axis in range(x.rank) if axis not in chosen)]
    factors = ir.reshape(ir.transpose(centred(x), order), [count, plain.size])

    def step(index: ir.Value, product: ir.Value) -> list[ir.Value]:
        wide = ir.convert(product, np.int64) * ir.convert(ir.gather(factors, index), np.int64)
        return [index + 1, ir.requantize(wide, scale, 0, np.int32, rounding="narrow")]

    start = ir.constant(1, np.int32), ir.gather(factors, 0)
    _, product = ir.while_loop(lambda index, _: index < count, step, *start)
    product = ir.reshape(ir.convert(product, np.int64), plain.shape)
    return rescale(product, scale, op.output, rounding="narrow")


@lowers("ARG_MAX", "ARG_MIN")
def arg_extreme(op: Operation, x: Operand, axis: Operand) -> ir.Value:
    along = _one_axis(op, x, axis)
    fits = op.output.dtype in (np.int32, np.int64)
    ir.require(fits, f"its output must be int32 or int64, not {op.output.dtype}")
    find = partial(_first_extreme, combiner=COMBINERS[op.name], axis=along)
    return ir.convert(ir.composite(op.name.lower(), find, x.value, axis=along), op.output.dtype)


def _first_extreme(x: ir.Value, combiner: str, axis: int) -> ir.Value:
    size = x.shape[axis]
    index = ir.iota([size, *[1] * (x.rank - 1 - axis)])
    spare = 31 - 8 * x.dtype.itemsize
    if not ir.is_float(x.dtype) and spare > 0 and ir.bounds(size)[1] <= 2**spare:
        # One pass: the index rides in the low bits, reversed for a maximum so that the first wins.
        mask = 2**spare - 1
        flip = mask if combiner == "maximum" else 0
        keys = (ir.convert(x, np.int32) << spare) | (index ^ flip)
        return (ir.reduce(keys, combiner, [axis]) & mask) ^ flip
    found = ir.equal(x, ir.reduce(x, combiner, [axis], keep_axes=True))
    first = ir.reduce(ir.select(found, index, size), "minimum", [axis])
    return ir.select(first < size, first, 0)  # nothing is found among NaNs alone


@lowers("CUMSUM")
def cumsum(op: Operation, x: Operand, axis: Operand) -> ir.Value:
    return running(x.value, "add", _one_axis(op, x, axis), op["exclusive"], op["reverse"])


def running(x: ir.Value, combiner: str, axis: int, exclusive: bool, reverse: bool) -> ir.Value:
    """A running sum or product. If it is exclusive, each element is left out of its own result."""
    flipped = [axis] if reverse else []
    y = ir.reverse(x, flipped)
    if exclusive:
        padding = ir.with_entry([(0, 0)] * x.rank, axis, (1, 0))
        shifted = ir.pad(y, padding, ir.identity_of(combiner, x.dtype))
        y = ir.slice_axis(shifted, axis, 0, x.shape[axis])
    return ir.reverse(ir.scan(y, combiner=combiner, axis=axis), flipped)
