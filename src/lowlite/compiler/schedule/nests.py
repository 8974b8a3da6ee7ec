"""The loops of each kind of kernel. Codegen renders them as they are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from lowlite.compiler.schedule.kernel import Kernel
from lowlite.compiler.select.primitives import MOST_ATTENTION_ROWS, MOST_STACK_BYTES
from lowlite.compiler.select.tiles import DepthwiseTile, ProductTile, Sweep, choose_sweep
from lowlite.ir import Dimension, Node, ceiling_divide
from lowlite.machines.description import Machine

Size = TypeVar("Size", int, Dimension)

# Four threads take ceil(n / 4) rounds for n trips. From this n on, they are at least 85% busy.
FAIR_TRIPS = 14
ATTENTION_CHUNK = 96  # keys. It is a whole number of tiles for most heights


@dataclass(frozen=True)
class Loop:
    over: str
    trips: int
    is_shared: bool = False  # whether threads divide its trips
    count: str = ""  # the argument that gives its trips, if `trips` is only the most
    end: str = ""  # the argument that gives where they end, if they need not start at 0


@dataclass(frozen=True)
class Nest:
    """One loop within another, outermost first."""

    loops: tuple[Loop, ...]

    @property
    def body(self) -> str:
        """What one trip of the innermost loop does, for people."""
        return ""


def loops(trips: dict[str, int], is_shared: bool = False) -> tuple[Loop, ...]:
    """If they are shared, threads divide the outermost that divides fairly, or else the longest."""
    fair = (name for name, count in trips.items() if count >= FAIR_TRIPS or count % 8 == 0)
    shared = next(fair, max(trips, key=trips.__getitem__, default="")) if is_shared else None
    return tuple(Loop(name, count, name == shared) for name, count in trips.items())


def axes(sizes: Sequence[Size]) -> dict[str, Size]:
    return {f"axis {axis}": size for axis, size in enumerate(sizes)}


@dataclass(frozen=True)
class ProductNest(Nest):
    """Within the loops: `blocks` register tiles, then one for the layer's last `rest` channels."""

    sweep: Sweep
    blocks: int
    rest: int
    panel_blocks: int  # between a block and the one that it prefetches

    @property
    def body(self) -> str:
        parts = [f"{self.blocks} blocks"] * bool(self.blocks)
        parts += [f"{self.rest} channels"] * bool(self.rest)
        return f"{self.sweep.rows} pixels by {' and '.join(parts)}"


def block_bytes(node: Node) -> int:
    weights = node.operands[1]
    return node["tile"].strips * math.prod(weights.shape[3:]) * weights.dtype.itemsize


