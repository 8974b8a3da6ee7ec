"""lowlite inside LiteRT's interpreter. LiteRT alone is the oracle."""

import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, addressof, byref
from types import SimpleNamespace

import ai_edge_litert
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, InterpreterWithCustomOps, OpResolverType
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_close, assert_telling, invoke, litert, random_inputs

import lowlite
from lowlite.litert import abi, host
from lowlite.litert.partition import trampoline
from lowlite.runtime.instance import Instance


def delegated(model, target=None, **options):
    delegates = [lowlite.delegate(target)]
    return Interpreter(model_content=model.to_bytes(), experimental_delegates=delegates, **options)


def partitions(interpreter):
    """The nodes of each of lowlite's partitions in every graph, as a later delegate sees them."""
    found, plan = [], abi.IntArray()
    node, kernel = POINTER(abi.Node)(), POINTER(abi.Registration)()

    @abi.Prepare
    def prepare(context, _):
        context[0].get_execution_plan(context, byref(plan))
        for index in abi.integers(plan):
            context[0].get_node(context, index, byref(node), byref(kernel))
            if kernel[0].custom_name == b"lowlite":
                subset = abi.DelegateParams.from_address(node[0].builtin_data)
                found.append(sorted(abi.integers(subset.nodes)))
        return abi.OK

    interpreter.probe = abi.Delegate(prepare=prepare, flags=abi.ALLOW_DYNAMIC_TENSORS)
    interpreter._interpreter.ModifyGraphWithDelegate(addressof(interpreter.probe))
    return found


def assert_runs_as_litert(interpreter, model, inputs, **tolerances):
    want = litert(model, inputs)
    assert_telling(want)
    assert_close(invoke(interpreter, inputs), want, **tolerances)


def unary(b, op, x):
    return b.op(op, [x], b.tensor(x.shape, x.type))


def dense(b, x, weights):
    return b.op("FULLY_CONNECTED", [x, weights, None], b.tensor(x.shape))


