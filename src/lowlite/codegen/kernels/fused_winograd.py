"""Winograd's three stages on a tile of patches at a time, which never leave the core's cache."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from lowlite.codegen.frame import Frame
from lowlite.codegen.kernels.product import tile_class
from lowlite.codegen.kernels.winograd import Slot, finish_patch, transform_patch
from lowlite.compiler.schedule.nests import FusedPatchNest, patches_of
from lowlite.compiler.select.primitives import tiled_product
from lowlite.compiler.select.tiles import ProductTile
from lowlite.ir import Dimension, Node, Value, ceiling_divide, smaller
from lowlite.ir.indexing import Position, unflatten


def emit_fused_winograd(frame: Frame, node: Node) -> None:
    (nest,), b, (x, weights, *checks) = frame.spec.nests, frame.builder, node.operands
    assert isinstance(nest, FusedPatchNest)
    tile: ProductTile = node["tile"]
    direct, gains, buffers = [x, checks[0]] if checks else [], checks[1:], frame.buffers
    inputs = frame.local_array(x.dtype, (1, 1, nest.patches, tile.layer.groups * x.shape[3]))
    products = frame.local_array(tile.dot.total, (1, 1, nest.patches, tile.layer.shape[3]))
    with frame.loops(nest.loops) as (number,):
        with _each_patch(frame, node, number, nest.patches) as (i, patch):
            transform_patch(frame, node, gains, patch, Slot(buffers[inputs], i), nest.input_lanes)
        _multiply(frame, tiled_product(inputs, weights, tile=tile).node, products)
        with (
            _each_patch(frame, node, number, nest.patches) as (i, patch),
            b.loop(ceiling_divide(tile.layer.outputs, nest.output_lanes)) as block,
        ):
            slot = Slot(buffers[products], i)
            finish_patch(frame, node, direct, patch, slot, block, nest.output_lanes)


@contextmanager
def _each_patch(
    frame: Frame, node: Node, tile: Dimension, size: int
) -> Iterator[tuple[Dimension, Position]]:
    """A loop over a tile's patches, but for those that lie in the padding of an open size."""
    b, shape, first = frame.builder, patches_of(node), tile * size
    with b.loop(smaller(node["tile"].pixels - first, size)) as i, ExitStack() as conditions:
        patch = unflatten(smaller(first + i, node["tile"].pixels - 1), shape)
        for name, index, most in zip(("images", "rows", "columns"), patch, shape, strict=True):
            if (count := frame.count(name, most)) != most:
                conditions.enter_context(b.when(b.index(index) < b.index(count)))
        yield i, patch


def _multiply(frame: Frame, product: Node, result: Value) -> None:
    """Each point's matrix product, a register tile at a time."""
    tile, b, buffer = product["tile"], frame.builder, frame.buffers[result]
    pixels: list[Position] = [(0, 0, i) for i in range(result.shape[2])]
    outputs, kind = tile.layer.outputs, tile_class(tile, frame.isa.machine)

    def emit_tile(point: Dimension, block: Dimension, channels: int) -> None:
        vectors, first = ceiling_divide(channels, tile.lanes), point * outputs + block * tile.block
        registers = kind(frame, product, pixels, (0, point, block), vectors, 0, 1, 0)
        for pixel, totals in zip(pixels, registers.totals(), strict=True):
            for start, total in zip(range(0, channels, tile.lanes), totals, strict=True):
                lanes = min(channels - start, tile.lanes)
                at = (*pixel, first + start + frame.lanes(lanes))
                frame.store(buffer, at, total.part(0, lanes))

    blocks, rest = divmod(outputs, tile.block)
    with b.loop(tile.layer.groups) as point:
        if blocks:
            with b.loop(blocks) as block:
                emit_tile(point, block, tile.block)
        if rest:
            emit_tile(point, blocks, rest)
