"""Which rows of its images a kernel reads, to write some rows of its result."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lowlite import ir
from lowlite.compiler.schedule.kernel import Kernel
from lowlite.compiler.schedule.memref import Allocation, MemRef
from lowlite.ir import Node, Trait, Value, with_entry
from lowlite.ir.dimensions import substitute, symbols_in
from lowlite.ir.regions import Interval, operand_regions, whole

ROW_ANCHORS = ("tiled_product", "tiled_depthwise")


class Reach(NamedTuple):
    """Takes the rows `first..end` to `scale * first + start..scale * end + stop`.

    A 3x3 window with a stride of 2 has the reach (2, 0, 1).
    """

    scale: int = 1
    start: int = 0
    stop: int = 0

    def then(self, other: Reach) -> Reach:
        start, stop = other.scale * self.start + other.start, other.scale * self.stop + other.stop
        return Reach(other.scale * self.scale, start, stop)

    def shifted(self, rows: int) -> Reach:
        return Reach(self.scale, self.start + rows, self.stop + rows)


def hull(reaches: Sequence[Reach]) -> Reach | None:
    """The least that covers them all, if they move at one pace."""
    scales, starts, stops = zip(*reaches, strict=True)
    return Reach(scales[0], min(starts), max(stops)) if len(set(scales)) == 1 else None


class RowAccess(NamedTuple):
    """Some rows of an allocation, for each range of a kernel's rows."""

    allocation: Allocation
    row_bytes: int
    reach: Reach | None  # None if it touches the allocation in any other way


def row_access(buffer: MemRef, reach: Reach | None) -> RowAccess:
    """The buffer may lie within a larger image, but each of its rows within one of that image's."""
    if reach is None or not _is_image(buffer.shape) or min(buffer.strides[1:]) <= 0:
        return RowAccess(buffer.allocation, 0, None)
    top, left = divmod(buffer.start, buffer.strides[1])
    last = left + buffer.index((0, 0, buffer.shape[2] - 1, buffer.shape[3] - 1))
    shifted = reach.shifted(top) if last < buffer.strides[1] else None
    return RowAccess(buffer.allocation, buffer.strides[1] * buffer.dtype.itemsize, shifted)


def _is_image(shape: Sequence[int]) -> bool:
    return len(shape) == 4 and shape[0] == 1


def writes_rows(kernel: Kernel) -> bool:
    """Whether it writes one image, and its loops can be made to cover any range of the rows."""
    if len(kernel.stores) > 1 or kernel.needed or kernel.inner or not kernel.is_divisible:
        return False
    shape, anchor = kernel.stores[0].value.shape, kernel.anchor
    if anchor and (anchor.primitive not in ROW_ANCHORS or anchor.result.shape[:2] != shape[:2]):
        return False
    return _is_image(shape) and shape[1] > 1


def row_reads(kernel: Kernel) -> Iterator[RowAccess]:
    """Of a kernel that `writes_rows`: one for each way in which it reaches an input."""
    reaches: dict[Value, set[Reach | None]] = {kernel.stores[0].value: {Reach()}}
    for node in reversed(kernel.nodes):
        for x, own in zip(node.operands, _operand_reaches(node), strict=True):
            through = (outer and own and outer.then(own) for outer in reaches[node.result])
            reaches.setdefault(x, set()).update(through)
    for x, buffer in kernel.inputs.items():
        yield from (row_access(buffer, reach) for reach in reaches[x])


def _operand_reaches(node: Node) -> list[Reach | None]:
    """Along axis 1, which also holds the rows of a view such as a pool's windows."""
    shape = node.result.shape
    if len(shape) < 2 or shape[1] == 1:
        return [None] * len(node.operands)
    if node.has(Trait.ELEMENTWISE):  # as its regions say, but sooner
        return [Reach() if x.rank == len(shape) and x.shape[1] > 1 else None for x in node.operands]
    row = ir.symbol("row", 0, shape[1] - 1)
    regions = operand_regions(node, with_entry(whole(shape), 1, Interval(row, row + 1)))
    return [_as_reach(region[1], row) if len(region) > 1 else None for region in regions]


def _as_reach(needed: Interval, row: ir.Expression) -> Reach | None:
    """From what one `row` needs, if that moves down evenly."""
    start, stop = substitute(tuple(needed), dict.fromkeys(symbols_in(row), 0))
    scale = substitute(needed.start, dict.fromkeys(symbols_in(row), 1)) - start
    is_even = scale > 0 and needed == (scale * row + start, scale * row + stop)
    return Reach(scale, start, stop - scale) if is_even else None
