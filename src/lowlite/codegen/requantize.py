"""`requantize` on vectors, in each of its roundings."""

from collections.abc import Callable

import numpy as np

from lowlite.codegen.isa import InstructionSet
from lowlite.codegen.llvm.vector import Vector
from lowlite.ir import Node
from lowlite.ir.fixed_point import double_rounding, single_rounding

# Reads the lanes' elements of an array that is shaped like the node's scale.
Reader = Callable[[np.ndarray], Vector]


def requantize(node: Node, x: Vector, read: Reader, isa: InstructionSet, dtype: np.dtype) -> Vector:
    """The node's result as `dtype`, which is its own type or a wider one."""
    scale, zero_point, low, high = node["scale"], node["zero_point"], node["low"], node["high"]
    steps = (low - zero_point, high - zero_point)
    if node["rounding"] == "twice":
        rounded = _rounded_twice(x, scale, read, isa, is_clamped_at_zero=steps[0] >= 0)
    elif node["rounding"] != "even":
        rounded = _rounded_once(x, scale, node["rounding"], read)
    else:
        real = x.convert(np.float32)
        real = real if (scale == 1).all() else real * read(scale.astype(np.float32))
        largest = 2**31 * abs(scale).max() if x.dtype == np.int32 else np.inf
        if max(map(abs, steps)) > 2**22:
            rounded = isa.round(real.clamp(-(2**33), 2**33)).convert(np.int64)
        else:
            rounded = isa.round_to_integer(
                real if largest < isa.rounding_range else real.clamp(*steps)
            )
    if rounded.dtype == np.int64:
        return (rounded.clamp(*steps) + zero_point).convert(dtype)
    return isa.narrow(rounded, zero_point, low, high, dtype)


def _rounded_twice(
    x: Vector, scale: np.ndarray, read: Reader, isa: InstructionSet, is_clamped_at_zero: bool
) -> Vector:
    multiplier, left, right = (part.astype(np.int32) for part in double_rounding(scale))
    x = (x << read(left.astype(x.dtype)) if left.any() else x).convert(np.int32)
    high = isa.multiply_high(x, read(multiplier))
    if not right.any():
        return high
    # Ties away from zero: round the magnitude half up. Unsigned, the sum cannot overflow.
    count = read(right.astype(np.uint32))
    half = read((1 << right.astype(np.int64) >> 1).astype(np.uint32))
    if is_clamped_at_zero:
        return ((high.maximum(0).bitcast(np.uint32) + half) >> count).bitcast(np.int32)
    magnitude = ((abs(high).bitcast(np.uint32) + half) >> count).bitcast(np.int32)
    return (high < 0).select(-magnitude, magnitude)


def _rounded_once(x: Vector, scale: np.ndarray, rounding: str, read: Reader) -> Vector:
    multiplier, right = single_rounding(scale, rounding)
    product = x.convert(np.int64) * read(multiplier.astype(np.int32)).convert(np.int64)
    rounded = product + read(1 << (right - 1))
    is_small = x.dtype == np.int32 and abs(scale).max() <= 0.5
    if is_small and right.max() <= 32:  # no sign bit reaches the low half, so shift logically
        rounded = rounded.bitcast(np.uint64)
    rounded >>= read(right.astype(rounded.dtype))
    return rounded.convert(np.int32) if is_small else rounded
