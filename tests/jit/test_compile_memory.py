"""A compile holds neither a large model's file nor its packed weights."""

import io
import os
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support import litert

import lowlite
from lowlite.ir import deferred
from lowlite.jit import source
from lowlite.model import elements
from lowlite.system import pages

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Windows keeps the file in memory")
UNITS, DEPTH = 8192, 1024


@pytest.fixture
def path(cache, monkeypatch):
    """An int4 matrix, of 4 MiB in the file."""
    monkeypatch.setattr(source, "MOST_HELD_BYTES", 2**16)
    monkeypatch.setattr(source, "_READ_AT_ONCE", 2**16)
    monkeypatch.setattr(deferred, "SLAB_BYTES", 2**19)
    rng, b = np.random.default_rng(0), lowlite.Builder()
    scales = rng.uniform(0.01, 0.1, (UNITS, DEPTH // 32)).astype(np.float16)
    values = rng.integers(-8, 8, (UNITS, DEPTH), np.int8)
    weights = b.constant(values, "int4", scale=scales, block_size=32)
    x = b.input((1, DEPTH), shape_signature=(-1, DEPTH))
    b.build(b.op("FULLY_CONNECTED", [x, weights, None], b.tensor((1, UNITS)))).save("model.tflite")
    return Path("model.tflite")


def check(run, path, rng, rows=1):
    x = rng.normal(size=(rows, DEPTH)).astype(np.float32)
    (want,) = litert(path, [x], "default")
    assert abs(run(x) - want).max() < 0.02 * abs(want).max()  # each rounds x to 8 bits its own way


def test_the_heap_never_holds_as_much_as_the_file(path, rng, monkeypatch):
    lowlite.compile(path)  # which imports the compiler
    monkeypatch.setenv("LOWLITE_CACHE", "empty")
    tracemalloc.start()
    try:
        run = lowlite.compile(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size
    check(run, path, rng)


def test_another_shape_does_not_read_the_weights(path, rng, monkeypatch, builds):
    def counted(content, type, count):
        types.append(type)
        return unpack(content, type, count)

    types, unpack = [], elements.unpack
    monkeypatch.setattr(elements, "unpack", counted)
    lowlite.compile(path)
    assert "INT4" in types
    types.clear()
    check(lowlite.compile(path), path, rng, rows=5)
    assert len(builds) > 1
    assert "INT4" not in types


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_copy_of_the_file_has_no_name_and_leaves_memory(path, cache):
    run = lowlite.compile(path)
    content = np.frombuffer(run._session.source.content, np.uint8)
    mapping = Path("/proc/self/smaps").read_text().partition(f"\n{content.ctypes.data:x}-")[2]
    assert str(cache) in (heading := mapping.partition("\n")[0])
    assert heading.endswith("(deleted)")
    assert 1024 * int(mapping.partition("Rss:")[2].split()[0]) < content.size / 4


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_llvm_leaves_memory_and_still_compiles_afterwards(path, rng):
    def resident():
        mappings = Path("/proc/self/smaps").read_text().split("libllvmlite")[1:]
        return sum(int(x.partition("Rss:")[2].split()[0]) for x in mappings)

    run = lowlite.compile(path)
    before = resident()
    run._session.source.release()
    assert resident() < before / 4
    check(run, path, rng, rows=3)


@pytest.mark.parametrize("changed", ["Anonymous", "Swap"])
def test_pages_that_the_loader_has_written_are_never_evicted(changed, monkeypatch):
    """Eviction would undo their relocations, also while they are swapped out."""

    def mapping(heading, **sizes):
        sizes = {"Size": 8, "Rss": 4, "Anonymous": 0, "Swap": 0, "SwapPss": 0} | sizes
        lines = [f"{name}: {size:8} kB" for name, size in sizes.items()]
        return "\n".join([heading, *lines, "VmFlags: rd mr mw me\n"])

    evicted, smaps = [], mapping("1000-3000 r-xp 0 fe:00 1 /lib/libmine.so")
    smaps += mapping("3000-5000 r--p 0 fe:00 1 /lib/libmine.so", **{changed: 4})
    smaps += mapping("5000-7000 rw-p 0 fe:00 1 /lib/libmine.so")
    smaps += mapping("7000-9000 r-xp 0 fe:00 2 /lib/libother.so")
    monkeypatch.setattr(pages, "open", lambda *_: io.BytesIO(smaps.encode()), raising=False)
    monkeypatch.setattr(pages, "evict_pages", lambda *span: evicted.append(span))
    pages.page_out_library("libmine")
    assert evicted == [(0x1000, 0x2000)]


@pytest.mark.parametrize("trouble", ["no folder", "full disk"])
def test_without_a_usable_cache_all_stays_in_memory(path, rng, monkeypatch, trouble):
    import resource

    if trouble == "no folder":
        monkeypatch.setenv("LOWLITE_CACHE", str(path))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]) if "disk" in trouble else limits)
    try:
        run = lowlite.compile(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    check(run, path, rng)
    check(run, path, rng, rows=2)


def test_a_model_in_bytes_leaves_nothing_on_the_disk(path, cache, rng, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", None)
    check(lowlite.compile(path.read_bytes(), threads=1), path, rng)
    assert not cache.exists()
