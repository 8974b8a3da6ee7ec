import numpy as np
import pytest
from lowering.single import (
    BFLOAT16,
    MODES,
    QUANTIZED,
    SPECIAL,
    every_value,
    numbers,
    random_format,
    single,
    special_pairs,
)
from support import assert_gives, assert_matches_litert

import lowlite
from lowlite import ir
from lowlite.model import Buffer, Level, Quantization, Sparsity

TYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]
TYPES += ["float16", "float32", "float64", "complex64"]


@MODES
@pytest.mark.parametrize("dtype", QUANTIZED)
def test_quantize_around_every_tie(dtype, exact, rng):
    output = random_format(rng, dtype, 3)
    ties = ((np.arange(-300, 300) + 0.5) * output["scale"]).astype(np.float32)
    x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), 200 * ties])
    assert_matches_litert(single("QUANTIZE", [x], dtype, output=output), [x], exact=exact)


@MODES
def test_quantize_saturates(exact):
    x = np.array([np.nan, -np.inf, np.inf, -1e30, 1e30], np.float32)
    model = single("QUANTIZE", [x], "int8", output={"scale": 0.1, "zero_point": -3})
    assert_gives(model, [x], [np.int8([-128, -128, 127, -128, 127])], exact=exact, steps=0)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_per_channel_both_ways(axis, rng):
    x = numbers(rng, "float32", (3, 4, 5))
    count = x.shape[axis]
    format = {"scale": rng.uniform(0.02, 0.1, count), "zero_point": range(count), "axis": axis}
    stored = assert_matches_litert(single("QUANTIZE", [x], "int8", output=format), [x], steps=0)
    model = single("DEQUANTIZE", stored, "float32", formats=[format])
    assert_matches_litert(model, stored, relative=0)


@MODES
@pytest.mark.parametrize("narrow", ["int4", "uint4"])
def test_through_four_bits(narrow, exact):
    b, x = lowlite.Builder(), np.linspace(-4, 4, 100, dtype=np.float32)
    stored = b.op(
        "QUANTIZE", [b.input(x.shape)], b.tensor(x.shape, narrow, scale=0.25, zero_point=2)
    )
    model = b.build(b.op("DEQUANTIZE", [stored], b.tensor(x.shape)))
    assert len(np.unique(assert_matches_litert(model, [x], exact=exact)[0])) == 16


@MODES
@pytest.mark.parametrize(
    ("source", "target"),
    [(a, b) for a in QUANTIZED for b in QUANTIZED if (a, b) != ("int16", "uint8")],
)
def test_requantize(source, target, exact, rng):
    x, format, output = every_value(source), *(random_format(rng, t, 3) for t in (source, target))
    # At the input's own scale, most 16-bit values would saturate.
    near_zero = x[abs(x.astype(int) - format["zero_point"]) < 300]
    for x, scale in [(every_value(source), output["scale"]), (near_zero, format["scale"])]:
        model = single("QUANTIZE", [x], target, formats=[format], output=output | {"scale": scale})
        assert_matches_litert(model, [x], exact=exact)


@pytest.mark.parametrize(("source", "target"), [("int16", "int32"), ("int32", "int8")])
def test_requantize_int32(source, target, rng):
    x = numbers(rng, source, low=-30000, high=30000)
    output = {"scale": 2.7 if target == "int8" else 3e-4}
    model = single("QUANTIZE", [x], target, formats=[{"scale": 0.01}], output=output)
    assert_matches_litert(model, [x], exact=True)


def test_a_change_of_signedness_is_an_offset():
    x, format = every_value("uint8"), {"scale": 0.02, "zero_point": 130}
    model = single("QUANTIZE", [x], "int8", formats=[format], output=format | {"zero_point": 2})
    assert_matches_litert(model, [x], steps=0)
    assert [n.primitive for n in lowlite.lower(model).nodes] == ["convert", "constant", "add"]


@pytest.mark.parametrize("dtype", [*QUANTIZED, "float16"])
def test_dequantize(dtype, rng):
    is_float = dtype == "float16"
    x = every_value("uint16").view(dtype) if is_float else every_value(dtype)
    x = np.where(np.isnan(x), np.nan, x) if is_float else x  # signalling NaNs make NumPy warn
    format = {} if is_float else random_format(rng, dtype, 3)
    assert_matches_litert(single("DEQUANTIZE", [x], "float32", formats=[format]), [x], relative=0)


@pytest.mark.parametrize(
    ("layout", "block"),
    [
        ({"block_size": 4}, (1, 1, 4)),
        ({"block_shape": (2, 3, 2)}, (2, 3, 2)),
        ({"axes": (0, 2)}, (1, 3, 1)),
    ],
)
def test_dequantize_blocks(layout, block, rng):
    b, stored = lowlite.Builder(), rng.integers(-8, 8, (4, 3, 8))
    grid = np.array(stored.shape) // block
    scales, zero_points = numbers(rng, "float16", grid, 0.1, 1), numbers(rng, "int32", grid)
    weights = b.constant(stored, "int4")
    weights.quantization = Quantization(
        np.zeros(0, np.float32),
        np.zeros(0, np.int64),
        block_scales=b.constant(scales),
        block_zero_points=b.constant(zero_points),
        **layout,
    )
    model = b.build(b.op("DEQUANTIZE", [weights], b.tensor(stored.shape)))
    want = (stored - np.kron(zero_points, np.ones(block))) * np.kron(scales, np.ones(block))
    assert_gives(model, [], [want.astype(np.float32)], relative=0)


