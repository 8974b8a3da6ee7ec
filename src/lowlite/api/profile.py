"""Profiling a model, and the limits to judge the profile by."""

import ctypes
import time
import timeit
from collections.abc import Sequence
from functools import partial

import numpy as np

from lowlite.api.compile import Function
from lowlite.jit.loader import Loader
from lowlite.jit.source import Source
from lowlite.jit.timing import ProfileRow, Timer
from lowlite.model import ModelSource
from lowlite.runtime.image import Image


def profile(
    model: ModelSource, inputs: Sequence[np.ndarray], exact: bool = False, seconds: float = 1.0
) -> list[ProfileRow]:
    """A row for each kernel and each step in Python, averaged over `seconds` of runs."""
    timer = Timer()
    function = Function(Loader(Source(model), exact, timer=timer))
    for _ in range(2):  # the second is the first to find state, and may be traced again
        function(*inputs)
    timer.restart()
    runs, deadline = 0, time.perf_counter() + seconds
    while not runs or time.perf_counter() < deadline:
        function(*inputs)
        runs += 1
    return list(timer.rows(runs))


def measured_limits() -> dict[str, float]:
    """Multiply-adds a second of one core's bare dot instructions, by the type that they take."""
    from lowlite.codegen.llvm.host import host_target
    from lowlite.codegen.peak import build_peak_loops

    target, limits = host_target(), {}
    for name, (code, multiply_adds) in build_peak_loops(target).items():
        loaded, memory = Image(code), np.zeros(2**12, np.uint8)
        loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(loaded.entry)
        seconds = timeit.repeat(partial(loop, memory.ctypes.data), number=1, repeat=40)
        limits[name] = multiply_adds / min(seconds)
    return limits
