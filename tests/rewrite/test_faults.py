"""`fix` removes what makes a delegate fail, adds nothing that does, and keeps only gains."""

import numpy as np
import pytest
from delegates.npu_tools import results
from rewrite.single_nodes import INT8, W, X, node, sized
from support import assert_close, litert, random_inputs

import lowlite
from lowlite.delegates.rules import failure


def faults(report):
    return [verdict.op for verdict in report.nodes if verdict.delegated and verdict.warnings]


def operators(model):
    return [each.op for each in model.graphs[0].operators]


def assert_same(fixed, original, kernels="reference"):
    inputs = random_inputs(original, np.random.default_rng(0))
    assert_close(litert(fixed, inputs, kernels), litert(original, inputs), steps=1)


FIVE, TWICE, BOOL = X((2, 3, 2, 3, 2)), X((2, 3, 3)), {"dtype": "bool"}
FAULTY = {
    "gpu": [
        node("SUB", X((4, 5)), X(())),
        node("SQUARE", X(())),
        node("SUM", X((3, 4)), [0, 1]),
        node("UNPACK", X((2,)), outputs=2),
        node("BATCH_MATMUL", W((4, 3)), X((3, 5))),
        node("BATCH_MATMUL", X((1, 4, 3)), W((1, 3, 5))),
        node("BATCH_MATMUL", X((2, 1, 4, 3)), W((3, 3, 5)), kind=INT8),
        node("BATCH_MATMUL", TWICE, TWICE, adj_y=True),
        node("MUL", X((3, 2, 1, 1)), W((3, 1, 1, 1))),
        node("FULLY_CONNECTED", X((3, 8)), W((6, 8)), None, kind=INT8, weights={"dtype": "int4"}),
        node("STRIDED_SLICE", X((4, 6, 4)), [1, 0, 2], [3, 2, 2], [1, 1, 1], offset=True),
        node("CUMSUM", X((1, 2, 3, 4)), 3, exclusive=True),
        node("PRELU", X((1, 2, 2, 3)), X((1, 2, 2, 3))),
    ],
    "armnn": [
        node("MUL", X(()), X(())),
        node("SUM", X((3, 4)), [0, 1]),
        node("GATHER_ND", X((4, 3)), [3, 1]),
        node("LESS", X((2,)), X((3, 2)), result=BOOL),
        node("BATCH_MATMUL", X((2, 1, 4, 3)), X((3, 3, 5))),
        node("PAD", FIVE, [[1, 0]] * 5),
        node("SLICE", FIVE, [1] * 5, [1, 2, 1, 2, 1]),
        node("REVERSE_V2", FIVE, [3]),
        node("SUM", FIVE, [0, 2, 4]),
        node("STRIDED_SLICE", X((5, 4)), [1, 0], [3, 0], [1, 1], new_axis_mask=2),
        node("TILE", X((2, 3)), np.int64([2, 1])),
        node("CONV_2D", X((1, 4, 4, 4)), W((6, 3, 3, 2)), W((6,))),
    ],
}


@pytest.mark.parametrize(
    ("target", "model"),
    [(target, model) for target, models in FAULTY.items() for model in models],
    ids=lambda each: each if isinstance(each, str) else operators(each)[0],
)
def test_a_fault_is_removed_and_the_work_stays_delegated(target, model):
    result = lowlite.fix(sized(model), target)
    assert faults(result.before) and not faults(result.report)
    left = {verdict.op for verdict in result.report.nodes if not verdict.delegated}
    assert left <= {"EXPAND_DIMS", "SQUEEZE", "GATHER", "RESHAPE"} and result.report.partitions
    assert_same(result.model, model)


def test_a_refused_node_does_not_become_a_faulty_chain():
    model = sized(node("DILATE", FIVE, [1, 2, 1, 1, 2], 0.5))
    result = lowlite.fix(model, "armnn")
    assert result.report.share == 1 and not faults(result.report)
    assert_same(result.model, model)


def test_scalars_between_nodes_leave_nothing_on_the_cpu():
    b = lowlite.Builder()
    x = b.input((1, 2, 2, 4))
    total = b.op(
        "SQRT",
        [b.op("SUM", [b.op("ABS", [x], b.tensor(x.shape)), [0, 1, 2, 3]], b.tensor(()))],
        b.tensor(()),
    )
    model = b.build(b.op("DIV", [x, total], b.tensor(x.shape)))
    result = lowlite.fix(model, "gpu")
    assert all(verdict.delegated and not verdict.warnings for verdict in result.report.nodes)
    assert_same(result.model, model)


def test_a_node_that_cannot_be_mended_is_left_to_the_cpu():
    b = lowlite.Builder()
    x = b.op("DEQUANTIZE", [b.input((2, 3), "int8", scale=[0.1, 0.2])], b.tensor((2, 3)))
    model = b.build(b.op("TANH", [x], b.tensor((2, 3))))
    result = lowlite.fix(model, "gpu")
    assert faults(result.before) == ["DEQUANTIZE"]
    assert [verdict.delegated for verdict in result.report.nodes] == [False, True]
    assert_same(result.model, model)


