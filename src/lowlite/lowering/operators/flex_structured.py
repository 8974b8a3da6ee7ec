"""TensorFlow's operators that move or combine elements, which a model holds as Flex operators."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lowlite import ir
from lowlite.lowering.indices import element, known_axis, scalar
from lowlite.lowering.node_def import flex_attribute
from lowlite.lowering.operation import (
    Operand,
    Operation,
    flex,
    flex_name,
    lower_operation,
    lowers,
)
from lowlite.lowering.operators.reductions import running
from lowlite.model import Operator
from lowlite.model.format.options import complete_options

_MASKS = {f"{name}_mask": 0 for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")}

# The converter leaves these to TensorFlow for types and ranks that LiteRT's kernels lack, and
# lowlite's do not. Each has its builtin twin, and the defaults of the attributes that they share.
_TWINS: dict[str, tuple[str, dict[str, Any]]] = {
    "BatchMatMul": ("BATCH_MATMUL", {"adj_x": False, "adj_y": False}),
    "BatchMatMulV2": ("BATCH_MATMUL", {"adj_x": False, "adj_y": False}),
    "BroadcastTo": ("BROADCAST_TO", {}),
    "ExpandDims": ("EXPAND_DIMS", {}),
    "Fill": ("FILL", {}),
    "FloorMod": ("FLOOR_MOD", {}),
    "Mean": ("MEAN", {"keep_dims": False}),
    "Pad": ("PAD", {}),
    "PadV2": ("PADV2", {}),
    "Pow": ("POW", {}),
    "Prod": ("REDUCE_PROD", {"keep_dims": False}),
    "Reshape": ("RESHAPE", {}),
    "ReverseV2": ("REVERSE_V2", {}),
    "SelectV2": ("SELECT_V2", {}),
    "Slice": ("SLICE", {}),
    "StridedSlice": ("STRIDED_SLICE", _MASKS),
    "Sum": ("SUM", {"keep_dims": False}),
    "Tile": ("TILE", {}),
    "Transpose": ("TRANSPOSE", {}),
}


@lowers(*flex(*_TWINS))
def twin(op: Operation, *operands: Operand) -> Sequence[ir.Value]:
    name, defaults = _TWINS[flex_name(op)]
    options = complete_options(name, None)
    options |= {key: flex_attribute(op.operator, key, value) for key, value in defaults.items()}
    builtin = Operator(name, op.operator.inputs, op.operator.outputs, options)
    return lower_operation(replace(op, operator=builtin), operands)


@lowers(*flex("ConcatV2"))
def concatenate(op: Operation, first: Operand, second: Operand, *others: Operand) -> ir.Value:
    operands = [first, second, *others]
    axis = known_axis(op, operands.pop(), first.rank)
    return ir.concatenate([x.value for x in operands], axis)


@lowers(*flex("Cumprod", "Cumsum"))
def cumulative(op: Operation, x: Operand, axis: Operand) -> ir.Value:
    combiner = "add" if flex_name(op) == "Cumsum" else "multiply"
    flags = (flex_attribute(op.operator, name, False) for name in ("exclusive", "reverse"))
    return running(x.value, combiner, known_axis(op, axis, x.rank), *flags)


@lowers(*flex("MatrixBandPart"))
def band_part(op: Operation, x: Operand, below: Operand, above: Operand) -> ir.Value:
    ir.require(x.rank >= 2 and x.dtype.kind != "O", f"it takes matrices, not {x.value.type}")
    rows, columns = (ir.iota(x.shape[-2:], axis, np.int64) for axis in (0, 1))

    def within(distance: ir.Value, diagonals: Operand) -> ir.Value:
        ir.require(ir.is_integer(diagonals.dtype), f"a count cannot be {diagonals.dtype}")
        count = ir.convert(scalar(diagonals, "a count of diagonals"), np.int64)
        return (count < 0) | (distance <= count)

    return ir.select(within(rows - columns, below) & within(columns - rows, above), x.value, 0)


@lowers(*flex("Roll"))
def roll(op: Operation, x: Operand, shifts: Operand, axes: Operand) -> ir.Value:
    fits = shifts.shape == axes.shape and all(ir.is_integer(y.dtype) for y in (shifts, axes))
    ir.require(fits, f"shifts {shifts.value.type} and axes {axes.value.type} do not fit")
    result, amounts = x.value, ir.convert(ir.reshape(shifts.value, [-1]), np.int64)
    for entry, listed in enumerate(op.known(axes).reshape(-1).tolist()):
        axis = ir.normalize_axis(listed, x.rank)
        result = _rolled(result, axis, element(amounts, entry))
    return result


def _rolled(x: ir.Value, axis: int, shift: ir.Value) -> ir.Value:
    size, known = x.shape[axis], ir.constant_value(shift)
    if size == 0:
        return x
    if known is not None and isinstance(size, int):
        cut = -int(known) % size
        parts = [ir.slice_axis(x, axis, cut, size - cut), ir.slice_axis(x, axis, 0, cut)]
        return ir.concatenate(parts, axis)
    length = ir.constant(size, np.int64)
    ahead = ir.iota([size], dtype=np.int64) + length - ir.remainder(shift, length)
    return ir.gather(x, ir.remainder(ahead, length), axis=axis)
