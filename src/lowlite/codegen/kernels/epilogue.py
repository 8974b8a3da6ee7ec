"""Finishing a tile: the fused chain runs on its accumulators, before anything is stored."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

import numpy as np

from lowlite.codegen.expressions import Expressions
from lowlite.codegen.frame import Frame
from lowlite.codegen.llvm.emitter import Emitter, Pointer
from lowlite.codegen.llvm.vector import Vector, join
from lowlite.ir import Dimension, Node, bounds
from lowlite.ir.indexing import Position, reshaped_position


def starting_totals(
    frame: Frame, anchor: Node, block: Position, registers: int, lanes: int
) -> list[Vector]:
    """What a pixel's accumulators start from: one block of the packed bias, or zeros."""
    b, dtype = frame.builder, anchor.result.dtype
    if len(anchor.operands) == 2:
        return [b.constant(0, dtype, lanes)] * registers
    bias = Expressions(frame).address(anchor.operands[2], (*block, 0))
    return frame.isa.load_accumulators(b, bias, dtype, lanes, registers)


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
    b, style = frame.builder, frame.spec.epilogue
    is_limited = not frame.isa.machine.has_partial_vectors

    def finish(registers: Sequence[Vector], at: Position) -> None:
        with ExitStack() as conditions:
            for i, size in zip(at, anchor.result.shape, strict=False):
                if may_overhang and bounds(i)[1] >= size:
                    conditions.enter_context(b.when(b.index(i) < size))
            _finish_pixel(frame, anchor, registers, at, first, order)

    if style == "unrolled" or (len(totals) == 1 and not is_limited):
        for number, registers in enumerate(totals):
            finish(registers, pixel(number))
        return
    parked = _Parked(b, totals)
    # x86 can take a constant from memory as an operand, and Arm cannot.
    loop = b.lifting_loop if frame.isa.machine.multiplier_bytes else b.loop
    with loop(len(totals)) as row:
        if style == "lane by lane" or (is_limited and (order < 0).any()):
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
    channels = order[order >= 0]
    assert (channels == np.arange(len(channels))).all(), "its one segment leaves them in order"
    with b.loop(len(channels)) as channel:
        total = b.load(parked.address(row, channel), parked.dtype)
        at = (*pixel[:-1], pixel[-1] + channel // depth)
        _finish_pixel(frame, anchor, [total], at, first + channel % depth, np.zeros(1, int))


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
