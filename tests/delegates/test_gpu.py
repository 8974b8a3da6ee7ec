"""No installable LiteRT runs the GPU delegate's parser, so these verdicts follow its source."""

import numpy as np
import pytest
from delegates.rule_cases import assert_accepts, assert_refuses, assert_warns, cases

import lowlite
from lowlite.delegates.targets.gpu.compatibility import BINARY, UNARY

X, M, BIAS = "float32 1x4x4x2", "float32 2x4", "float32 2 const"
BASIC_LSTM = {"kernel_type": "BASIC", "fused_activation_function": "TANH"}
WINDOW = {"struct": [1, 2, 2, 2, 2]}
GOOD = cases(
    (f"{UNARY} HARD_SWISH LEAKY_RELU RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 SOFTMAX", [X], X),
    (f"{BINARY} ADD ADD_N MUL BATCH_MATMUL CONCATENATION PACK", [X, X], X),
    ("PRELU", [X, BIAS], X),
    ("CAST", ["int32 2x4"], M),
    ("QUANTIZE", [M], "int8 2x4"),
    ("DEQUANTIZE", ["int8 2x4"], M),
    ("SELECT SELECT_V2", ["bool 2", "float32 2x2x2", "float32 const"], "float32 2x2x2"),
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
    ("STRIDED_SLICE", [X, [0] * 4, [1, 4, 4, 2], [1] * 4], X),
    ("UNPACK", [M], ["float32 4"] * 2, {"num": 2}),
    ("CUSTOM:MaxUnpooling2D", [X, X], X, WINDOW),
    ("CUSTOM:MaxPoolingWithArgmax2D", [X], [X, X], WINDOW),
    ("CUSTOM:Convolution2DTransposeBias", [X, "float32 2x3x3x2 const", BIAS], X, WINDOW),
    ("ONE_HOT", ["int32 1x4", 3, 1.0, 0.0], "float32 1x4x3", {"axis": -1}),
    ("CUSTOM:Resampler", [X, X], X),
)
OTHERS = cases(("CEIL", [X], X), ("LESS", [M, M], "bool 2x4"))
SPLITS = cases(("SPLIT", [0, M], [M, M]), ("SPLIT_V", [M, [1, 1], 0], [M, M]))
DEPTHWISE = GOOD["DEPTHWISE_CONV_2D"]

