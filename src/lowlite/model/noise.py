"""Seeded random inputs, for timing a model or comparing it when there is no real data."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from lowlite.model.graph import Tensor
from lowlite.model.storage import storage_dtype

_LONGEST_SHAPE = 16  # An integer tensor with more elements is data.


def noise(tensors: Iterable[Tensor], low: int = 1, high: int = 1) -> list[np.ndarray]:
    """Plain integers are mostly indices, sizes or divisors, so they lie from `low` to `high`."""
    random = np.random.default_rng(0)
    return [draw(random, storage_dtype(x), x.shape, _span(x, low, high)) for x in tensors]


def draw(
    random: np.random.Generator, kind: DTypeLike, shape: Sequence[int], span: tuple[int, int] | None
) -> np.ndarray:
    """Floats from -1 to 1, or integers within `span`. Without a span, they take any value."""
    dtype: np.dtype = np.dtype(kind)
    if dtype.kind in "OS":
        return np.full(shape, b"a")
    if dtype.kind not in "biu":
        return np.asarray(random.uniform(-1, 1, shape)).astype(dtype)
    low, high = span or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(random.integers(low, high, shape, endpoint=True)).astype(dtype)


def _span(tensor: Tensor, low: int, high: int) -> tuple[int, int] | None:
    if tensor.type == "UINT8" or (tensor.quantization and tensor.type in ("INT8", "INT16")):
        return None
    return low, high if np.prod(tensor.shape) > _LONGEST_SHAPE else min(high, 1)
