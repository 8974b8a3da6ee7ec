"""The commands on a file that a vendor's compiler wrote, and `check` for TFLite Micro."""

import re

import pytest
from delegates.npu_graphs import lstm, network, outlined


@pytest.fixture
def files(tmp_path):
    network().save(model := tmp_path / "net.tflite")
    outlined(network(), "edgetpu-custom-op", (0, 2)).save(
        compiled := tmp_path / "net_edgetpu.tflite"
    )
    return model, compiled


def test_the_command(command, files, tmp_path):
    model, compiled = files
    page = tmp_path / "page.html"
    text = command("check", model, "--compiled", compiled, "--html", page).out
    assert text.startswith("Edge TPU takes 75")
    assert "left L2_NORMALIZATION on the CPU" in text
    assert "left L2_NORMALIZATION on the CPU" in page.read_text("utf-8")
    assert command("check", model, "--compiled", compiled, "--json").json["share"] == 0.75
    assert command("check", model, "--compiled", compiled, "--strict").status == 1


def test_mistakes_in_the_command(command, files):
    model, compiled = files
    for arguments, message in [
        ([model, "--compiled", model], "net.tflite is not compiled"),
        ([compiled, "--compiled", model], "The model was itself compiled for the Edge TPU"),
        ([model, "--compiled", compiled, "--target", "gpu"], "Give it alone"),
        ([model, "--compiled", compiled, "--html", compiled], "--html"),
    ]:
        assert command("check", *arguments).refuses(message)


@pytest.mark.parametrize(
    "line",
    [
        "check",
        "check --target xnnpack",
        "run",
        "bench",
        "diff",
        "inspect --ir",
        "fix --target gpu -o out",
        "export --to onnx -o out",
        "export --to object --cpu cortex-a76 -o out.o",
    ],
)
def test_a_command_says_which_file_to_use(command, files, line):
    name, *flags = line.split()
    outcome = command(name, files[1], *flags)
    assert outcome.refuses("compiled for the Edge TPU", 'the same name without "_edgetpu"')


def test_inspect_describes_the_file(command, files):
    model, compiled = files
    assert "was compiled for the Edge TPU" in command("inspect", compiled).out
    assert command("inspect", compiled, "--json").json["compiled"]["device"] == "the Edge TPU"
    assert command("inspect", model, "--json").json["compiled"] is None


def test_the_command_prints_the_resolver(command, digits):
    lines = command("check", digits, "--target", "tflite-micro", "--strict").out.splitlines()
    calls = command("check", digits, "--target", "tflite-micro", "--json").json["resolver"]
    assert lines[0].startswith("tflite-micro can run the model")
    assert "AddConv2D()" in calls
    assert lines[-len(calls) - 1 :] == [
        f"static tflite::MicroMutableOpResolver<{len(calls)}> resolver;",
        *(f"resolver.{call};" for call in calls),
    ]


def test_a_refusal_is_not_reported_as_a_share(command, tmp_path):
    lstm(peepholes=True).save(path := tmp_path / "lstm.tflite")
    text = command("check", path, "--target", "tflite-micro").out
    assert text.startswith("tflite-micro cannot run the model")
    assert "CPU" not in text
    assert re.search(r"tflite-micro +cannot run", command("check", path).out)


def test_nms_edits_only_code_that_can_be_moved(command, files, tmp_path):
    outcome = command("nms", "strip", files[1], "-o", "out.tflite")
    assert outcome.refuses("was compiled for the Edge TPU", "TFLite_Detection_PostProcess")
    outlined(network(), "DISPATCH_OP", (0, 2)).save(tmp_path / "npu.tflite")
    assert command("nms", "strip", "npu.tflite", "-o", "out.tflite").refuses("SM8650")
