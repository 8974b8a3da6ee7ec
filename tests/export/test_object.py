"""Object files, linked with their examples and run: natively, or under qemu-user."""

import itertools
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from devices import outputs_of, require, run_example, run_program
from machines import traced
from programs import assign, dense, growing, initialize, positives, read
from support import assert_telling, litert

import lowlite
from lowlite import ir
from lowlite.api.export import to_object
from lowlite.cli import main
from lowlite.export.object import Port, translate
from lowlite.ir.primitives import ELEMENTWISE_FUNCTIONS
from lowlite.machines.cpus import device_target

ROOT = Path(__file__).parents[2]
DIGITS = ROOT / "examples" / "digits.tflite"

every_architecture = pytest.mark.parametrize("cpu", ["x86-64", "cortex-a76", "hexagonv66"])


def exported(model, cpu="x86-64", prefix="model"):
    return to_object(model, cpu, prefix, exact=True, signature=None)


def running_total():
    b = lowlite.Builder()
    initialize(b, [10, 20])
    assign(b, total := b.op("ADD", [read(b, (2,)), b.input((2,), name="x")], b.tensor((2,))))
    return b.build(total)


@every_architecture
def test_exact_gives_the_bytes_of_the_reference_kernels(cpu, rng):
    images = list(rng.integers(-128, 128, (20, 1, 8, 8, 1), np.int8))
    want = [litert(DIGITS, [image])[0] for image in images]
    assert_telling(want)
    np.testing.assert_array_equal(outputs_of(exported(DIGITS, cpu), cpu, images, want), want)


@every_architecture
def test_state_carries_over_from_its_first_value(cpu):
    steps = list(np.float32([[1, 2], [3, 4]]))
    got = outputs_of(exported(running_total(), cpu), cpu, steps, steps)
    np.testing.assert_array_equal(got, [[11, 22], [14, 26]])


def test_two_models_share_a_program_and_reset_starts_afresh():
    files = exported(running_total(), prefix="one") | exported(DIGITS, prefix="two")
    del files["two_example.c"]
    files["one_example.c"] = b"""
        #include "one.h"
        #include "two.h"
        static _Alignas(64) char first[ONE_ARENA_BYTES], second[TWO_ARENA_BYTES];
        int main(void) {
            one_input_x(first)[0] = 3;
            one_reset(first), one_run(first), one_reset(first), one_run(first), one_run(first);
            return two_run(second) + (int)OUTPUT(first)[0];
        }
    """.replace(b"OUTPUT", re.search(rb"one_output_\w+", files["one.h"])[0])
    assert run_example(files, "x86-64", b"").returncode == 16


def test_any_names_make_a_valid_header():
    names = ["a/b:0", "A_B_0", "a.b.0", "", "*/ #error ??/\n", "画像", '"\\' + "long" * 50]
    b = lowlite.Builder()
    inputs = [b.input((1,), "int8", name=name, scale=1e-5, zero_point=-3) for name in names]
    result = b.tensor((7,), "int8", name="int", scale=1e-5, zero_point=-3)
    files = exported(b.build(b.op("CONCATENATION", inputs, result)))
    assert run_example(files, "x86-64", b"abcdefg").stdout == b"abcdefg"
    assert b"partway" in run_example(files, "x86-64", b"abc").stderr
    assert b"#define MODEL_INPUT_A_B_0_ZERO_POINT (-3)" in files["model.h"]


def with_shapes(*arrays):
    """As the example reads and writes tensors whose shapes vary."""
    return b"".join(np.int32(x.shape).tobytes() + x.tobytes() for x in arrays)


@every_architecture
def test_a_count_with_a_bound_needs_no_flag(cpu):
    model, inputs = positives(), np.float32([[1, 0, 2, 0, 0, 0, 0, 3], [0] * 8, [1] * 8])
    done = run_example(exported(model, cpu), cpu, inputs.tobytes())
    assert done.stdout == with_shapes(*map(np.argwhere, inputs))


def test_an_input_and_a_loop_vary_within_their_bounds(tmp_path):
    (model := growing()).save(path := tmp_path / "growing.tflite")
    flags = f"--cpu x86-64 --max-shape {model.graphs[0].inputs[0].name}=4,3 --max-size 9"
    assert main(["export", str(path), "--to", "object", "-o", str(tmp_path), *flags.split()]) == 0
    files = {file.name: file.read_bytes() for file in tmp_path.glob("model*")}
    assert b"_MAX_SHAPE {9, 3}" in files["model.h"]

    def run(*runs):
        inputs = [[np.ones((rows, 3), np.float32), np.int32(trips)] for rows, trips in runs]
        content = b"".join(with_shapes(x) + trips.tobytes() for x, trips in inputs)
        return run_example(files, "x86-64", content), inputs

    done, inputs = run((4, 5), (1, 0), (2, 3), (4, 6))
    assert done.stdout == with_shapes(*(litert(model, each)[0] for each in inputs[:3]))
    assert re.search(rb"WHILE.*over its bound of 9", done.stderr)
    assert b"does not fit its bounds" in run((5, 0))[0].stderr


