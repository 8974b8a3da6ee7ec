"""Pixels and channels that nothing reads are not computed, and the results stay the same."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layers import convolution
from machines import assert_native_evaluates, assert_same, random_array, traced

from lowlite import ir
from lowlite.compiler.passes.simplify import simplify
from lowlite.compiler.passes.subsampling import skip_unread_pixels

STRIDES = st.tuples(st.integers(1, 4), st.integers(1, 4))


def layer(rng, format, window=(1, 1), **geometry):
    return convolution(rng, format, (1, 1, 1, 4), 4, window, **geometry)[0]


def residual_block(rng, format, first_strides, second_strides):
    """With two pointwise readers, as at the end of a ResNet's stage."""
    wide, narrow = layer(rng, format, (3, 3), padding=1), layer(rng, format)
    readers = [layer(rng, format, strides=strides) for strides in (first_strides, second_strides)]

    def network(x):
        joined = ir.maximum(narrow(wide(x)), x)
        return [read(joined) for read in readers]

    return network


def sizes_of_convolutions(program):
    return [node.result.shape[1:3] for node in program.nodes if node.primitive == "convolution"]


@pytest.mark.parametrize(
    ("first", "second", "computed"),
    [((2, 2), (2, 2), (4, 5)), ((2, 4), (4, 6), (4, 5)), ((2, 2), (3, 2), (7, 5))],
)
def test_a_block_takes_the_stride_that_its_readers_share(first, second, computed, rng):
    network = residual_block(rng, "int8", first, second)
    x = random_array(rng, "int8", (2, 7, 10, 4))
    thinned = skip_unread_pixels(simplify(traced(network, x)))
    assert sizes_of_convolutions(thinned)[:2] == [computed, computed]
    assert_native_evaluates(network, x)


@settings(max_examples=60)
@given(
    STRIDES,
    STRIDES,
    st.tuples(st.integers(1, 9), st.integers(1, 9)),
    st.lists(st.sampled_from(["rows", "columns", "window", "pointwise", "output"]), max_size=3),
)
def test_any_chain_keeps_its_results(first, second, size, steps):
    rng = np.random.default_rng(0)
    block, x = residual_block(rng, "float32", first, second), random_array(rng, "f4", (1, *size, 4))

    def network(x):
        outputs = []
        for step in steps:
            if step == "rows":
                x = x * random_array(rng, "f4", (x.shape[1], 1, 1))
            elif step == "columns":
                x = x + ir.slice_axis(x, 1, 0, 1)
            elif step == "window":
                x = layer(rng, "float32", (2, 3), padding=1, strides=second)(x)
            elif step == "pointwise":
                x = layer(rng, "float32", strides=first)(x)
            else:
                outputs.append(x)
        return [*outputs, *block(x)]

    program = simplify(traced(network, x))
    thinned = skip_unread_pixels(program)
    ir.verify(thinned)
    assert_same(ir.evaluate(thinned, [x]), ir.evaluate(program, [x]), relative=1e-6)


@pytest.mark.parametrize("instruction_set", ["avx2", "avx512-vnni"])
def test_dead_channels_leave_the_layers_before_them(instruction_set, rng):
    expand, x = convolution(rng, "int8", (1, 5, 5, 8), 96)
    depthwise, _ = convolution(rng, "int8", (1, 5, 5, 96), 96, (3, 3), groups=96, padding=1)
    weights = random_array(rng, "int8", (7, 1, 1, 96))
    weights[..., rng.permutation(96)[:70]] = 0
    geometry = {"strides": (1, 1), "dilations": (1, 1), "padding": ((0, 0), (0, 0))}

    def network(x):
        y, dtype = depthwise(expand(x)), np.dtype("int32")
        return ir.convolution(y, ir.constant(weights), dtype=dtype, zero_points=(3, 0), **geometry)

    native = assert_native_evaluates(network, x, instruction_set=instruction_set)
    assert sum(kernel.multiply_adds for kernel in native.kernels) == 25 * 32 * (8 + 9 + 7)
