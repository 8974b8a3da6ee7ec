"""The tflite-micro wheel is the oracle: a model runs in it just if every node is accepted."""

import pytest
from delegates.npu_cases import SWEEPS
from delegates.npu_graphs import dilated, flattened, lstm, streaming
from delegates.npu_tools import results

import lowlite

pytest.importorskip("tflite_micro")


def branching(length):
    b = lowlite.Builder()
    branches = []
    for result in (4, length):
        branch = b.subgraph()
        padded = branch.op("PAD", [branch.input((4,)), [[0, result - 4]]], branch.tensor((result,)))
        branches.append(branch.finish(padded))
    inputs = [b.input((), "bool"), b.input((4,))]
    options = {"then_subgraph_index": branches[1], "else_subgraph_index": branches[0]}
    return b.build(b.op("IF", inputs, b.tensor((4,)), **options))


def assert_same_outcomes(models, labels):
    ran = [bool(result) for result in results("tflite-micro", models)]
    for model, label, real in zip(models, labels, ran, strict=True):
        nodes = lowlite.check(model, "tflite-micro").nodes
        assert all(node.accepted for node in nodes) == real, (repr(label), nodes)
    return ran


@pytest.mark.parametrize("sweep", SWEEPS)
def test_verdicts_are_those_of_the_wheel(sweep):
    cases = list(sweep())
    assert any(assert_same_outcomes([case.model() for case in cases], cases))


def test_graphs():
    running = [dilated(), flattened("int8"), lstm(), streaming(), branching(4)]
    models = [*running, lstm(peepholes=True), branching(6)]
    assert assert_same_outcomes(models, range(7)) == [True] * 5 + [False] * 2


def test_the_resolver_has_each_kernel_of_every_subgraph_once():
    assert lowlite.check(branching(4), "tflite-micro").resolver == ("AddIf()", "AddPad()")
    assert lowlite.check(lstm(), "tflite-micro").resolver == ("AddUnidirectionalSequenceLSTM()",)
    assert lowlite.check(lstm(), "ethos-u55").resolver == ()
