"""Whole models on each microcontroller, with TFLite Micro's wheel as the oracle."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from boards import commands, run_files, split
from devices import FREESTANDING
from support import litert
from tools import require

import lowlite
from lowlite import ir
from lowlite.api.export import to_object
from lowlite.cli import main
from lowlite.lowering import Context, Scope
from lowlite.machines.microcontrollers import CORES

runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
DIGITS = Path(__file__).parents[2] / "examples" / "digits.tflite"


def exported(model, cpu, exact=False, **options):
    return to_object(model, cpu, "model", exact=exact, signature=None, **options)


def noise(rng, model, runs):
    """For each run, the only input."""
    (x,) = model.graphs[0].inputs
    limits = np.iinfo(x.dtype)
    return list(rng.integers(limits.min, limits.max, (runs, *x.shape), x.dtype))


def in_micro(model, runs):
    interpreter, outputs = runtime.Interpreter.from_bytes(model.to_bytes(), arena_size=1 << 20), []
    for x in runs:
        interpreter.set_input(x, 0)
        interpreter.invoke()
        outputs.append(interpreter.get_output(0).copy())
    return outputs


def assert_follows_micro(model, cpu, runs, float_abi=None):
    want, files = in_micro(model, runs), exported(model, cpu, float_abi=float_abi)
    assert len(np.unique(want)) > 4  # saturated outputs would hide errors
    content = run_files(files, cpu, b"".join(x.tobytes() for x in runs), float_abi)
    np.testing.assert_array_equal(split(content, want), want)
    return files


@pytest.mark.parametrize("cpu", CORES)
def test_a_whole_model_on_each_cpu(cpu, rng):
    model = lowlite.load(DIGITS)
    assert_follows_micro(model, cpu, noise(rng, model, 8))


@pytest.mark.parametrize(("cpu", "abi"), [("cortex-m4", "softfp"), ("cortex-m55", "soft")])
def test_the_other_float_abis(cpu, abi, rng):
    """Under "soft" the FPU stays off, and any instruction of its own faults."""
    model = lowlite.load(DIGITS)
    assert_follows_micro(model, cpu, noise(rng, model, 8), abi)


def weights(b, rng, shape, dtype="int8", scale=0.0071, most=127):
    return b.constant(rng.integers(-most, most, shape), dtype, scale=scale)


def dense(rng, dtype="int8", bias=None):
    b, fine = lowlite.Builder(), 1 if dtype == "int8" else 256
    x = b.input((3, 10), dtype, scale=0.013 / fine)
    operands = [x, weights(b, rng, (40, 10), most=3, scale=0.31)]
    operands += [weights(b, rng, 40, bias, 0.31 * 0.013 / fine)] if bias else []
    return b.build(b.op("FULLY_CONNECTED", operands, b.tensor((3, 40), dtype, scale=0.017 / fine)))


def lstm(rng, cell_exponent=-11):
    b, state = lowlite.Builder(), {"scale": 0.0061, "zero_point": 5}
    inputs = [
        b.input((1, 6, 5), "int8", scale=0.021, zero_point=-3),
        *(weights(b, rng, (7, depth)) for depth in [5] * 4 + [7] * 4),
        *[None] * 3,
        *(weights(b, rng, 7, "int32", 0.021 * 0.0071, 3000) for _ in range(4)),
        *[None] * 2,
        b.tensor((1, 7), "int8", is_variable=True, **state),
        b.tensor((1, 7), "int16", scale=2.0**cell_exponent, is_variable=True),
        *[None] * 4,
    ]
    options = {"fused_activation_function": "TANH", "cell_clip": 10.0}
    options["intermediates"] = [b.tensor((0,), "int8", **state) for _ in range(5)]
    result = b.tensor((1, 6, 7), "int8", **state)
    return b.build(b.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, result, **options))


def svdf(rng):
    b = lowlite.Builder()
    inputs = [
        b.input((1, 9), "int8", scale=0.02, zero_point=4),
        weights(b, rng, (12, 9)),
        weights(b, rng, (12, 5), "int16", 1e-4, 9000),
        weights(b, rng, 6, "int32", 1e-7, 10**6),
        b.tensor((1, 60), "int16", scale=1e-3, is_variable=True),
    ]
    result = b.tensor((1, 6), "int8", scale=0.1, zero_point=-9)
    return b.build(b.op("SVDF", inputs, result, rank=2, fused_activation_function="RELU"))


def streaming(rng):
    """A wake-word model's layer: a convolution over the frames that a variable remembers."""
    b, steps = lowlite.Builder(), {"scale": 0.05, "zero_point": -2}

    def frames(count, channels=8):
        return b.tensor((1, count, 1, channels), "int8", **steps)

    def handle(b):
        return b.op("VAR_HANDLE", [], b.tensor((), "RESOURCE"), container="", shared_name="past")

    start = b.subgraph()
    first = start.constant(np.full((1, 4, 1, 8), 9), "int8", **steps)
    start.op("ASSIGN_VARIABLE", [handle(start), first], [])
    b.op("CALL_ONCE", [], [], init_subgraph_index=start.finish())
    past = b.op("READ_VARIABLE", [variable := handle(b)], frames(4))
    joined = b.op(
        "CONCATENATION", [past, b.input((1, 1, 1, 8), "int8", **steps)], frames(5), axis=1
    )
    latest = b.op("SLICE", [joined, np.int32([0, 1, 0, 0]), np.int32([1, 4, 1, 8])], frames(4))
    b.op("ASSIGN_VARIABLE", [variable, latest], [])
    operands = [
        joined,
        weights(b, rng, (6, 5, 1, 8), scale=0.002),
        weights(b, rng, 6, "int32", 1e-4),
    ]
    return b.build(b.op("CONV_2D", operands, frames(1, 6), padding="VALID", stride_h=1, stride_w=1))


