"""Files that are compiled here, and run on other CPUs and systems with no llvmlite."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from docs.pages import BLOCK, PAGES, PROJECT, section
from support import litert
from tools import require

from lowlite.cli import main
from lowlite.system.features import X86_64, cpu_features

PAGE = "docs/deploying.md"
WITHOUT_LLVMLITE = """
import sys
sys.modules["llvmlite"] = None
try:
    exec(open("app.py").read())
except ValueError as error:
    print(error)
"""


@pytest.fixture
def scores():
    """What the manual's program must print, which is now in this folder with its model."""
    [program] = (code for _, code in BLOCK.findall(PAGES[PAGE]) if code.startswith("# app.py"))
    Path("app.py").write_text(program)
    shutil.copy(PROJECT / "examples" / "digits.tflite", "model.tflite")
    return litert("model.tflite", [np.zeros((1, 8, 8, 1), np.int8)])[0].tolist()


def compile_for(*cpus):
    flags = [f"--cpu={cpu}" for cpu in cpus]
    assert main(["compile", "model.tflite", *flags, "--exact", "-o", "app.lowlite"]) == 0


def deployed(python, cpu=None, file="app.lowlite"):
    command = [cpu if cpu and word == "cortex-a76" else word for word in python.command]
    settings = python.environment | {"LOWLITE_COMPILED": file}
    return replace(python, command=command, environment=settings)("-c", WITHOUT_LLVMLITE)


@pytest.mark.parametrize("cpu", ["cortex-a76", "cortex-a72"])
def test_the_manual_s_raspberry_pi(arm, scores, cpu):
    (_, building), (_, running) = BLOCK.findall(section(PAGE, "A Raspberry Pi"))
    assert main(shlex.split(building)[1:]) == 0
    setting, *command = shlex.split(running)
    assert command == ["python", "app.py"]
    file = setting.removeprefix("LOWLITE_COMPILED=")
    assert json.loads(deployed(arm, cpu, file)) == scores
    assert not Path("cache").exists()


def test_arm_code_is_refused_by_a_cpu_that_lacks_its_instructions(arm, scores):
    compile_for("cortex-a76", "neoverse-v1", "x86-64")
    assert "with --cpu cortex-a53." in deployed(arm, "cortex-a53")


def test_windows_runs_the_same_file(windows, scores):
    compile_for("x86-64")
    assert json.loads(deployed(windows)) == scores


@pytest.mark.skipif(X86_64 not in cpu_features(), reason="it runs this Python as an older x86")
def test_a_cpu_s_name_adds_no_instructions(scores):
    """Sandy Bridge has AVX, which Nehalem lacks, and which is not among what its code needs."""
    compile_for("sandybridge", "haswell")
    command = [require("qemu-x86_64"), "-cpu", "Nehalem", sys.executable, "-c", WITHOUT_LLVMLITE]
    settings = os.environ | {"LOWLITE_COMPILED": "app.lowlite", "LOWLITE_CPU": ""}
    assert json.loads(subprocess.check_output(command, env=settings)) == scores
