"""`rescale` on vectors, in each of its roundings."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from lowlite.codegen.isa import InstructionSet
from lowlite.codegen.isa.clamp import Clamp
from lowlite.codegen.llvm.vector import Vector
from lowlite.compiler.schedule.operands import ROUNDING_BIAS
from lowlite.ir import Node

Terms = Mapping[str, Vector]  # of the scale, as `schedule.operands` names them


def rescale(
    node: Node, x: Vector, terms: Terms, clamp: Clamp, isa: InstructionSet, dtype: np.dtype
) -> Vector:
    """The node's result as `dtype`, which is its own type or a wider one."""
    if node["rounding"] == "twice":
        rounded = _rounded_twice(x, terms, isa, node["is_rectified"])
    elif node["rounding"] != "even":
        rounded = _rounded_once(x, terms, node["is_small"])
    else:
        real = _scaled(x, terms)
        if "rounder" in terms and isa.narrows_by_saturating(real.bitcast(np.int32), clamp, dtype):
            # The sum is rounded to a whole number, which its low 16 bits hold.
            words = (real + terms["rounder"]).bitcast(np.int32)
            left = replace(clamp, zero_point=0) if node["is_offset"] else clamp
            return isa.narrow_words(words, left, dtype)
        if node["is_wide"]:
            rounded = isa.round(real.clamp(-(2**33), 2**33)).convert(np.int64)
        else:
            # Where the conversion saturates, only a NaN needs the clamp.
            inside = clamp.above_low if isa.machine.rounding_range == math.inf else clamp.on_steps
            rounded = isa.round_to_integer(real if node["is_in_range"] else inside(real))
    return isa.narrow(rounded, clamp, dtype)


def rescale_to_float(
    node: Node, x: Vector, terms: Terms, clamp: Clamp, isa: InstructionSet
) -> Vector:
    """The node's result as float32. Where floats clamp as fast as integers, it stays a float."""
    if node["rounding"] != "even" or node["is_wide"] or isa.machine.rounding_range == math.inf:
        return rescale(node, x, terms, clamp, isa, np.dtype(np.int32)).convert(np.float32)
    biased = clamp.on_steps(_scaled(x, terms)) + ROUNDING_BIAS
    return biased - (ROUNDING_BIAS - clamp.offset_for(biased))


def _scaled(x: Vector, terms: Terms) -> Vector:
    real = x.convert(np.float32)
    return real * terms["scale"] if "scale" in terms else real


def _rounded_twice(x: Vector, terms: Terms, isa: InstructionSet, is_rectified: bool) -> Vector:
    x = (x << terms["left"] if "left" in terms else x).convert(np.int32)
    high = isa.multiply_high(x, terms["multiplier"])
    if "right" not in terms:
        return high
    # Ties away from zero: round the magnitude half up. Unsigned, the sum cannot overflow.
    count, half = terms["right"], terms["half"]
    if is_rectified:
        return ((high.maximum(0).bitcast(np.uint32) + half) >> count).bitcast(np.int32)
    magnitude = ((abs(high).bitcast(np.uint32) + half) >> count).bitcast(np.int32)
    return (high < 0).select(-magnitude, magnitude)


def _rounded_once(x: Vector, terms: Terms, is_small: bool) -> Vector:
    product = x.convert(np.int64) * terms["multiplier"].convert(np.int64)
    rounded = (product + terms["half"]).bitcast(terms["right"].dtype) >> terms["right"]
    return rounded.convert(np.int32) if is_small else rounded
