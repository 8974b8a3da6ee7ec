"""The kernels for suppression and sorting, on other CPUs and with open sizes."""

import numpy as np
import pytest
from devices import run_program
from machines import Native, assert_same, traced
from support import invoke, litert

import lowlite
from lowlite import ir


def soft_suppression(count):
    b = lowlite.Builder()
    boxes = b.input((count, 4), shape_signature=(-1, 4))
    operands = [boxes, b.input((count,), shape_signature=(-1,)), 40, 0.6, 0.1, 0.5]
    outputs = [b.tensor((40,), "int32"), b.tensor((40,)), b.tensor((), "int32")]
    return b.build(b.op("NON_MAX_SUPPRESSION_V5", operands, outputs))


def candidates(rng, count):
    corners = rng.random((count, 2))
    return [np.float32(np.c_[corners, corners + 0.2]), np.float32(rng.integers(0, 8, count) / 8)]


@pytest.mark.parametrize("cpu", ["cortex-a53", "hexagonv66"])
def test_on_a_device(cpu, rng):
    suppress, arrays = lowlite.lower(soft_suppression(150)), candidates(rng, 150)

    def function(boxes, scores):
        orders = ir.argsort(scores), ir.argsort(ir.transpose(ir.reshape(boxes, (20, 30)), (1, 0)))
        return [*ir.inline(suppress, [boxes, scores]), *orders]

    program = traced(function, *arrays)
    assert {"suppress", "sort_indices"} <= {kernel.kind for kernel in Native(program).kernels}
    assert_same(run_program(program, cpu, arrays), ir.evaluate(program, arrays), 1e-6)


@pytest.mark.parametrize("guard", ["start", "end"])
def test_any_number_of_boxes(guard, rng, monkeypatch):
    monkeypatch.setenv("LOWLITE_GUARD", guard)
    interpreter = lowlite.Interpreter(model_content=soft_suppression(50).to_bytes())
    for count in (50, 90, 7, 64, 33, 1):
        arrays = candidates(rng, count)
        for index, array in zip(interpreter.get_input_details(), arrays, strict=True):
            interpreter.resize_tensor_input(index["index"], array.shape)
        interpreter.allocate_tensors()
        *want, total = litert(soft_suppression(count), arrays)
        for table in want:
            table[total:] = 0  # LiteRT need not write these
        assert_same(invoke(interpreter, arrays), [*want, total], 1e-6)
