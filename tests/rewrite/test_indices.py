"""int64 becomes int32 where the target minds it, and only where every value fits."""

import numpy as np
import pytest
from support import assert_close, litert, random_inputs

import lowlite
from lowlite.delegates.conditions import input_types, output_types

NPU = lowlite.Target("npu")
NPU.takes("ADD ARG_MAX CAST FLOOR_MOD GATHER LESS MUL PACK RESHAPE SELECT SUM TANH")
NPU.require(input_types("FLOAT32 INT32 BOOL"), output_types("FLOAT32 INT32 BOOL"))


def wide(b, op, inputs, shape=(4,), **options):
    operands = [np.int64(x) if isinstance(x, int) else x for x in inputs]
    return b.op(op, operands, b.tensor(shape, "int64"), **options)


def fixed(model):
    result = lowlite.fix(model, NPU)
    inputs = random_inputs(model, np.random.default_rng(0))
    assert_close(litert(result.model, inputs), litert(model, inputs), relative=0)
    return result.model.graphs[0]


def wide_tensors(graph):
    return [x for x in graph.tensors if x.type == "INT64" and not x.is_constant]


def test_index_arithmetic_is_narrowed():
    b = lowlite.Builder()
    best = wide(b, "ARG_MAX", [b.input((4, 30)), np.int32(1)])
    negative, column = wide(b, "MUL", [best, -1]), wide(b, "FLOOR_MOD", [best, 6])
    turned = wide(b, "ADD", [wide(b, "MUL", [column, 5]), 1])
    is_first = b.op("LESS", [negative, np.int64(-9)], b.tensor((4,), "bool"))
    chosen = wide(b, "SELECT", [is_first, turned, best])
    assert not wide_tensors(
        fixed(b.build(b.op("GATHER", [b.input((30,)), chosen], b.tensor((4,)))))
    )


def test_casts_to_and_from_int64_go():
    b = lowlite.Builder()
    square = wide(b, "RESHAPE", [wide(b, "CAST", [b.input((4,), "int32")]), [2, 2]], (2, 2))
    narrow = b.op("CAST", [square], b.tensor((2, 2), "int32"))
    graph = fixed(b.build(b.op("ADD", [narrow, narrow], b.tensor((2, 2), "int32"))))
    assert [node.op for node in graph.operators] == ["RESHAPE", "ADD"]


def test_an_output_stays_int64():
    b = lowlite.Builder()
    best = wide(b, "ARG_MAX", [b.input((4, 30)), np.int32(1)])
    graph = fixed(b.build(wide(b, "PACK", [best, best], (2, 4))))
    assert wide_tensors(graph) == graph.outputs
    assert [node.op for node in graph.operators] == ["ARG_MAX", "PACK", "CAST"]


@pytest.mark.parametrize(("factor", "fits"), [(2**26, True), (2**27, False), (-(2**27), False)])
def test_a_result_that_might_overflow_stays_wide(factor, fits):
    b = lowlite.Builder()
    product = wide(b, "MUL", [wide(b, "ARG_MAX", [b.input((4, 30)), np.int32(1)]), factor])
    graph = fixed(b.build(b.op("CAST", [product], b.tensor((4,)))))
    assert bool(wide_tensors(graph)) != fits


def test_an_int64_input_may_hold_anything():
    b = lowlite.Builder()
    model = b.build(b.op("CAST", [wide(b, "ADD", [b.input((4,), "int64"), 1])], b.tensor((4,))))
    assert not lowlite.fix(model, NPU).changes


def test_narrowing_that_gains_nothing_is_dropped():
    b = lowlite.Builder()
    best = wide(b, "ARG_MAX", [b.input((4, 30)), np.int32(1)])
    square = b.op("SQUARE", [b.input((4,))], b.tensor((4,)))
    changes = lowlite.fix(b.build(best, square), NPU).changes
    assert [change.rewrites for change in changes] == [("square_as_product",)]
