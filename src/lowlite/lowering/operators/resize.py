"""Resizing images: a gather along each axis, from tables that fold to constants."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lowlite import ir
from lowlite.lowering.operation import Operand, Operation, lowers
from lowlite.lowering.windows import check_images


@dataclass(frozen=True)
class _Grid:
    """Where the output's pixels lie in the input."""

    size: tuple[Any, ...]
    align_corners: bool
    half_pixel_centers: bool

    def ratio(self, x: ir.Value, axis: int) -> tuple[ir.Value, ir.Value]:
        """Input pixels for each output pixel, as a numerator and a denominator."""
        before, after = (ir.constant(n, np.int32) for n in (x.shape[axis], self.size[axis - 1]))
        if not self.align_corners:
            return before, after
        return ir.select(after > 1, before - 1, before), ir.maximum(after - 1, 1)

    def centres(self, x: ir.Value, axis: int) -> ir.Value:
        """Positions in float32, which is what decides the neighbours in LiteRT."""
        before, after = (ir.convert(n, np.float32) for n in self.ratio(x, axis))
        index = ir.iota([self.size[axis - 1]], dtype=np.float32)
        return (index + 0.5 if self.half_pixel_centers else index) * (before / after)

    def resized(self, name: str, method: Callable[[ir.Value], ir.Value], x: ir.Value) -> ir.Value:
        """Every method repeats a lone pixel, and the compiler can use the fact."""
        if x.shape[1:3] == (1, 1):
            return ir.broadcast(x, (x.shape[0], *self.size, x.shape[3]))
        return ir.composite(name, method, x, **vars(self))

    def nearest(self, x: ir.Value) -> ir.Value:
        y = x
        for axis in (1, 2):
            centres = self.centres(x, axis)
            index = ir.convert(centres, np.int32)
            if self.align_corners:
                index += ir.convert(centres - ir.floor(centres) >= 0.5, np.int32)
            y = ir.gather(y, ir.minimum(index, x.shape[axis] - 1), axis=axis)
        return y

    def positions(self, x: ir.Value, axis: int) -> ir.Value:
        centres = self.centres(x, axis)
        return centres - 0.5 if self.half_pixel_centers else centres

    def coarse_positions(self, x: ir.Value, axis: int) -> ir.Value:
        """The reference kernel's for signed integers, which steps by a multiple of 2**-10."""
        before, after = (ir.convert(n, np.int64) for n in self.ratio(x, axis))
        step = (before * 1024 + (after >> 1)) / after
        fixed = ir.iota([self.size[axis - 1]], dtype=np.int64) * step
        fixed = fixed + (step >> 1) - 512 if self.half_pixel_centers else fixed
        return ir.convert(fixed, np.float64) / 1024

    def interpolate(
        self,
        x: ir.Value,
        positions: Callable[[ir.Value, int], ir.Value],
        blend: Callable[[ir.Value, ir.Value, ir.Value, int], ir.Value],
    ) -> ir.Value:
        """Two passes, the smaller intermediate first. On a tie, the large one reads whole rows."""
        tall, wide = self.size[0] * x.shape[2], x.shape[1] * self.size[1]
        y = x
        for turn, axis in enumerate((1, 2) if ir.bounds(tall - wide)[1] < 0 else (2, 1)):
            inside = ir.clamp(positions(x, axis), 0, x.shape[axis] - 1)
            lower, upper, fraction = _neighbours(inside, x, axis)
            y = blend(
                ir.gather(y, lower, axis=axis), ir.gather(y, upper, axis=axis), fraction, turn
            )
        return y

    def bilinear(self, x: ir.Value) -> ir.Value:
        return self.interpolate(x, self.positions, lambda a, b, weight, _: a + (b - a) * weight)

    def bilinear_fixed(self, x: ir.Value, coarse: bool) -> ir.Value:
        """Weights of 10 bits with ties away from zero, or XNNPACK's 11 bits with ties up."""
        bits = 10 if coarse else 11

        def blend(a: ir.Value, b: ir.Value, fraction: ir.Value, turn: int) -> ir.Value:
            dtype = np.int64 if turn == 1 and x.dtype.itemsize > 1 else np.int32
            a, b, weight = (ir.convert(v, dtype) for v in (a, b, ir.round(fraction * 2**bits)))
            return (a << bits) + (b - a) * weight

        total = self.interpolate(x, self.coarse_positions if coarse else self.positions, blend)
        if coarse:
            total -= ir.convert(total < 0, total.dtype)
        return ir.convert((total + 2 ** (2 * bits - 1)) >> 2 * bits, x.dtype)

    def bilinear_unsigned(self, x: ir.Value) -> ir.Value:
        """The reference kernel for uint8, whose float32 roundings do not separate."""
        top, bottom, down = _neighbours(self.positions(x, 1), x, 1)
        left, right, across = _neighbours(self.positions(x, 2), x, 2)
        terms = [
            ir.convert(ir.gather(ir.gather(x, row, axis=1), column, axis=2), np.float32) * u * v
            for column, v in ((left, 1 - across), (right, across))
            for row, u in ((top, 1 - down), (bottom, down))
        ]
        return ir.convert(sum(terms[1:], terms[0]) + 0.5, x.dtype)


def _neighbours(positions: ir.Value, x: ir.Value, axis: int) -> tuple[ir.Value, ir.Value, ir.Value]:
    """The pixels on either side, and the second one's weight, shaped to broadcast."""
    lower = ir.maximum(ir.floor(positions), 0)
    upper = ir.minimum(ir.ceil(positions), x.shape[axis] - 1)
    fraction = ir.reshape(positions - lower, [*positions.shape, *[1] * (3 - axis)])
    return ir.convert(lower, np.int32), ir.convert(upper, np.int32), fraction


def _grid(op: Operation, x: Operand, size: Operand) -> _Grid:
    check_images(x.value)
    ir.require(
        size.value.size == 2, f"its size must be a height and a width, not {size.value.type}"
    )
    sizes = op.sizes(size, low=1)
    fit = all(1 <= n <= 2**24 for n in sizes if isinstance(n, int))
    ir.require(fit and 0 not in x.shape[1:3], f"it cannot resize {x.value.type} to {sizes}")
    return _Grid(tuple(sizes), op["align_corners"], op["half_pixel_centers"])


@lowers("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest_neighbor(op: Operation, x: Operand, size: Operand) -> ir.Value:
    grid = _grid(op, x, size)
    return grid.resized("resize_nearest", grid.nearest, x.value)


@lowers("RESIZE_BILINEAR")
def resize_bilinear(op: Operation, x: Operand, size: Operand) -> ir.Value:
    grid = _grid(op, x, size)
    both = grid.align_corners and grid.half_pixel_centers
    ir.require(not both, "align_corners and half_pixel_centers exclude each other")
    resize = partial(grid.resized, "resize_bilinear")
    if ir.is_float(x.dtype):
        return ir.convert(resize(grid.bilinear, ir.convert(x.value, np.float32)), x.dtype)
    ir.require(x.dtype in (np.int8, np.uint8, np.int16), f"it cannot resize {x.dtype}")
    if x.dtype == np.uint8 and op.exact:
        return resize(grid.bilinear_unsigned, x.value)
    if grid.size == x.shape[1:3]:
        return x.value
    # Coarse positions drift by more than a step, so they are kept wherever LiteRT has no other.
    xnnpack = x.dtype == np.int8 and size.tensor.is_constant and not op.exact
    coarse = x.dtype != np.uint8 and not xnnpack
    return resize(partial(grid.bilinear_fixed, coarse=coarse), x.value)
