"""The elementwise primitives on vectors."""

import operator
from collections.abc import Callable

import numpy as np

from lowlite import ir
from lowlite.codegen.isa import InstructionSet
from lowlite.codegen.llvm.vector import Vector
from lowlite.codegen.maths import float32, float64, rounding, trigonometry
from lowlite.codegen.maths.power import power

FLOAT32 = np.dtype(np.float32)
ROUNDING_INTRINSICS = {"floor": "floor", "ceil": "ceil", "round": "rint"}


def apply(name: str, *operands: Vector, isa: InstructionSet | None = None) -> Vector:
    """With an `isa`, its own instructions are used where it has them."""
    function, dtype = FUNCTIONS[name], operands[0].dtype
    if isa and isa.has_rounding and name in ROUNDING_INTRINSICS:
        function = operator.methodcaller("intrinsic", ROUNDING_INTRINSICS[name])
    if not is_half(dtype):
        return function(*operands)
    result = function(*map(widen_half, operands))
    return convert(result, dtype) if result.dtype == FLOAT32 else result


def is_half(dtype: np.dtype) -> bool:
    return dtype.itemsize == 2 and ir.is_float(dtype)


def convert(x: Vector, dtype: np.dtype) -> Vector:
    x = widen_half(x) if is_half(x.dtype) else x
    if is_half(dtype):
        return _narrow_to_half(x.convert(FLOAT32), dtype)
    if x.dtype.kind == "f" and ir.is_integer(dtype):
        return _truncate(x, dtype)
    return x.convert(dtype)


def _truncate(x: Vector, dtype: np.dtype) -> Vector:
    """Saturating, with NaN as 0. LLVM's own saturating conversion is scalar on x86."""
    limits, real = np.iinfo(dtype), x.dtype.type
    beyond = real(limits.max + 1)
    inside = x.equals(x).select(x.clamp(limits.min, np.nextafter(beyond, real(0))), 0)
    whole = inside.convert(np.int32 if dtype.itemsize < 4 else dtype).convert(dtype)
    return (~(x >= beyond)).select(whole, limits.max)


# 16-bit floats convert by integer arithmetic, as not every CPU has an instruction for it.
HALF_REBIAS = (127 - 15) << 23
SMALLEST_NORMAL_HALF = np.float32(2**-14)


def widen_half(x: Vector) -> Vector:
    bits = x.bitcast(np.uint16).convert(np.uint32)
    if x.dtype != np.float16:
        return (bits << 16).bitcast(FLOAT32)
    magnitude = bits & 0x7FFF
    normal = (magnitude << 13) + HALF_REBIAS
    normal = (magnitude >= 0x7C00).select(normal + HALF_REBIAS, normal)  # infinity or NaN
    subnormal = (magnitude.bitcast(np.int32).convert(FLOAT32) * 2**-24).bitcast(np.uint32)
    return ((magnitude < 0x400).select(subnormal, normal) | (bits & 0x8000) << 16).bitcast(FLOAT32)


def _narrow_to_half(x: Vector, dtype: np.dtype) -> Vector:
    def dropped(bits: Vector, count: int) -> Vector:
        """Without its last `count` bits, ties to even."""
        return (bits + ((bits >> count) & 1) + (2 ** (count - 1) - 1)) >> count

    bits, is_number = x.bitcast(np.uint32), x.equals(x)
    if dtype != np.float16:
        return is_number.select(dropped(bits, 16), 0x7FC0).convert(np.uint16).bitcast(dtype)
    normal = dropped(abs(x).bitcast(np.uint32) - HALF_REBIAS, 13).minimum(0x7C00)
    # The last place of 0.5 is worth 2^-24, a subnormal half's step, so the sum does the rounding.
    subnormal = (abs(x) + 0.5).bitcast(np.uint32) - np.float32(0.5).view(np.uint32)
    magnitude = is_number.select((abs(x) < SMALLEST_NORMAL_HALF).select(subnormal, normal), 0x7E00)
    return (magnitude | (bits >> 16) & 0x8000).convert(np.uint16).bitcast(dtype)


def _safe_divisor(x: Vector, y: Vector) -> Vector:
    """1 in place of a divisor that would trap: zero, or -1 under the most negative number."""
    is_safe = y.differs(0)
    if y.dtype.kind == "i":
        is_safe = is_safe & (y.differs(-1) | x.differs(np.iinfo(x.dtype).min))
    return is_safe.select(y, 1)


def _divide(x: Vector, y: Vector) -> Vector:
    if x.dtype.kind == "f":
        return x / y
    return y.differs(0).select(x / _safe_divisor(x, y), ~np.zeros((), x.dtype))


def _remainder(x: Vector, y: Vector) -> Vector:
    if x.dtype.kind == "f":
        return rounding.remainder(x, y)
    return y.differs(0).select(x % _safe_divisor(x, y), x)


def _shift(shift: Callable[[Vector, Vector], Vector]) -> Callable[[Vector, Vector], Vector]:
    def shifted(x: Vector, count: Vector) -> Vector:
        last, unsigned = 8 * x.dtype.itemsize - 1, count.bitcast(f"u{x.dtype.itemsize}")
        result = shift(x, unsigned.minimum(last).bitcast(x.dtype))
        fills_with_sign = shift is operator.rshift and x.dtype.kind == "i"
        return result if fills_with_sign else (unsigned <= last).select(result, 0)

    return shifted


def _by_width(name: str) -> Callable[[Vector], Vector]:
    return lambda x: getattr(float32 if x.dtype == FLOAT32 else float64, name)(x)


FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": _divide,
    "remainder": _remainder,
    "maximum": Vector.maximum,
    "minimum": Vector.minimum,
    "negate": operator.neg,
    "abs": abs,
    "floor": rounding.floor,
    "ceil": rounding.ceil,
    "round": rounding.nearest,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    **{name: _by_width(name) for name in ("exp", "log", "tanh", "erf", "logistic")},
    "gelu": float32.gelu,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "atan2": trigonometry.atan2,
    "power": power,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shift_left": _shift(operator.lshift),
    "shift_right": _shift(operator.rshift),
    "equal": Vector.equals,
    "not_equal": Vector.differs,
    "less": operator.lt,
    "less_equal": operator.le,
}
