"""What a long-running process relies on: its float mode, forks, and its share of the CPU."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import programs
import pytest

import lowlite
from lowlite.jit import loader
from lowlite.system import cpu

DIGITS = Path(__file__).parents[2] / "examples" / "digits.tflite"
SUBNORMAL = np.float32(1e-40)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("exact", "want"), [(False, 0), (True, SUBNORMAL * 2)])
def test_subnormals_are_flushed_unless_exact(exact, want, threads, monkeypatch):
    monkeypatch.setattr(loader, "usable_threads", lambda wanted: wanted)
    b = lowlite.Builder()
    x = b.input((1024, 1024))
    run = lowlite.compile(b.build(b.op("ADD", [x, x], b.tensor(x.shape))), threads, exact)
    for _ in range(5):
        assert (run(np.full(x.shape, SUBNORMAL)) == want).all()
    assert SUBNORMAL * 2 > 0  # in this thread, as before


REMAINDER = """
import numpy as np, lowlite
for divisor in np.float32(2**-127), np.float32(1e-40):
    b = lowlite.Builder()
    y = b.op("FLOOR_MOD", [b.input((1,)), divisor], b.tensor((1,)))
    print(lowlite.compile(b.build(y))([3]))
"""


def test_a_subnormal_constant_counts_as_zero_too():
    printed = subprocess.check_output([sys.executable, "-c", REMAINDER], text=True, timeout=60)
    assert printed.split() == ["[nan]", "[nan]"]


def test_a_failed_run_restores_the_float_mode():
    b = lowlite.Builder()
    model = b.build(b.op("GATHER", [np.float32([1, 2]), b.input((1,), "int32")], b.tensor((1,))))
    with pytest.raises(lowlite.Error, match="GATHER"):
        lowlite.compile(model)([2])
    assert SUBNORMAL * 2 > 0


FORKING = """
import os, signal, sys, threading, time, lowlite
compiling = threading.Thread(target=lambda: lowlite.compile(sys.argv[1]))
compiling.start()
children = []
while compiling.is_alive() and len(children) < 3:
    time.sleep(0.05)
    if not (child := os.fork()):
        signal.alarm(120)
        lowlite.compile(sys.argv[1], exact=True)
        os._exit(0)
    children.append(child)
print({os.waitpid(child, 0)[1] for child in children})
"""
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")


@needs_fork
def test_a_child_forked_during_a_compile_can_compile(cache):
    assert subprocess.check_output([sys.executable, "-c", FORKING, DIGITS], text=True) == "{0}\n"


FORKING_WITH_LOGGING = """
import os, signal, threading, time
from lowlite.system.forks import delaying_forks
import logging

def work():
    with delaying_forks():
        has_begun.set()
        time.sleep(0.5)
        logging.getLogger("lowlite")

signal.alarm(60)
has_begun = threading.Event()
threading.Thread(target=work).start()
has_begun.wait()
os.fork()
"""


@needs_fork
def test_a_compile_can_log_while_a_fork_waits_for_it():
    subprocess.run([sys.executable, "-c", FORKING_WITH_LOGGING], check=True)


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_call_can_call():
    run = lowlite.compile(programs.dense())
    with run._lock:
        if (child := os.fork()) == 0:
            call = threading.Thread(target=run, args=[np.ones((1, 4), np.float32)], daemon=True)
            call.start(), call.join(60)
            os._exit(call.is_alive())
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        (
            "5:memory:/x\n4:cpu,cpuacct:/pod/x",
            {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
        ("0::/", {}, 16),
    ],
)
def test_cores_are_limited_by_the_quota(groups, files, cores, tmp_path, monkeypatch):
    for name, text in {"own": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cpu, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(cpu, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    assert cpu.core_count() == cores
