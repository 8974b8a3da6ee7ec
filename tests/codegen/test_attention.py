"""The attention kernel: its tile edges, the forms that converters write, and its memory."""

import re

import numpy as np
import pytest
from devices import run_program
from layers import assembly
from machines import Native, assert_native_evaluates, assert_same, random_array, traced
from support import assert_close, assert_matches_litert, invoke, litert, native

import lowlite
from lowlite import Builder, ir
from lowlite.lowering.operators.softmax import softmax_of
from lowlite.machines.cpus import device_target

FLOAT32 = np.dtype(np.float32)


def attend(change=lambda scores: scores, beta=1.0):
    def function(q, k, v, *terms):
        weights = softmax_of(change(ir.contract(q, k, dtype=FLOAT32), *terms), beta)
        return ir.contract(weights, ir.move_axis(v, -1, -2), dtype=FLOAT32)

    return function


def operands(rng, heads=(2,), queries=40, keys=70, depth=8, channels=8):
    shapes = (queries, depth), (keys, depth), (keys, channels)
    return [random_array(rng, "float32", (*heads, *shape)) for shape in shapes]


def assert_fused(function, *arrays, instruction_set=None):
    compiled = assert_native_evaluates(
        function, *arrays, instruction_set=instruction_set, relative=1e-5
    )
    kinds = [kernel.kind for kernel in compiled.kernels]
    assert kinds.count("attention") == 1 and "product" not in kinds


EDGES = [(16, 16, 1, 1), (17, 63, 3, 7), (47, 64, 8, 8), (48, 65, 5, 9), (73, 131, 32, 19)]


@pytest.mark.parametrize("instruction_set", ["portable", "avx2", "avx512"])
@pytest.mark.parametrize("sizes", EDGES)
def test_tile_edges(instruction_set, sizes, rng):
    assert_fused(attend(), *operands(rng, (2,), *sizes), instruction_set=instruction_set)


@pytest.mark.parametrize("cpu", ["cortex-a76", "hexagonv66"])
def test_devices(cpu, rng):
    arrays = [*operands(rng, (2,), 27, 67, 5, 9), random_array(rng, "float32", (27, 67))]
    program = traced(attend(lambda scores, bias: scores + bias), *arrays)
    assert_same(run_program(program, cpu, arrays), ir.evaluate(program, arrays), relative=1e-5)


@pytest.mark.parametrize("shape", [(), (70,), (40, 1), (40, 70), (2, 1, 1, 70), (3, 40, 70)])
def test_a_bias_of_any_shape(shape, rng):
    bias = random_array(rng, "float32", shape)
    assert_fused(attend(lambda s, bias: s * 0.4 + bias), *operands(rng, (2, 3)), bias)


def test_a_cap_a_causal_mask_and_a_temperature(rng):
    causal = ir.constant(np.tri(40, 70, dtype=bool))
    function = attend(lambda s: ir.select(causal, ir.tanh(s / 3) * 3, -1e4), beta=0.7)
    assert_fused(function, *operands(rng))


def test_heads_that_share_their_keys_as_one_tall_matrix(rng):
    def change(scores, mask):
        return ir.reshape(ir.reshape(scores, (2, 4, 10, 70)) + mask, scores.shape)

    assert_fused(attend(change), *operands(rng), random_array(rng, "float32", (10, 70)))


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min, -1e9])
def test_masked_keys_add_exactly_nothing(hidden, rng):
    """Whole chunks are masked, before and after the others, and so is one query's whole row."""
    q, k, v = operands(rng, keys=300)
    mask = np.full((40, 300), hidden, np.float32)
    mask[1:, 140:150] = 0
    v[:, :140] = v[:, 150:] = 1e35
    function = attend(lambda scores, mask: scores + mask)
    program = traced(function, q, k, v, mask)
    (got,), (want,) = Native(program)(q, k, v, mask), ir.evaluate(program, [q, k, v, mask])
    assert_same([got[:, 1:]], [want[:, 1:]], relative=1e-5)
    assert_same([got[:, 0]], [want[:, 0]], relative=1e-5)


def test_a_query_that_is_not_finite_spoils_only_its_own_row(rng):
    q, k, v = operands(rng)
    q[0, 3, 2], q[1, 30, 0], q[1, 7] = np.nan, np.inf, 300
    assert_fused(attend(), q, k, v)


def test_a_second_attempt_leaves_the_bits_of_other_queries(rng):
    q, k, v = operands(rng, keys=200)
    compiled = Native(traced(attend(), q, k, v))
    want = compiled(q, k, v)[0].copy()
    q[:, 3] = want[:, 3] = np.nan
    assert_same(compiled(q, k, v), [want])


@pytest.mark.parametrize("instruction_set", ["portable", "avx2", "avx512"])
def test_values_whose_sum_overflows(instruction_set, rng):
    """Their mean is finite. Beside them, one query sees only a value that is barely normal."""
    q, k, v = operands(rng, keys=200)
    v[0], v[0, 7], mask = np.tanh(v[0] + 3) * 3e38, 3e-38, np.zeros((40, 200), np.float32)
    mask[5], mask[5, 7] = -np.inf, 0
    program = traced(attend(lambda scores, mask: scores / 8 + mask), q, k, v, mask)
    (got,) = Native(program, instruction_set, flushes=True)(q, k, v, mask)
    (want,) = ir.evaluate(program, [q, k, v, mask])
    assert np.isfinite(want).all()
    assert_same(got, want, relative=1e-5)
    np.testing.assert_array_equal(got[0, 5], v[0, 7])


