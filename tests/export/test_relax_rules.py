"""The rules against the evaluator, where TVM's operators and our primitives part."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from relax_machine import built
from support import assert_close

from lowlite import ir
from lowlite.compiler.sizes.markers import MARKERS
from lowlite.export.relax import translate
from lowlite.export.relax.function import RULES
from lowlite.ir import evaluator

NAN, INF = np.nan, np.inf
EDGES = np.float32([[NAN, -INF, -INF, NAN], [2.5, NAN, -3e9, 0.5], [INF, NAN, 3e9, -1.5]])


def traced(function, *types):
    program = ir.trace(function, [ir.Type(np.dtype(dtype), shape) for dtype, shape in types])
    run = built(translate(program))

    def check(*inputs):
        assert_close(run(*inputs), ir.evaluate(program, inputs), relative=0)

    return check


def assert_agrees(function, *inputs):
    traced(function, *((x.dtype, x.shape) for x in inputs))(*inputs)


def test_every_primitive_has_a_rule():
    control = {"read_size", "checked", "composite", "branch", "loop", "host"}
    assert set(RULES) == (set(evaluator.RULES) | control) - {"constant", *MARKERS}


def test_a_product_with_a_scale_for_each_block(rng):
    x, weights = rng.integers(-128, 128, (2, 5, 12), np.int8)
    assert_agrees(ir.scaled_contract, x, weights, np.float32(rng.integers(-9, 9, (5, 3))))


def test_nan_and_infinity():
    def edges(x):
        extremes = [ir.reduce(x, "maximum", [1]), ir.clamp(x, -1, 1), ir.not_equal(x, x), x / 0]
        return [*extremes, ir.convert(x, np.int32), ir.argsort(x, descending=True)]

    assert_agrees(edges, EDGES)


def test_integers_never_trap():
    x, y = np.int32([-(2**31), -7, 7, -7, -7]), np.int32([-1, 0, -2, 2, 40])
    assert_agrees(lambda x, y: [x / y, ir.remainder(x, y), x << y, x >> y], x, y)


def test_bools_and_bits():
    def mixed(x, y, z):
        return [x < y, ir.not_equal(x, y), ir.reduce(x, "and"), ir.bitcast(z, np.uint8)]

    assert_agrees(mixed, np.bool_([0, 0, 1, 1]), np.bool_([0, 1, 0, 1]), np.float32([-1.5, 1e-40]))


@functools.cache
def indexing():
    def moves(x, i, j):
        start, row = ir.reshape(ir.slice_axis(i, 0, 0, 1), ()), ir.slice(x, [0, 0], [1, 2])
        return [
            ir.gather(x, i, j),
            ir.scatter(x, j, i, j, combiner="add"),
            ir.dynamic_slice(x, [start, 1], [2, 2]),
            ir.update_slice(x, row, [start, start]),
        ]

    return traced(moves, ("int32", (3, 4)), ("int32", (5,)), ("int32", (5,)))


@given(arrays("int32", (2, 5), elements=st.integers(-2, 5) | st.integers(-(2**31), 2**31 - 1)))
def test_indices_out_of_range(indices):
    indexing()(np.arange(12, dtype=np.int32).reshape(3, 4), *indices)


def test_a_size_may_be_negative_or_zero():
    def cut(x, offset):
        count = ir.read_size(offset, "offset", low=-4) + 4
        head = ir.slice_axis(x, 0, count - 1, count, -1)
        row = ir.expand_dims(head, 0)
        totals = [ir.reduce(head, "multiply"), ir.contract(row, row, dtype=row.dtype)]
        return [*totals, ir.scan(head, combiner="add", axis=0), ir.pad(head, [(1, count // 2)], 9)]

    check = traced(cut, ("int32", (6,)), ("int32", ()))
    for offset in (-4, -1, 2):
        check(np.int32([3, 1, 4, 1, 5, 9]), np.int32(offset))


def test_sizes_that_only_may_agree_are_checked():
    check = traced(lambda x, y: x + y, ("int32", (ir.symbol("m"),)), ("int32", (ir.symbol("n"),)))
    check(np.int32([1, 2]), np.int32([3, 4]))
    with pytest.raises((RuntimeError, ValueError), match=r"match_cast|Mismatched"):
        check(np.int32([1, 2, 3]), np.int32([3, 4]))
