"""Keeping `fork` from copying another thread's half-finished work.

A child has only the thread that forked. Any lock that another thread held stays locked there, and
compiling holds many: LLVM's, llvmlite's, and Python's own for each module that it is importing.
"""

# Its own hook takes a lock that compiling needs. Ours runs sooner only by being registered later.
import logging  # noqa: F401
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lowlite.system import IS_POSIX

_changed = threading.Condition()
_working: list[int] = []  # the threads within `delaying_forks`


@contextmanager
def delaying_forks() -> Iterator[None]:
    """A fork in another thread waits until this ends. Any number of threads may be inside."""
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


if IS_POSIX:
    os.register_at_fork(
        before=_wait_for_others, after_in_parent=_changed.release, after_in_child=_changed.release
    )
