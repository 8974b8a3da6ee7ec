from dataclasses import replace

import numpy as np
import pytest
from delegates.rule_cases import (
    Case,
    assert_accepts,
    assert_refuses,
    assert_warns,
    cases,
    rules_never_broken,
)

import lowlite
from lowlite.delegates.targets import find_target
from lowlite.delegates.targets.armnn import visitors
from lowlite.model.sparsity import Level, Sparsity

X, M, BIAS = "float32 1x4x4x2", "float32 2x4", "float32 2 const"
VOLUME, FLAGS, HALVES = "float32 1x4x4x4x2", "bool 2x4", ["float32 1x4", "float32 1x4"]
GATES = [*["float32 4x4 const"] * 8, *[None] * 3, *["float32 4 const"] * 4, None, None]
STATES = [f"{M} variable"] * 2
GOOD = cases(
    (f"{visitors.ACTIVATIONS} {visitors.UNARY} FLOOR SOFTMAX LOG_SOFTMAX SQUEEZE CAST", [M], M),
    (f"{visitors.POOLS} {visitors.NORMALIZATIONS} SPACE_TO_DEPTH DEPTH_TO_SPACE", [X], X),
    (visitors.POOLS_3D, [VOLUME], VOLUME),
    (f"{visitors.ARITHMETIC} PRELU", [M, "float32 4"], M),
    (visitors.COMPARISONS, [M, M], FLAGS),
    ("LOGICAL_AND LOGICAL_OR", [FLAGS, FLAGS], FLAGS),
    ("LOGICAL_NOT", [FLAGS], FLAGS),
    ("CONV_2D DEPTHWISE_CONV_2D", [X, "float32 2x3x3x2", BIAS], X),
    ("CONV_3D", [VOLUME, "float32 1x1x1x2x2"], VOLUME),
    ("TRANSPOSE_CONV", [[1, 4, 4, 2], "float32 2x3x3x2 const", X], X),
    ("FULLY_CONNECTED", [X, M, BIAS], "float32 8x2"),
    ("BATCH_MATMUL", [M, "float32 4x2"], "float32 2x2"),
    ("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", [X, [1, 1], "int32 2x2 const"], X),
    (f"MEAN {visitors.REDUCTIONS}", [M, [1]], "float32 2"),
    ("ARG_MAX ARG_MIN", [M, 1], "int64 2"),
    ("CONCATENATION PACK", [M, M], "float32 4x4"),
    ("UNPACK", [M], HALVES),
    ("SPLIT", [0, M], HALVES),
    ("SPLIT_V", [M, [1, -1], 0], HALVES),
    ("RESHAPE", [M, [-1, 4]], M),
    ("EXPAND_DIMS", [M, -3], "float32 1x2x4"),
    ("TRANSPOSE", [M, [1, 0]], "float32 4x2"),
    ("SLICE", [M, [0, 0], [2, -1]], M),
    ("STRIDED_SLICE", [M, [0, 0], [2, 4], [1, 1]], M),
    ("GATHER GATHER_ND", [M, [1]], "float32 1x4"),
    ("SCATTER_ND", [[[0], [1]], M, [2, 4]], M),
    ("TILE", [M, [1, 1]], M),
    ("BROADCAST_TO", [M, [2, 4]], M),
    ("REVERSE_V2", [M, [0]], M),
    (visitors.RESIZES, [X, [4, 4]], X),
    ("PAD MIRROR_PAD", [M, [[0, 0], [3, 3]]], "float32 2x10"),
    ("PADV2", [M, [[0, 0], [3, 3]], 1.5], "float32 2x10"),
    ("FILL", [[2, 4], 1.5], M),
    ("SHAPE", [M], "int32 2"),
    ("QUANTIZE", [M], "int8 2x4"),
    ("DEQUANTIZE", ["float16 2x4 const"], M),
    (visitors.LSTMS, [M, *GATES, *STATES], M),
)
ADD, CONV, DENSE = GOOD["ADD"], GOOD["CONV_2D"], GOOD["FULLY_CONNECTED"]
PAD, PADV2, MIRROR = GOOD["PAD"], GOOD["PADV2"], GOOD["MIRROR_PAD"]
SEQUENCE = GOOD["UNIDIRECTIONAL_SEQUENCE_LSTM"]

# No backend is asked about these.


def sparse_weights(builder, _):
    weights = builder.constant(np.ones((2, 4), "f4"))
    weights.sparsity = Sparsity((0, 1), (), (Level(2), Level(4)))
    return weights


