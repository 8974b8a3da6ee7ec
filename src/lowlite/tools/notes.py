"""Remarks for the user that do not stop the work, such as that a sound was resampled."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str], None]

_listener: ContextVar[Listener] = ContextVar(
    "listener", default=logging.getLogger("lowlite").warning
)


def note(message: str) -> None:
    _listener.get()(message)


@contextmanager
def notes_sent_to(listener: Listener) -> Iterator[None]:
    """Applies to this thread only."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def held_notes() -> Iterator[list[str]]:
    """Collect the notes instead of passing them on."""
    notes: list[str] = []
    with notes_sent_to(notes.append):
        yield notes
