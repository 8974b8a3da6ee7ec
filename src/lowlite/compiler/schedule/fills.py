"""Borders. Their shapes are data, so that a few small kernels write those of every layer."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lowlite.compiler.schedule.kernel import Kernel
from lowlite.compiler.schedule.memref import MemRef
from lowlite.ir import with_entry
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
    if (fill := _constant_of(kernel)) is None:
        return None
    parts = [store.buffer for store in kernel.stores]
    width = _width(parts, machine)
    listed = _listed(fill, parts, width)
    return None if listed is None else (FillSpec(width), [_memory(kernel), MemRef.holding(listed)])


def fill_by_rows(
    kernel: Kernel, row_bytes: int, machine: Machine
) -> tuple[FillSpec, list[MemRef]] | None:
    """The same with a list for each row of the memory, whose offsets count from that row."""
    if kernel.needed or (fill := _constant_of(kernel)) is None:
        return None
    parts, spans = [], []
    for buffer in (store.buffer for store in kernel.stores):
        top, left = divmod(buffer.start, row_bytes // fill.itemsize)
        parts.append(replace(buffer, shape=with_entry(buffer.shape, 1, 1), start=left))
        spans.append(range(top, top + buffer.shape[1]))
    width = _width(parts, machine)
    edges = sorted({0, *(n for span in spans for n in (span.start, span.stop))})
    lists = []
    for row in edges[:-1]:
        present = [part for part, span in zip(parts, spans, strict=True) if row in span]
        if (listed := _listed(fill, present, width)) is None:
            return None
        lists.append(listed)
    longest = max(map(len, lists))
    table = np.repeat([np.resize(x, longest) for x in lists], np.diff(edges), axis=0)
    return FillSpec(width), [_memory(kernel), MemRef.holding(table)]


def _constant_of(kernel: Kernel) -> np.ndarray | None:
    """What the kernel writes, if that is one constant of a few bytes."""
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
    if isinstance(fill, np.ndarray) and fill.size == 1 and fill.itemsize <= PATTERN_BYTES:
        return fill
    return None


def _memory(kernel: Kernel) -> MemRef:
    buffer = kernel.stores[0].buffer
    return MemRef(buffer.allocation, buffer.dtype, (), ())


def _width(parts: Sequence[MemRef], machine: Machine) -> int:
    widest = machine.cache_line if machine.has_partial_vectors else max(4, parts[0].dtype.itemsize)
    return min(widest, *(1 << _runs(part)[0].bit_length() >> 1 for part in parts))


def _listed(fill: np.ndarray, parts: Sequence[MemRef], width: int) -> np.ndarray | None:
    """The list that a `FillSpec` takes, unless it is too long."""
    each = (_stripes(part.start * fill.itemsize, *_runs(part), width) for part in parts)
    stripes = list(itertools.islice(itertools.chain(*each), MOST_STRIPES + 1))
    if len(stripes) > MOST_STRIPES:
        return None
    pattern = np.resize(fill, PATTERN_BYTES // fill.itemsize).view(np.int64)
    return np.array([*pattern, len(stripes), *itertools.chain(*stripes)], np.int64)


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
