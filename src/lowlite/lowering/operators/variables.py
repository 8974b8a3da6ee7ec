"""Resource variables. A handle is the variable's number, which is nearly always a constant."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowlite import ir
from lowlite.lowering.operation import Operand, Operation, lowers
from lowlite.model import Tensor
from lowlite.model.storage import blank


def resource_number(op: Operation, handle: Operand) -> int:
    fits = handle.dtype == np.int32 and handle.value.size == 1
    ir.require(fits, f"its first input must be a resource, not {handle.value.type}")
    return op.known(handle).item()


def _unwritten(tensor: Tensor, shape: Sequence[Any]) -> np.ndarray:
    """It takes no memory, however large the variable is."""
    return np.broadcast_to(blank(tensor, ()), shape)


@lowers("VAR_HANDLE")
def var_handle(op: Operation) -> ir.Value:
    number = op.scope.context.variable_numbers[op["container"], op["shared_name"]]
    return ir.constant(number, np.int32)


@lowers("READ_VARIABLE")
def read_variable(op: Operation, handle: Operand) -> ir.Value:
    declared = op.output.tensor
    key = f"variable {resource_number(op, handle)}"
    value = op.scope.read_state(key, _unwritten(declared, declared.shape))
    # LiteRT copies the bytes into a tensor of the declared shape, if there is one.
    fits = declared.shape and value.size == ir.product(declared.shape)
    return ir.reshape(value, declared.shape) if fits else value


@lowers("ASSIGN_VARIABLE")
def assign_variable(op: Operation, handle: Operand, x: Operand) -> Sequence[ir.Value]:
    key = f"variable {resource_number(op, handle)}"
    shape = x.shape if x.value.type.is_static else x.tensor.shape
    before = op.scope.read_state(key, _unwritten(x.tensor, shape))
    ir.require(before.dtype == x.dtype, f"the variable holds {before.dtype}, not {x.dtype}")
    op.scope.write_state(key, x.value)
    return []
