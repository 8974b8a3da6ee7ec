import numpy as np
import pytest
from lowering.single import BFLOAT16, SPECIAL, every_pair, numbers, single, special_pairs
from support import assert_gives, assert_matches_litert, last_place, results_of

UNARY = {
    "ABS": np.abs,
    "CBRT": np.cbrt,
    "COSINE": np.cos,
    "EXPONENTIAL": np.exp,
    "FLOOR": np.floor,
    "LOG": np.log,
    "LOGISTIC": lambda x: 1 / (1 + np.exp(-x)),
    "NEGATE": np.negative,
    "RSQRT": lambda x: 1 / np.sqrt(x),
    "TANH": np.tanh,
}
DIRECTIONS = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "GE": np.greater_equal,
    "GT": np.greater,
    "LE": np.less_equal,
    "LT": np.less,
}


def assert_like_numpy(op, function, inputs, relative=1e-4, **options):
    with np.errstate(all="ignore"):
        want = function(*inputs)
    model = single(f"STABLEHLO_{op}", inputs, want.dtype, **options)
    assert_gives(model, inputs, [want], relative=relative)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", BFLOAT16], ids=str)
@pytest.mark.parametrize("op", UNARY)
def test_unary(op, dtype, rng):
    x = np.concatenate([numbers(rng, dtype, (37,)), SPECIAL.astype(dtype)])
    relative = last_place(dtype) if x.itemsize == 2 else 1e-4
    assert_like_numpy(op, lambda x: UNARY[op](x.astype(np.float64)).astype(dtype), [x], relative)


def test_cube_roots_over_the_whole_range():
    x = -np.logspace(-37, 38, 76, dtype=np.float32)
    [got] = results_of(single("STABLEHLO_CBRT", [x]), [x])
    np.testing.assert_allclose(got, np.cbrt(x), rtol=2e-7)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "int32", "int64"])
@pytest.mark.parametrize("op", ["ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"])
def test_those_that_litert_runs(op, dtype, rng):
    integers = [numbers(rng, dtype, low=-100, high=100) for _ in range(2)]
    inputs = special_pairs(dtype) if "float" in dtype else integers
    assert_matches_litert(single(f"STABLEHLO_{op}", inputs), inputs, relative=0)


@pytest.mark.parametrize(
    ("op", "function", "dtypes"),
    [
        ("ADD", np.add, "bool complex64"),
        ("MULTIPLY", np.multiply, "bool complex128"),
        ("SUBTRACT", np.subtract, "float32 uint8 int64 complex64"),
        ("AND", np.bitwise_and, "bool int16"),
        ("OR", np.bitwise_or, "bool uint32"),
        ("SHIFT_LEFT", np.left_shift, "int8 int32"),
        ("NEGATE", np.negative, "int32 complex64"),
        ("ABS", np.abs, "int8 complex64"),
    ],
)
def test_other_types(op, function, dtypes, rng):
    for dtype in dtypes.split():
        inputs = [numbers(rng, dtype, low=-9, high=40) for _ in range(function.nin)]
        assert_like_numpy(op, function, inputs)


@pytest.mark.parametrize(
    ("op", "function"), [("DIVIDE", np.divide), ("REMAINDER", np.fmod), ("POWER", np.power)]
)
def test_binary_floats(op, function):
    assert_like_numpy(op, function, special_pairs())


@pytest.mark.parametrize(
    ("op", "function"), [("DIVIDE", np.divide), ("REMAINDER", np.fmod), ("POWER", np.float_power)]
)
def test_integers_truncate(op, function, rng):
    x, y = (rng.choice([-7, -3, -2, -1, 1, 2, 5], 99).astype(np.int32) for _ in range(2))
    assert_like_numpy(op, lambda x, y: np.trunc(function(x, y)).astype(np.int32), [x, y])


@pytest.mark.parametrize("bounds", [(), (3, 37)])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_clamp(dtype, bounds, rng):
    low, high = numbers(rng, dtype, bounds, -3, -1), numbers(rng, dtype, bounds, 1, 3)
    inputs = [low, numbers(rng, dtype), high]
    assert_like_numpy("CLAMP", lambda low, x, high: x.clip(low, high), inputs)


def test_quantized_clamp(rng):
    x, low, high = every_pair(rng, "int8")[1], np.int8(-5), np.int8(3)
    formats = [{"scale": 1}, {"scale": 0.125, "zero_point": 8}, {"scale": 2}]
    model = single("STABLEHLO_CLAMP", [low, x, high], formats=formats, output={"scale": 0.0625})
    want = (((x - 8.0) / 8).clip(-5, 6) * 16).astype(np.int8)
    assert_gives(model, [low, x, high], [want], steps=0)


def test_select_and_convert(rng):
    x, y = numbers(rng, "float32"), numbers(rng, "float32")
    assert_like_numpy("SELECT", np.where, [x > 1, x, y])
    assert_like_numpy("CONVERT", lambda x: x.astype(np.int16), [x])


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_compare(direction):
    options = {"comparison_direction": f"STABLEHLO_COMPARISON_DIRECTION_{direction}"}
    assert_like_numpy("COMPARE", DIRECTIONS[direction], special_pairs(), **options)

    ascending = np.array([-np.nan, -np.inf, -2, -1, -0.0, 0, 1, np.inf, np.nan], np.float32)
    options["compare_type"] = "STABLEHLO_COMPARISON_TYPE_FLOAT_TOTAL_ORDER"
    want = DIRECTIONS[direction](*np.meshgrid(range(9), range(9)))
    assert_like_numpy("COMPARE", lambda *_: want, np.meshgrid(ascending, ascending), **options)
