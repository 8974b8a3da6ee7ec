"""What happens to a loaded model's file changes no result, now or in a later process."""

import os
import pickle
from pathlib import Path

import numpy as np
import programs
import pytest

import lowlite
from lowlite.jit import source

WIDTH = 256


def summing(weight):
    b = lowlite.Builder()
    x = b.input((1, WIDTH), shape_signature=(-1, WIDTH))
    weights = np.full((WIDTH, WIDTH), weight, np.float32)
    return b.build(b.op("FULLY_CONNECTED", [x, weights, None], b.tensor(x.shape))).to_bytes()


def weight_in(run, batch):
    return run(np.ones((batch, WIDTH), np.float32))[0, 0] / WIDTH


@pytest.fixture
def path(cache, monkeypatch):
    monkeypatch.setattr(source, "MOST_HELD_BYTES", 2**16)
    (path := Path("model.tflite")).write_bytes(summing(1))
    return path


@pytest.mark.skipif(os.name != "posix", reason="Windows keeps the whole copy")
@pytest.mark.parametrize("replacement", [summing(5), b""], ids=["retrained", "emptied"])
def test_overwriting_the_file(path, replacement):
    cold, warm = lowlite.compile(path), lowlite.compile(path)
    path.write_bytes(replacement)
    assert weight_in(cold, 2) == weight_in(warm, 1) == weight_in(warm, 2) == 1
    for needs_weights in (lambda: weight_in(warm, 3), lambda: pickle.dumps(warm)):
        with pytest.raises(lowlite.Error, match=r"model\.tflite has been overwritten"):
            needs_weights()
    path.write_bytes(summing(1))
    assert [weight_in(lowlite.compile(path), batch) for batch in (2, 3)] == [1, 1]
    assert weight_in(warm, 4) == 1


def test_renaming_over_the_file(path):
    lowlite.compile(path)
    warm = lowlite.compile(path)
    lowlite.load(summing(5)).save(path)
    assert (weight_in(warm, 2), weight_in(lowlite.compile(path), 2)) == (1, 5)


def test_changing_the_buffer_that_held_the_model(cache):
    content = bytearray(summing(1))
    run = lowlite.compile(memoryview(content).toreadonly())
    content[:] = summing(5)
    assert weight_in(run, 2) == weight_in(lowlite.compile(summing(1)), 2) == 1


def test_a_system_that_locks_open_files_needs_the_file_no_more(path, monkeypatch):
    monkeypatch.setattr(source, "IS_POSIX", False)
    lowlite.compile(path)
    warm = lowlite.compile(path)
    path.write_bytes(b"")
    assert weight_in(warm, 2) == 1


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="this system does not list open files")
def test_a_small_model_keeps_no_file_open(path):
    programs.dense().save(path)
    held = [lowlite.compile(path)]
    before = len(os.listdir("/dev/fd"))
    held += [load(path) for load in (lowlite.compile, lowlite.Interpreter, lowlite.load) * 5]
    assert len(os.listdir("/dev/fd")) <= before
