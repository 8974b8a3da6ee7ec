"""The installed LiteRT applies the real delegate, which is the oracle throughout."""

import contextlib
import itertools

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from delegates.xnnpack_sweeps import SWEEPS, node, w, x
from hypothesis import given, settings
from hypothesis import strategies as st
from support import litert, litert_interpreter

import lowlite
from lowlite.model.graph import Buffer
from lowlite.model.sparsity import Level, Sparsity


def outcome(model):
    """What becomes of a model of one node. A refused node may fail in its built-in kernel."""
    try:
        interpreter = litert_interpreter(model, "default")
        interpreter.allocate_tensors()
        if interpreter._get_ops_details()[-1]["op_name"] != "DELEGATE":
            return "refused"
        interpreter.invoke()
    except RuntimeError as error:
        return "fails" if "XNNPack" in str(error) else "refused"
    return "runs"


def delegated(model):
    """Whether XNNPACK took each node. Unfused, a delegate node has the outputs of its original."""
    interpreter = Interpreter(
        model_content=model.to_bytes(), experimental_disable_delegate_node_fusion=True
    )
    interpreter.allocate_tensors()
    operators = interpreter._get_ops_details()
    count = len(model.graphs[0].operators)
    taken = [list(each["outputs"]) for each in operators[count:]]
    return [list(each["outputs"]) in taken for each in operators[:count]]


def verdicts(model):
    return lowlite.check(model, target="xnnpack").nodes


def assert_same_nodes(model, expected):
    assert [verdict.accepted for verdict in verdicts(model)] == delegated(model) == expected


@pytest.mark.parametrize("sweep", SWEEPS, ids=lambda sweep: sweep.__name__)
def test_verdicts_and_warnings_are_those_of_litert(sweep):
    seen = set()
    for case in sweep():
        model = case.model()
        (verdict,) = verdicts(model)
        predicted = "refused" if not verdict.accepted else "fails" if verdict.warnings else "runs"
        assert predicted == outcome(model), (repr(case), verdict)
        assert not any("malformed" in reason for reason in verdict.reasons), verdict
        seen.add(predicted)
    assert {"refused", "runs"} <= seen


@settings(max_examples=60)
@given(st.sampled_from(["ADD", "SUB", "MUL"]), st.tuples(*[st.floats(-9, 9)] * 3))
def test_any_scales(op, exponents):
    first, second, result = (x(4, dtype="int8", scale=2**exponent) for exponent in exponents)
    case = node(op, [first, second], result)
    assert case.verdict("xnnpack").accepted == (outcome(case.model()) == "runs")


def test_a_node_gives_every_violation_with_its_value_and_limit():
    inputs = [x(2, 4, dtype="int16"), x(1, dtype="int32", scale=None)]
    assert node("MEAN", inputs, x(4)).verdict("xnnpack").reasons == (
        "input 0 is int16, but XNNPACK needs input 0 to be float32, float16, int8 or uint8",
        "input 1 is set at run time, but XNNPACK needs input 1 to be constant",
    )


def test_a_rank_7_fully_connected_loses_a_model_that_the_built_in_kernels_run():
    y = x(1, 1, 1, 1, 1, 2, 4)
    case = node("FULLY_CONNECTED", [y, w(4, 4)], y, keep_num_dims=True)
    assert "input 0 has rank 7" in case.verdict("xnnpack").warnings[0]
    assert outcome(case.model()) == "fails"
    assert (litert(case.model(), [np.ones(y.shape, np.float32)])[0] == 4).all()


@pytest.mark.parametrize(("end", "mask", "is_wrong"), [(0, 0, True), (0, 1, False), (1, 0, False)])
def test_a_slice_that_ends_at_0_is_wrong(end, mask, is_wrong):
    case = node("STRIDED_SLICE", [x(3), [0], [end], [1]], x(3), end_mask=mask)
    (got,), (want,) = (litert(case.model(), [np.ones(3, "f4")], k) for k in ("default", "builtin"))
    assert bool(case.verdict("xnnpack").warnings) == (got.shape != want.shape) == is_wrong


