import shlex
from pathlib import Path

import numpy as np
import pytest

import lowlite
from lowlite.delegates.targets import TARGETS

NPU = """
import lowlite
target = lowlite.Target("npu")
target.takes("FULLY_CONNECTED ABS")

@target.rule("FULLY_CONNECTED", most=4)
def narrow(node, most):
    '''Needs at most {most} units.'''
    if node.output.shape[1] > most:
        yield f"it has {node.output.shape[1]}"

@target.warning("ABS")
def wrong(node):
    '''Zero comes out negative.'''
    yield "always"
"""


@pytest.fixture(autouse=True)
def files(scratch_folder):
    Path("npu.py").write_text(NPU)
    b = lowlite.Builder()
    x = b.input((1, 2))
    for _ in range(2):
        x = b.custom("[red]\x1b[2J", [x], b.tensor((1, 2)))
    for units in (4, 6):
        weights = np.ones((units, x.shape[1]), "float32")
        x = b.op("FULLY_CONNECTED", [x, weights], b.tensor((1, units)))
    b.build(x).save("model.tflite")


def test_the_summary_leads_with_the_share_and_the_costliest_cause(command):
    outcome = command("check", "model.tflite", "--target", "npu.py")
    assert outcome.status == 0
    assert outcome.out.splitlines() == [
        "npu takes 25.0% of the multiply-adds",
        "1 of 4 nodes in 1 partition; 24 B copied in and out",
        "",
        "Why nodes stay on the CPU, most costly first:",
        "- Npu needs at most 4 units",
        "    1 FULLY_CONNECTED (node 3); 75.0% of the multiply-adds",
        "    in node 3, it has 6",
        "    Mending this frees 75.0% of the multiply-adds.",
        "    Flatten the input to [rows, depth] first. Use a bias, and constant dense weights in "
        "the activations' type.",
        "- CUSTOM:[red]\\x1b[2J is not supported on npu",
        "    2 CUSTOM (nodes 0, 1)",
        "    This precedes the first layer. Leave it to the CPU, or start the model after it.",
        "",
        "Partition  Nodes  Multiply-adds   In   Out  First node",
        "        0      1          25.0%  8 B  16 B           2",
    ]


def layers(between):
    b = lowlite.Builder()
    weights = np.ones((4, 4), "float32")
    x = b.op("FULLY_CONNECTED", [b.input((1, 4)), weights], b.tensor((1, 4)))
    b.build(b.op("FULLY_CONNECTED", [between(b, x), weights], b.tensor((1, 4)))).save(
        "my net.tflite"
    )
    return "my net.tflite"


def test_the_command_for_fix_gains_what_was_promised(command):
    model = layers(lambda b, x: b.op("ADD", [x, x], b.tensor((1, 4)), version=4))
    lines = command("check", model, "--target", "gpu").out.splitlines()
    assert lines[3] == "Next step: `lowlite fix` should raise the share from 50.0% to 100%."
    assert "    `lowlite fix` rewrites the node." in lines
    promised = command("check", model, "--target", "gpu", "--json").json["fix"]["result"]
    fixed = command(*shlex.split(lines[4])[1:], "--json").json
    assert promised == fixed["after"] | {"changed": [1]}
    assert "Next step" not in command("check", fixed["file"], "--target", "gpu").out


def test_a_failure_takes_the_place_of_the_share(command):
    model = layers(lambda b, x: b.op("MUL", [x, b.input(())], b.tensor((1, 4))))
    outcome = command("check", model, "--target", "gpu", "--strict")
    assert outcome.status == 1
    assert outcome.out.startswith("gpu will fail on this model, and run none of it\n")
    assert "should remove the failure" in outcome.out and "takes 100%" not in outcome.out
    rows = [row.split()[:2] for row in command("check", model).out.splitlines()]
    assert ["gpu", "fails"] in rows and ["xnnpack", "100%"] in rows


def test_without_a_fallback_fix_says_whether_the_model_will_run(command):
    def clamp_and(op):
        def between(b, x):
            x = b.op("RELU_N1_TO_1", [x], b.tensor((1, 4)))
            return b.op(op, [x], b.tensor((1, 4)))

        return command("check", layers(between), "--target", "tflite-micro").out

    assert "should make the model run." in clamp_and("ABS")
    assert "from 2 to 1, but the model will still not run." in clamp_and("SIGN")


@pytest.mark.parametrize("target", ["hexagon", "ethos-u55"])
def test_fix_is_not_offered_for_a_model_that_needs_quantizing(command, target):
    model = layers(lambda b, x: b.op("HARD_SWISH", [x], b.tensor((1, 4))))
    shown = command("check", model, "--target", target).out
    assert "This is a float model" in shown and "lowlite fix" not in shown


def test_json_has_the_fields_of_the_report(command):
    report = command("check", "model.tflite", "--target", "npu.py", "--json").json
    assert (report["target"], report["share"]) == ("npu", 0.25)
    assert [node["delegated"] for node in report["nodes"]] == [False, False, True, False]
    assert [cause["nodes"] for cause in report["causes"]] == [[3], [0, 1]]
    assert report["partitions"][0]["output_bytes"] == 16


def test_without_a_target_all_are_compared(command, digits):
    reports = command("check", digits, "--json", "--backends", "CpuAcc,CpuRef").json["targets"]
    assert [report["target"] for report in reports] == list(TARGETS)
    assert all(report["revision"] and report["verified"] for report in reports)
    rows = command("check", digits).out.splitlines()[3 : 3 + len(TARGETS)]
    assert [row.split()[0] for row in rows] == list(TARGETS)
    assert all(name in "".join(command("check", "--help").out.split()) for name in TARGETS)


def test_strict(command):
    b = lowlite.Builder()
    b.build(b.op("ABS", [b.input((1,))], b.tensor((1,)))).save("warned.tflite")
    strict = ["check", "warned.tflite", "--target", "xnnpack", "--strict"]
    assert command(*strict).status == 0
    assert command(*strict, "--min-nodes", 2).status == 1
    outcome = command("check", "warned.tflite", "--target", "npu.py", "--strict")
    assert outcome.status == 1
    assert outcome.out.startswith("npu takes 100% of the nodes, but its results may be wrong")
    assert (
        "will fail or give wrong results if delegated:\n- On npu, zero comes out negative"
        in outcome.out
    )


def test_a_model_without_nodes(command):
    b = lowlite.Builder()
    b.build(b.input((1,))).save("empty.tflite")
    assert command("check", "empty.tflite", "--html", "page.html").status == 0
    assert command("check", "empty.tflite", "--target", "gpu", "--strict").status == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--target", "tpu"], "Choose hexagon, hexagon-2026, armnn, ynnpack, xnnpack, gpu"),
        (["--target", "absent.py"], "Cannot run absent.py"),
        (["--target", "blank.py"], "must set the variable `target`"),
        (["--target", "gpu", "--backends", "CpuAcc"], "gpu has no backend"),
        (["--strict"], "--target"),
        (["--html", "model.tflite"], "would overwrite"),
        (["--target", "npu.py", "--html", "npu.py"], "would overwrite"),
        (["--html", "absent/page.html"], "Cannot write absent/page.html"),
    ],
)
def test_bad_flags(command, flags, message):
    Path("blank.py").touch()
    assert command("check", "model.tflite", *flags).refuses(message)
    assert lowlite.load("model.tflite").graphs