def test_a_fault_is_mended_where_a_size_is_dynamic():
    b = lowlite.Builder()
    x, y = (b.input((1, 1, 4), shape_signature=(1, -1, 4)) for _ in range(2))
    scores = b.tensor((1, 1, 1), shape_signature=(1, -1, -1))
    model = b.build(b.op("BATCH_MATMUL", [x, y], scores, adj_y=True))
    result = lowlite.fix(model, "gpu")
    assert faults(result.before) and not faults(result.report)
    inputs = [np.random.default_rng(n).standard_normal((1, n, 4), np.float32) for n in (3, 5)]
    assert_close(litert(result.model, inputs), litert(model, inputs))


def test_xnnpack_gets_a_transposed_square_right():
    b, shape = lowlite.Builder(), (2, 3, 3, 3)
    turned = b.op("TRANSPOSE", [b.input(shape), [0, 3, 1, 2]], b.tensor(shape))
    model = b.build(b.op("BATCH_MATMUL", [turned, turned], b.tensor(shape)))
    assert_same(lowlite.fix(model, "xnnpack").model, model, "default")


@pytest.mark.parametrize("block_size", [0, 32])
def test_xnnpack_loads_weights_that_had_a_scale_of_zero(block_size):
    b, rng = lowlite.Builder(), np.random.default_rng(0)
    values, scales = rng.integers(-7, 8, (4, 32)), np.float16([[0.5], [0], [0.25], [1]])
    weights = b.constant(values, "int4", scale=scales, block_size=block_size)
    model = b.build(b.op("FULLY_CONNECTED", [b.input((2, 32)), weights, None], b.tensor((2, 4))))
    x = rng.standard_normal((2, 32), np.float32)
    got = litert(lowlite.fix(model, "xnnpack").model, [x], "default")
    assert_close(got, [x @ (values * scales).astype(np.float32).T], relative=2e-2)  # 8-bit inputs


@failure
def never(node):
    """Needs a miracle."""
    yield "there is none"


def test_a_refusal_is_not_traded_for_a_fault():
    npu = lowlite.Target("npu")
    npu.takes("MUL", never)
    result = lowlite.fix(sized(node("SQUARE", X((4,)))), npu)
    assert not result.changes
    assert "its MUL would have a warning" in result.obstacles[0].declined[0]


def chain(*ops):
    b = lowlite.Builder()
    x = b.input((4,))
    for op in ops:
        x = b.op(op, [x], b.tensor((4,)))
    return b.build(x)


def test_a_fault_on_the_cpu_is_not_drawn_into_the_partition():
    npu = lowlite.Target("npu", max_partitions=1)
    npu.takes("ABS MUL")
    npu.takes("TANH", never)
    assert not lowlite.fix(chain("ABS", "ABS", "SQUARE", "TANH"), npu).changes


def test_only_the_nodes_that_leave_the_cpu_are_rewritten():
    npu = lowlite.Target("npu", max_partitions=1)
    npu.takes("ABS FLOOR NEG")
    model = chain("ABS", "ABS", "CEIL", "SIN", "CEIL", "SIN", "CEIL")
    result = lowlite.fix(model, npu)
    assert [change.nodes for change in result.changes] == [(2,)]
    assert_same(result.model, model)


def test_resource_variables_say_why_they_stay():
    b = lowlite.Builder()
    handle = b.op("VAR_HANDLE", [], b.tensor((), "resource"), shared_name="v")
    b.op("ASSIGN_VARIABLE", [handle, b.input((1, 4), **INT8)], [])
    result = lowlite.fix(
        b.build(b.op("READ_VARIABLE", [handle], b.tensor((1, 4), **INT8))), "ethos-u55"
    )
    assert not result.changes
    assert any("could hold its state" in why for each in result.obstacles for why in each.declined)


def test_real_vela_leaves_fewer_nodes_on_the_cpu():
    """The ends of a pose estimator: bytes that are cast to float, and indices that are packed."""
    b, unit = lowlite.Builder(), {"dtype": "int8", "scale": 1, "zero_point": -128}
    x = b.op("CAST", [b.input((4, 4, 2), "uint8")], b.tensor((4, 4, 2)))
    x = b.op("QUANTIZE", [x], b.tensor(x.shape, **unit))
    diagonal = b.op("GATHER_ND", [x, [[i, i] for i in range(4)]], b.tensor((4, 2), **unit))
    best = b.op("ARG_MAX", [x, 1], b.tensor((4, 2), "int32"))
    model = b.build(diagonal, b.op("PACK", [best, best], b.tensor((4, 2, 2), "int32"), axis=2))
    fixed = lowlite.fix(model, "ethos-u55").model
    before, after = (
        [op for op in operators(lowlite.load(file)) if op != "CUSTOM"]
        for file in results("ethos-u55", [model, fixed])
    )
    assert (len(before), after) == (5, ["RESHAPE"])
    assert_same(fixed, model)


def test_real_tflite_micro_runs_the_fixed_model():
    model = sized(node("RELU_N1_TO_1", X((3, 4))))
    fixed = lowlite.fix(model, "tflite-micro").model
    assert results("tflite-micro", [model, fixed]) == [b"", b"ran"]
