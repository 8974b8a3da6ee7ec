"""An input element affects only the outputs whose window holds it, whatever the algorithm."""

from contextlib import contextmanager

import numpy as np
import pytest
from algorithms import algorithms, optimized_nodes
from devices import run_program
from hypothesis import given, settings
from hypothesis import strategies as st
from machines import Native, random_array, traced
from support import invoke, litert

import lowlite
from lowlite import ir
from lowlite.codegen.llvm.host import host_target
from lowlite.compiler.select import kernels as selection
from lowlite.compiler.select import winograd
from lowlite.machines.costs import TYPICAL_COSTS
from lowlite.machines.cpus import X86_INSTRUCTION_SETS, device_target

LOWEST = np.finfo(np.float32).min
SENTINELS = [-9999, 1e6, LOWEST, np.nan, np.inf, -np.inf]
# Of the largest ordinary output. F(4x4) itself is good to about a tenth of this.
TOLERANCE = 1e-4

every_float_width = pytest.mark.parametrize("isa", ["portable", "avx2", "avx512"])


def convolution(weights, padding=0, **geometry):
    """With no activation, which could hide a NaN."""
    ones = (1,) * (weights.ndim - 2)
    geometry = {"strides": ones, "dilations": ones, "dtype": weights.dtype} | geometry
    geometry["padding"] = ((padding, padding),) * len(ones)
    return lambda x, w=None: ir.convolution(x, w or ir.constant(weights), **geometry)


def random_weights(rng, shape, dtype="float32"):
    """Some are zeros of either sign, which unlike gaps must pass a NaN on."""
    weights = random_array(rng, dtype, shape) * (rng.random(shape) < 0.9)
    return weights / np.prod(shape[1:]).item() ** 0.5


