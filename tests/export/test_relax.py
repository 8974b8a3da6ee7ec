"""Models as Relax modules: their structure, and their results against LiteRT's."""

import re
import sys

import numpy as np
import pytest
import tvm
from one_node import OneNode, fed
from programs import assign, binary, choice, counted_loop, dense, initialize, read
from relax_machine import built
from support import assert_close, assert_telling, invoke, litert, litert_interpreter, random_inputs
from tvm.script import ir as I
from tvm.script import relax as R

import lowlite
from lowlite import Builder
from lowlite.errors import UnsupportedError


def operators(module):
    return re.findall(r"= R\.([\w.]+)\(", module.script())


def test_a_float_layer_keeps_its_operators_and_its_batch():
    b = Builder()
    x = b.input((1, 4, 4, 3), shape_signature=(-1, 4, 4, 3))
    window = {"filter_height": 2, "filter_width": 2, "stride_h": 2, "stride_w": 2}
    y = b.op("AVERAGE_POOL_2D", [x], b.tensor((1, 2, 2, 3)), padding="VALID", **window)
    model = b.build(b.op("SOFTMAX", [y], b.tensor((1, 2, 2, 3)), beta=1.0))

    @I.ir_module
    class Expected:
        @R.function
        def main(x: R.Tensor(("batch", 4, 4, 3), "float32")):
            with R.dataflow():
                pooled = R.nn.avg_pool2d(x, (2, 2), (2, 2), layout="NHWC")
                y = R.nn.softmax(pooled)
                R.output(y)
            return y

    tvm.ir.assert_structural_equal(lowlite.to_relax(model), Expected)


def test_a_quantized_layer_multiplies_integers():
    b = Builder()
    x = b.input((1, 2), "int8", scale=0.5)
    weights = b.constant([[1, 2], [3, 4], [5, 6]], "int8", scale=0.5)
    y = b.tensor((1, 3), "int8", scale=1.0, zero_point=7)
    model = b.build(b.op("FULLY_CONNECTED", [x, weights, None], y))

    @I.ir_module
    class Expected:
        @R.function
        def main(x: R.Tensor((1, 2), "int8")):
            with R.dataflow():
                total = R.matmul(x, R.const([[1, 3, 5], [2, 4, 6]], "int8"), out_dtype="int32")
                real = R.astype(total, "float32")
                scaled = R.multiply(real, R.const(0.25))
                rounded = R.round(scaled)
                shifted = R.add(rounded, R.const(7.0))
                raised = R.maximum(shifted, R.const(-128.0))
                clamped = R.minimum(R.const(127.0), raised)
                y = R.astype(clamped, "int8")
                R.output(y)
            return y

    tvm.ir.assert_structural_equal(lowlite.to_relax(model), Expected)


def test_dilate_exports_once_for_any_dilation():
    x = np.float32([[1, 2, 3], [4, 5, 6]])
    model = OneNode("DILATE", fed(x), fed([1, 1]), fed(0.0)).model
    module = lowlite.to_relax(model)
    assert re.search(r"R.Tensor\(\(s0 \+ 1, s1 \* 2 \+ 1\), dtype=.float32", module.script())
    run = built(module)
    for dilations in ([1, 1], [2, 3], [7, 1]):
        inputs = [x, np.int32(dilations), np.float32(-1)]
        assert_close(run(*inputs), litert(model, inputs), relative=0)
    with pytest.raises(AssertionError, match=r"node 0 \(DILATE\): a size is outside 1\.\."):
        run(x, np.int32([2, 0]), np.float32(-1))


