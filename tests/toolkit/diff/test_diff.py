import json
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from detectors import OPTIONS, SSD, some_anchors
from hypothesis import given, settings
from hypothesis import strategies as st
from support import litert
from tools import require

import lowlite
from lowlite.tools.diff import verdict
from lowlite.tools.diff.matching import match_layers
from lowlite.tools.diff.runtimes import lowlite_run

WEIGHTS = np.random.default_rng(0).normal(0, 0.35, (3, 16, 16)).astype(np.float32)
X = np.random.default_rng(1).uniform(-1, 1, (8, 16)).astype(np.float32)


def network(weights=WEIGHTS):
    """Three dense layers, at nodes 0, 2 and 4, each with a RELU node."""
    b = lowlite.Builder()
    x = b.input(X.shape)
    for matrix in weights:
        x = b.op("FULLY_CONNECTED", [x, matrix, None], b.tensor(X.shape))
        x = b.op("RELU", [x], b.tensor(X.shape))
    return b.build(x)


def quantized_network(ranges=(4, 4, 4)):
    """As a converter would write it: other names, fused activations, and float at both ends."""
    b = lowlite.Builder()
    x = b.op("QUANTIZE", [b.input(X.shape)], b.tensor(X.shape, "int8", scale=1 / 127))
    for number, (matrix, reach) in enumerate(zip(WEIGHTS, ranges, strict=True)):
        scale = abs(matrix).max() / 127
        weights = b.constant(np.rint(matrix / scale), "int8", scale=scale)
        y = b.tensor(X.shape, "int8", name=f"q{number}", scale=reach / 255, zero_point=-128)
        x = b.op("FULLY_CONNECTED", [x, weights, None], y, fused_activation_function="RELU")
    return b.build(b.op("DEQUANTIZE", [x], b.tensor(X.shape)))


@pytest.fixture
def diff(command):
    def call(*arguments):
        np.save("x.npy", X)
        arguments = list(arguments)
        for position, model in enumerate(arguments):
            if isinstance(model, lowlite.Model):
                model.save(name := f"{position}.tflite")
                arguments[position] = name
        return command("diff", *arguments, "--input", "x.npy", "--json")

    return call


def parted(outcome):
    assert outcome.status == 1, outcome.err
    return json.loads(outcome.out)


@pytest.mark.parametrize("layer", range(3))
def test_the_layer_with_altered_weights_is_named(diff, layer):
    weights = WEIGHTS.copy()
    weights[layer, :, 5] += 0.25
    report = parted(diff(network(), network(weights)))
    assert (report["first"]["node"], report["first"]["op"]) == (2 * layer, "FULLY_CONNECTED")
    rows = report["layers"]
    assert [x["added"] > 0 for x in rows] == [node == 2 * layer for node in range(6)]
    assert [x["inherited"] > 0 for x in rows] == [node > 2 * layer for node in range(6)]
    [want], [got] = litert(network(), [X]), litert(network(weights), [X])
    error = np.linalg.norm(got - want) / np.linalg.norm(want)
    assert [rows[-1]["total"], report["outputs"][0]["total"]] == pytest.approx([error] * 2, 1e-3)


def test_a_second_fault_shows_through_the_first(diff):
    rows = parted(diff(network(), network(WEIGHTS * np.float32([2, 1, 1.01])[:, None, None])))
    assert [x["node"] for x in rows["layers"] if x["parts"]] == [0, 4]
    assert rows["layers"][4]["added"] == pytest.approx(0.01, 1e-3)


def test_nan_parts(diff):
    weights = WEIGHTS.copy()
    weights[1, 0, 0] = np.nan
    report = parted(diff(network(), network(weights)))
    assert (report["first"]["node"], report["layers"][2]["added"]) == (2, None)
    assert diff(network(weights), network(weights)).json["first"] is None


def test_a_quantized_version_is_matched_by_structure(diff):
    report = diff(network(), quantized_network()).json
    assert [(x["node"], x["reference_node"]) for x in report["layers"]] == [(1, 1), (2, 3), (3, 5)]
    assert [x["op"] for x in report["unmatched"]] == ["QUANTIZE", "DEQUANTIZE"]
    assert all(0.002 < x["added"] < 0.03 for x in report["layers"])
    assert parted(diff(network(), quantized_network(), "--tolerance", 0.001))["first"]["node"] == 1


@pytest.mark.parametrize("reach", [0.3, 200], ids=["clipped", "coarse"])
def test_a_badly_calibrated_layer_takes_all_the_blame(diff, reach):
    report = parted(diff(network(), quantized_network((4, reach, 4))))
    assert [x["tensor"] for x in report["layers"] if x["parts"]] == ["q1"]


