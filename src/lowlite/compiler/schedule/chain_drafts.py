"""A possible chain: the height of its bands, and the cycles that it would save.

It keeps its inner images in the cache, and threads meet only at its end. In return, rows slide
between bands, and each thread computes again the rows that overlap another's.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from lowlite.compiler.schedule.chain_candidates import Candidate
from lowlite.compiler.schedule.chains import SLIDE_BYTES, Chain, LineBuffer, warm_up
from lowlite.compiler.schedule.memref import Allocation
from lowlite.compiler.schedule.reaches import Reach
from lowlite.compiler.schedule.specs import MOST_PIECES, PIECE_CYCLES
from lowlite.ir import ceiling_divide
from lowlite.machines.description import Machine

ROW_SHARE, WEIGHT_SHARE = 1 / 2, 1 / 4  # of the second-level cache, for a band's rows and weights
CALL_CYCLES = 100  # to start a kernel on a band, with the part of a tile that it does twice
ROW_CYCLES = 20  # to start filling the border of one row
NEAR_BYTES_PER_CYCLE = 16  # to slide rows, or to read weights again from the last-level cache
EXPOSED = 1 / 2  # the share of a wait for memory that arithmetic does not hide
# Traffic between cores. These lie between the figures for cores that share a cache, and the
# several times worse ones for cores that do not.
MEETING_CYCLES = 5_000  # to wait for each other, and fetch the rows at the edges of their parts
BORDER_CYCLES = 3_000  # for one thread to fill a border beside another's rows
MOVED_BYTES_PER_CYCLE = 4  # of an image that one thread writes and another reads
REUSED_BYTES_PER_CYCLE = 32  # of any image, since another thread's data may have lain there
SPARE_WORK = 0.03  # the share of work that extra pieces may spend on their overlaps


class InnerImage(NamedTuple):
    """An image between links: the rows that they need of it, and its line buffer's `tail`."""

    row_bytes: int
    need: Reach
    tail: int

    @property
    def kept(self) -> int:
        return self.need.stop - self.tail

    def line_buffer(self, height: int) -> LineBuffer:
        size = (self.need.scale * height + self.kept) * self.row_bytes
        memory = Allocation(size + SLIDE_BYTES * bool(self.kept))  # a slide reads a little more
        return LineBuffer(memory, self.row_bytes, self.need.scale, self.tail, self.kept)


@dataclass(frozen=True)
class Draft:
    links: Sequence[Candidate]
    reaches: Sequence[Reach]
    images: Mapping[Allocation, InnerImage]
    border: Candidate | None
    machine: Machine
    threads: int

    @property
    def steps(self) -> int:
        """How many steps of the schedule it replaces."""
        return len(self.links) + bool(self.border)

    def chain(self) -> Chain:
        links = [*map(Candidate.link, self.links, self.reaches)]
        buffers = {x: image.line_buffer(self.height) for x, image in self.images.items()}
        inside = self.links[-1].write.reach
        border = self.border.link(inside) if self.border and inside else None
        return Chain(links, buffers, self.height, self._pieces(), border)

    @cached_property
    def height(self) -> int:
        """The most rows for which a band fits the cache, with its input and its output."""
        entering = sum(x.row_bytes * x.reach.scale for x in self.links[0].reads if x.reach)
        inner = sum(x.row_bytes * x.need.scale for x in self.images.values())
        per_row = entering * self.reaches[0].scale + inner + self.links[-1].write.row_bytes
        room = ROW_SHARE * self.machine.cache_bytes - self._kept_bytes
        return min(int(room // max(per_row, 1)), self._span)

    def gain(self) -> float:
        """The cycles that the slowest thread saves."""
        return self._cycles_apart() - self._cycles_together()

    @property
    def _rows(self) -> int:
        return self.links[-1].rows

    @cached_property
    def _span(self) -> int:
        """How many rows the bands of one thread cover."""
        return int(ceiling_divide(self._rows, self.threads) + warm_up(self.reaches))

    @cached_property
    def _kept_bytes(self) -> int:
        return sum(x.kept * x.row_bytes for x in self.images.values())

    def _cycles_apart(self) -> float:
        """The cost without a chain, where each kernel writes its whole result."""
        links, threads, machine = self.links, self.threads, self.machine
        sizes = [x.bytes / threads for x in self.images]
        spilled = sum(size for size in sizes if size > machine.cache_bytes)
        cycles = EXPOSED * spilled / machine.costs.bytes_per_cycle
        cycles += sum(x.cycles / threads + MEETING_CYCLES for x in links if x.call.pieces)
        cycles += sum(x.cycles for x in links if not x.call.pieces)
        if threads > 1:
            moved = sum(x.rows * x.write.row_bytes for x in links if x.moves_rows)
            cycles += moved / MOVED_BYTES_PER_CYCLE + sum(sizes) / REUSED_BYTES_PER_CYCLE
        return cycles + BORDER_CYCLES * bool(self.border)

    def _cycles_together(self) -> float:
        """The cost as a chain."""
        links, threads, machine = self.links, self.threads, self.machine
        bands = int(ceiling_divide(self._span, self.height))
        cycles = self._longest_part() + bands * len(links) * CALL_CYCLES
        borders = [x for x in (*links, self.border) if x and x.is_border]
        cycles += sum(x.rows for x in borders) / threads * ROW_CYCLES
        # Each thread reads all the weights, and again for each band unless the cache holds them.
        weights, speed = sum(x.weight_bytes for x in links), machine.costs.bytes_per_cycle
        if weights > WEIGHT_SHARE * machine.cache_bytes:
            cycles += (bands - 1) * weights / NEAR_BYTES_PER_CYCLE
        cycles += (bands - 1) * self._kept_bytes / NEAR_BYTES_PER_CYCLE
        # Apart, threads divide some weights. Reading all of those may outlast the arithmetic.
        divided = (x for x in links if x.divides_weights)
        waits = (x.weight_bytes / speed - x.cycles / threads for x in divided)
        return cycles + sum(max(wait, 0) for wait in waits) + MEETING_CYCLES * (threads > 1)

    def _longest_part(self) -> float:
        """The cycles of a part from the middle, with the rows that it overlaps."""
        size = int(ceiling_divide(self._rows, self.threads))
        first = min(self.threads // 2 * size, self._rows - size)

        def cycles(link: Candidate, reach: Reach) -> float:
            start = max(reach.scale * first + reach.start, 0)
            stop = min(reach.scale * (first + size) + reach.stop, link.rows)
            return link.cycles * (stop - start) / link.rows

        return sum(map(cycles, self.links, self.reaches))

    def _pieces(self) -> int:
        """How many each thread gets. With several, one that is late or slow can be helped out."""
        if self.threads == 1:
            return 0
        share = sum(link.cycles for link in self.links) / self.threads
        pairs = zip(self.links, self.reaches, strict=True)
        overlap = sum(x.cycles * (reach.stop - reach.start) / x.rows for x, reach in pairs)
        affordable = 1 + SPARE_WORK * share / max(overlap, 1)
        bands = self._rows / self.threads / self.height
        return max(int(min(affordable, bands, share / PIECE_CYCLES, MOST_PIECES)), 1)
