import mmap
import tracemalloc
from pathlib import Path

import numpy as np
import programs
import pytest

import lowlite
from lowlite.jit.cache import DiskCache


def growth_of(action):
    """How much more is held after `action`, and at its peak."""
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def where():
    b = lowlite.Builder()
    return b.build(b.op("WHERE", [b.input((4,), "bool")], b.tensor((1, 1), "int64")))


@pytest.mark.parametrize(("model", "runs"), [(programs.accumulator, 10_000), (where, 1000)])
def test_memory_is_flat_over_many_runs(model, runs):
    interpreter = lowlite.Interpreter(model_content=model())
    interpreter.allocate_tensors()
    for _ in range(2500):  # which fills Python's own lists of spare tuples
        interpreter.invoke()
    held, _ = growth_of(lambda: any(interpreter.invoke() for _ in range(runs)))
    assert held < 2**14


def test_weights_go_to_the_cache_without_a_copy(tmp_path, monkeypatch):
    monkeypatch.setenv("LOWLITE_CACHE", str(tmp_path))  # listing a full one takes memory too
    weights, store = np.ones(2**22, np.uint8), DiskCache([])
    _, peak = growth_of(lambda: store.write("weights", weights))
    assert peak < weights.nbytes / 4
    assert np.array_equal(store.read("weights"), weights)


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="it asks Linux what is resident")
def test_a_warm_start_does_not_hold_the_weights_of_the_file(tmp_path):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    b = lowlite.Builder()
    y = b.op("ADD", [b.input((1,)), np.ones(2**23, np.float32)], b.tensor(()))
    b.build(y).save(path := tmp_path / "large.tflite")
    cold, before = lowlite.Interpreter(path), resident()
    warm = lowlite.Interpreter(path)
    assert resident() - before < path.stat().st_size / 4
    assert all(
        (it.get_tensor(it._get_op_details(0)["inputs"][1]) == 1).all() for it in (cold, warm)
    )
