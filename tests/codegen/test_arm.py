"""What only Arm's kernels do, run under emulation around the edges of each of their tiles."""

import re

import numpy as np
import pytest
from algorithms import algorithms, tiles
from devices import check_together
from layers import assembly, convolution
from machines import random_array

from lowlite import ir
from lowlite.machines.cpus import device_target
from lowlite.machines.description import LONG_DOT, WIDENING_DOT

INT32 = np.dtype("int32")
GEOMETRY = {"strides": (1, 1), "dilations": (1, 1), "groups": 1, "padding": ((0, 0), (0, 0))}


def sums(weights, x, zero_points=(0, 0)):
    """A convolution's exact sums, and its input."""
    options = GEOMETRY | {"dtype": INT32, "zero_points": zero_points}
    return lambda x: ir.convolution(x, ir.constant(weights), **options), x


def symmetric(rng, *shape):
    """Weights as converters write them: never -128."""
    return rng.integers(-127, 128, shape, np.int8)


@pytest.mark.parametrize("cpu", ["cortex-a55", "cortex-a76"])
@pytest.mark.parametrize(("format", "unit"), [("float32", 1), ("int8", 4)])
def test_every_remainder_of_the_steps_that_a_pixel_holds(cpu, format, unit, rng):
    shapes = [(3, 16), (7, 12), (12, 16), (19, 5), (32, 20), (48, 8)]
    check_together(cpu, [convolution(rng, format, (1, 1, 9, n * unit), m) for n, m in shapes])


@pytest.mark.parametrize("cpu", ["cortex-a53", "cortex-a72"])
def test_the_long_dot_is_exact(cpu, rng):
    shapes = [(1, 1, 40), (2, 3, 3), (7, 6, 16), (5, 15, 13), (3, 32, 37)]
    layers = [
        sums(symmetric(rng, m, 1, 1, n), random_array(rng, "int8", (1, 1, pixels, n)), (-5, 0))
        for pixels, n, m in shapes
    ]
    layers.append(
        sums(symmetric(rng, 8, 2, 3, 3), random_array(rng, "uint8", (2, 4, 7, 3)), (9, 0))
    )
    # The largest sums that 16 bits must hold, with and without a zero point for the weights.
    extreme = np.repeat(np.int8([-127, 127] * 16), 8).reshape(32, 1, 1, 8)
    lowest = np.full((1, 1, 3, 8), -128, np.int8)
    layers += [sums(extreme, lowest), sums(extreme.view(np.uint8) ^ 128, lowest, (0, 100))]
    layers.append(sums(np.resize(np.int8([-128, -128, -127, -127]), (8, 1, 1, 8)), lowest))
    assert all({tile.dot for tile in tiles("neon", *layer)} == {LONG_DOT} for layer in layers)

    too_large = sums(np.resize(np.int8([-128, 1]), (16, 1, 1, 8)), lowest)
    assert [tile.dot for tile in tiles("neon", *too_large)] == [WIDENING_DOT]
    check_together(cpu, [*layers, too_large])


def test_winograd_on_words_beats_the_long_dot(rng):
    layer = sums(symmetric(rng, 20, 3, 3, 27), random_array(rng, "int8", (1, 13, 16, 27)), (3, 0))
    assert algorithms("neon", *layer) & {"winograd 2", "winograd 4"}
    check_together("cortex-a72", [layer])


@pytest.mark.parametrize("cpu", ["cortex-a55", "cortex-a76"])
@pytest.mark.parametrize(
    ("format", "by"), [("float32", "rows"), ("uint8", "rows"), ("int8", "pixels")]
)
def test_depthwise_tiles_that_keep_an_order(cpu, format, by, rng):
    def layer(width, channels, window=(3, 3), **geometry):
        shape = (1, 3, width, channels)
        return convolution(rng, format, shape, channels, window, channels, 1, **geometry)

    layers = [layer(11, 31), layer(6, 16, strides=(2, 2)), layer(5, 32, (2, 3), dilations=(1, 2))]
    assert {tile.by for x in layers for tile in tiles("neon-dot", *x)} == {by}
    check_together(cpu, layers)


def test_narrowing_by_truncation_only_where_the_weights_allow_it(rng):
    """The sums reach 16 * 128 * 127. Past 2^15 steps, their low halves have the wrong sign."""
    weights = np.concatenate([np.full((4, 16), 127, np.int8), symmetric(rng, 12, 16)])
    x = random_array(rng, "int8", (40, 16))
    x[0], x[1], x[2:20] = -128, 127, x[2:20] // 64

    def layer(scale, zero_point, dtype):
        def function(x):
            total = ir.contract(x, ir.constant(weights), dtype=INT32)
            return ir.requantize(total, scale, zero_point, dtype)

        return function, x

    target, within, beyond = device_target("cortex-a76"), 1 / 8, 1 / 7  # an eighth makes ties
    assert "fcvtns" not in assembly(*layer(within, 4, "int8"), target)
    assert "fcvtns" in assembly(*layer(beyond, 4, "int8"), target)
    outputs = [(4, "int8"), (-7, "int8"), (255, "uint8"), (0, "int16"), (300, "int16")]
    check_together("cortex-a76", [layer(s, *y) for s in (within, beyond) for y in outputs])


def test_a_clamp_keeps_nan():
    x = np.float32([np.nan, -np.inf, np.inf, -0.0, 0.5, -3, 7, 6] * 3)
    bounds = [(-1, 6), (0, None), (np.nan, 1)]
    layers = [(lambda x, b=b: 1 / ir.clamp(x, *b), x) for b in bounds]  # 1 / x shows a zero's sign
    check_together("cortex-a76", layers)


@pytest.mark.parametrize("cpu", ["cortex-a53", "cortex-a72"])
def test_the_long_dot_takes_three_instructions_and_does_not_spill(cpu, rng):
    layer = sums(symmetric(rng, 192, 1, 1, 96), random_array(rng, "int8", (1, 14, 14, 96)))
    text = assembly(*layer, device_target(cpu))
    (body,) = [
        x for x in re.findall(r"\.LBB\w+:\n((?:\t.*\n)*?)\t(?:b\.|cbn?z)", text) if "smull" in x
    ]
    counts = [len(re.findall(rf"\t{name}2?\t", body)) for name in ("smull", "smlal", "sadalp")]
    assert counts == [counts[0]] * 3
    assert not re.search(r"\[sp|\[x29, #-|\tdup|\text", body)
