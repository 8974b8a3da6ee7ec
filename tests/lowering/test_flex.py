"""Flex operators against NumPy and `math`. LiteRT alone cannot run them."""

import math
import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers
from lowering.single import SPECIAL, numbers, special_pairs
from support import assert_gives, evaluated, native

import lowlite
from lowlite.errors import ExecutionError, ModelError, UnsupportedError
from lowlite.lowering.operation import FLEX_PREFIX, LOWERINGS


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, bytes):
        return varint(number << 3 | 2) + varint(len(value)) + value
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    return varint(number << 3) + varint(int(value))


def options(name, attributes):
    """As the converter writes them, with inputs and a type that lowlite has no use for."""
    values = {
        key: field({bytes: 2, int: 3, float: 4, bool: 5}[type(value)], value)
        for key, value in attributes.items()
    }
    node = field(2, name.encode()) + field(3, b"") + field(3, b"")
    for key, value in ({"T": field(6, 1)} | values).items():
        node += field(5, field(1, key.encode()) + field(2, value))
    # The library writes only text, and a NodeDef is none.
    blank = "?" * len(node)
    return bytes(flexbuffers.Dumps([name, blank])).replace(blank.encode(), node)


def model_of(name, operands, like, **attributes):
    """Arrays are inputs, and other operands constants."""
    b = lowlite.Builder()
    tensors = [b.input(x.shape, x.dtype) if isinstance(x, np.ndarray) else x for x in operands]
    output = b.tensor(like.shape, like.dtype)
    return b.build(b.custom(f"Flex{name}", tensors, output, options(name, attributes)))


def assert_computes(name, operands, want, relative=0, **attributes):
    inputs = [x for x in operands if isinstance(x, np.ndarray)]
    assert_gives(model_of(name, operands, want, **attributes), inputs, [want], relative=relative)


def assert_within_units(name, inputs, function, units):
    """Each result on its own, in units of the last place. Subnormal results may be zero."""
    dtype = inputs[0].dtype
    with np.errstate(all="ignore"):
        want = function(*(x.astype(np.float64) for x in inputs)).astype(dtype)
    limits = np.finfo(dtype)
    for engine in (evaluated, native):
        [got] = engine(model_of(name, inputs, want), inputs)
        np.testing.assert_allclose(got, want, rtol=units * limits.eps, atol=2 * limits.tiny)


def elu(x):
    return np.where(x < 0, np.expm1(x), x)


