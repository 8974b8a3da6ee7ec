"""Each TFLite operator as primitives: a module for each family."""

import importlib
import pkgutil
from collections.abc import Sequence

from lowlite import ir
from lowlite.errors import InputError
from lowlite.lowering import operators, recurrent, stablehlo
from lowlite.lowering.context import Context
from lowlite.lowering.coverage import require_supported
from lowlite.lowering.scope import Resolve, Scope
from lowlite.model import Graph, Model, ModelSource, load

for _package in operators, recurrent, stablehlo:
    for _family in pkgutil.iter_modules(_package.__path__):
        importlib.import_module(f"{_package.__name__}.{_family.name}")


def lower(model: ModelSource, *, exact: bool = False, signature: str | None = None) -> ir.Program:
    """The primitive program of a model, or of one of its signatures. It prints as readable text.

    Inputs have their declared shapes. A size that only a run reveals is a symbol.
    """
    model = load(model)
    graph = graph_of(model, signature)
    shapes = [tensor.shape for tensor in model.graphs[graph].inputs]
    return lower_graph(model, shapes, exact, graph=graph)


def graph_of(model: Model, signature: str | None) -> int:
    """The number of a signature's graph; without one, the main graph's."""
    graphs = {None: 0} | {entry.key: entry.graph for entry in model.signatures}
    if signature not in graphs:
        known = ", ".join(repr(entry.key) for entry in model.signatures) or "none"
        raise InputError(f"There is no signature {signature!r}. The model has {known}.")
    return graphs[signature]


def lower_graph(
    model: Model,
    shapes: Sequence[ir.Shape],
    exact: bool = False,
    resolve: Resolve | None = None,
    *,
    graph: int = 0,
) -> ir.Program:
    """One graph for these input shapes. With `resolve`, the program suits one run's inputs only."""
    require_supported(model, [graph])
    return Scope(Context(model, exact), resolve).program(graph, shapes)


def symbolic_shapes(graph: Graph, share_batch: bool = True) -> list[ir.Shape]:
    """Input shapes with a symbol for each size that may change. Inputs may share their first."""

    def unknown(position: int, axis: int) -> ir.Expression:
        is_batch = axis == 0 and (share_batch or position == 0)
        return ir.symbol("batch" if is_batch else f"input{position}_axis{axis}", low=1)

    return [
        tuple(
            unknown(position, axis) if size == -1 else tensor.shape[axis]
            for axis, size in enumerate(tensor.shape_signature or tensor.shape)
        )
        for position, tensor in enumerate(graph.inputs)
    ]
