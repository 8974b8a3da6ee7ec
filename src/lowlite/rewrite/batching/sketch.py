"""The views of a tensor that holds several copies of the original's."""

import math
from collections.abc import Sequence

import numpy as np

from lowlite.model import Operator, Tensor
from lowlite.model.editing import rewired
from lowlite.rewrite.facts import Facts, Shape
from lowlite.rewrite.rules import require
from lowlite.rewrite.sketch import Sketch, aligned


def stacked(shape: Sequence[int], copies: int) -> Shape:
    return copies * math.prod(shape[:1]), *shape[1:]


class BatchSketch(Sketch):
    """Its methods take the original's tensors. `node` reads and writes the stacked ones."""

    def __init__(
        self, original: Operator, twins: dict[Tensor, Tensor], facts: Facts, copies: int
    ) -> None:
        super().__init__(rewired(original, twins), facts)
        self._twins, self.copies = twins, copies

    def varies(self, x: Tensor | None) -> bool:
        return x in self._twins

    def require_shared(self, *operands: Tensor | None) -> None:
        """All copies have the same operands, such as weights. Only a layer's state may differ."""
        varying = [x for x in operands if x and self.varies(x) and not x.is_variable]
        require(not varying, "more than its first operand depends on the inputs")

    def stack(self, x: Tensor) -> Tensor:
        """As [copies * n, ...]. A tensor that all copies share is repeated."""
        if self.varies(x):
            return self._twins[x]
        shape, x = stacked(x.shape, self.copies), self.with_rank(x, 1)
        multiples = [self.copies] + [1] * (len(shape) - 1)
        if self.facts.is_known(x):
            return self.stored(np.tile(self.facts.value(x), multiples), x)
        return self.emit("TILE", [x, multiples], shape)

    def lift(self, x: Tensor, rank: int = 0) -> Tensor:
        """As [copies, n, ...], with the original's shape first brought to this rank."""
        return self.reshape(self.stack(x), (self.copies, *aligned(x.shape, rank)))

    def lifted(self, x: Tensor) -> Shape:
        return self.copies, *x.shape
