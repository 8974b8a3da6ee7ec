"""The loop over a chain's bands."""

from collections.abc import Callable, Mapping, Sequence

from lowlite.codegen.llvm.emitter import INDEX, Emitter, Pointer, Share
from lowlite.codegen.llvm.vector import Vector
from lowlite.compiler.schedule.chains import BAND, SLIDE_BYTES, Chain, LineBuffer, Link
from lowlite.compiler.schedule.fills import FillSpec
from lowlite.compiler.schedule.memref import Allocation
from lowlite.ir import ceiling_divide
from lowlite.ir.dimensions import substitute, symbols_in

Origins = Mapping[Allocation, Pointer]  # where row 0 of each inner image would be
LinkCall = Callable[[Link, Vector, Vector, Origins], None]  # on the rows first..end


def emit_bands(
    b: Emitter, chain: Chain, share: Share | None, scratch: Pointer, call: LinkCall
) -> None:
    """Over all of the chain's rows, or a `share` of them."""
    first, end = b.constant(0, INDEX), b.constant(chain.rows, INDEX)
    if share:
        first, end = [(share.piece + i) * end / share.pieces for i in (0, 1)]
    next_top = b.variable((first < end).select(first - chain.warm_up, end))
    with b.loop_while(lambda: next_top.value < end):
        top = next_top.value
        next_top.value = bottom = (top + chain.height).minimum(end)
        origins = {image: _origin(b, scratch, x, top) for image, x in chain.buffers.items()}
        for link in chain.links:
            scale, start, stop = link.reach
            low = (top * scale + stop).maximum((first * scale + start).maximum(0))
            high = (bottom * scale + stop).minimum(link.rows)
            with b.when(low < high):
                call(link, low, high, origins)
        with b.when(bottom < end):
            for x in chain.buffers.values():
                if x.kept:
                    _slide(b, b.offset(scratch, x.memory.offset), x, chain.height)
    if border := chain.border:
        # The first part has the rows above the image too, and the last has those below.
        low = first.equals(0).select(first, first + border.reach.start)
        high = (end < chain.rows).select(end + border.reach.stop, border.rows).minimum(border.rows)
        with b.when((first < end) & (low < high)):
            call(border, low, high, {})


def emit_link(
    b: Emitter, symbol: str, link: Link, first: Vector, end: Vector, pointers: Sequence[Pointer]
) -> None:
    """Calls its kernel on the rows first..end."""
    call, rows = link.call, b.symbol(end - first, 1, link.rows)
    if isinstance(call.spec, FillSpec):
        _, lists = call.arguments
        steps = link.row_bytes, lists.strides[0] * lists.dtype.itemsize
        with b.loop(rows) as i:
            row = first + b.index(i)
            b.invoke(symbol, *(b.offset(x, row * n) for x, n in zip(pointers, steps, strict=True)))
        return
    band = dict(zip(symbols_in(BAND), (rows, b.symbol(end, 1, link.rows)), strict=True))
    b.invoke(symbol, *(b.index(substitute(count, band)) for count in call.counts), *pointers)


def _origin(b: Emitter, scratch: Pointer, buffer: LineBuffer, top: Vector) -> Pointer:
    moved = b.offset(scratch, top * (-buffer.scale * buffer.row_bytes))
    return b.offset(moved, buffer.memory.offset - buffer.tail * buffer.row_bytes)


def _slide(b: Emitter, front: Pointer, buffer: LineBuffer, height: int) -> None:
    """Front to back, since the rows may overlap their new place."""
    kept = b.offset(front, buffer.scale * height * buffer.row_bytes)
    with b.loop(ceiling_divide(buffer.kept * buffer.row_bytes, SLIDE_BYTES)) as i:
        moved = b.load(b.offset(kept, i * SLIDE_BYTES), INDEX, SLIDE_BYTES // INDEX.itemsize)
        b.store(b.offset(front, i * SLIDE_BYTES), moved)
