from dataclasses import replace

import pytest
from delegates.rule_cases import Case, assert_accepts, assert_refuses, assert_warns, cases

from lowlite.delegates.targets import find_target

X, BIAS, MATRIX = "int8 1x8x8x2", "int32 2 const", "int8 2x4"
V2 = {"version": 2}
GOOD = cases(
    ("ADD SUB MUL MAXIMUM MINIMUM SQUARED_DIFFERENCE", [X, X], X, V2),
    ("RSQRT RELU RELU6 TANH LOGISTIC SOFTMAX QUANTIZE L2_NORMALIZATION", [X], X, V2),
    ("HARD_SWISH NEG SPACE_TO_DEPTH DEPTH_TO_SPACE", [X], X),
    ("MAX_POOL_2D AVERAGE_POOL_2D", [X], X, {"filter_height": 12, "filter_width": 12}),
    ("CONV_2D", [X, "int8 2x3x3x2 const channels", BIAS], X, {"version": 3, "stride_h": 3}),
    ("DEPTHWISE_CONV_2D", [X, "int8 1x2x2x2 const", BIAS], X, {"version": 3}),
    ("TRANSPOSE_CONV", [[1, 8, 8, 2], "int8 2x3x3x2 const", X, BIAS], X, {"version": 3}),
    ("FULLY_CONNECTED", [MATRIX, MATRIX, None], "int8 2x2", {"version": 4}),
    ("ARG_MAX ARG_MIN", [MATRIX, 1], "int32 2"),
    ("TRANSPOSE", [MATRIX, [1, 0]], "int8 4x2"),
    ("MEAN", [MATRIX, [1]], "int8 2"),
    ("PAD MIRROR_PAD", [MATRIX, [[0, 0], [1, 1]]], "int8 2x6"),
    ("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", [X, [65, 65]], "int8 1x65x65x2"),
    ("CONCATENATION PACK", [MATRIX, "uint8 2x4"], "int8 4x4"),
    ("RESHAPE", [MATRIX, [8]], "int8 8"),
    ("SPLIT", [0, MATRIX], ["int8 1x4", "int8 1x4"]),
    ("SLICE", [MATRIX, [0, 0], "int64 2 const"], MATRIX),
    ("STRIDED_SLICE", [MATRIX, [0, 0], [2, 4], [1, 1]], MATRIX, {"shrink_axis_mask": 1}),
)
CONV, DEPTHWISE, DENSE = GOOD["CONV_2D"], GOOD["DEPTHWISE_CONV_2D"], GOOD["FULLY_CONNECTED"]
both_revisions = pytest.mark.parametrize("target", ["hexagon", "hexagon-2026"])


@both_revisions
def test_each_operator_is_taken_as_bytes_and_not_as_float(target):
    assert GOOD.keys() == find_target(target).operators.keys()
    for case in GOOD.values():
        assert_accepts(target, case)
        assert_refuses(target, case.retyped("uint8", "int8").retyped("int8", "float32"), "float32")
        assert_refuses(target, case.but(version=5), "version is 5")


