"""Each script runs against LiteRT's Interpreter and ours, and must see the same things."""

import functools

import numpy as np
import programs
import pytest
from ai_edge_litert import interpreter as litert
from support import invoke

import lowlite
from lowlite import Builder
from lowlite.model import Level, Sparsity

X = np.float32([[0.5, -1, 0.25, 2]])


def assert_same(got, want, where="script"):
    assert type(got) is type(want), where
    if isinstance(want, dict):
        assert list(got) == list(want), where
        for key in want:
            assert_same(got[key], want[key], f"{where}[{key!r}]")
    elif isinstance(want, list | tuple):
        assert len(got) == len(want), where
        for index, pair in enumerate(zip(got, want, strict=True)):
            assert_same(*pair, f"{where}[{index}]")
    elif isinstance(want, np.ndarray | np.generic) and want.dtype == np.float32:
        np.testing.assert_allclose(got, want, 1e-4, 1e-6, err_msg=where, strict=True)
    else:
        np.testing.assert_array_equal(got, want, where, strict=True)


def in_both(script):
    """A test of a generator, which is given a function that makes an interpreter of a model."""

    def transcript(engine):
        def make(model=None, **options):
            kernels = engine.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
            options = {"experimental_op_resolver_type": kernels} | options
            return engine.Interpreter(model_content=model and model.to_bytes(), **options)

        return list(script(make))

    @functools.wraps(script, updated=())
    def test():
        assert_same(transcript(lowlite), transcript(litert))

    del test.__wrapped__
    return test


def refusal(kind, function, *arguments, **options):
    with pytest.raises(kind):
        function(*arguments, **options)
    return kind.__name__


def assortment():
    """Tensors of many kinds, passed straight through."""
    b = Builder()
    kinds = ["float16", "float64", "int64", "uint32", "bool", "complex64", "string", "int4"]
    inputs = [b.input((2,), kind) for kind in kinds]
    inputs += [b.input((), "int32"), b.input((1, 2), "uint8", scale=0.1, zero_point=3)]
    b.constant(np.int8([[1, 2, 3]]), scale=[1, 2, 3], axis=1)
    b.constant(np.zeros((2, 32), np.int8), "int4", scale=[[0.5], [2]], block_size=32)
    sparse = b.constant(np.float32([4, 5]))
    levels = Level(2), Level(0, np.int32([0, 1, 2]), np.int32([1, 0]))
    sparse.shape, sparse.sparsity = (2, 2), Sparsity((0, 1), (), levels)
    return b.build(inputs)


@in_both
def test_details(make):
    for model in (assortment(), programs.dense(), programs.accumulator(), programs.vocabulary()):
        it = make(model)
        yield it.get_input_details(), it.get_output_details(), it.get_signature_list()
        yield it._get_ops_details(), it.num_subgraphs()
        for index, graph in enumerate(model.graphs):
            # LiteRT appends its kernels' scratch tensors.
            yield it.get_tensor_details(index)[: len(graph.tensors)]


@in_both
def test_values_of_each_type(make):
    it = make(assortment())
    it.allocate_tensors()
    for slot in it.get_input_details():
        value = np.arange(1, 1 + np.prod(slot["shape"])).reshape(slot["shape"])
        it.set_tensor(slot["index"], value.astype(slot["dtype"]))
    it.invoke()
    yield [it.get_tensor(slot["index"]) for slot in it.get_output_details()]
    yield it.get_tensor(10)


@in_both
def test_resizing(make):
    it = make(programs.dense())
    for batch in (1, 5, 1, 2):
        it.resize_tensor_input(0, [batch, 4], strict=True)
        yield it.get_input_details()
        it.allocate_tensors()
        yield [slot for slot in it.get_tensor_details() if slot["name"] in ("x", "sums", "y")]
        yield invoke(it, [X * np.arange(batch, dtype=np.float32)[:, None]])


@in_both
def test_inputs_survive_runs_and_idle_allocations(make):
    it = make(programs.dense())
    first = invoke(it, [X])
    it.resize_tensor_input(0, [1, 4])
    it.allocate_tensors()
    it.invoke()
    yield first, it.get_tensor(it.get_output_details()[0]["index"]), it.get_tensor(0)


@in_both
def test_views(make):
    it = make(programs.dense())
    x, y = it.tensor(0), it.tensor(it.get_output_details()[0]["index"])
    yield refusal(ValueError, x)
    it.allocate_tensors()
    for scale in (1, -2):
        x()[0] = X[0] * scale
        it.invoke()
        yield y().copy()
    row = y()[0, 1:]
    yield refusal(RuntimeError, it.invoke), refusal(RuntimeError, it.allocate_tensors)
    yield refusal(RuntimeError, it.resize_tensor_input, 0, [2, 4])
    del row
    yield invoke(it, [np.tile(X, (2, 1))]), y().shape


@in_both
def test_preserving_all_tensors(make):
    it = make(programs.dense(), experimental_preserve_all_tensors=True)
    invoke(it, [X])
    yield [it.get_tensor(index) for index in range(4)]


