"""A model's layers, and the copies of it that show them: tapped, cut apart or cut short."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lowlite.model import Graph, Model, Operator, Tensor, editing

_READ_ONLY_SHAPES = ("SHAPE", "RANK")
# What both engines hand over as arrays.
_READABLE = ("FLOAT16", "FLOAT32", "FLOAT64", "COMPLEX64", "COMPLEX128", "BOOL", "STRING")
_READABLE_INTEGERS = tuple(f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64))


@dataclass(frozen=True, eq=False)
class LayerOutput:
    """One output of a node of the main graph."""

    node: int
    operator: Operator
    tensor: Tensor


def is_readable(tensor: Tensor) -> bool:
    return tensor.type in _READABLE or tensor.type in _READABLE_INTEGERS


def layers_of(graph: Graph) -> list[LayerOutput]:
    """Those that follow from data. Unpacked weights and sizes are part of their users."""
    varying: set[Tensor | None] = set(graph.inputs)
    layers = []
    for node, operator in enumerate(graph.operators):
        reads_data = operator.op not in _READ_ONLY_SHAPES and not varying.isdisjoint(
            operator.inputs
        )
        is_result = any(tensor in graph.outputs for tensor in operator.outputs)
        if reads_data or is_result or editing.has_effects(operator):
            varying.update(operator.outputs)
            layers += [LayerOutput(node, operator, x) for x in operator.outputs if is_readable(x)]
    return layers


def tapped(model: Model, tensors: Iterable[Tensor]) -> Model:
    """With these as its outputs. Being an output is the only way out of a delegate."""
    graph = model.graphs[0]
    return _with_main(model, dataclasses.replace(graph, outputs=list(tensors)))


def cut_short(model: Model, tensor: Tensor) -> Model:
    """With only what leads to this tensor, none of it tapped."""
    graph = model.graphs[0]
    operators = editing.live_operators(graph.operators, [tensor])
    return _with_main(model, dataclasses.replace(graph, operators=operators, outputs=[tensor]))


def cut_apart(
    model: Model, outputs: Sequence[Tensor], given: Mapping[Tensor, np.ndarray]
) -> tuple[Model, list[np.ndarray]]:
    """With new inputs in the place of the `given` tensors, wherever those are read.

    Also returns the values of the new inputs, which follow the model's own.
    """
    graph = model.graphs[0]
    read = {tensor for operator in graph.operators for tensor in operator.inputs}
    stand_ins = {
        tensor: dataclasses.replace(tensor, shape=array.shape, shape_signature=None)
        for tensor, array in given.items()
        if tensor in read
    }
    operators = [
        dataclasses.replace(x, inputs=[t and stand_ins.get(t, t) for t in x.inputs])
        for x in graph.operators
    ]
    inputs = [*graph.inputs, *stand_ins.values()]
    apart = Graph(graph.name, list(graph.tensors), inputs, list(outputs), operators)
    editing.add_tensors(apart, stand_ins.values())
    return _with_main(model, apart), [given[tensor] for tensor in stand_ins]


def _with_main(model: Model, graph: Graph) -> Model:
    return Model([graph, *model.graphs[1:]])
