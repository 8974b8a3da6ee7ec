"""`lowlite.interpreter` in place of LiteRT's module, and files that LiteRT runs."""

import inspect

import numpy as np
import programs
import pytest
from ai_edge_litert import interpreter as theirs
from support import assert_close, invoke, litert, litert_interpreter

import lowlite
from lowlite import interpreter as ours

X = np.float32([[0.5, -1, 0.25, 2]])


def test_every_name_is_there_with_the_same_parameters():
    def defined(module):
        names = (name for name, x in vars(module).items() if inspect.getmodule(x) is module)
        return {name for name in names if not name.startswith("_")}

    assert defined(theirs) == set(ours.__all__)
    for name in defined(theirs) - {"OpResolverType"}:
        wanted, have = (inspect.signature(getattr(m, name)).parameters for m in (theirs, ours))
        assert list(have)[: len(wanted)] == list(wanted)
    methods = {name for name in vars(theirs.Interpreter) if not name.startswith(("__", "_tf_"))}
    interpreter = ours.Interpreter(model_content=programs.dense())
    assert {name for name in methods if not hasattr(interpreter, name)} == {"_native_handle"}


@pytest.mark.parametrize("caught", [ValueError, OSError, lowlite.Error])
def test_a_script_that_tries_an_accelerator_falls_back(caught):
    with pytest.raises(caught, match=r"Failed to load delegate from libedgetpu\.so\.1"):
        lowlite.load_delegate("libedgetpu.so.1", {"device": "usb"})


def test_the_underscored_details_are_litert_s():
    model = programs.dense()
    want, got = litert_interpreter(model), ours.Interpreter(model_content=model)
    np.testing.assert_equal(got._get_op_details(0), want._get_op_details(0))
    np.testing.assert_equal(got._get_tensor_details(1, 0), want._get_tensor_details(1, 0))
    assert got._get_full_signature_list() == want._get_full_signature_list()
    assert got._signature_defs == want._signature_defs
    assert got.get_signature_runner()._subgraph_index == want.get_signature_runner()._subgraph_index
    with pytest.raises(ValueError, match="no node 99"):
        got._get_op_details(99)


def test_empty_content_beside_a_path_counts_as_none(tmp_path):
    programs.dense().save(path := tmp_path / "model.tflite")
    assert_close(invoke(ours.Interpreter(path, b""), [X]), litert(path, [X]))


def test_the_other_classes():
    model = programs.dense()
    interpreter = ours.InterpreterWithCustomOps(["Register"], model_content=model)
    [got] = ours.SignatureRunner(interpreter, model.signatures[0].key)(features=X).values()
    assert_close([got], litert(model, [X]))


def best_three(*signature):
    b = lowlite.Builder()
    x = b.input((1,) * len(signature), shape_signature=signature)
    shape = (*x.shape[:-1], 3)
    return b.build(*b.op("TOPK_V2", [x, 3], [b.tensor(shape), b.tensor(shape, "int32")]))


def test_a_placeholder_shape_fails_only_a_run():
    interpreter = ours.Interpreter(model_content=(model := best_three(1, -1)))
    interpreter.allocate_tensors()
    with pytest.raises(RuntimeError, match="TOPK_V2"):
        interpreter.invoke()
    assert_close(invoke(interpreter, [X]), litert(model, [X]))


def pairs_of_rows():
    b = lowlite.Builder()
    x = b.input((1, 1), shape_signature=(-1, 1))
    return b.build(b.op("RESHAPE", [x, [-1, 2]], b.tensor((1, 2))))


@pytest.mark.parametrize(("model", "x"), [(best_three(-1), X[0]), (pairs_of_rows(), X.T)])
def test_an_open_first_axis_need_not_be_a_batch(model, x):
    got = lowlite.compile(model)(x)
    assert_close(got if isinstance(got, tuple) else [got], litert(model, [x]))


@pytest.mark.parametrize("is_first", [False, True])
def test_a_signature_runs_beside_one_that_cannot(is_first):
    b = lowlite.Builder()
    trainer, server = (b, b.subgraph()) if is_first else (b.subgraph(), b)
    sample, x = trainer.input((1, 4)), server.input((1, 4))
    restore = b.subgraph()
    restore.custom("FlexRestore", [], restore.tensor((1,)))
    trainer.op("CALL_ONCE", [], [], init_subgraph_index=restore.finish())
    gradient = trainer.custom("FlexReluGrad", [sample, sample], trainer.tensor((1, 4)))
    y = server.op("RELU", [x], server.tensor((1, 4)))
    trainer.signature("train", {"x": sample}, {"gradient": gradient})
    server.signature("infer", {"x": x}, {"y": y})
    server.finish(y) if is_first else trainer.finish(gradient)
    interpreter = ours.Interpreter(model_content=b.build(gradient if is_first else y))
    assert_close([interpreter.get_signature_runner("infer")(x=X)["y"]], [np.maximum(X, 0)])
    with pytest.raises(lowlite.Error, match="FlexReluGrad"):
        interpreter.get_signature_runner("train")(x=X)
