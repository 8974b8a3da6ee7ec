"""Changing a model's graphs. Edit a `copy`, `replace` operators by a `Draft`'s, then `prune`."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from lowlite.errors import UnsupportedError
from lowlite.model.builder import Builder
from lowlite.model.calls import live_graphs
from lowlite.model.graph import Graph, Model, Operator, Signature, Tensor
from lowlite.model.numbering import current_metadata, set_baseline


class Draft(Builder):
    """Builds operators for an existing graph, whose tensors they may read and write."""

    @property
    def operators(self) -> list[Operator]:
        return self._graph.operators

    def inline(self, graph: Graph, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """Add a copy of the graph's operators. Each of its outputs must be a distinct result."""
        ends = zip(graph.inputs + graph.outputs, [*inputs, *outputs], strict=True)
        twins = _twins(graph.tensors) | dict(ends)
        self.operators.extend(rewired(operator, twins) for operator in graph.operators)


def copy(model: Model) -> Model:
    """A model that can be edited without touching this one. The weights are shared."""
    twins = _twins(tensor for graph in model.graphs for tensor in graph.tensors)
    graphs = [
        Graph(
            graph.name,
            [twins[tensor] for tensor in graph.tensors],
            [twins[tensor] for tensor in graph.inputs],
            [twins[tensor] for tensor in graph.outputs],
            [rewired(operator, twins) for operator in graph.operators],
            dict(graph.extras),
        )
        for graph in model.graphs
    ]
    signatures = [
        Signature(
            signature.key,
            signature.graph,
            {name: twins[tensor] for name, tensor in signature.inputs.items()},
            {name: twins[tensor] for name, tensor in signature.outputs.items()},
        )
        for signature in model.signatures
    ]
    metadata, extras = current_metadata(model), dict(model.extras)
    twin = Model(graphs, signatures, metadata, model.description, model.archive, extras)
    set_baseline(twin)
    return twin


def rewired(operator: Operator, substitutes: dict[Tensor, Tensor]) -> Operator:
    """A copy of the operator that reads and writes the substitutes."""
    return dataclasses.replace(
        operator,
        inputs=[tensor and substitutes.get(tensor, tensor) for tensor in operator.inputs],
        outputs=[substitutes.get(tensor, tensor) for tensor in operator.outputs],
        intermediates=[substitutes.get(tensor, tensor) for tensor in operator.intermediates],
        options=dict(operator.options),
        extras=dict(operator.extras),
    )


def replace(graph: Graph, old: Operator, new: Sequence[Operator]) -> None:
    """Put operators in the place of one. They write its outputs, so names and signatures hold."""
    index = graph.operators.index(old)
    graph.operators[index : index + 1] = new
    add_tensors(graph, (tensor for operator in new for tensor in _tensors_of(operator)))


def append(graph: Graph, operators: Sequence[Operator]) -> None:
    graph.operators += operators
    add_tensors(graph, (tensor for operator in operators for tensor in _tensors_of(operator)))


def add_tensors(graph: Graph, tensors: Iterable[Tensor]) -> None:
    """List the tensors that the graph lacks, numbering any whose name is taken."""
    known, names = set(graph.tensors), {tensor.name for tensor in graph.tensors}
    for tensor in tensors:
        if tensor not in known:
            stem, number = tensor.name, len(graph.tensors)
            while tensor.name in names:
                tensor.name, number = f"{stem}_{number}", number + 1
            known.add(tensor)
            names.add(tensor.name)
            graph.tensors.append(tensor)


def has_effects(operator: Operator) -> bool:
    """Whether running it may matter apart from its outputs."""
    return (
        operator.op in ("CUSTOM", "CALL_ONCE", "IF", "WHILE", "STABLEHLO_CASE", "STABLEHLO_WHILE")
        or not operator.outputs
        or any(tensor.is_variable or tensor.type == "RESOURCE" for tensor in _tensors_of(operator))
    )


def live_operators(operators: Sequence[Operator], outputs: Iterable[Tensor]) -> list[Operator]:
    """Those that the outputs need, and those that have effects."""
    needed: set[Tensor | None] = set(outputs)
    live = []
    for operator in reversed(operators):
        if not needed.isdisjoint(operator.outputs) or has_effects(operator):
            needed.update(operator.inputs)
            live.append(operator)
    return live[::-1]


def results_of(model: Model, number: int) -> list[Tensor]:
    """The graph's outputs, and whatever else its signatures name."""
    results = list(model.graphs[number].outputs)
    for signature in model.signatures:
        if signature.graph == number:
            results += [*signature.inputs.values(), *signature.outputs.values()]
    return results


def prune(model: Model) -> None:
    """Drop the operators, tensors and subgraphs that nothing needs. Inputs always stay."""
    for number, graph in enumerate(model.graphs):
        graph.operators = live_operators(graph.operators, results_of(model, number))
        used = {tensor for operator in graph.operators for tensor in _tensors_of(operator)}
        used.update(graph.inputs, results_of(model, number))
        graph.tensors = [tensor for tensor in graph.tensors if tensor in used]
    _prune_subgraphs(model)
    with suppress(UnsupportedError):  # the model can still run, and saving it says why
        model.metadata = current_metadata(model)
        set_baseline(model)


def _prune_subgraphs(model: Model) -> None:
    numbers = {old: new for new, old in enumerate(live_graphs(model))}
    model.graphs = [model.graphs[old] for old in numbers]
    for signature in model.signatures:
        signature.graph = numbers[signature.graph]
    for graph in model.graphs:
        for operator in graph.operators:
            for name, value in operator.options.items():
                if name.endswith(("subgraph", "subgraph_index")):
                    operator.options[name] = numbers[value]
                elif name.endswith(("subgraph_indices", "called_computations")):
                    operator.options[name] = tuple(numbers[callee] for callee in value)


def _twins(tensors: Iterable[Tensor]) -> dict[Tensor, Tensor]:
    twins = {tensor: dataclasses.replace(tensor, extras=dict(tensor.extras)) for tensor in tensors}
    for twin in twins.values():
        if (quantization := twin.quantization) and quantization.block_scales:
            zero_points = quantization.block_zero_points
            twin.quantization = dataclasses.replace(
                quantization,
                block_scales=twins[quantization.block_scales],
                block_zero_points=zero_points and twins[zero_points],
            )
    return twins


def _tensors_of(operator: Operator) -> Iterator[Tensor]:
    for tensor in filter(None, (*operator.inputs, *operator.outputs, *operator.intermediates)):
        yield tensor
        if quantization := tensor.quantization:
            yield from filter(None, (quantization.block_scales, quantization.block_zero_points))
