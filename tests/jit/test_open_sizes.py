"""Sizes that vary are compiled once: the results are LiteRT's, and new sizes compile nothing."""

import numpy as np
import open_models
import programs
import pytest
from support import assert_close, invoke, litert

import lowlite
from lowlite import Builder, Interpreter


def noise(rng, *shape):
    return np.float32(rng.normal(size=shape))


def assert_runs(it, model, *inputs):
    assert_close(invoke(it, inputs), litert(model, inputs))


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (programs.dense, lambda n: (n, 4)),
        (open_models.audio, lambda n: (1, 3 * n, 1)),
        (open_models.transformer, lambda n: (1, n, 16)),
        (open_models.transformer, lambda n: (1 + n % 3, n, 16)),
    ],
)
def test_the_third_shape_is_the_last_to_compile(make, shape, builds, rng):
    it = Interpreter(model := make())
    for n in (9, 20, 16):
        assert_runs(it, model, noise(rng, *shape(n)))
    assert len(builds) == 3
    for n in (2, 80, 33, 9, 17, 3, 64):
        assert_runs(it, model, noise(rng, *shape(n)))
    assert len(builds) == 3


@pytest.mark.parametrize("op", ["CONV_2D", "DEPTHWISE_CONV_2D"])
def test_quantized_windows_whose_padding_depends_on_the_size(op, builds, rng):
    b, steps = Builder(), {"stride_h": 2, "stride_w": 2, "padding": "SAME"}
    x = b.input((1, 1, 1, 8), "int8", shape_signature=(1, -1, -1, 8), scale=0.1, zero_point=9)
    for _ in range(2):
        values = rng.integers(-127, 128, (8 if op == "CONV_2D" else 1, 3, 3, 8))
        y = b.tensor(x.shape, "int8", scale=0.2, zero_point=-5)
        x = b.op(op, [x, b.constant(values, "int8", scale=0.002), np.zeros(8, "i4")], y, **steps)
    it = Interpreter(model := b.build(x), exact=True)
    for sizes in [(2, 3), (5, 4), (9, 20), (1, 2), (8, 8), (33, 18), (14, 61)]:
        assert_runs(it, model, rng.integers(-128, 128, (1, *sizes, 8), np.int8))
    assert len(builds) == 3


@pytest.mark.parametrize("scale", [0.013, 0.11])
def test_an_exact_quantized_mean_takes_any_count(scale, builds, rng):
    b = Builder()
    x = b.input((1, 300), "int8", shape_signature=(-1, 300), scale=0.05, zero_point=7)
    y = b.op("MEAN", [x, [0]], b.tensor((300,), "int8", scale=scale, zero_point=-3))
    it = Interpreter(model := b.build(y), exact=True)
    for rows in (5, 9, 12, 2, 3, 4, 7, 8, 31, 32, 33, 64):
        assert_runs(it, model, rng.integers(-128, 128, (rows, 300), np.int8))
    assert len(builds) == 3


def test_a_placeholder_that_never_runs_does_not_count(builds, rng):
    it = Interpreter(model := programs.dense())
    it.allocate_tensors()
    for rows in (2, 3):
        assert_runs(it, model, noise(rng, rows, 4))
    assert [program.inputs[0].shape for program, *_ in builds] == [(1, 4), (2, 4), (3, 4)]


def opened(model, rng, shape):
    it = Interpreter(model)
    for n in (2, 3, 4):
        invoke(it, [noise(rng, *shape(n))])
    return it


def test_a_new_interpreter_finds_open_code_without_lowering(traces, rng):
    (model := programs.dense()).save("dense.tflite")
    opened("dense.tflite", rng, lambda n: (n, 4))
    traces.clear()
    assert_runs(Interpreter("dense.tflite"), model, noise(rng, 50, 4))
    assert not traces


def test_an_input_past_its_capacity_grows_it(builds, rng):
    it = opened(model := programs.dense(), rng, lambda n: (n, 4))
    for rows in (500, 1999, 0, 7):
        assert_runs(it, model, noise(rng, rows, 4))
    assert len(builds) == 5  # the empty batch has code of its own


def test_shapes_are_known_before_a_run(cache, rng):
    it = opened(open_models.audio(), rng, lambda n: (1, n, 1))
    it.resize_tensor_input(0, (1, 77, 1))
    it.allocate_tensors()
    assert [x["shape"].tolist() for x in it.get_output_details()] == [[1, 1, 5, 32], [1, 32]]
    assert it.tensor(0)().shape == (1, 77, 1)


