"""With `batch`, stock LiteRT gives for each part of the batch what it gave for the original."""

import numpy as np
import pytest
from rewrite.single_nodes import INT8, W, X, node
from support import assert_close, litert, random_inputs

import lowlite

ANYTHING = lowlite.Target("cpu")  # takes nothing, so no rewrite follows


def assert_batches(model, copies=3, target=ANYTHING):
    rng = np.random.default_rng(0)
    samples = [[sample(x) for x in random_inputs(model, rng)] for _ in range(copies)]
    result = lowlite.fix(model, target, batch=copies * model.graphs[0].inputs[0].shape[0])
    want = [stack(parts) for parts in zip(*(litert(model, x) for x in samples), strict=True)]
    assert_close(litert(result.model, [*map(stack, zip(*samples, strict=True))]), want)
    return result.model


def sample(array):
    return array % 2 if array.dtype == np.int32 else array


def stack(parts):
    return np.concatenate([np.atleast_1d(part) for part in parts])


def cases(n):
    """Nodes whose input has a first axis of this size, and which do not treat it as a batch."""
    x, other, integers = X((n, 3, 4)), X((n, 3, 4)), {"dtype": "int32"}
    return [
        node("ADD", x, W((n, 3, 1))),
        node("SUB", W((2, 1, 1, 4)), x, kind=INT8),
        node("MUL", x, X((n, 1, 1, 1))),
        node("ADD_N", x, W(x), other),
        node("BATCH_MATMUL", x, W((n, 4, 5))),
        node("BATCH_MATMUL", X((n, 4)), X((n, 4)), adj_x=True),
        node("BATCH_MATMUL", W((5, n)), X((n, 4))),
        *(node("CONCATENATION", W(x), x, axis=axis) for axis in (0, 1, -3)),
        *(node("PACK", x, W(x), axis=axis) for axis in (0, 1, -1)),
        node("UNPACK", x, outputs=n),
        node("UNPACK", x, outputs=3, axis=1),
        node("SPLIT", 0, x, outputs=n),
        node("SPLIT_V", x, [1, -1], 2, outputs=2),
        node("SPLIT_V", x, [-1], 0),
        *(node("MEAN", x, axes) for axes in (0, [0, 2], [0, 1, 2], [1])),
        node("SUM", x, [-3, 1], keep_dims=True),
        node("ARG_MAX", x, 0, result=integers),
        node("CUMSUM", x, 0),
        node("REVERSE_V2", x, [0]),
        *(node("TRANSPOSE", x, order) for order in ([2, 0, 1], [0, 2, 1], [1, 2, 0])),
        node("SLICE", x, [n - 1, 1, 0], [1, 2, -1]),
        node("STRIDED_SLICE", x, [0, 2], [1, 0], [1, -1], shrink_axis_mask=1),
        node("SQUEEZE", X((n, 1, 4))),
        node("EXPAND_DIMS", x, 0),
        node("PAD", x, [[1, 2], [0, 0], [1, 0]]),
        *(node("TILE", x, multiples) for multiples in ([2, 1, 2], [1, 2, 1])),
        *(node("BROADCAST_TO", X((n, 1, 4)), shape) for shape in ([n, 3, 4], [2, n, 3, 4])),
        *(node("GATHER", x, [n - 1, 0], axis=axis) for axis in (0, 2)),
        *(
            node(
                "GATHER",
                np.arange(24, dtype=np.int32).reshape(2, 3, 4),
                X((n, 5)),
                kind=integers,
                axis=axis,
            )
            for axis in (0, 1)
        ),
        node("GATHER", X((n, 4)), X((n, 5)), kind=integers, axis=1),
        node("GATHER_ND", x, [[n - 1, 2], [0, 1]]),
        node("FULLY_CONNECTED", x, X((n, 4)), None),
        node("SCATTER_ND", [[n - 1], [2]][:n], x, [3, 3, 4]),
        node("MATRIX_SET_DIAG", x, X((n, 3))),
        node("ONE_HOT", X((n, 3)), 2, 1, 0, kind=integers, axis=n - 1),
        node("PAD", X((n, 2, 1, 2, 2)), [[1, 0]] * 5),
        node("DYNAMIC_UPDATE_SLICE", W((n, 7, 4)), x, [0, 2, 0]),
        node(
            "TRANSPOSE_CONV", [n, 6, 8, 2], W((2, 2, 2, 1)), X((n, 3, 4, 1)), stride_h=2, stride_w=2
        ),
    ]