REFUSED_BY_VISITOR = [
    (GOOD["TRANSPOSE"].but({1: [-1, 0]}), "the permutation is [-1, 0]"),
    (GOOD["SQUEEZE"].but({0: "float32 1x1x1x2x4"}), "input 0 has rank 5"),
    *((replace(case, inputs=[]), "number of inputs is 0") for case in GOOD.values()),
    (Case("RELU_N1_TO_1", [M], [M]), "RELU_N1_TO_1 is not supported"),
    (Case("CUSTOM:TFLite_Detection_PostProcess", [M], [M]), "is not supported"),
    (ADD.but({}, M, M), "number of outputs is 2"),
    (GOOD["CAST"].but({0: "float64 2x4"}), "input 0 is float64"),
    (GOOD["CAST"].but({}, "uint32 2x4"), "output 0 is uint32"),
    (ADD.but({0: "float32 1x1x1x1x2x4"}), "input 0 has rank 6"),
    (ADD.but(fused_activation_function="SIGN_BIT"), "activation is SIGN_BIT"),
    (CONV.but(stride_w=-1), "stride_w is -1"),
    (CONV.but(dilation_h_factor=-1), "dilation_h_factor is -1"),
    (GOOD["CONV_3D"].but(stride_d=-1), "stride_d is -1"),
    (GOOD["TRANSPOSE_CONV"].but({3: BIAS}), "number of inputs is 4"),
    (GOOD["TRANSPOSE_CONV"].but({1: "float32 2x3x3x2"}), "input 1 is set at run time"),
    (DENSE.but({1: "float32 1x2x4"}), "input 1 has rank 3"),
    (DENSE.but({1: "float32 2x3"}), "for rows of 3"),
    (GOOD["ARG_MAX"].but({1: "int16 1 const"}), "input 1 is int16"),
    (GOOD["ARG_MAX"].but(output_type="INT16"), "output_type is INT16"),
    (GOOD["SHAPE"].but(out_type="INT16"), "out_type is INT16"),
    (GOOD["FILL"].but({1: "int64 const"}), "input 1 is int64"),
    (replace(GOOD["CONCATENATION"], inputs=[M]), "number of inputs is 1"),
    (GOOD["UNPACK"].but(axis=-2), "axis is -2"),
    (GOOD["UNPACK"].but(axis=1), "2 outputs for 4 slices"),
    (GOOD["SPLIT"].but(num_splits=1), "num_splits is 1 with 2 outputs"),
    (GOOD["SPLIT"].but({1: "float32 3x4"}), "for an axis of 3"),
    (GOOD["SPLIT_V"].but({1: [-1, -1]}), "sizes are [-1, -1]"),
    (GOOD["SPLIT_V"].but({1: [1, 2]}), "sizes are [1, 2]"),
    (GOOD["RESHAPE"].but({1: [-1, -1]}), "new shape is [-1, -1]"),
    (GOOD["RESHAPE"].but(new_shape=[3, 3]), "[3, 3] for 8 elements"),
    (GOOD["EXPAND_DIMS"].but({1: 3}), "axis is 3"),
    (GOOD["SLICE"].but({1: "int64 2 const"}), "input 1 is int64"),
    (GOOD["SLICE"].but({1: [1, 0]}), "size is 2 from 1"),
    (GOOD["STRIDED_SLICE"].but({3: [1]}), "shape (1,) for 2 axes"),
    (GOOD["GATHER"].but(axis=2), "axis is 2"),
    (GOOD["GATHER"].but({1: 1}, "float32 4"), "output has rank 1"),
    (GOOD["SCATTER_ND"].but({2: [8]}), "1 elements for an output of rank 2"),
    (GOOD["TILE"].but({1: [1]}), "1 multiples"),
    (GOOD["TILE"].but({1: [1, -1]}), "multiples are [1, -1]"),
    (GOOD["BROADCAST_TO"].but({}, "float32 0x4"), "shape (0, 4)"),
    (GOOD["REVERSE_V2"].but({}, "float32 4x2"), "becomes (4, 2)"),
    (GOOD["RESIZE_BILINEAR"].but({1: [[4, 4]]}), "shape (1, 2)"),
    (GOOD["QUANTIZE"].but({}, "int8 2x4 plain"), "output has none"),
    (GOOD["LSTM"].but({2: "float32 4x4"}), "input 2 is set at run time"),
    (PAD.but({2: 0.0}), "number of inputs is 3"),
    (PAD.but({1: "int32 2x2"}), "output 0 is dynamic"),
    (PADV2.but({2: [1.0, 2.0]}), "input 2 has shape (2,)"),
    (PADV2.retyped("float32", "int16").but({2: "int16 const"}), "input 2 is int16"),
]
REFUSED_BY_CPU_REF = [
    *(
        (GOOD[op].retyped("float32", dtype), f"is {dtype}")
        for dtype, ops in [
            ("int32", "RELU PAD STRIDED_SLICE TRANSPOSE SOFTMAX LOG_SOFTMAX LSTM"),
            ("int32", "UNIDIRECTIONAL_SEQUENCE_LSTM QUANTIZE DEQUANTIZE"),
            ("int64", "ADD ABS RESHAPE TILE LESS"),
            ("float16", "SLICE"),
            ("int8", "FLOOR FLOOR_DIV FILL"),
            ("bool", "CAST ARG_MAX BROADCAST_TO"),
        ]
        for op in ops.split()
    ),
    (GOOD["LOGICAL_OR"].retyped("bool", "uint8"), "input 0 is uint8"),
    (ADD.but({1: "float16 4"}), "input 0 is float32 and input 1 is float16"),
    (ADD.but({1: "float32 3"}), "(2, 4) and (3,)"),
    (ADD.retyped("float32", "int32").but(fused_activation_function="RELU"), "fused on int32"),
    (GOOD["RELU"].but({}, "float32 8"), "rank 2 becomes rank 1"),
    (GOOD["LESS"].but({}, M), "output 0 is float32"),
    (GOOD["ARG_MAX"].but({}, "int16 2", output_type="INT32"), "output 0 is int16"),
    (GOOD["SHAPE"].but({}, "int64 2"), "output 0 is int64"),
    (GOOD["FILL"].but({0: "int64 2 const"}), "input 0 is int64"),
    (GOOD["GATHER"].but({1: "int64 1"}), "input 1 is int64"),
    (GOOD["SCATTER_ND"].but({0: "int64 2x1"}), "input 0 is int64"),
    (GOOD["BATCH_MATMUL"].but({1: "float32 4"}), "input 1 has rank 1"),
    (GOOD["MEAN"].but({0: X}), "1 axes take rank 4 to rank 1"),
    (GOOD["QUANTIZE"].but({}, "int32 2x4 channels"), "output is int32"),
    (GOOD["DEQUANTIZE"].but({0: "int8 2x4 channels"}), "per-channel int8"),
    (CONV.but({1: "int8 2x3x3x2"}), "data is float32 and the filter is int8"),
    (CONV.retyped("float32", "int16").but({2: "int64 2"}), "input 2 is int64"),
    (DENSE.retyped("float32", "int8").but({1: "int8 2x4 channels"}), "per-channel int8"),
    (DENSE.but({2: "int32 2"}), "bias is int32"),
    (DENSE.but({2: "float32 1x2"}), "input 2 has rank 2"),
    (SEQUENCE.but({2: "uint8 4x4 const"}), "input 2 is uint8"),
    (SEQUENCE.but({9: "int16 4 const"}), "input 9 is int16"),
    (GOOD["NEG"].but({0: "float32"}, "float32"), "output 0 has rank 0"),
    (GOOD["DEQUANTIZE"].but({0: "int8"}, "float32"), "a computed scalar"),
    (GOOD["DEQUANTIZE"].but({0: "uint8 2x4 channels"}), "input 0 has 2 scales"),
    (GOOD["DEPTHWISE_CONV_2D"].retyped("float32", "int8").but({2: None}), "there is no bias"),
]
UPSAMPLING = GOOD["TRANSPOSE_CONV"].but({}, "float32 1x99x4x2")
RANK_5 = "float32 1x1x1x2x4"
WARNED = [
    (PAD.but({1: "int64 2x2 const"}), "input 1 is int64"),
    (PAD.but({1: [[0, 0], [-1, 3]]}), "padded by (-1, 3)"),
    (PAD.but({0: f"{M} const"}), "input 0 is constant"),
    (PADV2.but({2: "float32"}), "input 2 is set at run time"),
    (MIRROR.but({1: [[0, 0], [0, 4]]}), "axis 1 is padded by 4 where REFLECT allows 3"),
    (MIRROR.but({1: [[3, 0], [0, 0]]}, mode="SYMMETRIC"), "by 3 where SYMMETRIC allows 2"),
    (replace(MIRROR, has_options=False), "mode is UNKNOWN"),
    (GOOD["SPLIT"].but({0: 2}), "axis is 2 at rank 2"),
    (GOOD["SUM"].but({1: np.zeros(0, np.int32)}), "list of axes is empty"),
    (GOOD["FLOOR_DIV"].retyped("float32", "int32"), "output is int32"),
    (GOOD["TRANSPOSE_CONV"].but(fused_activation_function="RELU"), "activation is RELU"),
    (GOOD["STRIDED_SLICE"].but(offset=True), "offset is True"),
    (GOOD["STRIDED_SLICE"].but(new_axis_mask=1), "new_axis_mask is 1"),
    (GOOD["STRIDED_SLICE"].but(ellipsis_mask=1), "ellipsis_mask is 1"),
    (GOOD["STRIDED_SLICE"].but({2: [9, 9]}, shrink_axis_mask=1), "to 9 by 1"),
    (GOOD["SUM"].but({}, "float32"), "output 0 has rank 0, but Arm NN 23.08 needs"),
    (GOOD["SUM"].but({0: RANK_5}), "input 0 has rank 5"),
    (PAD.but({0: RANK_5}, RANK_5), "all padding"),
    (ADD.but({0: "float32 0x1"}), "input 0 has shape [0, 1]"),
    (ADD.retyped("float32", "int16 plain"), "int16 with no scale"),
    (GOOD["CAST"].but({}, "uint8 2x4 plain"), "uint8 with no scale"),
    (GOOD["LOGICAL_NOT"].but({0: "bool 2x4 const"}), "input 0 is constant"),
    (GOOD["SPLIT"].but({1: f"{M} const"}), "input 1 is constant"),
    (GOOD["LESS"].but({1: "float32"}), "are 2 and 0, but Arm NN 23.08 to 24.02 needs"),
    (GOOD["BATCH_MATMUL"].but({1: "float32 1x4x4"}), "to have the same rank"),
    (GOOD["PACK"].but({0: "float32", 1: "float32"}, "float32 2"), "input 0 has rank 0"),
    (GOOD["QUANTIZE"].but({}, "int8 2x4 channels"), "the output has 2 scales"),
    (GOOD["RESIZE_BILINEAR"].but(align_corners=True, half_pixel_centers=True), "both are set"),
    (CONV.but({1: "float32 2x3x3x1"}), "there are 2 groups"),
    (DENSE.but({0: "float32 4x2"}), "shape [4, 2] for a depth of 4"),
    (DENSE.but({1: sparse_weights}), "input 1 is sparse"),
    (UPSAMPLING.but(padding="VALID"), "of 99 along axis 1, but"),
    (UPSAMPLING.but(padding="SAME"), "SAME padding wraps round"),
    (SEQUENCE.retyped("float32", "int8"), "reads the sequence as float32"),
]