@pytest.mark.parametrize("use", ["alone", "undone", "adjoint", "output", "shared"])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_the_square_of_a_transpose(order, use):
    b, shape = lowlite.Builder(), (3, 3, 3)
    turned = b.op("TRANSPOSE", [b.input(shape), list(order)], b.tensor(shape))
    other = b.op("TRANSPOSE", [turned, [0, 2, 1]], b.tensor(shape)) if use == "undone" else turned
    adj_y = use in ("adjoint", "undone")
    outputs = [b.op("BATCH_MATMUL", [turned, other], b.tensor(shape), adj_y=adj_y)]
    if use in ("output", "shared"):
        outputs.append(turned if use == "output" else b.op("ABS", [turned], b.tensor(shape)))
    model, data = b.build(outputs), np.arange(27, dtype="f4").reshape(shape)
    got, want = (litert(model, [data], kernels)[0] for kernels in ("default", "builtin"))
    assert any(x.warnings for x in lowlite.check(model, "xnnpack").nodes) == (got != want).any()


@pytest.mark.parametrize("scale", [0.5, 0, -0.5, 6e-8, np.inf, np.nan])
def test_block_scales(scale):
    b, scales = lowlite.Builder(), np.float16([[0.5, 0.5], [0.5, scale]])
    weights = b.constant(np.ones((2, 64)), "int4", scale=scales, block_size=32)
    model = b.build(b.op("FULLY_CONNECTED", [b.input((1, 64)), weights, None], b.tensor((1, 2))))
    (verdict,) = lowlite.check(model, "xnnpack").nodes
    assert verdict.accepted
    with pytest.raises(RuntimeError) if verdict.warnings else contextlib.nullcontext():
        litert(model, [np.ones((1, 64), "f4")], "default")


def dequantized(b, shape, dtype):
    stored = b.constant(np.ones(shape), dtype, scale=0.5 if "int" in dtype else None)
    return b.op("DEQUANTIZE", [stored], b.tensor(shape))


@pytest.mark.parametrize("dtype", ["float16", "int8"])
@pytest.mark.parametrize("second", ["ADD", "POW"])
def test_weights_are_unpacked_only_if_every_reader_is_taken(dtype, second):
    b = lowlite.Builder()
    y, weights = b.input((4, 4)), dequantized(b, (4, 4), dtype)
    first = b.op("FULLY_CONNECTED", [y, weights], b.tensor((4, 4)))
    model = b.build(first, b.op(second, [y, weights], b.tensor((4, 4))))
    assert_same_nodes(model, [second == "ADD", True, second == "ADD"])


def test_float32_weights_refuse_a_float16_bias():
    b = lowlite.Builder()
    inputs = [b.input((4, 4)), np.ones((4, 4), "f4"), dequantized(b, (4,), "float16")]
    assert_same_nodes(b.build(b.op("FULLY_CONNECTED", inputs, b.tensor((4, 4)))), [False, False])


@pytest.mark.parametrize("densified", [False, True])
def test_sparse_weights_need_a_densify(densified):
    b = lowlite.Builder()
    weights = b.tensor((4, 4))
    weights.buffer = Buffer(np.ones(4, "f4").view(np.uint8))
    diagonal = Level(0, np.arange(5, dtype="i4"), np.arange(4, dtype="i4"))
    weights.sparsity = Sparsity((0, 1), (), (Level(4), diagonal))
    if densified:
        weights = b.op("DENSIFY", [weights], b.tensor((4, 4)))
    model = b.build(b.op("FULLY_CONNECTED", [b.input((4, 4)), weights], b.tensor((4, 4))))
    assert_same_nodes(model, [True, True] if densified else [False])


@pytest.mark.parametrize(
    ("dtype", "written", "read", "expected"),
    [
        ("float32", (2,), (2,), [True, True, True]),
        ("float32", (2,), (3,), [True, True, False]),
        ("float32", (), (), [True, True, False]),
        ("int32", (2,), (2,), [False, False, False]),
    ],
)
def test_a_variable_has_one_type_and_shape(dtype, written, read, expected):
    b = lowlite.Builder()
    handle = b.op("VAR_HANDLE", [], b.tensor((), "RESOURCE"), shared_name="state")
    b.op("ASSIGN_VARIABLE", [handle, b.input(written, dtype)], [])
    model = b.build(b.op("READ_VARIABLE", [handle], b.tensor(read, dtype)))
    assert_same_nodes(model, expected)