@pytest.mark.parametrize("build", [lstm, svdf, streaming])
@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-m55"])
def test_state_follows_micro_for_50_runs(build, cpu, rng):
    model = build(rng)
    assert assert_follows_micro(model, cpu, noise(rng, model, 50)).memory["flash"] < 20_000


@pytest.mark.parametrize("bias", [None, "int32", "int64"])
def test_int16x8(bias, rng):
    model = dense(rng, "int16", bias)
    assert_follows_micro(model, "cortex-m4", noise(rng, model, 4))


def unary(op, scale, output_scale, **options):
    b = lowlite.Builder()
    x, y = b.input((64, 16), "int16", scale=scale), b.tensor((64, 16), "int16", scale=output_scale)
    return b.build(b.op(op, [x], y, **options))


@pytest.mark.parametrize(
    ("op", "scale", "options"),
    [("SOFTMAX", 1e-4, {"beta": 1.0}), ("LOGISTIC", 3e-4, {}), ("TANH", 2**-12, {})],
)
def test_16_bit_functions_need_no_large_table(op, scale, options, rng):
    model = unary(op, scale, 2**-15, **options)
    assert assert_follows_micro(model, "cortex-m4", noise(rng, model, 4)).memory["flash"] < 10_000


def test_roundings_that_are_micros_own(rng):
    """In the evaluator, which is enough to check a lowering."""
    b = lowlite.Builder()
    other = b.constant(rng.integers(-9000, 9000, 500), "int16", scale=3e-4)
    operands = [b.input((500,), "int16", scale=2e-4), other]
    squares = b.build(b.op("SQUARED_DIFFERENCE", operands, b.tensor((500,), "int16", scale=3e-3)))
    for model in [
        squares,
        unary("RSQRT", 1e-4, 2e-4),
        *(lstm(rng, n) for n in (-15, -13, -12, -9)),
    ]:
        x = abs(noise(rng, model, 1)[0] | 1)
        program = Scope(Context(model, True, follows_micro=True)).program(0, [x.shape])
        got = ir.evaluate(program, [x])
        np.testing.assert_array_equal(got[0], in_micro(model, [x])[0])


def test_exact_still_means_litert(rng):
    model = dense(rng)
    runs, files = noise(rng, model, 4), exported(model, "cortex-m4", exact=True)
    want = [litert(model, [x])[0] for x in runs]
    assert not np.array_equal(want, in_micro(model, runs))
    content = run_files(files, "cortex-m4", np.stack(runs).tobytes())
    np.testing.assert_array_equal(split(content, want), want)


