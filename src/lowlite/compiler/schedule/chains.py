"""A chain: kernels that take turns on a band of rows, with line buffers between them.

Rows are counted in the last kernel's result, and each other kernel has a `Reach` from those. For
the band `top..top + height`, a stage writes the rows that its readers need and it has not yet
written: those from `scale * top + stop` on. So it runs `stop` rows ahead of the band.

A thread's part of the rows begins with nothing written. It starts a few rows above the part, and
each stage skips the rows that come before its `start`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lowlite.compiler.schedule.memref import Allocation
from lowlite.compiler.schedule.rows import Reach
from lowlite.compiler.schedule.specs import Call
from lowlite.ir import ceiling_divide, symbol

SLIDE_BYTES = 256  # are copied at a time
# What a stage's counts are in terms of: how many rows it is to write, and where they end.
BAND = symbol("band rows", 1), symbol("band end", 1)


@dataclass(frozen=True)
class LineBuffer:
    """Holds an image's rows from `scale * top + tail` on, for the band that starts at `top`.

    The first `kept` of them come from the band before, and slide to the front between bands.
    Kernels get the address that row 0 would have, so their code is the same as for a whole image.
    """

    memory: Allocation
    row_bytes: int
    scale: int
    tail: int
    kept: int


@dataclass(frozen=True)
class Stage:
    """Its call takes a range of its `rows`. A border's is made once for each row."""

    call: Call
    rows: int
    reach: Reach
    row_bytes: int  # of the image that it writes


@dataclass(frozen=True)
class Chain:
    stages: Sequence[Stage]
    buffers: Mapping[Allocation, LineBuffer]  # by the image that each stands for
    height: int  # of a band
    pieces: int = 0  # for each thread, if threads divide the rows
    border: Stage | None = None  # of the result. Each thread fills it around its own rows

    @property
    def calls(self) -> list[Call]:
        return [stage.call for stage in (*self.stages, self.border) if stage]

    @property
    def rows(self) -> int:
        return self.stages[-1].rows

    @property
    def warm_up(self) -> int:
        return warm_up([stage.reach for stage in self.stages])


def warm_up(reaches: Sequence[Reach]) -> int:
    """How many rows above a part the bands must start, for every stage to begin at its start."""
    return int(max(ceiling_divide(x.stop - x.start, x.scale) for x in reaches))
