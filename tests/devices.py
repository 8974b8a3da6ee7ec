"""Exporting for another CPU, linking with no C library, and running the result under qemu-user."""

import math
import platform
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from machines import assert_same, traced
from tools import require

from lowlite import ir
from lowlite.export.object import Port, translate
from lowlite.machines.cpus import device_target

FREESTANDING = Path(__file__).parents[1] / "examples" / "freestanding"
# qemu's "max" has every extension. These have no more than the CPU of the same name.
EMULATED_CPUS = {"cortex-a53", "cortex-a72", "cortex-a76"}


def toolchain(cpu):
    """The command that builds for this CPU, and the one to put before a program to run it."""
    architecture = device_target(cpu).triple.split("-")[0]
    if architecture == "x86_64":
        if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
            pytest.skip("this is not x86-64 Linux")
        require("cc")
        return ["cc"], []
    for program in ("clang-19", "ld.lld-19", emulator := f"qemu-{architecture}"):
        require(program)
    build = [
        "clang-19",
        f"--target={architecture}-linux-musl",
        "-ffreestanding",
        f"-I{FREESTANDING}",
    ]
    build += ["-nostdlibinc", "-nostdlib", "-static", "-fuse-ld=lld", FREESTANDING / "runtime.c"]
    return build, [emulator, *(["-cpu", cpu] if cpu in EMULATED_CPUS else [])]


def run_example(files, cpu, content):
    """Build the exported files into a program, and give it `content` as its standard input."""
    build, emulator = toolchain(cpu)
    with TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_bytes(text)
        sources = [name for name in files if not name.endswith(".h")]
        strict = ["-std=c11", "-Wall", "-Wextra", "-pedantic", "-Werror"]
        subprocess.run([*build, *strict, *sources, "-o", "example"], cwd=folder, check=True)
        command = [*emulator, "./example"]
        return subprocess.run(command, input=content, capture_output=True, cwd=folder, timeout=120)


def outputs_of(files, cpu, arrays, like):
    """The arrays that the example writes, which have the types and shapes of those in `like`."""
    done = run_example(files, cpu, b"".join(array.tobytes() for array in arrays))
    assert (done.returncode, done.stderr) == (0, b"")
    sizes = [math.prod(x.shape) * x.dtype.itemsize for x in like]
    assert len(done.stdout) == sum(sizes)
    parts = np.split(np.frombuffer(done.stdout, np.uint8), np.cumsum(sizes)[:-1])
    return [part.view(x.dtype).reshape(x.shape) for part, x in zip(parts, like, strict=True)]


def run_program(program, cpu, arrays):
    toolchain(cpu)
    inputs, outputs = ([Port("")] * len(values) for values in (program.inputs, program.outputs))
    files = translate(program, device_target(cpu), "model", inputs, outputs)
    return outputs_of(files, cpu, arrays, program.outputs)


def check_together(cpu, layers):
    """One program for all, as linking and starting the emulator cost more than a layer does."""
    functions, arrays = zip(*layers, strict=True)
    program = traced(lambda *xs: [f(x) for f, x in zip(functions, xs, strict=True)], *arrays)
    assert_same(run_program(program, cpu, arrays), ir.evaluate(program, arrays), relative=2e-5)
