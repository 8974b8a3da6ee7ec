"""Memory that generated code may use: aligned, and with guard pages where they are wanted."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import numpy as np

from lowlite.errors import UnsupportedError
from lowlite.runtime.pool import ALIGNMENT, Pool
from lowlite.system.pages import blank_pages, protect_pages

_LEAST_LAZY_BYTES = 2**18


@cache
def dtype_named(name: str) -> np.dtype:
    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401, which is slow to load, and names the narrow floats
    return np.dtype(name)


def aligned_zeros(size: int, guards: Sequence[tuple[int, int]] = ()) -> np.ndarray:
    """Touching one of the `guards`, each an offset and a length, ends the process."""
    if not guards:
        memory = np.zeros(size + ALIGNMENT, np.uint8)
        return memory[-memory.ctypes.data % ALIGNMENT :][:size]
    memory = np.frombuffer(blank_pages(size), np.uint8)
    for offset, length in guards:
        if not protect_pages(memory.ctypes.data + offset, length):
            raise UnsupportedError("The system allows no more guard pages. Unset LOWLITE_GUARD.")
    return memory


def bindable_zeros(
    dtype: np.dtype, shape: Sequence[int], guard: str, is_lazy: bool = False
) -> np.ndarray:
    """An array that can be an input, an output or a state.

    If it `is_lazy`, a large one takes memory only for the pages that are written. NumPy's own
    arrays may be cleared at once, or lie in huge pages.
    """
    pool, size = Pool(guard), math.prod(shape) * dtype.itemsize
    offset = pool.reserve(size)
    if is_lazy and size >= _LEAST_LAZY_BYTES and not guard:
        memory = np.frombuffer(blank_pages(pool.size), np.uint8)
    else:
        memory = aligned_zeros(pool.size, pool.protected)
    return memory[offset : offset + size].view(dtype).reshape(shape)


@contextmanager
def reporting_shortage() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise UnsupportedError("The model needs more memory than is free.") from None
