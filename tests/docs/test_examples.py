"""Each page's examples, run in order in a folder that has the files that they name."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from decoders import write_bundle
from detectors import exported, raw_detector, some_anchors
from devices import toolchain
from docs.pages import BLOCK, PAGES, PROJECT, section
from support import assert_close, litert
from tools import require

import lowlite
from lowlite.cli import main

EXAMPLES = PROJECT / "examples"
DIGITS = EXAMPLES / "digits.tflite"
CALLS_LOWLITE = re.compile(r"^\s*(\w+=\S+ )*lowlite ", re.MULTILINE)
RETURNS = re.compile(r"lowlite (?!exec )")  # `exec` would replace this process
APP = """
from tflite_runtime.interpreter import Interpreter
Interpreter("model.tflite").allocate_tensors()
"""


def segmenter():
    b = lowlite.Builder()
    return b.build(b.op("SOFTMAX", [b.input((1, 8, 8, 4))], b.tensor((1, 8, 8, 4))))


@pytest.fixture(autouse=True)
def users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    shutil.copytree(EXAMPLES, "examples")
    Path("photos").mkdir()
    for name in ("model.tflite", "classifier.tflite"):
        shutil.copy(DIGITS, name)
    for name in ("photo.jpg", "photos/two.png"):
        shutil.copy(EXAMPLES / "digit.png", name)
    shutil.copy(EXAMPLES / "labels.txt", "labels.txt")
    Path("app.py").write_text(APP)
    np.savetxt("anchors.csv", some_anchors(40), delimiter=",")
    faces = raw_detector((1, 896, 16), (1, 896, 1), size=(128, 128))
    faces.save("face_detection_short_range.tflite")
    raw_detector((1, 40, 4), (1, 40, 11)).save("ssd_raw.tflite")
    raw_detector((1, 14, 40)).save("yolov8n.tflite")
    exported(raw_detector((1, 14, 126)), 10).save("yolo11n.tflite")
    segmenter().save("segmenter.tflite")
    write_bundle("model.litertlm")


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


def follow(text):
    """Run the examples, and give the names that those in Python define."""
    names = {}
    for language, code in BLOCK.findall(text):
        if language == "python":
            exec(code, names)
        elif language == "sh" and CALLS_LOWLITE.search(code) and "--scheduler" not in code:
            if all(RETURNS.match(line) for line in code.splitlines()):
                for line in code.splitlines():  # in this process, which is much quicker
                    assert main(shlex.split(line, comments=True)[1:]) == 0, line
            else:
                shell(code)
    return names


HAVE_THEIR_OWN_TESTS = {
    "docs/check.md",
    "docs/contributing.md",
    "docs/export.md",
    "docs/microcontrollers.md",
}


@pytest.mark.parametrize("page", sorted(PAGES.keys() - HAVE_THEIR_OWN_TESTS))
def test_the_examples_run(page):
    follow(PAGES[page])


def test_a_target_of_your_own():
    target = follow(PAGES["docs/check.md"])["target"]
    b = lowlite.Builder()
    x, weights = b.input((1, 4, 4, 1)), np.ones((1, 1, 1, 1), np.float32)
    model = b.build(b.op("CONV_2D", [x, weights], b.tensor((1, 2, 4, 1)), stride_h=2))
    reasons = lowlite.check(model, target).nodes[0].reasons
    assert "stride_h is 2, but the NPU needs strides of at most 1" in reasons


def test_export_to_relax():
    names = follow(section("docs/export.md", "TVM Relax"))
    assert_close([names["y"]], litert("dilate.tflite", names["inputs"]), relative=0)


def test_export_to_onnx():
    names = follow(section("docs/export.md", "ONNX"))
    assert_close([names["scores"]], litert(DIGITS, [names["pixels"]]), steps=1)


def test_export_to_object_files():
    for cpu in ("x86-64", "cortex-a76", "hexagonv66"):
        toolchain(cpu)
    follow(section("docs/export.md", "Object file"))
    [want] = litert(DIGITS, [np.zeros((1, 8, 8, 1), np.int8)])
    assert Path("hexagon/scores.bin").read_bytes() == want.tobytes()


def test_microcontrollers():
    require("arm-none-eabi-gcc"), require("qemu-system-arm")
    follow(page := PAGES["docs/microcontrollers.md"])
    [want] = litert(DIGITS, [np.zeros((1, 8, 8, 1), np.int8)])
    assert_close([np.fromfile("output.bin", np.int8).reshape(want.shape)], [want], steps=1)
    Path("m4/use.c").write_text(next(code for kind, code in BLOCK.findall(page) if kind == "c"))
    shell("arm-none-eabi-gcc -Wall -Werror -c m4/use.c")


def test_contributing_to_a_copy_of_the_project(tmp_path, monkeypatch):
    for name in ("docs", "scripts", "src", "tests"):
        shutil.copytree(PROJECT / name, name)
    shutil.copy(PROJECT / "pyproject.toml", ".")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "src"))
    for language, code in BLOCK.findall(PAGES["docs/contributing.md"]):
        if language == "sh":
            shell(code)
        else:
            destination, _, addition = code.removeprefix("# ").partition("\n")
            with open(destination, "a") as file:
                file.write("\n\n" * bool(file.tell()) + addition)
    assert "Softplus" in Path("docs/operators.md").read_text("utf-8")
    assert "Needs rows of at most 4096 elements." in Path("docs/delegates.md").read_text("utf-8")