REAL_FUNCTIONS = {
    **{f"A{name}": getattr(np, f"arc{name}") for name in ("cos", "sin", "tan")},
    **{f"A{name}": getattr(np, f"arc{name}") for name in ("cosh", "sinh", "tanh")},
    **{name: getattr(np, name.lower()) for name in ("Cos", "Sin", "Tan", "Cosh", "Sinh", "Tanh")},
    **{name: getattr(np, name.lower()) for name in ("Exp", "Expm1", "Log", "Log1p", "Sqrt")},
    **{name: getattr(np, name.lower()) for name in ("Ceil", "Floor", "Rint", "Round", "Sign")},
    **{name: getattr(np, name.lower()) for name in ("Abs", "Reciprocal", "Square")},
    "Elu": elu,
    "Erf": np.vectorize(math.erf),
    "Erfc": np.vectorize(math.erfc),
    "Inv": np.reciprocal,
    "LeakyRelu": lambda x: np.where(x > 0, x, x * 0.2),
    "Neg": np.negative,
    "Relu": lambda x: np.maximum(x, 0),
    "Relu6": lambda x: np.clip(x, 0, 6),
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Selu": lambda x: 1.0507009873554805 * np.where(x < 0, 1.6732632423543772 * elu(x), x),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + abs(x)),
}
BINARY_FUNCTIONS = {
    "Add": np.add,
    "AddN": np.add,
    "AddV2": np.add,
    "Atan2": np.arctan2,
    "Div": np.divide,
    "DivNoNan": lambda x, y: np.where(y == 0, 0, x / y),
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mod": np.fmod,
    "Mul": np.multiply,
    "MulNoNan": lambda x, y: np.where(y == 0, 0, x * y),
    "Pow": np.power,
    "RealDiv": np.divide,
    "SquaredDifference": lambda x, y: (x - y) ** 2,
    "Sub": np.subtract,
    "TruncateMod": np.fmod,
    "Xdivy": lambda x, y: np.where(x == 0, 0, x / y),
    "Xlog1py": lambda x, y: np.where(x == 0, 0, x * np.log1p(y)),
    "Xlogy": lambda x, y: np.where(x == 0, 0, x * np.log(y)),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", REAL_FUNCTIONS)
def test_real_functions(name, dtype):
    near = np.geomspace(1e-7, 1, 200)
    sizes = [np.geomspace(1e-30, 1e38, 700), np.linspace(0, 30, 901), 1 - near, 1 + near, [89.3]]
    x = np.concatenate([*sizes, -np.concatenate(sizes), SPECIAL]).astype(dtype)
    # Two or three primitives in a row, each within 4 units. float64's erfc is a long polynomial.
    units = 64 if (name, dtype) == ("Erfc", "float64") else 8
    assert_within_units(name, [x], REAL_FUNCTIONS[name], units)


@pytest.mark.parametrize("name", ["Erfc", "Log1p", "Sinh"])
def test_float16_rounds_once(name, rng):
    assert_within_units(name, [numbers(rng, "float16", low=-0.9)], REAL_FUNCTIONS[name], 1)


@pytest.mark.parametrize("name", BINARY_FUNCTIONS)
def test_binary_functions(name):
    assert_within_units(name, special_pairs(), BINARY_FUNCTIONS[name], 4)


X = np.arange(-11, 13, dtype=np.float32).reshape(2, 3, 4)
WIDE = np.int64([-(2**60) - 1, -7, 0, 5, 2**61 + 3])
OTHERS = np.int64([3, -2, 9, 5, 2**33 + 1])
COUNTS = np.int64([1, 0, 70, -1, 2])
Z = (X + 1j * X[::-1]).astype(np.complex64)
DEEP = X.reshape(1, 2, 1, 3, 2, 1, 2)
ONE = np.ones((2, 3, 1), np.float32)
# The name, the operands, the result, and attributes.
CASES = [
    ("IsNan", [SPECIAL], np.isnan(SPECIAL), {}),
    ("IsInf", [SPECIAL], np.isinf(SPECIAL), {}),
    ("IsFinite", [SPECIAL], np.isfinite(SPECIAL), {}),
    ("Equal", [WIDE, OTHERS], np.equal(WIDE, OTHERS), {}),
    ("NotEqual", [WIDE, OTHERS], np.not_equal(WIDE, OTHERS), {}),
    ("Greater", [WIDE, OTHERS], np.greater(WIDE, OTHERS), {}),
    ("GreaterEqual", [WIDE, OTHERS], np.greater_equal(WIDE, OTHERS), {}),
    ("Less", [WIDE, OTHERS], np.less(WIDE, OTHERS), {}),
    ("LessEqual", [WIDE, OTHERS], np.less_equal(WIDE, OTHERS), {}),
    ("AddV2", [WIDE, OTHERS], WIDE + OTHERS, {}),
    ("Div", [WIDE, OTHERS], (WIDE - np.fmod(WIDE, OTHERS)) // OTHERS, {}),
    ("FloorMod", [WIDE, OTHERS], WIDE % OTHERS, {}),
    ("BitwiseAnd", [WIDE, OTHERS], WIDE & OTHERS, {}),
    ("BitwiseOr", [WIDE, OTHERS], WIDE | OTHERS, {}),
    ("BitwiseXor", [WIDE, OTHERS], WIDE ^ OTHERS, {}),
    ("Invert", [WIDE], ~WIDE, {}),
    ("LeftShift", [OTHERS, COUNTS], OTHERS << COUNTS.clip(0, 63), {}),
    ("RightShift", [WIDE, COUNTS], WIDE >> COUNTS.clip(0, 63), {}),
    ("Complex", [X, X[::-1]], Z, {}),
    ("Conj", [Z], Z.conj(), {}),
    ("Mul", [Z, Z[0]], Z * Z[0], {}),
    ("Sub", [Z, Z[0]], Z - Z[0], {}),
    ("Angle", [Z], np.angle(Z), {"relative": 1e-6}),
    ("ComplexAbs", [Z], abs(Z), {"relative": 1e-6}),
    ("BiasAdd", [X, X[0, 0]], X + X[0, 0], {}),
    ("BiasAdd", [X, X[0, :, 0]], X + X[0, :, :1], {"data_format": b"NCHW"}),
    ("ClipByValue", [SPECIAL, -1.0, 2.0], SPECIAL.clip(-1, 2), {}),
    ("LeakyRelu", [X], np.where(X > 0, X, X * -1.5), {"alpha": -1.5}),
    ("Roll", [X, -6, 2], np.roll(X, -6, 2), {}),
    ("Roll", [X, [1, 3, 2], [-1, 1, 2]], np.roll(X, [1, 3, 2], [-1, 1, 2]), {}),
    ("Roll", [X, np.int32([-7, 9]), [1, 2]], np.roll(X, [-7, 9], [1, 2]), {}),
    ("MatrixBandPart", [X, -1, 0], np.tril(X), {}),
    ("MatrixBandPart", [X, np.array(1), np.array(2)], np.triu(np.tril(X, 2), -1), {}),
    ("Cumsum", [X, 1], X[:, ::-1].cumsum(1)[:, ::-1], {"reverse": True, "exclusive": False}),
    ("Cumprod", [X, -1], np.dstack([ONE, X[..., :-1]]).cumprod(2), {"exclusive": True}),
    ("ConcatV2", [DEEP, DEEP, -2], np.concatenate([DEEP, DEEP], -2), {}),
    ("BatchMatMul", [X, X], X.mT @ X, {"adj_x": True}),
    ("BatchMatMulV2", [X, X[0]], X @ X[0].T, {"adj_y": True}),
    ("BroadcastTo", [X[0, 0], [2, 4]], np.broadcast_to(X[0, 0], (2, 4)), {}),
    ("ExpandDims", [X, -1], X[..., None], {}),
    ("Fill", [[2, 3], np.array(1.5)], np.full((2, 3), 1.5), {}),
    ("Mean", [X, [2]], X.mean(2), {}),
    ("Sum", [X, [0, 2]], X.sum((0, 2), keepdims=True), {"keep_dims": True}),
    ("Prod", [X, 0], X.prod(0), {}),
    ("Pad", [DEEP, [[1, 0]] * 7], np.pad(DEEP, (1, 0)), {}),
    ("PadV2", [X, [[0, 1]] * 3, 2.0], np.pad(X, (0, 1), constant_values=2), {}),
    ("Reshape", [DEEP, [-1, 4]], X.reshape(-1, 4), {}),
    ("ReverseV2", [X, [0, 2]], X[::-1, :, ::-1], {}),
    ("SelectV2", [X > 0, X, X[0]], np.where(X > 0, X, X[0]), {}),
    ("Slice", [X, [1, 0, 1], [1, -1, 2]], X[1:, :, 1:3], {}),
    (
        "StridedSlice",
        [X, [0, 0, 1], [0, 0, 0], [1, 1, 2]],
        X[..., None, 1::2],
        {"ellipsis_mask": 1, "new_axis_mask": 2, "end_mask": 4, "begin_mask": 0},
    ),
    ("Tile", [X, [1, 2, 1]], np.tile(X, [1, 2, 1]), {}),
    ("Transpose", [DEEP, [6, 5, 4, 3, 2, 1, 0]], DEEP.T, {}),
]


@pytest.mark.parametrize(("name", "operands", "want", "details"), CASES, ids=[x[0] for x in CASES])
def test_other_operators(name, operands, want, details):
    assert_computes(name, operands, want, **details)


def test_every_flex_operator_is_tested():
    names = {name.removeprefix(FLEX_PREFIX) for name in LOWERINGS if name.startswith(FLEX_PREFIX)}
    assert names == {*REAL_FUNCTIONS, *BINARY_FUNCTIONS, *(case[0] for case in CASES)}


def test_an_integer_divided_by_zero_fails_the_run():
    with pytest.raises(ExecutionError, match="division by zero"):
        native(model_of("Div", [WIDE, WIDE], WIDE), [WIDE, WIDE])


def test_other_operators_and_types_are_refused():
    with pytest.raises(UnsupportedError, match=r"(?s)'FlexSvd': node 0.*SELECT_TF_OPS"):
        lowlite.lower(model_of("Svd", [X], X))
    with pytest.raises(ModelError, match=r"FlexExp.* only for floats, not for complex64"):
        lowlite.lower(model_of("Exp", [Z], Z))


def test_damaged_attributes_are_refused():
    model = model_of("LeakyRelu", [X], X, alpha=b"text")
    [node] = model.graphs[0].operators
    for content in (node.custom_options, node.custom_options[:-5], b"\xff" * 9):
        node.custom_options = content
        with pytest.raises(ModelError, match="attribute alpha cannot be read"):
            lowlite.lower(model)