def test_shapes_that_do_not_fit_are_refused_as_ever(builds, rng):
    b = Builder()
    x, y = (b.input((1,), shape_signature=(-1,)) for _ in "xy")
    it = Interpreter(model := b.build(programs.binary(b, "ADD", x, y)))
    for sizes in [(2, 2), (3, 3), (4, 4), (5, 1), (6, 6)]:
        assert_runs(it, model, *(noise(rng, n) for n in sizes))
    with pytest.raises(RuntimeError, match=r"node 0 \(ADD\).*\[4\] and \[3\]"):
        invoke(it, [noise(rng, 4), noise(rng, 3)])
    builds.clear()
    assert_runs(it, model, noise(rng, 9), noise(rng, 9))
    assert not builds


@pytest.mark.parametrize(("op", "other"), [("ADD", 1), ("CONCATENATION", 0)])
def test_a_size_opens_beside_one_that_broadcasts_or_is_empty(op, other, builds, rng):
    b = Builder()
    operands = [b.input((1, 4), shape_signature=(-1, 4)) for _ in "xy"]
    model = b.build(b.op(op, operands, b.tensor((1, 4))))

    def run_all(sizes):
        it = Interpreter(model)
        for n in sizes:
            assert_runs(it, model, noise(rng, n, 4), noise(rng, n, 4))
        for n in sizes:
            assert_runs(it, model, noise(rng, n, 4), noise(rng, other, 4))
            assert_runs(it, model, noise(rng, n, 4), noise(rng, n, 4))

    run_all(range(2, 9))
    assert len(builds) == 6
    run_all(range(20, 24))
    assert len(builds) == 6


def test_a_size_opens_beside_one_that_is_squeezed(builds, rng):
    b = Builder()
    x = b.input((2, 2), shape_signature=(-1, -1))
    it = Interpreter(model := b.build(b.op("SQUEEZE", [x], b.tensor((2, 2)))))
    for shape in [(3, 4), (4, 6), (5, 5), (1, 3), (1, 4), (1, 5)]:
        assert_runs(it, model, noise(rng, *shape))
    builds.clear()
    for shape in [(1, 9), (7, 8), (1, 2), (1, 30)]:
        assert_runs(it, model, noise(rng, *shape))
    assert not builds


def test_state_carries_over_into_open_code(cache):
    run = lowlite.compile(programs.accumulator())
    totals = [run(np.ones((rows, 3), np.float32))[0] for rows in range(2, 9)]
    assert totals == (1 + np.cumsum(range(2, 9))).tolist()


def selected(then):
    """`then` of the positive elements of a vector."""
    b = Builder()
    x = b.input((40,))
    rows = b.op("WHERE", [b.op("GREATER", [x, 0.0], b.tensor((40,), bool))], open_like(b, "int64"))
    return b.build(*then(b, b.op("GATHER", [x, rows], open_like(b))))


def open_like(b, dtype="float32"):
    return b.tensor((1, 1), dtype, shape_signature=(-1, 1))


def unique(b, x):
    flat = b.op("RESHAPE", [b.op("ROUND", [x], open_like(b)), [-1]], b.tensor((1,)))
    return b.op("UNIQUE", [flat], [b.tensor((1,)), b.tensor((1,), "int32")], idx_out_type="INT32")


def suppressed(b, x):
    boxes = b.op("ADD", [x, np.float32([0, 0, 1, 1])], b.tensor((1, 4)))
    operands = [boxes, b.op("RESHAPE", [x, [-1]], b.tensor((1,))), 5, 0.5, 0.1]
    results = [b.tensor((5,), "int32"), b.tensor((), "int32")]
    indices, count = b.op("NON_MAX_SUPPRESSION_V4", operands, results)
    size = b.op("RESHAPE", [count, [1]], b.tensor((1,), "int32"))
    kept = b.op("SLICE", [indices, [0], size], b.tensor((1,), "int32", shape_signature=(-1,)))
    return [b.op("GATHER", [boxes, kept], b.tensor((1, 4)))]