REFUSED = [
    (OTHERS["CEIL"], "CEIL is not supported on the GPU"),
    (GOOD["ABS"].but({0: f"{X} const"}), "the computed inputs are []"),
    (GOOD["SUB"].but({0: BIAS, 1: BIAS}), "needs 1 or 2 of the inputs"),
    (GOOD["SUB"].but(fused_activation_function="SIGN_BIT"), "is SIGN_BIT"),
    (GOOD["ADD_N"].but({2: X}), "the number of inputs is 3"),
    (GOOD["CAST"].but({0: "int8 2x4"}), "from int8 to float32"),
    (GOOD["DEQUANTIZE"].but({0: "int16 2x4"}), "input 0 is int16"),
    (GOOD["SELECT"].but({0: "bool 3"}), "the condition has shape [3]"),
    (GOOD["SELECT"].but({1: "float32 4"}), "input 1 has shape [4]"),
    (GOOD["SELECT"].but({0: "bool 4", 1: M}, M), "input 1 is computed and has rank 2"),
    (GOOD["SOFTMAX"].but(beta=2), "beta is 2"),
    (GOOD["MEAN"].but({1: "int32 1"}), "input 1 is set at run time"),
    (GOOD["SUM"].but({1: np.int64(1)}), "input 1 is int64"),
    (GOOD["CUMSUM"].retyped("float32", "int32"), "input 0 is int32"),
    (GOOD["CONV_2D"].but({1: "float32 2x3x3x2", 2: "float32 2"}), "are [0, 1, 2]"),
    (GOOD["CONV_2D"].but(stride_w=0), "stride_w is 0"),
    (GOOD["CONV_2D"].but(dilation_h_factor=0), "dilation_h_factor is 0"),
    (DEPTHWISE.but({2: None}), "the bias has 1 of 2 channels"),
    (DEPTHWISE.but({}, "float32 2x4x4x2"), "the batch goes from 1 to 2"),
    (DEPTHWISE.but(depth_multiplier=2), "the input gives 4 of 2 channels"),
    (GOOD["FULLY_CONNECTED"].but({0: f"{M} const"}), "input 0 is constant"),
    (GOOD["FULLY_CONNECTED"].but({0: X}, keep_num_dims=True), "from 4 to 2"),
    (GOOD["LSTM"].but(kernel_type="FULL"), "5 inputs and 4 outputs"),
    (GOOD["LSTM"].but({2: M}), "1 of them constant"),
    (GOOD["LSTM"].but(cell_clip=3), "cell_clip is 3"),
    (GOOD["MAX_POOL_2D"].but(filter_width=0), "filter_width is 0"),
    (GOOD["RESIZE_BILINEAR"].but(align_corners=True, half_pixel_centers=True), "both are set"),
    (GOOD["SPACE_TO_DEPTH"].but(block_size=1), "block_size is 1"),
    (GOOD["RESHAPE"].but({1: "int32 2"}), "are [0, 1]"),
    (GOOD["GATHER"].retyped("float32", "int32"), "output 0 is int32"),
    (GOOD["GATHER"].but({1: [[0]]}), "input 1 has rank 2"),
    (GOOD["PAD"].but({0: M, 1: [[0, 0]] * 2}), "shape [2, 2]"),
    (GOOD["MIRROR_PAD"].but(mode="SYMMETRIC"), "mode is SYMMETRIC"),
    (GOOD["SLICE"].but({0: M}), "input 0 has rank 2"),
    (GOOD["STRIDED_SLICE"].but(shrink_axis_mask=1), "shrink_axis_mask is 1"),
    (GOOD["ONE_HOT"].but(axis=0), "axis is 0"),
    (GOOD["ONE_HOT"].but({0: "int32 2x4"}), "shape [2, 4]"),
    (GOOD["ONE_HOT"].but({2: BIAS}), "input 2 has shape [2]"),
    (GOOD["CUSTOM:MaxUnpooling2D"].but(struct=[]), "the strides are (0, 0)"),
    (GOOD["CUSTOM:Resampler"].but({1: "float32 1x4x4x1"}), "the warp has shape [1, 4, 4, 1]"),
    (GOOD["LSTM"].but({}, M, M, M, "float32 2x6"), "output 3 has a depth of 6"),
    (GOOD["CONV_2D"].retyped("float32", "int16"), "input 0 is int16"),
    (GOOD["ADD"].retyped("float32", "int32"), "output 0 is int32"),
    (GOOD["ABS"].retyped("1x4", "1x1x4"), "input 0 has rank 5"),
    (GOOD["CONV_2D"].but(version=7), "the operator version is 7"),
    (OTHERS["LESS"], "output 0 has 0 readers"),
    (GOOD["CAST"].but({0: "bool 2x4"}), "no node computes input 0"),
    (GOOD["SLICE"].but({1: "int32 4"}), "input 1 is int32"),
]
STRIDED, MATMUL, DENSE = GOOD["STRIDED_SLICE"], GOOD["BATCH_MATMUL"], GOOD["FULLY_CONNECTED"]
ROWS = STRIDED.but({0: "float32 2x4x2", 1: [0, 0, 0], 2: [2, 4, 2], 3: [1] * 3}, "float32 2x4x2")
FULL_LSTM = GOOD["LSTM"].but(dict.fromkeys(range(20), M), M, kernel_type="FULL")
TAKEN = [
    GOOD["MUL"].but({0: "float32 1x4", 1: "float32 2x1"}),
    GOOD["ADD"].but({1: "float32 const"}),
    DEPTHWISE.but(
        {1: "float32 1x1x1x4 const", 2: "float32 4 const"}, "float32 1x4x4x4", depth_multiplier=2
    ),
    MATMUL.but({1: "float32 2x2 const"}),
    ROWS.but(end_mask=1),
    STRIDED.but({1: [0, -3, 0, 0], 2: [1, -1, 4, 2], 3: [1, 1, 3, 1]}, "float32 1x2x2x2"),
    GOOD["PRELU"].but({1: "float32 4x4x2 const"}),
    GOOD["CONCATENATION"].but({1: f"{X} const"}),
]
FAILING = [
    (GOOD["ADD"].but({1: "float32"}), "input 1 has rank 0"),
    (GOOD["SUM"].but({1: [0, 1]}, "float32"), "output 0 has rank 0"),
    (GOOD["QUANTIZE"].but({}, "int8 2x4 channels"), "output 0 has 2 scales"),
    (GOOD["ABS"].but({0: "int8 2x4 plain"}, "int8 2x4"), "input 0 has 0 scales"),
    (GOOD["ABS"].but({0: f"{X} variable"}), "input 0 is a variable"),
    (GOOD["RELU"].but({0: f"{X} const"}), "input 0 is constant"),
    (GOOD["ADD"].but({0: BIAS, 1: BIAS}), "the computed inputs are []"),
    (GOOD["ADD"].but(fused_activation_function="SIGN_BIT"), "is SIGN_BIT"),
    (GOOD["SUB"].but({1: "float32 2x4x4x2 const"}), "input 1 has shape [2, 4, 4, 2]"),
    (GOOD["CONCATENATION"].but({0: M, 1: f"{M} const"}, M), "a constant of rank 2"),
    (GOOD["DEQUANTIZE"].but({0: "int8 2x4 const"}), "a constant of rank 2"),
    (GOOD["PACK"].but({1: f"{M} const"}), "input 1 is constant"),
    (GOOD["GATHER"].but({0: f"{M} const", 1: "int32 2"}), "input 0 is constant"),
    (GOOD["SELECT"].but({1: "float32 2x2x2 const"}), "input 1 is a constant of rank 3"),
    (GOOD["PRELU"].but({1: X}), "input 1 is set at run time"),
    (GOOD["PRELU"].but({1: "float32 1 const"}), "the slopes have shape [1]"),
    (GOOD["TRANSPOSE"].but({0: "float32 2", 1: [0]}, "float32 2"), "input 0 has rank 1"),
    (GOOD["CONV_2D"].but({2: "float32 2"}), "the computed inputs are [0, 2]"),
    (GOOD["CONV_2D"].but({1: "float32 2x3x3x1"}), "with 1 channels for the input's 2"),
    (MATMUL.but({0: f"{X} const"}), "input 0 is constant"),
    (MATMUL.but({1: f"{X} const"}), "input 1 is a constant of rank 4"),
    (DENSE.but({1: "int4 2x4 const"}), "input 1 is int4"),
    (DENSE.but({1: "int8 2x4 const blocks"}), "input 1 is int8 with no scale"),
    (DENSE.but({0: "float32 4x2"}), "shape [4, 2] for a depth of 4"),
    (FULL_LSTM, "a batch of 2"),
    (STRIDED.but({3: [1, -1, 1, 1]}), "the strides are [1, -1, 1, 1]"),
    (STRIDED.but({2: [1, 9, 4, 2]}), "from [0, 0, 0, 0] to [1, 9, 4, 2]"),
    (ROWS, "from [0, 0, 0] to [2, 4, 2]"),
]


