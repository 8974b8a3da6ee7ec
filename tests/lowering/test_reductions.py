import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from layer_formats import assert_both_modes, quantization, unary
from support import are_telling, assert_gives, assert_matches_litert, litert, random_inputs

import lowlite

SHAPE = (6, 7, 5, 33)


@pytest.mark.parametrize(("axes", "keep"), [([1, 2], True), ([-1, 3], False)])
@pytest.mark.parametrize("dtype", ["float32", "int32", "int64", "int8", "uint8", "int16"])
@pytest.mark.parametrize("op", ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"])
def test_reductions(op, dtype, axes, keep, rng):
    reach = {"MEAN": 1, "SUM": 30}.get(op)
    output = reach and quantization(rng, dtype, reach)
    assert_both_modes(unary(rng, op, dtype, SHAPE, axes, output=output, keep_dims=keep), rng)


@settings(max_examples=15)
@given(st.integers(1, 70), st.floats(0.1, 8), st.sampled_from(["int8", "uint8", "int16"]))
def test_exact_mean_at_any_count_and_scale(count, reach, dtype):
    rng = np.random.default_rng(count)
    model = unary(rng, "MEAN", dtype, (count, 500), [0], output=quantization(rng, dtype, reach))
    inputs = random_inputs(model, rng)
    assume(are_telling(litert(model, inputs)))
    assert_matches_litert(model, inputs, exact=True)


@pytest.mark.parametrize("op", ["REDUCE_ALL", "REDUCE_ANY"])
def test_logic(op, rng):
    assert_matches_litert(unary(rng, op, "bool", (2, 40), [0]))


@pytest.mark.parametrize("axes", [[0], [0, 2]])
@pytest.mark.parametrize("dtype", ["float32", "int32", "int8", "int16"])
def test_product(dtype, axes, rng):
    output = quantization(rng, dtype, 3)
    assert_both_modes(unary(rng, "REDUCE_PROD", dtype, (2, 50, 2), axes, output=output), rng)


@pytest.mark.parametrize("op", ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"])
@pytest.mark.parametrize(("shape", "axes"), [((3, 0), [1]), ((3, 2), []), ((), [0])])
def test_reducing_nothing(op, shape, axes, rng):
    model = unary(rng, op, "float32", shape, np.int32(axes))
    assert_matches_litert(model, allow_constant=True)


def test_a_long_int16_sum_does_not_overflow(rng):
    model = unary(rng, "MEAN", "int16", (1, 70000), [1])
    assert_gives(model, [np.full((1, 70000), 32000, "int16")], [np.int16([32000])])


@pytest.mark.parametrize(("axis", "index"), [(1, "int32"), (-1, "int64")])
@pytest.mark.parametrize("dtype", ["float32", "int32", "int8", "uint8", "bool"])
@pytest.mark.parametrize("op", ["ARG_MAX", "ARG_MIN"])
def test_the_first_extreme_wins(op, dtype, axis, index, rng):
    model = unary(rng, op, dtype, SHAPE, axis, output={"dtype": index})
    assert_matches_litert(model, [rng.integers(-3, 4, SHAPE).astype(dtype)])


def test_arg_max_with_nan(rng):
    x = np.float32([[np.nan, 1, 2], [1, np.nan, 2], [np.nan] * 3, [1, 3, np.nan]])
    assert_matches_litert(
        unary(rng, "ARG_MAX", "float32", (4, 3), 1, output={"dtype": "int32"}), [x]
    )


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("dtype", "axis"), [("float32", 1), ("int32", -1), ("int64", 0)])
def test_cumsum(dtype, axis, reverse, exclusive, rng):
    model = unary(rng, "CUMSUM", dtype, SHAPE, axis, exclusive=exclusive, reverse=reverse)
    assert_matches_litert(model)


@pytest.mark.parametrize("op", ["MEAN", "CUMSUM"])
def test_an_axis_out_of_range_is_refused(op, rng):
    with pytest.raises(lowlite.Error, match=f"{op}.*axis 4"):
        lowlite.lower(unary(rng, op, "float32", SHAPE, [4]))
