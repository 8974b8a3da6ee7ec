"""A batch is split only where its images never meet, and the results stay the same."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layers import convolution
from machines import assert_native_evaluates, assert_same, traced

from lowlite import ir
from lowlite.codegen.isa import INSTRUCTION_SETS
from lowlite.compiler.passes.batches import split_batch

# Every axis has the same length, so no mistake about one is caught by its size.
SHAPE, FLOAT = (4, 4, 4, 4), np.dtype("float32")
TINY_CACHE = replace(INSTRUCTION_SETS["avx2"].machine, cache_bytes=32)
RAMP = np.arange(1, 5, dtype=FLOAT)


def along(axis):
    return RAMP.reshape(-1, *[1] * (3 - axis))


def pooled(x, axis):
    window, padding = ir.with_entry([1] * 4, axis, 2), ir.with_entry([(0, 0)] * 4, axis, (0, 1))
    steps = {"strides": (1,) * 4, "dilations": (1,) * 4}
    return ir.reduce_window(x, combiner="add", window=window, padding=padding, **steps)


def shifted(x, axis):
    return ir.slice_axis(ir.pad(x, ir.with_entry([(0, 0)] * 4, axis, (2, 0))), axis, 0, 4)


# Each mixes images, or tells them apart, exactly when its axis is 0.
STEPS = [
    lambda x, axis: x * along(axis),
    lambda x, axis: ir.convert(ir.requantize(x, along(axis), 0, "int16"), FLOAT),
    lambda x, axis: x - ir.expand_dims(ir.reduce(x, "maximum", [axis]), axis),
    lambda x, axis: ir.move_axis(x, axis, 1 + axis % 3),
    lambda x, axis: ir.reverse(x, [axis]),
    lambda x, axis: ir.gather(x, np.int32([3, 3, 0, 1]), axis=axis),
    lambda x, axis: ir.slice_axis(ir.concatenate([x, -x], axis), axis, 2, 4),
    lambda x, axis: ir.broadcast(ir.slice_axis(x, axis, 1, 1), SHAPE),
    lambda x, axis: ir.reshape(ir.reverse(ir.reshape(x, (4**axis, -1)), [1]), SHAPE),
    lambda x, axis: ir.contract(x, x if axis else ir.reduce(x, "add", [1]), dtype=FLOAT),
    pooled,
    shifted,
]


@settings(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 3)), max_size=2))
def test_any_program_keeps_its_results(steps):
    layer, image = convolution(np.random.default_rng(0), "float32", SHAPE, 4)

    def network(x):
        for step, axis in steps:
            x = step(x, axis)
        return layer(x), x

    program = traced(network, image)
    split = split_batch(program, TINY_CACHE)
    ir.verify(split)
    assert_same(ir.evaluate(split, [image]), ir.evaluate(program, [image]), relative=1e-6)
    if any(axis == 0 for _, axis in steps):
        assert split is program
    elif "contract" not in [node.primitive for node in program.nodes]:
        assert [node.primitive for node in split.nodes].count("loop") == 1


@pytest.mark.parametrize(("format", "images"), [("float32", 6), ("int8", 23)])
def test_a_large_batch_runs_natively_in_parts(format, images, rng):
    layer, x = convolution(rng, format, (images, 100, 90, 24), 5)
    native = assert_native_evaluates(layer, x, relative=2e-5)
    assert "update_slice" in [kernel.kind for kernel in native.kernels]