@pytest.mark.parametrize("case", [*GOOD.values(), *TAKEN], ids=str)
def test_accepted(case):
    assert_accepts("gpu", case)


@pytest.mark.parametrize(("case", "found"), REFUSED, ids=str)
def test_refused(case, found):
    assert_refuses("gpu", case, found)


@pytest.mark.parametrize(("case", "found"), FAILING, ids=str)
def test_failures(case, found):
    assert_warns("gpu", case, found)
    assert_warns("gpu", case, "the whole delegate fails")


def test_options_that_are_ignored():
    assert_warns("gpu", MATMUL.but(adj_y=True), "adj_y is True; on the GPU")
    assert_warns("gpu", GOOD["CUMSUM"].but(reverse=True), "the result is wrong")


@pytest.mark.parametrize("case", SPLITS.values(), ids=str)
def test_splits_depend_on_opencl(case):
    verdict = case.verdict("gpu")
    assert (verdict.delegated, verdict.warnings) == (True, ())
    assert "OpenCL" in verdict.notes[0]


@pytest.mark.parametrize(
    ("op", "fails"),
    [("ADD", False), ("CONCATENATION", False), ("SUB", True), ("BATCH_MATMUL", True)],
)
def test_one_tensor_on_both_sides(op, fails):
    b = lowlite.Builder()
    x = b.input((1, 2, 2))
    (verdict,) = lowlite.check(b.build(b.op(op, [x, x], b.tensor((1, 2, 2)))), "gpu").nodes
    assert bool(verdict.warnings) == fails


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


@pytest.mark.parametrize(("dtype", "accepted"), [("float32", True), ("int32", False)])
def test_a_comparison_must_end_in_floats(dtype, accepted):
    b = lowlite.Builder()
    mask = b.op("LESS", [b.input((4,)), 0.0], b.tensor((4,), "bool"))
    model = b.build(b.op("ABS", [b.op("CAST", [mask], b.tensor((4,), dtype))], b.tensor((4,))))
    assert lowlite.check(model, target="gpu").nodes[0].accepted == accepted


@pytest.mark.parametrize(
    ("first", "second", "accepted"),
    [
        ("1x16x8", "16x8", False),
        ("1x16x8", "8", True),
        ("1x4x4x2", "4x4x2", True),
        ("3x4x4x2", "4x4x2", False),
        ("1x4x4x2", "1x1", True),
        ("3x4x4x2", "3x2", True),
        ("1x4x4x2", "4x2", False),
    ],
)
@pytest.mark.parametrize("op", ["ADD", "MUL"])
def test_unequal_ranks(op, first, second, accepted):
    for shapes in ((first, second), (second, first)):
        case = GOOD[op].but(enumerate(f"float32 {shape}" for shape in shapes))
        assert case.verdict("gpu").accepted == accepted
