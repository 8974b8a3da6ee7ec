"""What the Interpreter does beyond LiteRT's, or in another way."""

import signal
import threading
import weakref

import numpy as np
import programs
import pytest
from ai_edge_litert.interpreter import OpResolverType as LitertResolverType
from programs import binary
from support import invoke, litert

from lowlite import Builder, Interpreter, OpResolverType
from lowlite.api.profile import profile
from lowlite.errors import ExecutionError, UnsupportedError

X = np.ones((1, 4), np.float32)


def test_a_delegate_is_refused():
    with pytest.raises(UnsupportedError, match="Leave out experimental_delegates"):
        Interpreter(programs.dense(), experimental_delegates=[object()])


def test_unsupported_operators_are_refused_at_load_every_time(cache):
    b = Builder()
    model = b.build(b.custom("Mystery", [b.input((1,))], b.tensor((1,))))
    for _ in range(2):
        with pytest.raises(UnsupportedError, match="'Mystery': node 0"):
            Interpreter(model)


@pytest.mark.parametrize(
    "options",
    [
        {"exact": True},
        {"experimental_op_resolver_type": OpResolverType.BUILTIN_REF},
        {"experimental_op_resolver_type": LitertResolverType.BUILTIN_REF},
    ],
)
def test_selecting_exact_results(options):
    b = Builder()
    x = b.input((256,), "int8", scale=1)
    model = b.build(b.op("QUANTIZE", [x], b.tensor((256,), "int8", scale=2)))
    inputs = [np.arange(-128, 128, dtype=np.int8)]
    [want] = litert(model, inputs)
    assert (invoke(Interpreter(model), inputs)[0] != want).any()  # ties go to even by default
    assert (invoke(Interpreter(model, **options), inputs)[0] == want).all()


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_failed_run_leaves_variables_alone(is_cut):
    b = Builder()
    index = b.input((1,), "int32")
    programs.initialize(b, [10, 20])
    programs.assign(b, total := binary(b, "ADD", programs.read(b, (2,)), 1.0))
    if is_cut:
        total = b.op("TILE", [total, binary(b, "MINIMUM", index, 1)], b.tensor((2,)))
    it = Interpreter(b.build(b.op("GATHER", [total, index], b.tensor((1,)))))
    assert invoke(it, [np.int32([1])])[0] == 21
    with pytest.raises(ExecutionError, match=r"^node \d+ \(GATHER\): .*out of range"):
        invoke(it, [np.int32([2])])
    assert invoke(it, [np.int32([1])])[0] == 22


def test_interpreters_of_one_model_share_no_state():
    first, second = (Interpreter(programs.accumulator()) for _ in range(2))
    results = [invoke(it, [X[:, :3]])[0][0] for it in (first, first, second, first)]
    assert results == [2, 3, 2, 4]


def test_unseeded_random_numbers_do_not_come_from_the_cache(cache):
    b = Builder()
    model = b.build(b.op("RANDOM_UNIFORM", [[8]], b.tensor((8,))))
    assert len({invoke(Interpreter(model), [])[0].tobytes() for _ in range(3)}) == 3


def test_memory_goes_with_the_interpreter_but_not_from_under_a_view():
    [want] = invoke(it := Interpreter(programs.dense()), [X])
    view, library = it.tensor(3)(), weakref.ref(it._session.loader)
    del it
    assert library() is None
    np.testing.assert_array_equal(view, want)


def test_ctrl_c_stops_an_endless_loop(keyboard):
    b = Builder()
    trips, x = b.input((), "int32"), b.input((1,))
    body = lambda b, i, x: [binary(b, "ADD", x, 1.0)]  # noqa: E731
    it = Interpreter(b.build(programs.counted_loop(b, trips, [x], body, stride=0)))
    it.allocate_tensors()
    it.set_tensor(0, np.int32(1))
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        it.invoke()
    assert signal.set_wakeup_fd(-1) == -1
    assert invoke(it, [np.int32(0), np.float32([5])])[0] == 5


def test_a_profile_covers_each_operator():
    rows = profile(programs.dense(), [X], seconds=0.01)
    sources = {source for row in rows for source in row.sources}
    assert sources == {"node 0 (FULLY_CONNECTED)", "node 1 (TANH)"}
    assert all(row.native for row in rows)
    assert sum(row.seconds for row in rows) > 0


def test_a_profile_counts_the_work_of_every_trip_of_a_loop():
    b, shape = Builder(), (4, 200, 200, 16)
    filters, bias = np.ones((32, 1, 1, 16), np.float32), np.ones(32, np.float32)
    model = b.build(b.op("CONV_2D", [b.input(shape), filters, bias], b.tensor((4, 200, 200, 32))))
    rows = profile(model, [np.ones(shape, np.float32)], seconds=0)
    assert sum(row.multiply_adds for row in rows) == np.prod(shape) * 32
    assert ("batch",) in [row.sources for row in rows]


def test_a_profile_shows_what_runs_in_python():
    rows = profile(programs.vocabulary(), [np.array(["a", "b", "c"])], seconds=0.01)
    is_native = {source.split()[-1]: row.native for row in rows for source in row.sources}
    assert is_native == {"(HASHTABLE_FIND)": False, "(HASHTABLE_SIZE)": False, "(ADD)": True}
