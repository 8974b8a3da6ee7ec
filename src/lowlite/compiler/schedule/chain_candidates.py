"""The calls that could be links of a chain, and how each would run on a band of rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from lowlite.compiler.schedule.chains import BAND, Link
from lowlite.compiler.schedule.costs import estimated_cycles
from lowlite.compiler.schedule.fills import FillSpec, fill_by_rows
from lowlite.compiler.schedule.kernel import Kernel
from lowlite.compiler.schedule.nests import NESTS, Loop, Nest, ProductNest
from lowlite.compiler.schedule.reaches import Reach, RowAccess, row_access, row_reads, writes_rows
from lowlite.compiler.schedule.specs import Call, KernelSpec
from lowlite.compiler.schedule.steps import Step
from lowlite.compiler.schedule.trips import Count, Counts
from lowlite.compiler.schedule.vectorizing import VectorNest, vector_nests
from lowlite.ir import ceiling_divide, is_float
from lowlite.machines.description import Machine


@dataclass(frozen=True)
class Candidate:
    call: Call  # as it is outside a chain
    on_band: Call  # as it would be within one
    rows: int
    write: RowAccess
    machine: Machine

    @property
    def is_border(self) -> bool:
        return isinstance(self.on_band.spec, FillSpec)

    @cached_property
    def reads(self) -> list[RowAccess]:
        inputs = [] if self.is_border else row_reads(self.call.kernel)
        return [x for x in inputs if x.allocation.array is None]

    @cached_property
    def cycles(self) -> float:
        return estimated_cycles(self.call.kernel, self.machine)

    @cached_property
    def weight_bytes(self) -> int:
        allocations = (x.allocation for x in self.call.arguments)
        return sum(x.bytes for x in allocations if x.array is not None)

    @cached_property
    def divides_weights(self) -> bool:
        """Whether, outside a chain, each thread reads only a share of the weights."""
        nests = self.call.spec.nests if isinstance(self.call.spec, KernelSpec) else ()
        loops = (x for nest in nests for x in nest.loops)
        return any(x.is_shared and x.over in ("groups", "panels") for x in loops)

    @cached_property
    def moves_rows(self) -> bool:
        """Whether, outside a chain, a thread would work on rows that are another's."""
        return not self.is_border and (self.divides_weights or not self.call.pieces)

    def link(self, reach: Reach) -> Link:
        return Link(self.on_band, self.rows, reach, self.write.row_bytes)


def candidate_of(step: Step, machine: Machine) -> Candidate | None:
    if not isinstance(step, Call):
        return None
    kernel = step.kernel
    write, *others = (row_access(store.buffer, Reach()) for store in kernel.stores)
    is_by_rows = all(x.reach and x.row_bytes == write.row_bytes for x in (write, *others))
    if is_by_rows and (fill := fill_by_rows(kernel, write.row_bytes, machine)):
        spec, (memory, lists) = fill
        if lists.strides[0] * lists.dtype.itemsize > write.row_bytes:
            return None  # the lists would be larger than the image
        whole = write._replace(reach=Reach())
        return Candidate(step, Call(spec, [memory, lists], kernel), lists.shape[0], whole, machine)
    if writes_rows(kernel) and (on_band := _on_band(step, machine)):
        return Candidate(step, on_band, kernel.stores[0].value.shape[1], write, machine)
    return None


def _on_band(call: Call, machine: Machine) -> Call | None:
    """The same call, limited to one thread and to the rows that `BAND` names."""
    spec, kernel = call.spec, call.kernel
    if isinstance(spec, FillSpec):
        return None
    nests: Sequence[Nest] = spec.nests
    if kernel.anchor and call.pieces:
        nests = NESTS[kernel.anchor.primitive](kernel, kernel.anchor, machine, False)
    elif not (kernel.anchor or _fits_a_row(nests[0], kernel) or _rounds_by_lanes(kernel)):
        nests = [*vector_nests(spec.dataflow.thawed()[0], machine, False, splits=(2,))]
    if not all(_fits_a_row(nest, kernel) for nest in nests):
        return None
    counts, limits = _band_counts(nests[0], kernel.stores[0].value.shape[1])

    def limited(nest: Nest) -> Nest:
        loops = (Loop(x.over, x.trips, False, *limits.get(x.over, ())) for x in nest.loops)
        return replace(nest, loops=tuple(loops))

    most = tuple((name, n.most) for name, n in counts.items())
    spec = replace(spec, nests=tuple(map(limited, nests)), counts=most)
    return Call(spec, call.arguments, kernel, counts=tuple(n.value for n in counts.values()))


def _band_counts(nest: Nest, height: int) -> tuple[Counts, dict[str, tuple[str, str]]]:
    """The arguments that limit a nest to a band, and each limited loop's `count` and `end`."""
    rows, end = BAND
    if not (isinstance(nest, ProductNest) and nest.sweep.lines == 1):
        counts = {"rows": Count(rows, height), "last row": Count(end, height)}
        return counts, dict.fromkeys(("lines", "rows", "axis 1"), ("rows", "last row"))
    # This product treats the image as one line, so its band is a range of pixels.
    sweep, width = nest.sweep, nest.sweep.line // height
    counts = {
        "pixels": Count(rows * width, sweep.line),
        "last pixel": Count(end * width, sweep.line),
        "tiles": Count(ceiling_divide(rows * width, sweep.rows), sweep.tiles),
    }
    return counts, {"tiles": ("tiles", "")}


def _rounds_by_lanes(kernel: Kernel) -> bool:
    """Whether other lanes could give other results, by changing the order of a float sum."""
    return any(x.primitive == "reduce" and is_float(x.result.dtype) for x in kernel.nodes)


def _fits_a_row(nest: Nest, kernel: Kernel) -> bool:
    """Whether each trip of the nest stays within one row, since a band may have no more."""
    if isinstance(nest, VectorNest):
        return nest.split >= 2 and (nest.rows == 1 or nest.across != 1)
    if not kernel.anchor:
        return False
    _, height, width, _ = kernel.anchor.result.shape
    if isinstance(nest, ProductNest):
        return bool(nest.sweep.rows <= width)
    return Loop("rows", height) in nest.loops
