"""Comparisons, SELECT, and logical and bitwise operators."""

import operator
from collections.abc import Callable

import numpy as np

from lowlite import ir
from lowlite.lowering.numerics.quantization import centred, in_float64, is_scaled
from lowlite.lowering.operation import Operand, Operation, lowers
from lowlite.lowering.operators.arithmetic import in_units, require_alike

RELATIONS: dict[str, Callable[[ir.Value, ir.Value], ir.Value]] = {
    "EQUAL": ir.equal,
    "NOT_EQUAL": ir.not_equal,
    "GREATER_EQUAL": operator.ge,
    "GREATER": operator.gt,
    "LESS_EQUAL": operator.le,
    "LESS": operator.lt,
}


@lowers(*RELATIONS)
def compare(op: Operation, x: Operand, y: Operand) -> ir.Value:
    """As in LiteRT, quantized values are rounded to 1/256, and 16-bit ones ordered as stored."""
    require_alike(x, y)
    if not is_scaled(x) or (x.dtype == np.int16 and op.name not in ("EQUAL", "NOT_EQUAL")):
        return RELATIONS[op.name](x.value, y.value)
    if max(x.scale, y.scale) < 1:
        return RELATIONS[op.name](in_units(x, 1, 8), in_units(y, 1, 8))
    # LiteRT's kernel is wrong for such scales, so these are compared as they are.
    real = centred if x.scale == y.scale else in_float64
    return RELATIONS[op.name](real(x), real(y))


@lowers("LOGICAL_AND", "LOGICAL_OR")
def connective(op: Operation, x: Operand, y: Operand) -> ir.Value:
    ir.require(x.dtype == bool, f"it takes bool, not {x.dtype}")
    return x.value & y.value if op.name == "LOGICAL_AND" else x.value | y.value


@lowers("LOGICAL_NOT")
def logical_not(op: Operation, x: Operand) -> ir.Value:
    ir.require(x.dtype == bool, f"it takes bool, not {x.dtype}")
    return ~x.value


@lowers("BITWISE_XOR")
def bitwise_xor(op: Operation, x: Operand, y: Operand) -> ir.Value:
    return x.value ^ y.value


@lowers("RIGHT_SHIFT")
def right_shift(op: Operation, x: Operand, count: Operand) -> ir.Value:
    """The count is clamped to the type's width."""
    return x.value >> ir.clamp(count.value, 0, 8 * x.dtype.itemsize - 1)


@lowers("SELECT", "SELECT_V2")
def select(op: Operation, condition: Operand, x: Operand, y: Operand) -> ir.Value:
    choice = condition.value
    if op.name == "SELECT" and condition.rank == 1 and x.rank > 1:
        choice = ir.reshape(choice, (choice.size, *[1] * (x.rank - 1)))
    result = ir.select(choice, x.value, y.value)
    # Converters mix scalars with tensors of one element here, and LiteRT keeps what they declare.
    declared = op.output.tensor.shape
    if ir.product(declared) == 1 and len(declared) != result.rank:
        result = op.assuming(result, result.size - 2)
    return ir.reshape(result, declared) if result.size == 1 == ir.product(declared) else result


@lowers("BUCKETIZE")
def bucketize(op: Operation, x: Operand) -> ir.Value:
    boundaries = np.array(op["boundaries"] or (), np.float32)
    ir.require((boundaries[:-1] <= boundaries[1:]).all(), "the boundaries must be sorted")
    value = x.value if x.dtype == np.float64 else ir.convert(x.value, np.float32)
    table, passed = ir.constant(boundaries, value.dtype), ir.constant(0, np.int32)
    # A binary search, which finds the number of boundaries passed from its highest bit down.
    for bit in reversed(range(boundaries.size.bit_length())):
        trial = ir.minimum(passed + (1 << bit), boundaries.size)
        passed = ir.select(value < ir.gather(table, trial - 1), passed, trial)
    return ir.broadcast(passed, x.shape)