def floats(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def perceptron(rng):
    b = lowlite.Builder()
    return b.build(unary(b, "TANH", dense(b, b.input([1, 8]), floats(rng, 8, 8))))


def recurrent(rng):
    """The RNN, whose state LiteRT owns, lies between nodes that have float16 weights."""
    b = lowlite.Builder()

    def weights():
        return b.op("DEQUANTIZE", [floats(rng, 8, 8).astype(np.float16)], b.tensor([8, 8]))

    first, second, third = weights(), weights(), weights()
    state = b.tensor([1, 8], is_variable=True)
    x = dense(b, b.input([1, 8]), first)
    operands = [x, second, floats(rng, 8, 8), floats(rng, 8), state]
    x = b.op("RNN", operands, b.tensor([1, 8]), fused_activation_function="TANH")
    return b.build(dense(b, x, third))


def convolution(rng, stride=1):
    b = lowlite.Builder()
    x = b.input([1, 12, 12, 4], "int8", scale=0.05, zero_point=3)
    for step in (1, 1, stride, 1):
        weights = b.constant(rng.integers(-127, 128, (4, 3, 3, 4)), "int8", scale=0.003)
        y = b.tensor([1, x.shape[1] // step, x.shape[2] // step, 4], "int8", scale=0.1)
        operands = [x, weights, rng.integers(-99, 99, 4, np.int32)]
        x = b.op("CONV_2D", operands, y, stride_h=step, stride_w=step, version=3)
    return b.build(x)


# What it claims


def test_a_whole_model_is_one_partition(rng, tmp_path):
    model = perceptron(rng)
    model.save(path := tmp_path / "model.tflite")
    interpreter = Interpreter(path, experimental_delegates=[lowlite.delegate()])
    assert partitions(interpreter) == [[0, 1]]
    assert_runs_as_litert(interpreter, model, random_inputs(model, rng))


def test_the_reference_resolver_makes_it_exact(rng):
    model = convolution(rng)
    interpreter = delegated(model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    assert partitions(interpreter) == [[0, 1, 2, 3]]
    assert_runs_as_litert(interpreter, model, random_inputs(model, rng), steps=0)


def test_a_custom_operator_that_only_litert_has_stays_there(rng):
    b = lowlite.Builder()
    x = unary(b, "TANH", b.input([8]))
    rounded = b.input([8], "int8", scale=0.01)
    attributes = {"tolerance": 0.0, "log_if_failed": False}
    error = b.custom("NumericVerify", [rounded, x], b.tensor([8]), attributes)
    interpreter = delegated(model := b.build(unary(b, "EXP", error)))
    assert partitions(interpreter) == [[0], [2]]
    assert_runs_as_litert(interpreter, model, random_inputs(model, rng))

    model.graphs[0].operators[1].custom_code = "unheard of"
    assert partitions(delegated(model)) == [[0], [2]]
    with pytest.raises(RuntimeError, match="unresolved custom op: unheard of"):
        delegated(model).allocate_tensors()


def test_state_stays_in_litert_and_weights_stay_constants(rng, builds):
    model = recurrent(rng)
    interpreter, oracle = delegated(model), Interpreter(model_content=model.to_bytes())
    assert partitions(interpreter) == [[0, 2, 3], [5]]
    for step in range(4):
        inputs = random_inputs(model, rng)
        assert_close(invoke(interpreter, inputs), invoke(oracle, inputs))
        if step == 1:
            interpreter.reset_all_variables()
            oracle.reset_all_variables()
    assert [(len(program.inputs), len(program.outputs)) for program, *_ in builds] == [(1, 1)] * 2


def test_random_operators_stay_in_litert():
    b = lowlite.Builder()
    noise = b.op("RANDOM_UNIFORM", [[8]], b.tensor([8]), seed=1, seed2=2)
    model = b.build(unary(b, "EXP", noise))
    interpreter, oracle = delegated(model), Interpreter(model_content=model.to_bytes())
    assert partitions(interpreter) == [[1]]
    for _ in range(2):
        assert_close(invoke(interpreter, []), invoke(oracle, []))


def test_shapes_that_depend_on_data_stay_in_litert(rng):
    b = lowlite.Builder()
    mask = b.op("GREATER", [b.input([9]), 0.0], b.tensor([9], "bool"))
    found = b.op("WHERE", [mask], b.tensor([1, 1], "int64"))
    model = b.build(b.op("CAST", [found], b.tensor([1, 1])))
    interpreter = delegated(model)
    assert partitions(interpreter) == [[0]]
    for threshold in (2, 6):
        assert_runs_as_litert(interpreter, model, [np.arange(9, dtype=np.float32) - threshold])


def test_a_shape_from_another_partition_is_left_to_litert(rng):
    b = lowlite.Builder()
    x = b.input([2, 4])
    shape = b.op("SHAPE", [x], b.tensor([2], "int32"), out_type="INT32")
    noise = b.op("RANDOM_UNIFORM", [[8]], b.tensor([8]), seed=1, seed2=2)
    model = b.build(b.op("RESHAPE", [noise, shape], b.tensor([2, 4])))
    interpreter = delegated(model)
    assert partitions(interpreter) == [[0]]
    assert_runs_as_litert(interpreter, model, random_inputs(model, rng))


def loop():
    b = lowlite.Builder()
    test, body = b.subgraph(), b.subgraph()
    count, _ = test.input([], "int32"), test.input([4])
    test_index = test.finish(test.op("LESS", [count, 3], test.tensor([], "bool")))
    count, x = body.input([], "int32"), body.input([4])
    body_index = body.finish(
        body.op("ADD", [count, 1], body.tensor([], "int32")), unary(body, "SIN", x)
    )
    results = [b.tensor([], "int32"), b.tensor([4])]
    graphs = {"cond_subgraph_index": test_index, "body_subgraph_index": body_index}
    return b.build(b.op("WHILE", [0, b.input([4])], results, **graphs)[1])


def test_a_loop_is_taken_with_its_subgraphs(rng):
    interpreter = delegated(model := loop())
    assert partitions(interpreter) == [[0]]
    assert_runs_as_litert(interpreter, model, random_inputs(model, rng))


def test_signatures_that_differ_only_in_weights_keep_their_own():
    b, outputs = lowlite.Builder(), []
    for key, graph, factor in (("double", b, 2.0), ("triple", b.subgraph(), 3.0)):
        x = graph.input([2], name="x")
        y = graph.op("MUL", [x, graph.constant(factor, name="by")], graph.tensor([2], name="y"))
        graph.signature(key, {"x": x}, {"y": y})
        graph.finish(y)
        outputs.append(y)
    interpreter = delegated(b.build(outputs[0]))
    assert partitions(interpreter) == [[0], [0]]
    for key, want in (("triple", [3, 6, 9]), ("double", [2, 4, 6])):
        assert interpreter.get_signature_runner(key)(x=np.float32([1, 2, 3]))["y"].tolist() == want


# Targets


def test_a_target_gets_the_partitions_that_check_reports(rng):
    model = convolution(rng, stride=4)
    planned = [list(each.nodes) for each in lowlite.check(model, "hexagon").partitions]
    interpreter = delegated(
        model, "hexagon", experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    assert partitions(interpreter) == planned == [[0, 1]]
    assert_runs_as_litert(interpreter, model, random_inputs(model, rng), steps=0)


def taking(*ops):
    target = lowlite.Target("npu")
    target.takes(ops)
    return target


def test_a_target_may_take_part_of_a_loop(rng):
    interpreter = delegated(model := loop(), taking("SIN", "LESS"))
    assert partitions(interpreter) == [[0], [1]]
    assert_runs_as_litert(interpreter, model, random_inputs(model, rng))


def test_a_warning_names_what_a_target_takes_but_lowlite_cannot(rng):
    with pytest.warns(UserWarning, match=r"node 4 \(RNN\): tensor .* is a variable"):
        interpreter = delegated(model := recurrent(rng), taking("RNN", "DEQUANTIZE"))
    assert_runs_as_litert(interpreter, model, random_inputs(model, rng))


def test_an_operator_that_only_xnnpack_has_keeps_its_float16_weights(rng):
    b = lowlite.Builder()
    weights = [
        b.op("DEQUANTIZE", [floats(rng, *shape).astype(np.float16)], b.tensor(shape))
        for shape in ((2, 2, 2, 3), (2,))
    ]
    operands = [unary(b, "TANH", b.input([1, 4, 4, 3])), *weights]
    same_with_stride_2 = np.int32([1, 2, 2]).tobytes()
    y = b.custom("Convolution2DTransposeBias", operands, b.tensor([1, 8, 8, 2]), same_with_stride_2)
    model, target = b.build(y), taking("DEQUANTIZE", "TANH")
    assert partitions(delegated(model, target)) == [[2]]
    inputs = random_inputs(model, rng)
    assert_close(invoke(delegated(model, target), inputs), litert(model, inputs, "default"))


@settings(max_examples=15)
@given(st.data())
def test_any_split_of_any_graph_gives_the_same_results(data):
    ops = ["ADD", "SUB", "MAXIMUM", "MINIMUM"]
    b = lowlite.Builder()
    values = [b.input([2, 3]), b.input([2, 3]), b.constant(np.float32([[1, 2, 3], [-1, 0, 1]]))]
    for op in data.draw(st.lists(st.sampled_from(ops), min_size=1, max_size=6)):
        operands = [values[data.draw(st.integers(0, len(values) - 1))] for _ in range(2)]
        values.append(b.op(op, operands, b.tensor([2, 3])))
    model = b.build(values[-2:] if len(values) > 4 else values[-1])
    target = taking(*data.draw(st.sets(st.sampled_from(ops), min_size=1)))
    interpreter = delegated(model, target)
    planned = [sorted(each.nodes) for each in lowlite.check(model, target).partitions]
    assert partitions(interpreter) == planned
    inputs = random_inputs(model, np.random.default_rng(0))
    assert_close(invoke(interpreter, inputs), litert(model, inputs))


def test_an_unknown_target_lists_the_known():
    with pytest.raises(lowlite.Error, match="hexagon"):
        lowlite.delegate("abacus")


# Running


@pytest.mark.parametrize("target", [None, taking("FULLY_CONNECTED"), taking("TANH")])
def test_it_follows_resizes(rng, builds, target):
    interpreter = delegated(model := perceptron(rng), target)
    for batch in (1, 5, 1, 5):
        assert_runs_as_litert(interpreter, model, [floats(rng, batch, 8)])
    assert len(builds) == 2


def test_it_survives_being_undone_beside_a_delegate_for_static_shapes(rng):
    offers = []
    static = abi.Delegate(prepare=abi.Prepare(lambda *_: offers.append(None) or abi.OK), flags=0)
    other = SimpleNamespace(_get_native_delegate_pointer=lambda: addressof(static))
    model, delegates = perceptron(rng), [lowlite.delegate(), other]
    interpreter = Interpreter(model_content=model.to_bytes(), experimental_delegates=delegates)
    for batch in (1, 3):
        assert_runs_as_litert(interpreter, model, [floats(rng, batch, 8)])
    assert len(offers) == 2 and partitions(interpreter) == [[0, 1]]


def test_a_second_interpreter_starts_from_the_cache(rng, builds, monkeypatch):
    model, inputs = perceptron(rng), [floats(rng, 1, 8)]
    invoke(delegated(model), inputs)
    monkeypatch.delattr("lowlite.lowering.Context")
    assert_runs_as_litert(delegated(model), model, inputs)
    assert len(builds) == 1


def test_it_uses_the_interpreters_threads(rng, builds, monkeypatch):
    monkeypatch.setattr("lowlite.jit.loader.usable_threads", lambda wanted: wanted)
    model = perceptron(rng)
    for threads in (None, 2):
        assert_runs_as_litert(delegated(model, num_threads=threads), model, [floats(rng, 1, 8)])
    assert [arguments[3].threads for arguments in builds] == [1, 2]


def test_a_run_calls_no_python_of_lowlite(rng):
    interpreter = delegated(recurrent(rng))
    interpreter.allocate_tensors()
    files = set()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        interpreter.invoke()
    finally:
        sys.setprofile(None)
    assert files == {__file__, ai_edge_litert.interpreter.__file__}


def test_a_failed_run_names_the_node_and_the_next_one_works():
    b = lowlite.Builder()
    places = unary(b, "NEG", b.input([2], "int32"))
    interpreter = delegated(b.build(b.op("GATHER", [np.float32([5, 6]), places], b.tensor([2]))))
    with pytest.raises(RuntimeError, match=r"lowlite: node 1 \(GATHER\)"):
        invoke(interpreter, [np.int32([0, -7])])
    assert invoke(interpreter, [np.int32([-1, 0])])[0].tolist() == [6, 5]


def test_shapes_that_do_not_fit_are_an_error(rng):
    interpreter = delegated(model := perceptron(rng))
    with pytest.raises(RuntimeError, match=r"lowlite: node 0 \(FULLY_CONNECTED\)"):
        invoke(interpreter, [floats(rng, 1, 7)])
    assert_runs_as_litert(interpreter, model, [floats(rng, 2, 8)])


def test_a_percent_sign_in_an_error_is_not_a_format(rng, monkeypatch):
    def refuse(*_):
        raise lowlite.Error("tensor '%s%n' is odd")

    monkeypatch.setattr(host, "resize", refuse)
    with pytest.raises(RuntimeError, match="tensor '%s%n' is odd"):
        delegated(perceptron(rng)).allocate_tensors()


# Lifetime and the interface


def test_code_lives_just_as_long_as_its_interpreter(rng):
    def instances():
        return weakref.WeakSet(x for x in gc.get_objects() if type(x) is Instance)

    models, delegates = [perceptron(rng), perceptron(rng)], [lowlite.delegate()]
    interpreters = [
        Interpreter(model_content=model.to_bytes(), experimental_delegates=delegates)
        for model in models
    ]
    delegates.clear()
    gc.collect()
    before = instances()
    for number, model in enumerate(models):
        assert_runs_as_litert(interpreters[number], model, random_inputs(model, rng))
    ours = instances() - before
    assert len(ours) == 2
    interpreters.pop()
    assert len(ours) == 1


def test_one_delegate_serves_subclasses_on_several_threads(rng):
    class Named(InterpreterWithCustomOps):
        def __init__(self, model, experimental_delegates):
            super().__init__(
                model_content=model.to_bytes(), experimental_delegates=experimental_delegates
            )

    models, shared = [perceptron(rng) for _ in range(3)], [lowlite.delegate()]
    inputs = random_inputs(models[0], rng)
    with ThreadPoolExecutor(len(models)) as pool:
        results = list(pool.map(lambda model: invoke(Named(model, shared), inputs), models))
    for model, got in zip(models, results, strict=True):
        assert_close(got, litert(model, inputs))


def test_an_interpreter_keeps_its_trampoline_if_the_cache_does_not(rng):
    interpreter = delegated(model := perceptron(rng))
    code = weakref.ref(trampoline())
    trampoline.cache_clear()
    assert code() is not None
    assert_runs_as_litert(interpreter, model, random_inputs(model, rng))


def test_an_interpreter_may_live_until_exit(rng, tmp_path):
    perceptron(rng).save(path := tmp_path / "model.tflite")
    script = (
        "import atexit, sys, lowlite; from ai_edge_litert.interpreter import Interpreter\n"
        "atexit.register(lambda: print(it.invoke()))\n"
        "it = Interpreter(sys.argv[1], experimental_delegates=[lowlite.delegate()])\n"
        "it.allocate_tensors()"
    )
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "None\n") and "Exception" not in done.stderr


def test_an_unknown_release_is_refused(rng, monkeypatch):
    monkeypatch.setattr(ai_edge_litert, "__version__", "9.0.0")
    with pytest.raises(lowlite.Error, match=r"interface of ai_edge_litert 9\.0\.0"):
        delegated(perceptron(rng))


def test_structures_that_contradict_the_file_are_refused(rng, monkeypatch):
    other, calling_host = recurrent(rng), host.calling_host
    monkeypatch.setattr(host, "calling_host", lambda: calling_host()._replace(source=other))
    with pytest.raises(RuntimeError, match="do not agree with the model's file"):
        delegated(perceptron(rng))


def test_it_is_only_for_an_interpreters_constructor():
    with pytest.raises(lowlite.Error, match="experimental_delegates"):
        lowlite.delegate()._get_native_delegate_pointer()


def test_a_delegate_that_is_told_its_model_needs_no_constructor(rng):
    model = perceptron(rng)
    interpreter, named = Interpreter(model_content=model.to_bytes()), lowlite.delegate(model=model)
    interpreter._interpreter.ModifyGraphWithDelegate(named._get_native_delegate_pointer())
    assert partitions(interpreter)
    assert_runs_as_litert(interpreter, model, random_inputs(model, rng))


def test_a_delegate_that_is_told_another_model_refuses(rng):
    named = lowlite.delegate(model=perceptron(rng))
    with pytest.raises(RuntimeError, match="another model"):
        Interpreter(model_content=perceptron(rng).to_bytes(), experimental_delegates=[named])
