"""Loops that stop where the needed elements do. Their trips are arguments of the kernel."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from lowlite.compiler.schedule.kernel import Kernel, Store
from lowlite.compiler.schedule.memref import MemRef
from lowlite.compiler.schedule.nests import (
    AttentionNest,
    FusedPatchNest,
    Loop,
    Nest,
    PatchNest,
    ProductNest,
    axes,
    loops,
    patches_of,
)
from lowlite.compiler.schedule.stage_nests import StagedNest, row_axes
from lowlite.compiler.schedule.vectorizing import VectorNest
from lowlite.compiler.sizes.extents import operand_corners, patches_under, prefix
from lowlite.ir import Dimension, Node, Shape, Value, ceiling_divide, larger
from lowlite.ir.dimensions import Symbol, symbols_in

USUAL_FILL = 8  # an open loop is expected to make one in so many of the trips that it may


class Count(NamedTuple):
    value: Dimension
    most: int


Counts = dict[str, Count]


def with_extents(
    kernel: Kernel,
    needed: Mapping[Value, Shape],
    inner: Mapping[Node, Shape],
    lengths: Mapping[Symbol, MemRef],
) -> Kernel:
    """With those extents that the `lengths` decide. Any others are not yet known when it runs."""

    def is_known(extent: object) -> bool:
        return lengths.keys() >= set(symbols_in(extent))

    corners = {
        x: tuple(n if is_known(n) else size for n, size in zip(needed[x], x.shape, strict=True))
        for x in map(kernel.written, kernel.stores)
        if x in needed
    }
    # An anchor's loops drive the stores, which may go on past its own extent to write a mask.
    for node in reversed(kernel.nodes if kernel.anchor and corners else ()):
        if node.result in corners and node is not kernel.anchor:
            corners |= zip(node.operands, operand_corners(node, corners[node.result]), strict=True)
    limits = {x: inner[x] for x in kernel.nodes if x in inner and is_known(inner[x])}
    used = {name: lengths[name] for name in symbols_in((*corners.values(), *limits.values()))}
    return replace(kernel, needed=corners, inner=limits, lengths=used)


def opened(kernel: Kernel, nests: tuple[Nest, ...]) -> tuple[tuple[Nest, ...], Counts]:
    """The nests with their open loops named, and the counts that the kernel then takes."""
    counts = {
        name: count
        for node in kernel.nodes
        for name, count in _within_body(kernel, node).items()
        if count.value != count.most
    }
    result = []
    for number, nest in enumerate(nests):
        if kernel.anchor:
            trips = _around_anchor(kernel, kernel.anchor, nest)
        elif isinstance(nest, StagedNest):
            trips = _over_bands(kernel, nest)
        else:
            trips = _over_vectors(kernel, kernel.stores[number], nest)
        each = []
        for loop in nest.loops:
            if loop.trips > 1 and trips.get(loop.over, loop.trips) != loop.trips:
                loop = replace(loop, count=f"{loop.over} {number}")
                counts[loop.count] = Count(trips[loop.over], loop.trips)
            each.append(loop)
        result.append(replace(nest, loops=_shared_anew(each, nest)))
    return tuple(result), counts


def _shared_anew(nested: list[Loop], nest: Nest) -> tuple[Loop, ...]:
    """An open loop may be too short to divide among threads, whatever its capacity."""
    if not any(loop.is_shared and loop.count for loop in nested):
        return tuple(nested)
    # Any other nest ends in a loop over channels, which is part of its tile.
    is_all_outer = isinstance(nest, VectorNest | StagedNest | AttentionNest | FusedPatchNest)
    candidates = nested if is_all_outer else nested[:-1]
    expected = {x.over: max(x.trips // USUAL_FILL, 2) if x.count else x.trips for x in candidates}
    shared = {loop.over for loop in loops(expected, is_shared=True) if loop.is_shared}
    return tuple(replace(loop, is_shared=loop.over in shared) for loop in nested)


def _over_vectors(kernel: Kernel, store: Store, nest: Nest) -> dict[str, Dimension]:
    assert isinstance(nest, VectorNest)
    corner, split = kernel.extent(kernel.written(store)), nest.split
    outer = [ceiling_divide(n, nest.rows) if i == nest.across else n for i, n in enumerate(corner)]
    vectors = ceiling_divide(prefix(corner[split:], nest.shape[split:]), nest.lanes)
    return axes(outer[:split]) | {"vectors": vectors}


def _over_bands(kernel: Kernel, nest: StagedNest) -> dict[str, Dimension]:
    def rows(x: Value) -> Dimension:
        leading = slice(row_axes(x.shape, nest.rows))
        return prefix(kernel.extent(x)[leading], x.shape[leading])

    most = reduce(larger, (rows(store.value) for store in kernel.stores))
    return {"bands": ceiling_divide(most, nest.height)}


def _around_anchor(kernel: Kernel, node: Node, nest: Nest) -> dict[str, Dimension]:
    corner = kernel.extent(node.result)
    if isinstance(nest, ProductNest):
        return _around_product(node, corner, nest)
    if isinstance(nest, AttentionNest):
        return {"heads": corner[0], "tiles": ceiling_divide(corner[1], nest.queries)}
    if isinstance(nest, FusedPatchNest):
        count = prefix(patches_under(node, corner), patches_of(node))
        return {"tiles": ceiling_divide(count, nest.patches)}
    if isinstance(nest, PatchNest):
        patches = kernel.inner.get(node, patches_of(node))
        patches = patches_under(node, corner) if node.primitive == "winograd_outputs" else patches
        trips = dict(zip(("images", "rows", "columns"), patches, strict=True))
        return trips | {"patches": prefix(patches, patches_of(node))}
    if node.primitive == "tiled_depthwise":
        images, rows, width, _ = corner
        return {"images": images, "rows": rows, "tiles": ceiling_divide(width, node["tile"].pixels)}
    if node.primitive == "scatter":
        indices = kernel.inner.get(node, ())
        is_whole = node.operands[2].shape == tuple(loop.trips for loop in nest.loops)
        return axes(indices) if is_whole else {}
    return axes(corner)


def _around_product(node: Node, corner: Shape, nest: ProductNest) -> dict[str, Dimension]:
    tile, sweep, (images, rows, width, channels) = node["tile"], nest.sweep, corner
    trips: dict[str, Dimension] = {}
    if tile.batches > 1:
        trips["weight sets"], images = images, 1
    if tile.layer.groups == 1 and nest.blocks:
        trips["panels"] = ceiling_divide(channels, tile.block * nest.blocks)
    pixels, shape = (images, rows, width), tile.layer.shape[:3]
    split = 0 if sweep.lines == 1 else 2 if sweep.line == shape[2] else 1  # a line's first axis
    trips["lines"] = prefix(pixels[:split], shape[:split])
    trips["tiles"] = ceiling_divide(prefix(pixels[split:], shape[split:]), sweep.rows)
    return trips | {"images": images, "rows": rows}


def _within_body(kernel: Kernel, node: Node) -> Counts:
    """The counts of the loops that are no part of a nest."""
    x, inner = next(iter(node.operands), node.result), kernel.inner.get(node)
    match node.primitive:
        case "reduce" if inner:
            return {f"terms {axis}": Count(inner[axis], x.shape[axis]) for axis in node["axes"]}
        case "sort_indices" if inner:
            return {"length": Count(inner[-1], x.shape[-1])}
        case "attention" if inner:
            return {"keys": Count(inner[1], node.operands[2].shape[1])}
        case "fused_winograd":
            patches = map(Count, patches_under(node, kernel.extent(node.result)), patches_of(node))
            return dict(zip(("images", "rows", "columns"), patches, strict=True))
        case "scan":
            axis = node["axis"]
            return {"length": Count(kernel.extent(node.result)[axis], x.shape[axis])}
        case "tiled_product":
            tile, counts = node["tile"], {}
            if tile.layer.groups == 1:
                blocks = ceiling_divide(kernel.extent(node.result)[3], tile.block)
                counts["blocks"] = Count(blocks, ceiling_divide(tile.layer.outputs, tile.block))
            return counts | ({"depth": Count(inner[0], tile.steps)} if inner else {})
    return {}
