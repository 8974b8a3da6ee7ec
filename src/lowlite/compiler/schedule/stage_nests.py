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


class Pass(NamedTuple):
    """Covers [row of the band, ...] for the next few `stores`, which all reduce the same terms."""

    nest: VectorNest
    stores: int


@dataclass(frozen=True)
class StagedNest(Nest):
    rows: int
    height: int  # of a band
    passes: tuple[Pass, ...]
    private: tuple[tuple[int, int], ...]  # arguments that go on the stack, and a row's bytes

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
    kernel: Kernel,
    machine: Machine,
    is_shared: bool,
    rows: int,
    height: int,
    private: tuple[tuple[int, int], ...],
) -> StagedNest:
    passes: list[Pass] = []
    for number, store in enumerate(kernel.stores):
        first = number - passes[-1].stores if passes else 0
        if passes and _can_share(kernel, kernel.stores[first : number + 1], rows):
            passes[-1] = Pass(passes[-1].nest, passes[-1].stores + 1)
            continue
        shape = rows, *store.value.shape[row_axes(store.value.shape, rows) :]
        band = ir.slice_axis(ir.reshape(store.value, shape), 0, 0, height)
        buffer = store.buffer.reshaped(shape)
        assert buffer is not None
        alone = Kernel([Store(band, buffer)], kernel.inputs, ir.schedule([band], kernel.inputs), ())
        passes.append(Pass(cheapest_nest(alone, alone.stores[0], machine, 0), 1))
    bands = loops({"bands": ir.ceiling_divide(rows, height)}, is_shared and rows > height)
    return StagedNest(bands, rows, height, tuple(passes), private)


def _can_share(kernel: Kernel, stores: Sequence[Store], rows: int) -> bool:
    """Such as a minimum and a maximum. With one number to a row, each may read those before."""
    each = [reductions_for(kernel, [store]) for store in stores]
    terms = {(x.operands, x["axes"]) for nodes in each for x in nodes}
    shapes = {store.value.shape for store in stores}
    return all(each) and len(terms) == len(shapes) == 1 and stores[0].value.size == rows
