"""The padder against the evaluator of symbolic programs, with rubbish in all the padding."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from symbolic_programs import GROWTH, LIMITS, random_program, run_padded

from lowlite import ir
from lowlite.compiler.sizes.padder import pad_to_capacity
from lowlite.errors import ExecutionError
from lowlite.ir import evaluator

N = ir.symbol("n", 0, 9)
M = ir.symbol("m", 0, 9)


@pytest.fixture(autouse=True, scope="module")
def _markers_spoil_the_padding():
    def spoiled(x, length, axis):
        x = x.copy()
        np.moveaxis(x, axis, 0)[int(length) :] = np.nan if x.dtype.kind == "f" else 77
        return x

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(evaluator.RULES, "live_prefix", spoiled)
        yield


def padded_results(program, inputs, capacity=GROWTH):
    padded = pad_to_capacity(program, lambda size: capacity)
    ir.verify(padded.program)
    assert all(y.type.is_static for node in padded.program.nodes for y in node.results)
    return run_padded(program, padded, inputs, lambda arrays: ir.evaluate(padded.program, arrays))


@settings(max_examples=250, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**32), sizes=st.tuples(*(st.integers(1, n) for n in LIMITS)))
def test_random_programs(seed, sizes):
    program, inputs = random_program(seed, sizes)
    for got, want in zip(
        padded_results(program, inputs), ir.evaluate(program, inputs), strict=True
    ):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)


def vectors(function, *sizes):
    return ir.trace(function, [ir.Type(np.dtype(np.float32), (size,)) for size in sizes])


@pytest.mark.parametrize(
    ("program", "sizes", "problem"),
    [
        (vectors(lambda x, y: x + y, N, M), (3, 1), "shapes do not fit"),
        (vectors(lambda x, y: x + y, N, 4), (3, 4), "shapes do not fit"),
        (vectors(lambda x: ir.reshape(x, (-1, 2)), N), (5,), "shapes do not fit"),
        (vectors(lambda x: ir.slice_axis(x, 0, 2, 3), N), (4,), "a slice leaves"),
        (vectors(lambda x: ir.slice_axis(x, 0, 0, N - 3), N), (2,), "a size is negative"),
        (vectors(lambda x: ir.gather(x, [0]), N), (0,), "an empty axis"),
    ],
)
def test_what_lowering_assumed_is_checked(program, sizes, problem):
    with pytest.raises(ExecutionError, match=problem):
        padded_results(program, [np.ones(size, np.float32) for size in sizes])


def test_a_size_over_its_capacity_names_the_node():
    count = ir.parameter(np.int32, ())
    with ir.attributed_to("node 4 (RANGE)"):
        program = ir.Program([count], [ir.iota([ir.read_size(count, "s")])])
    assert padded_results(program, [np.int32(5)], capacity=5)[0].tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(ExecutionError, match=r"node 4 \(RANGE\).*bound of 5") as failure:
        padded_results(program, [np.int32(6)], capacity=5)
    assert pad_to_capacity(program, lambda size: 5).overflows == {str(failure.value): ("s", 5)}


def test_a_slice_bounds_its_size():
    x, count, asked = ir.parameter(np.float32, (7,)), ir.parameter(np.int32, ()), []
    program = ir.Program([x, count], [ir.slice_axis(x, 0, 0, ir.read_size(count, "s"))])
    padded = pad_to_capacity(program, lambda size: asked.append(size.bound) or 100)
    assert (asked, padded.program.outputs[0].shape, padded.overflows) == ([7], (7,), {})
