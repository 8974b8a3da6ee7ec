"""Each rewrite fires, and stock LiteRT gives the same results with it as without."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from rewrite.single_nodes import INT8, UINT8, W, X, node
from support import assert_close, evaluated, litert, random_inputs

import lowlite
import lowlite.rewrite.library
from lowlite.api.fix import Evaluator
from lowlite.model import editing
from lowlite.model.versions import lowest_version
from lowlite.rewrite.facts import Facts
from lowlite.rewrite.rules import REWRITES, Accuracy, DeclinedError, require
from lowlite.rewrite.sizing import Sizing, settle
from lowlite.rewrite.sketch import Sketch

BY_NAME = {rewrite.name: rewrite for rewrite in REWRITES}
quickly = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def composite():
    b = lowlite.Builder()
    body = b.subgraph()
    x = body.input((2, 3))
    index = body.finish(
        body.op("MUL", [body.op("TANH", [x], body.tensor((2, 3))), x], body.tensor((2, 3)))
    )
    return b.build(b.composite("gate", [b.input((2, 3))], b.tensor((2, 3)), index))


def chain(*ops, kind, result):
    """Operators of one input each, with floats between them."""
    b = lowlite.Builder()
    x = b.input((2000,), **kind)
    for op in ops[:-1]:
        x = b.op(op, [x], b.tensor(x.shape))
    return b.build(b.op(ops[-1], [x], b.tensor(x.shape, **result)))


def transposed_square():
    b, shape = lowlite.Builder(), (2, 3, 3, 3)
    turned = b.op("TRANSPOSE", [b.input(shape), [0, 3, 1, 2]], b.tensor(shape))
    return b.build(b.op("BATCH_MATMUL", [turned, turned], b.tensor(shape)))


def stablehlo_window(combiner, initial):
    b = lowlite.Builder()
    body = b.subgraph()
    index = body.finish(body.op(combiner, [body.input(()), body.input(())], body.tensor(())))
    options = {
        "window_dimensions": [2, 3],
        "window_strides": [2, 1],
        "base_dilations": [1, 2],
        "window_dilations": [2, 1],
        "padding": [1, 0, -1, 2],
        "body_subgraph_index": index,
    }
    inputs = [b.input((5, 4)), initial]
    return b.build(b.op("STABLEHLO_REDUCE_WINDOW", inputs, b.tensor((2, 6)), **options))


def mediapipe(mode, stride_w, stride_h, shape):
    b, rng = lowlite.Builder(), np.random.default_rng(0)
    inputs = [b.input((1, 4, 5, 2)), rng.standard_normal((6, 3, 4, 2), np.float32), FLOAT_BIAS]
    options = np.int32([mode, stride_w, stride_h]).tobytes()
    return b.build(b.custom("Convolution2DTransposeBias", inputs, b.tensor(shape), options))


def hybrid(op, shape, weights, *rest, **details):
    b, rng, options = lowlite.Builder(), np.random.default_rng(0), details.pop("options", {})
    stored = b.constant(rng.integers(-7, 8, weights), **{"dtype": "int8"} | details)
    return b.build(b.op(op, [b.input(shape), stored, *rest], b.tensor(()), **options))


def rewritten(model, name):
    """With the last node replaced."""
    model = editing.copy(model)
    facts, graph = Facts(model, Evaluator()), model.graphs[0]
    settle(facts, 0, Sizing())
    old = graph.operators[-1]
    require(facts.is_sized(old), "its result is empty")
    sketch = Sketch(old, facts)
    new = sketch.finished(BY_NAME[name].function(sketch, old, *old.inputs))
    for operator in new:
        operator.version = lowest_version(operator)
    editing.replace(graph, old, new)
    editing.prune(model)
    return model


def kernels_for(operator):
    """The reference kernels lack MediaPipe's operators and block scales, and get LRN wrong."""
    if operator.op == "CUSTOM":
        return "default"
    in_blocks = any(x and x.quantization and x.quantization.block_size for x in operator.inputs)
    return "builtin" if in_blocks or operator.op == "LOCAL_RESPONSE_NORMALIZATION" else "reference"


