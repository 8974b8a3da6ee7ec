"""Well-formed nodes for Vela and TFLite Micro: each operator in each type, and around each limit.

The text of a tensor is as in `rule_cases`.
"""

import itertools

import numpy as np
from delegates.rule_cases import Case, cases

NUMBERS = ("float32", "int8", "uint8", "int16", "int32", "int64")
TYPES = (*NUMBERS, "bool")
X, HALF, BIAS = "TYPE 1x4x4x2", "TYPE 1x2x2x2", "BIAS 2 const"
STEPS = {"stride_h": 1, "stride_w": 1}
POOL = {"filter_height": 2, "filter_width": 2, "stride_h": 2, "stride_w": 2, "padding": "VALID"}


def ints(*values):
    return np.int32(values)


def shape(*extents):
    return "x".join(map(str, extents))


def tensor(dtype, extents, values=None, **details):
    """For what a text cannot say."""

    def make(b, is_input):
        if values is not None:
            return b.constant(np.full(extents, values), dtype, **details)
        return (b.input if is_input else b.tensor)(extents, dtype, **details)

    return make


TEMPLATES = cases(
    (
        "ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH L2_NORMALIZATION LEAKY_RELU LOG LOGICAL_NOT "
        "LOGISTIC LOG_SOFTMAX NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND RSQRT SIGN SIN SQRT "
        "SQUARE TANH ZEROS_LIKE",
        [X],
        X,
    ),
    (
        "ADD ADD_N DIV FLOOR_DIV FLOOR_MOD LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM MUL POW "
        "SQUARED_DIFFERENCE SUB",
        [X, X],
        X,
    ),
    ("EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL", [X, X], "bool 1x4x4x2"),
    ("SELECT SELECT_V2", ["bool 1x4x4x2", X, X], X),
    ("SOFTMAX", [X], X, {"beta": 1.0}),
    ("PRELU", [X, "WEIGHT 1x1x2 const"], X),
    ("ARG_MAX ARG_MIN", [X, ints(3)], "int32 1x4x4", {"output_type": "INT32"}),
    ("MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN SUM", [X, ints(1)], "TYPE 1x4x2"),
    ("CUMSUM", [X, np.int32(1)], X),
    ("AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D", [X], HALF, POOL),
    ("CONV_2D", [X, "WEIGHT 2x3x3x2 const", BIAS], X, STEPS),
    ("DEPTHWISE_CONV_2D", [X, "WEIGHT 1x3x3x2 const", BIAS], X, STEPS | {"depth_multiplier": 1}),
    ("TRANSPOSE_CONV", [ints(1, 4, 4, 2), "WEIGHT 2x3x3x2 const", X, BIAS], X, STEPS),
    ("FULLY_CONNECTED", ["TYPE 1x8", "WEIGHT 2x8 const", BIAS], "TYPE 1x2"),
    ("BATCH_MATMUL", ["TYPE 1x2x3", "TYPE 1x3x4"], "TYPE 1x2x4"),
    ("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", [HALF, ints(4, 4)], X),
    ("PAD MIRROR_PAD", [HALF, ints([0, 0], [1, 1], [1, 1], [0, 0])], X),
    ("PADV2", [HALF, ints([0, 0], [1, 1], [1, 1], [0, 0]), "TYPE 1 const"], X),
    ("RESHAPE", [X, ints(4, 8)], "TYPE 4x8"),
    ("SQUEEZE", [X], "TYPE 4x4x2"),
    ("EXPAND_DIMS", ["TYPE 4x4x2", np.int32(0)], X),
    ("TRANSPOSE", [X, ints(0, 2, 1, 3)], X),
    ("REVERSE_V2", [X, ints(1)], X),
    ("TILE", [HALF, ints(1, 2, 2, 1)], X),
    ("BROADCAST_TO", ["TYPE 2", ints(1, 4, 4, 2)], X),
    ("FILL", [ints(1, 4, 4, 2), "TYPE const"], X),
    ("SHAPE", [X], "int32 4", {"out_type": "INT32"}),
    ("SLICE", [X, ints(0, 0, 0, 0), ints(1, 2, 2, 2)], HALF),
    ("STRIDED_SLICE", [X, ints(0, 0, 0, 0), ints(1, 4, 4, 2), ints(1, 2, 2, 1)], HALF),
    ("DYNAMIC_UPDATE_SLICE", [X, HALF, ints(0, 0, 0, 0)], X),
    ("CONCATENATION", [X, X], "TYPE 1x4x4x4", {"axis": 3}),
    ("PACK", ["TYPE 4", "TYPE 4"], "TYPE 2x4", {"values_count": 2}),
    ("UNPACK", ["TYPE 2x4"], ["TYPE 4"] * 2, {"num": 2}),
    ("SPLIT", [np.int32(1), "TYPE 2x4"], ["TYPE 2x2"] * 2, {"num_splits": 2}),
    ("SPLIT_V", ["TYPE 2x4", ints(1, 3), np.int32(1)], ["TYPE 2x1", "TYPE 2x3"], {"num_splits": 2}),
    ("GATHER", ["TYPE 4x2", ints(1, 0, 1)], "TYPE 3x2"),
    ("GATHER_ND", ["TYPE 4x2", ints([1], [0])], "TYPE 2x2"),
    ("EMBEDDING_LOOKUP", [ints(1, 0, 1), "TYPE 4x2"], "TYPE 3x2"),
    ("SCATTER_ND", [ints([1], [0]), "TYPE 2x2", ints(4, 2)], "TYPE 4x2"),
    ("SPACE_TO_DEPTH", [X], "TYPE 1x2x2x8", {"block_size": 2}),
    ("DEPTH_TO_SPACE", ["TYPE 1x2x2x8"], X, {"block_size": 2}),
    ("SPACE_TO_BATCH_ND", [X, ints(2, 2), ints([0, 0], [0, 0])], "TYPE 4x2x2x2"),
    ("BATCH_TO_SPACE_ND", ["TYPE 4x2x2x2", ints(2, 2), ints([0, 0], [0, 0])], X),
)
# The scale and zero point that these results must have.
FIXED = {
    ("SOFTMAX", "int8"): (1 / 256, -128),
    ("LOGISTIC", "int8"): (1 / 256, -128),
    ("LOG_SOFTMAX", "int8"): (1 / 16, 127),
    **{(op, "int16"): (1 / 32768, 0) for op in ("SOFTMAX", "LOGISTIC", "TANH")},
}


