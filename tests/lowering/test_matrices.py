import numpy as np
import pytest
from flatbuffers import flexbuffers
from layer_formats import FORMATS, assert_both_modes, layer, quantization
from support import assert_gives, assert_matches_litert, last_place, random_inputs

import lowlite


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("name", FORMATS)
def test_fully_connected(name, keep, rng):
    options = {"keep_num_dims": keep, "asymmetric_quantize_inputs": keep}
    options["fused_activation_function"] = "RELU" if keep else "NONE"
    model = layer(rng, "FULLY_CONNECTED", name, (5, 9, 34), (67, 34), **options)
    assert_both_modes(model, rng, relative=3e-3 if "hybrid" in name else 1e-4)


def test_rows_are_cut_to_the_depth_of_run_time_weights(rng):
    assert_both_modes(layer(rng, "FULLY_CONNECTED", "int8", (2, 3, 4), (5, 6), run_time=True), rng)


def test_exact_ties_go_away_from_zero():
    b = lowlite.Builder()
    operands = [b.input((256, 1), "int8", scale=1), b.constant([[1], [3]], "int8", scale=0.5), None]
    model = b.build(b.op("FULLY_CONNECTED", operands, b.tensor((256, 2), "int8", scale=2)))
    assert_matches_litert(model, [np.arange(-128, 128, dtype="int8")[:, None]], exact=True)


@pytest.mark.parametrize("offsets", [False, True])
def test_blockwise_weights(offsets, rng):
    stored, scales = rng.integers(-8, 8, (8, 3, 32)), rng.uniform(0.01, 0.1, (8, 3)).astype("f2")
    points = rng.integers(-3, 4, (8, 3)).astype("int32") * offsets
    b, details = lowlite.Builder(), {"zero_point": points} if offsets else {}
    weights = b.constant(stored.reshape(8, 96), "int4", scale=scales, block_size=32, **details)
    model = b.build(b.op("FULLY_CONNECTED", [b.input((5, 96)), weights, None], b.tensor((5, 8))))
    (x,) = random_inputs(model, rng)
    real = ((stored - points[..., None]) * scales[..., None].astype("f4")).reshape(8, 96)
    assert_gives(model, [x], [(x @ real.T).astype("f4")], relative=1e-2)
    if not offsets:
        assert_matches_litert(model, [x], kernels="builtin", relative=3e-3)


def microscaled(rng, **spec):
    options = {"quant_spec": bytes(flexbuffers.Dumps(spec))}
    b = lowlite.Builder()
    weights = b.constant(rng.integers(-2, 2, (9, 96)), "int2", scale=rng.uniform(0.1, 1, 9))
    operands = [b.input((7, 96)), weights, rng.normal(size=9).astype("float32")]
    return b.build(b.op("FULLY_CONNECTED", operands, b.tensor((7, 9)), **options))


@pytest.mark.parametrize(("grid", "dilation"), [("cint2", 1.5), ("int2", 0.0)])
def test_int4_activations(grid, dilation, rng):
    model = microscaled(rng, spec=f"{grid}_fp32_int4_e8m0_drq", act_dilation=dilation)
    x = rng.normal(size=(7, 3, 32)) * rng.uniform(0, 4, (7, 3, 1)).round()
    assert_matches_litert(model, [x.reshape(7, 96).astype("float32")])


def test_an_unknown_quant_spec_is_refused(rng):
    with pytest.raises(lowlite.Error, match="quant_spec 'other'"):
        lowlite.lower(microscaled(rng, spec="other"))


@pytest.mark.parametrize("rows", [1, 4])
def test_shuffled_weights(rows, rng):
    b, details = lowlite.Builder(), {"scale": 0.011, "zero_point": 128}
    weights = b.constant(rng.integers(-127, 128, (8, 32)).astype("int8").view("uint8"), **details)
    operands = [b.input((rows, 32), "uint8", **details), weights, rng.integers(-99, 99, 8, "int32")]
    outputs = [b.tensor((rows, 8), "int16", scale=2**-11), b.tensor((rows, 32), "uint8")]
    y, _ = b.op("FULLY_CONNECTED", operands, outputs, weights_format="SHUFFLED4x16INT8")
    assert_both_modes(b.build(y), rng)


@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
@pytest.mark.parametrize(
    ("left", "right", "options"),
    [
        ((2, 3, 5, 17), (17, 19), {}),
        ((2, 1, 17, 5), (3, 17, 19), {"adj_x": True}),
        ((5, 17), (2, 2, 2, 19, 17), {"adj_y": True}),
        ((2, 17, 5), (1, 1, 19, 17), {"adj_x": True, "adj_y": True}),
    ],
)
def test_batch_matmul(dtype, left, right, options, rng):
    b = lowlite.Builder()
    operands = [b.input(shape, dtype, **quantization(rng, dtype, 1)) for shape in (left, right)]
    y = b.tensor((), dtype, **quantization(rng, dtype, 5))
    assert_both_modes(b.build(b.op("BATCH_MATMUL", operands, y, **options)), rng)


def test_scales_multiply_in_double_precision():
    """In float32 their product would be 1, and a multiplier of 1/2 takes ties the other way."""
    b = lowlite.Builder()
    x, y = b.input((256, 1), "int8", scale=1 + 2**-13), b.constant([[1]], "int8", scale=1 - 2**-13)
    model = b.build(b.op("BATCH_MATMUL", [x, y], b.tensor((256, 1), "int8", scale=2)))
    assert_matches_litert(model, [np.arange(-128, 128, dtype="int8")[:, None]], exact=True)


def test_batch_matmul_into_int32(rng):
    b = lowlite.Builder()
    operands = [b.input((2, 9, 9), "int8", scale=0.1, zero_point=point) for point in (3, -5)]
    assert_matches_litert(b.build(b.op("BATCH_MATMUL", operands, b.tensor((), "int32", scale=0.3))))


@pytest.mark.parametrize("asymmetric", [False, True])
@pytest.mark.parametrize("shape", [(16, 7), (2, 16, 7)])
def test_hybrid_batch_matmul(shape, asymmetric, rng):
    b = lowlite.Builder()
    operands = [b.input((2, 5, 16)), b.constant(rng.integers(-127, 128, shape), "int8", scale=0.01)]
    y = b.op("BATCH_MATMUL", operands, b.tensor(()), asymmetric_quantize_inputs=asymmetric)
    assert_matches_litert(b.build(y), relative=3e-3)


def test_float16(rng):
    b, weights = lowlite.Builder(), rng.normal(size=(6, 300)).astype("float16")
    operands = [b.input((3, 300), "float16"), weights, None]
    model = b.build(b.op("FULLY_CONNECTED", operands, b.tensor((3, 6), "float16")))
    (x,) = random_inputs(model, rng)
    want = (x.astype("f8") @ weights.T).astype("float16")
    assert_gives(model, [x], [want], relative=last_place("float16"))


def test_no_rows(rng):
    model = layer(rng, "FULLY_CONNECTED", "hybrid", (0, 4), (3, 4))
    assert_gives(model, [np.zeros((0, 4), "float32")], [np.zeros((0, 3), "float32")])


def test_a_depth_that_does_not_fit_is_refused(rng):
    with pytest.raises(lowlite.Error, match=r"FULLY_CONNECTED.*float32\[2, 5\]"):
        lowlite.lower(layer(rng, "FULLY_CONNECTED", "float32", (2, 5), (3, 4)))
