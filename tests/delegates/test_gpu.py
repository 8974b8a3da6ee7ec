"""No installable LiteRT runs the GPU check; the verdicts here are TensorFlow 2.15.1's analyzer's,
except for float16 and sparse weights, which it cannot see."""

import numpy as np
import pytest
from delegates.rule_cases import assert_accepts, assert_refuses, assert_warns, cases
from hypothesis import given, settings
from hypothesis import strategies as st

import lowlite
from lowlite.delegates.targets.gpu.compatibility import BINARY, UNARY

X, M, BIAS = "float32 1x4x4x2", "float32 2x4", "float32 2 const"
BASIC_LSTM = {"kernel_type": "BASIC", "fused_activation_function": "TANH"}
GOOD = cases(
    (f"{UNARY} HARD_SWISH LEAKY_RELU RELU RELU6 RELU_N1_TO_1 SOFTMAX", [X], X),
    (f"{BINARY} ADD ADD_N MUL BATCH_MATMUL CONCATENATION PACK", [X, X], X),
    ("PRELU", [X, BIAS], X),
    ("CAST", ["int32 2x4"], M),
    ("QUANTIZE", [M], "int8 2x4"),
    ("DEQUANTIZE", ["int8 2x4"], M),
    ("SELECT SELECT_V2", ["bool 2x4", M, "float32 const"], M),
    ("CUMSUM MEAN REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM", [M, 1], M),
    ("CONV_2D", [X, "float32 2x3x3x2 const", BIAS], X),
    ("DEPTHWISE_CONV_2D", [X, "float32 1x3x3x2 const", BIAS], X),
    ("TRANSPOSE_CONV", [[1, 4, 4, 2], "float32 2x3x3x2 const", X], X),
    ("FULLY_CONNECTED", [M, "float32 2x4 const", BIAS], "float32 2x2"),
    ("LSTM", [M, M, f"{M} const", BIAS, M], [M] * 4, BASIC_LSTM),
    ("AVERAGE_POOL_2D MAX_POOL_2D", [X], X, {"filter_height": 2, "filter_width": 2}),
    ("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", [X, [4, 4]], X),
    ("DEPTH_TO_SPACE SPACE_TO_DEPTH", [X], X, {"block_size": 2}),
    ("GATHER RESHAPE TILE TRANSPOSE", [M, [1, 0]], M),
    ("MIRROR_PAD PAD PADV2", [X, [[0, 0]] * 4], X),
    ("SLICE", [X, [0] * 4, [1] * 4], X),
    ("STRIDED_SLICE", [X, [0] * 4, [1] * 4, [1] * 4], X),
    ("SPLIT", [0, M], [M, M]),
    ("SPLIT_V", [M, [1, 1], 0], [M, M]),
    ("ONE_HOT", ["int32 1x4", 3, 1.0, 0.0], "float32 1x4x3", {"axis": -1}),
    ("CUSTOM:Resampler", [X, X], X),
)
OTHERS = cases(("CEIL RELU_0_TO_1 CUSTOM:MaxUnpooling2D", [X], X), ("LESS", [M, M], "bool 2x4"))
DEPTHWISE = GOOD["DEPTHWISE_CONV_2D"]