@both_revisions
@pytest.mark.parametrize(
    ("case", "found"),
    [
        (replace(GOOD["MEAN"], op="SUM"), "SUM is not supported"),
        (GOOD["RELU"].but(version=1), "version is 1"),
        (GOOD["RESHAPE"].but(version=2), "version is 2"),
        (GOOD["RESHAPE"].but({}, "int8 1x1x1x1x8"), "output 0 has rank 5"),
        (GOOD["RSQRT"].retyped("int8", "uint8"), "input 0 is uint8"),
        (GOOD["ADD"].but(fused_activation_function="TANH"), "activation is TANH"),
        (GOOD["MAX_POOL_2D"].but(fused_activation_function="RELU"), "activation is RELU"),
        (CONV.but(dilation_w_factor=2), "dilation_w_factor is 2"),
        (DEPTHWISE.but(dilation_h_factor=2, stride_w=2), "(2, 1) and the strides are (1, 2)"),
        (DEPTHWISE.but({1: "int8 1x2x2x4 const"}), "depth_multiplier is 2"),
        (DEPTHWISE.but({0: "int8 1x8x8x1"}, dilation_h_factor=2), "depth_multiplier is 2"),
        (replace(DENSE, inputs=[MATRIX, MATRIX]), "number of inputs is 2"),
        (DENSE.but({2: "int32 2"}), "input 2 is set at run time"),
        (DENSE.but(keep_num_dims=True), "keep_num_dims is True"),
        (DENSE.but(weights_format="SHUFFLED4x16INT8"), "weights_format is SHUFFLED4x16INT8"),
        (GOOD["PAD"].but({1: "int64 2x2 const"}), "input 1 is int64"),
        (GOOD["MEAN"].but({1: "int32 0"}), "input 1 is set at run time"),
        (replace(GOOD["MIRROR_PAD"], has_options=False), "mode is UNKNOWN"),
        (replace(GOOD["TRANSPOSE_CONV"], has_options=False), "padding is UNKNOWN"),
        (GOOD["RESIZE_BILINEAR"].but({1: [1, 2, 3]}), "has 3 elements"),
        (GOOD["SPLIT"].but({0: "int32"}), "input 0 is set at run time"),
        (GOOD["STRIDED_SLICE"].but(new_axis_mask=2), "new_axis_mask is 2"),
    ],
    ids=str,
)
def test_refuses(target, case, found):
    assert_refuses(target, case, found)


def test_one_input_channel_may_be_multiplied():
    assert_accepts("hexagon", DEPTHWISE.but({0: "int8 1x8x8x1"}))


def test_every_violation_is_reported_with_its_value_and_limit():
    case = CONV.but(stride_w=4, version=6, fused_activation_function="TANH")
    assert set(case.verdict("hexagon").reasons) == {
        "stride_w is 4, but Hexagon needs stride_h and stride_w to be at most 3",
        "the operator version is 6, but Hexagon needs the operator version to be at most 3",
        "the fused activation is TANH, but Hexagon needs "
        "the fused activation to be NONE, RELU, RELU6 or RELU_N1_TO_1",
    }


@pytest.mark.parametrize(
    ("case", "found"),
    [
        (DENSE.but({1: "int8 2x4 const channels"}), "have 2 scales"),
        (DENSE.but({1: "int8 2x4 const blocks"}), "blocks of 2"),
        (GOOD["MAX_POOL_2D"].but(filter_width=13), "window is 12x13"),
        (DEPTHWISE.but({1: "int8 1x1x3x2 const"}), "height is 1"),
        (Case("PACK", [], [X]), "number of inputs is 0"),
    ],
    ids=str,
)
def test_only_the_newer_revision_refuses(case, found):
    assert_accepts("hexagon", case)
    assert_refuses("hexagon-2026", case, found)


def test_only_the_older_revision_caps_a_resize():
    case = GOOD["RESIZE_BILINEAR"].but({1: [8, 66]}, "int8 1x8x66x2")
    assert_refuses("hexagon", case, "8x66")
    assert_accepts("hexagon-2026", case)


@both_revisions
@pytest.mark.parametrize(
    ("case", "found"),
    [
        (GOOD["ADD"].but({1: f"{X} plain"}), "input 1 is int8 without quantization"),
        (CONV.but({1: "int8 2x3x3x2"}), "input 1 is set at run time"),
        (GOOD["TRANSPOSE_CONV"].but({3: "int32 2"}), "input 3 is set at run time"),
        (GOOD["TRANSPOSE_CONV"].but(fused_activation_function="RELU"), "activation is RELU"),
        (GOOD["ARG_MAX"].but({1: "int32"}), "input 1 is set at run time"),
        (GOOD["STRIDED_SLICE"].but(offset=True), "offset is True"),
        (GOOD["MEAN"].but({1: [-1]}), "-1 at rank 2"),
    ],
    ids=str,
)
def test_warns(target, case, found):
    assert_warns(target, case, found)
