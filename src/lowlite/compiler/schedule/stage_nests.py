"""The loops of a kernel whose stores are stages: over bands of rows, and then within each band."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lowlite import ir
from lowlite.compiler.schedule.kernel import Kernel, Store
from lowlite.compiler.schedule.nests import Nest, loops
from lowlite.compiler.schedule.vectorizing import VectorNest, cheapest_nest
from lowlite.ir import Node
from lowlite.machines.description import Machine

# For each argument that goes on the stack: its number, and the bytes in one of its rows.
Private = tuple[tuple[int, int], ...]


class RowPass(NamedTuple):
    """One pass over a band. It runs the next stage, or several that reduce the same terms."""

    nest: VectorNest  # over [row of the band, ...]
    stores: int


@dataclass(frozen=True)
class StagedNest(Nest):
    rows: int
    height: int  # of a band
    passes: tuple[RowPass, ...]
    private: Private

    @property
    def body(self) -> str:
        return f"{self.height} rows through {len(self.passes)} stages"


def row_axes(shape: tuple[int, ...], rows: int) -> int | None:
    """How many of the leading axes make up that many rows, if any do."""
    return next((n for n in range(len(shape) + 1) if math.prod(shape[:n]) == rows), None)


def reductions_for(kernel: Kernel, stores: Sequence[Store]) -> list[Node]:
    nodes = ir.schedule([store.value for store in stores], kernel.inputs)
    return [node for node in nodes if node.primitive == "reduce"]


def staged_nest(
    kernel: Kernel, machine: Machine, is_shared: bool, rows: int, height: int, private: Private
) -> StagedNest:
    passes: list[RowPass] = []
    for number, store in enumerate(kernel.stores):
        first = number - passes[-1].stores if passes else 0
        if passes and _can_share(kernel, kernel.stores[first : number + 1], rows):
            passes[-1] = RowPass(passes[-1].nest, passes[-1].stores + 1)
            continue
        shape = rows, *store.value.shape[row_axes(store.value.shape, rows) :]
        band = ir.slice_axis(ir.reshape(store.value, shape), 0, 0, height)
        buffer = store.buffer.reshaped(shape)
        assert buffer is not None
        alone = Kernel([Store(band, buffer)], kernel.inputs, ir.schedule([band], kernel.inputs), ())
        passes.append(RowPass(cheapest_nest(alone, alone.stores[0], machine, 0), 1))
    bands = loops({"bands": ir.ceiling_divide(rows, height)}, is_shared and rows > height)
    return StagedNest(bands, rows, height, tuple(passes), private)


def _can_share(kernel: Kernel, stores: Sequence[Store], rows: int) -> bool:
    """Whether one pass can run these stores, such as a minimum and a maximum of the same terms.

    Each must write one number for each row, so that it may still read the stores before it.
    """
    each = [reductions_for(kernel, [store]) for store in stores]
    terms = {(x.operands, x["axes"]) for nodes in each for x in nodes}
    shapes = {store.value.shape for store in stores}
    return all(each) and len(terms) == len(shapes) == 1 and stores[0].value.size == rows
