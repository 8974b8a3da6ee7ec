"""Threads change the time that a run takes, and nothing else."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lowlite
from lowlite.jit import loader


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    monkeypatch.setattr(loader, "usable_threads", lambda wanted: wanted or 1)


@pytest.fixture(scope="module")
def network():
    """Each kind of kernel that is shared out, with an input and the one-thread result."""
    rng, b = np.random.default_rng(0), lowlite.Builder()

    def weights(*shape):
        return rng.normal(0, 0.1, shape).astype(np.float32)

    x = b.input((1, 37, 41, 24))
    same = {"padding": "SAME", "fused_activation_function": "RELU"}
    y = b.op("CONV_2D", [x, weights(45, 3, 3, 24), weights(45)], b.tensor((1, 37, 41, 45)), **same)
    y = b.op("DEPTHWISE_CONV_2D", [y, weights(1, 3, 3, 45), weights(45)], b.tensor(y.shape), **same)
    scores = b.op("SOFTMAX", [y], b.tensor(y.shape))
    summary = b.op("FULLY_CONNECTED", [y, weights(50, 41 * 45), None], b.tensor((37, 50)))
    model, image = b.build(scores, summary).to_bytes(), weights(*x.shape)
    return model, image, lowlite.compile(model, threads=1)(image)


def is_same(got, want):
    return all(map(np.array_equal, got, want))


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_results_are_identical_at_any_thread_count(network, threads):
    model, image, want = network
    run = lowlite.compile(model, threads=threads)
    for _ in range(10):
        run(-image)
        assert is_same(run(image), want)


def test_several_interpreters_at_once(network):
    model, image, want = network

    def work(_):
        run = lowlite.compile(model, threads=2)
        return all(is_same(run(image), want) for _ in range(10))

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(work, range(3)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_goes_on_running(network):
    model, image, want = network
    run = lowlite.compile(model, threads=2)
    run(image)
    if (child := os.fork()) == 0:
        os._exit(0 if all(is_same(run(image), want) for _ in range(5)) else 1)
    assert os.waitpid(child, 0)[1] == 0


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "lowlite worker"]


def test_dropped_interpreters_hand_their_workers_on(network):
    lowlite.compile(network[0], threads=2)
    before = len(workers())
    for _ in range(5):
        lowlite.compile(network[0], threads=2)
    assert len(workers()) == before > 0


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs Linux's thread states")
def test_idle_workers_sleep(network):
    def state(thread):
        with open(f"/proc/self/task/{thread.native_id}/stat") as file:
            return file.read().rpartition(")")[2].split()[0]

    lowlite.compile(network[0], threads=2)(network[1])
    for _ in range(1000):
        if all(state(thread) == "S" for thread in workers()):
            return
        time.sleep(0.01)
    pytest.fail("a worker is still running")