def product_nests(kernel: Kernel, node: Node, machine: Machine, is_shared: bool) -> list[Nest]:
    """For each panel of weights that fits the cache, for each tile of pixels, for each block."""
    tile: ProductTile = node["tile"]
    buffers = [kernel.stores[0].buffer, *kernel.inputs.values()]
    is_evenly_spaced = tile.layer.is_pointwise and all(x.is_dense for x in buffers)
    images, height, width, _ = tile.layer.shape
    _, rows, columns, _ = kernel.extent(node.result)
    # A line of tiles must not run on through the padding at the end of a row or of an image.
    has_open_images = rows != height and images > 1
    line = height * width if has_open_images else 0
    line = width if columns != width and tile.pixels > width else line
    sweep = choose_sweep(tile, is_evenly_spaced, machine, line)
    is_by_rows = has_open_images and sweep.line == width
    lines = {"images": images, "rows": height} if is_by_rows else {"lines": sweep.lines}

    fitting = machine.cache_bytes // 4 // block_bytes(node)
    if is_shared and sweep.tiles < FAIR_TRIPS and tile.pixels < tile.layer.shape[3]:
        fitting = 1  # with few pixels, threads divide the weights instead
    blocks, rest = divmod(tile.layer.outputs, tile.block)
    panel = max((n for n in range(1, min(fitting, blocks) + 1) if blocks % n == 0), default=1)
    # Groups whose weights all fit share a panel, so that the pixels are passed over only once.
    groups = tile.layer.groups if math.prod(node.operands[1].shape[1:3]) <= fitting else 1

    def nest(panels: int, blocks: int, rest: int) -> Nest:
        trips = {"weight sets": tile.batches, "groups": tile.layer.groups // groups}
        trips |= {"panels": panels, **lines, "tiles": sweep.tiles // sweep.lines}
        nested = (*loops(trips, is_shared), Loop("groups of a panel", groups))
        # Its cycles follow from the rest, and a float would only lengthen the kernel's key.
        return ProductNest(nested, replace(sweep, cycles=0), blocks, rest, panel)

    if blocks <= panel:
        return [nest(1, blocks, rest)]
    return [nest(blocks // panel, panel, 0), *([nest(1, 0, rest)] if rest else [])]


def depthwise_nests(kernel: Kernel, node: Node, machine: Machine, is_shared: bool) -> list[Nest]:
    tile: DepthwiseTile = node["tile"]
    images, height, width, _ = tile.layer.shape
    trips = {"images": images, "rows": height, "tiles": ceiling_divide(width, tile.pixels)}
    return [Nest((*loops(trips, is_shared), Loop("blocks", len(tile.channels))))]


@dataclass(frozen=True)
class PatchNest(Nest):
    """Over Winograd's patches, and their channels `lanes` at a time."""

    lanes: int

    @property
    def body(self) -> str:
        return f"a patch of {self.lanes} channels"


def patches_of(node: Node) -> tuple[int, int, int]:
    images, height, width, _ = node["shape"]
    return images, ceiling_divide(height, node["side"]), ceiling_divide(width, node["side"])


def _patch_nest(node: Node, channels: int, lanes: int, is_shared: bool) -> Nest:
    trips = dict(zip(("images", "rows", "columns"), patches_of(node), strict=True))
    trips["channels"] = ceiling_divide(channels, lanes)
    return PatchNest(loops(trips, is_shared), lanes)


def winograd_input_nests(
    kernel: Kernel, node: Node, machine: Machine, is_shared: bool
) -> list[Nest]:
    x, *gains = node.operands
    lanes = _input_lanes(node, machine)
    if not gains:
        return [_patch_nest(node, x.shape[3], lanes, is_shared)]
    # The verdict on a patch takes all of its channels, so threads divide only the patches.
    patches = Loop("patches", math.prod(patches_of(node)), is_shared)
    return [PatchNest((patches, Loop("channels", ceiling_divide(x.shape[3], lanes))), lanes)]


def winograd_output_nests(
    kernel: Kernel, node: Node, machine: Machine, is_shared: bool
) -> list[Nest]:
    return [_patch_nest(node, node["shape"][3], _output_lanes(node, machine), is_shared)]


def _input_lanes(node: Node, machine: Machine) -> int:
    x = node.operands[0]
    return int(min(x.shape[3], machine.vector_bytes // x.dtype.itemsize))


def _output_lanes(node: Node, machine: Machine) -> int:
    """Integers are narrowed two registers at a time."""
    registers = 1 if node.result.dtype.kind == "f" else 2
    return int(min(node["shape"][3], registers * machine.lanes))


@dataclass(frozen=True)
class FusedPatchNest(Nest):
    """Over tiles of Winograd's patches, each of which goes through all three stages."""

    patches: int
    input_lanes: int
    output_lanes: int

    @property
    def body(self) -> str:
        return f"{self.patches} patches"


def fused_winograd_nests(
    kernel: Kernel, node: Node, machine: Machine, is_shared: bool
) -> list[Nest]:
    tiles = ceiling_divide(node["tile"].pixels, node["patches"])
    lanes = _input_lanes(node, machine), _output_lanes(node, machine)
    return [FusedPatchNest(loops({"tiles": tiles}, is_shared), node["patches"], *lanes)]


@dataclass(frozen=True)
class AttentionNest(Nest):
    """Both products have a tile of `rows` keys or channels, by `vectors` registers of queries."""

    lanes: int
    vectors: int
    rows: int
    chunk: int  # keys, whose weights wait in the first-level cache between the products

    @property
    def queries(self) -> int:
        return self.vectors * self.lanes

    @property
    def body(self) -> str:
        return f"{self.queries} queries by {self.chunk} keys at a time"


def attention_nests(kernel: Kernel, node: Node, machine: Machine, is_shared: bool) -> list[Nest]:
    (heads, queries, channels), (_, keys, depth) = node.result.shape, node.operands[1].shape
    # For each query, the stack holds itself, its output, a chunk of weights and a few numbers.
    numbers = depth + channels + ATTENTION_CHUNK + 3 * MOST_ATTENTION_ROWS
    most = min(queries // machine.lanes, MOST_STACK_BYTES // (numbers * machine.vector_bytes), 4)

    def nest(vectors: int) -> AttentionNest:
        rows = min((machine.registers - 1) // vectors - 1, MOST_ATTENTION_ROWS)
        trips = {"heads": heads, "tiles": ceiling_divide(queries, vectors * machine.lanes)}
        chunks = ceiling_divide(keys, ATTENTION_CHUNK)
        chunk = ceiling_divide(keys, chunks * rows) * rows
        return AttentionNest(loops(trips, is_shared), machine.lanes, vectors, rows, chunk)

    def cycles(nest: AttentionNest) -> float:
        """For each key and channel. A load takes a slot in the front end, even beside products."""
        products, loads = nest.vectors, 1 + nest.vectors / nest.rows
        return nest.loops[1].trips * (max(products, loads) + loads / 4)

    return [min(map(nest, range(1, most + 1)), key=cycles)]


def scatter_nests(kernel: Kernel, node: Node, machine: Machine, is_shared: bool) -> list[Nest]:
    x, updates, *indices = node.operands
    return [Nest(loops(axes(updates.shape[: updates.rank - x.rank + len(indices)])))]


def scan_nests(kernel: Kernel, node: Node, machine: Machine, is_shared: bool) -> list[Nest]:
    return [Nest(loops(axes(node.result.shape[: node["axis"]])))]


def sort_nests(kernel: Kernel, node: Node, machine: Machine, is_shared: bool) -> list[Nest]:
    return [Nest(loops(axes(node.result.shape[:-1])))]


# By the primitive that shapes them. Any other kernel has the nests of `vectorizing`.
NESTS = {
    "tiled_product": product_nests,
    "scaled_product": product_nests,
    "tiled_depthwise": depthwise_nests,
    "attention": attention_nests,
    "fused_winograd": fused_winograd_nests,
    "winograd_inputs": winograd_input_nests,
    "winograd_outputs": winograd_output_nests,
    "scatter": scatter_nests,
    "scan": scan_nests,
    "sort_indices": sort_nests,
    "suppress": sort_nests,
}