@contextmanager
def forced(side=None, pixels=1):
    """Small layers then take the algorithms of large ones."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "choose_patch", lambda *_: side)
        patch.setattr(selection, "choose_pixels_in_lanes", lambda *_: pixels)
        yield


def assert_local(run, oracle, clean, place, sentinel, compares_inside=True):
    """Put `sentinel` at `place`. The oracle says which outputs see it: those that a NaN reaches."""

    def holding(value):
        x = clean.copy()
        x[place] = value
        return x

    with np.errstate(all="ignore"):
        ordinary, want, got = oracle(clean), oracle(holding(sentinel)), run(holding(sentinel))
        sees = np.isnan(oracle(holding(np.nan)))
    slack = TOLERANCE * abs(ordinary).max()
    np.testing.assert_allclose(got[~sees], ordinary[~sees], rtol=0, atol=slack)
    # Whether a sum of several of the lowest floats overflows depends on its order.
    if compares_inside and (sentinel != LOWEST or clean[place].size == 1):
        slack += TOLERANCE * abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got[sees], want[sees], rtol=0, atol=slack)


def runners(isa, layer, x):
    program = traced(layer, x)
    native = Native(program, isa)
    return lambda x: native(x)[0], lambda x: ir.evaluate(program, [x])[0]


def places(shape):
    """An element, a pixel, the very last element, and regions of one channel and of all."""
    row, column = shape[1] // 2, shape[2] // 2
    single = [np.s_[0, row, column, 0], np.s_[0, row, 1], np.s_[-1, -1, -1, -1]]
    return [*single, np.s_[-1, row:, column:, -1], np.s_[0, : row + 1, : column + 1]]


def assert_always_local(run, oracle, x, **options):
    for sentinel in SENTINELS:
        for place in places(x.shape):
            assert_local(run, oracle, x, place, sentinel, **options)


@pytest.mark.parametrize("isa", list(X86_INSTRUCTION_SETS))
@pytest.mark.parametrize(("side", "shape"), [(4, (2, 16, 16, 19)), (2, (1, 8, 8, 128))])
def test_winograd(isa, side, shape, rng, monkeypatch):
    monkeypatch.setitem(TYPICAL_COSTS.winograd_transform, side, 0)
    monkeypatch.setitem(TYPICAL_COSTS.winograd_transform, 6 - side, 10**6)
    x = random_array(rng, "float32", shape)
    layer = convolution(random_weights(rng, (35, 3, 3, shape[3])), padding=1)
    assert algorithms(isa, layer, x) == {f"winograd {side}"}
    assert_always_local(*runners(isa, layer, x), x)


@pytest.mark.parametrize("side", [2, 4])
def test_fused_winograd(side, rng, monkeypatch):
    monkeypatch.setattr(winograd, "is_worth_fusing", lambda *_: True)
    x = random_array(rng, "float32", (2, 11, 14, 19))
    layer = convolution(random_weights(rng, (35, 3, 3, 19)), padding=1)
    with forced(side):
        assert "fused_winograd" in {node.primitive for node in optimized_nodes("avx2", layer, x)}
        assert_always_local(*runners("avx2", layer, x), x)


@pytest.mark.parametrize("side", [2, 4])
@pytest.mark.parametrize("size", [7, 8, 9, 10])
def test_every_pixel_of_whole_and_overhanging_patches(side, size, rng):
    x = random_array(rng, "float32", (1, size, size, 5))
    layer = convolution(random_weights(rng, (9, 3, 3, 5)))
    with forced(side):
        assert algorithms("avx2", layer, x) == {f"winograd {side}"}
        run, oracle = runners("avx2", layer, x)
    for pixel in np.ndindex(size, size):
        for sentinel in (1e6, np.inf):
            assert_local(run, oracle, x, (0, *pixel, 4), sentinel)


@pytest.fixture
def large_patches(rng):
    """Makes a layer that takes F(4x4), and gives both ways to run it."""

    def make(x, channel_weights=1):
        weights = random_weights(rng, (16, 3, 3, x.shape[3])) * np.float32(channel_weights)
        layer = convolution(weights, padding=1)
        with forced(side=4):
            assert algorithms("avx2", layer, x) == {"winograd 4"}
            return runners("avx2", layer, x)

    return make


def test_no_size_of_outlier_slips_through(large_patches, rng):
    x = random_array(rng, "float32", (1, 12, 12, 32))
    run, oracle = large_patches(x)
    for sentinel in 2.0 ** np.arange(2, 128, 1.5)[:-1]:
        for place in places(x.shape)[:2]:
            assert_local(run, oracle, x, place, sentinel)


def test_a_channel_in_large_units_does_not_hide_an_outlier_in_another(large_patches, rng):
    units = np.float32([1e-2, 1e5, 1, 1e3])
    x = random_array(rng, "float32", (1, 12, 12, 4)) * units
    assert_local(*large_patches(x, 1 / units), x, (0, 5, 5, 0), -9999)


def test_a_blank_window_gives_exactly_zero(large_patches, rng):
    x = np.zeros((1, 12, 12, 8), np.float32)
    x[0, 3:6, 4:7] = random_array(rng, "float32", (3, 3, 8))
    run, oracle = large_patches(x)
    np.testing.assert_array_equal(run(x) == 0, oracle(x) == 0)


@every_float_width
@pytest.mark.parametrize("size", [(12, 13), (14, 15)])
def test_ordinary_data_stays_with_winograd(isa, size, rng):
    """Its rounding differs from the direct sum's, which a NaN in every patch brings about."""
    x = np.maximum(random_array(rng, "float32", (1, *size, 19)), 0)
    layer = convolution(random_weights(rng, (16, 3, 3, 19)), padding=1)
    with forced(side=4):
        run, _ = runners(isa, layer, x)
    for scale in np.float32([1e-12, 1e-3, 1, 1e4, 1e12]):
        spoiled = x * scale
        spoiled[:, 2::4, 2::4] = spoiled[:, -1, 2::4] = spoiled[:, 2::4, -1] = np.nan
        spoiled[:, -1, -1] = np.nan
        direct = run(spoiled)
        assert np.isfinite(direct).any()
        assert not (run(x * scale) == direct).all(axis=-1).any()


@pytest.mark.parametrize("isa", list(X86_INSTRUCTION_SETS))
@pytest.mark.parametrize("given_at_run_time", [False, True])
def test_pixels_in_lanes(isa, given_at_run_time, rng):
    x, weights = random_array(rng, "float32", (2, 9, 45, 8)), random_weights(rng, (1, 5, 9, 8))
    layer, more = convolution(weights, padding=2, strides=(1, 2)), [weights] * given_at_run_time
    assert algorithms(isa, layer, x, *more) == {"pixels in lanes"}
    native = Native(traced(layer, x, *more), isa)
    assert_always_local(
        lambda x: native(x, *more)[0], lambda x: ir.evaluate(traced(layer, x), [x])[0], x
    )


