"""Teams of worker threads. A worker lives in native code, without the GIL, and sleeps when idle."""

import ctypes
import threading
import weakref
from collections import defaultdict
from typing import Any

from lowlite.runtime import team_layout as at
from lowlite.runtime.image import Image
from lowlite.system.cpu import core_count, yield_function
from lowlite.system.forks import after_fork


def usable_threads(wanted: int | None) -> int:
    """One unless asked, as in LiteRT. More threads than cores would only wait for each other."""
    return min(wanted, core_count()) if wanted and wanted > 1 else 1


def _python_function(name: str, *arguments: type) -> Any:
    """Python's own locks and raw memory work without the GIL, and the same on every system."""
    return ctypes.PYFUNCTYPE(ctypes.c_void_p, *arguments)((name, ctypes.pythonapi))


class _Workers:
    """They cannot be stopped, so their memory is never freed, and idle ones are used again."""

    def __init__(self, size: int, code: tuple[bytes, bytes]) -> None:
        self.size, self.code = size, [Image(each) for each in code]
        share, serve = self.code
        allocate = _python_function("PyMem_RawCalloc", ctypes.c_size_t, ctypes.c_size_t)
        memory = allocate(1, at.SEATS + (size + 1) * at.LINE)
        self.address: int = memory + -memory % at.LINE
        self._set(at.SIZE, size)
        self._set(at.SHARE_FUNCTION, share.entry)
        functions = {
            at.LOCK_FUNCTION: _python_function("PyThread_acquire_lock"),
            at.UNLOCK_FUNCTION: _python_function("PyThread_release_lock"),
            at.YIELD_FUNCTION: yield_function(),
        }
        for field, function in functions.items():
            self._set(field, ctypes.cast(function, ctypes.c_void_p).value or 0)
        self._serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(serve.entry)
        self.start()
        after_fork(self.start)

    def _set(self, offset: int, value: int) -> None:
        ctypes.c_uint64.from_address(self.address + offset).value = value

    def start(self) -> None:
        ctypes.memset(self.address + at.SEATS, 0, self.size * at.LINE)
        for number in range(1, self.size):
            lock = _python_function("PyThread_allocate_lock")()
            _python_function("PyThread_acquire_lock", ctypes.c_void_p, ctypes.c_int)(lock, 1)
            self._set(at.SEATS + number * at.LINE + at.LOCK, lock)
            arguments = (self.address, number)
            threading.Thread(None, self._serve, "lowlite worker", arguments, daemon=True).start()


_idle: dict[int, list[_Workers]] = defaultdict(list)


class Team:
    """`size` threads, the caller's among them, for one interpreter while this object lives.

    `code` is the images of `share` and `serve`.
    """

    def __init__(self, size: int, code: tuple[bytes, bytes]) -> None:
        self.size, self._code = size, code
        self._everyone, self._caller = self._hired(size), self._hired(1)

    def _hired(self, size: int) -> _Workers:
        try:
            workers = _idle[size].pop()
        except IndexError:
            workers = _Workers(size, self._code)
        weakref.finalize(self, _idle[size].append, workers)
        return workers

    def address(self, is_alone: bool) -> int:
        """Of the team's memory, or of that for a team of the caller alone."""
        return (self._caller if is_alone else self._everyone).address
