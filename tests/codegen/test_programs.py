"""Whole programs: index maps, reductions, statements and control, against the evaluator."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from machines import Native, assert_native_evaluates, random_array

from lowlite import ir
from lowlite.codegen.build import MOST_OPTIMIZED_CALLS


def _random_step(draw, x, others):
    """One more node on `x`. Small whole numbers keep even float results exact."""
    axis = draw(st.integers(0, x.rank - 1))
    size, small = x.shape[axis], st.integers(0, 2)
    twin = draw(st.sampled_from([y for y in others if y.shape == x.shape]))
    start = draw(st.integers(0, size - 1))
    somewhere = ir.convert(ir.reduce(others[0], "maximum"), "int32") - draw(st.integers(0, 9))
    window = ir.with_entry(x.shape, axis, size - start)
    ones = (1,) * x.rank
    steps = [
        lambda: x + twin,
        lambda: ir.maximum(x, ir.slice_axis(twin, axis, start, 1)),
        lambda: x - ir.convert(ir.iota(x.shape, axis), x.dtype),
        lambda: ir.transpose(x, draw(st.permutations(range(x.rank)))),
        lambda: ir.reshape(x, draw(st.permutations(x.shape))),
        lambda: ir.reshape(x, (size, -1)),
        lambda: ir.slice_axis(x, axis, start, (size - start + 1) // 2, 2),
        lambda: ir.reverse(x, [axis]),
        lambda: ir.concatenate([x, twin], axis),
        lambda: ir.pad(x, [(draw(small), draw(small)) for _ in x.shape], 3),
        lambda: ir.pad(x, [(0, 1)] * x.rank, 1, ir.with_entry(ones, axis, 2)),
        lambda: ir.reduce(x, draw(st.sampled_from(["add", "maximum"])), [axis], keep_axes=True),
        lambda: ir.scan(x, combiner="minimum", axis=axis),
        lambda: ir.gather(x, ir.iota([5]) * 2 - somewhere, axis=axis),
        lambda: ir.dynamic_slice(x, [somewhere] * x.rank, window),
        lambda: ir.update_slice(x, ir.slice(-twin, [0] * x.rank, window), [somewhere] * x.rank),
        lambda: ir.scatter(x, twin, ir.iota(x.shape[:1]) * 2 - somewhere, combiner="add"),
        lambda: ir.convert(ir.argsort(x, descending=draw(st.booleans())), x.dtype),
        lambda: ir.reduce_window(
            x,
            combiner="maximum",
            window=ir.with_entry(ones, axis, 2),
            strides=ir.with_entry(ones, axis, 2),
            dilations=ones,
            padding=ir.with_entry([(0, 0)] * x.rank, axis, (0, 1)),
        ),
        lambda: ir.while_loop(
            lambda i, a, b: i < 3,
            lambda i, a, b: (i + 1, b, ir.reverse(a, [axis]) + 1),
            *(ir.constant(0, "int32"), x, twin),
        )[1],
    ]
    return draw(st.sampled_from(steps))()


@settings(max_examples=120)
@given(data=st.data())
def test_random_programs(data):
    shape = data.draw(st.lists(st.sampled_from([1, 2, 3, 5, 8, 19]), min_size=1, max_size=3))
    dtype = data.draw(st.sampled_from(["float32", "int8", "int32", "int64"]))
    array = np.random.default_rng(0).integers(-9, 10, shape).astype(dtype)

    def function(x):
        values = [x]
        for _ in range(data.draw(st.integers(2, 7))):
            values.append(_random_step(data.draw, data.draw(st.sampled_from(values[-2:])), values))
        return [values[-1], data.draw(st.sampled_from(values))]

    isa = data.draw(st.sampled_from(["portable", "avx2", "avx512"]))
    assert_native_evaluates(function, array, instruction_set=isa)


@pytest.mark.parametrize("length", [1, 7, 32, 33, 100, 1001])
def test_reductions_of_every_length(length, rng):
    x = random_array(rng, "int32", (3, length))
    combiners = ["add", "multiply", "maximum", "minimum", "and", "or"]
    assert_native_evaluates(lambda x: [ir.reduce(x, name, [1]) for name in combiners], x)


@pytest.mark.parametrize("descending", [False, True])
def test_sort_is_stable_and_puts_nan_highest(descending, rng):
    x = rng.choice(np.float32([0, 1, 2, -np.inf, np.nan]), (3, 41))
    assert_native_evaluates(lambda x: ir.argsort(x, descending=descending), x)


@pytest.mark.parametrize("length", [7, 128, 129])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "uint64", "f2", "f4", "f8"])
def test_sort_by_ranks_and_by_digits(dtype, length, rng):
    """Of few distinct bit patterns, which include zeros, NaNs and the extremes."""
    size = np.dtype(dtype).itemsize
    patterns = rng.choice(np.uint8([0, 1] if dtype == "bool" else [0, 127, 128, 255]), (40, size))
    x = rng.choice(patterns.view(dtype).ravel(), (2, length))
    assert_native_evaluates(lambda x: [ir.argsort(x), ir.argsort(x, descending=True)], x)


@pytest.mark.parametrize("index", [-1, 0, 1, 2])
def test_branch(index):
    def function(index, x):
        regions = [ir.trace(f, [x.type]) for f in (lambda x: x, lambda x: ir.reverse(x, [0]) * 2)]
        return ir.branch(index, regions, [x])

    assert_native_evaluates(function, np.array(index, np.int32), np.arange(9, dtype=np.float32))


def test_empty_arrays():
    def function(x, empty):
        joined = ir.concatenate([empty, x], 0)
        return [joined, empty + 1, ir.reduce(empty, "multiply", [0]), ir.pad(empty, [(1, 1)] * 2)]

    assert_native_evaluates(function, np.ones((2, 3), np.float32), np.ones((0, 3), np.float32))


def test_a_failed_check_leaves_the_state_alone():
    x, total = ir.parameter("int32", [2]), ir.parameter("int32", [2])
    update = ir.checked(total + x, x >= 0, "negative")
    native = Native(ir.Program([x], [update], [ir.State(total, update, np.int32([10, 20]))]))
    assert native(np.int32([1, 2]))[0].tolist() == [11, 22]
    with pytest.raises(RuntimeError, match="negative"):
        native(np.int32([1, -2]))
    assert native(np.int32([1, 2]))[0].tolist() == [12, 24]


def test_an_entry_too_long_to_optimize_still_checks_and_undoes():
    x, total = ir.parameter("int32", [5]), ir.parameter("int32", [5])
    y = update = ir.update_slice(total, ir.slice_axis(x, 0, 0, 2), [1])
    for _ in range(MOST_OPTIMIZED_CALLS):
        y = ir.scan(y, combiner="add", axis=0)
    y = ir.checked(y, ir.not_equal(y, 0) | (x >= 0), "negative")
    program = ir.Program([x], [y], [ir.State(total, update, np.zeros(5, np.int32))])
    native, good = Native(program), np.int32([1, 2, 3, 4, 5])
    assert len(native.kernels) > MOST_OPTIMIZED_CALLS
    want, state = ir.evaluate(program, [good])
    assert native(good)[0].tolist() == want.tolist()
    with pytest.raises(RuntimeError, match="negative"):
        native(-good)
    assert native.states[0].tolist() == state.tolist()