@every_float_width
@pytest.mark.parametrize(
    ("window", "spread", "outputs"),
    [((3, 3), (2, 2), 9), ((1, 4), (3, 3), 5), ((5, 5), (2, 2), 16)],
)
def test_transposed_convolution(isa, window, spread, outputs, rng, monkeypatch):
    """The last has three-by-three phases, but their gaps must keep them from Winograd."""
    monkeypatch.setitem(TYPICAL_COSTS.winograd_transform, 2, 0)
    x = random_array(rng, "float32", (2, 6, 7, 16))
    layer = convolution(random_weights(rng, (outputs, *window, 16)), 2, input_dilations=spread)
    assert algorithms(isa, layer, x) == {"phases"}
    assert_always_local(*runners(isa, layer, x), x)


def test_transposed_convolution_without_a_tuned_kernel(rng):
    x = random_array(rng, "float64", (1, 4, 5, 3))
    layer = convolution(random_weights(rng, (2, 3, 3, 3), "float64"), 1, input_dilations=(2, 2))
    assert algorithms("avx2", layer, x) == {"phases"}
    assert_always_local(*runners("avx2", layer, x), x)


@settings(max_examples=40)
@given(data=st.data())
def test_any_convolution(data):
    def draw(*choices):
        return data.draw(st.sampled_from(choices))

    def pair(least, most):
        return data.draw(st.tuples(st.integers(least, most), st.integers(least, most)))

    rng, isa = np.random.default_rng(draw(*range(9))), draw("portable", "avx2", "avx512")
    side, pixels, window, geometry, groups = None, 1, pair(1, 5), {}, 1
    kind = draw("winograd", "pixels in lanes", "phases", "both", "direct")
    expected = {"both": {"phases", "pixels in lanes"}, "direct": set()}.get(kind, {kind})
    if kind == "winograd":
        side, window = draw(4, 2), (3, 3)
        expected = {f"winograd {side}"}
    if "pixels in lanes" in expected:
        pixels = draw(2, 4)
    if "phases" in expected:
        geometry["input_dilations"] = pair(2, 3)
    elif kind != "winograd":
        geometry["strides"] = pair(1, 2)
    if kind == "direct":
        groups, geometry["dilations"] = draw(1, 2, 9), pair(1, 2)
    depth, outputs = draw(1, 3, 8, 21), draw(1, 3, 17)
    shape = (draw(1, 2), *pair(9, 14), depth * groups)
    x = random_array(rng, "float32", shape) * np.float32(draw(1, 1e-3, 1e4))
    x = np.maximum(x, 0) if draw(False, True) else x
    weights = random_array(rng, "float32", (outputs * groups, *window, depth)) / 9
    layer = convolution(weights, draw(0, 1, 2), groups=groups, **geometry)
    with forced(side, pixels):
        assert algorithms(isa, layer, x) == expected
        run, oracle = runners(isa, layer, x)
    (top, left), (height, width) = pair(0, 8), pair(1, 6)
    place = np.s_[0, top : top + height, left : left + width, draw(-1, slice(None))]
    for sentinel in SENTINELS:
        assert_local(run, oracle, x, place, sentinel)


