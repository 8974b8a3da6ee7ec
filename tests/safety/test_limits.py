"""Small files that ask for a great deal are refused, or compiled, without allocating it."""

import tracemalloc

import numpy as np
import programs
import pytest
from support import assert_matches_litert

import lowlite
from lowlite import ir, limits
from lowlite.compiler.passes.simplify import simplify
from lowlite.runtime import instance

MOST = 2**31 - 1


@pytest.fixture(autouse=True)
def little_memory():
    lowlite.compile(programs.dense())  # the imports do not count
    tracemalloc.start()
    yield
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**25


def one_node(op, shape, *operands, dtype="float32", **options):
    b = lowlite.Builder()
    return b.build(b.op(op, [b.input(shape, dtype), *operands], b.tensor((), dtype), **options))


def pool(side, window):
    options = {"filter_height": window, "filter_width": window, "padding": "SAME"}
    return one_node("MAX_POOL_2D", (1, side, side, 1), **options)


def dilated_convolution():
    operands = np.ones((1, 9, 9, 1), np.float32), np.float32([0])
    options = {"dilation_h_factor": 30_000, "dilation_w_factor": 30_000, "padding": "SAME"}
    return one_node("CONV_2D", (1, 4, 4, 1), *operands, **options)


def long_product():
    b = lowlite.Builder()
    x = b.input((2**15, 2**15))
    return b.build(b.op("BATCH_MATMUL", [x, x], b.tensor(())))


def many_large_outputs():
    b = lowlite.Builder()
    x = b.input((2**30,))
    return b.build([b.op(op, [x], b.tensor(())) for op in ("ABS", "NEG", "EXP")])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: pool(2**10, MOST), "terms, over the limit"),
        (dilated_convolution, r"node 0 \(CONV_2D\): it needs an array of"),
        (long_product, "terms, over the limit"),
        (many_large_outputs, "GiB for its activations"),
        (lambda: one_node("PAD", (4,), [[MOST, MOST]]), "over the limit"),
        (lambda: one_node("TILE", (4,), [2**24], dtype="string"), "over the limit"),
    ],
)
def test_too_much_is_refused(model, message):
    with pytest.raises(lowlite.Error, match=message):
        lowlite.compile(model())


def test_a_window_far_larger_than_its_image_is_trimmed(rng):
    x = rng.random((1, 5, 5, 1), np.float32)
    assert (lowlite.compile(pool(5, MOST))(x) == x.max()).all()


def test_huge_strides_do_not_multiply_a_transposed_convolutions_weights(rng):
    b, strides = lowlite.Builder(), {"stride_h": 30_000, "stride_w": 30_000}
    operands = [[1, 4, 4, 2], rng.random((2, 3, 3, 2), np.float32), b.input((1, 1, 1, 2))]
    y = b.op("TRANSPOSE_CONV", operands, b.tensor((1, 4, 4, 2)), padding="SAME", **strides)
    assert_matches_litert(b.build(y))


def test_a_deep_window_is_not_a_kernel_for_each_plane(rng):
    weights = rng.random((3000, 1, 2, 2, 3), np.float32)
    assert_matches_litert(one_node("CONV_3D", (1, 3002, 1, 3, 2), weights, padding="VALID"))


def test_the_evaluator_refuses_a_huge_window():
    sliding = {"window": (MOST,), "strides": (1,), "dilations": (1,), "padding": ((MOST, 0),)}
    with pytest.raises(lowlite.Error, match="over the limit"):
        ir.constant_value(ir.reduce_window(ir.constant([1.0]), combiner="add", **sliding))


def test_a_constant_that_grows_large_is_not_folded():
    b = lowlite.Builder()
    padded = b.op("PAD", [[1.0], [[0, 2**24]]], b.tensor(()))
    program = lowlite.lower(b.build(b.op("SUM", [padded, [0]], b.tensor(()))))
    assert "pad" in {node.primitive for node in simplify(program).nodes}


def test_a_loop_over_constants_waits_for_the_run():
    b = lowlite.Builder()
    test, body = b.subgraph(), b.subgraph()
    goes_on = test.op("LESS", [test.input((), "int32"), MOST], test.tensor((), "bool"))
    following = body.op("ADD", [body.input((), "int32"), 1], body.tensor((), "int32"))
    graphs = {
        "cond_subgraph_index": test.finish(goes_on),
        "body_subgraph_index": body.finish(following),
    }
    count = b.op("WHILE", [[0]], b.tensor((1,), "int32"), **graphs)
    model = b.build(b.op("FILL", [count, 1.0], b.tensor(())))
    lowlite.Interpreter(model_content=model).allocate_tensors()
    assert not lowlite.lower(model).outputs[0].type.is_static


def test_the_deepest_nesting_fits_pythons_stack():
    b = lowlite.Builder()
    graphs = [b, *(b.subgraph() for _ in range(limits.MAX_CALL_DEPTH))]
    nothing = b.subgraph()
    nothing.input((), "bool")
    otherwise = nothing.finish(nothing.input((2,)))
    results = []
    for number, graph in enumerate(graphs[:-1]):
        condition, x = graph.input((), "bool"), graph.input((2,))
        arms = {"then_subgraph_index": number + 1, "else_subgraph_index": otherwise}
        results.append(graph.op("IF", [condition, condition, x], graph.tensor((2,)), **arms))
        graph.finish(results[-1])
    graphs[-1].input((), "bool")
    graphs[-1].finish(graphs[-1].op("NEG", [graphs[-1].input((2,))], graphs[-1].tensor((2,))))
    assert lowlite.compile(b.build(results[0]))(True, [1.0, 2.0]).tolist() == [-1, -2]


def test_too_many_operators_are_refused(monkeypatch):
    content = many_large_outputs().to_bytes()
    monkeypatch.setattr(limits, "MAX_OPERATORS", 2)
    with pytest.raises(lowlite.Error, match="3 operators and the limit is 2"):
        lowlite.load(content)


def test_a_shortage_of_memory_is_an_error_of_ours(monkeypatch):
    monkeypatch.setattr(instance, "bindable_zeros", lambda *_: bytearray(2**62))
    with pytest.raises(lowlite.Error, match="more memory than is free"):
        lowlite.compile(programs.dense())
