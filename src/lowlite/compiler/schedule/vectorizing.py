"""Loops for a kernel that has no tile: one for each axis, with lanes along the last ones."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from lowlite import ir
from lowlite.compiler.schedule.estimate import REDUCTION_REGISTERS, Estimate
from lowlite.compiler.schedule.kernel import Kernel, Store
from lowlite.compiler.schedule.nests import Nest, axes, loops
from lowlite.ir import Dimension
from lowlite.ir.indexing import Position, unflatten
from lowlite.machines.description import Machine

GOOD_FILL = 0.9  # a nest that uses this share of its lanes is not worth improving on
NEGLIGIBLE_COST = 200  # nor is one of so few instructions
BLOCK_ROWS = 4  # elements of 32 bits that shuffle within a register's segment


@dataclass(frozen=True)
class VectorNest(Nest):
    """Covers `shape`, perhaps twice on some positions, since a last vector moves back to fit.

    The axes from `split` on count as one, which is covered `lanes` at a time. A vector may also
    span `rows` steps of the earlier axis `across`. Such a block can be read in runs along one axis
    and written in runs along the other, which is how to transpose.

    In a block that `is_jammed`, each position sums along a register of its own, and all share one
    loop. So dot products share their operands' loads, and their additions overlap.
    """

    shape: tuple[int, ...]
    split: int
    lanes: int
    across: int = 0
    rows: int = 1
    is_jammed: bool = False

    @property
    def body(self) -> str:
        block = f"{self.rows} by {self.lanes}" if self.rows > 1 else self.lanes
        return f"{block} {'dot products' if self.is_jammed else 'lanes'}"

    def position(self, counters: Sequence[Dimension], lane: Dimension) -> Position:
        """Of each `lane`, in the trip that the loops' `counters` name."""
        *outer, vector = counters
        inner = self.shape[self.split :]
        # A vector of whole rows counts its start in rows, which fixes the pattern of its lanes.
        row = math.prod(inner[1:])
        unit = row if self.lanes % row == 0 else 1
        step = self.lanes // unit
        start = ir.smaller(vector * step, math.prod(inner) // unit - step)
        if self.rows > 1:
            top = ir.smaller(outer[self.across] * self.rows, self.shape[self.across] - self.rows)
            outer[self.across] = top + lane // self.lanes
        return (*outer, *unflatten(start * unit + lane % self.lanes, inner))


def _nest(
    shape: tuple[int, ...], split: int, lanes: int, across: int = 0, rows: int = 1
) -> VectorNest:
    outer = [ir.ceiling_divide(n, rows) if i == across else n for i, n in enumerate(shape[:split])]
    trips = axes(outer) | {"vectors": ir.ceiling_divide(math.prod(shape[split:]), lanes)}
    return VectorNest(loops(trips), shape, split, lanes, across, rows)


def vector_nests(
    kernel: Kernel, machine: Machine, is_shared: bool, splits: Sequence[int]
) -> Iterator[Nest]:
    """One for each store, whose lanes span no axis before its entry in `splits`."""
    for store, split in zip(kernel.stores, splits, strict=True):
        if _is_dot_products(kernel, machine):
            nest = _jammed(store.value.shape, machine)
        else:
            nest = cheapest_nest(kernel, store, machine, split)
        yield replace(nest, loops=loops({x.over: x.trips for x in nest.loops}, is_shared))


def cheapest_nest(kernel: Kernel, store: Store, machine: Machine, split: int) -> VectorNest:
    value = kernel.written(store)
    reduces = any(node.primitive == "reduce" for node in kernel.nodes)
    is_wide = reduces or value.dtype.itemsize == 1
    widest = machine.loop_lanes(REDUCTION_REGISTERS if is_wide else machine.loop_registers)
    candidates = _along_last_axes(value.shape, widest, machine.lanes)
    if widest > 1 and _transposes(kernel):
        candidates = itertools.chain(candidates, _blocks(value.shape))
    costs: dict[VectorNest, float] = {}
    for nest in (nest for nest in candidates if nest.split >= split):
        estimate = _estimate(kernel, store, nest, machine)
        costs[nest] = estimate.cost * math.prod(loop.trips for loop in nest.loops)
        length = math.prod(value.shape[nest.split :])
        is_full = length / ir.round_up(length, widest) >= GOOD_FILL
        is_good = nest.lanes == widest and is_full and not estimate.is_irregular
        if is_good or costs[nest] <= NEGLIGIBLE_COST:
            break
    return min(costs, key=costs.__getitem__)


def _estimate(kernel: Kernel, store: Store, nest: VectorNest, machine: Machine) -> Estimate:
    estimate = Estimate(kernel, machine)
    counters = [estimate.unknown(loop.trips - 1) for loop in nest.loops]
    position = nest.position(counters, estimate.lanes(nest.lanes * nest.rows))
    estimate.store(kernel.written(store), store.buffer, position)
    return estimate


def _is_dot_products(kernel: Kernel, machine: Machine) -> bool:
    """Whether it computes a matrix of dot products, from operands that are contiguous in depth."""
    (store, *others), sums = kernel.stores, [x for x in kernel.nodes if x.primitive == "reduce"]
    if others or len(sums) != 1 or kernel.kind != "reduce" or not machine.has_partial_vectors:
        return False
    (terms,), shape = sums[0].operands, store.value.shape
    is_product = terms.node.primitive == "multiply" and terms not in kernel.inputs
    if not (is_product and sums[0]["combiner"] == "add" and terms.dtype.itemsize == 4):
        return False
    depth = terms.shape[max(sums[0]["axes"])]
    if len(shape) < 2 or shape[-1] < BLOCK_ROWS or depth < machine.lanes:
        return False
    return not _estimate(kernel, store, _nest(shape, len(shape), 1), machine).is_irregular


def _jammed(shape: tuple[int, ...], machine: Machine) -> VectorNest:
    """Beside its totals, a block holds one operand for each row and one more."""
    most = min((machine.registers - 1) // (BLOCK_ROWS + 1), BLOCK_ROWS)
    rows = ir.ceiling_divide(shape[-2], ir.ceiling_divide(shape[-2], most))
    return replace(_nest(shape, len(shape) - 1, BLOCK_ROWS, len(shape) - 2, rows), is_jammed=True)


def _transposes(kernel: Kernel) -> bool:
    def is_out_of_order(strides: Sequence[int]) -> bool:
        steps = [abs(stride) for stride in strides if stride]
        return steps != sorted(steps, reverse=True)

    has_node = any(node.primitive == "transpose" for node in kernel.nodes)
    return has_node or any(is_out_of_order(x.strides) for x in kernel.inputs.values())


def _along_last_axes(shape: tuple[int, ...], widest: int, register: int) -> Iterator[VectorNest]:
    """From the last axis outwards, until the axes taken together are long."""
    for split in reversed(range(len(shape))):
        length, row = math.prod(shape[split:]), math.prod(shape[split + 1 :])
        if shape[split] == 1:
            continue
        power = min(widest, 1 << length.bit_length() >> 1)
        # Whole rows to a vector keep the pattern of a broadcast the same in every trip.
        periodic = math.lcm(row, register)
        # A short row goes whole if it can, since a load from two overlapping stores stalls.
        widths = [power, periodic, length] if length % 4 else [length, power, periodic]
        for lanes in dict.fromkeys(widths):
            if lanes <= min(length, 3 * widest // 2):
                yield _nest(shape, split, lanes)
        if length >= 16 * widest:
            break
    yield _nest(shape, len(shape), 1)


def _blocks(shape: tuple[int, ...]) -> Iterator[VectorNest]:
    for across in range(len(shape) - 1):
        if min(shape[across], shape[-1]) >= BLOCK_ROWS:
            yield _nest(shape, len(shape) - 1, min(shape[-1], 8) // 4 * 4, across, BLOCK_ROWS)
