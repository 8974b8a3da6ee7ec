"""Matrices with a given main diagonal."""

from lowlite import ir
from lowlite.ir.primitives import may_match
from lowlite.lowering.indices import positions
from lowlite.lowering.operation import Operand, Operation, lowers


@lowers("MATRIX_DIAG")
def matrix_diag(op: Operation, diagonal: Operand) -> ir.Value:
    """LiteRT stores 0 off the diagonal, whatever the zero point."""
    ir.require(diagonal.rank >= 1, "the diagonal cannot be a scalar")
    zeros = ir.full([*diagonal.shape, diagonal.shape[-1]], 0, diagonal.dtype)
    return _with_diagonal(zeros, diagonal.value)


@lowers("MATRIX_SET_DIAG")
def matrix_set_diag(op: Operation, x: Operand, diagonal: Operand) -> ir.Value:
    ir.require(x.rank >= 2, f"the input must be matrices, not {x.value.type}")
    shape = (*x.shape[:-2], ir.smaller(*x.shape[-2:]))
    ir.require(may_match(diagonal.shape, shape), f"the diagonal must have shape {list(shape)}")
    room = (size - given for size, given in zip(shape, diagonal.shape, strict=True))
    return op.assuming(_with_diagonal(x.value, diagonal.value), *room)


def _with_diagonal(x: ir.Value, diagonal: ir.Value) -> ir.Value:
    rows, columns = (positions(x.shape[-2:], axis) for axis in (0, 1))
    missing = x.shape[-1] - diagonal.shape[-1]
    full_width = ir.pad(diagonal, [*[(0, 0)] * (diagonal.rank - 1), (0, missing)])
    return ir.select(ir.equal(rows, columns), ir.expand_dims(full_width, -2), x)