@in_both
def test_variable_tensors(make):
    it = make(programs.recurrent())
    yield [invoke(it, [X]) for _ in range(3)], it.get_tensor(1)
    it.reset_all_variables()
    yield invoke(it, [X])
    it.set_tensor(1, np.float32([[1, 0, -1]]))
    yield invoke(it, [X])
    it.tensor(1)()[:] = 0.5
    yield invoke(it, [X])
    it.resize_tensor_input(1, [2, 3])
    yield [invoke(it, [np.concatenate([X, -X])]) for _ in range(2)]


@in_both
def test_resource_variables_outlast_resizes_and_resets(make):
    it = make(programs.accumulator())
    for rows in (1, 1, 3, 1):
        yield invoke(it, [np.ones((rows, 3), np.float32)])
        it.reset_all_variables()


@in_both
def test_signatures_share_variables(make):
    it = make(programs.accumulator())
    add, scale = it.get_signature_runner("add"), it.get_signature_runner("scale")
    yield add.get_input_details(), scale.get_output_details()
    for rows in (1, 2, 2):
        yield scale(factor=np.float32([-2])), add(x=np.ones((rows, 3), np.float32))
    del add, scale
    yield invoke(it, [np.ones((2, 3), np.float32)])
    yield it.get_signature_runner("scale")(factor=np.float32([3]))
    it.invoke()
    yield it.get_tensor(it.get_output_details()[0]["index"])


@in_both
def test_a_variable_that_grows(make):
    b = Builder()
    x = b.input((2,))
    programs.initialize(b, [7])
    longer = b.op("CONCATENATION", [programs.read(b, ()), x], b.tensor((3,)), axis=0)
    programs.assign(b, longer)
    it = make(b.build(longer))
    yield [invoke(it, [np.float32([step, -step])]) for step in range(4)]


@in_both
def test_data_dependent_shapes(make):
    it = make(programs.positives(4))
    for signs in ([1, 1, -1, 1], [-1, 1, -1, -1], [1, -1, 1, 1]):
        yield invoke(it, [np.float32(signs)]), it.get_output_details()


@in_both
def test_strings(make):
    it = make(programs.vocabulary())
    for words in (["cat", "dog", "ÿak"], [b"dog", b"emu"]):
        yield invoke(it, [np.array(words, object)]), it.get_tensor(0)
    yield invoke(it, [np.array(["dog", "cat", "emu"])])


@in_both
def test_bad_construction(make):
    model = programs.dense()
    yield refusal(ValueError, make)
    yield refusal(ValueError, make, model, model_path="model.tflite")
    yield refusal(ValueError, make, model_path="no such file.tflite")
    yield refusal(ValueError, make, model_path=__file__)
    yield refusal(ValueError, make, model, experimental_op_resolver_type=7)
    yield [refusal(ValueError, make, model, num_threads=count) for count in (0, -1, 2.0, "2")]


@in_both
def test_bad_calls(make):
    it = make(programs.dense(), num_threads=2)
    yield refusal(RuntimeError, it.invoke)
    yield refusal(ValueError, it.set_tensor, 0, X), refusal(ValueError, it.get_tensor, 0)
    it.allocate_tensors()
    for value in (X.astype(np.float64), X[0], X[:, :3], X.tolist(), np.array([["a"] * 4])):
        yield refusal(ValueError, it.set_tensor, 0, value)
    for index in (-1, 99):
        yield (
            refusal(ValueError, it.get_tensor, index),
            refusal(ValueError, it.set_tensor, index, X),
        )
        yield refusal(RuntimeError, it.resize_tensor_input, index, [1])
        yield refusal(ValueError, it.get_tensor_details, index)
    yield refusal(ValueError, it.resize_tensor_input, 0, [[1, 4]])
    yield refusal(RuntimeError, it.resize_tensor_input, 0, [1, 5], strict=True)
    yield invoke(it, [X])


@in_both
def test_shapes_that_do_not_fit(make):
    b = Builder()
    it = make(b.build(programs.binary(b, "ADD", b.input((1, 4)), X)))
    it.allocate_tensors()
    it.resize_tensor_input(0, [1, 5])
    yield refusal(RuntimeError, it.invoke), refusal(RuntimeError, it.allocate_tensors)
    yield invoke(it, [X])


@in_both
def test_bad_signature_calls(make):
    yield refusal(ValueError, make(programs.accumulator()).get_signature_runner)
    yield refusal(ValueError, make(programs.recurrent()).get_signature_runner)
    yield refusal(ValueError, make(programs.dense()).get_signature_runner, "other")
    predict = make(programs.dense()).get_signature_runner()
    yield refusal(ValueError, predict), refusal(ValueError, predict, x=X)
    yield refusal(ValueError, predict, features=X.astype(np.int32)), predict(features=X)


@in_both
def test_a_failed_run_leaves_the_interpreter_usable(make):
    b = Builder()
    it = make(b.build(b.op("GATHER", [X[0], b.input((2,), "int32")], b.tensor((2,)))))
    yield refusal(RuntimeError, invoke, it, [np.int32([0, 4])])
    yield invoke(it, [np.int32([3, 1])])