def assert_preserves(name, model):
    inputs = random_inputs(model, np.random.default_rng(1))
    operator = model.graphs[0].operators[-1]
    # LiteRT has no kernels for most of StableHLO.
    is_stablehlo = operator.op.startswith("STABLEHLO") and not operator.subgraphs
    kernels = kernels_for(operator)
    want = evaluated(model, inputs, exact=True) if is_stablehlo else litert(model, inputs, kernels)
    accuracy = BY_NAME[name].accuracy_at(operator)
    new = rewritten(model, name)
    got = litert(new, inputs, kernels_for(new.graphs[0].operators[-1]))
    assert_close(got, want, steps=int(accuracy is Accuracy.STEP), relative=1e-5 if accuracy else 0)


IMAGE, SIX = X((2, 9, 8, 4)), X((2, 3, 2, 3, 2, 3))
BIAS, FLOAT_BIAS = np.arange(-40, 80, 20, dtype=np.int32), np.arange(6, dtype=np.float32)
PAIRS = [[1, 2], [2, 0]]
POOL = {"filter_height": 3, "filter_width": 3, "padding": "VALID"}
PER_CHANNEL = {"scale": np.linspace(0.01, 0.06, 6)}
CASES = {
    "add_bias": [node("FULLY_CONNECTED", X((3, 8)), W((6, 8)), kind=INT8)],
    "as_reshape": [node("SQUEEZE", X((1, 3, 1, 2))), node("EXPAND_DIMS", X((3, 2)), -1)],
    "average_as_depthwise": [node("AVERAGE_POOL_2D", IMAGE, kind=INT8, **POOL)],
    "batch_to_space_as_transpose": [node("BATCH_TO_SPACE_ND", X((12, 3, 3, 2)), [3, 2], PAIRS)],
    "beta_as_product": [node("SOFTMAX", X((3, 5)), beta=2.5)],
    "bilinear_as_gathers": [
        node("RESIZE_BILINEAR", IMAGE, [13, 5], **mode)
        for mode in ({}, {"align_corners": True}, {"half_pixel_centers": True})
    ],
    "bytes_as_int32": [
        node("FLOOR_MOD", X((99, 2)), np.int8([-7, 5]), kind={"dtype": "int8"}),
        node("MAXIMUM", X((99,)), X((99,)), kind={"dtype": "uint8"}),
    ],
    "cast_as_requantization": [
        chain("CAST", "QUANTIZE", kind={"dtype": dtype}, result=INT8 | quantization)
        for dtype, quantization in (
            ("uint8", {"scale": 1, "zero_point": -128}),
            ("int8", {"scale": 0.5}),
        )
    ],
    "ceiling_as_floor": [node("CEIL", X((9,)))],
    "channel_scales_as_product": [
        hybrid("FULLY_CONNECTED", (3, 8), (6, 8), bias, options=options, **PER_CHANNEL)
        for bias, options in (
            (None, {"asymmetric_quantize_inputs": True}),
            (FLOAT_BIAS - 3, {"fused_activation_function": "RELU"}),
        )
    ],
    "clamp_as_bounds": [node("STABLEHLO_CLAMP", -0.5, X((3, 4)), 1.0)],
    "concatenation_in_rank_4": [node("CONCATENATION", SIX, X(SIX), axis=-3)],
    "constant_operand_second": [
        node("BATCH_MATMUL", W((4, 3)), X((2, 3, 5))),
        node("BATCH_MATMUL", W((2, 3, 4)), X((5, 3)), kind=INT8, adj_x=True, adj_y=True),
    ],
    "cumulative_sum_as_dense": [
        node("CUMSUM", X((2, 5, 3)), axis, exclusive=flag, reverse=axis == 1)
        for axis, flag in ((0, False), (1, True), (1, False), (-1, True))
    ],
    "dense_as_convolution": [
        node("FULLY_CONNECTED", X((3, 8)), W((6, 8)), BIAS, kind=INT8, weights=PER_CHANNEL)
    ],
    "depth_blocks_as_transpose": [
        node(op, X((2, 4, 6, 8)), block_size=2) for op in ("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
    ],
    "depthwise_as_groups": [
        node(
            "DEPTHWISE_CONV_2D",
            X((1, 5, 5, 3)),
            W((1, 3, 2, 6)),
            BIAS,
            kind=INT8,
            weights=PER_CHANNEL | {"axis": 3},
        )
    ],
    "dilate_as_pad": [node("DILATE", X((3, 4)), [2, 3], 1.5)],
    "dilation_as_batch": [
        node(
            "CONV_2D",
            X((1, 21, 20, 2)),
            W((6, 3, 3, 2)),
            BIAS,
            kind=INT8,
            padding=padding,
            dilation_h_factor=9,
            dilation_w_factor=8,
        )
        for padding in ("SAME", "VALID")
    ],
    "dilation_in_filter": [
        node("CONV_2D", IMAGE, W((6, 2, 3, 4)), BIAS, kind=UINT8, dilation_h_factor=3)
    ],
    "distinct_operands": [
        node("PACK", IMAGE, IMAGE, IMAGE, kind=kind) for kind in ({}, INT8, UINT8)
    ],
    "dot_as_matmul": [
        node(
            "STABLEHLO_DOT_GENERAL",
            X((4, 2, 3)),
            X((2, 5, 4)),
            lhs_batching_dimensions=[1],
            rhs_batching_dimensions=[0],
            lhs_contracting_dimensions=[0],
            rhs_contracting_dimensions=[2],
        )
    ],
    "elementwise_in_rank_4": [
        node("ADD", SIX, X((2, 3, 1, 3)), kind=INT8),
        node("TANH", SIX),
        node("MUL", X((3, 2, 1, 1)), W((3, 1, 1, 1))),
    ],
    "equal_ranks": [
        node("LESS", X((2,)), X((3, 2)), result={"dtype": "bool"}),
        node("ADD", X((2, 3, 4)), W((4,)), kind=INT8),
        node("BATCH_MATMUL", X((2, 1, 3, 4)), W((3, 4, 5))),
    ],
    "explicit_adjoints": [
        node("BATCH_MATMUL", X((2, 4, 3)), X((5, 4)), adj_x=True, adj_y=True),
        node("BATCH_MATMUL", X((2, 3, 4)), W((2, 5, 4)), kind=INT8, adj_y=True),
    ],
    "explicit_broadcast": [node("SUB", X((3, 1, 2)), X((4, 1)))],
    "explicit_pool_padding": [
        node("MAX_POOL_2D", IMAGE, filter_height=13, filter_width=4, stride_w=3)
    ],
    "fake_quantization_as_floor": [
        node("FAKE_QUANT", X((999,)), min=low, max=1.3, num_bits=bits)
        for low, bits in ((-0.7, 8), (0.2, 3))
    ],
    "flatten_rows": [node("FULLY_CONNECTED", IMAGE, W((6, 4)), FLOAT_BIAS, keep_num_dims=True)],
    "gather_as_slices": [
        node("GATHER", X((2, 4, 3)), indices, axis=1)
        for indices in ([[3, 0], [1, 2]], [0, 2], [0, 0, 1, 1, 2, 2, 3, 3], 2)
    ],
    "gather_by_offsets": [
        node("GATHER_ND", X((4, 3, 2)), indices, kind=INT8)
        for indices in ([[3, 0], [1, 2], [1, 2]], [1, 2, 1], [[[2], [0]]])
    ],
    "gather_by_vector": [
        node("GATHER", X((4, 3)), PAIRS),
        node("EMBEDDING_LOOKUP", [2, 0], X((4, 3))),
    ],
    "gather_in_rank_4": [node("GATHER", SIX, [2, 0], axis=3)],
    "groups_as_slices": [
        node("CONV_2D", IMAGE, W((6, 3, 3, 2)), BIAS, kind=INT8, weights=PER_CHANNEL)
    ],
    "in_float": [
        node("SOFTMAX", IMAGE, kind=UINT8, result=UINT8 | {"scale": 1 / 256, "zero_point": 0}),
        node("MEAN", IMAGE, [1, 2], kind=INT8, result=INT8 | {"scale": 0.01}),
        node("PRELU", IMAGE, W((4,)), kind=INT8),
        node("SQUARED_DIFFERENCE", IMAGE, X((4,)), kind=INT8, result=INT8 | {"scale": 0.5}),
    ],
    "indices_as_matrix": [node("GATHER_ND", X((4, 3)), each) for each in ([3, 1], [[[2], [0]]])],
    "inline_composite": [composite()],
    "keep_reduced_axes": [
        node("SUM", X((3, 4)), [0, -1]),
        node("MEAN", IMAGE, [0, 1, 2, 3], kind=INT8),
        node("REDUCE_MAX", IMAGE, 1),
    ],
    "l2_pool_as_average": [node("L2_POOL_2D", IMAGE, **POOL | {"padding": "SAME"})],
    "leaky_relu_as_maximum": [node("LEAKY_RELU", X((9,)), alpha=alpha) for alpha in (-1, 0.2, 3)],
    "log_softmax_as_sums": [node("LOG_SOFTMAX", X((3, 5)))],
    "matmul_as_dense": [
        node("BATCH_MATMUL", X((2, 5, 5)), W((5, 5)), kind=kind, adj_x=adjoint, adj_y=adjoint)
        for kind, adjoint in ((INT8, False), (INT8, True), ({}, False))
    ],
    "matmul_by_matrices": [
        node("BATCH_MATMUL", X((2, 1, 3, 4)), W((3, 4, 5))),
        node("BATCH_MATMUL", X((4, 3)), W((2, 3, 5, 4)), kind=INT8, adj_x=True, adj_y=True),
        node("BATCH_MATMUL", X((2, 3, 4)), W((2, 4, 5)), kind=INT8),
        hybrid("BATCH_MATMUL", (2, 3, 4), (1, 4, 5), scale=0.1),
    ],
    "matmul_in_rank_4": [
        node("BATCH_MATMUL", X((2, 3, 2, 3, 4)), X((3, 2, 4, 5))),
        node("BATCH_MATMUL", X((2, 1, 2, 3, 4)), X((2, 1, 2, 4, 5)), kind=INT8),
        node("BATCH_MATMUL", X((2, 3, 4)), X((5, 4)), adj_y=True),
    ],
    "mediapipe_as_transposed": [
        mediapipe(1, 2, 3, (1, 12, 10, 6)),
        mediapipe(2, 2, 1, (1, 6, 12, 6)),
    ],
    "mirror_as_gather": [
        node("MIRROR_PAD", X((3, 4)), PAIRS, mode=mode) for mode in ("REFLECT", "SYMMETRIC")
    ],
    "multiplier_as_repeat": [
        node("DEPTHWISE_CONV_2D", X((1, 5, 5, 2)), W((1, 3, 2, 6)), BIAS, kind=INT8)
    ],
    "narrow_concatenation": [node("CONCATENATION", *(X((2, n)) for n in range(1, 10)), axis=1)],
    "nearest_as_gather": [
        node("RESIZE_NEAREST_NEIGHBOR", IMAGE, [17, 5], **mode)
        for mode in ({}, {"align_corners": True}, {"half_pixel_centers": True})
    ],
    "normalization_as_sums": [node("L2_NORMALIZATION", X((3, 5)))],
    "pack_as_concatenation": [node("PACK", X((2, 3)), X((2, 3)), axis=axis) for axis in (0, 1, -1)],
    "pack_as_sum": [
        node("PACK", PAIRS, X((2, 2)), X((2, 2)), kind={"dtype": "int32"}, axis=axis)
        for axis in (0, 1, -1)
    ],
    "pad_as_concatenation": [
        node("PAD", X((3, 4)), PAIRS, kind=INT8),
        node("PADV2", X((3, 4)), PAIRS, X(())),
    ],
    "pad_in_rank_4": [node("PAD", X((2, 3, 2, 3, 2)), [[1, 2]] * 5), node("PAD", X((3, 4)), PAIRS)],
    "plain_cumulative_sum": [
        node("CUMSUM", X((3, 4)), -1, exclusive=exclusive, reverse=reverse)
        for exclusive, reverse in ((True, False), (False, True), (True, True))
    ],
    "plain_slice": [
        node(
            "STRIDED_SLICE",
            IMAGE,
            [0, 0, 2, -1],
            [0, 0, 3, 0],
            [1, 1, 1, -2],
            new_axis_mask=1,
            ellipsis_mask=2,
            shrink_axis_mask=4,
        ),
        node("STRIDED_SLICE", X((4, 6, 9)), [1, -4, 7], [3, 2, -5], [1, 1, -2], offset=True),
    ],
    "positive_scales": [
        hybrid("FULLY_CONNECTED", (3, 8), (6, 8), FLOAT_BIAS, scale=np.arange(6) / 50),
        hybrid(
            "FULLY_CONNECTED",
            (3, 64),
            (4, 64),
            None,
            dtype="int4",
            scale=[[0, 0.1], [0.2, 0], [0, 0], [0.3, 0.1]],
            block_size=32,
        ),
        node(
            "CONV_2D", IMAGE, W((6, 2, 2, 4)), BIAS, kind=INT8, weights={"scale": np.arange(6) / 99}
        ),
    ],
    "prelu_as_bounds": [node("PRELU", IMAGE, X((8, 1)))],
    "recompute_version": [node("RELU", X((9,)), kind=UINT8)],
    "reduction_in_rank_4": [
        node("SUM", SIX, [1, 2, -1]),
        node("MEAN", SIX, [0, 2, 4]),
        node("REDUCE_MAX", SIX, [1, 3, 5], kind=INT8),
        node("MEAN", X((3, 1, 4)), [1]),
        node("MEAN", X((1, 5, 4, 3, 2)), [1, 2, 4], kind=INT8, result=INT8 | {"scale": 0.02}),
        node("SUM", SIX, [1, 2], kind=UINT8, result=UINT8 | {"scale": 0.2}),
    ],
    "relu_as_bounds": [
        node(op, X((99,))) for op in ("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1")
    ],
    "repeat_as_concatenation": [
        node("TILE", X((2, 3)), [3, 2]),
        node("BROADCAST_TO", X((3, 1)), [2, 3, 4]),
    ],
    "response_as_sums": [
        node("LOCAL_RESPONSE_NORMALIZATION", IMAGE, radius=radius, bias=1.5, alpha=0.3, beta=0.6)
        for radius in (1, 5)
    ],
    "reverse_as_gather": [node("REVERSE_V2", X((3, 4, 2)), [-2])],
    "reverse_in_rank_4": [node("REVERSE_V2", SIX, [-3])],
    "rows_in_rank_4": [node("SOFTMAX", SIX)],
    "scalars_as_vectors": [node("SQUARE", X(())), node("SUB", X(()), X((3, 4)), kind=INT8)],
    "search_along_last_axis": [
        node(op, X((2, 5, 3)), axis, kind=INT8, result={"dtype": "int32"})
        for op, axis in (("ARG_MAX", 0), ("ARG_MIN", [1]), ("ARG_MAX", -1))
    ],
    "single_tap_as_slice": [
        node(
            "MAX_POOL_2D",
            IMAGE,
            filter_height=1,
            filter_width=1,
            stride_h=2,
            fused_activation_function="RELU",
        )
    ],
    "slice_in_rank_4": [node("SLICE", X((2, 3, 2, 3, 2)), [1] * 5, [1, 2, 1, -1, 1])],
    "smaller_stride": [
        node("CONV_2D", IMAGE, W((6, 5, 3, 4)), BIAS, kind=INT8, stride_h=4, stride_w=5)
    ],
    "space_to_batch_as_transpose": [node("SPACE_TO_BATCH_ND", IMAGE, [3, 2], PAIRS, kind=INT8)],
    "split_activation": [
        node("ADD", X((99,)), X((99,)), kind=INT8, fused_activation_function="RELU6")
    ],
    "split_as_slices": [
        node("UNPACK", X((2, 3, 4)), axis=-2, outputs=3),
        node("SPLIT", 1, X((2, 6)), outputs=3),
        node("SPLIT_V", X((2, 6)), [1, -1, 2], -1, outputs=3),
    ],
    "square_as_product": [node("SQUARE", X((9,))), node("SQUARED_DIFFERENCE", X((3, 1)), X((4,)))],
    "stablehlo_as_builtin": [
        node("STABLEHLO_MULTIPLY", X((9,)), X((9,))),
        node("STABLEHLO_ABS", X((9,))),
    ],
    "stablehlo_as_copy": [
        node("STABLEHLO_CONCATENATE", X((2, 3)), X((2, 1)), dimension=1),
        node("STABLEHLO_TRANSPOSE", X((2, 3, 4)), permutation=[2, 0, 1]),
        node(
            "STABLEHLO_SLICE", X((7, 3)), start_indices=[1, 0], limit_indices=[6, 2], strides=[2, 1]
        ),
        node("STABLEHLO_BROADCAST_IN_DIM", X((2, 3)), broadcast_dimensions=[2, 0], shape=(3, 4, 2)),
    ],
    "stablehlo_pad_as_pad": [
        node(
            "STABLEHLO_PAD",
            X((3, 4)),
            X(()),
            edge_padding_low=[1, -2],
            edge_padding_high=[-1, 3],
            interior_padding=[2, 1],
        )
    ],
    "stablehlo_window_as_slices": [
        stablehlo_window("STABLEHLO_ADD", 0.5),
        stablehlo_window("STABLEHLO_MAXIMUM", -np.inf),
    ],
    "stay_quantized": [
        chain("DEQUANTIZE", op, "QUANTIZE", kind=INT8, result=INT8 | {"scale": 0.0371})
        for op in ("EXP", "GELU", "ELU")
    ],
    "steps_as_reshape": [node("STRIDED_SLICE", X((7, 8)), [3, 1], [7, 8], [3, 2])],
    "store_operands": [node("PAD", X((3, 4)), np.array(PAIRS, np.int64))],
    "sum_as_additions": [node("ADD_N", X((9,)), X((9,)), X((9,)))],
    "taller_filter": [
        node("DEPTHWISE_CONV_2D", X((1, 6, 5, 6)), W((1, 1, 3, 6)), BIAS, kind=UINT8, stride_h=2)
    ],
    "transpose_in_rank_4": [node("TRANSPOSE", SIX, [5, 3, 1, 0, 4, 2])],
    "transposed_as_convolution": [
        node(
            "TRANSPOSE_CONV",
            [2, 18, 16, 6],
            W((6, 3, 4, 4)),
            IMAGE,
            FLOAT_BIAS,
            stride_h=2,
            stride_w=2,
        )
    ],
    "unit_stride": [
        node("CONV_2D", IMAGE, W((6, 2, 3, 4)), BIAS, kind=UINT8, stride_h=2, stride_w=3)
    ],
    "unshare_transpose": [transposed_square()],
    "upsampling_as_resize": [node("PACK", IMAGE, IMAGE, IMAGE, axis=axis) for axis in (2, 3)],
    "volume_as_images": [
        node("CONV_3D", X((2, 6, 4, 5, 2)), W((3, 2, 2, 2, 6)), FLOAT_BIAS, **options)
        for options in (
            {"stride_d": 2, "stride_w": 2},
            {"padding": "VALID", "dilation_d_factor": 2},
        )
    ],
    "widen_weights": [
        node("FULLY_CONNECTED", X((3, 8)), W((6, 8)), BIAS, kind=INT8, weights={"dtype": "int4"}),
        hybrid("CONV_2D", IMAGE, (6, 2, 2, 4), FLOAT_BIAS, dtype="int4", **PER_CHANNEL),
    ],
    "window_as_slices": [
        node(
            "REDUCE_WINDOW",
            X((6, 7)),
            0.5,
            *np.int64([[2, 3], [2, 1], [1, 2]]),
            reduce_function=function,
        )
        for function in ("ADD", "MUL", "MINIMUM")
    ],
    "zero_fill_as_pad": [node("PADV2", X((3, 4)), PAIRS, 0.0)],
}


@pytest.mark.parametrize("name", BY_NAME)
def test_rewrite_keeps_the_results(name):
    for model in CASES[name]:
        assert_preserves(name, model)


def test_the_manual_lists_every_rewrite():
    page = (Path(__file__).parents[2] / "docs" / "fix.md").read_text()
    for rewrite in REWRITES:
        assert f"| `{rewrite.name}` | {rewrite.text} | {rewrite.accuracy.name.lower()} |" in page


@pytest.mark.parametrize(
    ("name", "model", "reason"),
    [
        (
            "gather_as_slices",
            node("GATHER", X((400,)), np.arange(400, dtype=np.int32)[::-1]),
            "over 64 nodes",
        ),
        (
            "average_as_depthwise",
            node("AVERAGE_POOL_2D", IMAGE, kind=INT8, **POOL | {"filter_width": 2}),
            "ties",
        ),
        (
            "pack_as_concatenation",
            node("PACK", X((2,)), kind=INT8, result=INT8 | {"scale": 1}),
            "different scales",
        ),
        ("gather_by_offsets", node("GATHER_ND", X((4, 3)), [[1, 3]]), "out of range"),
        (
            "cast_as_requantization",
            chain("CAST", "QUANTIZE", kind={"dtype": "uint8"}, result=INT8 | {"scale": 2.3}),
            "would round differently",
        ),
        (
            "dilation_in_filter",
            node("CONV_2D", IMAGE, X((6, 2, 2, 4)), FLOAT_BIAS, dilation_h_factor=2),
            "filter would have to be constant",
        ),
    ],
)
def test_rewrite_says_why_it_declines(name, model, reason):
    with pytest.raises(DeclinedError, match=reason):
        rewritten(model, name)


def assert_preserves_where_it_applies(name, model):
    try:
        rewritten(model, name)
    except DeclinedError:
        assume(False)
    assert_preserves(name, model)


@quickly
@given(st.permutations(range(6)), st.lists(st.integers(1, 3), min_size=6, max_size=6))
def test_any_transpose(order, shape):
    assert_preserves("transpose_in_rank_4", node("TRANSPOSE", X(shape), order))


@quickly
@given(
    st.sampled_from(["plain_slice", "steps_as_reshape", "slice_in_rank_4"]),
    st.lists(
        st.tuples(st.integers(-8, 3), st.integers(-2, 8), st.sampled_from([1, 2, 3, 2, -1])),
        min_size=2,
        max_size=2,
    ),
    st.integers(0, 3),
    st.integers(0, 3),
)
def test_any_strided_slice(name, axes, begin_mask, end_mask):
    bounds = [list(column) for column in zip(*axes, strict=True)]
    model = node("STRIDED_SLICE", X((7, 6)), *bounds, begin_mask=begin_mask, end_mask=end_mask)
    assert_preserves_where_it_applies(name, model)


@quickly
@given(
    st.sampled_from(["RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1"]),
    st.sampled_from([INT8, UINT8]),
    st.floats(0.002, 0.2),
    st.integers(0, 127),
)
def test_any_rescaling_relu(op, kind, scale, zero_point):
    result = kind | {"scale": scale, "zero_point": zero_point}
    assert_preserves("relu_as_bounds", node(op, X((2000,)), kind=kind, result=result))


@quickly
@given(st.sampled_from([INT8, UINT8]), st.integers(1, 20), st.integers(1, 20))
def test_any_average(kind, height, width):
    window = POOL | {"filter_height": height, "filter_width": width}
    model = node("AVERAGE_POOL_2D", X((1, 24, 24, 16)), kind=kind, **window)
    assert_preserves_where_it_applies("average_as_depthwise", model)


@quickly
@given(st.integers(1, 4), st.integers(1, 4), st.integers(0, 3), st.sampled_from(["SAME", "VALID"]))
def test_any_transposed_convolution(taps, stride, slack, padding):
    size = 2 * stride + (1 if padding == "SAME" else taps) + slack % stride
    options = {"stride_h": stride, "stride_w": stride, "padding": padding}
    operands = [1, size, size, 6], W((6, taps, taps, 2)), X((1, 3, 3, 2)), BIAS
    assert_preserves(
        "transposed_as_convolution", node("TRANSPOSE_CONV", *operands, kind=INT8, **options)
    )
