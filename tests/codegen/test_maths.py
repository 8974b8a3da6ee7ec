"""The maths functions against the C library's, through NumPy."""

import itertools
import math

import numpy as np
import pytest
from machines import Native, traced

from lowlite import ir

UNARY = {
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "sin": np.sin,
    "cos": np.cos,
}
both_widths = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def edges(dtype):
    info = np.finfo(dtype)
    small = [0, info.smallest_subnormal, info.tiny / 3, info.tiny]
    sizes = [
        *small,
        0.5,
        1,
        2,
        2.5,
        3,
        10,
        math.pi,
        2.0**info.nmant - 0.5,
        info.max,
        np.inf,
        np.nan,
    ]
    return np.array(sizes + [-float(x) for x in sizes], dtype)


def anywhere(rng, dtype, count):
    return np.frombuffer(rng.bytes(count * dtype().itemsize), dtype)


def assert_within(units, function, reference, *arrays, least=0, instruction_set=None):
    """`units` in the last place, where the result is at least `least`."""
    [got] = Native(traced(function, *arrays), instruction_set)(*arrays)
    with np.errstate(all="ignore"):
        want = reference(*(x.astype(np.float64) for x in arrays)).astype(got.dtype)
        is_close = abs(got - want) <= np.where(
            abs(want) < least, least, units * np.spacing(abs(want))
        )
    is_right = is_close | (got == want) | (np.isnan(got) & np.isnan(want))
    is_right &= (np.signbit(got) == np.signbit(want)) | np.isnan(want)
    assert is_right.all(), [x[~is_right][:5] for x in (*arrays, got, want)]


@both_widths
@pytest.mark.parametrize("name", UNARY)
def test_functions_of_one_number(name, dtype, rng):
    usual = np.linspace(-1, 1, 10_001, dtype=dtype)[:, None] * dtype([1, 5, 90, 750])
    near_zeros = (np.arange(1, 3000) * (math.pi / 2)).astype(dtype)
    x = np.concatenate([anywhere(rng, dtype, 30_000), usual.ravel(), near_zeros, edges(dtype)])
    least = np.finfo(dtype).tiny
    assert_within(4, lambda x: ir.elementwise(name, x), UNARY[name], x, least=least)


@pytest.mark.parametrize("instruction_set", ["portable", "avx2", "avx512"])
def test_gelu_is_as_close_as_by_way_of_erf(instruction_set, rng):
    usual = np.linspace(-7, 7, 200_001, dtype=np.float32)
    x = np.concatenate([anywhere(rng, np.float32, 30_000), usual, edges(np.float32)])
    program = traced(lambda x: 0.5 * x * (1 - ir.erf(x * -math.sqrt(0.5))), x)
    compiled = Native(program, instruction_set)
    assert [node.primitive for node in compiled.kernels[0].nodes] == ["gelu"]
    (got,) = compiled(x)
    with np.errstate(all="ignore"):
        wide = x.astype(np.float64)
        want = wide / 2 * np.vectorize(math.erfc)(-wide * math.sqrt(0.5))
        is_close = abs(got - want) <= 4 * np.spacing(abs(x) / 2).astype(np.float64)
    assert (is_close | (got == want) | (np.isnan(got) & np.isnan(want))).all()
    assert not got[(x < -6) & (x > -np.inf)].any()


@pytest.fixture
def pairs(dtype, rng):
    everywhere = anywhere(rng, dtype, 6000).reshape(-1, 2)
    usual = rng.normal(0, 9, (3000, 2))
    return np.concatenate(
        [[*itertools.product(edges(dtype), repeat=2)], everywhere, usual], dtype=dtype
    ).T


@both_widths
def test_atan2(pairs):
    assert_within(4, ir.atan2, np.arctan2, *pairs)


@both_widths
def test_power(pairs):
    assert_within(4, ir.power, np.power, *pairs)


def test_whole_powers_are_exact_in_float32():
    x, y = np.float32([*itertools.product(range(-15, 16), range(7))]).T
    assert_within(0, ir.power, np.power, x, y)


@both_widths
@pytest.mark.parametrize("instruction_set", ["portable", "avx2"])
def test_rounding_and_remainders_are_exact(instruction_set, pairs):
    assert_within(0, ir.remainder, np.fmod, *pairs, instruction_set=instruction_set)
    for ours, theirs in (ir.floor, np.floor), (ir.ceil, np.ceil), (ir.round, np.rint):
        assert_within(0, ours, theirs, pairs[0], instruction_set=instruction_set)