def test_exact_convolution_gives_the_reference_bytes_at_any_size(rng):
    b = Builder()
    x = b.input((1, 6, 6, 3), "int8", scale=0.02, zero_point=-5, shape_signature=(-1, -1, -1, 3))
    scales = rng.uniform(0.005, 0.02, 4)
    weights = b.constant(rng.integers(-127, 128, (4, 3, 2, 3)), "int8", scale=scales)
    bias = b.constant(rng.integers(-999, 999, 4), "int32", scale=0.02 * scales)
    y = b.tensor((1, 3, 6, 4), "int8", scale=0.07, zero_point=3)
    model = b.build(b.op("CONV_2D", [x, weights, bias], y, padding="SAME", stride_h=2, stride_w=1))
    module = lowlite.to_relax(model, exact=True)
    assert "float" not in module.script()
    run = built(module)
    for shape in ((1, 6, 6, 3), (2, 7, 3, 3)):
        image = rng.integers(-128, 128, shape, np.int8)
        assert_telling(want := litert(model, [image]))
        assert_close(run(image), want)


def test_composites_are_taken_whole(rng):
    b = Builder()
    x = b.input((1, 3, 4, 2))
    y = b.op("PRELU", [x, [[[0.1, -0.5]]]], b.tensor(x.shape))
    y = b.op("RESIZE_NEAREST_NEIGHBOR", [y, [6, 8]], b.tensor((1, 6, 8, 2)))
    y = b.op("RESIZE_BILINEAR", [y, [5, 11]], b.tensor((1, 5, 11, 2)), half_pixel_centers=True)
    y = b.op("LOG_SOFTMAX", [y], b.tensor(y.shape))
    model = b.build(y, b.op("ARG_MAX", [x, 2], b.tensor((1, 3, 2), "int32"), output_type="INT32"))
    module, inputs = lowlite.to_relax(model), random_inputs(model, rng)
    assert operators(module)[:4] == ["nn.prelu", *["image.resize2d"] * 2, "nn.log_softmax"]
    assert "argmax" in operators(module)
    assert_close(built(module)(*inputs), litert(model, inputs))


def test_a_long_loop_with_a_branch_and_a_batch():
    def trip(b, i, x):
        is_early = b.op("LESS", [i, 3], b.tensor((), "bool"))
        doubled, raised = (
            (lambda b, x: binary(b, "ADD", x, x)),
            lambda b, x: binary(b, "ADD", x, 1.0),
        )
        return [choice(b, is_early, x, doubled, raised)]

    b = Builder()
    count, x = b.input((), "int32"), b.input((1, 2), shape_signature=(-1, 2))
    run = built(lowlite.to_relax(b.build(counted_loop(b, count, [x], trip))))
    x = np.float32([[1, 2], [3, 4], [5, 6]])
    # The last would overflow the stack if each trip were one call deeper.
    for trips, want in ((0, x), (2, 4 * x), (30_003, 8 * x + 30_000)):
        assert_close(run(np.int32(trips), x), [want], relative=0)


def test_state_trails_the_inputs_and_outputs_of_step():
    b = Builder()
    initialize(b, [10, 20])
    x = b.input((2,))
    assign(b, total := binary(b, "ADD", read(b, (2,)), x))
    model = b.build(binary(b, "MUL", total, x))
    run, oracle, x = built(lowlite.to_relax(model)), litert_interpreter(model), np.float32([1, 2])
    state = run(name="initial_state")
    assert_close(state, [np.float32([10, 20])])
    for _ in range(3):
        y, *state = run(x, *state, name="step")
        assert_close([y], invoke(oracle, [x]))
    assert_close(run(x), litert(model, [x]))


def test_a_refusal_names_the_operator(capfd):
    b = Builder()
    number = b.op("CAST", [b.input((2,))], b.tensor((2,), "complex64"))
    with pytest.raises(UnsupportedError, match=r"node 0 \(CAST\).*complex64"):
        lowlite.to_relax(b.build(number))
    with pytest.raises(UnsupportedError, match=r"node 0 \(EXPAND_DIMS\)"):
        lowlite.to_relax(OneNode("EXPAND_DIMS", fed([1.0, 2.0]), fed(0)).model)
    assert capfd.readouterr().err == ""


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "tvm", None)
    with pytest.raises(UnsupportedError, match=r"pip install '\.\[tvm\]'"):
        lowlite.to_relax(dense())
