"""Models whose structure depends on their inputs: right results, and no needless work."""

import numpy as np
import programs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from programs import binary
from support import assert_close, invoke, litert

import lowlite
from lowlite import Builder, Interpreter
from lowlite.jit import cache as disk
from lowlite.jit import library, opening


@pytest.fixture
def only_tracing(monkeypatch):
    """As for a model of which some part cannot have open sizes."""
    monkeypatch.setattr(opening, "lower_open", lambda *_: None)


def first_positive(count, size=8):
    return np.where(np.arange(size) < count, 1, -1).astype(np.float32)


def test_a_new_length_of_output_compiles_nothing(builds, only_tracing):
    run = lowlite.compile(programs.positives())
    run(first_positive(3))
    builds.clear()
    for count in range(9):
        assert run(first_positive(count)).tolist() == [[i] for i in range(count)]
    assert not builds


def test_a_known_path_is_not_lowered_again(traces, only_tracing):
    model = programs.positives(then_double=True)
    run = lowlite.compile(model)
    run(first_positive(3)), run(first_positive(5))
    traces.clear()
    for function in (run, lowlite.compile(model)):
        assert function(first_positive(3)[::-1]).ravel().tolist() == [10, 12, 14]
        assert function(first_positive(5)).ravel().tolist() == [0, 2, 4, 6, 8]
    assert not traces


def padded(paddings_from):
    """Pads tanh(x), which the paddings may depend on too."""
    b = Builder()
    x, amounts = b.input((4,)), b.input((1, 2), "int32")
    y = b.op("TANH", [x], b.tensor((4,)))
    return b.build(b.op("PAD", [y, paddings_from(b, y, amounts)], b.tensor((4,))))


def test_an_input_needs_no_stage(builds):
    model, inputs = (
        padded(lambda b, y, amounts: amounts),
        [first_positive(2, 4), np.int32([[1, 2]])],
    )
    assert_close(invoke(Interpreter(model), inputs), litert(model, inputs))
    assert len(builds) == 1


def test_later_stages_reuse_what_earlier_ones_computed(builds):
    def shifted(b, y, amounts):
        return binary(b, "ADD", amounts, b.op("ARG_MIN", [y, 0], b.tensor((), "int32")))

    it = Interpreter(model := padded(shifted))
    inputs = [first_positive(3, 4), np.int32([[1, 0]])]
    assert_close(invoke(it, inputs), litert(model, inputs))
    assert len(builds) == 2
    assert sum(node.primitive == "tanh" for [program, *_] in builds for node in program.nodes) == 1


def test_the_trips_of_a_growing_loop_share_the_code_of_its_condition(builds, only_tracing):
    model, inputs = programs.growing(), [np.float32([[1, 2, 3]]), np.int32(6)]
    assert_close(invoke(Interpreter(model), inputs), litert(model, inputs))
    assert len(builds) == 2


def test_a_loop_whose_shapes_settle_is_not_unrolled(traces, only_tracing):
    def body(b, i, x):
        return [binary(b, "ADD", x, np.float32([1, 2, 3]))]

    b = Builder()
    trips, x = b.input((), "int32"), b.input((1,), shape_signature=(-1,))
    run = lowlite.compile(b.build(programs.counted_loop(b, trips, [x], body)))
    assert (run(0, [5]).tolist(), run(2, [5]).tolist()) == ([5], [7, 9, 11])
    traces.clear()
    assert run(100_000, [0]).tolist() == [100_000, 200_000, 300_000]
    assert not traces


def test_any_order_of_paths_with_little_room(cache, monkeypatch, only_tracing):
    """Segments and code are evicted from memory and from disk at different times."""
    monkeypatch.setattr(library, "MAX_INSTANCE_BYTES", 2**20)
    monkeypatch.setattr(library, "MAX_SEGMENT_BYTES", 2**15)
    monkeypatch.setattr(disk, "MAX_BYTES", 2**20)
    (model := programs.growing()).save("growing.tflite")
    it = Interpreter("growing.tflite")

    @settings(max_examples=25)
    @given(st.integers(1, 2), st.integers(0, 4))
    def check(rows, trips):
        inputs = [np.arange(rows * 3, dtype=np.float32).reshape(rows, 3), np.int32(trips)]
        assert_close(invoke(it, inputs), litert(model, inputs))

    check()
    assert len(list(cache.iterdir())) <= 16


def test_an_output_does_not_follow_later_inputs():
    b = Builder()
    x, shape = b.input((4,)), b.input((2,), "int32")
    it = Interpreter(b.build(b.op("RESHAPE", [x, shape], b.tensor((1, 4)))))
    invoke(it, [np.float32([1, 2, 3, 4]), np.int32([2, 2])])
    it.set_tensor(0, np.zeros(4, np.float32))
    assert it.get_tensor(2).tolist() == [[1, 2], [3, 4]]
