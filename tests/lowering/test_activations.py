import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from lowering.single import (
    BFLOAT16,
    MODES,
    QUANTIZED,
    SPECIAL,
    every_pair,
    every_value,
    numbers,
    random_format,
    single,
)
from support import are_telling, assert_gives, assert_matches_litert, last_place, litert, results_of

import lowlite

CASES = [
    ("RELU", {}, QUANTIZED),
    ("RELU6", {}, QUANTIZED),
    ("RELU_N1_TO_1", {}, ["int8", "uint8"]),
    ("RELU_0_TO_1", {}, ["int8", "uint8"]),
    ("LEAKY_RELU", {"alpha": 0.2}, QUANTIZED),
    ("LEAKY_RELU", {"alpha": -1.5}, QUANTIZED),
    ("HARD_SWISH", {}, ["int8", "uint8"]),
    ("ELU", {}, ["int8"]),
    ("GELU", {}, QUANTIZED),
    ("GELU", {"approximate": True}, QUANTIZED),
    ("TANH", {}, ["int8", "uint8"]),
    ("LOGISTIC", {}, []),
]


@pytest.mark.parametrize(("op", "options"), [case[:2] for case in CASES], ids=str)
def test_float(op, options):
    x = np.concatenate([np.linspace(-12, 12, 481, dtype=np.float32), SPECIAL])
    assert_matches_litert(single(op, [x], **options), [x], relative=1e-6)


@pytest.mark.parametrize("dtype", [np.dtype("float16"), BFLOAT16], ids=str)
@pytest.mark.parametrize("op", ["GELU", "ELU", "HARD_SWISH", "LOGISTIC", "TANH", "RELU6"])
def test_narrow_floats_round_once(op, dtype, rng):
    x = numbers(rng, dtype)
    [want] = litert(single(op, [x.astype(np.float32)]), [x.astype(np.float32)])
    [got] = results_of(single(op, [x]), [x], relative=last_place(dtype))
    assert got.dtype == dtype
    half_step = last_place(dtype) / 2
    np.testing.assert_allclose(got.astype(np.float32), want, rtol=half_step, atol=1e-6)


def test_elu_keeps_its_digits_near_zero():
    x = -np.logspace(-20, 1, 64, dtype=np.float32)
    np.testing.assert_allclose(results_of(single("ELU", [x]), [x])[0], np.expm1(x), rtol=2e-6)


@MODES
@pytest.mark.parametrize(
    ("op", "options", "dtype"),
    [(op, options, dtype) for op, options, dtypes in CASES for dtype in dtypes],
    ids=str,
)
def test_every_quantized_value(op, options, dtype, exact, rng):
    x = every_value(dtype)
    for reach in (1.5, 6):
        format, output = random_format(rng, dtype, reach), random_format(rng, dtype, reach)
        model = single(op, [x], formats=[format], output=output, **options)
        assert_matches_litert(model, [x], exact=exact)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_logistic_in_8_bits(dtype, rng):
    x, output = every_value(dtype), {"scale": 2**-8, "zero_point": np.iinfo(dtype).min}
    model = single("LOGISTIC", [x], formats=[random_format(rng, dtype, 5)], output=output)
    assert_matches_litert(model, [x], steps=0)


@pytest.mark.parametrize("scale", [2**-13, 2**-12, 2**-11, 3.3e-5, 4.1e-4])
@pytest.mark.parametrize("op", ["LOGISTIC", "TANH"])
def test_sigmoids_in_16_bits(op, scale):
    x = every_value("int16")
    model = single(op, [x], formats=[{"scale": scale}], output={"scale": 2**-15})
    assert_matches_litert(model, [x], steps=0)


@settings(max_examples=20)
@given(st.floats(1e-3, 0.5), st.floats(0.3, 100), st.integers(-128, 127), st.booleans())
def test_hard_swish_at_any_scales(scale, ratio, zero_point, exact):
    x, format = every_value("int8"), {"scale": scale, "zero_point": zero_point}
    model = single("HARD_SWISH", [x], formats=[format], output={"scale": scale / ratio})
    assume(are_telling(litert(model, [x])))
    assert_matches_litert(model, [x], exact=exact)


@pytest.mark.parametrize("zero_point", [-128, -7, 100])
def test_relu_at_one_scale_is_integer_arithmetic(zero_point):
    x, output = every_value("int8"), {"scale": 0.1, "zero_point": zero_point}
    model = single("RELU6", [x], formats=[{"scale": 0.1, "zero_point": -7}], output=output)
    assert_matches_litert(model, [x], steps=0)
    assert all(node.result.dtype == np.int8 for node in lowlite.lower(model).nodes)


def test_float_prelu(rng):
    x, alpha = numbers(rng, "float32", (2, 3, 19)), numbers(rng, "float32", (19,))
    model = single("PRELU", [x, alpha], formats=[{}, None])
    assert_gives(model, [x], [np.where(x < 0, x * alpha, x)], relative=0)


@MODES
@pytest.mark.parametrize("dtype", QUANTIZED)
def test_quantized_prelu(dtype, exact, rng):
    alpha = every_value("int8" if dtype == "int16" else dtype)
    x = np.tile(every_pair(rng, dtype)[0], 256)
    formats = [random_format(rng, dtype, 4), random_format(rng, alpha.dtype, 1)]
    model = single("PRELU", [x, alpha], dtype, formats=formats, output=random_format(rng, dtype, 4))
    assert_matches_litert(model, [x, alpha], exact=exact)


@pytest.mark.parametrize("op", ["GELU", "ELU", "HARD_SWISH", "LEAKY_RELU"])
def test_float_functions_keep_their_names(op):
    [node] = lowlite.lower(single(op, [SPECIAL])).nodes
    assert (node.primitive, node["name"]) == ("composite", op.lower())
