"""Elementwise primitives. The rules guard what TVM leaves undefined."""

from typing import Any

import numpy as np
from tvm.relax import op

from lowlite import ir
from lowlite.export import bits
from lowlite.export.relax.function import Expr, Function, rule
from lowlite.ir import expansions

# Relax's maximum and minimum give their second operand for a NaN, as ours do.
_OPERATORS = {
    "add": op.add,
    "subtract": op.subtract,
    "multiply": op.multiply,
    "maximum": op.maximum,
    "minimum": op.minimum,
    "negate": op.negative,
    "abs": op.abs,
    "floor": op.floor,
    "ceil": op.ceil,
    "round": op.round,
    "sqrt": op.sqrt,
    "exp": op.exp,
    "log": op.log,
    "tanh": op.tanh,
    "erf": op.erf,
    "logistic": op.sigmoid,
    "sin": op.sin,
    "cos": op.cos,
    "power": op.power,
    "atan2": op.atan2,
    "and": op.bitwise_and,
    "or": op.bitwise_or,
    "xor": op.bitwise_xor,
    "not": op.bitwise_not,
    "equal": op.equal,
    "less": op.less,
    "less_equal": op.less_equal,
    "select": op.where,
}
_ON_BOOLS = {
    "and": op.logical_and,
    "minimum": op.logical_and,
    "or": op.logical_or,
    "maximum": op.logical_or,
    "xor": op.logical_xor,
    "not": op.logical_not,
    "equal": lambda x, y: op.logical_not(op.logical_xor(x, y)),
    "less": lambda x, y: op.logical_and(op.logical_not(x), y),
    "less_equal": lambda x, y: op.logical_or(op.logical_not(x), y),
    "select": op.where,
}


def _applied(function: Function, operator: Any, node: ir.Node, *operands: ir.Value) -> ir.Value:
    shape, dtype = node.result.shape, node.result.dtype
    arguments = [function.fitted(x, shape) for x in operands]
    if ir.is_float(dtype) and node.primitive in ("multiply", "divide", "remainder"):
        # Hide a constant zero. TVM takes infinity times zero to be zero, and will not divide by it.
        pairs = zip(operands, arguments, strict=True)
        arguments = [op.reshape(a, ()) if function.number(x) == 0 else a for x, a in pairs]
    return function.value(operator(*arguments), dtype, shape)


def _is_16_bit_float(dtype: np.dtype) -> bool:
    return ir.is_float(dtype) and dtype.itemsize == 2


def _in_float32(node: ir.Node) -> ir.Value:
    """Rounded once at the end. TVM would round each step of a function such as the logistic."""
    return expansions.widened(node, node.operands[0].dtype, np.float32)


@rule(*_OPERATORS)
def _direct(function: Function, node: ir.Node, *operands: ir.Value) -> ir.Value:
    if _is_16_bit_float(operands[0].dtype):
        return _in_float32(node)
    if node.primitive == "negate" and operands[0].dtype.kind == "u":
        return ~operands[0] + 1
    operators = _ON_BOOLS if operands[0].dtype == bool else _OPERATORS
    return _applied(function, operators[node.primitive], node, *operands)


@rule("not_equal")
def _not_equal(function: Function, node: ir.Node, x: ir.Value, y: ir.Value) -> ir.Value:
    """Relax's is false for a NaN, and takes no bools."""
    if ir.is_integer(x.dtype):
        return _applied(function, op.not_equal, node, x, y)
    return ~ir.equal(x, y)


@rule("divide", "remainder")
def _divide(function: Function, node: ir.Node, x: ir.Value, y: ir.Value) -> ir.Value:
    if _is_16_bit_float(x.dtype):
        return _in_float32(node)
    operator = op.divide if node.primitive == "divide" else op.mod
    divisors = function.array(y)
    if ir.is_float(x.dtype) or (divisors is not None and (divisors > 0).all()):
        return _applied(function, operator, node, x, y)
    if node.primitive == "remainder":
        return x - x / y * y
    return expansions.total_quotient(x, y, lambda *pair: _applied(function, op.divide, node, *pair))


@rule("shift_left", "shift_right")
def _shift(function: Function, node: ir.Node, x: ir.Value, count: ir.Value) -> ir.Value:
    operator = op.left_shift if node.primitive == "shift_left" else op.right_shift
    last, counts = 8 * x.dtype.itemsize - 1, function.array(count)
    if counts is not None and ((counts >= 0) & (counts <= last)).all():
        return _applied(function, operator, node, x, count)
    inside = (count >= 0) & (count <= last)
    shifted = _applied(function, operator, node, x, ir.select(inside, count, last))
    keeps_sign = node.primitive == "shift_right" and x.dtype.kind == "i"
    return shifted if keeps_sign else ir.select(inside, shifted, 0)


def _cast(function: Function, x: ir.Value, dtype: np.dtype) -> ir.Value:
    """`convert`, for floats that are known to fit `dtype`."""
    return function.value(op.astype(function[x], dtype.name), dtype, x.shape)


@rule("convert")
def _convert(function: Function, node: ir.Node, x: ir.Value) -> ir.Value:
    dtype = node["dtype"]
    if not (ir.is_float(x.dtype) and ir.is_integer(dtype)):
        return _cast(function, x, dtype)
    return expansions.saturating(x, dtype, lambda inside: _cast(function, inside, dtype))


@rule("requantize")
def _requantize(function: Function, node: ir.Node, x: ir.Value) -> ir.Value:
    """Not Relax's quantize, which divides by its scale and so rounds differently."""
    return _cast(function, expansions.requantized_steps(node), node["dtype"])


@rule("lookup")
def _lookup(function: Function, node: ir.Node, x: ir.Value) -> ir.Value:
    return ir.gather(*expansions.lookup(node))


@rule("bitcast")
def _bitcast(function: Function, node: ir.Node, x: ir.Value) -> Expr:
    dtype = node["dtype"]
    if x.dtype.kind == "c":
        return bits.bitcast(x, dtype)
    if ir.is_integer(x.dtype) and ir.is_integer(dtype) and x.dtype.itemsize == dtype.itemsize:
        return _cast(function, x, dtype)
    return op.memory.view(function[x], function.shape(node.result.shape), dtype.name)
