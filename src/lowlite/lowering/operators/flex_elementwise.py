"""TensorFlow's elementwise operators, which a model holds as Flex operators."""

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from lowlite import ir
from lowlite.ir.primitives import may_match
from lowlite.lowering.node_def import flex_attribute
from lowlite.lowering.numerics import complex_numbers, tables
from lowlite.lowering.numerics import special_functions as special
from lowlite.lowering.numerics.complex_numbers import by_parts
from lowlite.lowering.operation import Operand, Operation, flex, flex_name, lowers
from lowlite.lowering.operators import arithmetic, division, logic, unary

Binary = Callable[[ir.Value, ir.Value], ir.Value]

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _elu(x: ir.Value, alpha: float = 1) -> ir.Value:
    return ir.select(x < 0, special.expm1_by_tanh(x) * alpha, x)


_REAL_FUNCTIONS: dict[str, tables.Function] = {
    "Acos": special.acos,
    "Acosh": special.acosh,
    "Asin": special.asin,
    "Asinh": special.asinh,
    "Atan": lambda x: ir.atan2(x, 1),
    "Atanh": special.atanh,
    "Ceil": ir.ceil,
    "Cos": ir.cos,
    "Cosh": special.cosh,
    "Elu": _elu,
    "Erf": ir.erf,
    "Erfc": special.erfc,
    "Exp": ir.exp,
    "Expm1": special.expm1,
    "Floor": ir.floor,
    "Inv": lambda x: 1 / x,
    "Log": ir.log,
    "Log1p": special.log1p,
    "Reciprocal": lambda x: 1 / x,
    "Rint": ir.round,
    "Rsqrt": lambda x: 1 / ir.sqrt(x),
    "Selu": lambda x: _elu(x, _SELU_ALPHA) * _SELU_SCALE,
    "Sigmoid": ir.logistic,
    "Sin": ir.sin,
    "Sinh": special.sinh,
    "Softplus": special.softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Sqrt": ir.sqrt,
    "Tan": lambda x: ir.sin(x) / ir.cos(x),
    "Tanh": ir.tanh,
}


@lowers(*flex(*_REAL_FUNCTIONS))
def real_function(op: Operation, x: Operand) -> ir.Value:
    ir.require(ir.is_float(x.dtype), f"lowlite has it only for floats, not for {x.dtype}")
    return tables.apply(_REAL_FUNCTIONS[flex_name(op)], x, op.output)


def _multiply(x: ir.Value, y: ir.Value) -> ir.Value:
    return complex_numbers.multiply(x, y) if x.dtype.kind == "c" else x * y


def _conjugate(x: ir.Value) -> ir.Value:
    real, imaginary = complex_numbers.parts(x)
    return complex_numbers.from_parts(real, -imaginary)


_UNARY_FUNCTIONS: dict[str, tables.Function] = {
    "Abs": abs,
    "Angle": lambda x: ir.atan2(*reversed(complex_numbers.parts(x))),
    "ComplexAbs": complex_numbers.magnitude,
    "Conj": _conjugate,
    "Invert": operator.invert,
    "IsFinite": lambda x: abs(x) < np.inf,
    "IsInf": lambda x: ir.equal(abs(x), np.inf),
    "IsNan": lambda x: ir.not_equal(x, x),
    "Neg": by_parts(operator.neg),
    "Relu": lambda x: ir.clamp(x, 0),
    "Relu6": lambda x: ir.clamp(x, 0, 6),
    "Round": lambda x: x if ir.is_integer(x.dtype) else ir.round(x),
    "Sign": unary.sign_of,
    "Square": lambda x: _multiply(x, x),
}


@lowers(*flex(*_UNARY_FUNCTIONS))
def unary_function(op: Operation, x: Operand) -> ir.Value:
    name = flex_name(op)
    fits = ir.is_float(x.dtype) if name.startswith("Is") else x.dtype.kind not in "bO"
    ir.require(fits, f"it cannot take {x.dtype}")
    return _UNARY_FUNCTIONS[name](x.value)


def _maximum(x: ir.Value, y: ir.Value) -> ir.Value:
    """A NaN on either side gives NaN."""
    return ir.select(ir.equal(x, x), ir.maximum(x, y), x)


def _minimum(x: ir.Value, y: ir.Value) -> ir.Value:
    return ir.select(ir.equal(x, x), ir.minimum(x, y), x)