@pytest.mark.parametrize(
    "model", cases(1) + cases(2), ids=lambda model: model.graphs[0].operators[0].op
)
def test_each_operator(model):
    assert_batches(model)


def transformer(heads=2, tokens=5, depth=8):
    """As PyTorch's converter writes one at a batch of 1."""
    b, rng, size = lowlite.Builder(), np.random.default_rng(0), depth // heads

    def weights(*shape):
        return rng.standard_normal(shape, np.float32)

    def op(name, inputs, *shape, **options):
        return b.op(name, inputs, b.tensor(shape), **options)

    patches, mask = b.input((1, tokens - 1, depth)), b.input((1, tokens))
    x = op("CONCATENATION", [weights(1, 1, depth), patches], 1, tokens, depth, axis=1)
    mean = op("RESHAPE", [op("MEAN", [x, [0, 2]], tokens), [1, tokens, 1]], 1, tokens, 1)
    x = op("SUB", [x, mean], 1, tokens, depth)
    y = op("FULLY_CONNECTED", [x, weights(depth, depth), None], tokens, depth)
    y = op("RESHAPE", [y, [tokens, heads, size]], tokens, heads, size)
    y = op("TRANSPOSE", [y, [1, 0, 2]], heads, tokens, size)
    scores = op("BATCH_MATMUL", [y, y], heads, tokens, tokens, adj_y=True)
    scores = op("ADD", [scores, weights(heads, tokens, tokens)], *scores.shape)
    points = np.int32([[0, i] for i in range(tokens)]).reshape(1, 1, 1, tokens, 2)
    mask = op("GATHER_ND", [mask, points], 1, 1, 1, tokens)
    scores = op("SOFTMAX", [op("ADD", [scores, mask], 1, *scores.shape)], 1, *scores.shape)
    y = op("BATCH_MATMUL", [scores, y], 1, heads, tokens, size)
    y = op("TRANSPOSE", [y, [0, 2, 1, 3]], 1, tokens, heads, size)
    y = op("ADD", [op("RESHAPE", [y, [tokens, depth]], tokens, depth), x], 1, tokens, depth)
    return b.build(op("STRIDED_SLICE", [y, [0, 0], [1, 1], [1, 1]], 1, depth, shrink_axis_mask=2))


def test_a_transformer_keeps_its_ranks_and_one_attention_bias():
    tensors = assert_batches(transformer(), target="xnnpack").graphs[0].tensors
    assert max(len(x.shape) for x in tensors) == 4
    assert max(x.data.size for x in tensors if x.is_constant) == 8 * 8


def test_a_composite_is_inlined():
    b = lowlite.Builder()
    body = b.subgraph()
    total = body.finish(body.op("SUM", [body.input((1, 4)), [0, 1]], body.tensor(())))
    assert_batches(b.build(b.composite("total", [b.input((1, 4))], b.tensor(()), total)))


def test_a_signature_with_another_batch_is_left_alone():
    b = lowlite.Builder()
    for key, each, rows in (("five", b.subgraph(), 5), ("one", b, 1)):
        x = each.input((rows, 4))
        y = each.op("ABS", [x], each.tensor(x.shape))
        each.signature(key, {"x": x}, {"y": y})
        each.finish(y)
    fixed = lowlite.fix(b.build(y), ANYTHING, batch=2).model
    assert [graph.outputs[0].shape for graph in fixed.graphs] == [(2, 4), (5, 4)]


