"""The commands on Windows under Wine, and on Arm Linux under qemu."""

import json
import shutil
from pathlib import Path

import numpy as np
import programs
import pytest
from docs.pages import PROJECT
from support import assert_close, litert

from lowlite.cli import main

# An emulator takes longer to import lowlite than to run a command, so these share a process.
EACH = """
import sys
from lowlite.cli import main
for line in sys.argv[1:]:
    assert main(line.split()) == 0, line
    print("====")
"""
COMMANDS = [
    "run examples/digits.tflite examples/digit.png --labels examples/labels.txt --exact --json",
    "inspect examples/digits.tflite --json",
    "check examples/digits.tflite --target hexagon --json",
    "fix dense.tflite --target gpu -o fixed.tflite --json",
    "compile dense.tflite --cpu cortex-a53 -o app.lowlite --json",
    "export dense.tflite --to object --cpu haswell -o object --json",
]
WRITTEN = ["fixed.tflite", "app.lowlite", "object/model.o"]

APP = """
import numpy as np
from tensorflow import lite

it = lite.Interpreter("dense.tflite")
it.allocate_tensors()
it.set_tensor(0, np.ones((1, 4), np.float32))
it.invoke()
scores = it.get_tensor(it.get_output_details()[0]["index"])
np.save("scores.npy", [scores, np.tanh(it.get_tensor(1))])
raise SystemExit(7)
"""


def test_reports_and_files_are_those_of_this_system(python, capsys):
    shutil.copytree(PROJECT / "examples", "examples")
    programs.dense().save("dense.tflite")
    *reports, _ = python("-c", EACH, *COMMANDS).split("====")
    written = [Path(name).read_bytes() for name in WRITTEN]
    for line, report in zip(COMMANDS, reports, strict=True):
        assert main(line.split()) == 0
        assert json.loads(report.replace("\\\\", "/")) == json.loads(capsys.readouterr().out), line
    assert written == [Path(name).read_bytes() for name in WRITTEN]


@pytest.mark.parametrize("system", ["windows", "arm"])
def test_exec_serves_a_program(request, system):
    python = request.getfixturevalue(system)
    programs.dense().save("dense.tflite")
    Path("app.py").write_text(APP)
    # An emulated process can start a program for Arm only by way of another emulator.
    command = python.command if system == "arm" else []
    python("-m", "lowlite", "exec", *command, "app.py", status=7)
    assert_close(np.load("scores.npy"), 2 * litert("dense.tflite", [np.ones((1, 4), np.float32)]))


PARENT = """
import ctypes, json, multiprocessing, signal, subprocess, sys

def whose():
    from importlib.util import find_spec
    return find_spec("tflite_runtime.interpreter").origin

def start(program, *words, **options):
    command = [sys.executable, "-m", "lowlite", "exec", sys.executable, program, *words]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)

def child():
    with multiprocessing.Pool(1) as pool:
        print(json.dumps([pool.apply(whose), sys.argv[1:]]), flush=True)
    ctypes.windll.kernel32.ExitProcess(0xC0000005)

if __name__ == "__main__" and sys.argv[1:]:
    child()
elif __name__ == "__main__":
    words = ["*", "~", "%PATH%", "--help", "--", "", 'a "b" c\\\\', "\\xe9"]
    process = start(__file__, *words)
    assert json.load(process.stdout) == ["lowlite", words]
    assert process.wait() == 0xC0000005

    process = start("-c", "import time; print(flush=True); time.sleep(120); print('survived')")
    process.stdout.readline()
    process.kill()
    assert process.stdout.read() == b""
"""


def test_exec_on_windows_passes_on_arguments_children_a_crash_and_a_kill(windows):
    Path("parent.py").write_text(PARENT)
    windows("parent.py")