def as_einsum(keys_first, bias_shape, undone=(0, 2, 3, 1, 4)):
    """Grouped queries, with the softmax in [batch, query, head, key] order as JAX writes it."""
    b, (groups, heads, tokens, keys, depth) = Builder(), (2, 3, 9, 21, 5)

    def reordered(x, before, order, after):
        x = b.op("RESHAPE", [x, b.constant(before)], b.tensor(before))
        x = b.op("TRANSPOSE", [x, b.constant(order)], b.tensor([before[i] for i in order]))
        return b.op("RESHAPE", [x, b.constant(after)], b.tensor(after))

    q, k, v = (b.input((groups, n, depth)) for n in (heads * tokens, keys, keys))
    pair = [k, q] if keys_first else [q, k]
    shape = groups, pair[0].shape[1], pair[1].shape[1]
    scores = b.op("BATCH_MATMUL", pair, b.tensor(shape), adj_y=True)
    scores = b.op("MUL", [scores, b.constant(np.float32(0.4))], b.tensor(shape))
    split = (1, groups, keys, heads, tokens) if keys_first else (1, groups, heads, tokens, keys)
    order = (0, 4, 1, 3, 2) if keys_first else (0, 3, 1, 2, 4)
    logits = reordered(scores, split, order, (1, tokens, groups * heads, keys))
    logits = b.op("ADD", [logits, b.input(bias_shape)], b.tensor(logits.shape))
    weights = b.op("SOFTMAX", [logits], b.tensor(logits.shape), beta=1.0)
    split, tall = (1, tokens, groups, heads, keys), (groups, heads * tokens, keys)
    weights = reordered(weights, split, undone, tall)
    if keys_first:
        shape = groups, depth, heads * tokens
        return b.build(b.op("BATCH_MATMUL", [v, weights], b.tensor(shape), adj_x=True, adj_y=True))
    return b.build(b.op("BATCH_MATMUL", [weights, v], b.tensor(q.shape)))


def kinds_of(model):
    return [kernel.kind for kernel in Native(lowlite.lower(model)).kernels]


@pytest.mark.parametrize("keys_first", [False, True])
@pytest.mark.parametrize("bias_shape", [(21,), (9, 1, 21), (6, 21)])
def test_transposes_around_the_softmax_cancel(keys_first, bias_shape):
    assert_matches_litert(model := as_einsum(keys_first, bias_shape))
    assert "attention" in kinds_of(model) and "product" not in kinds_of(model)


@pytest.mark.parametrize("undone", [(0, 2, 1, 3, 4), (0, 2, 4, 3, 1)])
def test_transposes_that_do_not_cancel(undone):
    assert_matches_litert(as_einsum(False, (21,), undone))


def test_weights_that_are_also_a_result_are_computed_once(rng):
    def function(q, k, v):
        weights = softmax_of(ir.contract(q, k, dtype=FLOAT32))
        return [weights, ir.contract(weights, ir.move_axis(v, -1, -2), dtype=FLOAT32)]

    compiled = assert_native_evaluates(function, *operands(rng), relative=1e-5)
    assert "attention" not in [kernel.kind for kernel in compiled.kernels]


def test_memory_grows_linearly_with_a_mask_as_pytorch_writes_it(rng):
    def scratch_bytes(tokens):
        def change(scores, is_token):
            square = ir.constant(np.ones((tokens, 1), bool)) & is_token
            return scores + ir.select(square, ir.constant(0, FLOAT32), -np.inf)

        arrays = [*operands(rng, (2,), tokens, tokens), np.ones(tokens, bool)]
        return Native(traced(attend(change), *arrays)).schedule().scratch_bytes

    assert scratch_bytes(4096) <= 4.1 * scratch_bytes(1024) < 2**22


def custom_attention(shapes, signatures=(None,) * 4, **options):
    b = Builder()
    inputs = [b.input(x, shape_signature=y) for x, y in zip(shapes, signatures, strict=True)]
    y = b.custom("odml.scaled_dot_product_attention", inputs, b.tensor(shapes[0]), options)
    return b.build(y)


@pytest.mark.parametrize("options", [{}, {"scale": 0.5}, {"scale": 0.5, "logit_cap": 2.0}])
@pytest.mark.parametrize(("tokens", "groups"), [(1, 2), (20, 1), (20, 2), (20, 4)])
def test_the_custom_operator(tokens, groups, options):
    cache = (1, 33, groups, 8)
    model = custom_attention([(1, tokens, 4, 8), cache, cache, (1, 1, tokens, 33)], **options)
    assert_matches_litert(model, kernels="default")


