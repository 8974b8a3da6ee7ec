"""Shapes, signatures and interpreters share one copy of a model's packed weights."""

import gc
import hashlib
import mmap
import sys
from pathlib import Path

import numpy as np
import pytest
from support import assert_close, litert

import lowlite
from lowlite import ir
from lowlite.ir.recipes import Recipe
from lowlite.jit import library
from lowlite.runtime import instance
from lowlite.runtime.weights import Packer

WIDTH = 512
WEIGHTS = np.random.default_rng(0).normal(0, 0.1, (WIDTH, WIDTH)).astype(np.float32)


def dense(b, rows):
    x = b.input((rows, WIDTH), shape_signature=(-1, WIDTH))
    return x, b.op("FULLY_CONNECTED", [x, WEIGHTS, None], b.tensor(x.shape))


@pytest.fixture
def path(cache):
    """Its two signatures have their own tensors, of equal weights."""
    b = lowlite.Builder()
    (x, y), other = dense(b, 1), b.subgraph()
    many, results = dense(other, 40)
    b.signature("one", {"x": x}, {"y": y})
    other.signature("many", {"x": many}, {"y": results})
    other.finish(results)
    b.build(y).save("model.tflite")
    return Path("model.tflite")


def check(run, path, rng, rows):
    x = rng.normal(size=(rows, WIDTH)).astype(np.float32)
    assert_close([run(x)], litert(path, [x]))


def copies_in(cache):
    return sum(entry.stat().st_size for entry in cache.iterdir()) / WEIGHTS.nbytes


def test_shapes_and_signatures_store_the_weights_once(path, cache, rng):
    for rows in 1, 2, 7, 40:
        check(lowlite.compile(path), path, rng, rows)
    many = lowlite.Interpreter(path).get_signature_runner("many")
    check(lambda x: many(x=x)["y"], path, rng, 33)
    assert 1 < copies_in(cache) < 1.5


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_later_compile_pages_out_large_weights(path, rng, monkeypatch):
    def resident(pack):
        with open("/proc/self/pagemap", "rb") as pages:
            pages.seek(8 * (pack.content.ctypes.data // mmap.PAGESIZE))
            entries = np.frombuffer(pages.read(8 * (pack.content.size // mmap.PAGESIZE)), np.uint64)
        return np.mean(entries >> 63)

    monkeypatch.setattr("lowlite.jit.cache._MOST_RESIDENT", WEIGHTS.nbytes // 2)
    interpreter = lowlite.Interpreter(path)
    one = interpreter.get_signature_runner("one")
    check(lambda x: one(x=x)["y"], path, rng, 1)
    [pack] = interpreter._session.runner(0)._first.instance.code.packs
    assert resident(pack) > 0.9
    interpreter.resize_tensor_input(interpreter.get_input_details()[0]["index"], (40, WIDTH))
    interpreter.allocate_tensors()
    assert resident(pack) < 0.1
    check(lambda x: one(x=x)["y"], path, rng, 1)


def test_interpreters_map_the_weights_once(path):
    first, second = (lowlite.compile(path)._runner._first.instance.code.packs for _ in range(2))
    assert len(first) == 1
    assert first[0] is second[0]


def test_weights_that_left_the_cache_are_packed_again(path, cache, rng):
    check(lowlite.compile(path), path, rng, 1)
    max(cache.iterdir(), key=lambda entry: entry.stat().st_size).unlink()
    gc.collect()
    check(lowlite.compile(path), path, rng, 1)
    assert 1 < copies_in(cache) < 1.5


def test_alternating_shapes_load_nothing_again_however_large(path, rng, monkeypatch):
    monkeypatch.setattr(library, "MAX_INSTANCE_BYTES", 1000)
    run = lowlite.compile(path)
    check(run, path, rng, 1), check(run, path, rng, 2)
    monkeypatch.setattr(instance, "Image", None)
    for rows in 1, 2, 1, 2:
        check(run, path, rng, rows)


def test_another_version_of_lowlite_leaves_these_weights_alone(path, rng, monkeypatch):
    """Its recipes have the same digests, but may mean something else."""
    check(lowlite.compile(path), path, rng, 1)
    gc.collect()
    with monkeypatch.context() as other:
        other.setattr("lowlite.jit.cache.source_stamp", lambda: "another version")
        other.setattr(Recipe, "computed", lambda self: np.zeros(self.shape, self.dtype))
        assert not lowlite.compile(path)(np.ones((1, WIDTH), np.float32)).any()
    gc.collect()
    check(lowlite.compile(path), path, rng, 1)


def test_an_array_that_spells_out_a_recipe_has_a_place_of_its_own():
    recipe, packer = Recipe(-ir.constant(WEIGHTS)), Packer()
    heading = repr(("Recipe", recipe.dtype, recipe.shape)).encode()
    spelled = b"".join([heading, *recipe.identity()])
    assert hashlib.sha256(spelled).hexdigest().startswith(recipe.digest)
    assert packer.place(np.frombuffer(spelled, np.uint8)) != packer.place(recipe)
