"""Finding the runs of kernels that can be chains, and choosing those that save the most."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lowlite.compiler.schedule.chain_candidates import Candidate, candidate_of
from lowlite.compiler.schedule.chain_drafts import Draft, InnerImage
from lowlite.compiler.schedule.memref import Allocation, MemRef
from lowlite.compiler.schedule.reaches import Reach, RowAccess, hull, writes_rows
from lowlite.compiler.schedule.specs import Call
from lowlite.compiler.schedule.steps import Step, buffers_of, calls_in, steps_in
from lowlite.machines.description import Machine

MOST_LINKS = 16
LEAST_GAIN = 2_000  # cycles, to repay a longer entry

Spans = dict[Allocation, tuple[int, float]]  # the first step to use each, and the last


def chained(
    steps: Sequence[Step], outputs: Sequence[MemRef], machine: Machine, threads: int
) -> list[Step]:
    """The same work, with chains. No call among the steps may overwrite what it or another read."""
    threads = threads if any(call.pieces for call in calls_in(steps)) else 1
    candidates = [
        candidate_of(x, machine) if _may_gain(x, machine, threads) else None for x in steps
    ]
    if not any(candidates):
        return list(steps)
    order = _with_early_borders(candidates)
    steps, candidates = [steps[i] for i in order], [candidates[i] for i in order]
    spans = _spans(steps, outputs)
    # For each number of steps: the most cycles that they can save, and the chain that ends them.
    best: list[tuple[float, Draft | None]] = [(0, None)]
    for end in range(1, len(steps) + 1):
        drafts = _drafts(candidates, end, spans, machine, threads)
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


def _with_early_borders(candidates: Sequence[Candidate | None]) -> list[int]:
    """An order of the steps in which a border directly follows the last write to its image."""
    places: list[int] = []
    written: dict[Allocation, int] = {}
    for time, candidate in enumerate(candidates):
        place = time
        if candidate is None:
            written.clear()  # it may write anything
        elif candidate.is_border:
            place = written.setdefault(candidate.write.allocation, time)
        else:
            written[candidate.write.allocation] = time
        places.append(place)
    return sorted(range(len(candidates)), key=places.__getitem__)


class _Read(NamedTuple):
    access: RowAccess
    reader: Reach


def _drafts(
    candidates: Sequence[Candidate | None], end: int, spans: Spans, machine: Machine, threads: int
) -> Iterator[Draft]:
    """Each possible chain that stops just before step `end`, from the shortest to the longest.

    It grows backwards, since a link's reach follows from those of its readers. Only the last link's
    result may be used outside it.
    """
    border = _trailing_border(candidates[max(end - 2, 0) : end]) if threads > 1 else None
    end -= bool(border)
    links: list[Candidate] = []
    reaches: list[Reach] = []
    reads: dict[Allocation, list[_Read]] = defaultdict(list)
    images: dict[Allocation, InnerImage] = {}
    earliest = end - 1  # the first step to write one of those images, which the chain must include
    for time in reversed(range(max(end - MOST_LINKS, 0), end)):
        if not (candidate := candidates[time]) or (candidate.is_border and not links):
            return
        reach, target = Reach(), candidate.write.allocation
        if links:
            first_use, last_use = spans[target]
            if last_use >= end or not candidate.write.reach:
                return
            if not (image := _needed(candidate.write, reads[target], images.get(target))):
                return
            reach = image.need.shifted(-candidate.write.reach.start)
            images[target], earliest = image, min(earliest, first_use)
        links, reaches = [candidate, *links], [reach, *reaches]
        for access in candidate.reads:
            reads[access.allocation].append(_Read(access, reach))
        # A kernel that is shared already gains nothing from being a chain on its own.
        if time == earliest and (images or border or (threads > 1 and candidate.moves_rows)):
            draft = Draft(links, reaches, dict(images), border, machine, threads)
            if draft.height < 1:
                return
            yield draft


def _trailing_border(pair: Sequence[Candidate | None]) -> Candidate | None:
    """The second candidate, if it fills the border of the image that the first has written."""
    match pair:
        case [Candidate(write=inside), Candidate(write=around, is_border=True) as border]:
            is_same_image = inside._replace(reach=around.reach) == around
            return border if inside.reach and is_same_image else None
    return None


def _needed(
    write: RowAccess, reads: Sequence[_Read], before: InnerImage | None
) -> InnerImage | None:
    """What these reads need of an image, if they all go down its rows at one pace.

    An image with several writers is asked about once for each. `before` is the last answer.
    """
    needs, tails = [], [before.tail] if before else []
    for access, reader in reads:
        if not access.reach or access.row_bytes != write.row_bytes:
            return None
        needs.append(reader.then(access.reach))
        tails.append(reader.stop * access.reach.scale + access.reach.start)
    need = hull(needs) if needs else None
    return need and InnerImage(write.row_bytes, need, min(need.stop, *tails))
