"""Which nodes of a graph the delegate takes, and the code for each partition of them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lowlite.jit.library import Library
from lowlite.jit.loader import Loader
from lowlite.model import Model, Tensor
from lowlite.runtime.instance import Instance
from lowlite.system.forks import delaying_forks

if TYPE_CHECKING:
    from lowlite.lowering import Context

Preview = Callable[[Sequence[int]], list[list[int]]]

_ONLY_IN_XNNPACK = "Convolution2DTransposeBias"


class Claim:
    """The `nodes` of one graph that are delegated, and why the `refused` ones cannot be.

    Weights often pass through a DEQUANTIZE or DENSIFY, which LiteRT puts in the first partition
    wherever they are used. Each partition folds those that it needs, so that they stay constants.
    """

    def __init__(self, loader: Loader, model: Model, number: int) -> None:
        self._loader, self._library, self._number = loader, Library(loader), number
        self._model, self.graph = model, model.graphs[number]
        self._key = loader.key("delegate", number)
        self.nodes: list[int] = []
        self.refused: dict[int, str] = {}
        self._folded = self._find_folded()

    def take(self, offered: Collection[int], preview: Preview, is_choosy: bool) -> None:
        """Claim what compiles. If `is_choosy`, leave too what LiteRT would do better.

        A refusal can split a partition, and so hide from a node a shape that is computed in the
        other half. So the partitions are tried until they all compile.
        """
        nodes = set(offered)
        while True:
            nodes -= self._weights_for_xnnpack(nodes, is_choosy)
            parts = [self._with_weights(subset) for subset in preview(sorted(nodes))]
            refused, dynamic = self._survey(parts)
            if not refused:
                self.nodes = sorted(nodes)
                return
            self.refused |= refused
            self._folded = self._find_folded()
            nodes -= refused.keys() | (self._downstream(dynamic) if is_choosy else set())

    def _survey(self, parts: list[list[int]]) -> tuple[dict[int, str], Sequence[int]]:
        key = self._loader.key(self._key, parts)
        if (found := self._loader.cache.read(key)) is None:
            with self._lowering() as context:
                from lowlite.lowering.parts import survey

                found = survey(context, self._number, parts)
            self._loader.cache.write(key, found)
        return found

    @contextmanager
    def _lowering(self) -> Iterator[Context]:
        with delaying_forks():
            from lowlite.lowering import Context

            yield Context(self._model, self._loader.exact)

    def _downstream(self, nodes: Collection[int]) -> set[int]:
        """After a size that depends on data, every new size would be a compilation."""
        found, reached = set(), set[Tensor | None]()
        for index, operator in enumerate(self.graph.operators):
            if index in nodes or reached.intersection(operator.inputs):
                found.add(index)
                reached.update(operator.outputs)
        return found

    # Weights

    def _is_stored(self, tensor: Tensor) -> bool:
        return tensor.is_constant and tensor not in self.graph.inputs

    def _find_folded(self) -> dict[Tensor, int]:
        """The tensors that follow from constants alone, each with the node that writes it."""
        folded: dict[Tensor, int] = {}
        for index, operator in enumerate(self.graph.operators):
            inputs = filter(None, operator.inputs)
            if index not in self.refused and all(x in folded or self._is_stored(x) for x in inputs):
                folded |= dict.fromkeys(operator.outputs, index)
        return folded

    def _with_weights(self, nodes: Collection[int]) -> list[int]:
        """The nodes, and those that make their weights."""
        found, pending = set(), [*nodes]
        while pending:
            if (index := pending.pop()) not in found:
                found.add(index)
                inputs = self.graph.operators[index].inputs
                pending += (self._folded[x] for x in inputs if x in self._folded)
        return sorted(found)

    def _weights_for_xnnpack(self, nodes: Collection[int], is_choosy: bool) -> set[int]:
        """XNNPACK takes a node only if it can see that the weights are constants.

        That makes any node faster, and it lets one that LiteRT has no kernel for run at all.
        """
        others = [
            index
            for index, operator in enumerate(self.graph.operators)
            if index not in nodes and (is_choosy or operator.custom_code == _ONLY_IN_XNNPACK)
        ]
        return set(self._with_weights(others))

    # Partitions

    def borders(
        self, nodes: Sequence[int], outputs: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """What a partition reads in each run, and those of its outputs that it has to write."""
        operators, claimed = self.graph.operators, set(self.nodes)
        written = self._folded.keys() | {x for index in nodes for x in operators[index].outputs}
        reads = dict.fromkeys(x for index in nodes for x in operators[index].inputs if x)
        others = (operator for index, operator in enumerate(operators) if index not in claimed)
        seen = {*self.graph.outputs, *(x for operator in others for x in operator.inputs)}
        return (
            [x for x in reads if x not in written and not self._is_stored(x)],
            [x for x in outputs if x in seen or x not in self._folded],
        )

    def instance(
        self, nodes: Sequence[int], shapes: dict[Tensor, tuple[int, ...]], outputs: Sequence[Tensor]
    ) -> Instance:
        part, ends = self._with_weights(nodes), map(self.graph.tensors.index, (*shapes, *outputs))
        key = self._loader.key(self._key, part, list(ends), list(shapes.values()))
        if (instance := self._library.instance(key)) is None:
            with self._lowering() as context:
                from lowlite.lowering.parts import lower_part

                program = lower_part(context, self._number, part, shapes, outputs)
                instance = self._library.instance(key, program)
        assert instance
        return instance
