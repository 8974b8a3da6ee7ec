"""The transforms on either side of Winograd's products, with channels in the lanes."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lowlite.codegen.expressions import Expressions
from lowlite.codegen.frame import Frame
from lowlite.codegen.kernels.epilogue import emit_epilogue
from lowlite.codegen.llvm.emitter import Pointer
from lowlite.codegen.llvm.vector import Vector, any_not_finite, lane_sums
from lowlite.compiler.schedule.memref import MemRef
from lowlite.compiler.schedule.nests import PatchNest, patches_of
from lowlite.compiler.select.primitives import WINOGRAD_SCALES
from lowlite.ir import Dimension, Node, Value, ceiling_divide, smaller
from lowlite.ir.indexing import Position, flatten, unflatten

Line = Sequence[Vector]

# The inputs of an F(4x4) patch, as four cores and a rim. Each output's window holds a whole core.
# Rounding errors grow with the root of the patch's energy, which is its sum of squares. So they are
# small beside every window's own inputs as long as each core has some share of that energy.
RIM = 4
REGIONS = np.pad([[0, 0, 1, 1], [0, 0, 1, 1], [2, 2, 3, 3], [2, 2, 3, 3]], 1, constant_values=RIM)
LEAST_SHARE = 1 / 256  # an even patch gives each core 1/9
VERDICT_POINT = 7  # a NaN here marks an uneven patch; the product spreads it to every channel


def _times_b(d: Line) -> Line:
    """B^T d: the inputs as a polynomial's values at 0, 1, -1, 2, -2 and infinity."""
    if len(d) == 4:
        return d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]
    even, odd = d[2].multiply_add(-4, d[4]), d[1].multiply_add(-4, d[3])
    even_2, odd_2 = d[4] - d[2], d[3] - d[1]
    return (
        (d[0] - d[2]).multiply_add(4, even_2),
        *(even + odd, even - odd),
        *(odd_2.multiply_add(2, even_2), odd_2.multiply_add(-2, even_2)),
        odd_2.multiply_add(-4, d[5] - d[3]),
    )


def _times_a(m: Line) -> Line:
    """A^T m: from the products at those points back to neighbouring outputs."""
    even, odd = m[1] + m[2], m[1] - m[2]
    if len(m) == 4:
        return m[0] + even, odd - m[3]
    even_2, odd_2 = m[3] + m[4], m[3] - m[4]
    return (
        m[0] + even + even_2,
        odd_2.multiply_add(2, odd),
        even_2.multiply_add(4, even),
        m[5].multiply_add(4, odd_2.multiply_add(8, odd)),
    )


def _on_both_axes(
    transform: Callable[[Line], Line], element: Callable[[int, int], Vector], size: int
) -> Iterator[Vector]:
    """A row at a time, so that one which is stored at once frees its registers."""
    columns = [transform([element(y, x) for y in range(size)]) for x in range(size)]
    return (result for row in zip(*columns, strict=True) for result in transform(row))


class Slot(NamedTuple):
    """Where a patch's points are: a pixel of an array whose channels are [point, channel]."""

    buffer: MemRef
    number: Dimension

    def at(self, point: Dimension, channel: Dimension, channels: int) -> tuple[MemRef, Position]:
        return self.buffer, (0, 0, self.number, point * channels + channel)


def emit_winograd_inputs(frame: Frame, node: Node) -> None:
    (x, *gains), nest, (store,) = node.operands, _nest_of(frame), frame.kernel.stores
    if gains:
        with frame.loops(nest.loops[:1]) as (number,):
            patch, slot = unflatten(number, patches_of(node)), Slot(store.buffer, number)
            transform_patch(frame, node, gains, patch, slot, nest.lanes)
        return
    with frame.loops(nest.loops) as (image, row, column, block):
        patch = image, row, column
        channel = first_channel(block, nest.lanes, x.shape[3]) + frame.lanes(nest.lanes)
        slot = Slot(store.buffer, flatten(patch, patches_of(node)))
        _transform_inputs(frame, node, patch, slot, channel, measures=False)


