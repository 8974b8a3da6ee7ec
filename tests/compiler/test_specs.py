"""Which kernels share their code, and that they are found before anything is emitted."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from layers import convolution
from machines import assert_native_evaluates, random_array, traced

import lowlite
from lowlite import ir
from lowlite.codegen import kernel_objects
from lowlite.codegen.rendering import symbol_of
from lowlite.compiler.schedule.fills import FillSpec
from lowlite.compiler.schedule.planner import schedule_program
from lowlite.compiler.schedule.printer import format_schedule
from lowlite.compiler.schedule.steps import calls_in
from lowlite.machines.instruction_sets import MACHINES

DIGITS = Path(__file__).parents[2] / "examples" / "digits.tflite"


def specs(function, *arrays):
    schedule = schedule_program(traced(function, *arrays), MACHINES["avx2"])
    return [call.spec for call in calls_in(schedule.steps)]


@pytest.mark.parametrize("groups", [1, 32])
def test_layers_that_differ_in_weights_and_scales_share_their_code(groups, rng):
    one, other = (convolution(rng, "int8", (1, 6, 6, 32), 32, (3, 3), groups) for _ in range(2))
    assert specs(*one) == specs(*other)


@pytest.mark.parametrize("rounding", ["even", "twice"])
def test_zero_points_and_bounds_are_data(rounding, rng):
    def narrowed(x):
        return [ir.requantize(x, 0.01, n, "int8", (n - 50, n + 90), rounding) for n in (-9, 1, 30)]

    x = rng.integers(-20_000, 20_000, 77, np.int32)
    assert len(set(specs(narrowed, x))) == 1
    assert_native_evaluates(narrowed, x)


def test_tables_scalars_and_offsets_are_data(rng):
    x, tables = random_array(rng, "int8", (4, 100)), random_array(rng, "int8", (4, 256))

    def rows(x):
        looked_up = (ir.lookup(ir.slice_axis(x, 0, i, 1), tables[i]) for i in range(4))
        return [ir.convert(row, "float32") * (0.1 + i) for i, row in enumerate(looked_up)]

    assert len(set(specs(rows, x))) == 1
    assert_native_evaluates(rows, x, instruction_set="avx2")


@pytest.mark.parametrize("dtype", ["bool", "int8", "int16", "float32", "int64"])
@pytest.mark.parametrize("channels", [1, 3, 16, 67])
def test_borders_are_data(dtype, channels, rng):
    def padded(x):
        paddings = [[(0, 0), (1, 2), (3, 1), (0, 0)], [(1, 0), (0, 0), (0, 0), (0, 5)]]
        return [ir.pad(x, padding, 1) for padding in paddings]

    x = random_array(rng, dtype, (2, 5, 7, channels))
    assert sum(isinstance(spec, FillSpec) for spec in specs(padded, x)) == 2
    assert_native_evaluates(padded, x)


def test_a_spec_keeps_its_name_through_a_pickle(rng):
    for spec in specs(*convolution(rng, "uint8", (1, 6, 6, 8), 24, (3, 3), padding=1)):
        copy = pickle.loads(pickle.dumps(spec))
        assert (copy, symbol_of(copy)) == (spec, symbol_of(spec))


def test_a_retrained_model_compiles_no_kernel(cache, monkeypatch):
    lowlite.compile(DIGITS)
    weights = (model := lowlite.load(DIGITS)).graphs[0].operators[1].inputs[1]
    weights.data = weights.data[::-1]
    model.save("retrained.tflite")
    monkeypatch.setattr(
        kernel_objects, "kernel_object", lambda job: pytest.fail(f"it compiles {job}")
    )
    assert lowlite.compile("retrained.tflite")(np.zeros((1, 8, 8, 1), np.int8)).shape == (1, 10)


def test_a_schedule_prints_as_a_tree_of_loops(rng):
    layer, x = convolution(rng, "float32", (1, 64, 64, 16), 16)
    text = format_schedule(schedule_program(traced(layer, x), MACHINES["avx2"], threads=2))
    assert "output0: float32[1, 64, 64, 16] = kernel0(input0, " in text
    assert "shared among threads:" in text
