"""Reading a tensor that generated code did not keep. LiteRT, preserving all, is the oracle."""

import numpy as np
import programs
import pytest
from ai_edge_litert import interpreter as litert
from programs import binary, like
from support import assert_close, invoke

from lowlite import Builder, Interpreter
from lowlite.errors import InputError
from lowlite.model import content_of

X = np.float32([[0.5, -1, 0.25, 2]])


@pytest.fixture
def under_exec(monkeypatch):
    monkeypatch.setenv("LOWLITE_EXEC", "{}")


def both(model):
    content = bytes(content_of(model))
    oracle = litert.Interpreter(
        model_content=content,
        experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    return Interpreter(model_content=content), oracle


def index_of(interpreter, name):
    return next(x["index"] for x in interpreter.get_tensor_details() if x["name"] == name)


def chain(length=5):
    b = Builder()
    x = b.input((1, 4))
    for _ in range(length):
        x = b.op("SIN", [x], like(b, x))
    return b.build(x)


def after(source):
    """A model in which the tensor `inner` lies between `source(builder, x)` and the output."""
    b = Builder()
    inner = source(b, b.input((1, 4)))
    inner.name = "inner"
    return b.build(binary(b, "ADD", inner, inner))


def running_total(b, x):
    programs.initialize(b, [[1, 2, 3, 4]])
    programs.assign(b, total := binary(b, "ADD", x, programs.read(b, (1, 4))))
    return total


def cell(b, x):
    rng, state = np.random.default_rng(0), b.tensor((1, 3), is_variable=True)
    weights = [rng.normal(size=shape).astype(np.float32) for shape in [(3, 4), (3, 3), (3,)]]
    return b.op("RNN", [x, *weights, state], b.tensor((1, 3)), fused_activation_function="TANH")


def positives(b, x):
    mask = b.op("GREATER", [x, 0.0], b.tensor((1, 4), "bool"))
    return b.op("WHERE", [mask], b.tensor((1, 2), "int64", shape_signature=(-1, 2)))


def noise(b, x):
    return b.op("RANDOM_UNIFORM", [[1, 4]], like(b, x))


def traced_noise(b, x):
    """Its axis depends on the data, so it runs in segments."""
    axis = b.op(
        "ARG_MAX", [b.op("RESHAPE", [x, [2, 2]], b.tensor((2, 2))), 0], b.tensor((2,), "int32")
    )
    axis = b.op("SLICE", [axis, [0], [1]], b.tensor((1,), "int32"))
    return b.op("SUM", [noise(b, x), axis], b.tensor((4,), shape_signature=(-1,)))


def test_only_the_first_read_compiles(builds):
    ours, theirs = both(programs.dense())
    for scale in 1, 2, 3:
        assert_close(invoke(ours, [X * scale]), invoke(theirs, [X * scale]))
        assert_close([ours.get_tensor(1)], [theirs.get_tensor(1)])
    assert len(builds) == 2


def test_reading_every_tensor_does_not_compile_for_each(builds):
    ours, theirs = both(chain())
    for scale in 1, 2:
        invoke(ours, [X * scale]), invoke(theirs, [X * scale])
        assert_close([*map(ours.get_tensor, range(6))], [*map(theirs.get_tensor, range(6))])
    assert len(builds) == 3


@pytest.mark.parametrize("first_read", [0, 3])
def test_with_shapes_that_vary(first_read):
    ours, theirs = both(programs.dense())
    for step, rows in enumerate([2, 3, 4, 5, 1, 6]):
        x = np.tile(X, (rows, 1)) / rows
        want = invoke(theirs, [x])
        invoke(ours, [x])
        if step >= first_read:
            assert_close([ours.tensor(1)().copy()], [theirs.get_tensor(1)])
        assert_close([ours.get_tensor(ours.get_output_details()[0]["index"])], want)


def test_after_a_signature():
    ours, theirs = both(programs.dense())
    ours.get_signature_runner()(features=X), invoke(theirs, [X])
    assert_close([ours.get_tensor(1)], [theirs.get_tensor(1)])


@pytest.mark.parametrize(
    "change",
    [
        lambda it: it.set_tensor(0, -X),
        lambda it: it.tensor(0)().fill(7),
        lambda it: (it.resize_tensor_input(0, (2, 4)), it.allocate_tensors()),
    ],
)
@pytest.mark.parametrize("runs", [1, 2])
def test_a_run_that_cannot_be_repeated_is_an_error(change, runs):
    it = Interpreter(programs.dense())
    for _ in range(runs):
        invoke(it, [X])
    change(it)
    with pytest.raises(InputError, match=r"'sums' is not kept.*experimental_preserve_all_tensors"):
        it.get_tensor(1)


def test_so_is_a_run_that_has_changed_variables():
    invoke(it := Interpreter(after(running_total)), [X])
    with pytest.raises(InputError, match="'inner' is not kept"):
        it.get_tensor(index_of(it, "inner"))


@pytest.mark.parametrize("source", [running_total, cell, positives])
@pytest.mark.parametrize("first_read", [0, 2])
def test_under_exec_any_run_is_repeated(under_exec, source, first_read):
    ours, theirs = both(after(source))
    inner = index_of(ours, "inner")
    for step, scale in enumerate([1, -0.5, 0.25, -2]):
        assert_close(invoke(ours, [X * scale]), invoke(theirs, [X * scale]))
        ours.set_tensor(0, X + 9)
        if step >= first_read:
            assert_close([ours.get_tensor(inner)], [theirs.get_tensor(inner)])
        assert_close([ours.get_tensor(0)], [X + 9])


@pytest.mark.parametrize("source", [noise, traced_noise])
def test_under_exec_random_numbers_are_those_of_the_run(under_exec, source):
    [doubled] = invoke(it := Interpreter(after(source)), [X])
    assert_close([2 * it.get_tensor(index_of(it, "inner"))], [doubled], relative=0)
