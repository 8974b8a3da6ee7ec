"""Norms, softmaxes and run-time quantization are one kernel each, and other neighbours are not."""

import numpy as np
import pytest
from machines import Native, assert_native_evaluates, assert_same, random_array, traced
from support import assert_close, assert_matches_litert, invoke, litert, native, random_inputs

import lowlite
from lowlite import Builder, ir
from lowlite.compiler.schedule.steps import calls_in
from lowlite.lowering.numerics.products import measure, to_int8
from lowlite.lowering.operators.softmax import softmax_of

# Around a register, a band of rows, and the room on the stack.
SHAPES = [(1, 33), (3, 64), (33, 35), (2, 3, 70), (9, 1000), (3, 5000)]


def mean(x):
    return ir.reduce(x, "add", [-1], keep_axes=True) / x.shape[-1]


def layer_norm(x):
    centred = x - mean(x)
    return centred / ir.sqrt(mean(centred * centred) + 1e-5)


def rms_norm(x):
    return x * (1 / ir.sqrt(mean(x * x) + 1e-5))


def rotary(x):
    half, angles = x.shape[-1] // 2, np.arange(x.shape[-1], dtype=np.float32)
    first, second = ir.slice_axis(x, -1, 0, half), ir.slice_axis(x, -1, half, x.shape[-1] - half)
    return x * np.cos(angles) + ir.concatenate([-second, first], -1) * np.sin(angles)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("function", [layer_norm, rms_norm, softmax_of, rotary])
def test_one_kernel(function, shape, rng):
    x = random_array(rng, "float32", shape)
    compiled = Native(program := traced(function, x), guard="end")
    assert_same(compiled(x), ir.evaluate(program, [x]), relative=1e-5)
    assert len(compiled.kernels) == 1 or (function is rotary and shape[0] == 1)


@pytest.mark.parametrize("instruction_set", ["portable", "avx2", "avx512"])
@pytest.mark.parametrize("shape", SHAPES[::2])
def test_a_minimum_and_a_maximum_share_a_pass(shape, instruction_set, rng):
    def quantized(x):
        scale, zero_point = measure(x, [-1], asymmetric=True)
        return to_int8(x, scale, zero_point), scale, zero_point

    x = random_array(rng, "float32", shape)
    x[0, :2], x[1:2], x[2:3, 5] = (-7, np.nan), 0, np.inf
    compiled = assert_native_evaluates(quantized, x, instruction_set=instruction_set)
    (call,) = compiled.schedule().steps
    assert call.spec.nests[0].passes[0].stores == 2


@pytest.mark.parametrize(
    "mix",
    [
        lambda y: ir.reverse(y, [0]),
        lambda y: ir.transpose(y, (1, 0)),
        lambda y: ir.reshape(ir.slice_axis(y, 1, 0, 1), (1, -1)),
        lambda y: ir.slice_axis(y, 0, 69, 1),
        lambda y: ir.reduce(y, "maximum", [0]),
        lambda y: ir.gather(y, np.int32(np.arange(70) * 3 % 70)),
        lambda y: ir.pad(ir.slice_axis(y, 0, 0, 69), [(1, 0), (0, 0)]),
        lambda y: ir.slice_axis(ir.concatenate([y, y + 1], 0), 0, 35, 70),
        lambda y: ir.reshape(ir.reshape(y, (35, 140)) * np.arange(140, dtype="f4"), (70, 70)),
    ],
)
def test_a_kernel_that_reads_other_rows_waits_for_them(mix, rng):
    def function(x):
        y = rms_norm(x)
        return y + mix(y)

    assert_native_evaluates(function, random_array(rng, "float32", (70, 70)), relative=1e-5)


def test_the_parts_of_a_padded_image_are_written_together(rng):
    def function(x):
        corners = [
            ir.slice(x, (0, i, j, 0), (1, 37, 9, 3), (1, 2, 2, 1)) for i in (0, 1) for j in (0, 1)
        ]
        return ir.pad(ir.concatenate(corners, 3), [(0, 0), (2, 1), (1, 1), (0, 0)])

    compiled = assert_native_evaluates(function, random_array(rng, "float32", (1, 74, 18, 3)))
    assert len(compiled.kernels) == 2  # the other fills the border


def test_one_long_row_is_left_for_a_chain(rng):
    x = random_array(rng, "float32", (1, 100_000))
    compiled = assert_native_evaluates(rms_norm, x, instruction_set="avx2", relative=1e-5)
    assert compiled.kernels[-1].staging is None


def test_a_value_that_a_loop_carries_stays_in_memory(rng):
    def function(x):
        def body(i, x, total):
            return i + 1, rms_norm(x + total), mean(x)

        start = ir.constant(0, np.int32), x, mean(x * x)
        return ir.while_loop(lambda i, *_: i < 3, body, *start)

    assert_native_evaluates(function, random_array(rng, "float32", (37, 40)), relative=1e-5)


def normalized_layer(rng, rows, depth, asymmetric):
    b = Builder()
    x = b.op("L2_NORMALIZATION", [b.input((rows, depth))], b.tensor((rows, depth)))
    weights = b.constant(rng.integers(-127, 128, (9, depth), np.int8), scale=0.01)
    options = {"asymmetric_quantize_inputs": asymmetric}
    return b.build(b.op("FULLY_CONNECTED", [x, weights], b.tensor((rows, 9)), **options))


@pytest.mark.parametrize("asymmetric", [False, True])
@pytest.mark.parametrize(("rows", "depth"), [(1, 63), (33, 64), (7, 1025)])
def test_a_norm_before_a_dynamic_range_layer(rows, depth, asymmetric, rng):
    model = normalized_layer(rng, rows, depth, asymmetric)
    assert_matches_litert(model, relative=2e-3)  # a last bit may move an input by a step
    assert [kernel.kind for kernel in Native(lowlite.lower(model)).kernels] == ["reduce", "product"]


def test_threads_divide_the_bands(rng):
    model = normalized_layer(rng, 515, 300, True)
    inputs = random_inputs(model, rng)
    assert_same(invoke(lowlite.Interpreter(model, num_threads=2), inputs), native(model, inputs))


@pytest.mark.parametrize("open_axis", [0, 1])
def test_a_size_that_a_run_decides(open_axis, builds, rng):
    def model(shape, signature=None):
        b = Builder()
        x, y = b.input(shape, shape_signature=signature), b.tensor(shape, shape_signature=signature)
        return b.build(b.op("SOFTMAX", [x], y, beta=1.0))

    it = lowlite.Interpreter(model((70, 70), ir.with_entry((70, 70), open_axis, -1)))
    for size in (70, 100, 1, 2, 16, 17, 33, 127):
        x = random_array(rng, "float32", ir.with_entry((70, 70), open_axis, size))
        assert_close(invoke(it, [x]), litert(model(x.shape), [x]))
    calls = calls_in(Native(builds[-1][0]).schedule().steps)
    softmaxes = [call for call in calls if call.kernel.staging and len(call.kernel.stores) > 3]
    # An open count of rows is the kernel's one argument. Rows of an open length are not staged.
    assert [len(call.counts) for call in softmaxes] == ([1] if open_axis == 0 else [])