@settings(max_examples=25, deadline=None)
@given(st.permutations(range(4)), st.booleans())
def test_branches_find_their_twins_in_any_order(order, is_renamed):
    def branches(order, suffix):
        b = lowlite.Builder()
        x, ends = b.input((2,)), {}
        for number in order:
            op = ["ABS", "NEG", "SQUARE", "EXP"][number if is_renamed else 0]
            y = b.op(op, [x], b.tensor((2,), name=f"{number} first{suffix}"))
            ends[number] = b.op("TANH", [y], b.tensor((2,), name=f"{number} second{suffix}"))
        return b.build(list(ends.values()))

    twins = match_layers(branches(range(4), ""), branches(order, "'" * is_renamed))
    assert len(twins) == 8
    assert all(x.tensor.name.rstrip("'") == y.tensor.name for x, y in twins.items())


def test_unrelated_models_are_refused(diff, digits):
    assert diff(network(), digits).refuses("float32[8, 16]", "int8[1, 8, 8, 1]")


def test_lowlite_agrees_with_litert(command, digits):
    outcome = command("diff", digits, "--exact")
    assert outcome.status == 0
    assert outcome.out.startswith("lowlite against LiteRT")
    assert "CONV_2D" in outcome.out
    assert "They agree" in outcome.out


def test_a_fault_that_tapping_hides_is_found_by_bisection(diff, monkeypatch):
    def run_with_a_bad_fusion(exact):
        def run(model, inputs):
            graph = model.graphs[0]
            is_fused = len(graph.outputs) == 1 and len(graph.operators) > 3
            return [y + is_fused for y in lowlite_run(exact)(model, inputs)]

        return run

    monkeypatch.setattr(verdict, "lowlite_run", run_with_a_bad_fusion)
    first = parted(diff(network()))["first"]
    assert (first["node"], first["only_when_fused"]) == (3, True)


def with_fault(monkeypatch, side, is_faulty):
    """lowlite stands in for both engines. One adds 1 from node 3 on, in runs of some kind."""

    def faulty(model, inputs):
        graph = model.graphs[0]
        late = [x.outputs[0] for x in graph.operators[3:]] * is_faulty(graph)
        results = lowlite_run(False)(model, inputs)
        return [y + (x in late) for x, y in zip(graph.outputs, results, strict=True)]

    runs = [faulty if name == side else lowlite_run(False) for name in ("LiteRT", "lowlite")]
    monkeypatch.setattr(verdict, "_runs", lambda *_: nullcontext(runs))


@pytest.mark.parametrize("side", ["LiteRT", "lowlite"])
def test_tapping_hides_no_fault_of_either_side(command, diff, monkeypatch, side):
    with_fault(monkeypatch, side, lambda graph: len(graph.outputs) == 1)
    report = parted(diff(network()))
    assert (report["first"]["node"], report["first"]["only_when_fused"]) == (3, True)
    assert (report["outputs"][0]["largest"], report["changed_by_tapping"]) == (
        pytest.approx(1),
        [side],
    )
    text = command("diff", "0.tflite").out
    assert f"changes {side}'s outputs" in text
    assert "agree" not in text


@pytest.mark.parametrize("side", ["LiteRT", "lowlite"])
def test_a_fault_that_tapping_causes_is_no_difference(command, diff, monkeypatch, side):
    with_fault(monkeypatch, side, lambda graph: len(graph.outputs) > 1)
    report = diff(network()).json
    assert (report["first"], report["changed_by_tapping"]) == (None, [side])
    assert "only when made outputs" in command("diff", "0.tflite").out


def test_a_fault_of_every_run_but_the_one_that_is_cut_apart(diff, monkeypatch):
    with_fault(monkeypatch, "lowlite", lambda graph: len(graph.inputs) == 1)
    assert parted(diff(network()))["first"]["node"] == 3


def test_a_fault_of_only_the_run_that_is_cut_apart(diff, monkeypatch):
    with_fault(monkeypatch, "lowlite", lambda graph: len(graph.inputs) > 1)
    assert diff(network()).json["first"] is None


def test_the_verdict_is_that_of_litert_as_users_run_it(command):
    """XNNPACK folds this TRANSPOSE into the product wrongly, unless it is an output."""
    b, shape = lowlite.Builder(), (2, 3, 3, 3)
    turned = b.op("TRANSPOSE", [b.input(shape), [0, 3, 1, 2]], b.tensor(shape))
    (model := b.build(b.op("BATCH_MATMUL", [turned] * 2, b.tensor(shape)))).save("m.tflite")
    np.save("x.npy", x := X.ravel()[:54].reshape(shape))
    interpreter = Interpreter(model_content=model.to_bytes())
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    theirs = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    gap = abs(theirs - x.transpose(0, 3, 1, 2) @ x.transpose(0, 3, 1, 2)).max()
    outcome = command("diff", "m.tflite", "-i", "x.npy", "--json")
    assert outcome.status == (gap > 1e-3)
    assert json.loads(outcome.out)["outputs"][0]["largest"] == pytest.approx(gap, abs=1e-5)


