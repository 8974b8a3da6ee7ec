import errno
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import programs
import pytest
from support import assert_close, litert

import lowlite
from lowlite import files
from lowlite.jit import cache as disk
from lowlite.jit import loader
from lowlite.jit.cache import DiskCache

X = np.float32([[0.5, -1, 0.25, 2]])


def run_dense(x=X, **options):
    (model := programs.dense()).save("dense.tflite")
    assert_close([lowlite.compile("dense.tflite", **options)(x)], litert(model, [x]))


def test_a_second_load_neither_lowers_nor_compiles(builds, traces):
    run_dense(), run_dense()
    assert len(builds) == len(traces) == 1


def test_a_warm_start_imports_no_compiler(cache, tmp_path):
    programs.accumulator().save(path := tmp_path / "model.tflite")
    lowlite.Interpreter(path, num_threads=2).allocate_tensors()
    script = (
        "import sys, lowlite; it = lowlite.Interpreter(sys.argv[1], num_threads=2);"
        "it.allocate_tensors(); it.get_input_details(); it.invoke();"
        " print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()
    assert "lowlite.runtime.image" in modules
    compiling = {f"lowlite.{name}" for name in ("model", "ir", "lowering", "compiler", "codegen")}
    assert not {"llvmlite", "ml_dtypes", *compiling} & set(modules)


def test_shapes_options_and_versions_have_entries_of_their_own(traces, monkeypatch):
    run_dense(), run_dense(np.tile(X, (2, 1))), run_dense(exact=True)
    monkeypatch.setattr(loader, "host_stamp", lambda: "edited")
    run_dense()
    assert len(traces) == 4


def test_other_weights_are_another_model(cache):
    run_dense()
    model = programs.dense()
    weights = model.graphs[0].operators[0].inputs[1]
    weights.data = -weights.data
    model.save("dense.tflite")
    assert_close([lowlite.compile("dense.tflite")(X)], litert(model, [X]))


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:7],
        lambda content: content[:-1],
        lambda content: content[:-1] + bytes([content[-1] ^ 1]),
        lambda content: content[:4] + b"\xff" * 8 + content[12:],
    ],
)
def test_damaged_entries_are_replaced(cache, builds, damage):
    run_dense()
    for path in cache.iterdir():
        content = damage(path.read_bytes())
        path.unlink()  # the old file is still mapped
        path.touch(0o600), path.write_bytes(content)
    run_dense(), run_dense()
    assert len(builds) == 2


def test_entries_are_private(cache):
    run_dense()
    assert {path.stat().st_mode & 0o077 for path in [cache, *cache.iterdir()]} == {0}


@pytest.mark.parametrize("exposed", [lambda cache: [cache], lambda cache: cache.iterdir()])
def test_what_others_can_write_is_not_loaded(cache, builds, exposed):
    run_dense()
    for path in exposed(cache):
        path.chmod(0o770)
    run_dense()
    assert len(builds) == 2


def test_a_cache_that_cannot_be_made_is_no_error(cache):
    cache.parent.write_text("a file, where the folder should be")
    run_dense()


def test_a_full_disk_is_no_error(cache, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(files, "write_atomically", full)
    run_dense()


class Record(NamedTuple):
    name: str
    parts: tuple


def test_round_trip(cache):
    arrays = [np.float32([[1, 2], [3, 4]]).T, np.array(True), np.zeros((0, 3), np.int8)]
    arrays.append(np.array([1.5], ml_dtypes.bfloat16))
    DiskCache([]).write("key", Record("x", (b"\0\1", None, {3: (1, 2)}, *arrays)))
    record = DiskCache([Record]).read("key")
    assert (record.name, *record.parts[:3]) == ("x", b"\0\1", None, {3: (1, 2)})
    for got, want in zip(record.parts[3:], arrays, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
        assert not got.size or got.ctypes.data % 64 == 0


def test_an_entry_under_another_name_is_a_miss(cache):
    DiskCache([]).write("one", 1)
    (cache / "one").rename(cache / "two")
    assert DiskCache([]).read("two") is None


def test_the_entries_used_longest_ago_go_first(cache, monkeypatch):
    monkeypatch.setattr(disk, "MAX_BYTES", 450_000)
    store = DiskCache([])
    for age, key in enumerate("abcd"):
        store.write(key, bytes(100_000))
        os.utime(cache / key, (age, age))
    store.read("a")
    store.write("e", bytes(100_000))
    assert sorted(path.name for path in cache.iterdir()) == ["a", "c", "d", "e"]


def test_code_for_another_cpu_is_not_loaded(builds, monkeypatch):
    run_dense()
    monkeypatch.setattr(disk, "cpu_identity", lambda: "another")
    run_dense()
    assert len(builds) == 2


def test_another_users_entries_are_not_loaded(builds, monkeypatch):
    run_dense()
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    run_dense()
    assert len(builds) == 2


def test_a_read_only_cache_serves_what_it_has(builds, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    run_dense()
    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(files, "write_atomically", refuse)
    run_dense(), run_dense(np.tile(X, (2, 1)))
    assert len(builds) == 2


def test_a_write_that_stops_halfway_leaves_nothing(cache):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, before[1]))
    try:
        DiskCache([]).write("key", bytes(100_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not list(cache.iterdir())


def test_any_one_entry_may_go_missing(cache):
    run_dense()
    for path in list(cache.iterdir()):
        path.unlink()
        run_dense()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the writers are forks")
def test_eight_writers_at_once(cache, builds):
    model, context = programs.dense(), multiprocessing.get_context("fork")
    model.save("dense.tflite")
    want, together = litert(model, [X]), context.Barrier(8)

    def write():
        together.wait()
        for _ in range(3):
            assert_close([lowlite.compile("dense.tflite")(X)], want)

    writers = [context.Process(target=write) for _ in range(8)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert [writer.exitcode for writer in writers] == [0] * 8
    run_dense()
    assert not builds
    assert not list(cache.glob(".*"))


@pytest.mark.parametrize("given", [bytes, bytearray, memoryview, lowlite.load])
def test_a_model_from_memory_leaves_nothing_on_disk(given, cache, builds):
    content = programs.dense().to_bytes()
    run = lowlite.compile(given(content))
    assert_close([run(X), pickle.loads(pickle.dumps(run))(X)], litert(content, [X]) * 2)
    assert not cache.parent.exists()
    assert len(builds) == 1


def test_the_stamp_follows_the_source_and_not_its_times(tmp_path, monkeypatch):
    def stamp_of_a_copy(name, added=""):
        copy = tmp_path / name
        package = Path(lowlite.__file__).parent
        shutil.copytree(
            package, copy, ignore=shutil.ignore_patterns("*.pyc"), copy_function=shutil.copyfile
        )
        with open(copy / "limits.py", "a") as file:
            file.write(added)
        monkeypatch.setattr(disk, "__file__", str(copy / "jit" / "cache.py"))
        return disk.source_stamp.__wrapped__()

    assert stamp_of_a_copy("one") == stamp_of_a_copy("two") != stamp_of_a_copy("three", "\n")


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="it counts the open files there")
def test_entries_keep_no_file_open(cache):
    DiskCache([]).write("key", np.arange(100_000))
    before = len(os.listdir("/dev/fd"))
    entries = [DiskCache([]).read("key") for _ in range(20)]
    assert len(os.listdir("/dev/fd")) <= before
    assert {entry[-1] for entry in entries} == {99_999}