@pytest.mark.parametrize("source", TYPES)
def test_cast_to_every_type(source, rng):
    reach = 127 if source in ("int8", "uint8") else 700
    x = numbers(rng, source, (37,), -reach, reach)
    if x.dtype.kind in "fc":
        x = np.concatenate([x, SPECIAL.astype(source), np.array([6e4, -6e4, 0.99, -0.99], source)])
    b = lowlite.Builder()
    tensor = b.input(x.shape, source)
    model = b.build([b.op("CAST", [tensor], b.tensor(x.shape, target)) for target in TYPES])
    assert_matches_litert(model, [x], relative=0)


@pytest.mark.parametrize("narrow", ["bfloat16", "int4", "uint4", "int2"])
def test_cast_through_narrow_types(narrow, rng):
    b, x = lowlite.Builder(), np.concatenate([numbers(rng, "float32", (38,), -20, 20), SPECIAL])
    stored = b.op("CAST", [b.input(x.shape)], b.tensor(x.shape, narrow))
    assert_matches_litert(b.build(b.op("CAST", [stored], b.tensor(x.shape))), [x], relative=0)


@pytest.mark.parametrize(
    ("source", "target", "shape"),
    [("float32", "int32", (3, 4)), ("uint32", "uint8", (3, 4, 4)), ("int16", "int64", (3,))],
)
def test_bitcast(source, target, shape, rng):
    x = numbers(rng, source, (3, 4), -30000, 30000)
    assert_matches_litert(single("BITCAST", [x], target, shape=shape), [x])


@pytest.mark.parametrize(("dtype", "part"), [("complex64", "float32"), ("complex128", "float64")])
@pytest.mark.parametrize("op", ["REAL", "IMAG", "COMPLEX_ABS"])
def test_complex_parts(op, dtype, part):
    x = np.stack(special_pairs(part), -1).view(dtype)[..., 0]
    assert_matches_litert(single(op, [x], part), [x], relative=1e-6)


def test_a_magnitude_whose_square_overflows():
    x = np.array([3e30 + 4e30j], np.complex64)
    assert_gives(single("COMPLEX_ABS", [x], "float32"), [x], [np.float32([5e30])], relative=1e-6)


@pytest.mark.parametrize(("low", "high", "bits"), [(-1, 2.1, 8), (0.5, 3, 4), (-3, -1, 16)])
def test_fake_quant(low, high, bits, rng):
    x = np.concatenate([numbers(rng, "float32", (99,)), SPECIAL])
    model = single("FAKE_QUANT", [x], min=low, max=high, num_bits=bits)
    assert_matches_litert(model, [x], relative=1e-6)


def test_fake_quant_in_a_narrow_range(rng):
    x = numbers(rng, "float32", low=-9, high=9)
    model = single("FAKE_QUANT", [x], min=-7, max=7, num_bits=4, narrow_range=True)
    assert_gives(model, [x], [np.rint(x).clip(-7, 7)])


@pytest.mark.parametrize("dtype", ["float32", "int64", "complex64", BFLOAT16], ids=str)
def test_zeros_like(dtype, rng):
    x = numbers(rng, dtype)
    assert_gives(single("ZEROS_LIKE", [x]), [x], [np.zeros_like(x)], relative=0)


def test_a_quantized_zero_is_the_zero_point():
    x, format = every_value("int8"), {"scale": 0.1, "zero_point": -9}
    model = single("ZEROS_LIKE", [x], formats=[format], output=format)
    assert_gives(model, [x], [np.full_like(x, -9)], steps=0)


def sparse_matrix(b, rng, dtype, block):
    """A 6 x 8 constant that stores about half of its blocks, and its dense value."""
    grid = (6 // block[0], 8 // block[1])
    kept = rng.random(grid) < 0.5
    blocks = numbers(rng, dtype, (*grid, *block), 1, 9) * kept[..., None, None]
    dense = blocks.transpose(0, 2, 1, 3).reshape(6, 8)
    axes = tuple(axis for axis in (0, 1) if block[axis] > 1)
    compressed = Level(
        0, np.cumsum([0, *kept.sum(1)], dtype="i4"), np.nonzero(kept)[1].astype("i4")
    )
    levels = (Level(grid[0]), compressed, *(Level(block[axis]) for axis in axes))

    sparse = b.tensor(dense.shape, dtype)
    sparse.buffer = Buffer(blocks[kept].reshape(-1).view(np.uint8))
    sparse.sparsity = Sparsity(tuple(range(len(levels))), axes, levels)
    return sparse, dense


@pytest.mark.parametrize("block", [(1, 1), (1, 4)])
def test_sparse_weights_need_no_densify(block, rng):
    b = lowlite.Builder()
    weights, dense = sparse_matrix(b, rng, "float32", block)
    model = b.build(b.op("FULLY_CONNECTED", [b.input((3, 8)), weights], b.tensor((3, 6))))
    x = rng.normal(size=(3, 8)).astype(np.float32)
    [want] = assert_matches_litert(model, [x], kernels="builtin")
    np.testing.assert_allclose(want, x @ dense.T, atol=1e-4)


@pytest.mark.parametrize("block", [(1, 1), (1, 4), (2, 2)])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_densify_is_folded(dtype, block, rng):
    b = lowlite.Builder()
    sparse, dense = sparse_matrix(b, rng, dtype, block)
    model = b.build(b.op("DENSIFY", [sparse], b.tensor(dense.shape, dtype)))

    np.testing.assert_array_equal(assert_matches_litert(model, [], relative=0)[0], dense)
    np.testing.assert_array_equal(ir.constant_value(lowlite.lower(model).outputs[0]), dense)
