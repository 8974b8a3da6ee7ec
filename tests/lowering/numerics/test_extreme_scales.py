"""Scales that are huge, tiny, zero or negative, as calibrating a degenerate layer leaves them."""

import numpy as np
import pytest
from lowering.single import MODES, every_value, single
from support import assert_gives, assert_matches_litert

import lowlite
from lowlite.errors import ModelError

HUGE, TINY, ZERO_POINT = 1.3e36, 3e-35, 3
STEPS = np.int8([-100, -7, -2, -1, 0, 1, 2, 5, 90])
COLUMN, ROW = STEPS[:, None], STEPS[None, :]

# Of the real values of the inputs. A layer's second input is its constant weights.
UNARY = {
    "ABS": abs,
    "HARD_SWISH": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "LEAKY_RELU": lambda x: np.maximum(x, x / 4),
    "QUANTIZE": lambda x: x,
    "RELU": lambda x: np.maximum(x, 0),
    "SQUARE": np.square,
}
BINARY = {
    "ADD": np.add,
    "MUL": np.multiply,
    "SQUARED_DIFFERENCE": lambda x, y: (x - y) ** 2,
    "SUB": np.subtract,
}
LAYERS = dict.fromkeys(["CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL"], np.multiply)
FUNCTIONS = UNARY | BINARY | LAYERS


def case(op, first, second, output):
    """A model with these scales, its inputs, and the result of real arithmetic."""
    first, second, output = np.float32([first, second, output]).tolist()
    b, is_layer = lowlite.Builder(), op in LAYERS
    x = COLUMN.reshape(1, 1, -1, 1) if is_layer else COLUMN
    inputs = [x + ZERO_POINT, *[ROW + ZERO_POINT] * (op in BINARY)]
    operands = [
        b.input(array.shape, "int8", scale=scale, zero_point=ZERO_POINT)
        for array, scale in zip(inputs, (first, second), strict=False)
    ]
    if is_layer:
        shape = {"CONV_2D": (-1, 1, 1, 1), "FULLY_CONNECTED": (-1, 1), "BATCH_MATMUL": (1, -1)}[op]
        operands.append(b.constant(STEPS.reshape(shape), scale=second))
        operands += [np.zeros(len(STEPS), np.int32)] * (op == "CONV_2D")
    real = FUNCTIONS[op](x * first, *[ROW * second] * (op not in UNARY))
    want = np.clip(np.round(real / output) + ZERO_POINT, -128, 127).astype(np.int8)
    options = {"LEAKY_RELU": {"alpha": 0.25}, "FULLY_CONNECTED": {"keep_num_dims": True}}
    result = b.tensor(want.shape, "int8", scale=output, zero_point=ZERO_POINT)
    return b.build(b.op(op, operands, result, **options.get(op, {}))), inputs, want


@pytest.mark.parametrize("op", FUNCTIONS)
@pytest.mark.parametrize(
    "scales",
    [(HUGE, 0.1, TINY), (0.1, 0.1, TINY), (HUGE, TINY, 50), (1e-20, 1e-20, 1e-40), (0, 0.1, 0.1)],
    ids=str,
)
def test_the_default_mode_gives_the_real_result(op, scales):
    model, inputs, want = case(op, *scales)
    assert_gives(model, inputs, [want])


@pytest.mark.parametrize("op", ["CONV_2D", "BATCH_MATMUL", "MUL", "QUANTIZE", "LEAKY_RELU"])
@pytest.mark.parametrize("gain", [3e7, 0.7 * 2**31, 5e9, 1e21, 4e32])
def test_exact_mode_overflows_as_the_reference_does(op, gain):
    model, inputs, _ = case(op, 1, 1, 1 / gain)
    assert_matches_litert(model, inputs, exact=True)


@pytest.mark.parametrize("op", ["ADD", "SUB", "SQUARED_DIFFERENCE"])
def test_exact_mode_gives_the_real_result_where_the_reference_has_none(op):
    model, inputs, want = case(op, HUGE, 0.25, 0.0625)
    assert_gives(model, inputs, [want], exact=True)


@MODES
@pytest.mark.parametrize("scale", [HUGE, 1e-37])
def test_quantizing_floats(scale, exact):
    x = STEPS * np.float32(scale)
    model = single("QUANTIZE", [x], "int8", output={"scale": scale})
    assert_gives(model, [x], [STEPS], exact=exact, steps=0)


@MODES
@pytest.mark.parametrize("op", ["CONV_2D", "FULLY_CONNECTED"])
def test_weights_may_have_negative_scales(op, exact):
    model, inputs, want = case(op, 0.5, -0.25, 0.125)
    assert_gives(model, inputs, [want], exact=exact, steps=0)


@pytest.mark.parametrize("op", ["SOFTMAX", "LOG_SOFTMAX"])
def test_exact_softmax_of_steps_too_fine_for_the_reference(op):
    x, is_log = every_value("int8").reshape(-1, 4), op == "LOG_SOFTMAX"
    scale, zero_point = (1 / 16, 127) if is_log else (1 / 256, -128)
    output, options = {"scale": scale, "zero_point": zero_point}, {} if is_log else {"beta": 1}
    model = single(op, [x], formats=[{"scale": TINY}], output=output, **options)
    quarter = round((np.log(1 / 4) if is_log else 1 / 4) / scale) + zero_point
    assert_gives(model, [x], [np.full_like(x, quarter)], exact=True)


@pytest.mark.parametrize("op", ["LESS", "EQUAL"])
@pytest.mark.parametrize("scales", [(40, 0.013), (HUGE, 0.013), (HUGE, HUGE)], ids=str)
def test_comparing_at_a_coarse_scale(op, scales):
    x, y = inputs = [every_value("int8")[:, None], every_value("int8")]
    model = single(op, inputs, "bool", formats=[{"scale": scale} for scale in scales])
    assert_gives(model, inputs, [getattr(np, op.lower())(x * float(scales[0]), y * scales[1])])


@pytest.mark.parametrize(
    "scales", [(np.inf, 1, 1), (1, np.nan, 1), (1, 1, 0), (1, 1, -1), (1, 1, np.inf)], ids=str
)
def test_scales_without_a_meaning_are_refused(scales):
    model, *_ = case("MUL", 1, 1, 1)
    [node] = model.graphs[0].operators
    for tensor, scale in zip((*node.inputs, *node.outputs), scales, strict=True):
        tensor.quantization.scale[0] = scale
    with pytest.raises(ModelError, match=r"node 0 \(MUL\): tensor .* scale"):
        lowlite.lower(model)
