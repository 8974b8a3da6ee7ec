"""Keeping `fork` from copying another thread's half-finished work.

A child has only the thread that forked. Any lock that another thread held stays locked there, and
compiling holds many: LLVM's, llvmlite's, and Python's own for each module that it is importing.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from lowlite.system import IS_POSIX

_changed = threading.Condition()
_working: list[int] = []  # the threads within `delaying_forks`


@contextmanager
def delaying_forks(may_log: bool = True) -> Iterator[None]:
    """A fork in another thread waits until this ends. Any number of threads may be inside.

    Work that cannot reach `logging` may say so, which spares a warm start importing it.
    """
    if may_log:
        _wait_before_logging_locks()
    thread = threading.get_ident()
    with _changed:
        _working.append(thread)
    try:
        yield
    finally:
        with _changed:
            _working.remove(thread)
            _changed.notify_all()


def after_fork(in_child: Callable[[], None]) -> None:
    if IS_POSIX:
        os.register_at_fork(after_in_child=in_child)


def _wait_for_others() -> None:
    _changed.acquire()
    _changed.wait_for(lambda: set(_working) <= {threading.get_ident()})


def _wait_at_forks() -> None:
    if IS_POSIX:
        release = _changed.release
        os.register_at_fork(
            before=_wait_for_others, after_in_parent=release, after_in_child=release
        )


@cache
def _wait_before_logging_locks() -> None:
    """Its own hook takes a lock that compiling needs. Ours runs first if registered later."""
    import logging  # noqa: F401

    _wait_at_forks()


_wait_at_forks()