@pytest.mark.parametrize("cpu", ["x86-64", "cortex-a53", "hexagonv66"])
def test_exported_objects(cpu, rng):
    """Hexagon has no tuned kernels for floats, so it takes only the phases."""
    isa = device_target(cpu).instruction_set
    cases = [
        ("winograd 4", (1, 16, 16, 16), (16, 3, 3, 16), {}),
        ("winograd 4", (1, 65, 66, 16), (16, 3, 3, 16), {}),  # in one kernel
        ("pixels in lanes", (1, 9, 45, 8), (1, 5, 9, 8), {}),
        ("phases", (1, 8, 8, 4), (5, 3, 3, 4), {"input_dilations": (2, 2)}),
    ][3 if isa == "hvx" else 0 :]
    layers, arrays = [], []
    for name, shape, weights, geometry in cases:
        layers.append(convolution(random_weights(rng, weights), 1, **geometry))
        arrays.append(x := random_array(rng, "float32", shape))
        x[0, 1, 2, 0], x[0, 7, 7, 1], x[0, 2, 7, 2] = np.nan, LOWEST, np.inf
        assert algorithms(isa, layers[-1], x) == {name}
    program = traced(lambda *xs: [f(x) for f, x in zip(layers, xs, strict=True)], *arrays)
    with np.errstate(all="ignore"):
        wanted = ir.evaluate(program, arrays)
    for got, want in zip(run_program(program, cpu, arrays), wanted, strict=True):
        np.testing.assert_allclose(got, want, rtol=TOLERANCE, atol=TOLERANCE)


def interpreters(model, threads=1):
    content = model.to_bytes()
    interpreter = lowlite.Interpreter(model_content=content, num_threads=threads)
    return lambda x: invoke(interpreter, [x])[0], lambda x: litert(content, [x])[0]


@pytest.mark.parametrize("guard", ["start", "end"])
@pytest.mark.parametrize(
    ("name", "shape", "weights"),
    [
        ("winograd 4", (1, 27, 30, 17), (31, 3, 3, 17)),
        ("winograd 4", (1, 59, 62, 17), (31, 3, 3, 17)),  # in one kernel
        ("pixels in lanes", (1, 30, 75, 8), (1, 5, 9, 8)),
    ],
)
def test_with_threads_and_guard_pages(guard, name, shape, weights, rng, monkeypatch):
    monkeypatch.setenv("LOWLITE_GUARD", guard)
    monkeypatch.setitem(TYPICAL_COSTS.winograd_transform, 4, 0)
    x, b = random_array(rng, "float32", shape), lowlite.Builder()
    operands = [b.input(shape), random_weights(rng, weights), np.ones(weights[0], np.float32)]
    model = b.build(b.op("CONV_2D", operands, b.tensor((*shape[:3], weights[0])), padding="SAME"))
    program = lowlite.lower(model)
    assert algorithms(host_target().instruction_set, lambda x: ir.inline(program, [x]), x) == {name}
    # LiteRT's reference kernel clamps an infinity to the largest float.
    assert_always_local(*interpreters(model, threads=2), x, compares_inside=False)


WINDOW = {"filter_height": 3, "filter_width": 3, "stride_h": 1, "stride_w": 1, "padding": "SAME"}
DILATED = {"dilation_h_factor": 2, "dilation_w_factor": 2, "padding": "SAME"}


@pytest.mark.parametrize(
    ("name", "constants", "result", "options"),
    [
        ("CONV_2D", [(6, 3, 3, 2), (6,)], (2, 7, 9, 6), DILATED),
        ("DEPTHWISE_CONV_2D", [(1, 3, 3, 4), (4,)], (2, 7, 9, 4), {"padding": "SAME"}),
        ("DEPTHWISE_CONV_2D", [(1, 3, 3, 12), (12,)], (2, 7, 9, 12), DILATED),
        ("FULLY_CONNECTED", [(5, 4), (5,)], (126, 5), {}),
        ("AVERAGE_POOL_2D", [], (2, 7, 9, 4), WINDOW),
        ("RESIZE_BILINEAR", [np.int32([13, 17])], (2, 13, 17, 4), {"align_corners": True}),
        ("RESIZE_BILINEAR", [np.int32([14, 5])], (2, 14, 5, 4), {"half_pixel_centers": True}),
        ("RESIZE_NEAREST_NEIGHBOR", [np.int32([14, 5])], (2, 14, 5, 4), {}),
    ],
)
def test_other_operators(name, constants, result, options, rng):
    x, b = random_array(rng, "float32", (2, 7, 9, 4)), lowlite.Builder()
    constants = [random_weights(rng, c) if isinstance(c, tuple) else c for c in constants]
    model = b.build(b.op(name, [b.input(x.shape), *constants], b.tensor(result), **options))
    assert_always_local(*interpreters(model), x, compares_inside=False)
