"""Concatenating and splitting tensors along an axis."""

import itertools
from typing import Any

import numpy as np

from lowlite import ir
from lowlite.ir.primitives import may_equal
from lowlite.lowering.indices import known_axis, size_vector
from lowlite.lowering.numerics.quantization import centred, rescale, round_half_away, tabulate
from lowlite.lowering.operation import Operand, Operation, lowers


@lowers("CONCATENATION")
def concatenation(op: Operation, first: Operand, *others: Operand) -> ir.Value:
    activation = op["fused_activation_function"]
    ir.require(activation == "NONE", f"{activation} cannot be its fused activation")
    parts = [_in_output_scale(op, x) for x in (first, *others)]
    return (ir.concatenate if first.rank else ir.stack)(parts, op["axis"])


def _in_output_scale(op: Operation, x: Operand) -> ir.Value:
    """Only 8-bit parts are rescaled. LiteRT copies wider ones whatever their scales."""
    output = op.output
    if not (x.is_quantized and output.is_quantized and x.dtype.itemsize == 1):
        return x.value
    if np.array_equal(x.scales, output.scales) and x.zero_point == output.zero_point:
        return x.value
    if not op.exact or x.scale / output.scale >= 2**23:  # there the reference overflows
        return rescale(centred(x), x.scale / output.scale, output)

    def reference(stored: np.ndarray) -> np.ndarray:
        ratio = np.float32(x.scale) * (1 / np.float32(output.scale))
        steps = stored.astype(np.float32) * ratio + np.float32(-x.zero_point) * ratio
        return round_half_away(steps) + output.zero_point

    return tabulate(x, reference, output)


@lowers("PACK")
def pack(op: Operation, first: Operand, *others: Operand) -> ir.Value:
    count = 1 + len(others)
    ir.require(op["values_count"] == count, f"it has {count} inputs, not {op['values_count']}")
    return ir.stack([x.value for x in (first, *others)], op["axis"])


@lowers("UNPACK")
def unpack(op: Operation, x: Operand) -> list[ir.Value]:
    axis = ir.normalize_axis(op["axis"], x.rank)
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    parts = _parted(op, x.value, axis, [1] * _part_count(op, "num"))
    return [ir.reshape(part, shape) for part in parts]


@lowers("SPLIT")
def split(op: Operation, axis: Operand, x: Operand) -> list[ir.Value]:
    chosen, count = known_axis(op, axis, x.rank), _part_count(op, "num_splits")
    return _parted(op, x.value, chosen, [x.shape[chosen] // count] * count)


@lowers("SPLIT_V")
def split_v(op: Operation, x: Operand, sizes: Operand, axis: Operand) -> list[ir.Value]:
    chosen = known_axis(op, axis, x.rank)
    parts = size_vector(op, sizes, "the sizes", _part_count(op, "num_splits"))
    if parts.count(-1) == 1:
        parts[parts.index(-1)] = x.shape[chosen] - sum(size for size in parts if size != -1)
    return _parted(op, x.value, chosen, parts)


def _part_count(op: Operation, option: str) -> int:
    count = len(op.outputs)
    ir.require(0 < count == op[option], f"{option} is {op[option]}, but it has {count} outputs")
    return count


def _parted(op: Operation, x: ir.Value, axis: int, sizes: list[Any]) -> list[ir.Value]:
    starts = [0, *itertools.accumulate(sizes)]
    fits = may_equal(total := starts.pop(), x.shape[axis])
    ir.require(fits, f"parts of sizes {sizes} do not make up axis {axis} of {x.type}")
    x = op.assuming(x, total - x.shape[axis])
    return [ir.slice_axis(x, axis, *part) for part in zip(starts, sizes, strict=True)]