def _zero_where(factor: ir.Value, result: ir.Value) -> ir.Value:
    ir.require(ir.is_float(result.dtype), f"it takes floats, not {result.dtype}")
    return ir.select(ir.equal(factor, 0), 0, result)


def _shift(shift: Binary) -> Binary:
    return lambda x, count: shift(x, ir.clamp(count, 0, 8 * x.dtype.itemsize - 1))


def _divide(x: ir.Value, y: ir.Value) -> ir.Value:
    return division.unless_zero(y, x / y) if ir.is_integer(x.dtype) else x / y


def _remainder(x: ir.Value, y: ir.Value) -> ir.Value:
    result = ir.remainder(x, y)
    return division.unless_zero(y, result) if ir.is_integer(x.dtype) else result


_BINARY_FUNCTIONS: dict[str, Binary] = {
    "Add": by_parts(operator.add),
    "AddV2": by_parts(operator.add),
    "Atan2": ir.atan2,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "Div": _divide,
    "DivNoNan": lambda x, y: _zero_where(y, x / y),
    "LeftShift": _shift(operator.lshift),
    "Maximum": _maximum,
    "Minimum": _minimum,
    "Mod": _remainder,
    "Mul": _multiply,
    "MulNoNan": lambda x, y: _zero_where(y, x * y),
    "RealDiv": _divide,
    "RightShift": _shift(operator.rshift),
    "SquaredDifference": lambda x, y: (x - y) * (x - y),
    "Sub": by_parts(operator.sub),
    "TruncateMod": _remainder,
    "Xdivy": lambda x, y: _zero_where(x, x / y),
    "Xlog1py": lambda x, y: _zero_where(x, x * special.log1p(y)),
    "Xlogy": lambda x, y: _zero_where(x, x * ir.log(y)),
}


@lowers(*flex(*_BINARY_FUNCTIONS))
def binary_function(op: Operation, x: Operand, y: Operand) -> ir.Value:
    arithmetic.require_alike(x, y)
    ir.require(x.dtype.kind not in "bO", f"lowlite has it only for numbers, not for {x.dtype}")
    function = _BINARY_FUNCTIONS[flex_name(op)]
    return ir.convert(function(tables.widened(x.value), tables.widened(y.value)), x.dtype)


@lowers(*flex("Equal", "NotEqual", "Greater", "GreaterEqual", "Less", "LessEqual"))
def compare(op: Operation, x: Operand, y: Operand) -> ir.Value:
    relations = {name.replace("_", ""): relation for name, relation in logic.RELATIONS.items()}
    return relations[flex_name(op).upper()](x.value, y.value)


@lowers(*flex("AddN"))
def add_n(op: Operation, first: Operand, *others: Operand) -> ir.Value:
    return reduce(by_parts(operator.add), (x.value for x in others), first.value)


@lowers(*flex("BiasAdd"))
def bias_add(op: Operation, x: Operand, bias: Operand) -> ir.Value:
    layout = flex_attribute(op.operator, "data_format", b"NHWC")
    ir.require(layout in (b"NHWC", b"NCHW"), f"its data_format cannot be {layout!r}")
    ir.require(x.rank >= 2, f"its input must have at least 2 axes, not {x.rank}")
    axis = 1 if layout == b"NCHW" else x.rank - 1
    fits = may_match(bias.shape, (x.shape[axis],))
    ir.require(fits, f"its bias is {bias.value.type}, not [{x.shape[axis]}]")
    return x.value + ir.reshape(bias.value, [*bias.shape, *[1] * (x.rank - 1 - axis)])


@lowers(*flex("ClipByValue"))
def clip_by_value(op: Operation, x: Operand, low: Operand, high: Operand) -> ir.Value:
    return ir.maximum(low.value, ir.minimum(high.value, x.value))


@lowers(*flex("Complex"))
def complex_(op: Operation, real: Operand, imaginary: Operand) -> ir.Value:
    ir.require(real.dtype in (np.float32, np.float64), f"its parts cannot be {real.dtype}")
    shape = ir.broadcast_shapes(real.shape, imaginary.shape)
    return complex_numbers.from_parts(*(ir.broadcast(x.value, shape) for x in (real, imaginary)))


@lowers(*flex("LeakyRelu"))
def leaky_relu(op: Operation, x: Operand) -> ir.Value:
    ir.require(ir.is_float(x.dtype), f"it takes floats, not {x.dtype}")
    return ir.select(x.value > 0, x.value, x.value * flex_attribute(op.operator, "alpha", 0.2))
