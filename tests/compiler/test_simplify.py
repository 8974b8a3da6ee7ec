"""Algebra that saves work keeps the results."""

import numpy as np
import pytest
from machines import assert_native_evaluates, random_array

from lowlite import ir


@pytest.mark.parametrize("order", [(0, 1), (1, 0), (1, 1, 0)])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_channels_that_repeat_one_pixel_are_convolved_once(order, dtype, rng):
    pixel, image = (random_array(rng, dtype, shape) for shape in [(2, 1, 1, 24), (2, 5, 6, 8)])
    weights = ir.constant(random_array(rng, dtype, (16, 1, 1, 16 + 8 * len(order))))
    options = {"strides": (1, 1), "dilations": (1, 1), "padding": ((0, 0), (0, 0))}

    def function(pixel, image):
        spread = ir.broadcast(pixel, (2, 5, 6, 24))
        formats = {"dtype": pixel.dtype}
        if dtype == "int8":
            spread = ir.requantize(ir.convert(spread, np.int32) - 3, 0.7, -5, dtype)
            formats = {"dtype": np.dtype(np.int32), "zero_points": (-5, 0)}
        joined = ir.concatenate([(spread, image)[i] for i in order], 3)
        return ir.convolution(joined, weights, **options, **formats)

    compiled = assert_native_evaluates(function, pixel, image, relative=1e-5)
    work = sum(kernel.multiply_adds for kernel in compiled.kernels)
    assert work == 2 * 16 * (24 + 30 * 8 * (len(order) - 1))
