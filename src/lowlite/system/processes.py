"""Handing this process over to another program."""

import os
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

if sys.platform == "win32":
    import ctypes
    import subprocess
    from ctypes import c_int, c_uint32, c_void_p

    _EXTENDED_LIMITS = 9  # JobObjectExtendedLimitInformation: 144 bytes, with the flags at 16
    _KILL_ON_JOB_CLOSE, _SILENT_BREAKAWAY_OK = 0x2000, 0x1000

    def replace_process(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
        """Windows has no `exec`, so this waits for a child and then ends with its status."""
        # The console sends these to the child too, which decides what they do.
        for number in signal.SIGINT, signal.SIGBREAK:
            signal.signal(number, lambda *_: None)
        child = subprocess.Popen(command, env=environment, close_fds=False)
        _end_with_this_process(child._handle)  # type: ignore[attr-defined]
        os._exit(c_int(child.wait()).value)  # a crash's status has the top bit set

    def _end_with_this_process(process: int) -> None:
        """Its own children stay free to outlive it, as they would without us."""
        kernel = ctypes.WinDLL("kernel32")
        kernel.CreateJobObjectW.restype = c_void_p
        job, limits = c_void_p(kernel.CreateJobObjectW(None, None)), (c_uint32 * 36)()
        limits[4] = _KILL_ON_JOB_CLOSE | _SILENT_BREAKAWAY_OK
        kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, ctypes.sizeof(limits))
        kernel.AssignProcessToJobObject(job, c_void_p(process))

else:

    def replace_process(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
        """The program keeps this process's number, so signals and its status need no relay."""
        # Python ignores these, and the program would inherit that.
        ignored = {x: signal.signal(x, signal.SIG_DFL) for x in (signal.SIGPIPE, signal.SIGXFSZ)}
        try:
            os.execve(command[0], [*command], environment)
        finally:
            for number, handler in ignored.items():
                signal.signal(number, handler)
