"""The manual's C program, built and run with lowlite installed from its wheel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from docs.pages import BLOCK, PROJECT, section
from hatchling.builders.wheel import WheelBuilder
from support import litert
from tools import require


@pytest.mark.skipif(sys.platform != "linux", reason="the commands are for Linux")
def test_the_c_program(tmp_path):
    require("cc")
    [wheel] = WheelBuilder(str(PROJECT)).build(directory=str(tmp_path), versions=["standard"])
    with ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    shutil.copytree(PROJECT / "examples", tmp_path / "examples")
    text = section("docs/export.md", "C API library") + section("docs/deploying.md", "A C program")
    script = "".join(code for language, code in BLOCK.findall(text) if language == "sh")
    settings = {
        "PYTHONPATH": str(tmp_path / "site"),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=os.environ | settings, check=True)
    [want] = litert(tmp_path / "examples" / "digits.tflite", [np.zeros((1, 8, 8, 1), np.int8)])
    assert (tmp_path / "scores.bin").read_bytes() == want.tobytes()