@pytest.mark.parametrize("then", [unique, suppressed])
def test_a_count_with_a_bound_is_open_from_the_start(then, builds, rng):
    it = Interpreter(model := selected(then))
    for count in (3, 40, 1, 17):
        x = (0.2 + abs(noise(rng, 40))) * np.where(rng.permutation(40) < count, 1, -1)
        assert_runs(it, model, np.float32(x))
    assert len(builds) == 1


@pytest.mark.parametrize(
    "then",
    [
        lambda b, x: [b.op("SQUEEZE", [x], b.tensor((1,)))],
        lambda b, x: [b.op("REDUCE_MAX", [x, [0]], b.tensor((1,)))],
    ],
)
def test_a_count_of_none_or_one_keeps_its_meaning(then, cache):
    it = Interpreter(model := selected(then))
    for count in (5, 1, 0, 2, 1):
        assert_runs(it, model, count - 0.5 - np.arange(40, dtype=np.float32))


@pytest.mark.parametrize(
    ("op", "amounts"), [("PAD", lambda n: [[n, 1], [2, n // 2]]), ("DILATE", lambda n: [n, 2])]
)
def test_a_size_with_no_bound_opens_at_its_second_value(op, amounts, builds, rng):
    b = Builder()
    x, given = b.input((2, 3)), b.input(np.shape(amounts(1)), "int32")
    model = b.build(b.op(op, [x, given, 0.5][: 2 + (op == "DILATE")], b.tensor((2, 3))))
    it = Interpreter(model)
    for n, compiled in [(3, 1), (3, 1), (4, 2), (9, 2), (1, 2), (150, 3), (400, 3)]:
        assert_runs(it, model, noise(rng, 2, 3), np.int32(amounts(n)))
        assert len(builds) == compiled
    with pytest.raises(RuntimeError, match=f"node 0 .{op}"):
        invoke(it, [noise(rng, 2, 3), np.int32(amounts(-1))])


@pytest.mark.parametrize(("op", "filters"), [("CONV_2D", 6), ("DEPTHWISE_CONV_2D", 1)])
def test_a_convolution_follows_run_time_paddings(op, filters, builds, rng):
    b, steps = Builder(), {"stride_h": 2, "stride_w": 2, "padding": "SAME"}
    x = b.op("PAD", [b.input((1, 5, 5, 4)), b.input((4, 2), "int32")], b.tensor((1, 5, 5, 4)))
    weights, bias = noise(rng, filters, 3, 3, 4), noise(rng, max(filters, 4))
    it = Interpreter(model := b.build(b.op(op, [x, weights, bias], b.tensor(x.shape), **steps)))
    for n in (3, 4, 9, 1, 0, 6):
        paddings = np.int32([[0, 0], [n, 1], [2, n // 2], [0, 0]])
        assert_runs(it, model, noise(rng, 1, 5, 5, 4), paddings)
    assert len(builds) == 2


def appending(b, trips, x):
    def body(b, i, rows):
        mean = b.op("MEAN", [rows, [0]], b.tensor((1, 3)), keep_dims=True)
        row = b.op("COS", [mean], b.tensor((1, 3)))
        return [b.op("CONCATENATION", [rows, row], programs.like(b, rows), axis=0)]

    return programs.counted_loop(b, trips, [x], body)


def test_a_loop_that_outgrows_its_room_runs_again_with_the_state_as_it_was(builds, rng):
    b = Builder()
    x, trips = b.input((1, 3), shape_signature=(-1, 3)), b.input((), "int32")
    programs.initialize(b, [0])
    programs.assign(b, runs := programs.binary(b, "ADD", programs.read(b, (1,)), 1.0))
    it = Interpreter(model := b.build(*appending(b, trips, x), runs))
    for number, (count, compiled) in enumerate([(3, 1), (0, 1), (200, 1), (1100, 2), (5, 2)], 1):
        inputs = [noise(rng, 1, 3), np.int32(count)]
        assert_close(invoke(it, inputs), [litert(model, inputs)[0], np.float32([number])])
        assert len(builds) == compiled


def test_a_long_loop_is_not_unrolled_even_if_its_trips_are_fixed(builds, rng):
    b = Builder()
    model = b.build(*appending(b, b.constant(300), b.input((1, 3), shape_signature=(-1, 3))))
    assert_runs(Interpreter(model), model, noise(rng, 1, 3))
    [(program, *_)] = builds
    assert len(program.nodes) < 100
