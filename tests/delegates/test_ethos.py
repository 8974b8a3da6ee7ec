"""Vela itself is the oracle: a node is on the CPU if it is still in the file that Vela writes."""

import numpy as np
import pytest
from delegates.npu_cases import SWEEPS, typed
from delegates.npu_graphs import dilated, flattened, lstm, random_graph, streaming
from delegates.npu_tools import results

import lowlite

pytest.importorskip("ethosu")


def operators(file):
    return [each.custom_code or each.op for each in lowlite.load(file).graphs[0].operators]


def assert_same_nodes(target, models):
    """Returns the reports."""
    reports = [lowlite.check(model, target) for model in models]
    for report, file in zip(reports, results(target, models), strict=True):
        left = [node.op for node in report.nodes if not node.delegated and not node.subgraph]
        assert sorted(left) == sorted(op for op in operators(file) if op != "ethos-u"), report.nodes
    return reports


@pytest.mark.parametrize(
    ("target", "sweep"),
    [
        *((target, sweep) for target in ("ethos-u55", "ethos-u85") for sweep in SWEEPS),
        *(("ethos-u65", sweep) for sweep in SWEEPS[1:]),
    ],
)
def test_verdicts_and_failures_are_those_of_vela(target, sweep):
    cases = list(sweep())
    models = [case.model() for case in cases]
    seen = set()
    for case, model, file in zip(cases, models, results(target, models), strict=True):
        (verdict,) = lowlite.check(model, target).nodes
        predicted = "fails" if verdict.warnings else "taken" if verdict.delegated else "left"
        real = "fails" if not file else "left" if case.op in operators(file) else "taken"
        assert predicted == real, (repr(case), verdict)
        assert not any("well-formed" in reason for reason in verdict.reasons), verdict
        seen.add(real)
    assert {"taken", "left"} <= seen


@pytest.mark.parametrize("target", ["ethos-u55", "ethos-u85"])
def test_a_convolution_between_space_and_batch_becomes_dilated(target):
    models = [dilated(), dilated(activation="RELU")]
    reports = assert_same_nodes(target, models)
    assert [report.nodes[0].delegated for report in reports] == [True, False]


def test_the_shape_of_a_reshape_is_removed_if_the_reshape_is_taken():
    taken, left = assert_same_nodes("ethos-u55", [flattened("int8"), flattened("float32")])
    assert all(node.delegated for node in taken.nodes)
    assert "SHAPE is not supported" in left.nodes[0].reasons[0]


def test_only_the_u85_takes_variables():
    for target, expected in (("ethos-u55", False), ("ethos-u85", True)):
        (report,) = assert_same_nodes(target, [streaming()])
        assert all(node.delegated for node in report.nodes) == expected


def test_an_lstm_on_the_cpu_loses_its_omitted_inputs():
    models = [lstm(), lstm(peepholes=True)]
    plain, left = assert_same_nodes("ethos-u55", models)
    assert plain.nodes[0].delegated
    assert not plain.nodes[0].warnings
    assert "input 16 is omitted" in left.nodes[0].warnings[0]
    (file,) = results("ethos-u55", models[1:])
    assert lowlite.load(file).graphs[0].operators[0].inputs[16].is_variable  # it was input 18


def test_partitions_are_those_of_vela():
    rng = np.random.default_rng(0)
    models = [random_graph(rng) for _ in range(40)]
    counts = [operators(file).count("ethos-u") for file in results("ethos-u55", models)]
    assert [len(lowlite.check(model, "ethos-u55").partitions) for model in models] == counts
    assert max(counts) > 2


def test_a_reason_is_a_requirement():
    verdict = typed("ARG_MAX").but({0: "int8 1x4x4x200"}).verdict("ethos-u65")
    assert verdict.reasons == (
        "the axis has 200 elements, but Ethos-U65 needs the axis to be the last, with at most 127 "
        "elements",
    )
