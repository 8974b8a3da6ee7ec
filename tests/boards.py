"""Linking a microcontroller's export with stock GCC, and running it under QEMU."""

import re
import runpy
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from devices import FREESTANDING
from machines import assert_same, traced
from tools import require

from lowlite import ir
from lowlite.export.object import Port, translate
from lowlite.machines.cpus import object_target

BENCHMARK = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "micro.py"))
# These run as Linux programs.
USER_MODE = {
    "cortex-a7": ("arm-none-eabi-gcc -mcpu=cortex-a7 -mfloat-abi=hard -nostartfiles", "qemu-arm"),
    "rv32imc": (
        "riscv64-unknown-elf-gcc -march=rv32imc -mabi=ilp32 -nostdlib -mno-relax",
        "qemu-riscv32",
    ),
}


def commands(cpu, float_abi=None):
    if cpu not in USER_MODE:
        return BENCHMARK["commands"](cpu, float_abi)
    compiler, emulator = USER_MODE[cpu]
    sources = [f"{FREESTANDING}/runtime.c", "model_example.c", "model.o"]
    link = [*compiler.split(), "-ffreestanding", f"-I{FREESTANDING}", *sources, "-lgcc"]
    return link, [emulator, "a.out"]


def run_files(files, cpu, content, float_abi=None):
    """The example's output. On a Cortex-M, the stack must stay within what the header says."""
    link, emulate = commands(cpu, float_abi)
    require(link[0]), require(emulate[0])
    with TemporaryDirectory() as folder:
        for name, text in (files | {"input.bin": content}).items():
            Path(folder, name).write_bytes(text)
        strict = ["-std=c11", "-Wall", "-Wextra", "-pedantic", "-Werror"]
        subprocess.run([*link, *strict], cwd=folder, check=True)
        done = subprocess.run(emulate, input=content, capture_output=True, cwd=folder, timeout=120)
        assert done.returncode == 0, done.stderr
        if cpu in USER_MODE:
            return done.stdout
        stack = max(map(int, re.findall(rb"stack (\d+)", done.stderr)))
        assert stack <= files.memory["stack"] <= stack + 128
        return Path(folder, "output.bin").read_bytes()


def split(content, like):
    """Arrays with the types and shapes of those in `like`."""
    sizes = [x.size * x.dtype.itemsize for x in like]
    assert len(content) == sum(sizes)
    parts = np.split(np.frombuffer(content, np.uint8), np.cumsum(sizes)[:-1])
    return [part.view(x.dtype).reshape(x.shape) for part, x in zip(parts, like, strict=True)]


def export_program(program, cpu, **options):
    inputs, outputs = ([Port("")] * len(values) for values in (program.inputs, program.outputs))
    return translate(program, object_target(cpu), "model", inputs, outputs, **options)


def check_layers(cpu, layers, **options):
    """One program for all, as linking and starting the emulator cost more than a layer does."""
    functions, arrays = zip(*layers, strict=True)
    program = traced(lambda *xs: [f(x) for f, x in zip(functions, xs, strict=True)], *arrays)
    files = export_program(program, cpu, **options)
    content = run_files(files, cpu, b"".join(x.tobytes() for x in arrays))
    assert_same(split(content, program.outputs), ir.evaluate(program, arrays), relative=2e-5)
    return files
