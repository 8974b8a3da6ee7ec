"""Letting Ctrl-C stop a native loop.

Python runs signal handlers on the main thread, between bytecodes, so never during a native call.
It does write each signal's number to a wake-up socket at once. A thread waits on that socket and
raises the flag that native loops poll.
"""

import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import numpy as np

from lowlite.runtime.artifact import STOPPED


class _Watcher:
    def __init__(self) -> None:
        self.flag = np.zeros(1, np.int32)
        self.previous = -1  # the wake-up socket that ours stands in for, such as asyncio's
        self._receiver, self.sender = socket.socketpair()
        self.sender.setblocking(False)
        threading.Thread(target=self._watch, name="lowlite interrupts", daemon=True).start()

    def _watch(self) -> None:
        while numbers := self._receiver.recv(64):
            if signal.SIGINT in numbers:
                self.flag[0] = 1
            if self.previous != -1:
                with suppress(OSError):
                    os.write(self.previous, numbers)


@cache
def _watcher(process: int) -> _Watcher:
    """One for each process: a thread does not survive a fork."""
    return _Watcher()


def interruptible(enter: Callable[[], int], flag: np.ndarray) -> Callable[[], int]:
    def run() -> int:
        flag[0] = 0
        if threading.current_thread() is not threading.main_thread():
            return enter()
        watcher = _watcher(os.getpid())
        watcher.flag = flag
        watcher.previous = signal.set_wakeup_fd(watcher.sender.fileno())
        try:
            # A stopped run has changed nothing, so it starts again if the handler does not raise.
            while (status := enter()) == STOPPED:
                flag[0] = 0
        finally:
            signal.set_wakeup_fd(watcher.previous)
        return status

    return run
