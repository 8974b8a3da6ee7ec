"""The loops of a reduction."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lowlite import ir
from lowlite.codegen import elementwise
from lowlite.codegen.frame import Frame
from lowlite.codegen.llvm.transposing import transposed
from lowlite.codegen.llvm.vector import Vector
from lowlite.compiler.schedule.estimate import REDUCTION_REGISTERS
from lowlite.ir import Dimension
from lowlite.ir.indexing import Position, flatten, unflatten
from lowlite.machines.description import SEGMENT_BYTES

LONGEST_UNROLLED = 9  # terms: a three-by-three pool

Totals = list[Vector]
Term = Callable[[Position], Totals]


@dataclass(frozen=True)
class Reduction:
    frame: Frame
    combiners: Sequence[str]  # each has a total of its own
    dtype: np.dtype
    term: Term  # of each total, at a position along the reduced axes

    def in_each_lane(self, sizes: Sequence[Dimension], lanes: int) -> Totals:
        """One result in each of the lanes that the terms already have."""
        return self._folded(sizes, self.term, lanes)

    def across_lanes(self, counts: Sequence[Dimension]) -> Totals:
        """One result for each total: lanes run along the last axes, and are combined at the end."""
        return self._partial(counts, self.frame.isa.machine.loop_lanes(REDUCTION_REGISTERS), 1)

    def jammed(self, counts: Sequence[Dimension]) -> Vector:
        """Likewise with a register for each total. Transposed, they finish as one vector."""
        narrowest = SEGMENT_BYTES // self.dtype.itemsize
        columns = transposed(self._partial(counts, self.frame.isa.machine.lanes, narrowest))
        return functools.reduce(functools.partial(elementwise.apply, self.combiners[0]), columns)

    def _partial(self, counts: Sequence[Dimension], most: int, fewest: int) -> Totals:
        """Totals that start with `most` lanes, and end with `fewest` or less.

        The terms past a count that a run decides are neutral, so it does no harm to take some.
        """
        sizes = [ir.bounds(count)[1] for count in counts]
        split = len(sizes) - 1
        while split and math.prod(sizes[split:]) < self.frame.isa.machine.loop_lanes(1):
            split -= 1
        outer, inner = counts[:split], sizes[split:]
        live = flatten(tuple(count - 1 for count in counts[split:]), inner) + 1

        def stretch(start: int, count: int, lanes: int) -> Totals:
            def term(at: Position) -> Totals:
                along = start + at[-1] * lanes + self.frame.lanes(lanes)
                return self.term(at[:-1] + unflatten(along, inner))

            trips = count if start else ir.smaller(ir.ceiling_divide(live, lanes), count)
            return self._folded([*outer, trips], term, lanes)

        # Whole vectors first, then ever narrower ones for what is left, folding the total to suit.
        totals: Totals = []
        start, lanes = 0, most
        while lanes >= fewest or start < math.prod(inner):
            if totals:
                totals = self._combine(*zip(*(total.parts(lanes) for total in totals), strict=True))
            if count := (math.prod(inner) - start) // lanes:
                parts = stretch(start, count, lanes)
                totals = self._combine(parts, totals) if totals else parts
            start, lanes = start + count * lanes, lanes // 2
        return totals

    def _combine(self, new: Iterable[Vector], totals: Iterable[Vector]) -> Totals:
        return list(map(elementwise.apply, self.combiners, new, totals))

    def _folded(self, sizes: Sequence[Dimension], term: Term, lanes: int) -> Totals:
        b, dtype = self.frame.builder, self.dtype
        totals = [b.constant(ir.identity_of(name, dtype), dtype, lanes) for name in self.combiners]
        if isinstance(terms := ir.product(sizes), int) and terms <= LONGEST_UNROLLED:
            for fixed in itertools.product(*map(range, sizes)):
                totals = self._combine(term(fixed), totals)
            return totals
        running = [*map(b.variable, totals)]
        with b.loops(sizes) as at:
            totals = self._combine(term(at), [x.value for x in running])
            for variable, total in zip(running, totals, strict=True):
                variable.value = total
        return [variable.value for variable in running]
