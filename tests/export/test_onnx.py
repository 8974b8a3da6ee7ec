"""Exports, passed through ONNX's checker and run in ONNX Runtime."""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
import programs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import assert_close, assert_telling, invoke, litert, litert_interpreter, random_inputs

import lowlite
from lowlite import Builder, ir
from lowlite.cli import main
from lowlite.compiler.sizes.markers import MARKERS
from lowlite.errors import UnsupportedError
from lowlite.export.onnx import translate
from lowlite.export.onnx.scope import RULES
from lowlite.ir import evaluator
from lowlite.ir.primitives import ELEMENTWISE_FUNCTIONS

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

PROJECT = Path(__file__).parents[2]
DIGITS = PROJECT / "examples" / "digits.tflite"
INTEGERS = ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"]


def run(exported, inputs, **state):
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options)
    names = [x.name for x in session.get_inputs()]
    return session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)) | state)


def operators(exported):
    return [node.op_type for node in exported.graph.node]


def sizes(values):
    return [[n.dim_param or n.dim_value for n in x.type.tensor_type.shape.dim] for x in values]


def assert_exports(model, *runs, exact=False, steps=0):
    exported = lowlite.to_onnx(model, exact=exact)
    for inputs in runs:
        assert_close(run(exported, inputs), litert(model, inputs), steps=steps)
    return exported


def assert_like_evaluator(function, *inputs):
    region = ir.trace(function, [ir.Type(x.dtype, x.shape) for x in inputs])
    program = ir.Program(region.inputs, region.outputs, output_names=["y"] * len(region.outputs))
    got, want = run(translate(program, exact=True), inputs), ir.evaluate(program, inputs)
    assert_close(got, want, relative=0)