@pytest.mark.parametrize(("first_altered_row", "status"), [(2, 0), (1, 1)])
def test_rows_after_a_detectors_count_mean_nothing(diff, monkeypatch, first_altered_row, status):
    def untidy(model, inputs):
        results = [y.copy() for y in lowlite_run(False)(model, inputs)]
        for y in results:
            y[..., None][:, first_altered_row:] += 7
        return results

    b = lowlite.Builder()
    b.input(X.shape)
    scores = np.float32([[[0.9, 0, 0], [0, 0.8, 0]]])
    inputs = [np.zeros((1, 2, 4), np.float32), scores, some_anchors(2)]
    model = b.build(b.custom(SSD, inputs, [b.tensor(()) for _ in range(4)], OPTIONS))
    monkeypatch.setattr(verdict, "_runs", lambda *_: nullcontext([untidy, lowlite_run(False)]))
    assert diff(model).status == status


def chain(*operators):
    b = lowlite.Builder()
    x = b.input(X.shape)
    for operator, *constants in operators:
        x = b.op(operator, [x, *constants], b.tensor(X.shape))
    return b.build(x)


def test_a_last_layer_without_a_twin_counts(diff):
    short, long = chain(["TANH"]), chain(["TANH"], ["MUL", 2.0])
    assert parted(diff(short, long))["first"]["op"] == "MUL"
    assert parted(diff(long, short))["first"]["op"] == "TANH"
    assert diff(short, chain(["TANH"], ["MUL", 1.0])).json["first"] is None


def test_a_difference_that_later_layers_hide_is_still_reported(diff):
    report = parted(diff(chain(["MUL", 2.0], ["SIGN"]), chain(["MUL", 3.0], ["SIGN"])))
    assert (report["first"]["node"], report["outputs"][0]["total"]) == (0, 0)


def test_only_engines_need_litert(diff, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    assert diff(network()).refuses("`litert` extra")
    assert diff(network(), network()).json["first"] is None


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path, source = tmp_path_factory.mktemp("delegate") / "relu.so", "relu_delegate.c"
    source = Path(__file__).with_name(source)
    subprocess.run([require("cc"), "-shared", "-fPIC", "-o", path, source], check=True)
    return path


def test_a_sound_delegate_agrees(diff, library):
    report = diff(network(), "--delegate", library).json
    assert report["sides"] == ["LiteRT", "relu.so"]
    assert [x["total"] for x in report["layers"]] == [0] * 6


def test_a_delegate_that_clips_is_caught_where_values_grow(diff, library):
    growing = network(WEIGHTS * np.float32([1, 50, 0.001])[:, None, None])
    report = parted(diff(growing, "--delegate", library, "--delegate-option", "ceiling=10"))
    assert [(x["node"], x["op"]) for x in report["layers"] if x["parts"]] == [(3, "RELU")]
    assert report["layers"][5]["inherited"] > 0.1


@pytest.mark.parametrize(("option", "cause"), [("crash=", "crashed"), ("idle=", "accepts no node")])
def test_a_delegate_that_gives_nothing(diff, library, option, cause):
    assert diff(network(), "--delegate", library, "--delegate-option", option).refuses(cause)


def test_bad_delegate_flags(diff):
    assert diff(network(), "--delegate", "x.npy").refuses("Cannot load", "x.npy")
    assert diff(network(), "--delegate", "a.so", "--delegate-option", "x").refuses("KEY=VALUE")
    assert diff(network(), "--delegate-option", "x=1").refuses("needs --delegate")


def remainder(operator, constant):
    """An operator on x * 0.7 / 0.7, which is x but for rounding."""
    b = lowlite.Builder()
    x = b.input(X.shape)
    scaled = b.op("DIV", [b.op("MUL", [x, 0.7], b.tensor(X.shape)), 0.7], b.tensor(X.shape))
    return b.build(b.op(operator, [scaled, constant], b.tensor(X.shape)))


def test_rounding_in_a_sum_that_cancels_out_does_not_count(diff):
    assert diff(remainder("SUB", X), remainder("SUB", np.nextafter(X, 2))).json["first"] is None
    assert parted(diff(remainder("SUB", X), remainder("SUB", X + 0.01)))["first"]["node"] == 2
    assert parted(diff(remainder("MUL", 1e-9), remainder("MUL", 2e-9)))["first"]["node"] == 2
