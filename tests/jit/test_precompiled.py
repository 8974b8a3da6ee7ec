"""A file from `lowlite compile` gives LiteRT's results with no compiler, or says why it cannot."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import open_models
import programs
import pytest
from commands import command, digits, project  # noqa: F401
from support import assert_close, invoke, litert, litert_interpreter, random_inputs

import lowlite
from lowlite import Interpreter
from lowlite.compiler.select import winograd
from lowlite.jit import loader, misfits, precompiled
from lowlite.jit.compiled_file import read_index
from lowlite.system.features import X86_64, cpu_features

FILE = "app.lowlite"
X = np.float32([[0.5, -1, 0.25, 2]])
on_x86 = pytest.mark.skipif(X86_64 not in cpu_features(), reason="it names x86 CPUs")


@pytest.fixture
def build(command, cache, monkeypatch):  # noqa: F811
    """Compiles a model as model.tflite, and gives the report."""
    monkeypatch.setattr(misfits, "_REPORTED", set())

    def build(model, *flags):
        lowlite.load(model).save("model.tflite")
        return command("compile", "model.tflite", "-o", FILE, "--json", *flags).json

    return build


@pytest.fixture
def remove_llvmlite(monkeypatch):
    return lambda: monkeypatch.setitem(sys.modules, "llvmlite", None)


def noise(rng, *shape):
    return np.float32(rng.normal(size=shape))


def assert_runs(it, *inputs):
    assert_close(invoke(it, inputs), litert("model.tflite", inputs))


def test_a_new_process_needs_neither_llvmlite_nor_a_cache(build, cache, digits, rng):  # noqa: F811
    build(digits, "--exact")
    np.save("x.npy", (inputs := random_inputs(digits, rng))[0])
    os.chmod(FILE, 0o444)
    script = (
        "import sys, numpy, lowlite; run = lowlite.compile('model.tflite', threads=2, exact=True);"
        "numpy.save('y.npy', run(numpy.load('x.npy'))); print(*sys.modules)"
    )
    settings = os.environ | {"LOWLITE_COMPILED": FILE}
    modules = subprocess.check_output([sys.executable, "-c", script], env=settings, text=True)
    assert_close([np.load("y.npy")], litert(digits, inputs))
    slow = {"llvmlite", "lowlite.model", "lowlite.ir", "platformdirs", "cachetools", "logging"}
    assert not slow & set(modules.split())
    assert not cache.parent.exists()


@pytest.mark.parametrize("threads", [1, 3])
def test_any_number_of_threads(build, remove_llvmlite, monkeypatch, threads, rng):
    model = open_models.audio()
    build(model, "--shape", f"{model.graphs[0].inputs[0].name}=1,9000,1")
    monkeypatch.setattr(loader, "usable_threads", lambda wanted: wanted)
    remove_llvmlite()
    it = Interpreter(
        model_content=Path("model.tflite").read_bytes(), num_threads=threads, compiled=FILE
    )
    assert_runs(it, noise(rng, 1, 9000, 1))
    assert it._main._first.instance.code.artifact.uses_team == (threads > 1)


@pytest.mark.parametrize("order", [("add", "scale", "add"), ("scale", "add", "scale")])
def test_signatures_share_their_variables_in_any_order(build, remove_llvmlite, order):
    build(programs.accumulator(), "--shape", "x=2,3")
    remove_llvmlite()
    ours, theirs = Interpreter("model.tflite", compiled=FILE), litert_interpreter("model.tflite")
    inputs = {"add": {"x": np.ones((2, 3), "f4")}, "scale": {"factor": np.float32([3])}}
    for key in order:
        got, want = (it.get_signature_runner(key)(**inputs[key]) for it in (ours, theirs))
        assert_close([got["total"]], [want["total"]])


def test_variable_tensors_carry_over_and_reset(build, remove_llvmlite):
    build(programs.recurrent())
    remove_llvmlite()
    ours, theirs = Interpreter("model.tflite", compiled=FILE), litert_interpreter("model.tflite")
    for _ in range(2):
        for _ in range(2):
            assert_close(invoke(ours, [X]), invoke(theirs, [X]))
        ours.reset_all_variables(), theirs.reset_all_variables()


def test_sizes_that_vary(build, remove_llvmlite, rng):
    [described] = build(programs.dense(), "--max-shape", "features=40,4")["models"]
    assert [x["shapes"] for x in described["programs"]] == [[[1, 4]], [[-1, 4]]]
    remove_llvmlite()
    it = Interpreter("model.tflite", compiled=FILE)
    for rows in (7, 1, 40, 2, 33):
        assert_runs(it, noise(rng, rows, 4))
    with pytest.raises(lowlite.Error, match="--shape x=5000,4"):
        invoke(it, [noise(rng, 5000, 4)])
    assert_runs(it, noise(rng, 3, 4))


def test_threads_share_a_kernel_whose_only_loop_is_open(build, monkeypatch, rng):
    monkeypatch.setattr(winograd, "choose_patch", lambda *_: 2)
    monkeypatch.setattr(winograd, "is_worth_fusing", lambda *_: True)
    monkeypatch.setattr(loader, "usable_threads", lambda wanted: wanted)
    b, weights = lowlite.Builder(), noise(rng, 16, 3, 3, 16) / 12
    x = b.input((1, 24, 24, 16), name="x")
    y = b.op("CONV_2D", [x, weights, noise(rng, 16)], b.tensor((1, 24, 24, 16)))
    build(b.build(y), "--max-shape", "x=1,40,24,16")
    it = Interpreter("model.tflite", compiled=FILE, num_threads=2)
    assert_runs(it, noise(rng, 1, 33, 24, 16))


def test_sizes_that_depend_on_data(build, remove_llvmlite, rng):
    build(programs.positives(then_double=True))
    remove_llvmlite()
    it = Interpreter("model.tflite", compiled=FILE)
    for _ in range(3):
        assert_runs(it, noise(rng, 8))


def test_a_size_with_no_bound_needs_one(build, command, remove_llvmlite):  # noqa: F811
    b = lowlite.Builder()
    numbers = b.tensor((1,), "int32", shape_signature=(-1,))
    b.build(b.op("RANGE", [0, b.input((), "int32"), 1], numbers)).save("range.tflite")
    assert command("compile", "range.tflite", "-o", FILE).refuses("range.tflite", "--max-size")
    build("range.tflite", "--max-size", "100")
    remove_llvmlite()
    run = lowlite.compile("model.tflite", compiled=FILE)
    for count in (5, 100, 0):
        assert run(np.int32(count)).tolist() == [*range(count)]
    with pytest.raises(lowlite.Error, match="a larger --max-size"):
        run(np.int32(10_000))


def test_a_run_that_fails_gives_its_own_error(build, remove_llvmlite):
    b = lowlite.Builder()
    indices = b.input((1,), "int32", name="i", shape_signature=(-1,))
    build(b.build(b.op("GATHER", [X[0], indices], b.tensor((1,)))), "--max-shape", "i=9")
    remove_llvmlite()
    run = lowlite.compile("model.tflite", compiled=FILE)
    for wrong in ([7], [1, 7]):
        with pytest.raises(RuntimeError, match=r"node 0 \(GATHER\)"):
            run(np.int32(wrong))
    assert run(np.int32([3, 1])).tolist() == [2, -1]


def test_inner_tensors(build, remove_llvmlite):
    build(programs.dense(), "--keep-tensors")
    remove_llvmlite()
    it = Interpreter("model.tflite", experimental_preserve_all_tensors=True, compiled=FILE)
    [y] = invoke(it, [X])
    [sums] = (x["index"] for x in it.get_tensor_details() if x["name"] == "sums")
    assert_close([np.tanh(it.get_tensor(sums))], [y])


def _another_model(monkeypatch):
    model = programs.dense()
    weights = model.graphs[0].operators[0].inputs[1]
    weights.data = -weights.data
    model.save("model.tflite")


MISFITS = {
    "no code for model.tflite.*with that model": (_another_model, {}, X),
    "inputs of .*--shape x=3,4": (None, {}, np.tile(X, (3, 1))),
    "exact mode.*--exact": (None, {"exact": True}, X),
    "inner tensors.*--keep-tensors": (None, {"experimental_preserve_all_tensors": True}, X),
    "this CPU cannot run": (lambda x: x.setattr(precompiled, "cpu_features", frozenset), {}, X),
    "and this is 99": (lambda x: x.setattr(precompiled, "__version__", "99"), {}, X),
    "another revision": (lambda x: x.setattr(precompiled, "source_stamp", lambda *_: ""), {}, X),
}


@pytest.mark.parametrize("message", MISFITS)
def test_a_misfit_is_told_once_and_compiled_or_else_refused(
    build, remove_llvmlite, monkeypatch, caplog, message
):
    change, options, x = MISFITS[message]
    build(programs.dense())
    if change:
        change(monkeypatch)
    for _ in range(2):
        assert_runs(Interpreter("model.tflite", compiled=FILE, **options), x)
    assert len(caplog.messages) == 1
    remove_llvmlite()
    with pytest.raises(lowlite.Error, match=f"{FILE} .*{message}"):
        invoke(Interpreter("model.tflite", compiled=FILE, **options), [x])


@pytest.mark.parametrize("lacked", ["shape", "cpu", "version"])
def test_an_exact_file_is_exact_for_what_it_lacks_too(build, digits, rng, monkeypatch, lacked):  # noqa: F811
    build(digits, "--exact")
    if lacked == "cpu":
        monkeypatch.setattr(precompiled, "cpu_features", frozenset)
    if lacked == "version":
        monkeypatch.setattr(precompiled, "__version__", "99")
    run = lowlite.compile("model.tflite", compiled=FILE)
    images = rng.integers(-128, 128, (300, 8, 8, 1), np.int8)
    assert_close([run(images)], litert(digits, [images]))


def test_a_pickle_uses_the_file_while_it_is_there(build, monkeypatch, tmp_path_factory):
    build(programs.dense())
    want, file = litert("model.tflite", [X]), Path(FILE).absolute()
    pickled = pickle.dumps(lowlite.compile("model.tflite", compiled=FILE))
    with monkeypatch.context() as worker:
        worker.chdir(tmp_path_factory.mktemp("elsewhere"))
        worker.setitem(sys.modules, "llvmlite", None)
        assert_close([pickle.loads(pickled)(X)], want)
    file.unlink()
    assert_close([pickle.loads(pickled)(X)], want)


def test_a_damaged_model_is_not_taken_for_another_one(build, remove_llvmlite):
    build(programs.dense())
    remove_llvmlite()
    with pytest.raises(lowlite.Error, match="not a TensorFlow Lite model"):
        Interpreter(model_content=b"<html>Not found</html>", compiled=FILE)


def test_without_llvmlite_or_a_file(cache, remove_llvmlite):
    remove_llvmlite()
    with pytest.raises(lowlite.Error, match=r"needs llvmlite.*LOWLITE_COMPILED"):
        lowlite.compile(programs.dense())


def test_any_damage_is_found_before_code_is_mapped(build, monkeypatch):
    build(programs.dense(), "--cpu", "x86-64", "--cpu", "cortex-a53")
    monkeypatch.setattr("lowlite.runtime.image.map_code", None)
    content = Path(FILE).read_bytes()
    places = [*range(20), *range(20, len(content), 211), len(content) - 1]
    altered = [content[:i] + bytes([content[i] ^ 4]) + content[i + 1 :] for i in places]
    for damaged in (*altered, *(content[:i] for i in places), content + b"\0"):
        Path(FILE).write_bytes(damaged)
        with pytest.raises(lowlite.Error, match=f"{FILE} is (truncated or|not a compiled file)"):
            lowlite.compile("model.tflite", compiled=FILE)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("model.tflite", "not a compiled"),
        ("gone", "Cannot read"),
        (".", "Cannot read"),
        (b"", "path"),
    ],
)
def test_what_is_not_a_compiled_file(cache, name, cause):
    programs.dense().save("model.tflite")
    with pytest.raises(lowlite.Error, match=cause):
        lowlite.compile("model.tflite", compiled=name)


def test_the_file_may_be_overwritten_while_it_is_in_use(build, remove_llvmlite):
    build(programs.dense(), "--shape", "x=2,4")
    remove_llvmlite()
    it = Interpreter("model.tflite", compiled=FILE)
    Path(FILE).write_bytes(b"")
    assert_runs(it, np.tile(X, (2, 1)))


AVX2 = {"x86-64", "sse4.2", "avx2", "fma", "f16c"}
AVX512 = AVX2 | {f"avx512{x}" for x in ("f", "cd", "bw", "dq", "vl")}


def test_the_best_code_that_the_cpu_supports_is_chosen(build, monkeypatch):
    machines = {  # the features of each, and its kinds of core
        "x86-64": ({"x86-64"}, ""),
        "nehalem": (AVX2 - {"fma"}, ""),
        "znver2": (AVX512 - {"avx512bw"}, ""),
        "alderlake": (AVX2 | {"avxvnni"}, ""),
        "cascadelake": (AVX512 | {"avx512vnni", "avxvnni"}, ""),
        "cortex-a53": ({"aarch64", "i8mm"}, "0xd03 0xd03"),
        "cortex-a72": ({"aarch64"}, "0xd03 0xd08"),
        "apple-m1": ({"aarch64", "dotprod"}, "0xd05"),
    }
    build(programs.dense(), *(f"--cpu={name}" for name in machines))
    with open(FILE, "rb") as file:
        index = read_index(file)
    [model] = index["models"].values()
    model["code"] = [cpu["name"] for cpu in index["cpus"]]
    monkeypatch.delenv("LOWLITE_CPU", raising=False)
    monkeypatch.setattr("lowlite.system.cpu.CPU_INFORMATION", "cpuinfo")
    for name, (features, parts) in machines.items():
        monkeypatch.setattr(precompiled, "cpu_features", lambda x=features: frozenset(x))
        Path("cpuinfo").write_text("".join(f"CPU part\t: {x}\n\n" for x in parts.split()))
        assert precompiled._sections_for(index, loader.Source("model.tflite"), False)[1] == name


@on_x86
def test_the_features_are_those_that_llvm_finds():
    from llvmlite.binding import get_host_cpu_features

    asked = (AVX512 | {"avxvnni", "avx512vnni"}) - {X86_64}
    assert cpu_features() - {X86_64} == set(filter(get_host_cpu_features().get, asked))


@on_x86
def test_lowlite_cpu_limits_the_choice(build, monkeypatch, remove_llvmlite):
    build(programs.dense(), "--cpu", "x86-64-v2")
    monkeypatch.setenv("LOWLITE_CPU", "x86-64")
    remove_llvmlite()
    with pytest.raises(lowlite.Error, match=r"--cpu x86-64\."):
        lowlite.compile("model.tflite", compiled=FILE)


def test_every_build_is_the_same_bytes(build, digits):  # noqa: F811
    programs.accumulator().save("state.tflite")
    flags = ["--cpu", "haswell", "--cpu", "cortex-a76", "--max-shape", "x=9,3"]
    build(digits, "state.tflite", *flags)
    os.mkdir("elsewhere")
    names = [shutil.copy(x, f"elsewhere/other {x}") for x in ("state.tflite", "model.tflite")]
    again = [sys.executable, "-m", "lowlite", "compile", *names, *flags, "-o", "again"]
    subprocess.run(again, env=os.environ | {"PYTHONHASHSEED": "7"}, check=True)
    assert Path("again").read_bytes() == Path(FILE).read_bytes()
