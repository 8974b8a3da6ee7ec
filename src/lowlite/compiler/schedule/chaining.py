"""Finding the runs of kernels that can be chains, and choosing those that save the most."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lowlite.compiler.schedule.drafts import Draft, Image
from lowlite.compiler.schedule.links import Link, link_of
from lowlite.compiler.schedule.memref import Allocation, MemRef
from lowlite.compiler.schedule.rows import Reach, RowAccess, hull, writes_rows
from lowlite.compiler.schedule.specs import Call
from lowlite.compiler.schedule.steps import Step, buffers_of, calls_in, steps_in
from lowlite.machines.description import Machine

MOST_STAGES = 16
LEAST_GAIN = 2_000  # cycles, to repay a longer entry

Spans = dict[Allocation, tuple[int, float]]  # the first step to use each, and the last


def chained(
    steps: Sequence[Step], outputs: Sequence[MemRef], machine: Machine, threads: int
) -> list[Step]:
    """The same work, with chains. No call among the steps may overwrite what it or another read."""
    threads = threads if any(call.pieces for call in calls_in(steps)) else 1
    links = [link_of(x, machine) if _may_gain(x, machine, threads) else None for x in steps]
    if not any(links):
        return list(steps)
    order = _with_early_borders(links)
    steps, links = [steps[i] for i in order], [links[i] for i in order]
    spans = _spans(steps, outputs)
    # For each number of steps: the most cycles that they can save, and the chain that ends them.
    best: list[tuple[float, Draft | None]] = [(0, None)]
    for end in range(1, len(steps) + 1):
        drafts = _drafts(links, end, spans, machine, threads)
        options = [(best[end - x.steps][0] + x.gain() - LEAST_GAIN, x) for x in drafts]
        best.append(max([(best[-1][0], None), *options], key=lambda option: option[0]))
    result: list[Step] = []
    end = len(steps)
    while end:
        _, draft = best[end]
        result.append(draft.chain() if draft else steps[end - 1])
        end -= draft.steps if draft else 1
    return result[::-1]


def may_join_a_chain(call: Call, machine: Machine, threads: int) -> bool:
    return _may_gain(call, machine, threads) and writes_rows(call.kernel)


def _spans(steps: Sequence[Step], outputs: Sequence[MemRef]) -> Spans:
    spans: Spans = {}
    for time, step in enumerate(steps):
        for x in (x.allocation for inner in steps_in([step]) for x in buffers_of(inner)):
            if x.array is None:
                spans[x] = spans.get(x, (time,))[0], time
    return spans | {x.allocation: (0, math.inf) for x in outputs}


def _may_gain(step: Step, machine: Machine, threads: int) -> bool:
    """One thread gains only on arrays that overflow its cache."""
    arrays = (x.allocation for x in buffers_of(step))
    overflows = any(x.array is None and x.bytes > machine.cache_bytes for x in arrays)
    # Line buffers have no room for the overreads of a machine that loads only whole vectors.
    return machine.has_partial_vectors and (threads > 1 or overflows)


def _with_early_borders(links: Sequence[Link | None]) -> list[int]:
    """An order of the steps in which a border directly follows the last write to its image."""
    places: list[int] = []
    written: dict[Allocation, int] = {}
    for time, link in enumerate(links):
        place = time
        if link is None:
            written.clear()  # it may write anything
        elif link.is_border:
            place = written.setdefault(link.write.allocation, time)
        else:
            written[link.write.allocation] = time
        places.append(place)
    return sorted(range(len(links)), key=places.__getitem__)


class _Read(NamedTuple):
    access: RowAccess
    reader: Reach


def _drafts(
    links: Sequence[Link | None], end: int, spans: Spans, machine: Machine, threads: int
) -> Iterator[Draft]:
    """Each chain that stops before step `end`. Only its last stage's result is used outside it."""
    border = _trailing_border(links[max(end - 2, 0) : end]) if threads > 1 else None
    end -= bool(border)
    stages: list[Link] = []
    reaches: list[Reach] = []
    reads: dict[Allocation, list[_Read]] = defaultdict(list)
    images: dict[Allocation, Image] = {}
    earliest = end - 1  # of the steps that write those images
    for time in reversed(range(max(end - MOST_STAGES, 0), end)):
        if not (link := links[time]) or (link.is_border and not stages):
            return
        reach, target = Reach(), link.write.allocation
        if stages:
            first, last = spans[target]
            image = last < end and _needed(link.write, reads[target], images.get(target))
            if not image or not link.write.reach:
                return
            reach = image.need.shifted(-link.write.reach.start)
            images[target], earliest = image, min(earliest, first)
        stages, reaches = [link, *stages], [reach, *reaches]
        for access in link.reads:
            reads[access.allocation].append(_Read(access, reach))
        # A kernel that is shared already gains nothing from being a chain on its own.
        if time == earliest and (images or border or (threads > 1 and link.moves_rows)):
            draft = Draft(stages, reaches, dict(images), border, machine, threads)
            if draft.height < 1:
                return
            yield draft


def _trailing_border(pair: Sequence[Link | None]) -> Link | None:
    """The second link, if it fills the border of the image that the first has written."""
    match pair:
        case [Link(write=inside), Link(write=around, is_border=True) as border] if inside.reach:
            return border if inside._replace(reach=around.reach) == around else None
    return None


def _needed(write: RowAccess, reads: Sequence[_Read], before: Image | None) -> Image | None:
    """What these reads need of an image, if they all go down its rows together."""
    needs, tails = [], [before.tail] if before else []
    for access, reader in reads:
        if not access.reach or access.row_bytes != write.row_bytes:
            return None
        needs.append(reader.then(access.reach))
        tails.append(reader.stop * access.reach.scale + access.reach.start)
    need = hull(needs) if needs else None
    return need and Image(write.row_bytes, need, min(need.stop, *tails))
