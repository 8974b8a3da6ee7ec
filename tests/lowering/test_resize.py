import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layer_formats import unary
from support import assert_matches_litert

import lowlite

GRIDS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
SHAPE = (2, 7, 10, 3)


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("size", [(23, 20), (3, 14), (1, 4)])
@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int16"])
def test_bilinear(dtype, size, grid, rng):
    model = unary(rng, "RESIZE_BILINEAR", dtype, SHAPE, size, **grid)
    assert_matches_litert(model, exact=True)


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_default_bilinear_is_xnnpacks(dtype, grid, rng):
    model = unary(rng, "RESIZE_BILINEAR", dtype, SHAPE, (61, 47), **grid)
    model.graphs[0].outputs[0].shape = (2, 61, 47, 3)
    assert_matches_litert(model, kernels="default", steps=0)


@settings(max_examples=20)
@given(st.integers(1, 40), st.integers(1, 90), st.booleans(), st.booleans())
def test_nearest(before, after, corners, centres):
    grid = {"align_corners": corners, "half_pixel_centers": centres}
    operands = "RESIZE_NEAREST_NEIGHBOR", "int8", (1, before, 3, 4), (after, 5)
    assert_matches_litert(unary(np.random.default_rng(0), *operands, **grid), steps=0)


def test_run_time_size(rng):
    b = lowlite.Builder()
    operands = [b.input(SHAPE, "int8", scale=0.1), b.input([2], "int32")]
    model = b.build(b.op("RESIZE_BILINEAR", operands, b.tensor((), "int8", scale=0.1)))
    assert_matches_litert(model, [rng.integers(-128, 128, SHAPE, "int8"), np.int32([19, 33])])


@pytest.mark.parametrize("size", [(0, 4), (4, -1), (2**30, 4), (4, 4, 4)])
def test_sizes_that_are_refused(size, rng):
    with pytest.raises(lowlite.Error, match=r"RESIZE_BILINEAR.*size"):
        lowlite.lower(unary(rng, "RESIZE_BILINEAR", "float32", SHAPE, size))


@pytest.mark.parametrize("op", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
def test_a_lone_pixel(op, dtype, grid, rng):
    assert_matches_litert(unary(rng, op, dtype, (2, 1, 1, 40), (5, 7), **grid), exact=True)
