"""Compiling on the other cores. llvmlite has one lock for everything, so that takes processes.

Workers only ever help. The caller runs each job that no worker has taken, and runs again any job
that failed in one, so a worker that is slow to start, missing or dead changes no result.

The standard library's pools do not fit: they fork, or else run the user's main module again.
"""

import atexit
import gc
import importlib
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, as_completed
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any, Generic, TypeVar, cast

from lowlite.system import IS_POSIX
from lowlite.system.cpu import core_count
from lowlite.system.forks import after_fork, delaying_forks
from lowlite.version import __version__

MOST_WORKERS = 7  # each holds its own NumPy and LLVM
MANY_JOBS = 24  # these take about as long as a worker does to start
# A worker waits this long for its first job, while the model is lowered, and then for each next.
FIRST_JOB_SECONDS, NEXT_JOB_SECONDS = 20.0, 1.0

_GREETING = (sys.version, __version__)
_HOME = Path(__file__).absolute().parents[2]
# The first folder on the path is there only so that this copy of lowlite is the one found.
_PROGRAM = f"""
import sys
sys.path[:] = sys.argv[2:]
import lowlite
del sys.path[0]
from {__name__} import serve
serve(sys.argv[1].split())
"""

Item = TypeVar("Item")
Result = TypeVar("Result")

_changed = threading.Condition()
_waiting: dict[Future[Any], Callable[[], Any]] = {}  # the jobs that nobody has taken, in order
_workers: set["_Worker"] = set()


class Jobs(Generic[Item, Result]):
    """Calls of one function. It, its items and its results must all pickle."""

    def __init__(self, function: Callable[[Item], Result]) -> None:
        self._function = function
        self._futures: dict[Item, Future[Result]] = {}

    def offer(self, item: Item) -> None:
        """An idle worker begins it at once, although its result may never be asked for."""
        if item not in self._futures:
            future = self._futures[item] = Future()
            with _changed:
                _waiting[future] = partial(self._function, item)
                _changed.notify_all()
            if len(self._futures) == MANY_JOBS:
                start_workers([self._function.__module__])

    def close(self) -> None:
        """Take back the offers that no worker has taken."""
        self._futures = {x: future for x, future in self._futures.items() if not _withdraw(future)}

    def results(self, items: Sequence[Item]) -> Iterator[tuple[Item, Result]]:
        """Each item with its result, in any order.

        Workers begin at once, and the caller when it asks for a result. Jobs begin in the order
        given, so the longest should come first.
        """
        self.close()
        for item in items:
            self.offer(item)
        return self._working_on(items)

    def _working_on(self, items: Sequence[Item]) -> Iterator[tuple[Item, Result]]:
        taken = {}
        for item in items:
            if _withdraw(future := self._futures[item]):
                yield item, self._function(item)
            else:
                taken[future] = item
        for future in as_completed(taken):
            item = taken[future]
            yield item, self._function(item) if future.exception() else future.result()


def start_workers(modules_to_import: Sequence[str]) -> None:
    """See that every other core has a worker, without waiting for them. Idle workers end."""
    # In a frozen or embedded Python, the executable is the application itself.
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    is_exiting = not threading.main_thread().is_alive()
    if getattr(sys, "frozen", False) or not is_python or is_exiting:
        return
    with delaying_forks(), _changed, suppress(OSError, RuntimeError):
        for _ in range(min(core_count() - 1, MOST_WORKERS) - len(_workers)):
            _workers.add(_Worker(modules_to_import))


def _withdraw(future: Future[Any]) -> bool:
    """Keep the job from the workers, unless one has it already."""
    with _changed:
        return _waiting.pop(future, None) is not None


class _Worker:
    """A process, and the thread here that feeds it."""

    def __init__(self, modules: Sequence[str]) -> None:
        path = [str(_HOME), *filter(os.path.isabs, map(str, sys.path))]
        # Under `lowlite exec`, a program may have borrowed LLVM from a folder that is not on it.
        if (llvm := find_spec("llvmlite")) and llvm.origin:
            path.append(str(Path(llvm.origin).parents[1]))
        flags = "-SB" if sys.dont_write_bytecode else "-S"
        self.process = subprocess.Popen(
            [sys.executable, flags, "-c", _PROGRAM, " ".join(modules), *path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self.jobs, self.results = cast(Any, self.process.stdin), cast(Any, self.process.stdout)
        self.sent: deque[Future[Any]] = deque()
        self.thread = threading.Thread(target=self._run, name="lowlite compiler", daemon=True)
        try:
            self.thread.start()
        except RuntimeError:
            self._end()
            raise

    def _run(self) -> None:
        if IS_POSIX:  # an application may have chosen to die when it writes to a closed pipe
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGPIPE})
        with suppress(Exception):  # whatever went wrong, the caller can still do the work
            if pickle.load(self.results) == _GREETING:
                self._feed()
        self._end()

    def _feed(self) -> None:
        patience = FIRST_JOB_SECONDS
        while self.sent or self._send_job(patience):
            # This thread is slow to get the GIL, so the worker has its next job in hand.
            if len(self.sent) == 1 and len(_waiting) > len(_workers):
                self._send_job(0)
            result = pickle.load(self.results)
            self.sent.popleft().set_result(result)
            patience = NEXT_JOB_SECONDS

    def _send_job(self, patience: float) -> bool:
        with _changed:
            _changed.wait_for(lambda: _waiting or self not in _workers, patience)
            if not _waiting or self not in _workers:
                return False
            self.sent.append(future := next(iter(_waiting)))
            job = _waiting.pop(future)
        _send(job, self.jobs)
        return True

    def dismiss(self) -> None:
        with _changed:
            _workers.discard(self)
            _changed.notify_all()
        self.process.kill()

    def _end(self) -> None:
        for future in self.sent:
            future.set_exception(ChildProcessError())
        # Leaving a process's context closes its pipes, and waits for it.
        with suppress(OSError), self.process:
            self.dismiss()


def _send(message: object, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def serve(modules: Sequence[str]) -> None:
    """A worker's whole life. It ends at its first failure, or as soon as its parent is gone."""
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # nothing that is printed may be taken for a result
    gc.disable()
    for module in modules:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    jobs: SimpleQueue[Callable[[], object]] = SimpleQueue()

    def receive() -> None:
        try:
            while True:
                jobs.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)

    threading.Thread(target=receive, daemon=True).start()
    try:
        _send(_GREETING, results)
        while True:
            _send(jobs.get()(), results)
    finally:
        os._exit(1)


@atexit.register
def stop_workers() -> None:
    for worker in list(_workers):
        worker.dismiss()
        worker.thread.join()


def _disown_workers() -> None:
    """A forked child has none of the threads, and must not keep its parent's workers alive."""
    global _changed
    _changed = threading.Condition()
    _waiting.clear()
    while _workers:
        worker = _workers.pop()
        worker.jobs.raw.close()
        worker.results.raw.close()
        worker.process.returncode = 0


after_fork(_disown_workers)
