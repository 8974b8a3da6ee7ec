"""Handing this process over to another program, and limiting its memory."""

import os
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

if sys.platform == "win32":
    import ctypes
    import subprocess
    from ctypes import c_int, c_uint32, c_void_p

    _EXTENDED_LIMITS = 9  # JobObjectExtendedLimitInformation: 144 bytes, with the flags at 16
    _KILL_ON_JOB_CLOSE, _SILENT_BREAKAWAY_OK = 0x2000, 0x1000
    _LIMIT_PROCESS_MEMORY = 0x100  # to the number at byte 112

    def replace_process(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
        """Windows has no `exec`, so this waits for a child and then ends with its status."""
        # The console sends these to the child too, which decides what they do.
        for number in signal.SIGINT, signal.SIGBREAK:
            signal.signal(number, lambda *_: None)
        child = subprocess.Popen(command, env=environment, close_fds=False)
        # It ends with this process. Its own children stay free to outlive it, as without us.
        _add_to_job(child._handle, _KILL_ON_JOB_CLOSE | _SILENT_BREAKAWAY_OK)  # type: ignore[attr-defined]
        os._exit(c_int(child.wait()).value)  # a crash's status has the top bit set

    def limit_memory(size: int) -> None:
        _add_to_job(-1, _LIMIT_PROCESS_MEMORY, size)  # -1 stands for this process

    def _add_to_job(process: int, flags: int, memory: int = 0) -> None:
        kernel = ctypes.WinDLL("kernel32")
        kernel.CreateJobObjectW.restype = c_void_p
        job, limits = c_void_p(kernel.CreateJobObjectW(None, None)), (c_uint32 * 36)()
        limits[4], limits[28] = flags, memory
        kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, ctypes.sizeof(limits))
        kernel.AssignProcessToJobObject(job, c_void_p(process))

else:

    def limit_memory(size: int) -> None:
        """Make allocations past this fail. macOS refuses, as every process has more addresses."""
        import resource

        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_AS, (size, size))

    def replace_process(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
        """The program keeps this process's number, so signals and its status need no relay."""
        # Python ignores these, and the program would inherit that.
        ignored = {x: signal.signal(x, signal.SIG_DFL) for x in (signal.SIGPIPE, signal.SIGXFSZ)}
        try:
            os.execve(command[0], [*command], environment)
        finally:
            for number, handler in ignored.items():
                signal.signal(number, handler)