def transform_patch(
    frame: Frame, node: Node, gains: Sequence[Value], patch: Position, slot: Slot, lanes: int
) -> None:
    """All its channels. With `gains`, an uneven patch is marked."""
    x, b, channels = node.operands[0], frame.builder, node.operands[0].shape[3]
    energies = [b.variable(b.constant(0, x.dtype, lanes)) for _ in range(RIM + 1) if gains]
    with b.loop(ceiling_divide(channels, lanes)) as block:
        channel = first_channel(block, lanes, channels) + frame.lanes(lanes)
        squares = _transform_inputs(frame, node, patch, slot, channel, measures=bool(gains))
        for energy, part in zip(energies, squares, strict=True):
            gain = Expressions(frame).at(gains[0], (channel,))
            energy.value = part.multiply_add(gain, energy.value)
    if gains:
        with b.when(_is_uneven(node, patch, [energy.value for energy in energies]), is_rare=True):
            frame.store(*slot.at(VERDICT_POINT, 0, channels), b.constant(np.nan, x.dtype))


def _nest_of(frame: Frame) -> PatchNest:
    (nest,) = frame.spec.nests
    assert isinstance(nest, PatchNest)
    return nest


def first_channel(block: Dimension, lanes: int, channels: int) -> Dimension:
    """The last block moves back to fit, and so repeats a little work."""
    return smaller(block * lanes, channels - lanes)


def _transform_inputs(
    frame: Frame, node: Node, patch: Position, slot: Slot, channel: Dimension, measures: bool
) -> list[Vector]:
    """Store a register of each point. If it `measures`, return each region's sum of squares."""
    x, side = node.operands[0], node["side"]
    (image, row, column), values = patch, Expressions(frame)
    squares: dict[int, Vector] = {}

    def seen(down: int, across: int) -> Vector:
        value = values.at(x, (image, row * side + down, column * side + across, channel))
        if measures:  # here, while the value is in a register
            i = REGIONS[down, across]
            squares[i] = value.multiply_add(value, squares[i]) if i in squares else value * value
        return value

    for point, result in enumerate(_on_both_axes(_times_b, seen, side + 2)):
        frame.store(*slot.at(point, channel, x.shape[3]), result)
    return [squares[i] for i in sorted(squares)]


def _is_uneven(node: Node, patch: Position, energies: list[Vector]) -> Vector:
    """Whether a core holds too little of the patch's energy, or that is not finite."""
    total, b = sum(energies[1:], energies[0]), energies[0].builder
    margins = lane_sums([total.multiply_add(-LEAST_SHARE, core) for core in energies[:RIM]])
    is_faint = ~(margins >= 0)
    for axis, offsets in ((1, [0, 0, 2, 2]), (2, [0, 2, 0, 2])):
        # A core whose outputs lie past the edge of the image is only padding.
        if node["shape"][axis] % 4 in (1, 2):
            left = b.index(node["shape"][axis] - 4 * patch[axis]).convert(np.int32)
            is_faint &= b.constant(offsets, np.int32) < left
    return is_faint.any()


def emit_winograd_outputs(frame: Frame, node: Node) -> None:
    (products, *direct), nest = node.operands, _nest_of(frame)
    with frame.loops(nest.loops) as (image, row, column, block):
        patch = image, row, column
        slot = Slot(frame.buffers[products], flatten(patch, patches_of(node)))
        finish_patch(frame, node, direct, patch, slot, block, nest.lanes)


