"""StableHLO's elementwise operators: as LiteRT runs them, or where it cannot, as specified."""

import operator
from collections.abc import Callable

import numpy as np

from lowlite import ir
from lowlite.lowering.numerics import complex_numbers, tables
from lowlite.lowering.numerics.complex_numbers import by_parts
from lowlite.lowering.numerics.quantization import is_scaled, on_real_values
from lowlite.lowering.operation import Operand, Operation, lowers
from lowlite.lowering.operators.arithmetic import raise_to, require_alike
from lowlite.lowering.operators.division import unless_zero
from lowlite.lowering.operators.logic import RELATIONS


def _cube_root(x: ir.Value) -> ir.Value:
    estimate = ir.power(abs(x), 1 / 3)
    # No float is a third. One Newton step makes up for that.
    root = estimate + (abs(x) / (estimate * estimate) - estimate) / 3
    return ir.select(root > 0, ir.select(x < 0, -root, root), x)


_REAL_FUNCTIONS: dict[str, tables.Function] = {
    "STABLEHLO_CBRT": _cube_root,
    "STABLEHLO_COSINE": ir.cos,
    "STABLEHLO_EXPONENTIAL": ir.exp,
    "STABLEHLO_FLOOR": ir.floor,
    "STABLEHLO_LOG": ir.log,
    "STABLEHLO_LOGISTIC": ir.logistic,
    "STABLEHLO_RSQRT": lambda x: 1 / ir.sqrt(x),
    "STABLEHLO_TANH": ir.tanh,
}

_STORED_FUNCTIONS: dict[str, Callable[[ir.Value, ir.Value], ir.Value]] = {
    "STABLEHLO_ADD": lambda x, y: x | y if x.dtype == bool else by_parts(operator.add)(x, y),
    "STABLEHLO_AND": operator.and_,
    # In this order a NaN on either side yields x, as in LiteRT.
    "STABLEHLO_MAXIMUM": lambda x, y: ir.maximum(y, x),
    "STABLEHLO_MINIMUM": lambda x, y: ir.minimum(y, x),
    "STABLEHLO_OR": operator.or_,
    "STABLEHLO_SHIFT_LEFT": operator.lshift,
}

_DIRECTIONS = dict(zip(("EQ", "NE", "GE", "GT", "LE", "LT"), RELATIONS.values(), strict=True))


@lowers(*_REAL_FUNCTIONS)
def real_function(op: Operation, x: Operand) -> ir.Value:
    if is_scaled(x):
        return on_real_values(_REAL_FUNCTIONS[op.name], op.output, x)
    return tables.apply(_REAL_FUNCTIONS[op.name], x, op.output)


@lowers(*_STORED_FUNCTIONS)
def stored_function(op: Operation, x: Operand, y: Operand) -> ir.Value:
    return _STORED_FUNCTIONS[op.name](x.value, y.value)


@lowers("STABLEHLO_MULTIPLY")
def multiply(op: Operation, x: Operand, y: Operand) -> ir.Value:
    if x.dtype.kind == "c":
        return complex_numbers.multiply(x.value, y.value)
    return x.value & y.value if x.dtype == bool else x.value * y.value


@lowers("STABLEHLO_SUBTRACT")
def subtract(op: Operation, x: Operand, y: Operand) -> ir.Value:
    return on_real_values(by_parts(operator.sub), op.output, x, y)


@lowers("STABLEHLO_NEGATE")
def negate(op: Operation, x: Operand) -> ir.Value:
    return on_real_values(by_parts(operator.neg), op.output, x)


@lowers("STABLEHLO_ABS")
def absolute(op: Operation, x: Operand) -> ir.Value:
    return on_real_values(complex_numbers.magnitude if x.dtype.kind == "c" else abs, op.output, x)


@lowers("STABLEHLO_DIVIDE", "STABLEHLO_REMAINDER")
def divide(op: Operation, x: Operand, y: Operand) -> ir.Value:
    def function(x: ir.Value, y: ir.Value) -> ir.Value:
        result = x / y if op.name == "STABLEHLO_DIVIDE" else ir.remainder(x, y)
        return unless_zero(y, result) if ir.is_integer(y.dtype) else result

    return on_real_values(function, op.output, x, y)


@lowers("STABLEHLO_POWER")
def power(op: Operation, x: Operand, y: Operand) -> ir.Value:
    def function(x: ir.Value, y: ir.Value) -> ir.Value:
        result = raise_to(x, y)
        # A negative power truncates to 0, but for 1 and -1, where only its lowest bit counts.
        is_signed = x.dtype.kind == "i"
        return ir.select((y < 0) & ir.not_equal(abs(x), 1), 0, result) if is_signed else result

    return on_real_values(function, op.output, x, y)


@lowers("STABLEHLO_CLAMP")
def clamp(op: Operation, low: Operand, x: Operand, high: Operand) -> ir.Value:
    return on_real_values(ir.clamp, op.output, x, low, high)


@lowers("STABLEHLO_SELECT")
def select(op: Operation, condition: Operand, x: Operand, y: Operand) -> ir.Value:
    return on_real_values(ir.select, op.output, condition, x, y)


@lowers("STABLEHLO_COMPARE")
def compare(op: Operation, x: Operand, y: Operand) -> ir.Value:
    require_alike(x, y)
    relation = _DIRECTIONS.get(str(op["comparison_direction"]).rpartition("_")[2])
    if relation is None:
        raise ir.IllFormedError(f"there is no direction {op['comparison_direction']}")
    if ir.is_float(x.dtype) and op["compare_type"] == "STABLEHLO_COMPARISON_TYPE_FLOAT_TOTAL_ORDER":
        return relation(_rank_in_total_order(x.value), _rank_in_total_order(y.value))
    return on_real_values(relation, op.output, x, y)


def _rank_in_total_order(x: ir.Value) -> ir.Value:
    """Integers that sort as -NaN, -infinity, ..., -0, 0, ..., infinity, NaN."""
    bits = ir.bitcast(x, np.dtype(f"i{x.dtype.itemsize}"))
    return ir.select(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