@pytest.mark.parametrize(
    "case",
    [
        *GOOD.values(),
        CONV.retyped("float32", "int8").but({1: "int8 2x3x3x2 channels", 2: "int32 2"}),
        PADV2.retyped("float32", "uint8").but({2: "uint8 const"}),
        MIRROR.but({1: [[2, 2], [4, 4]]}, mode="SYMMETRIC"),
        SEQUENCE.but({2: "int8 4x4 const"}),
    ],
    ids=str,
)
def test_accepts(case):
    assert_accepts("armnn", case)


@pytest.mark.parametrize(("case", "found"), REFUSED_BY_VISITOR, ids=str)
def test_a_visitor_refuses_whatever_the_backends(case, found):
    assert_refuses("armnn", case, found)
    assert not case.verdict("armnn", backends=["GpuAcc", "CpuAcc"]).accepted


@pytest.mark.parametrize(("case", "found"), REFUSED_BY_CPU_REF, ids=str)
def test_cpu_ref_refuses_but_another_backend_might_not(case, found):
    assert_refuses("armnn", case, found)
    verdict = case.verdict("armnn", backends=["CpuRef", "CpuAcc"])
    assert verdict.accepted
    assert found in verdict.notes[0] and "which leaves CpuAcc" in verdict.notes[0]


