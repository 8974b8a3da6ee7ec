"""A record of a model's graphs, from which to tell what an edit has changed."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from lowlite.model import elements
from lowlite.model.graph import Graph, Model, Tensor


@dataclass(frozen=True, eq=False)
class Baseline:
    graphs: list[Graph]  # with lists and nodes of their own, but the model's tensors
    sizes: dict[Tensor, int]
    metadata: dict[str, bytes]

    @staticmethod
    def of(model: Model) -> "Baseline":
        sizes = {tensor: size_of(tensor) for graph in model.graphs for tensor in graph.tensors}
        return Baseline(list(map(_detached, model.graphs)), sizes, dict(model.metadata))

    def describes(self, model: Model) -> bool:
        is_wired_alike = list(map(_wiring, self.graphs)) == list(map(_wiring, model.graphs))
        return is_wired_alike and all(size_of(x) == size for x, size in self.sizes.items())

    def number_of(self, graph: Graph) -> int | None:
        """The index that a graph had, if it is not new. No tensor belongs to two graphs."""
        tensors = set(graph.tensors)
        shared = (n for n, old in enumerate(self.graphs) if not tensors.isdisjoint(old.tensors))
        return next(shared, None)


def size_of(tensor: Tensor) -> int:
    """The bytes that a runtime sets aside for it before a run."""
    if tensor.is_constant or tensor.type in elements.OBJECT_TYPES:
        return 0
    return elements.stored_size(tensor.type, math.prod(tensor.shape))


def _detached(graph: Graph) -> Graph:
    operators = [
        dataclasses.replace(x, inputs=[*x.inputs], outputs=[*x.outputs], options={**x.options})
        for x in graph.operators
    ]
    return Graph(graph.name, [*graph.tensors], [*graph.inputs], [*graph.outputs], operators)


def _wiring(graph: Graph) -> tuple[Any, ...]:
    nodes = [(node.op, node.inputs, node.outputs, node.subgraphs) for node in graph.operators]
    return graph.tensors, graph.inputs, graph.outputs, nodes
