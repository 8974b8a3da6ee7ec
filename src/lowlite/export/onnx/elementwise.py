"""Elementwise primitives. Runtimes have kernels for few types, so the others are widened."""

from functools import partial

import numpy as np

from lowlite import ir
from lowlite.errors import UnsupportedError
from lowlite.export import bits
from lowlite.export.onnx.graph import element_type
from lowlite.export.onnx.scope import OnnxTranslator, form, rule
from lowlite.ir import expansions
from lowlite.ir.primitives import ELEMENTWISE_FUNCTIONS

OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "negate": "Neg",
    "abs": "Abs",
    "floor": "Floor",
    "ceil": "Ceil",
    "round": "Round",
    "sqrt": "Sqrt",
    "exp": "Exp",
    "log": "Log",
    "tanh": "Tanh",
    "erf": "Erf",
    "logistic": "Sigmoid",
    "sin": "Sin",
    "cos": "Cos",
    "power": "Pow",
    "equal": "Equal",
    "less": "Less",
    "less_equal": "LessOrEqual",
}
_LOGIC = ("and", "or", "xor", "not")
_CLIPPED = (np.float32, np.int32, np.int8, np.uint8)


def working_type(dtype: np.dtype) -> np.dtype:
    """A type that has kernels and holds the same values; for uint64, the same bits."""
    if ir.is_float(dtype):
        return dtype if dtype.itemsize >= 4 else np.dtype(np.float32)
    return np.dtype(np.int32 if np.can_cast(dtype, np.int32) else np.int64)


def in_working_type(node: ir.Node, dtype: np.dtype) -> ir.Value | None:
    wide = working_type(dtype)
    return None if wide == dtype else expansions.widened(node, dtype, wide)


def ordered(x: ir.Value) -> ir.Value:
    """Values of the working type that compare as `x` does."""
    wide = ir.convert(x, working_type(x.dtype))
    return wide ^ -(2**63) if x.dtype == np.uint64 else wide


@form(*(name for name in ELEMENTWISE_FUNCTIONS if name not in _LOGIC))
def widen(scope: OnnxTranslator, node: ir.Node, x: ir.Value, *others: ir.Value) -> ir.Value | None:
    if x.dtype == np.uint64 and node.primitive in ("less", "less_equal"):
        return node.replace([*map(ordered, node.operands)]).result
    if x.dtype == np.uint64 and node.primitive == "abs":
        return x
    minds_sign = node.primitive in ("divide", "remainder", "maximum", "minimum", "shift_right")
    return None if x.dtype == np.uint64 and minds_sign else in_working_type(node, x.dtype)


@form("minimum")
def clip(scope: OnnxTranslator, node: ir.Node, high: ir.Value, x: ir.Value) -> ir.Value | None:
    if x.node.primitive != "maximum" or x.dtype not in _CLIPPED:
        return None
    low, x = x.node.operands
    if scope.number(low) is None or scope.number(high) is None:
        return None
    return scope.elementwise("Clip", x, low, high)


@form("maximum")
def relu(scope: OnnxTranslator, node: ir.Node, low: ir.Value, x: ir.Value) -> ir.Value | None:
    fits = x.dtype == np.float32 and scope.number(low) == 0
    return scope.elementwise("Relu", x) if fits else None


@rule(*OPERATORS)
def direct(scope: OnnxTranslator, node: ir.Node, *operands: ir.Value) -> ir.Value:
    if node.primitive == "erf" and node.result.dtype == np.float64:
        raise UnsupportedError("ONNX Runtime has no erf in float64")
    return scope.elementwise(OPERATORS[node.primitive], *operands, dtype=node.result.dtype)


@rule(*_LOGIC)
def logic(scope: OnnxTranslator, node: ir.Node, *operands: ir.Value) -> ir.Value:
    prefix = "" if node.result.dtype == bool else "Bitwise"
    return scope.elementwise(prefix + node.primitive.capitalize(), *operands)


@rule("not_equal")
def not_equal(scope: OnnxTranslator, node: ir.Node, x: ir.Value, y: ir.Value) -> ir.Value:
    return ~ir.equal(x, y)


