"""Borders. Their shapes are data, so that a few small kernels write those of every layer."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lowlite.compiler.schedule.kernel import Kernel
from lowlite.compiler.schedule.memref import MemRef
from lowlite.machines.description import Machine

MOST_STRIPES = 128
PATTERN_BYTES = 8

Stripe = tuple[int, int, int]  # the offset of its first store, their number, and their distance


@dataclass(frozen=True)
class FillSpec:
    """Stores `width` bytes at a time.

    Its arguments are the memory and an int64 list: the pattern, the number of stripes, and those.
    """

    width: int


def as_fill(kernel: Kernel, machine: Machine) -> tuple[FillSpec, list[MemRef]] | None:
    """For a kernel that writes one constant to a few parts of one array."""
    sources = {
        store.value.node.operands[0]
        for store in kernel.stores
        if store.value.node.primitive == "broadcast"
    }
    if (
        len(sources) != 1
        or len(kernel.nodes) != len(kernel.stores)
        or sources != kernel.inputs.keys()
    ):
        return None
    (source,) = kernel.inputs.values()
    fill = source.whole_constant
    if not isinstance(fill, np.ndarray) or fill.size != 1 or fill.itemsize > PATTERN_BYTES:
        return None
    parts = [_runs(store.buffer) for store in kernel.stores]
    widest = machine.cache_line if machine.has_partial_vectors else max(4, fill.itemsize)
    width = min(widest, *(1 << length.bit_length() >> 1 for length, _ in parts))
    starts = (store.buffer.start * fill.itemsize for store in kernel.stores)
    each = (_stripes(start, *part, width) for start, part in zip(starts, parts, strict=True))
    stripes = list(itertools.islice(itertools.chain(*each), MOST_STRIPES + 1))
    if len(stripes) > MOST_STRIPES:
        return None
    pattern = np.resize(fill, PATTERN_BYTES // fill.itemsize).view(np.int64)
    description = np.array([*pattern, len(stripes), *itertools.chain(*stripes)], np.int64)
    memory = MemRef(kernel.stores[0].buffer.allocation, fill.dtype, (), ())
    return FillSpec(width), [memory, MemRef.holding(description)]


def _runs(buffer: MemRef) -> tuple[int, list[tuple[int, int]]]:
    """The length of its contiguous runs, and the size and stride of each axis of them, in bytes."""
    itemsize = buffer.dtype.itemsize
    axes = [(itemsize, 1)]
    for size, stride in zip(buffer.shape[::-1], buffer.strides[::-1], strict=True):
        if stride * itemsize == math.prod(axes[-1]):
            axes[-1] = size * axes[-1][0], axes[-1][1]
        elif size > 1:
            axes.append((size, stride * itemsize))
    return axes[0][0], axes[1:]


def _stripes(start: int, length: int, axes: list[tuple[int, int]], width: int) -> Iterator[Stripe]:
    """Along each run or across the runs, whichever takes fewer. A last store moves back to fit."""
    (count, distance), *outer = axes or [(1, width)]
    whole, rest = divmod(length, width)
    for offsets in itertools.product(*(range(0, n * stride, stride) for n, stride in outer)):
        first = start + sum(offsets)
        if whole <= count:
            yield from ((first + i * width, count, distance) for i in range(whole))
        else:
            yield from ((first + i * distance, whole, width) for i in range(count))
        if rest:
            yield first + length - width, count, distance
