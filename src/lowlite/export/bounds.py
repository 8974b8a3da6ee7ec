"""Sizes that vary, in exported code that has a fixed amount of memory."""

from collections.abc import Sequence

from lowlite import ir
from lowlite.compiler.sizes.padder import Padded, pad_to_capacity
from lowlite.compiler.sizes.symbols import OpenSize
from lowlite.errors import UnsupportedError


def pad_to_bounds(program: ir.Program, max_size: int | None) -> Padded:
    """`max_size` bounds each size that depends on the data."""

    def capacity(size: OpenSize) -> int:
        if size.node is None:
            return size.symbol.high
        if (most := max_size or size.bound) is None:
            raise UnsupportedError(
                "it gives a size that depends on the data, and exported code has a fixed amount "
                "of memory. Say how large that size may be with --max-size."
            )
        return most

    return pad_to_capacity(program, capacity)


def axes_of(
    padded: Padded, places: Sequence[ir.Dimension], x: ir.Value
) -> tuple[tuple[int, int | None], ...]:
    """Each axis's largest size, and its place among the sizes that vary."""
    return tuple((padded.capacities[n], places.index(n) if n in places else None) for n in x.shape)
