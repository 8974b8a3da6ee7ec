"""The loops of a reduction."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lowlite import ir
from lowlite.codegen import elementwise
from lowlite.codegen.frame import Frame
from lowlite.codegen.llvm.vector import Vector
from lowlite.compiler.schedule.estimate import REDUCTION_REGISTERS
from lowlite.ir import Dimension
from lowlite.ir.indexing import Position, flatten, unflatten

LONGEST_UNROLLED = 9  # terms: a three-by-three pool

Term = Callable[[Position], Vector]


@dataclass(frozen=True)
class Reduction:
    frame: Frame
    combiner: str
    dtype: np.dtype
    term: Term  # at a position along the reduced axes

    def in_each_lane(self, sizes: Sequence[Dimension], lanes: int) -> Vector:
        """One result in each of the lanes that the terms already have."""
        return self._folded(sizes, self.term, lanes)

    def across_lanes(self, counts: Sequence[Dimension]) -> Vector:
        """One result: lanes run along the last axes, and are combined at the end.

        The terms past a count that a run decides are neutral, so it does no harm to take some.
        """
        sizes = [ir.bounds(count)[1] for count in counts]
        most, split = self.frame.isa.machine.loop_lanes(REDUCTION_REGISTERS), len(sizes) - 1
        while split and math.prod(sizes[split:]) < self.frame.isa.machine.loop_lanes(1):
            split -= 1
        outer, inner = counts[:split], sizes[split:]
        live = flatten(tuple(count - 1 for count in counts[split:]), inner) + 1

        def stretch(start: int, count: int, lanes: int) -> Vector:
            def term(at: Position) -> Vector:
                along = start + at[-1] * lanes + self.frame.lanes(lanes)
                return self.term(at[:-1] + unflatten(along, inner))

            trips = count if start else ir.smaller(ir.ceiling_divide(live, lanes), count)
            return self._folded([*outer, trips], term, lanes)

        # Whole vectors first, then ever narrower ones for what is left, folding the total to suit.
        total, start, lanes = None, 0, most
        while lanes:
            if total is not None:
                total = self._combine(*total.parts(lanes))
            if count := (math.prod(inner) - start) // lanes:
                part = stretch(start, count, lanes)
                total = part if total is None else self._combine(part, total)
            start, lanes = start + count * lanes, lanes // 2
        assert total is not None
        return total

    def _combine(self, new: Vector, total: Vector) -> Vector:
        return elementwise.apply(self.combiner, new, total)

    def _folded(self, sizes: Sequence[Dimension], term: Term, lanes: int) -> Vector:
        b = self.frame.builder
        total = b.constant(ir.identity_of(self.combiner, self.dtype), self.dtype, lanes)
        if isinstance(terms := ir.product(sizes), int) and terms <= LONGEST_UNROLLED:
            for fixed in itertools.product(*map(range, sizes)):
                total = self._combine(term(fixed), total)
            return total
        running = b.variable(total)
        with b.loops(sizes) as at:
            running.value = self._combine(term(at), running.value)
        return running.value
