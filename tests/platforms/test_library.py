"""Libraries with the C API that Zig links for other systems, loaded by those systems' Pythons."""

import os
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from platforms.test_running import EXAMPLES, large_enough_to_share, prepared
from support import assert_close

from lowlite.cli import main

RUN = """
import sys
import numpy as np
from c_api import Library
library = Library(sys.argv[1])
if not library.model("digits.tflite"):
    sys.exit(print(*library.errors))
for name in "digits", "waves":
    for threads in 1, 2:
        it = library.interpreter(f"{name}.tflite", threads)
        for _ in range(3):
            np.save(f"{name}{threads}.npy", library.run(it, [np.load(f"{name}.npy")])[0])
        library.InterpreterDelete(it)
assert np.float32(1e-40) * 2 > 0
"""


@pytest.fixture
def want(rng):
    shutil.copy(Path(__file__).parents[1] / "c_api.py", ".")
    models = {"digits": EXAMPLES / "digits.tflite", "waves": large_enough_to_share(rng)}
    return {name: prepared(name, model, rng) for name, model in models.items()}


def export(name, cpu):
    models = ["digits.tflite", "waves.tflite"]
    assert main(["export", *models, "--to", "library", "--exact", "--cpu", cpu, "-o", name]) == 0


def assert_runs(python, name, want):
    assert python("-c", RUN, name) == ""
    for model in want:
        for threads in 1, 2:
            assert_close([np.load(f"{model}{threads}.npy")], want[model])


def test_arm_linux(arm, want):
    export("libtensorflowlite_c.so", "cortex-a76")
    assert_runs(arm, "libtensorflowlite_c.so", want)
    export("newer.so", "neoverse-v1")
    assert "needs i8mm, which this CPU lacks" in arm("-c", RUN, "newer.so")


@pytest.mark.skipif(
    not os.environ.get("LOWLITE_SLOW_TESTS"),
    reason="Zig first builds its C library for Windows, for two minutes. Set LOWLITE_SLOW_TESTS=1",
)
def test_windows(windows, want):
    export("tensorflowlite_c.dll", "x86-64-v2")
    assert_runs(windows, "tensorflowlite_c.dll", want)


def test_macos_links(want):
    """Nothing here can run it."""
    export("libtensorflowlite_c.dylib", "apple-m1")
    content = Path("libtensorflowlite_c.dylib").read_bytes()
    magic, cpu, _, kind = struct.unpack_from("<4I", content)
    assert (magic, cpu, kind) == (0xFEEDFACF, 0x0100000C, 6)  # 64-bit Mach-O, Arm, a dylib
    assert b"_TfLiteInterpreterInvoke\0" in content and b"@rpath/libtensorflowlite_c" in content