def test_a_bound_keeps_the_sizes_that_are_fixed():
    with pytest.raises(lowlite.Error, match=r"cannot bound input 'x', which is \[-1, 4\]"):
        to_object(dense(), "x86-64", "m", exact=False, signature=None, max_shapes={"x": [8, 5]})


def test_a_failed_run_names_its_node():
    b = lowlite.Builder()
    model = b.build(b.op("GATHER", [np.float32([1, 2]), b.input((1,), "int32")], b.tensor((1,))))
    done = run_example(exported(model), "x86-64", np.int32([2]).tobytes())
    assert (done.returncode, done.stdout) == (1, b"")
    assert b"GATHER" in done.stderr


@pytest.mark.parametrize("cpu", ["x86-64", "cortex-a53"])
def test_library_functions_are_our_own(cpu, rng):
    """Neither program is linked with the mathematics library."""
    edges = [0, 1, 0.5, 2, 2.5, 3, 1e-40, 8388607.5, 3e38, np.inf, np.nan]
    pairs = np.float32([*itertools.product(edges + [-float(x) for x in edges], repeat=2)])
    anywhere = rng.integers(0, 2**32, (3000, 2), np.uint32).view(np.float32)
    x, y = np.concatenate([pairs, anywhere, rng.normal(0, 9, (3000, 2))], dtype=np.float32).T

    def everything(x, y):
        exact = [ir.floor(x), ir.ceil(x), ir.round(x), ir.remainder(x, y)]
        return [*exact, ir.sin(x), ir.cos(x), ir.atan2(x, y), ir.power(x, y)]

    got = run_program(traced(everything, x, y), cpu, [x, y])
    with np.errstate(all="ignore"):
        x, y = x.astype(np.float64), y.astype(np.float64)
        want = [np.floor(x), np.ceil(x), np.rint(x), np.fmod(x, y)]
        want = np.float32([*want, np.sin(x), np.cos(x), np.arctan2(x, y), np.power(x, y)])
    np.testing.assert_array_equal(got[:4], want[:4])
    np.testing.assert_allclose(got[4:], want[4:], rtol=4e-7, atol=1e-44)


@every_architecture
def test_no_function_needs_the_c_library(cpu, tmp_path):
    require("nm")

    def everything(*values):
        return [
            ir.elementwise(name, *[x] * count)
            for name, (count, kinds) in ELEMENTWISE_FUNCTIONS.items()
            for x in values
            if x.dtype.kind in kinds and (name, x.dtype, cpu) != ("sqrt", np.float64, "hexagonv66")
        ] + [ir.requantize(values[0], 0.3, 0, "int32")]

    program = traced(everything, *(np.zeros(2, dtype) for dtype in ("f4", "f8", "i8")))
    ports = [[Port("")] * len(values) for values in (program.inputs, program.outputs)]
    (tmp_path / "m.o").write_bytes(translate(program, device_target(cpu), "m", *ports)["m.o"])
    needed = subprocess.check_output(["nm", "-uj", tmp_path / "m.o"], text=True).split()
    assert {name for name in needed if not name.startswith("__hexagon_")} <= {"memcpy", "memset"}


def test_a_mac_gets_mach_o(tmp_path):
    require("ld64.lld-19")
    (tmp_path / "model.o").write_bytes(exported(DIGITS, "apple-m1")["model.o"])
    link = "ld64.lld-19 -dylib -arch arm64 -platform_version macos 11 11 -u _model_run model.o"
    subprocess.run([*link.split(), "-U", "_memcpy", "-U", "_memset"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("op", "dtype", "result", "cause"),
    [
        ("PAD", "float32", ((4,), "float32"), "depends on the data.*--max-size"),
        ("RESHAPE", "STRING", ((4,), "STRING"), "strings"),
    ],
)
def test_what_an_arena_cannot_hold_is_refused_by_node(op, dtype, result, cause):
    b = lowlite.Builder()
    operands = [b.input((2, 2), dtype), [4] if op == "RESHAPE" else b.input((2, 2), "int32")]
    with pytest.raises(lowlite.Error, match=f"{op}.*{cause}"):
        exported(b.build(b.op(op, operands, b.tensor(*result))))


def test_a_float64_root_is_refused_on_hexagon():
    b = lowlite.Builder()
    x = b.input((2,), "float64")
    with pytest.raises(lowlite.Error, match=r"RSQRT.*no square root in float64"):
        exported(b.build(b.op("STABLEHLO_RSQRT", [x], b.tensor((2,), "float64"))), "hexagonv66")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-o out", "needs --cpu"),
        ("-o out --cpu z80", "cortex-a76"),
        ("-o out --cpu x86-64 --prefix ../up", "prefix"),
        ("-o out --cpu x86-64 --max-shape 8", "a name and sizes"),
        ("-o out --cpu x86-64 --max-shape other=8", "no input 'other'"),
        ("-o taken --cpu x86-64", "Cannot make the folder"),
    ],
)
def test_bad_arguments(arguments, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("taken").touch()
    assert main(["export", str(DIGITS), "--to", "object", *arguments.split()]) == 2
    assert cause in capsys.readouterr().err
    assert os.listdir() == ["taken"]