REFUSED = [
    (OTHERS["CEIL"], "CEIL is not supported on the GPU"),
    (OTHERS["RELU_0_TO_1"], "the delegate itself may run it"),
    (GOOD["ABS"].but({0: f"{X} const"}), "not constant are []"),
    (GOOD["SUB"].but({0: BIAS, 1: BIAS}), "not constant is 1 or 2"),
    (GOOD["SUB"].but(fused_activation_function="SIGN_BIT"), "is SIGN_BIT"),
    (GOOD["ADD_N"].but({2: X}), "the number of inputs is 3"),
    (GOOD["MUL"].but({0: "float32 1x4", 1: "float32 2x1"}), "[1, 4] and [2, 1]"),
    (GOOD["CAST"].but({0: "int8 2x4"}), "from int8 to float32"),
    (GOOD["DEQUANTIZE"].but({0: "int16 2x4"}), "input 0 is int16"),
    (GOOD["SELECT"].but({1: "int32 2x4"}), "input 1 is int32"),
    (GOOD["SELECT"].but({1: "float32 4"}), "input 1 has shape [4]"),
    (GOOD["SELECT"].but({1: f"{M} const"}), "input 1 is a constant of rank 2"),
    (GOOD["SOFTMAX"].but(beta=2), "beta is 2"),
    (GOOD["MEAN"].but({1: "int32 1"}), "input 1 is set at run time"),
    (GOOD["SUM"].but({1: np.int64(1)}), "input 1 is int64"),
    (GOOD["CUMSUM"].retyped("float32", "int32"), "input 0 is int32"),
    (GOOD["CONV_2D"].but({1: "float32 2x3x3x2", 2: "float32 2"}), "are [0, 1, 2]"),
    (GOOD["CONV_2D"].but(stride_w=0), "stride_w is 0"),
    (GOOD["CONV_2D"].but(dilation_h_factor=0), "dilation_h_factor is 0"),
    (DEPTHWISE.but({2: None}), "the bias has 1 of 2 channels"),
    (DEPTHWISE.but({}, "float32 2x4x4x2"), "the batch goes from 1 to 2"),
    (DEPTHWISE.but(depth_multiplier=2), "depth_multiplier is 2 for 2 channels"),
    (GOOD["FULLY_CONNECTED"].but({0: f"{M} const"}), "input 0 is constant"),
    (GOOD["FULLY_CONNECTED"].but({0: X}, keep_num_dims=True), "from 4 to 2"),
    (GOOD["LSTM"].but(kernel_type="FULL"), "5 inputs and 4 outputs"),
    (GOOD["LSTM"].but({2: M}), "1 of them constant"),
    (GOOD["LSTM"].but(cell_clip=3), "cell_clip is 3"),
    (GOOD["MAX_POOL_2D"].but(filter_width=0), "filter_width is 0"),
    (GOOD["RESIZE_BILINEAR"].but(align_corners=True, half_pixel_centers=True), "both are set"),
    (GOOD["SPACE_TO_DEPTH"].but(block_size=1), "block_size is 1"),
    (GOOD["RESHAPE"].but({1: "int32 2"}), "are [0, 1]"),
    (GOOD["GATHER"].but({0: "int32 2x4"}), "input 0 is int32"),
    (GOOD["GATHER"].but({1: [[0]]}), "input 1 has rank 2"),
    (GOOD["PAD"].but({0: M, 1: [[0, 0]] * 2}), "shape [2, 2]"),
    (GOOD["MIRROR_PAD"].but(mode="SYMMETRIC"), "mode is SYMMETRIC"),
    (GOOD["SLICE"].but({0: M}), "input 0 has rank 2"),
    (GOOD["STRIDED_SLICE"].but(shrink_axis_mask=1), "shrink_axis_mask is 1"),
    (GOOD["ONE_HOT"].but(axis=0), "axis is 0"),
    (GOOD["ONE_HOT"].but({0: "int32 2x4"}), "shape [2, 4]"),
    (GOOD["ONE_HOT"].but({2: BIAS}), "input 2 has shape [2]"),
    (OTHERS["CUSTOM:MaxUnpooling2D"], "the delegate itself may run it"),
]
WARNED = [
    (GOOD["CONV_2D"].retyped("float32", "int16"), "input 0 is int16"),
    (GOOD["ADD"].retyped("float32", "int32"), "output 0 is int32"),
    (GOOD["ABS"].retyped("1x4", "1x1x4"), "input 0 has rank 5"),
    (GOOD["CONV_2D"].but(version=7), "the operator version is 7"),
    (OTHERS["LESS"], "output 0 has 0 readers"),
    (GOOD["CAST"].but({0: "bool 2x4"}), "no node computes input 0"),
    (GOOD["SLICE"].but({1: "int32 4"}), "input 1 is not constant"),
    (GOOD["PRELU"].but({1: X}), "input 1 is not constant"),
    (GOOD["ADD"].but({0: BIAS, 1: BIAS}), "both inputs are constant"),
]


@pytest.mark.parametrize("case", GOOD.values(), ids=str)
def test_accepted(case):
    assert_accepts("gpu", case)


@pytest.mark.parametrize(("case", "found"), REFUSED, ids=str)
def test_refused(case, found):
    assert_refuses("gpu", case, found)


@pytest.mark.parametrize(("case", "found"), WARNED, ids=str)
def test_warned(case, found):
    assert_warns("gpu", case, found)


@pytest.mark.parametrize(("dtype", "accepted"), [("float16", True), ("int8", False)])
def test_float16_weights_count_as_constants(dtype, accepted):
    b = lowlite.Builder()
    stored = [
        b.constant(np.ones(shape), dtype, scale=0.5 if dtype == "int8" else None)
        for shape in ((2, 1, 1, 2), (2,))
    ]
    weights = [b.op("DEQUANTIZE", [each], b.tensor(each.shape)) for each in stored]
    model = b.build(b.op("CONV_2D", [b.input((1, 4, 4, 2)), *weights], b.tensor((1, 4, 4, 2))))
    nodes = lowlite.check(model, target="gpu").nodes
    assert [verdict.accepted for verdict in nodes] == [True, True, accepted]


@pytest.mark.parametrize(("dtype", "warns"), [("float32", False), ("int32", True)])
def test_a_comparison_must_end_in_floats(dtype, warns):
    b = lowlite.Builder()
    mask = b.op("LESS", [b.input((4,)), 0.0], b.tensor((4,), "bool"))
    model = b.build(b.op("ABS", [b.op("CAST", [mask], b.tensor((4,), dtype))], b.tensor((4,))))
    assert bool(lowlite.check(model, target="gpu").nodes[0].warnings) == warns


@settings(max_examples=40)
@given(st.lists(st.sampled_from([(1, 1), (1, 3), (3, 1), (3, 3)]), min_size=1, max_size=4))
def test_mul_broadcasts_one_input_at_most(axes):
    shapes = list(zip(*axes, strict=True))
    first, second = (f"float32 {'x'.join(map(str, shape))}" for shape in shapes)
    verdict = GOOD["MUL"].but({0: first, 1: second}).verdict("gpu")
    assert verdict.accepted == (np.broadcast_shapes(*shapes) in shapes)


def test_a_node_that_fails_the_delegates_own_test_is_not_delegated():
    b = lowlite.Builder()
    y = b.op("ABS", [b.input((1, 2, 3, 4))], b.tensor((1, 2, 3, 4)))
    wide = b.op("RESHAPE", [y, [1, 1, 2, 3, 4]], b.tensor((1, 1, 2, 3, 4)))
    report = lowlite.check(b.build(wide), target="gpu")
    assert [(node.accepted, node.delegated) for node in report.nodes] == [
        (True, True),
        (True, False),
    ]
    assert "rank 5" in report.nodes[1].reasons[0]
    assert [cause.kind for cause in report.causes] == ["refusal"]
