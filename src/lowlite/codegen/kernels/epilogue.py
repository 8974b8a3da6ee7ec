"""Finishing a tile: the fused chain runs on its accumulators, before anything is stored."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from lowlite.codegen import elementwise
from lowlite.codegen.expressions import Expressions
from lowlite.codegen.frame import Frame
from lowlite.codegen.llvm.emitter import Emitter, Pointer
from lowlite.codegen.llvm.vector import Vector, join
from lowlite.ir import Dimension, Node, Shape, Value, bounds, ceiling_divide, smaller
from lowlite.ir.indexing import Position, reshaped_position

# Each is a chain of a dozen or more dependent instructions. A core cannot look far enough ahead to
# overlap several such chains by itself, so the code interleaves them.
LONG_FUNCTIONS = ("exp", "log", "tanh", "erf", "logistic", "gelu")
INTERLEAVED = 4  # registers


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

    def finish(pixels: list[tuple[Sequence[Vector], Position]]) -> None:
        with ExitStack() as conditions:
            for i, size in zip(pixels[0][1], anchor.result.shape, strict=False):
                if may_overhang and bounds(i)[1] >= size:
                    conditions.enter_context(b.when(b.index(i) < size))
            _finish_pixels(frame, anchor, pixels, first, order)

    if style == "unrolled" or (len(totals) == 1 and not is_limited):
        for number, registers in enumerate(totals):
            finish([(registers, pixel(number))])
        return
    parked = _Parked(b, totals)
    # x86 can take a constant from memory as an operand, and Arm cannot.
    loop = b.lifting_loop if frame.isa.machine.multiplier_bytes else b.loop
    together = 1
    if _long_functions(frame, anchor) and not (may_overhang or is_limited):
        together = _pixels_together(len(totals), len(totals[0]))
    with loop(ceiling_divide(len(totals), together)) as trip:
        row = smaller(trip * together, len(totals) - together)  # the last moves back to fit
        if style == "lane by lane" or (is_limited and (order < 0).any()):
            _finish_lane_by_lane(frame, anchor, parked, row, pixel(row), first, order)
        else:
            finish([(parked.registers(row + i), pixel(row + i)) for i in range(together)])


def _long_functions(frame: Frame, anchor: Node) -> list[Node]:
    """Those that the accumulators go through, in order."""
    reached = {anchor.result}
    for node in frame.kernel.nodes:
        if not reached.isdisjoint(node.operands):
            reached.add(node.result)
    return [x for x in frame.kernel.nodes if x.primitive in LONG_FUNCTIONS and x.result in reached]


def _pixels_together(pixels: int, registers: int) -> int:
    """Enough for about `INTERLEAVED` registers, with the least work done twice."""
    most = min(pixels, ceiling_divide(INTERLEAVED, registers))
    return min(range(1, most + 1), key=lambda n: ceiling_divide(pixels, n) * (n * registers + 1))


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
        _finish_pixels(frame, anchor, [([total], at)], first + channel % depth, np.zeros(1, int))


def _finish_pixels(
    frame: Frame,
    anchor: Node,
    pixels: list[tuple[Sequence[Vector], Position]],
    first: Dimension,
    order: np.ndarray,
) -> None:
    """Up to four registers of each at a time, in powers of two, which narrow without waste."""
    (store,), shape, (registers, _) = frame.kernel.stores, anchor.result.shape, pixels[0]
    start, lanes = 0, registers[0].lanes
    while start < len(registers):
        end = start + min(4, 1 << (len(registers) - start).bit_length() >> 1)
        channels = order[start * lanes : end * lanes]
        kept = np.arange(len(channels))
        if (channels < 0).any():
            kept = np.argsort(channels)[(channels < 0).sum() :]
        lowest = int(channels[kept].min())
        # Lanes that count on past a pixel's channels belong to the next pixels.
        lane, depth = lowest + frame.lanes(channels[kept] - lowest), shape[-1]
        parts = [
            _Part(
                Expressions(frame, {anchor.result: join(list(totals[start:end])).shuffle(kept)}),
                (*pixel[:-1], pixel[-1] + lane // depth, first + lane % depth),
                shape,
            )
            for totals, pixel in pixels
        ]
        for node in _long_functions(frame, anchor) if len(parts) > 1 else ():
            joined = join([part.of(node.operands[0]) for part in parts])
            results = elementwise.apply(node.primitive, joined, isa=frame.isa).parts(len(kept))
            for part, result in zip(parts, results, strict=True):
                part.values.given[node.result] = result
        for part in parts:
            frame.store(store.buffer, part.place_in(store.value), part.of(store.value))
        start = end


class _Part(NamedTuple):
    """Some channels of one pixel, on their way from the accumulators to the store."""

    values: Expressions
    position: Position
    shape: Shape  # of the anchor's result, of which all the later ones are reshapes

    def place_in(self, x: Value) -> Position:
        return reshaped_position(self.position, self.shape, x.shape)

    def of(self, x: Value) -> Vector:
        return self.values.at(x, self.place_in(x))