def test_the_custom_operator_names_heads_that_do_not_divide():
    model = custom_attention([(1, 2, 4, 8), (1, 2, 3, 8), (1, 2, 3, 8), (1, 1, 2, 2)])
    with pytest.raises(lowlite.Error, match="3 key heads cannot serve 4 heads"):
        lowlite.lower(model)


def test_an_open_length_keeps_the_kernel(builds, rng):
    def shapes(tokens):
        return [*[(1, tokens, 2, 8)] * 3, (1, 1, 1, tokens)]

    it = lowlite.Interpreter(custom_attention(shapes(1), shapes(-1)))
    for tokens in (40, 70, 100, 2, 3, 64, 65, 129, 17):
        inputs = [random_array(rng, "float32", shape) for shape in shapes(tokens)]
        want = litert(custom_attention(shapes(tokens)), inputs, "default")
        assert_close(invoke(it, inputs), want)
    assert len(builds) == 3
    assert "attention" in [kernel.kind for kernel in Native(builds[-1][0]).kernels]


def test_threads_give_the_same_bytes(rng):
    shapes = [*[(1, 150, 3, 16)] * 3, (1, 1, 150, 150)]
    model, inputs = custom_attention(shapes), [random_array(rng, "float32", x) for x in shapes]
    shared = invoke(lowlite.Interpreter(model, num_threads=2), inputs)
    assert_same(shared, native(model, inputs))


@pytest.mark.parametrize("queries", [1, 3, 12, 27])
@pytest.mark.parametrize("hide", [lambda s, m: s + m, lambda s, m: ir.select(m < 0, -np.inf, s)])
def test_keys_past_the_last_visible_one_are_never_read(queries, hide, rng):
    """They hold NaNs, which the evaluator is not shown."""
    q, k, v = operands(rng, (2,), queries, 320, 64, 64)
    program = traced(attend(hide), q, k, v, np.zeros((queries, 320), np.float32))
    compiled = Native(program, guard="end")
    for length in (320, 1, 65, 2, 64, 63, 130, 7):
        mask = np.float32(np.where(rng.random((queries, 320)) < 0.7, 0, -1e38))
        mask[:, 0], mask[-1, length - 1], mask[:, length:] = 0, 0, -1e38
        spoiled = [x.copy() for x in (k, v)]
        for x in spoiled:
            x[:, length + 64 :] = np.nan
        want = ir.evaluate(program, [q, k, v, mask])
        assert_same(compiled(q, *spoiled, mask), want, relative=1e-5)


@pytest.mark.parametrize("queries", [2, 20])
@pytest.mark.parametrize("row", [-1e38, -np.inf, np.nan])
def test_a_query_that_sees_no_key_keeps_all_of_them(queries, row, rng):
    mask = np.full((queries, 200), -1e38, np.float32)
    mask[:, :5], mask[1] = 0, row
    function = attend(lambda scores, mask: scores + mask)
    assert_native_evaluates(function, *operands(rng, (2,), queries, 200), mask, relative=1e-5)


def test_a_second_mask_that_leaves_only_keys_that_the_first_hid(rng):
    """Both hide as deeply, so every key has a weight."""
    padding = np.float32(np.where(np.arange(160) < 50, -1e38, 0))
    function = attend(lambda scores, first, second: scores + first + second)
    arrays = [*operands(rng, (2,), 20, 160), padding, np.float32(-1e38) - padding]
    assert_native_evaluates(function, *arrays, relative=1e-5)


def test_scores_that_only_choose_between_logits(rng):
    function = attend(lambda scores, high, low: ir.select(scores > 0, high, low))
    assert_fused(function, *operands(rng, (2,), 20, 160), *random_array(rng, "float32", (2, 160)))


def test_weights_that_are_cut_short_after_their_softmax(rng):
    b, shapes = Builder(), [(20, 8), (40, 8), (40, 8)]
    (q, k, v), end = [b.input(x) for x in shapes], b.input([2], "int32")

    def cut(x, signature, whole):
        inputs = [x, b.constant([0, 0]), end, b.constant([1, 1])]
        return b.op(
            "STRIDED_SLICE", inputs, b.tensor(x.shape, shape_signature=signature), end_mask=whole
        )

    scores = b.op("BATCH_MATMUL", [q, k], b.tensor((20, 40)), adj_y=True)
    weights = b.op("SOFTMAX", [scores], b.tensor((20, 40)), beta=1.0)
    parts = [cut(weights, (20, -1), 1), cut(v, (-1, 8), 2)]
    model = b.build(b.op("BATCH_MATMUL", parts, b.tensor((20, 8))))
    it = lowlite.Interpreter(model)
    for length in (40, 30, 17):
        inputs = [*(random_array(rng, "float32", x) for x in shapes), np.int32([length] * 2)]
        assert_close(invoke(it, inputs), litert(model, inputs, "builtin"))


def test_the_widest_heads_fit_a_small_stack(rng):
    q, k, v = operands(rng, (1,), 64, 192, 256, 256)
    text = assembly(
        lambda q: attend()(q, ir.constant(k), ir.constant(v)), q, device_target("skylake-avx512")
    )
    assert 64 * 1024 < max(map(int, re.findall(r"subq\t\$(\d+), %r", text))) < 120 * 1024