def typed(op, dtype="int8"):
    weight = {"int16": "int8"}.get(dtype, dtype)
    bias = {"float32": "float32", "int16": "int64"}.get(dtype, "int32")
    case = TEMPLATES[op].retyped("TYPE", dtype).retyped("WEIGHT", weight)
    if "BIAS 2 const" in map(str, case.inputs):
        details = {} if dtype == "float32" else {"scale": 0.25}
        case = case.but({len(case.inputs) - 1: tensor(bias, [2], 0, **details)})
    if (op, dtype) in FIXED:
        scale, zero_point = FIXED[op, dtype]
        case = case.but({}, tensor(dtype, (1, 4, 4, 2), scale=scale, zero_point=zero_point))
    return case


def every_type():
    logical = ["LOGICAL_AND", "LOGICAL_NOT", "LOGICAL_OR", "REDUCE_ALL", "REDUCE_ANY"]
    for op in TEMPLATES:
        yield from (typed(op, dtype) for dtype in NUMBERS if op not in logical)
    movers = ["CONCATENATION", "GATHER", "PACK", "RESHAPE", "SELECT_V2", "SLICE", "TRANSPOSE"]
    for op in [*logical, *movers, "EQUAL"]:
        yield typed(op, "bool")
    for old, new in itertools.permutations(TYPES, 2):
        yield Case("CAST", [f"{old} 4"], [f"{new} 4"])
    for old in TYPES[:5]:
        for new in TYPES[1:4]:
            yield Case("QUANTIZE", [f"{old} 4"], [f"{new} 4 rescaled"])
    for old in TYPES[1:4]:
        yield Case("DEQUANTIZE", [f"{old} 4"], ["float32 4"])


