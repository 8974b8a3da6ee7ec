import os
import signal
import subprocess
import sys

import numpy as np
import programs
import pytest
from machines import target_for
from random_graphs import random_graph
from support import assert_close, litert, native, random_inputs

import lowlite
from lowlite.codegen.llvm import host as target
from lowlite.runtime.pool import OVERREAD_BYTES

pytestmark = pytest.mark.skipif(os.name != "posix", reason="guard pages need mprotect")


@pytest.mark.parametrize("side", ["start", "end"])
@pytest.mark.parametrize("instruction_set", ["portable", "avx2", "avx512-vnni"])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_kernels_stay_inside_their_buffers(side, instruction_set, dtype, rng, monkeypatch):
    chosen = target_for(instruction_set)
    monkeypatch.setenv("LOWLITE_GUARD", side)
    monkeypatch.setenv("LOWLITE_CPU", instruction_set)  # which keeps their code apart
    monkeypatch.setattr(target, "host_target", lambda: chosen)
    model = random_graph(rng, dtype, 6)
    inputs = random_inputs(model, rng)
    assert_close(native(model, inputs, exact=True), litert(model, inputs))


READ_BESIDE_THE_INPUT = """
import ctypes, resource, sys, lowlite
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
interpreter = lowlite.Interpreter(sys.argv[1])
interpreter.allocate_tensors()
address = interpreter.tensor(interpreter.get_input_details()[0]["index"])().ctypes.data
for offset in sys.argv[2:]:
    ctypes.c_uint8.from_address(address + int(offset)).value
    print(offset, flush=True)
"""
LAST = 4 * np.float32().itemsize + OVERREAD_BYTES - 1


@pytest.mark.parametrize(("side", "inside", "outside"), [("start", 0, -1), ("end", LAST, LAST + 1)])
def test_one_byte_too_far_ends_the_process(side, inside, outside, tmp_path, monkeypatch):
    monkeypatch.setenv("LOWLITE_GUARD", side)
    programs.dense().save(path := tmp_path / "model.tflite")
    lowlite.Interpreter(path).allocate_tensors()  # so that the guards come from the cache
    command = [sys.executable, "-c", READ_BESIDE_THE_INPUT, path, str(inside), str(outside)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.split() == [str(inside)]
    assert -done.returncode in (signal.SIGSEGV, signal.SIGBUS)


def test_an_unknown_mode_is_refused(monkeypatch):
    monkeypatch.setenv("LOWLITE_GUARD", "1")
    with pytest.raises(lowlite.Error, match="start or end"):
        lowlite.compile(programs.dense())
