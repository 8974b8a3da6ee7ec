"""Native code for padded programs: right at every length, and idle in the padding."""

import numpy as np
import pytest
from machines import Native
from symbolic_programs import FLOAT, LIMITS, STEPS, random_program, run_padded

from lowlite import ir
from lowlite.compiler.schedule.planner import schedule_program
from lowlite.compiler.schedule.steps import While, calls_in
from lowlite.compiler.sizes.padder import pad_to_capacity
from lowlite.ir.dimensions import as_symbol, substitute
from lowlite.machines.instruction_sets import AVX2


def compiled(program, **options):
    padded = pad_to_capacity(program, lambda size: size.bound or 200)
    native = Native(padded.program, **options)
    return native, lambda *inputs: run_padded(program, padded, inputs, native.instance)


def assert_right(program, run, rng, *sizes):
    """With each symbol of the inputs' shapes given the next of `sizes`."""
    symbols = dict.fromkeys(as_symbol(n) for x in program.inputs for n in x.shape if as_symbol(n))
    values = dict(zip(symbols, sizes, strict=False))
    inputs = [np.float32(rng.normal(size=substitute(x.shape, values))) for x in program.inputs]
    for got, want in zip(run(*inputs), ir.evaluate(program, inputs), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-3, strict=True)


@pytest.mark.parametrize("seed", range(len(STEPS)), ids=STEPS)
def test_each_step_between_guard_pages(seed, rng):
    program, _ = random_program(seed, LIMITS, [STEPS[seed], STEPS[-seed]])
    _, run = compiled(program, guard="end")
    limits = [n.bounds[1] for n in program.inputs[0].shape if as_symbol(n)]
    for sizes in (limits, [1] * 3, *(rng.integers(1, np.add(limits, 1)).tolist() for _ in "abc")):
        assert_right(program, run, rng, *sizes)


def attention(q, k, v, gain=None):
    """A gain after the softmax keeps the products apart."""
    scores = ir.contract(q, k, dtype=FLOAT)
    powers = ir.exp(scores - ir.reduce(scores, "maximum", [2], keep_axes=True))
    weights = powers / ir.reduce(powers, "add", [2], keep_axes=True)
    return ir.contract(weights * gain if gain else weights, ir.transpose(v, (0, 2, 1)), dtype=FLOAT)


@pytest.mark.parametrize(
    ("queries", "gain", "open_loops"),
    [
        (1, None, {"terms 2"}),
        (ir.symbol("t", 1, 101), None, {"keys", "tiles 0"}),
        (ir.symbol("t", 1, 101), 2, {"terms 2", "blocks", "depth"}),
    ],
)
def test_attention_around_every_tile_edge(queries, gain, open_loops, rng):
    tokens = ir.symbol("t", 1, 101)
    types = [ir.Type(FLOAT, (2, n, 20)) for n in (queries, tokens, tokens)]
    program = ir.trace(lambda *arrays: attention(*arrays, gain), types)
    native, run = compiled(program)
    for length in rng.permutation(101).tolist():
        assert_right(program, run, rng, length + 1)
    specs = [call.spec for call in calls_in(native.schedule().steps)]
    counts = {name for spec in specs for name, _ in getattr(spec, "counts", ())}
    assert counts >= open_loops


@pytest.mark.parametrize(
    ("channels", "taps", "stride", "groups", "kind"),
    [
        (32, 3, 1, 1, "winograd"),
        (64, 3, 1, 1, "winograd_outputs"),
        (20, 3, 2, 1, "product"),
        (20, 5, 1, 20, "depthwise"),
    ],
)
def test_convolutions_of_any_batch_and_image(channels, taps, stride, groups, kind, rng):
    shape = (ir.symbol("n", 1, 3), ir.symbol("h", 1, 22), ir.symbol("w", 1, 31), channels)
    weights = np.float32(rng.normal(0, 0.1, (channels, taps, taps, channels // groups)))
    geometry = {"strides": (stride,) * 2, "dilations": (1, 1), "padding": ((taps // 2,) * 2,) * 2}

    def layer(x):
        return ir.convolution(x, ir.constant(weights), dtype=FLOAT, groups=groups, **geometry)

    program = ir.trace(lambda x: layer(ir.tanh(layer(x))), [ir.Type(FLOAT, shape)])
    native, run = compiled(program, instruction_set="avx2")
    assert kind in {kernel.kind for kernel in native.kernels}
    for sizes in [(3, 22, 31), (1, 1, 1), *rng.integers(1, (4, 23, 32), (8, 3)).tolist()]:
        assert_right(program, run, rng, *sizes)


def _large_convolution(x):
    weights = ir.constant(np.ones((32, 3, 3, 32), np.float32))
    geometry = {"strides": (1, 1), "dilations": (1, 1), "padding": ((1, 1), (1, 1))}
    return ir.convolution(x, weights, dtype=FLOAT, **geometry)


@pytest.mark.parametrize(
    ("kind", "function", "rest"),
    [("attention", lambda x: attention(x, x, x), [32]), ("winograd", _large_convolution, [64, 32])],
)
def test_threads_divide_the_open_tiles_of_one_head_or_image(kind, function, rest):
    program = ir.trace(function, [ir.Type(FLOAT, (1, ir.symbol("t", 1, 1024), *rest))])
    padded = pad_to_capacity(program, lambda size: 1024).program
    calls = calls_in(schedule_program(padded, AVX2, threads=2).steps)
    ((nest,),) = [call.spec.nests for call in calls if call.kernel.kind == kind]
    assert [loop.over for loop in nest.loops if loop.is_shared] == ["tiles"]


def test_the_padding_is_not_computed(rng):
    weights = ir.constant(np.float32(rng.normal(size=(24, 16))))
    rows = ir.Type(FLOAT, (ir.symbol("n", 1, 200), 16))
    program = ir.trace(lambda x: ir.contract(ir.tanh(x), weights, dtype=FLOAT), [rows])
    native, run = compiled(program)
    before = native.instance.outputs[0].copy()
    assert_right(program, run, rng, 5)
    np.testing.assert_array_equal(native.instance.outputs[0][20:], before[20:])


@pytest.mark.parametrize("mixes", [False, True])
def test_an_open_batch_is_a_loop_over_images_unless_they_meet(mixes, rng):
    weights = ir.constant(np.float32(rng.normal(size=(5, 3, 3, 4))))
    geometry = {"strides": (1, 1), "dilations": (1, 1), "padding": ((1, 1), (1, 1))}

    def layer(x):
        y = ir.convolution(x, weights, dtype=FLOAT, **geometry)
        return y - ir.reduce(y, "maximum", [0 if mixes else 1], keep_axes=True)

    program = ir.trace(layer, [ir.Type(FLOAT, (ir.symbol("n", 1, 9), 6, 6, 4))])
    native, run = compiled(program, guard="end")
    assert any(isinstance(step, While) for step in native.schedule().steps) != mixes
    for batch in (9, 1, 4):
        assert_right(program, run, rng, batch)