@pytest.mark.parametrize("cpu", ["cortex-m0plus", "cortex-m55"])
def test_a_size_that_varies(cpu, rng):
    b = lowlite.Builder()
    x = b.input((1, 5, 4, 3), "int8", scale=0.02, name="x", shape_signature=(-1, 5, 4, 3))
    operands = [x, weights(b, rng, (5, 3, 3, 3)), weights(b, rng, 5, "int32", 0.02 * 0.0071)]
    y = b.tensor((1, 5, 4, 5), "int8", scale=0.1)
    model = b.build(b.op("CONV_2D", operands, y, padding="SAME", stride_h=1, stride_w=1))
    runs = [rng.integers(-128, 128, (n, 5, 4, 3), np.int8) for n in (3, 1, 2)]

    def with_shapes(arrays):
        return b"".join(np.int32(x.shape).tobytes() + x.tobytes() for x in arrays)

    content = run_files(
        exported(model, cpu, max_shapes={"x": [3, 5, 4, 3]}), cpu, with_shapes(runs)
    )
    assert content == with_shapes(litert(model, [x])[0] for x in runs)


def test_clang_links_it(rng, tmp_path):
    require("clang-19"), require("ld.lld-19"), require("qemu-system-arm")
    model = dense(rng)
    (x,) = runs = noise(rng, model, 1)
    for name, content in (exported(model, "cortex-m4") | {"input.bin": x.tobytes()}).items():
        (tmp_path / name).write_bytes(content)
    link = "clang-19 --target=arm-none-eabihf -mcpu=cortex-m4 -O1 -ffreestanding -nostdlib"
    link += " -fuse-ld=lld -Wl,--fatal-warnings model_example.c model.o"
    bare = [f"-I{FREESTANDING}", f"-T{FREESTANDING}/cortex_m.ld", f"{FREESTANDING}/cortex_m.c"]
    for command in [*link.split(), *bare], commands("cortex-m4")[1]:
        subprocess.run(command, cwd=tmp_path, check=True, timeout=60)
    assert (tmp_path / "output.bin").read_bytes() == in_micro(model, runs)[0].tobytes()


def test_a_model_must_fit_32_bits():
    b = lowlite.Builder()
    model = b.build(b.op("ABS", [b.input((2**14, 2**14))], b.tensor((2**14, 2**14))))
    with pytest.raises(lowlite.Error, match="too much for a 32-bit CPU"):
        exported(model, "cortex-a7")


def export(folder, *flags):
    return main(["export", str(DIGITS), "--to", "object", "-o", str(folder), *flags])


def test_the_command_reports_memory(tmp_path, capsys):
    assert export(tmp_path, "--cpu", "cortex-m4", "--json") == 0
    memory = json.loads(capsys.readouterr().out)["memory"]
    header = (tmp_path / "model.h").read_text()
    for name in ("ram", "arena", "stack", "flash"):
        assert f"#define MODEL_{name.upper()}_BYTES {memory[name]}\n" in header
    command = [require("arm-none-eabi-size"), tmp_path / "model.o"]
    assert subprocess.check_output(command).split()[6:9] == [b"%d" % memory["flash"], b"0", b"0"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--cpu cortex-m55 --max-ram 100", "more than --max-ram allows. The peak is at node"),
        ("--cpu cortex-a76 --max-ram 100", "--max-ram is only for cortex-m0plus"),
        ("--cpu x86-64 --float-abi soft", "--float-abi is only for cortex-m0plus"),
        ("--cpu rv32imc --float-abi hard", "rv32imc has no FPU"),
        ("--cpu cortex-m0", "Did you mean cortex-m0plus?"),
        ("--cpu cortex-m3", "use --cpu cortex-m0plus"),
    ],
)
def test_bad_flags(flags, message, tmp_path, capsys):
    assert export(tmp_path / "out", *flags.split()) != 0
    assert message in " ".join(capsys.readouterr().err.split())
    assert not (tmp_path / "out").exists()
