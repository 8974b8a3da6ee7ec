"""Files that vendors' compilers write. Vela's are real, and the others are built to their form."""

import numpy as np
import pytest
from delegates.npu_graphs import network, outlined, random_graph
from delegates.npu_tools import results

import lowlite


def vela(target, models):
    pytest.importorskip("ethosu")
    return results(target, models)


def test_edge_tpu():
    report = lowlite.check(network(), compiled=outlined(network(), "edgetpu-custom-op", (0, 2)))
    assert report.target == "Edge TPU"
    assert [node.partition for node in report.nodes] == [0, 0, None, None]
    assert report.share == (2 * 2 + 2 * 4) / (2 * 2 + 2 * 4 + 4 * 1)
    assert (report.partitions[0].input_bytes, report.partitions[0].output_bytes) == (32, 64)
    assert report.nodes[2].reasons == ("the Edge TPU compiler left L2_NORMALIZATION on the CPU",)
    assert "makes one partition unless it is run with -a" in report.nodes[3].reasons[0]


def test_npu_dispatch():
    report = lowlite.check(network(), compiled=outlined(network(), "DISPATCH_OP", (1, 2), (3, 4)))
    assert report.target == "Qualcomm SM8650 NPU"
    assert [node.partition for node in report.nodes] == [None, 0, None, 1]
    assert [bool(node.reasons) for node in report.nodes] == [True, False, True, False]


@pytest.mark.parametrize("target", ["ethos-u55", "ethos-u65", "ethos-u85"])
def test_vela_names_its_npu_whose_rules_give_the_reasons(target):
    report = lowlite.check(network(), compiled=vela(target, [network()])[0])
    assert report.target == target
    assert [node.partition for node in report.nodes] == [0, 0, None, 1]
    assert report.nodes == lowlite.check(network(), target).nodes


def test_what_vela_left_of_random_graphs():
    rng = np.random.default_rng(1)
    models = [random_graph(rng, size) for size in (1, 1, 1, 1, *[12] * 30)]
    for model, file in zip(models, vela("ethos-u55", models), strict=True):
        report = lowlite.check(model, compiled=file)
        assert all(node.delegated == (node.op in ("ADD", "MUL")) for node in report.nodes)
        calls = [each.custom_code for each in lowlite.load(file).graphs[0].operators]
        assert len(report.partitions) == calls.count("ethos-u")


def test_tensors_without_names():
    model = network()
    for tensor in model.graphs[0].tensors:
        tensor.name = ""
    report = lowlite.check(model, compiled=outlined(model, "DISPATCH_OP", (0, 2), (3, 4)))
    assert [node.partition for node in report.nodes] == [0, 0, None, 1]


def other_node():
    model = network()
    node = model.graphs[0].operators[2]
    node.op, node.options = "RELU", {}
    return model


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (network(size=5), r"it has an input int8 \[1, 5, 5, 2\] .* has int8 \[1, 4, 4, 2\]"),
        (network(seed=1), "the CONV_2D that writes .* has other weights"),
        (other_node(), "it has a RELU that writes .*, and the model has none"),
    ],
)
def test_a_file_from_another_model(other, message):
    with pytest.raises(lowlite.Error, match=f"was not compiled from this model: {message}"):
        lowlite.check(network(), compiled=outlined(other, "edgetpu-custom-op", (0, 2)))


@pytest.mark.parametrize(
    "function",
    [
        lowlite.compile,
        lowlite.lower,
        lowlite.to_onnx,
        lowlite.detection.fuse,
        lambda model: lowlite.fix(model, "gpu"),
        lambda model: lowlite.Interpreter(model_content=model.to_bytes()).allocate_tensors(),
    ],
)
def test_a_function_says_which_file_to_use(function):
    with pytest.raises(lowlite.Error, match=r"Qualcomm SM8650 NPU.*that it was compiled from"):
        function(outlined(network(), "DISPATCH_OP", (0, 2)))


def test_check_gives_no_share_of_a_compiled_model():
    report = lowlite.check(outlined(network(), "edgetpu-custom-op", (0, 2)), "xnnpack")
    assert report.share == 0
    assert all("compiled for the Edge TPU" in " ".join(node.reasons) for node in report.nodes)


def test_tflite_micro_runs_what_vela_wrote():
    report = lowlite.check(vela("ethos-u55", [network()])[0], "tflite-micro")
    assert report.resolver == ("AddEthosU()", "AddL2Normalization()")
    assert all(node.accepted for node in report.nodes)
    assert "compiled for Ethos-U55 by Vela" in report.nodes[0].notes[0]