def test_a_time_major_layer():
    b, rng = lowlite.Builder(), np.random.default_rng(0)
    weights = [rng.standard_normal(shape, np.float32) for shape in ((5, 4), (5, 5), (5,))]
    steps = b.op("RESHAPE", [b.input((1, 3, 4)), [3, 1, 4]], b.tensor((3, 1, 4)))
    inputs = [steps, *weights, b.tensor((1, 5), is_variable=True)]
    y = b.op("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, b.tensor((3, 1, 5)), time_major=True)
    assert_batches(b.build(b.op("RESHAPE", [y, [1, 3, 5]], b.tensor((1, 3, 5)))))


def test_layers_that_share_a_state():
    b, rng = lowlite.Builder(), np.random.default_rng(0)
    weights = [rng.standard_normal(shape, np.float32) for shape in ((4, 4), (4, 4), (4,))]
    x, state = b.input((1, 4)), b.tensor((1, 4), is_variable=True)
    for _ in range(2):
        x = b.op("RNN", [x, *weights, state], b.tensor((1, 4)))
    assert_batches(b.build(x))


def test_an_axis_that_is_known_only_at_run_time_is_refused():
    b = lowlite.Builder()
    model = b.build(b.op("SUM", [b.input((1, 4)), b.input((1,), "int32")], b.tensor((1,))))
    with pytest.raises(lowlite.Error, match="its shapes depend on the data"):
        lowlite.fix(model, ANYTHING, batch=2)


def loop(signature):
    """Shifts its input into a state of zeros, whose shape it reads from the input."""
    b, row = lowlite.Builder(), {"shape": (1, 4), "shape_signature": signature}
    condition, body = b.subgraph(), b.subgraph()
    (turn, *_), (count, total, term) = (
        (each.input((), "int32"), each.input(**row), each.input(**row))
        for each in (condition, body)
    )
    following = [
        body.op("ADD", [count, 1], body.tensor((), "int32")),
        body.op("CONCATENATION", [total, term], body.tensor((1, 8)), axis=1),
    ]
    following[1] = body.op("SLICE", [following[1], [0, 2], [-1, 4]], body.tensor(**row))
    graphs = {
        "cond_subgraph_index": condition.finish(
            condition.op("LESS", [turn, 3], condition.tensor((), "bool"))
        ),
        "body_subgraph_index": body.finish(*following, term),
    }
    x = b.input(**row)
    zeros = b.op("FILL", [b.op("SHAPE", [x], b.tensor((2,), "int32")), 0.0], b.tensor(**row))
    results = [b.tensor((), "int32"), b.tensor(**row), b.tensor(**row)]
    return b.build(b.op("WHILE", [0, zeros, x], results, **graphs)[1])


def test_a_loop_needs_an_open_batch():
    assert_batches(loop((-1, 4)))
    with pytest.raises(lowlite.Error, match=r"the WHILE that gives .* has the batch built in"):
        lowlite.fix(loop(None), ANYTHING, batch=2)


def test_a_resource_variable_is_refused():
    b = lowlite.Builder()
    x, handle = b.input((1, 4)), b.op("VAR_HANDLE", [], b.tensor((), "resource"), shared_name="v")
    b.op("ASSIGN_VARIABLE", [handle, x], [])
    with pytest.raises(lowlite.Error, match="a resource variable has the batch built in"):
        lowlite.fix(b.build(b.op("ABS", [x], b.tensor((1, 4)))), ANYTHING, batch=2)


def test_a_node_that_mixes_the_copies_fails_verification():
    model = node("SPACE_TO_BATCH_ND", X((1, 4, 4, 1)), [2, 2], [[0, 0], [0, 0]])
    with pytest.raises(lowlite.Error, match="Verification failed after fix_shapes"):
        lowlite.fix(model, ANYTHING, batch=2)
