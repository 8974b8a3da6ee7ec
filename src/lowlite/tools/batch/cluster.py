"""A folder's files spread over a Dask cluster.

Workers are sent the model file and compile it for their own CPUs. They open the inputs
themselves, at the same paths as here.
"""

import logging
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError
from dataclasses import replace
from itertools import islice
from typing import Any

from lowlite.errors import ExecutionError, InputError
from lowlite.tools.batch.job import Job, Predictor
from lowlite.tools.batch.records import Outcome, Task, outcome_of
from lowlite.tools.notes import note
from lowlite.version import __version__

try:
    import distributed
except ImportError:
    raise InputError(
        "--scheduler needs Dask, which is lowlite's `dask` extra. Install it with "
        "`pip install distributed`, or with `pip install '.[dask]'` in lowlite's folder."
    ) from None

_BATCH = 16  # files to a task, which costs the scheduler about a millisecond
_MOST_IN_FLIGHT = 4096  # tasks
_CONNECT_SECONDS = 10

_worker_thread = threading.local()


def spread(predictor: Predictor, tasks: list[Task], address: str) -> Iterator[Outcome]:
    """In the order they finish. Dask gives the tasks of a worker that dies to the others."""
    # It would log tracebacks for the failures that become errors here.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    _check_address(address)
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        if not client.nthreads():
            note("The cluster has no workers yet. Waiting for one.")
        try:
            _check_versions(client)
            yield from _gather(client, predictor, tasks)
        except (CancelledError, OSError) as error:
            raise ExecutionError(f"The cluster at {address} gave up the job: {error}") from None


def _check_address(address: str) -> None:
    """A client that is given a malformed address hangs when it is closed."""
    try:
        distributed.comm.get_address_host_port(address)
    except (ValueError, NotImplementedError):
        raise InputError(
            f"--scheduler takes an address such as tcp://HOST:8786, not {address!r}."
        ) from None


def _check_versions(client: Any) -> None:
    """The scheduler needs lowlite too, because it unpacks each task."""
    found = client.get_versions(packages=["lowlite"])
    for place, facts in {"the scheduler": found["scheduler"], **found["workers"]}.items():
        if (version := facts["packages"].get("lowlite")) != __version__:
            raise InputError(
                f"The whole cluster needs lowlite {__version__}, "
                f"but {place} has {version or 'none'}."
            )


def _gather(client: Any, predictor: Predictor, tasks: list[Task]) -> Iterator[Outcome]:
    # As a task's result the model can be made again, where scattered data dies with its worker.
    with warnings.catch_warnings(action="ignore"):  # that the task is large
        job = client.submit(replace, predictor.job, pure=False)
    batches = (tasks[start : start + _BATCH] for start in range(0, len(tasks), _BATCH))
    finished, running = distributed.as_completed(loop=client.loop), {}

    def submit(batch: list[Task]) -> None:
        located = [
            Task(x.name, [path.absolute() for path in x.paths], x.picture and x.picture.absolute())
            for x in batch
        ]
        future = client.submit(_run_batch, job, predictor.threads, located, pure=False)
        running[future] = batch
        finished.add(future)

    for batch in islice(batches, _MOST_IN_FLIGHT):
        submit(batch)
    for future in finished:
        batch = running.pop(future)
        try:
            yield from future.result()
        except distributed.KilledWorker:
            for task in batch:
                message = f"Several workers died while running the batch that includes {task.name}."
                yield Outcome.failure(task, message)
        for batch in islice(batches, 1):
            submit(batch)


def _run_batch(job: Job, threads: int, tasks: list[Task]) -> list[Outcome]:
    """On a worker. Each of its threads keeps the latest job compiled."""
    if getattr(_worker_thread, "key", None) != (key := (job.fingerprint, threads)):
        _worker_thread.predictor, _worker_thread.key = Predictor(job, threads), key
    return [outcome_of(_worker_thread.predictor, task) for task in tasks]
