"""Kernels that are compiled in batches, beside the writing of the next ones."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from layers import convolution
from machines import assert_native_evaluates

from lowlite import ir
from lowlite.codegen import build, module
from lowlite.codegen.background import background


@pytest.mark.parametrize(("characters", "objects"), [(1, 3), (10**9, 1)])
def test_kernels_are_called_across_object_files(characters, objects, rng, monkeypatch):
    """The same kernel is called twice, and both have constants."""
    monkeypatch.setattr(module, "BATCH_CHARACTERS", characters)
    linked, link = [], build.link
    monkeypatch.setattr(build, "link", lambda *given: linked.extend(given[0]) or link(*given))
    layer, x = convolution(rng, "float32", (1, 4, 5, 16), 16)
    assert_native_evaluates(
        lambda x, y: (layer(layer(x)), ir.sin(y)), x, np.float32([1, 2]), relative=2e-5
    )
    assert len(linked) == objects


def test_the_switch_interval_is_restored_after_a_failure():
    usual = sys.getswitchinterval()
    with pytest.raises(ZeroDivisionError), background() as start:
        start(lambda: 1 / 0)()
    assert sys.getswitchinterval() == usual


def test_a_model_compiles_while_python_exits(tmp_path, monkeypatch):
    monkeypatch.setenv("LOWLITE_CACHE", str(tmp_path))
    script = """
import atexit, sys, threading, lowlite
def last():
    from lowlite.codegen import build, module
    module.BATCH_CHARACTERS = 1
    interpreter = lowlite.Interpreter(sys.argv[1])
    interpreter.allocate_tensors()
    interpreter.invoke()
    print("ran")
atexit.register(last)
"""
    model = Path(__file__).parents[2] / "examples" / "digits.tflite"
    done = subprocess.run([sys.executable, "-c", script, model], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("ran\n", "")
