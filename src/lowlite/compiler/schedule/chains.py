"""A chain: kernels that take turns on a band of rows, with line buffers between them.

Each kernel is a link. A band's rows are counted in the last link's result, and each other link has
a `Reach` from those. For the band `top..top + height`, a link writes the rows that its readers need
and it has not yet written: those from `scale * top + stop` on. So it runs `stop` rows ahead of the
band. Before a 3x3 window, for example, a link runs two rows ahead.

A thread's part of the rows begins with nothing written. It starts a few rows above the part, and
each link skips the rows that come before its `start`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lowlite.compiler.schedule.memref import Allocation
from lowlite.compiler.schedule.reaches import Reach
from lowlite.compiler.schedule.specs import Call
from lowlite.ir import ceiling_divide, symbol

SLIDE_BYTES = 256  # how many a slide copies at a time
# A link's loop counts depend on two symbols: how many rows it writes now, and where those end.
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
class Link:
    """A kernel that is called on a range of its `rows`. A border's is called once for each row."""

    call: Call
    rows: int
    reach: Reach
    row_bytes: int  # of the image that it writes


@dataclass(frozen=True)
class Chain:
    links: Sequence[Link]
    buffers: Mapping[Allocation, LineBuffer]  # by the image that each stands for
    height: int  # of a band
    pieces: int = 0  # how many each thread gets, or 0 if threads do not divide the rows
    border: Link | None = None  # of the result. Each thread fills it around its own rows

    @property
    def calls(self) -> list[Call]:
        return [link.call for link in (*self.links, self.border) if link]

    @property
    def rows(self) -> int:
        return self.links[-1].rows

    @property
    def warm_up(self) -> int:
        return warm_up([link.reach for link in self.links])


def warm_up(reaches: Sequence[Reach]) -> int:
    """How many rows above a part the bands must start, for every link to begin at its start."""
    return int(max(ceiling_divide(x.stop - x.start, x.scale) for x in reaches))
