"""Finishing a tile: the fused chain runs on its accumulators, before anything is stored."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

import numpy as np

from lowlite.codegen.expressions import Expressions
from lowlite.codegen.frame import Frame
from lowlite.codegen.llvm.emitter import Emitter, Pointer
from lowlite.codegen.llvm.vector import Vector, join
from lowlite.compiler.schedule.costs import cycles_per_register
from lowlite.ir import Dimension, Node, bounds
from lowlite.ir.indexing import Position, reshaped_position
from lowlite.machines.description import Machine

# A longer chain is emitted once, in a loop over the tile's pixels. Parking the accumulators on the
# stack then costs little beside it, frees registers for its constants, and saves compile time.
LONGEST_UNROLLED_CYCLES = 2.5
INTEGER_ARITHMETIC = {"add", "subtract", "multiply", "shift_left", "minimum", "maximum"}
INTEGER_ARITHMETIC |= {"convert", "recode", "requantize", "reshape"}


def starting_totals(
    frame: Frame, anchor: Node, block: Position, registers: int, lanes: int
) -> list[Vector]:
    """What a pixel's accumulators start from: one block of the packed bias, or zeros."""
    b, dtype = frame.builder, anchor.result.dtype
    if len(anchor.operands) == 2:
        return [b.constant(0, dtype, lanes)] * registers
    values, bias = Expressions(frame), anchor.operands[2]
    return [
        b.load(values.address(bias, (*block, i * lanes)), dtype, lanes) for i in range(registers)
    ]


def emit_epilogue(
    frame: Frame,
    anchor: Node,
    totals: Sequence[Sequence[Vector]],
    pixel: Callable[[Dimension], Position],
    first: Dimension,
    order: np.ndarray,
    may_overhang: bool = False,
) -> None:
    """`totals[i]` are the registers of `pixel(i)`, whose lanes hold the channels `first + order`.

    Lanes that `order` marks -1 hold nothing. With `may_overhang`, pixels can lie past the edge of
    the image, and those are dropped.
    """
    b, machine = frame.builder, frame.isa.machine
    chain = [node for node in frame.kernel.nodes if node is not anchor]

    def finish(registers: Sequence[Vector], at: Position) -> None:
        with ExitStack() as conditions:
            for i, size in zip(at, anchor.result.shape, strict=False):
                if may_overhang and bounds(i)[1] >= size:
                    conditions.enter_context(b.when(b.index(i) < size))
            _finish_pixel(frame, anchor, registers, at, first, order)

    is_short = len(totals) == 1 or cycles_per_register(chain, machine) <= LONGEST_UNROLLED_CYCLES
    if is_short and machine.has_partial_vectors:
        for number, registers in enumerate(totals):
            finish(registers, pixel(number))
        return
    parked = _Parked(b, totals)
    with b.loop(len(totals)) as row:
        fits = (order >= 0).all() and all(_is_plain_arithmetic(node, machine) for node in chain)
        if not (machine.has_partial_vectors or fits):
            _finish_lane_by_lane(frame, anchor, parked, row, pixel(row), first, order)
        else:
            finish(parked.registers(row), pixel(row))


class _Parked:
    """A tile's accumulators on the stack, where a loop can index them."""

    def __init__(self, builder: Emitter, totals: Sequence[Sequence[Vector]]) -> None:
        self.builder, self.count = builder, len(totals[0])
        self.dtype, self.lanes = totals[0][0].dtype, totals[0][0].lanes
        self.memory = builder.scratch(len(totals) * self.count * self.lanes * self.dtype.itemsize)
        for row, registers in enumerate(totals):
            for v, register in enumerate(registers):
                builder.store(self.address(row, v * self.lanes), register)

    def address(self, row: Dimension, lane: Dimension) -> Pointer:
        index = row * self.count * self.lanes + lane
        return self.builder.offset(self.memory, index * self.dtype.itemsize)

    def registers(self, row: Dimension) -> list[Vector]:
        addresses = (self.address(row, v * self.lanes) for v in range(self.count))
        return [self.builder.load(address, self.dtype, self.lanes) for address in addresses]


def _finish_lane_by_lane(
    frame: Frame,
    anchor: Node,
    parked: _Parked,
    row: Dimension,
    pixel: Position,
    first: Dimension,
    order: np.ndarray,
) -> None:
    """For a machine whose vectors cannot do what the chain asks."""
    b, depth = frame.builder, anchor.result.shape[-1]
    lanes = np.argsort(order)[(order < 0).sum() :].astype(np.int32)  # of each channel
    with b.loop(len(lanes)) as channel:
        lane = b.symbol(frame.load(frame.constant(lanes), (channel,)), 0, len(order) - 1)
        total = b.load(parked.address(row, lane), parked.dtype)
        at = (*pixel[:-1], pixel[-1] + channel // depth)
        _finish_pixel(frame, anchor, [total], at, first + channel % depth, np.zeros(1, int))


def _is_plain_arithmetic(node: Node, machine: Machine) -> bool:
    """On types that its registers hold, with no division and no lookup."""
    if node.primitive == "requantize" and node["rounding"] != "twice":
        return False
    fits = all(x.dtype in machine.vector_types for x in (*node.operands, node.result))
    return fits and node.primitive in INTEGER_ARITHMETIC


def _finish_pixel(
    frame: Frame,
    anchor: Node,
    registers: Sequence[Vector],
    pixel: Position,
    first: Dimension,
    order: np.ndarray,
) -> None:
    """Up to four registers at a time, in powers of two, which narrow without waste."""
    (store,), lanes = frame.kernel.stores, registers[0].lanes
    while registers:
        count = min(4, 1 << len(registers).bit_length() >> 1)
        totals, channels = join(list(registers[:count])), order[: count * lanes]
        registers, order = registers[count:], order[count * lanes :]
        if (channels < 0).any():
            in_order = np.argsort(channels)[(channels < 0).sum() :]
            totals, channels = totals.shuffle(in_order), channels[in_order]
        lowest = int(channels.min())
        # Lanes that count on past a pixel's channels belong to the next pixels.
        lane, depth = lowest + frame.lanes(channels - lowest), anchor.result.shape[-1]
        position = (*pixel[:-1], pixel[-1] + lane // depth, first + lane % depth)
        position = reshaped_position(position, anchor.result.shape, store.value.shape)
        result = Expressions(frame, {anchor.result: totals}).at(store.value, position)
        frame.store(store.buffer, position, result)
