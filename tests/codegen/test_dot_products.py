"""A few rows times run-time weights: a block of dot products shares one loop."""

import numpy as np
import pytest
from machines import assert_native_evaluates, random_array

from lowlite import ir
from lowlite.compiler.schedule.steps import calls_in


def is_jammed(native):
    nests = [nest for call in calls_in(native.schedule().steps) for nest in call.spec.nests]
    return any("dot products" in nest.body for nest in nests)


@pytest.mark.parametrize("isa", ["avx2", "avx512-vnni", "portable"])
@pytest.mark.parametrize(
    ("rows", "outputs", "depth"), [(1, 4, 64), (3, 7, 65), (4, 9, 78), (5, 12, 68), (7, 33, 127)]
)
def test_around_the_edges_of_a_block(isa, rows, outputs, depth, rng):
    x, y, bias = (
        random_array(rng, "float32", shape)
        for shape in [(2, rows, depth), (2, outputs, depth), (rows, outputs)]
    )

    def layer(x, y, bias):
        return ir.contract(x, y, dtype=x.dtype) + bias

    native = assert_native_evaluates(layer, x, y, bias, instruction_set=isa, relative=1e-6)
    assert is_jammed(native)


@pytest.mark.parametrize("depth", [64, 67])
def test_integers_with_zero_points(depth, rng):
    x, y = (random_array(rng, "int8", (rows, depth)) for rows in (3, 10))

    def layer(x, y):
        return ir.contract(x, y, dtype=np.dtype("int32"), zero_points=(3, -5))

    assert is_jammed(assert_native_evaluates(layer, x, y))


def test_an_infinity_stays_in_its_own_row_and_column(rng):
    x, y = (random_array(rng, "float32", (rows, 64)) for rows in (3, 6))
    x[1, 5], y[4, 60] = np.inf, np.nan
    assert_native_evaluates(lambda x, y: ir.contract(x, y, dtype=x.dtype), x, y, relative=1e-6)