def finish_patch(
    frame: Frame,
    node: Node,
    direct: Sequence[Value],
    patch: Position,
    slot: Slot,
    block: Dimension,
    lanes: int,
) -> None:
    """A block of its channels, from the products in `slot` through the epilogue."""
    (image, row, column), side, channels = patch, node["side"], node["shape"][3]
    first = first_channel(block, lanes, channels)

    def product(down: int, across: Dimension) -> Vector:
        return frame.load(
            *slot.at(down * (side + 2) + across, first + frame.lanes(lanes), channels)
        )

    def pixel(i: Dimension) -> Position:
        return image, row * side + i // side, column * side + i % side

    if side == 4 and not direct:
        _emit_line_by_line(frame, node, product, pixel(0), first, lanes)
        return
    totals = [[_unscaled(x, side)] for x in _on_both_axes(_times_a, product, side + 2)]
    # The inputs of F(4x4) have been checked, and one product carries the verdict.
    witnesses = [total for (total,) in totals]
    if direct and side == 4:
        witnesses = [frame.load(*slot.at(VERDICT_POINT, 0, channels))]
    is_spoiled = any_not_finite(witnesses) if direct else None
    emit_epilogue(frame, node, totals, pixel, first, np.arange(lanes), may_overhang=True)
    if is_spoiled:
        with frame.builder.when(is_spoiled, is_rare=True):
            _emit_direct(frame, node, direct, pixel(0), first)


def _emit_line_by_line(
    frame: Frame,
    node: Node,
    product: Callable[[int, Dimension], Vector],
    corner: Position,
    first: Dimension,
    lanes: int,
) -> None:
    """A loop over columns and then one over rows, for a patch that would not fit the registers."""
    b, side = frame.builder, node["side"]
    (image, top, left), points, dtype = corner, side + 2, node.result.dtype
    memory = b.scratch(side * points * lanes * dtype.itemsize)

    def address(down: Dimension, across: Dimension) -> Pointer:
        return b.offset(memory, (down * points + across) * lanes * dtype.itemsize)

    with b.loop(points) as across:
        for down, x in enumerate(_times_a([product(i, across) for i in range(points)])):
            b.store(address(down, across), x)
    with b.loop(side) as row:

        def pixel(i: Dimension) -> Position:
            return image, top + row, left + i

        line = _times_a([b.load(address(row, i), dtype, lanes) for i in range(points)])
        totals = [[_unscaled(x, side)] for x in line]
        emit_epilogue(frame, node, totals, pixel, first, np.arange(lanes), may_overhang=True)


def _emit_direct(
    frame: Frame, node: Node, direct: Sequence[Value], corner: Position, first: Dimension
) -> None:
    """A patch as a plain convolution, as many of its rows at a time as the registers hold."""
    (x, weights), side, b = direct, node["side"], frame.builder
    (image, top, left), lanes = corner, weights.shape[-1]
    rows = min(side, frame.isa.machine.registers // (2 * side))
    block = ceiling_divide(first, lanes)  # the last one has moved back to fit
    with b.loop(side // rows) as band:

        def pixel(i: Dimension) -> Position:
            return image, top + band * rows + i // side, left + i % side

        totals = [b.variable(b.constant(0, x.dtype, lanes)) for _ in range(rows * side)]
        with b.loops(weights.shape[1:4]) as (down, across, depth):
            values = Expressions(frame)
            factor = values.at(weights, (block, down, across, depth, frame.lanes(lanes)))
            for i, total in enumerate(totals):
                _, row, column = pixel(i)
                seen = values.at(x, (image, row + down, column + across, depth))
                total.value = factor.multiply_add(seen, total.value)
        results = [[total.value] for total in totals]
        emit_epilogue(frame, node, results, pixel, first, np.arange(lanes), may_overhang=True)


def _unscaled(total: Vector, side: int) -> Vector:
    """An odd factor has an inverse modulo 2^32, so only the power of two needs spare bits."""
    if total.dtype.kind == "f":
        return total
    power = WINOGRAD_SCALES[side] & -WINOGRAD_SCALES[side]
    inverse = np.uint32(pow(WINOGRAD_SCALES[side] // power, -1, 2**32)).view(np.int32)
    return (total * inverse) >> (power.bit_length() - 1)