@pytest.mark.parametrize(("case", "found"), WARNED, ids=str)
def test_warns(case, found):
    assert_warns("armnn", case, found)


def test_no_rule_lacks_an_accepting_and_a_refusing_case():
    # An accepted node has passed every rule of its operator.
    assert GOOD.keys() == find_target("armnn").operators.keys()
    models = [case.model() for case, _ in REFUSED_BY_VISITOR + REFUSED_BY_CPU_REF + WARNED]
    assert rules_never_broken("armnn", models) == set()


@pytest.mark.parametrize(
    ("backends", "note"),
    [
        (["CpuRef", "GpuAcc"], None),
        (["GpuAcc", "CpuRef", "CpuAcc"], "falls to the slow CpuRef unless GpuAcc takes it"),
        (["GpuAcc", "CpuAcc"], "stays with LiteRT unless GpuAcc or CpuAcc takes it"),
    ],
)
def test_backends_are_asked_in_order(backends, note):
    verdict = ADD.verdict("armnn", backends=backends)
    assert verdict.accepted
    assert [note in each for each in verdict.notes] == ([True] if note else [])


@pytest.mark.parametrize("backends", [[], ["CpuRef", "EthosNAcc"]])
def test_a_bad_backend_list_names_the_known_ones(backends):
    with pytest.raises(lowlite.Error, match="CpuRef, CpuAcc"):
        ADD.verdict("armnn", backends=backends)
