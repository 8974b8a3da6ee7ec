"""Libraries with TFLite's C API, loaded into this process or linked with a C program."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

import numpy as np
import programs
import pytest
from c_api import Library
from devices import toolchain
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close, assert_telling, litert, litert_interpreter, random_inputs
from tools import require

import lowlite
from lowlite.cli import main
from lowlite.litert import abi
from lowlite.machines.baselines import needed_features
from lowlite.machines.cpus import X86_CPUS, by_name, device_target
from lowlite.system.cpu import core_count

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="tests/platforms has the others")

EXAMPLES = Path(__file__).parents[2] / "examples"
HOSTILE = '*/ #error ??/\n"\\ %s%n \x1b[2J 画像'
STRICT = "cc -Wall -Wextra -Werror"


def convolution():
    """Large enough for threads to share, as a chain for which each needs memory of its own."""
    b, rng = lowlite.Builder(), np.random.default_rng(0)
    weights = rng.normal(0, 0.1, (32, 1, 1, 64)).astype(np.float32)
    x = b.input((1, 48, 48, 64), name="image")
    y = b.op("CONV_2D", [x, weights, weights[:, 0, 0, 0]], b.tensor((1, 48, 48, 32)))
    window = {"filter_height": 2, "filter_width": 2, "stride_h": 2, "stride_w": 2}
    return b.build(b.op("MAX_POOL_2D", [y], b.tensor((1, 24, 24, 32)), padding="SAME", **window))


def halves():
    """Every other element. Its output's length follows from its input's."""
    b = lowlite.Builder()
    x = b.input((1,), name="wave", shape_signature=(-1,))
    y = b.tensor((1,), shape_signature=(-1,))
    return b.build(b.op("STRIDED_SLICE", [x, [0], [0], [2]], y, end_mask=1))


def lookup():
    b = lowlite.Builder()
    index = b.input((1,), "int32", name=HOSTILE)
    y = b.op("GATHER", [np.float32([5, 6, 7]), index], b.tensor((1,), name="y"))
    return b.build(y, index, y, b.constant(np.int64([8, 9])))


def noise():
    b = lowlite.Builder()
    return b.build(b.op("RANDOM_UNIFORM", [[8]], b.tensor((8,))))


def doubling():
    b = lowlite.Builder()
    x, trips = b.input((1,), name="value"), b.input((), "int32")
    return b.build(
        programs.counted_loop(b, trips, [x], lambda b, i, x: [programs.binary(b, "ADD", x, x)])
    )


def pair():
    b = lowlite.Builder()
    x, y = (b.input((1,), name=name, shape_signature=(-1,)) for name in ("left", "right"))
    return b.build(programs.binary(b, "ADD", x, y))


def export(*arguments, output="libtensorflowlite_c.so"):
    assert main(["export", *map(str, arguments), "--to", "library", "-o", str(output)]) == 0
    return output


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Has the models, one library of them all, and the example program."""
    require("cc")
    folder = tmp_path_factory.mktemp("library")
    makers = [convolution, halves, lookup, noise, doubling, pair]
    makers += [programs.dense, programs.accumulator, programs.recurrent, programs.positives]
    for make in makers:
        make().save(folder / f"{make.__name__}.tflite")
    shutil.copy(EXAMPLES / "digits.tflite", folder)
    shapes = ["features=5,4", "left=2", "right=2", "left=3", "right=3"]
    shapes += ["left=0", "right=0", "left=1,1", "right=1,1"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", STRICT)
        export(
            *sorted(folder.iterdir()),
            *(f"--shape={shape}" for shape in shapes),
            "--max-shape=wave=50",
            "--exact",
            output=folder / "libtensorflowlite_c.so",
        )
    linking = ["-L.", "-ltensorflowlite_c", "-o", "invoke"]
    subprocess.run([*STRICT.split(), EXAMPLES / "invoke.c", *linking], cwd=folder, check=True)
    return folder


@pytest.fixture
def library(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return Library("libtensorflowlite_c.so")


def test_exact_gives_the_bytes_of_the_reference_kernels(library, rng):
    it = library.interpreter("digits.tflite")
    images = list(rng.integers(-128, 128, (20, 1, 8, 8, 1), np.int8))
    want = [litert("digits.tflite", [image])[0] for image in images]
    assert_telling(want)
    np.testing.assert_array_equal([library.run(it, [image])[0] for image in images], want)


@pytest.mark.parametrize("name", ["digits.tflite", "dense.tflite"])
def test_tensors_are_described_as_litert_does_by_functions_and_by_fields(library, name):
    it, theirs = library.interpreter(name), litert_interpreter(name)
    for kind, [want] in (
        ("Input", theirs.get_input_details()),
        ("Output", theirs.get_output_details()),
    ):
        tensor = getattr(library, f"InterpreterGet{kind}Tensor")(it, 0)
        assert getattr(library, f"InterpreterGet{kind}TensorIndex")(it, 0) == want["index"]
        assert getattr(library, f"Interpreter{kind}TensorIndices")(it)[0] == want["index"]
        assert library.InterpreterGetTensor(it, want["index"]) == tensor
        params, fields = library.TensorQuantizationParams(tensor), abi.Tensor.from_address(tensor)
        assert (params.scale, params.zero_point) == want["quantization"]
        assert (fields.scale, fields.zero_point) == want["quantization"]
        assert library.TensorName(tensor) == fields.name == want["name"].encode()
        assert [*library.shape(tensor)] == abi.integers(fields.dims) == want["shape"].tolist()
        assert abi.integers(fields.dims_signature or fields.dims) == [*want["shape_signature"]]
        assert library.read(tensor).dtype == want["dtype"]
        assert library.TensorByteSize(tensor) == fields.bytes == library.read(tensor).nbytes
        assert library.TensorData(tensor) == fields.data and fields.data % 64 == 0
        if scales := want["quantization_parameters"]["scales"].tolist():
            array = ctypes.cast(fields.quantization.params, ctypes.POINTER(abi.IntArray))[0]
            assert np.int32(abi.integers(array)).view("f4").tolist() == scales
        assert fields.quantization.type == bool(scales)


def test_a_model_is_found_by_its_content(library, tmp_path):
    content = Path("convolution.tflite").read_bytes()
    (tmp_path / "renamed").write_bytes(content)
    assert library.model(tmp_path / "renamed") and library.ModelCreate(content, len(content))

    @given(st.integers(0, len(content) - 1), st.integers(1, 255))
    def refuses_any_change(position, bits):
        before, after = content[:position], content[position + 1 :]
        for other in (before + bytes([content[position] ^ bits]) + after, before, content + b"\0"):
            assert not library.ModelCreateWithErrorReporter(
                other, len(other), library.reporter, None
            )
            assert "not one of the models" in library.errors.pop()

    refuses_any_change()


def test_another_model_gives_null_and_a_message(library, tmp_path, capfd):
    programs.growing().save(other := tmp_path / "100%s.tflite")
    assert not library.model(other) and not library.model("absent") and not library.model(tmp_path)
    assert f"{other} is not one of" in library.errors[0] and "digits.tflite" in library.errors[0]
    assert all("Cannot read" in message for message in library.errors[1:])
    assert not library.ModelCreateFromFile(bytes(other))
    assert f"ERROR: {other} is not one of" in capfd.readouterr().err
    # As pymicro-wakeword goes on.
    assert not library.InterpreterCreate(None, None)
    assert library.InterpreterAllocateTensors(None) and library.resize(None, 0, [1])
    assert not library.InterpreterGetInputTensor(None, 0)


def test_signatures_share_variables_and_interpreters_do_not(library):
    first, second = (library.interpreter("accumulator.tflite") for _ in range(2))
    keys = [library.InterpreterGetSignatureKey(first, i) for i in range(3)]
    assert (library.InterpreterGetSignatureCount(first), keys) == (2, [b"add", b"scale", None])
    theirs, ones, three = (
        litert_interpreter("accumulator.tflite"),
        np.ones((1, 3), "f4"),
        np.float32([3]),
    )
    for key, inputs in [("add", {"x": ones}), ("scale", {"factor": three})] * 2:
        want = theirs.get_signature_runner(key)(**inputs)
        np.testing.assert_equal(library.call(first, key, **inputs), want)
        assert not library.InterpreterResetVariableTensors(first)  # which leaves resources alone
    np.testing.assert_equal(library.run(second, [ones]), [[2, 3, 4]])
    np.testing.assert_equal(library.call(second, None, x=ones), {"total": [3, 4, 5]})


def test_a_model_with_no_signature_has_one_made_up(library):
    it, x = library.interpreter("pair.tflite"), np.float32([2])
    assert library.InterpreterGetSignatureCount(it) == 0
    assert [*library.call(it, None, left=x, right=x).values()] == [4]
    assert not library.InterpreterGetSignatureRunner(it, b"other")
    assert "no signature 'other'" in library.errors[0]


def test_variable_tensors_carry_over_until_they_are_reset(library, rng):
    it, theirs = library.interpreter("recurrent.tflite"), litert_interpreter("recurrent.tflite")
    inputs = random_inputs("recurrent.tflite", rng)
    theirs.allocate_tensors()
    for _ in range(2):
        for _ in range(3):
            theirs.set_tensor(theirs.get_input_details()[0]["index"], inputs[0])
            theirs.invoke()
            want = [theirs.get_tensor(theirs.get_output_details()[0]["index"])]
            assert_close(library.run(it, inputs), want)
        assert library.InterpreterGetVariableTensorCount(it) == 1
        assert_close([library.read(library.InterpreterGetVariableTensor(it, 0))], want)
        theirs.reset_all_variables()
        assert not library.InterpreterResetVariableTensors(it)


def test_each_interpreter_draws_its_own_random_numbers(library):
    draws = [library.run(library.interpreter("noise.tflite"), [])[0] for _ in range(3)]
    assert len(np.unique(draws)) > 16


def test_an_input_takes_its_declared_shape_and_those_asked_for(library, rng):
    it = library.interpreter("dense.tflite")
    for rows in (1, 5, 1):
        inputs = [rng.normal(size=(rows, 4)).astype(np.float32)]
        assert_close(library.run(it, inputs), litert("dense.tflite", inputs))
    for shape in ([2, 4], [-1, 4], [4], [1] * 300):
        assert library.resize(it, 0, shape) == 1
    assert "add --shape 'x=2,4'" in library.errors[0]
    # A program that checks only the allocation must not take the tensor to be larger.
    assert library.InterpreterAllocateTensors(it) == library.InterpreterInvoke(it) == 1
    assert_close(library.run(it, inputs), litert("dense.tflite", inputs))


def test_shapes_that_were_not_compiled_together_fail_to_allocate(library):
    it = library.interpreter("pair.tflite")
    np.testing.assert_equal(library.run(it, [np.ones(3, "f4")] * 2), [[2, 2, 2]])
    assert not library.resize(it, 0, [2])
    assert library.InterpreterAllocateTensors(it) == library.InterpreterInvoke(it) == 1
    assert "--shape" in library.errors[0] and "not ready" in library.errors[1]


def test_a_shape_may_be_empty_or_have_another_rank(library):
    it = library.interpreter("pair.tflite")
    for shape in [1], [1, 1], [1], [0]:
        [total] = library.run(it, [np.ones(shape, "f4")] * 2)
        np.testing.assert_array_equal(total, np.full(shape, 2, "f4"), strict=True)


def test_a_program_that_never_checks_for_null_does_not_crash(library):
    it = library.InterpreterCreate(library.model("absent.tflite"), None)
    assert library.InterpreterAllocateTensors(it) == 1
    tensor = library.InterpreterGetInputTensor(it, 0)
    assert (library.TensorType(tensor), library.TensorName(tensor)) == (0, b"")
    assert library.shape(tensor) == () and library.TensorDim(tensor, 0) == -1
    assert not library.TensorByteSize(tensor) and not library.TensorData(tensor)
    assert library.TensorQuantizationParams(tensor).scale == 0
    for copy in library.TensorCopyFromBuffer, library.TensorCopyToBuffer:
        assert copy(tensor, bytes(4), 4) == 1


def test_a_bounded_input_gives_its_output_s_shape_before_the_run(library):
    it = library.interpreter("halves.tflite")
    for length in (50, 1, 2, 17):
        assert not library.resize(it, 0, [length]) and not library.InterpreterAllocateTensors(it)
        x = np.arange(length, dtype=np.float32)
        assert library.shape(library.InterpreterGetOutputTensor(it, 0)) == x[::2].shape
        np.testing.assert_equal(library.run(it, [x]), [x[::2]])
    assert library.resize(it, 0, [51]) == library.resize(it, 0, [0]) == 1


def test_an_output_s_size_may_depend_on_the_data(library):
    it = library.interpreter("positives.tflite")
    for x in np.float32([[1, 0, 2, 0, 0, 0, 0, 3], [0] * 8, [1] * 8]):
        np.testing.assert_array_equal(library.run(it, [x])[0], np.argwhere(x), strict=True)


def test_an_output_may_be_repeated_or_an_input_or_a_constant(library):
    got = library.run(library.interpreter("lookup.tflite"), [np.int32([2])])
    np.testing.assert_equal(got, [[7], [2], [7], [8, 9]])


def test_misuse_is_reported_and_names_stay_text(library):
    it = library.interpreter("lookup.tflite")
    index = library.InterpreterGetInputTensor(it, 0)
    assert library.TensorName(index) == HOSTILE.encode()
    assert library.InterpreterInvoke(it) == 1 and "Allocate" in library.errors.pop()
    assert library.TensorCopyFromBuffer(index, bytes(8), 8) == 1
    message = library.errors.pop()
    assert r"%s%n \x1b[2J" in message and message.isprintable() and "has 4 bytes" in message
    assert not library.InterpreterGetInputTensor(it, 1) and library.resize(it, 1, [1]) == 1
    assert not library.InterpreterGetTensor(it, 99) and "Tensor 99" in library.errors.pop()

    library.InterpreterAllocateTensors(it)
    library.write(index, np.int32([3]))
    assert library.InterpreterInvoke(it) == 1 and "GATHER" in library.errors.pop()
    assert library.run(it, [np.int32([0])])[0] == 5


def test_another_thread_can_cancel_a_loop(library):
    it = library.interpreter("doubling.tflite")
    assert library.run(it, [np.float32([1]), np.int32(3)]) == [8]
    library.write(library.InterpreterGetInputTensor(it, 1), np.int32(2**31 - 1))
    with ThreadPoolExecutor() as pool:
        run = pool.submit(library.InterpreterInvoke, it)
        while not run.done():
            assert not library.InterpreterCancel(it)
            time.sleep(0.001)
    assert run.result() == 8
    assert library.run(it, [np.float32([1]), np.int32(4)]) == [16]


def test_interpreters_run_at_once_with_threads_of_their_own(library, rng):
    def check(threads):
        it = library.interpreter("convolution.tflite", threads)
        for _ in range(10):
            assert_close(library.run(it, inputs[threads]), want[threads])
        library.InterpreterDelete(it)

    inputs = {threads: random_inputs("convolution.tflite", rng) for threads in (-1, 1, 2, 1000)}
    want = {threads: litert("convolution.tflite", x) for threads, x in inputs.items()}
    with ThreadPoolExecutor(len(inputs)) as pool:
        list(pool.map(check, inputs))


@pytest.mark.skipif(core_count() < 2, reason="it needs two cores")
def test_either_option_starts_threads_and_deleting_ends_them(library):
    options = library.XNNPackDelegateOptionsDefault()
    options.threads = 2
    delegate = library.XNNPackDelegateCreate(ctypes.byref(options))
    for arguments, count in ((1, None), 0), ((2, None), 1), ((1, delegate), 1):
        before = set(os.listdir("/proc/self/task"))
        it = library.interpreter("convolution.tflite", *arguments)
        started = set(os.listdir("/proc/self/task")) - before
        assert len(started) == count
        library.InterpreterDelete(it)
        while started & set(os.listdir("/proc/self/task")):  # it may be listed just after its end
            time.sleep(0.001)
    library.XNNPackDelegateDelete(delegate)


def test_a_forked_child_can_run_and_delete_an_interpreter_with_threads(folder):
    program = """
import os, signal, numpy as np, c_api
library, x = c_api.Library("libtensorflowlite_c.so"), np.ones((1, 48, 48, 64), "f4")
want = library.run(it := library.interpreter("convolution.tflite", threads=2), [x])
if not os.fork():
    signal.alarm(60)
    own = library.interpreter("convolution.tflite", threads=2)  # which reuses the thread's handle
    np.testing.assert_equal(library.run(it, [x]), want)
    library.InterpreterDelete(it)
    np.testing.assert_equal(library.run(own, [x]), want)
    os._exit(0)
assert os.wait()[1] == 0
"""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run([sys.executable, "-c", program], cwd=folder, env=environment, check=True)


def test_it_has_what_the_go_and_dart_bindings_link_with(library):
    """Those that no other test calls."""
    for name in ("AddBuiltinOp", "AddCustomOp", "SetUseNNAPI"):
        assert getattr(library, f"InterpreterOptions{name}")
    assert re.fullmatch(rb"2\.\d+\.\d+\+lowlite\..+", library.Version())
    assert library.SchemaVersion() == 3


def test_every_feature_that_code_can_need_is_one_that_the_library_asks_about():
    text = (files("lowlite.export.library") / "c" / "system.h").read_text()
    for name in [*by_name(X86_CPUS), "cortex-a53", "cortex-a76", "cortex-a710"]:
        assert all(f'"{feature}"' in text for feature in needed_features(device_target(name)))


def test_only_code_that_the_cpu_can_run_is_entered(folder, tmp_path, monkeypatch, rng):
    toolchain("x86-64")
    qemu, model = require("qemu-x86_64"), folder / "digits.tflite"
    monkeypatch.chdir(tmp_path)
    export(model, "--exact", "--cpu=nehalem", "--cpu=cascadelake", "--cpu=haswell")
    Path("in").write_bytes((inputs := random_inputs(model, rng))[0].tobytes())

    def run(cpu):
        command = [qemu, "-cpu", cpu, "-E", "LD_LIBRARY_PATH=."]
        command += [folder / "invoke", model, "in", cpu]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    for cpu in ("Haswell", "SandyBridge", "Haswell,-fma", "Haswell,-xsave"):
        assert run(cpu).returncode == 0
        assert Path(cpu).read_bytes() == litert(model, inputs)[0].tobytes()
    done = run("core2duo")
    assert done.returncode == 1 and "needs sse4.2, which this CPU lacks" in done.stderr


def test_weights_are_stored_once_for_all_shapes(tmp_path, rng):
    b, weights = lowlite.Builder(), rng.normal(size=(512, 1024)).astype(np.float32)
    x = b.input((1, 1024), name="x")
    b.build(b.op("FULLY_CONNECTED", [x, weights, None], b.tensor((1, 512)))).save(tmp_path / "m")
    path = export(tmp_path / "m", tmp_path / "m", "--shape=x=2,1024", output=tmp_path / "lib.so")
    assert weights.nbytes < path.stat().st_size < 1.2 * weights.nbytes


def test_a_c_program_is_clean_under_the_sanitizers(folder, tmp_path, monkeypatch, rng):
    model, compiler = folder / "convolution.tflite", "cc -fsanitize=address,undefined"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CC", compiler)
    export(model)
    linking = ["-L.", "-ltensorflowlite_c", "-Wl,-rpath,.", "-o", "invoke"]
    subprocess.run([*compiler.split(), EXAMPLES / "invoke.c", *linking], check=True)
    (inputs := random_inputs(model, rng))[0].tofile("in")
    done = subprocess.run(["./invoke", model, "in", "out", "2"], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
    [want] = litert(model, inputs)
    assert_close([np.fromfile("out", np.float32).reshape(want.shape)], [want])
