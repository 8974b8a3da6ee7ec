"""Copies that the compiler merges, narrows or leaves out give what the plain program gives."""

import numpy as np
import pytest
from machines import Native, assert_native_evaluates, random_array
from support import assert_matches_litert

import lowlite
from lowlite import Builder, ir

INSTRUCTION_SETS = ["portable", "avx2", "avx512"]


def stores(compiled):
    return [(x.kind, x.stores[0].value.dtype.name) for x in compiled.kernels]


def upsampling_block(rng, channels, mode, scale):
    """As converters write a resize and a mirror pad between 8-bit layers: in floats."""
    b, padding = Builder(), np.int32([[0, 0], [1, 2], [2, 1], [0, 0]])
    x = b.input((1, 5, 6, channels), "int8", scale=0.1, zero_point=3)
    y = b.op("DEQUANTIZE", [x], b.tensor(x.shape))
    y = b.op("RESIZE_NEAREST_NEIGHBOR", [y, b.constant([10, 9])], b.tensor((1, 10, 9, channels)))
    y = b.op("MIRROR_PAD", [y, b.constant(padding)], b.tensor((1, 13, 12, channels)), mode=mode)
    y = b.op("QUANTIZE", [y], b.tensor(y.shape, "int8", scale=scale, zero_point=3))
    weights = b.constant(rng.integers(-127, 128, (8, 3, 3, channels), np.int8), scale=0.002)
    bias = b.constant(np.zeros(8, np.int32), scale=0.002 * scale)
    result = b.tensor((1, 11, 10, 8), "int8", scale=0.2 * channels**0.5)
    return b.build(b.op("CONV_2D", [y, weights, bias], result, padding="VALID"))


@pytest.mark.parametrize("scale", [0.1, 0.13])
@pytest.mark.parametrize(("channels", "mode"), [(3, "REFLECT"), (16, "SYMMETRIC"), (17, "REFLECT")])
def test_a_resize_and_a_mirror_pad_are_one_narrow_copy(channels, mode, scale, rng):
    model = upsampling_block(rng, channels, mode, scale)
    assert_matches_litert(model)
    kinds = stores(Native(lowlite.lower(model)))
    assert [kind for kind, _ in kinds].count("gather") == 1
    assert "float32" not in [dtype for _, dtype in kinds]


@pytest.mark.parametrize("axes", [(0, 0), (0, 1), (1, 0), (0, 2), (2, 1), (3, 3), (1, 3)])
def test_known_indices_compose_with_their_clamps(axes, rng):
    def function(x):
        for axis in axes:
            x = ir.gather(x, np.int32([2, -4, 0, 9, 1, 2, 3]), axis=axis)
        return x

    assert_native_evaluates(function, random_array(rng, "int16", (4, 5, 3, 9)))


def test_a_gather_that_moves_nothing_is_dropped(rng):
    def function(x):
        return -ir.gather(ir.gather(x, np.int32([2, 1, 0])), np.int32([2, 1, 0]))

    compiled = assert_native_evaluates(function, random_array(rng, "float32", (3, 9)))
    assert stores(compiled) == [("elementwise", "float32")]


@pytest.mark.parametrize("instruction_set", INSTRUCTION_SETS)
@pytest.mark.parametrize("count", [2, 7, 8, 21, 33])
def test_a_gather_with_an_index_in_each_lane(count, instruction_set, rng):
    x, index = random_array(rng, "int16", (3, 70_000)), rng.integers(-9, 70_009, count, np.int32)
    assert_native_evaluates(
        lambda x, i: ir.gather(x, i, axis=1), x, index, instruction_set=instruction_set
    )


def test_each_reader_dequantizes_for_itself(rng):
    def function(x):
        real = (ir.convert(x, np.float32) - 3) * 0.3
        return ir.requantize(real - ir.reduce(real, "maximum", [0]), 2, 100, np.int8)

    compiled = assert_native_evaluates(function, random_array(rng, "int8", (300, 33)))
    assert compiled.schedule().scratch_bytes < 1000


@pytest.mark.parametrize("instruction_set", INSTRUCTION_SETS)
@pytest.mark.parametrize(("zero_point", "limits"), [(0, None), (-7, None), (100, (100, 120))])
def test_a_fused_quantization_keeps_its_rounding(zero_point, limits, instruction_set):
    def function(x):
        steps = ir.requantize(x, 0.5, zero_point, np.int8, limits)
        return ir.bitcast(ir.convert(steps, np.float32), np.int32)

    x = np.float32([*range(-300, 300), -0.3, np.nan, np.inf, -np.inf, 3e38, -3e38])
    assert_native_evaluates(function, x, instruction_set=instruction_set)


@pytest.mark.parametrize("scale", [1, 2**15, 2**23, 2**25, 1e30])
def test_bytes_that_are_scaled_past_the_range_of_a_conversion_saturate(scale, rng):
    def function(x, y):
        total = ir.convert(x, np.float32) * scale + ir.convert(y, np.float32)
        return ir.requantize(total, 1, 5, np.int8)

    for instruction_set in ("portable", "avx2"):
        arrays = random_array(rng, "int8", (2, 99))
        assert_native_evaluates(function, *arrays, instruction_set=instruction_set)


@pytest.mark.parametrize("name", ["MAX_POOL_2D", "AVERAGE_POOL_2D"])
@pytest.mark.parametrize(("dtype", "channels"), [("float32", 9), ("int8", 33)])
@pytest.mark.parametrize(
    ("padding", "stride", "size"), [("SAME", 1, (13, 12)), ("VALID", 2, (3, 3))]
)
def test_large_pools_go_an_axis_at_a_time(name, dtype, channels, padding, stride, size):
    b, quantization = Builder(), {"scale": 0.1, "zero_point": -5} if dtype == "int8" else {}
    x, y = (
        make((1, *n, channels), dtype, **quantization)
        for make, n in ((b.input, (13, 12)), (b.tensor, size))
    )
    options = {"filter_height": 9, "filter_width": 7, "stride_h": stride, "stride_w": stride}
    model = b.build(b.op(name, [x], y, padding=padding, **options))
    assert_matches_litert(model)
    assert [kind for kind, _ in stores(Native(lowlite.lower(model)))].count("reduce") == 2


@pytest.mark.parametrize("instruction_set", INSTRUCTION_SETS)
@pytest.mark.parametrize("dtype", ["int8", "int16", "float32", "float64"])
def test_transposes_around_the_edges_of_a_block(dtype, instruction_set, rng):
    arrays = [random_array(rng, dtype, shape) for shape in [(4, 5), (9, 4), (17, 19)]]
    assert_native_evaluates(
        lambda *xs: [ir.transpose(x, (1, 0)) for x in xs], *arrays, instruction_set=instruction_set
    )


def test_whole_rows_are_written_straight_into_a_transpose(rng):
    def function(x):
        y = ir.scan(x, combiner="add", axis=1)
        return ir.transpose(ir.reshape(y, (1, 3, 5, 17)), (0, 2, 1, 3)), ir.reduce(y, "maximum")

    compiled = assert_native_evaluates(function, random_array(rng, "int32", (3, 5, 17)))
    assert "copy" not in [kind for kind, _ in stores(compiled)]


def test_bitcasts_cancel_through_a_reshape(rng):
    def function(x):
        return ir.bitcast(ir.reshape(ir.bitcast(-x, np.int64), (5, 3)), np.int32) + 1

    compiled = assert_native_evaluates(function, random_array(rng, "int32", (3, 5, 2)))
    assert len(compiled.kernels) == 1
