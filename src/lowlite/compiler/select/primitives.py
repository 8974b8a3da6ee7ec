"""Primitives that exist only between the compiler's passes and the code generator."""

import numpy as np

from lowlite.compiler.select.tiles import DepthwiseTile, ProductTile
from lowlite.ir import Type, Value, dilated
from lowlite.ir.primitives import primitive


@primitive
def windows(
    x: Value, *, window: tuple[int, ...], strides: tuple[int, ...], dilations: tuple[int, ...]
) -> Type:
    """A view with every axis twice: result[*i, *k] = x[i * stride + k * dilation]."""
    axes = zip(x.shape, window, strides, dilations, strict=True)
    counts = [(size - dilated(k, dilation)) // stride + 1 for size, k, stride, dilation in axes]
    return Type(x.dtype, (*counts, *window))


@primitive
def recode(x: Value, *, offset: int, dtype: np.dtype, largest: int | None = None) -> Type:
    """x + offset in another integer type, which holds it. `largest` may bound its magnitude."""
    return Type(dtype, x.shape)


@primitive
def tiled_product(x: Value, weights: Value, *bias: Value, tile: ProductTile) -> Type:
    """A two-dimensional convolution without padding or zero points, on packed weights."""
    return Type(tile.dot.total, tile.layer.shape)


@primitive
def scaled_product(x: Value, weights: Value, scales: Value, *, tile: ProductTile) -> Type:
    """Like `tiled_product`, but each row of the window is summed alone, and then scaled."""
    return Type(scales.dtype, tile.layer.shape)


@primitive
def tiled_depthwise(x: Value, weights: Value, *bias: Value, tile: DepthwiseTile) -> Type:
    """Like `tiled_product`, with one channel to a group."""
    return Type(tile.dot.total, tile.layer.shape)


@primitive
def winograd_inputs(x: Value, *gains: Value, side: int, shape: tuple[int, ...]) -> Type:
    """A pixel for each side-by-side patch of outputs. Its channels are [point, channel of x].

    With `gains`, which weigh each channel's squares, a patch of very uneven inputs is given a NaN.
    """
    images, height, width, channels = x.shape
    patches = images * ((height - 2) // side) * ((width - 2) // side)
    return Type(x.dtype, (1, 1, patches, (side + 2) ** 2 * channels))


@primitive
def winograd_outputs(products: Value, *direct: Value, side: int, shape: tuple[int, ...]) -> Type:
    """The image whose transformed patches these are. Integers are `WINOGRAD_SCALES` too large.

    `direct` is the input, and the weights a register of outputs at a time. With them, a patch that
    is not finite is computed again, as a plain convolution.
    """
    return Type(products.dtype, shape)


WINOGRAD_SCALES = {2: 2**2, 4: 24**2}
TILED = frozenset({"tiled_product", "scaled_product", "tiled_depthwise"})