def extremes(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    numbers = [low, low + 1, -7, -1, 0, 1, 3, 31, 32, 64, 2**31, 2**32 + 5, high - 1, high]
    return np.array([n for n in numbers if low <= n <= high], dtype)


def test_every_primitive_has_a_rule():
    control = {"read_size", "checked", "composite", "branch", "loop", "host"}
    assert set(RULES) == set(evaluator.RULES) - {"constant", *MARKERS} | control


def test_a_product_with_a_scale_for_each_block(rng):
    x, weights = rng.integers(-128, 128, (2, 5, 12), np.int8)
    assert_like_evaluator(ir.scaled_contract, x, weights, np.float32(rng.integers(-9, 9, (5, 3))))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_functions_at_their_extremes(dtype):
    names = [(name, n) for name, (n, kinds) in ELEMENTWISE_FUNCTIONS.items() if "i" in kinds]
    assert_like_evaluator(
        lambda *x: [ir.elementwise(name, *x[:count]) for name, count in names],
        *np.meshgrid(extremes(dtype), extremes(dtype)),
    )


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_reductions_wrap_and_keep_every_bit(dtype, rng):
    def reductions(x):
        combiners = ["add", "multiply", "maximum", "minimum", "and", "or"]
        totals = [ir.reduce(x, combiner, [1]) for combiner in combiners]
        return [*totals, ir.scan(x, combiner="maximum", axis=0), ir.argsort(x, descending=True)]

    assert_like_evaluator(reductions, rng.choice(extremes(dtype), (9, 19)))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(arrays(np.float32, 8))
def test_conversions_saturate_and_sorting_places_nan(x):
    assert_like_evaluator(lambda x: [ir.argsort(x), *(ir.convert(x, t) for t in INTEGERS)], x)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(arrays(np.float32, 8, elements=st.floats(width=32, allow_nan=False)))
def test_bitcasts(x):
    assert_like_evaluator(lambda x: [ir.bitcast(x, np.int32), ir.bitcast(x, np.uint8)], x)
    assert_like_evaluator(lambda x: ir.bitcast(x, np.float32), x.view(np.int32))


@pytest.mark.parametrize("rounding", ["even", "twice", "once", "narrow"])
def test_roundings(rounding):
    x, scales = np.arange(-600, 600, dtype=np.int32).reshape(-1, 3), [0.25, 0.0371, 1.5]
    assert_like_evaluator(lambda x: ir.requantize(x, scales, 3, np.int8, (-99, 99), rounding), x)


def test_indices_are_clamped_or_dropped_and_the_last_write_wins(rng):
    def indexed(x, updates, index):
        start = ir.gather(index, 0)
        return [
            *(ir.scatter(x, updates, index, combiner=c) for c in ("replace", "add", "maximum")),
            ir.gather(x, index, index),
            ir.update_slice(x, ir.slice(updates, [0, 0], [2, 2]), [start, start]),
            ir.dynamic_slice(x, [start, start], [3, 1]),
        ]

    x, updates = (rng.integers(-99, 99, (n, 3), np.int16) for n in (4, 6))
    assert_like_evaluator(indexed, x, updates, np.int32([9, 1, -1, 1, 3, 4]))


def classifier(rng):
    b = Builder()
    x = b.input((1, 8, 8, 3), name="image", shape_signature=(-1, 8, 8, 3))

    def normal(*shape):
        return rng.normal(0, 0.3, shape).astype(np.float32)

    def layer(op, x, weights, **options):
        options |= {"padding": "SAME", "stride_h": 1, "stride_w": 1}
        return b.op(op, [x, weights, normal(4)], b.tensor((1, 8, 8, 4)), **options)

    x = layer("CONV_2D", x, normal(4, 3, 3, 3), fused_activation_function="RELU6")
    y = layer("DEPTHWISE_CONV_2D", x, normal(1, 3, 3, 4), depth_multiplier=1)
    x = b.op("ADD", [x, y], b.tensor((1, 8, 8, 4)))
    x = b.op("DEPTH_TO_SPACE", [x], b.tensor((1, 16, 16, 1)), block_size=2)
    x = b.op("RELU", [x], b.tensor((1, 16, 16, 1)))
    x = b.op("SPACE_TO_DEPTH", [x], b.tensor((1, 4, 4, 16)), block_size=4)
    pool = dict.fromkeys(["filter_height", "filter_width", "stride_h", "stride_w"], 2)
    x = b.op("MAX_POOL_2D", [x], b.tensor((1, 2, 2, 16)), padding="VALID", **pool)
    x = b.op("FULLY_CONNECTED", [x, normal(5, 64), None], b.tensor((1, 5)))
    return b.build(b.op("SOFTMAX", [x], b.tensor((1, 5), name="scores"), beta=1.0))


def test_a_network_has_standard_forms_its_names_and_an_open_batch(rng):
    runs = [[rng.normal(size=(batch, 8, 8, 3)).astype(np.float32)] for batch in (1, 3)]
    exported = assert_exports(classifier(rng), *runs)
    standard = "Transpose Conv Clip Conv Add DepthToSpace Relu SpaceToDepth MaxPool MatMul Softmax"
    assert [name for name in operators(exported) if name != "Reshape"] == standard.split()
    ends = [*exported.graph.input, *exported.graph.output]
    assert [x.name for x in ends] == ["image", "scores"]
    assert sizes(ends) == [["batch", 8, 8, 3], ["batch", 5]]


@pytest.mark.parametrize("exact", [False, True])
def test_a_quantized_network(exact, rng):
    inputs = random_inputs(DIGITS, rng)
    assert_telling(litert(DIGITS, inputs))
    exported = assert_exports(DIGITS, inputs, exact=exact, steps=0 if exact else 1)
    layers = {"ConvInteger"} if exact else {"Conv", "QuantizeLinear", "DequantizeLinear"}
    assert layers <= set(operators(exported))


def test_inputs_share_a_size_only_where_the_model_lines_them_up(rng):
    b = Builder()
    x, y, z = (b.input((1, 2), name="x", shape_signature=(-1, 2)) for _ in range(3))
    mean = b.op("MEAN", [y, [0]], b.tensor((2,)))
    model = b.build(programs.binary(b, "ADD", x, z), mean)
    exported = assert_exports(model, [rng.random((n, 2), np.float32) for n in (3, 5, 3)])
    assert [shape[0] for shape in sizes(exported.graph.input)] == ["batch", "input1_axis0", "batch"]


def test_a_size_that_an_operator_needs_is_fixed_with_a_warning():
    b, format = Builder(), {"scale": 0.1, "zero_point": 0}
    x = b.input((1, 4), "int8", shape_signature=(-1, -1), **format)
    model = b.build(b.op("REDUCE_PROD", [x, [1]], b.tensor((1,), "int8", **format)))
    with pytest.warns(UserWarning, match=r"\[batch, 4\]. node 0 \(REDUCE_PROD\)"):
        assert sizes(lowlite.to_onnx(model, exact=True).graph.input) == [["batch", 4]]


@pytest.mark.parametrize("scale", [0.013, 0.11])
@pytest.mark.parametrize("count", [1, 3, 8, 33])
def test_an_exact_quantized_mean_keeps_its_count_open(count, scale, rng):
    b = Builder()
    x = b.input((1, 4), "int8", shape_signature=(-1, -1), scale=0.05, zero_point=7)
    model = b.build(b.op("MEAN", [x, [1]], b.tensor((1,), "int8", scale=scale, zero_point=-3)))
    inputs = [rng.integers(-128, 128, (200, count), np.int8)]
    exported = assert_exports(model, inputs, exact=True, steps=0)
    assert sizes(exported.graph.input) == [["batch", "input0_axis1"]]


def test_state_trails_and_has_its_first_value_as_a_default(rng):
    model, x = programs.recurrent(), [rng.random((1, 4), np.float32)]
    exported, interpreter, state = lowlite.to_onnx(model), litert_interpreter(model), {}
    assert [output.name for output in exported.graph.output][1:] == ["next_state_0"]
    for _ in range(3):
        y, state["state_0"] = run(exported, x, **state)
        assert_close([y], invoke(interpreter, x))


def test_a_loop_that_grows_and_a_size_that_the_data_decides(rng):
    x = rng.random((2, 3), np.float32)
    exported = assert_exports(programs.growing(), [x, np.int32(0)], [x, np.int32(3)])
    assert "Loop" in operators(exported)
    exported = assert_exports(programs.positives(), [np.float32([1, 0, 2, -1, 0, 3, 0, 0])])
    assert run(exported, [np.zeros(8, np.float32)])[0].shape == (0, 1)


def test_a_run_time_shape_may_hold_minus_one(rng):
    b = Builder()
    model = b.build(b.op("RESHAPE", [b.input((3, 4)), b.input((2,), "int32")], b.tensor((2, 6))))
    x = rng.random((3, 4), np.float32)
    exported = assert_exports(model, [x, np.int32([-1, 2])], [x, np.int32([4, 3])])
    with pytest.raises(Exception, match=r"node 0 \(RESHAPE\): a size is outside"):
        run(exported, [x, np.int32([-2, 2])])


def test_suppression_with_and_without_ties(rng):
    b = Builder()
    operands = [b.input((40, 4)), b.input((40,)), b.input((), "int32"), 0.4, 0.1]
    outputs = [b.tensor((1,), "int32"), b.tensor((), "int32")]
    model = b.build(*b.op("NON_MAX_SUPPRESSION_V4", operands, outputs))
    boxes, scores = rng.random((40, 4), np.float32), rng.random(40, np.float32)
    runs = [[boxes, x, np.int32(size)] for x in (scores, scores.round(1)) for size in (3, 50)]
    assert "NonMaxSuppression" in operators(assert_exports(model, *runs))


def test_refusals_name_the_operator():
    with pytest.raises(UnsupportedError, match=r"\(HASHTABLE_FIND\): .* string"):
        lowlite.to_onnx(programs.vocabulary())
    b = Builder()
    model = b.build(b.op("SUM", [b.input((2, 2)), b.input((1,), "int32")], b.tensor((2,))))
    with pytest.raises(UnsupportedError, match=r"node 0 \(SUM\)"):
        lowlite.to_onnx(model)


def test_the_command_refuses_a_missing_extra_and_its_own_input(tmp_path, monkeypatch, capsys):
    programs.dense().save(path := tmp_path / "dense.tflite")
    arguments = ["export", str(path), "--to", "onnx", "-o"]
    assert main([*arguments, str(path)]) == 2
    assert "would overwrite" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert main([*arguments, str(tmp_path / "dense.onnx")]) == 2
    assert "pip install '.[onnx]'" in capsys.readouterr().err


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    ("window", "padding", "side"), [(2, "VALID", 6), (3, "SAME", 6), (12, "VALID", 1)]
)
def test_a_quantized_average_pool_is_one_operator_and_rounds_alike(
    dtype, window, padding, side, rng
):
    b = Builder()
    x = b.input((2, 12, 12, 500), dtype, scale=0.1, zero_point=9)
    y = b.tensor((2, side, side, 500), dtype, scale=0.1, zero_point=9)
    sizes = {"filter_height": window, "filter_width": window, "stride_h": 2, "stride_w": 2}
    model = b.build(b.op("AVERAGE_POOL_2D", [x], y, padding=padding, **sizes))
    inputs = random_inputs(model, rng)
    others = set(operators(assert_exports(model, inputs))) - {"Transpose", "Reshape"}
    pool = "GlobalAveragePool" if side == 1 else "AveragePool"
    assert others == {"DequantizeLinear", pool, "QuantizeLinear"}
    assert_exports(model, inputs, exact=True)