@rule("maximum", "minimum")
def extremum(scope: OnnxTranslator, node: ir.Node, x: ir.Value, y: ir.Value) -> ir.Value:
    """Max and Min keep a NaN of either operand, and ONNX Runtime's err on large int64 values."""
    first = scope.array(x)
    if x.dtype == np.int32 or (
        ir.is_float(x.dtype) and first is not None and (first == first).all()
    ):
        return scope.elementwise(node.primitive[:3].capitalize(), x, y)
    return ir.select(x > y if node.primitive == "maximum" else x < y, x, y)


@rule("divide")
def divide(scope: OnnxTranslator, node: ir.Node, x: ir.Value, y: ir.Value) -> ir.Value:
    divisor, plain = scope.array(y), partial(scope.elementwise, "Div")
    is_safe = ir.is_float(x.dtype) or (divisor is not None and (divisor > 0).all())
    return plain(x, y) if is_safe else expansions.total_quotient(x, y, plain)


@rule("remainder")
def remainder(scope: OnnxTranslator, node: ir.Node, x: ir.Value, y: ir.Value) -> ir.Value:
    return scope.elementwise("Mod", x, y, fmod=1) if ir.is_float(x.dtype) else x - x / y * y


@rule("shift_left", "shift_right")
def shift(scope: OnnxTranslator, node: ir.Node, x: ir.Value, count: ir.Value) -> ir.Value:
    """BitShift is for unsigned types, and for counts below their width."""
    width, unsigned = 8 * x.dtype.itemsize, np.dtype(f"u{x.dtype.itemsize}")
    direction, counts = node.primitive.removeprefix("shift_").upper(), scope.array(count)
    if counts is not None and counts.min() >= 0 and counts.max() < width - 1:
        unit = np.ones_like(counts) << counts
        return x * unit if direction == "LEFT" else (x & ~(unit - 1)) / unit
    # Inverted before and after, a negative number shifts in ones.
    is_arithmetic = direction == "RIGHT" and x.dtype.kind == "i"
    sign = -ir.convert(x < 0, x.dtype) if is_arithmetic else ir.constant(0, x.dtype)
    operands = (ir.convert(v, unsigned) for v in (x ^ sign, count & (width - 1)))
    shifted = ir.convert(scope.elementwise("BitShift", *operands, direction=direction), x.dtype)
    return ir.select((count >= 0) & (count < width), shifted, 0) ^ sign


@rule("atan2")
def atan2(scope: OnnxTranslator, node: ir.Node, y: ir.Value, x: ir.Value) -> ir.Value:
    return expansions.atan2(y, x, partial(scope.elementwise, "Atan"))


@rule("select")
def select(
    scope: OnnxTranslator, node: ir.Node, condition: ir.Value, x: ir.Value, y: ir.Value
) -> ir.Value:
    if x.dtype == bool:
        return (condition & x) | (~condition & y)
    wide = in_working_type(node, x.dtype)
    return wide or scope.elementwise("Where", condition, x, y, dtype=x.dtype)


@rule("convert")
def convert(scope: OnnxTranslator, node: ir.Node, x: ir.Value) -> ir.Value:
    dtype = node["dtype"]
    cast = partial(scope.elementwise, "Cast", dtype=dtype, to=element_type(dtype))
    if ir.is_float(x.dtype) and ir.is_integer(dtype):
        return expansions.saturating(x, dtype, cast)
    return cast(x)


@rule("bitcast")
def bitcast(scope: OnnxTranslator, node: ir.Node, x: ir.Value) -> ir.Value:
    if ir.is_float(x.dtype):
        x = ir.checked(x, ir.equal(x, x), "ONNX cannot read the bits of a NaN")
    return bits.bitcast(x, node["dtype"])


@rule("requantize")
def requantize(scope: OnnxTranslator, node: ir.Node, x: ir.Value) -> ir.Value:
    return expansions.requantize(node)


@rule("lookup")
def lookup(scope: OnnxTranslator, node: ir.Node, x: ir.Value) -> ir.Value:
    table, index = expansions.lookup(node)
    order = scope[index].order
    return scope.value(scope.emit("Gather", table, scope[index].name), node.result.type, order)