def windows():
    for op in ("CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D"):
        for extent, stride, padding, result in [
            (9, 3, "SAME", 3),
            (9, 4, "SAME", 3),
            (12, 4, "SAME", 3),
            (9, 4, "VALID", 2),
            (1, 4, "SAME", 1),
        ]:
            sizes = {0: f"int8 1x{extent}x{extent}x2"}, f"int8 1x{result}x{result}x2"
            yield typed(op).but(*sizes, stride_h=stride, stride_w=stride, padding=padding)
    grouped = {0: "int8 1x9x9x2", 1: "int8 2x3x3x1 const"}, "int8 1x2x2x2"
    yield typed("CONV_2D").but(*grouped, stride_h=4, stride_w=4, padding="VALID")
    for size in (8, 9):
        window = {"filter_height": size, "filter_width": size, **STEPS}
        yield typed("AVERAGE_POOL_2D").but({}, "int8 1x4x4x2", padding="SAME", **window)
    for rows in (256, 257):
        sizes = {0: f"int8 1x{rows}x2x2"}, "int8 1x1x1x2"
        yield typed("MAX_POOL_2D").but(*sizes, filter_height=rows)
    for height, width, result in [(2, 2, 8), (2, 2, 7), (3, 3, 12), (2, 1, 8)]:
        extents = 1, result, 4 * width, 2
        changes = {0: ints(*extents)}, f"int8 {shape(*extents)}"
        yield typed("TRANSPOSE_CONV").but(*changes, stride_h=height, stride_w=width)


def resizes():
    sizes = [(1, 5), (3, 3), (3, 5), (3, 6), (3, 9), (3, 12), (2, 32), (4, 2)]
    for op in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
        for flags in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
            for before, after in [
                *(((a, a), (b, b)) for a, b in sizes),
                ((1, 3), (1, 6)),
                ((2, 2), (4, 8)),
            ]:
                inputs = [f"int8 {shape(1, *before, 2)}", ints(*after)]
                yield Case(op, inputs, [f"int8 {shape(1, *after, 2)}"], flags)


def axes():
    for extents, over in [
        ((1, 4, 4, 2), (1, 2)),
        ((2, 4, 4, 2), (1, 2)),
        ((1, 4, 4, 2), (-1,)),
        ((1, 4, 1, 2), (3,)),
        ((4, 6), (1,)),
        ((1, 4096, 1, 2), (1,)),
        ((1, 4097, 1, 2), (1,)),
    ]:
        result = np.zeros(extents).sum(over).shape
        yield Case("MEAN", [f"int8 {shape(*extents)}", ints(*over)], [f"int8 {shape(*result)}"])
    for depth in (127, 128):
        yield typed("ARG_MAX").but({0: f"int8 1x4x4x{depth}"})
    yield typed("ARG_MAX").but({0: "int8 2x4x4x2"}, "int32 2x4x4")
    yield typed("PAD").but({1: TEMPLATES["PAD"].inputs[1].astype(np.int64)})
    for dtype in ("float32", "int8"):
        yield typed("PRELU", dtype).but({0: f"{dtype} 2x2x4x4x2"}, f"{dtype} 2x2x4x4x2")
    yield typed("ARG_MAX").but({1: ints(1)}, "int32 1x4x2")
    for steps in [(1, 1, 1, 2), (2, 1, 1, 1), (1, 3, 1, 1), (1, -1, 1, 1)]:
        result = np.zeros((1, 4, 4, 2))[tuple(slice(None, None, step) for step in steps)].shape
        changes = {3: ints(*steps)}, f"int8 {shape(*result)}"
        yield typed("STRIDED_SLICE").but(*changes, begin_mask=15, end_mask=15)
    for dtype in ("int8", "int32"):
        for order in [(1, 0), (0, 1, 3, 2), (0, 3, 1, 2), (3, 2, 1, 0), (4, 0, 1, 2, 3)]:
            extents = np.array([2, 3, 4, 5, 2][: len(order)])
            inputs = [f"{dtype} {shape(*extents)}", ints(*order)]
            yield Case("TRANSPOSE", inputs, [f"{dtype} {shape(*extents[list(order)])}"])
    yield typed("GATHER").but({}, "int8 4x3", axis=1)
    yield typed("SCATTER_ND").but({0: ints([1], [1])})
    for count in (10, 11):
        yield Case("CONCATENATION", ["int8 1x2"] * count, [f"int8 {count}x2"])
    for rank in (0, 5, 6, 7):
        x = f"int8 {shape(*[2] * rank)}"
        yield from (Case("ADD", [x, x], [x]), Case("RELU", [x], [x]))
        if rank:
            yield Case("ADD", [x, "int8 2"], [x])
            yield Case("PAD", [x, np.zeros((rank, 2), np.int32)], [x])
            yield Case("TRANSPOSE", [x, ints(*range(rank))], [x])
            yield Case("SLICE", [x, ints(*[0] * rank), ints(*[2] * rank)], [x])
            yield Case("STRIDED_SLICE", [x, *(ints(*[n] * rank) for n in (0, 2, 1))], [x])
            yield Case("CONCATENATION", [x], [x])


