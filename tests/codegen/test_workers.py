"""Worker processes share the jobs, and nothing that happens to one changes a result."""

import os
import subprocess
import sys
import textwrap
import threading
from contextlib import closing

import pytest

import lowlite
from lowlite.codegen import workers
from lowlite.codegen.workers import Jobs, start_workers

JOBS = '''
import os, time, lowlite
from pathlib import Path

def shared(item):
    """In the caller, this waits until a worker has begun a job."""
    caller, flag, action, _ = item
    if os.getpid() != caller:
        Path(flag).touch()
        exec(action)
    deadline = time.monotonic() + 60
    while not Path(flag).exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    return os.getpid(), lowlite.__file__
'''


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    (tmp_path / "some_jobs.py").write_text(JOBS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(workers, "core_count", lambda: 2)
    workers.stop_workers()
    yield __import__("some_jobs")
    workers.stop_workers()


def in_parallel(function, items):
    with closing(Jobs(function)) as jobs:
        return dict(jobs.results(items))


def run_shared(jobs, tmp_path, action=""):
    start_workers(["some_jobs"])
    items = [(os.getpid(), tmp_path / "flag", action, number) for number in range(6)]
    results = in_parallel(jobs.shared, items)
    assert (tmp_path / "flag").exists()
    assert sorted(results) == items
    return set(results.values())


def test_a_worker_runs_this_copy_and_then_ends(jobs, tmp_path, monkeypatch):
    (tmp_path / "lowlite.py").write_text("raise SystemExit")
    monkeypatch.setattr(workers, "NEXT_JOB_SECONDS", 0.2)
    start_workers([])
    (worker,) = workers._workers
    assert (worker.process.pid, lowlite.__file__) in run_shared(jobs, tmp_path, "print(1)")
    worker.thread.join(60)
    assert worker.process.returncode is not None
    assert not workers._workers


@pytest.mark.parametrize("action", ["os._exit(3)", "1 / 0"])
def test_the_caller_does_what_a_worker_could_not(action, jobs, tmp_path):
    assert run_shared(jobs, tmp_path, action) == {(os.getpid(), lowlite.__file__)}


def test_an_exception_reaches_the_caller_and_drops_the_other_jobs(jobs):
    start_workers([])
    with pytest.raises(ValueError, match="'x'"):
        in_parallel(int, ["1", "x", *"23456"])
    assert not workers._waiting


def test_a_worker_begins_an_offer_before_its_result_is_asked_for(jobs, tmp_path):
    start_workers(["some_jobs"])
    with closing(Jobs(jobs.shared)) as offers:
        offers.offer(item := (os.getpid(), tmp_path / "flag", "", 0))
        jobs.shared(item)  # which waits for the worker
        [(_, (process, _))] = offers.results([item])
    assert process != os.getpid()


def test_an_offer_that_is_not_asked_for_is_dropped(jobs):
    with closing(Jobs(int)) as offers:
        offers.offer("x")
        offers.offer("2")
        assert dict(offers.results(["1", "2"])) == {"1": 1, "2": 2}
        assert not workers._waiting


def test_threads_get_their_own_results(jobs, tmp_path):
    run_shared(jobs, tmp_path)
    results = {}

    def work(start):
        results[start] = in_parallel(str, range(start, start + 2000))

    threads = [threading.Thread(target=work, args=(start,)) for start in (0, 5000, 9000)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {s: {i: str(i) for i in range(s, s + 2000)} for s in (0, 5000, 9000)}


@pytest.mark.parametrize(
    ("name", "value"),
    [("frozen", True), ("executable", ""), ("executable", "uwsgi"), ("executable", "no/python")],
)
def test_where_no_worker_can_start_the_caller_works_alone(name, value, jobs, monkeypatch):
    monkeypatch.setattr(sys, name, value, raising=False)
    start_workers([])
    assert not workers._workers
    assert in_parallel(abs, [-1, -2]) == {-1: 1, -2: 2}


def test_many_jobs_start_workers_by_themselves(jobs):
    in_parallel(abs, range(workers.MANY_JOBS - 1))
    assert not workers._workers
    in_parallel(abs, range(workers.MANY_JOBS))
    assert len(workers._workers) == 1


def run_script(tmp_path, body):
    start = (
        "import atexit, os\nfrom lowlite.codegen import workers\nworkers.core_count = lambda: 2\n"
    )
    (script := tmp_path / "script.py").write_text(start + textwrap.dedent(body))
    done = subprocess.run([sys.executable, "-Xdev", script], capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    assert "ResourceWarning" not in done.stderr
    return done.stdout


def test_jobs_run_while_python_exits(tmp_path):
    body = """
    @atexit.register
    def last():
        workers.start_workers([])
        print(dict(workers.Jobs(abs).results([-4])), len(workers._workers))
    """
    assert run_script(tmp_path, body) == "{-4: 4} 0\n"


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and reads /proc")
def test_a_worker_ends_with_its_parent_though_a_forked_child_lives(tmp_path):
    body = """
    import time
    workers.start_workers([])
    (worker,) = workers._workers
    if os.fork():
        os._exit(0)

    def is_running():
        try:
            with open(f"/proc/{worker.process.pid}/stat") as file:
                return ") Z" not in file.read()
        except OSError:
            return False

    deadline = time.monotonic() + 60
    while is_running() and time.monotonic() < deadline:
        time.sleep(0.01)
    workers.start_workers([])
    print(is_running(), dict(workers.Jobs(abs).results([-4])))
    """
    assert run_script(tmp_path, body) == "False {-4: 4}\n"
