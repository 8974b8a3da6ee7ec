"""Primitives that exist only between the compiler's passes and the code generator."""

from typing import NamedTuple

import numpy as np

from lowlite.compiler.select.tiles import DepthwiseTile, ProductTile
from lowlite.ir import Node, Trait, Type, Value, ceiling_divide, dilated, indexing, regions
from lowlite.ir.indexing import Clamped, Position
from lowlite.ir.primitives import primitive
from lowlite.ir.regions import Interval, Region

PRODUCT = Trait.PRODUCT | Trait.ANCHOR | Trait.NEVER_FOLDED
TILED = PRODUCT | Trait.TILED

MOST_STACK_BYTES = 112 * 1024  # for a kernel's arrays; the smallest threads in common use have 128


def _window_position(node: Node, position: Position, clamped: Clamped | None = None) -> Position:
    rank = node.operands[0].rank
    axes = zip(position[:rank], node["strides"], position[rank:], node["dilations"], strict=True)
    return tuple(i * stride + k * dilation for i, stride, k, dilation in axes)


def _window_regions(node: Node, region: Region) -> list[Region]:
    first = _window_position(node, tuple(start for start, _ in region))
    last = _window_position(node, tuple(stop - 1 for _, stop in region))
    return [tuple(Interval(low, high + 1) for low, high in zip(first, last, strict=True))]


def _tiled_regions(node: Node, region: Region) -> list[Region]:
    """What the sums depend on. A kernel may load more, to fill its registers."""
    layer = node["tile"].layer
    space = map(regions.under_windows, region[1:3], layer.window, layer.strides, layer.dilations)
    return [(region[0], *space, regions.input_channels(region[3], layer.depth, layer.outputs))]


@primitive(Trait.VIEW | Trait.NEVER_FOLDED, _window_position, _window_regions)
def windows(
    x: Value, *, window: tuple[int, ...], strides: tuple[int, ...], dilations: tuple[int, ...]
) -> Type:
    """A view with every axis twice: result[*i, *k] = x[i * stride + k * dilation]."""
    axes = zip(x.shape, window, strides, dilations, strict=True)
    counts = [(size - dilated(k, dilation)) // stride + 1 for size, k, stride, dilation in axes]
    return Type(x.dtype, (*counts, *window))


@primitive(Trait.VIEW | Trait.KEEPS_POSITIONS | Trait.NEVER_FOLDED, regions=regions.same)
def recode(x: Value, *, offset: int, dtype: np.dtype, largest: int | None = None) -> Type:
    """x + offset in another integer type, which holds it. `largest` may bound its magnitude."""
    return Type(dtype, x.shape)


@primitive(TILED, regions=_tiled_regions)
def tiled_product(x: Value, weights: Value, *bias: Value, tile: ProductTile) -> Type:
    """A two-dimensional convolution without padding or zero points, on packed weights."""
    return Type(tile.dot.total, tile.layer.shape)


@primitive(TILED, regions=_tiled_regions)
def scaled_product(x: Value, weights: Value, scales: Value, *, tile: ProductTile) -> Type:
    """Like `tiled_product`, but each row of the window is summed alone, and then scaled."""
    return Type(scales.dtype, tile.layer.shape)


@primitive(TILED, regions=_tiled_regions)
def tiled_depthwise(x: Value, weights: Value, *bias: Value, tile: DepthwiseTile) -> Type:
    """Like `tiled_product`, with one channel to a group."""
    return Type(tile.dot.total, tile.layer.shape)


@primitive(Trait.ALWAYS_STORED | Trait.NEVER_FOLDED)
def winograd_inputs(x: Value, *gains: Value, side: int, shape: tuple[int, ...]) -> Type:
    """A pixel for each side-by-side patch of outputs. Its channels are [point, channel of x].

    With `gains`, which weigh each channel's squares, a patch of very uneven inputs is given a NaN.
    """
    images, height, width, channels = x.shape
    patches = images * ((height - 2) // side) * ((width - 2) // side)
    return Type(x.dtype, (1, 1, patches, (side + 2) ** 2 * channels))


@primitive(PRODUCT)
def winograd_outputs(products: Value, *direct: Value, side: int, shape: tuple[int, ...]) -> Type:
    """The image whose transformed patches these are. Integers are `WINOGRAD_SCALES` too large.

    `direct` is the input, and the weights a register of outputs at a time. With them, a patch that
    is not finite is computed again, as a plain convolution.
    """
    return Type(products.dtype, shape)


def _fused_winograd_regions(node: Node, region: Region) -> list[Region]:
    """Whole patches, whose inputs cancel only if all of them are in range."""
    side, channels = node["side"], regions.whole(node.operands[0].shape[3:])
    space = (
        Interval(i // side * side, ceiling_divide(end, side) * side + 2) for i, end in region[1:3]
    )
    return [(region[0], *space, *channels)]


@primitive(TILED, regions=_fused_winograd_regions)
def fused_winograd(
    x: Value,
    weights: Value,
    *checks: Value,
    tile: ProductTile,
    patches: int,
    side: int,
    shape: tuple[int, ...],
) -> Type:
    """`winograd_inputs`, `tiled_product` and `winograd_outputs`, on a few `patches` at a time.

    For floats, `checks` are the direct weights, and then any gains.
    """
    return Type(tile.dot.total, shape)


WINOGRAD_SCALES = {2: 2**2, 4: 24**2}


@primitive(Trait.ALWAYS_STORED | Trait.NEVER_FOLDED, indexing.identity, regions.same)
def materialized(x: Value) -> Type:
    """`x`, in memory of its own. A view is otherwise read in place, however far apart it lies."""
    return x.type


MOST_ATTENTION_ROWS = 8  # keys or channels in a tile. It divides the usual widths of a head


class LogitStep(NamedTuple):
    """An elementwise primitive. Each operand is a "term" or an earlier "step", by its number."""

    primitive: str
    operands: tuple[tuple[str, int], ...]


def _attention_regions(node: Node, region: Region) -> list[Region]:
    heads, queries, _ = region

    def part(position: int, x: Value) -> Region:
        all_heads, rows, columns = regions.whole(x.shape)
        rows = queries if position == 0 else rows
        columns = queries if position > 2 and x.shape[2] > 1 else columns
        return heads if x.shape[0] > 1 else all_heads, rows, columns

    return [part(position, x) for position, x in enumerate(node.operands)]


@primitive(Trait.ALWAYS_STORED | Trait.NEVER_FOLDED, regions=_attention_regions)
def attention(
    queries: Value,
    keys: Value,
    values: Value,
    *terms: Value,
    heads: int,
    steps: tuple[LogitStep, ...],
    beta: float,
) -> Type:
    """result[h, q, c] = sum over k of values[h, k, c] * softmax over k of beta * logits[h, k, q].

    The logits are the last of the `steps`. Step 0 is the sum over d of keys[h, k, d] times
    queries[h, q, d]. The heads of any operand broadcast, and so do all axes of the terms.
    """
    return Type(values.dtype, (heads, queries.shape[1], values.shape[2]))
