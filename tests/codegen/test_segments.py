"""Byte products that are summed in 16 bits never saturate, whatever the inputs."""

import numpy as np
import pytest
from algorithms import tiles
from hypothesis import given, settings
from hypothesis import strategies as st
from machines import assert_native_evaluates, random_array

from lowlite import ir
from lowlite.compiler.select import kernels, segments

both_widths = pytest.mark.parametrize("isa", ["avx2", "avx512"])


@pytest.fixture(autouse=True, scope="module")
def small_layers_count():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(segments, "LEAST_WORK", 0)
        yield


def convolution(weights, zero_points=(-7, 0), padding=0, **geometry):
    geometry = {"strides": (1, 1), "dilations": (1, 1), "groups": 1} | geometry
    geometry |= {"padding": ((padding, padding),) * 2, "zero_points": zero_points}
    return lambda x: ir.convolution(x, ir.constant(weights), dtype=np.dtype("int32"), **geometry)


def is_segmented(isa, layer, x):
    (tile,) = tiles(isa, layer, x)
    return isinstance(tile, segments.SegmentedTile)


def worst_inputs(weights, dtype):
    """Two pixels for each output, which give each of its partial sums its largest size."""
    limits, signs = np.iinfo(dtype), weights[None, None, :, 0, 0]
    is_high = np.concatenate([signs > 0, signs < 0], axis=1)
    return np.where(is_high, limits.max, limits.min).astype(dtype)


def mostly_small(rng, shape, largest):
    weights = rng.integers(-9, 10, shape)
    outliers = rng.integers(0, weights.size, weights.size // 1000 + 1)
    weights.flat[outliers] = rng.choice([-largest - 1, largest], len(outliers))
    return weights


@both_widths
@pytest.mark.parametrize(("outputs", "depth"), [(7, 64), (16, 61), (17, 66), (40, 131), (67, 127)])
def test_around_tile_edges(isa, outputs, depth, rng, monkeypatch):
    monkeypatch.setattr(kernels, "choose_pixels_in_lanes", lambda *_: 1)
    weights = mostly_small(rng, (outputs, 1, 1, depth), 127).astype(np.int8)
    layer, x = convolution(weights), worst_inputs(weights, "int8")
    assert is_segmented(isa, layer, x)
    assert_native_evaluates(layer, x, instruction_set=isa)


@pytest.mark.parametrize("zero_point", [0, 128, 255])
def test_sums_at_the_limit_and_weights_of_nine_bits(zero_point):
    """Each row has one stretch of a lane that adds up to about the limit, or far past it."""
    stretches = [[64, 64], [64, 65], [127, 1], [127, 2], [128], [129], [255, 255], [253, 253]]
    stretches += [[127, 0, 0, 0, 1], [127, 0, 0, 0, 2], [127, 127], [8, 8, 0, 0] * 9]
    stretches += [[127, 1, 0, 0, -127, -1, 0, 0, n] for n in (1, 2, -1, -2)]
    weights = np.zeros((2, 16, 1, 1, 640), int)
    for i, stretch in enumerate(stretches):
        weights[:, i, 0, 0, 36 * i : 36 * i + len(stretch)] = [stretch, np.negative(stretch)]
    stored = (weights.reshape(32, 1, 1, -1) + zero_point).clip(0, 255).astype(np.uint8)
    layer = convolution(stored, (3, zero_point))
    x = worst_inputs(stored.astype(int) - zero_point, "uint8")
    assert is_segmented("avx2", layer, x)
    assert_native_evaluates(layer, x, instruction_set="avx2")


@both_widths
@settings(max_examples=6)
@given(seed=st.integers(0, 1000))
def test_any_geometry(isa, seed):
    rng = np.random.default_rng(seed)
    window, strides, dilations = (tuple(rng.integers(1, n, 2).tolist()) for n in (4, 3, 3))
    groups, depth = rng.integers((1, 40), (3, 50)).tolist()
    weights = mostly_small(rng, (groups * 33, window[0], 2, depth), 127).astype(np.int8)
    layer = convolution(weights, padding=1, strides=strides, dilations=dilations, groups=groups)
    x = random_array(rng, "int8", (2, 7, 9, groups * depth)) | 120
    assert is_segmented(isa, layer, x)
    assert_native_evaluates(layer, x, instruction_set=isa)


def test_only_small_weights_take_it_and_only_without_vnni(rng):
    small, large = (rng.normal(0, n, (32, 1, 1, 128)).clip(-127, 127) for n in (10, 32))
    small, large = (convolution(weights.astype(np.int8)) for weights in (small, large))
    x = np.zeros((1, 6, 6, 128), np.int8)
    assert is_segmented("avx2", small, x)
    assert not is_segmented("avx2", large, x)
    assert not is_segmented("avx-vnni", small, x)


@both_widths
@pytest.mark.parametrize("depth", [31, 32, 36, 72, 1056])
def test_four_bit_weights_at_their_extremes(isa, depth, rng):
    weights = rng.integers(-8, 8, (35, depth), np.int8)
    weights[:2] = [[-8], [7]]
    x = worst_inputs(weights[:, None, None], "int8").reshape(-1, depth)

    def layer(x):
        return ir.contract(x, ir.narrow_constant(weights, 4), dtype=np.dtype("int32"))

    assert [tile.dot.depth for tile in tiles(isa, layer, x)] == [4]
    assert_native_evaluates(layer, x, instruction_set=isa)