def operands():
    for op in ("CONCATENATION", "MAXIMUM", "MAX_POOL_2D", "PAD", "REDUCE_MAX", "RESHAPE"):
        case = typed(op)
        yield case.but({0: f"{case.inputs[0]} rescaled"})
    for op in ("ADD", "RESHAPE", "TRANSPOSE"):
        yield TEMPLATES[op].retyped("TYPE", "int8 plain")
    for op in ("ADD", "MUL", "RELU", "TANH"):
        yield typed(op, "int16").but({0: tensor("int16", (1, 4, 4, 2), scale=0.5, zero_point=3)})
    for op in ("CONV_2D", "FULLY_CONNECTED"):
        case = typed(op)
        weights = case.inputs[1]
        yield case.but({1: weights.replace("int8", "int4")})
        yield case.but({1: weights.replace("const", "")})
        yield case.but({1: f"{weights} channels"})
        yield case.but({2: tensor("int32", [2], scale=0.25)})
        yield case.but(
            {0: case.inputs[0].replace("int8", "float32")},
            case.outputs[0].replace("int8", "float32"),
        )
    for op in ("DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"):
        yield typed(op).but({1: typed(op).inputs[1].replace("const", "")})
    for depth, value in [(65536, 127), (65536, -128), (65537, 1)]:
        weights = tensor("int8", (2, depth), value, scale=0.5)
        yield typed("FULLY_CONNECTED").but({0: f"int8 1x{depth}", 1: weights})
    for bias in (2**40 - 1, 2**40):
        yield typed("FULLY_CONNECTED", "int16").but({2: tensor("int64", [2], bias, scale=0.25)})
    for signature in [(-1, 4, 4, 2), (1, -1, 4, 2)]:
        yield typed("RELU").but(
            {0: tensor("int8", (1, 4, 4, 2), scale=0.5, shape_signature=signature)}
        )
    yield typed("PRELU", "int16").but({1: tensor("int8", [2], [-1, 3], scale=0.5)})
    yield typed("PRELU", "int16").but({1: "int8 2"})
    yield typed("DEPTHWISE_CONV_2D").but(depth_multiplier=0)
    yield typed("SOFTMAX").but({}, "int8 1x4x4x2")
    yield typed("ADD").but(fused_activation_function="RELU6")
    yield typed("CONCATENATION").but(fused_activation_function="RELU")
    # A parameter that is set at run time.
    for op, position, text in [
        ("MEAN", 1, "int32 1"),
        ("PAD", 1, "int32 4x2"),
        ("RESHAPE", 1, "int32 2"),
        ("RESIZE_BILINEAR", 1, "int32 2"),
        ("SPLIT", 0, "int32 1"),
        ("TILE", 1, "int32 4"),
        ("TRANSPOSE", 1, "int32 4"),
    ]:
        yield typed(op).but({position: text})


SWEEPS = [every_type, windows, resizes, axes, operands]
