"""Progress on standard error. Only a terminal shows it, and it is erased afterwards."""

import json
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from lowlite.cli.terminal import tell
from lowlite.tools.reporting import Report, printable

if TYPE_CHECKING:
    from rich.progress import Progress

PATIENCE_SECONDS = 2.0


class _Display:
    """A line for each piece of work. They share one display, since a terminal has one cursor."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._progress: Progress | None = None

    @contextmanager
    def line(self, total: int | None = None) -> Iterator[Callable[..., None]]:
        """Gives a function that sets the line's `description` and how much is `completed`."""
        with self._lock:
            progress = self._progress = self._progress or _new_progress()
            task = progress.add_task("", total=total)
            progress.start()
        try:
            yield lambda **changes: progress.update(task, **changes)
        finally:
            with self._lock:
                if len(progress.tasks) == 1:
                    progress.stop()
                    self._progress = None
                progress.remove_task(task)


def _new_progress() -> "Progress":
    from rich import progress  # Most commands end before they need it.
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )


_DISPLAY = _Display()


def _is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


class _CompileHandler(logging.Handler):
    """Shows the library's latest message, once a compilation has taken long enough to notice.

    The first message starts the clock, and the one marked `is_done` stops it.
    """

    def __init__(self) -> None:
        super().__init__()
        self._guard, self._shown = threading.Lock(), ExitStack()
        self._timer: threading.Timer | None = None
        self._update: Callable[..., None] | None = None
        self._latest = ""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno > logging.INFO:
            tell("note", record.getMessage())
        elif getattr(record, "is_done", False):
            self.erase()
        else:
            self._announce(printable(record.getMessage()))

    def _announce(self, message: str) -> None:
        with self._guard:
            self._latest = message
            if self._update:
                self._update(description=message)
            elif not self._timer:
                self._timer = threading.Timer(PATIENCE_SECONDS, self._appear)
                self._timer.daemon = True
                self._timer.start()

    def _appear(self) -> None:
        with self._guard:
            if self._timer is threading.current_thread():  # or else it was cancelled too late
                self._update = self._shown.enter_context(_DISPLAY.line())
                self._update(description=self._latest, refresh=True)

    def erase(self) -> None:
        with self._guard:
            if self._timer:
                self._timer.cancel()
            self._timer = self._update = None
            self._shown.close()


@contextmanager
def compile_progress() -> Iterator[None]:
    with ExitStack() as stack:
        if _is_terminal():
            logger, handler = logging.getLogger("lowlite"), _CompileHandler()
            stack.callback(handler.erase)
            stack.callback(logger.removeHandler, handler)
            stack.callback(logger.setLevel, logger.level)
            logger.addHandler(handler)
            logger.setLevel(logging.INFO)
        yield


class FolderProgress:
    """Counts a folder's files, and prints their records unless those go to a file."""

    def __init__(self, prints_records: bool) -> None:
        self._prints_records = prints_records

    def failed(self, message: str) -> None:
        tell("error", message)

    @contextmanager
    def counting(self, done: int, total: int) -> Iterator[Callable[[Report], None]]:
        is_shown = _is_terminal() and not (self._prints_records and sys.stdout.isatty())
        with ExitStack() as stack:
            update = stack.enter_context(_DISPLAY.line(total)) if is_shown else lambda **_: None

            def finished(record: Report) -> None:
                nonlocal done
                done += 1
                if self._prints_records:
                    print(json.dumps(record), flush=True)
                update(description=f"{done} of {total} files", completed=done)

            update(description=f"{done} of {total} files", completed=done)
            yield finished
