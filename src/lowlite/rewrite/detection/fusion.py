"""Replacing functions that are annotated as post-processing by LiteRT's fused operators."""

from lowlite.errors import ModelError
from lowlite.model import Builder, Model, ModelSource, Operator, editing, load, vendors
from lowlite.model.annotated import fused_operator, is_annotated
from lowlite.rewrite.detection import postprocess


def fuse(model: ModelSource) -> Model:
    """A copy of the model with one operator in place of each annotated function.

    The name alone says what a function does. Its body may be a stub, and is dropped unread.
    """
    fused = editing.copy(load(model))
    # The Edge TPU's code is self-contained. The others rely on where things are in the file.
    if (compilation := vendors.compilation_of(fused)) and compilation.code != vendors.EDGE_TPU:
        vendors.refuse_compiled(fused)
    functions = annotated_functions(fused)
    for number, index, function in functions:
        name, draft = function.options["name"], editing.Draft()
        try:
            _write(draft, fused_operator(function))
        except ModelError as error:
            place = f"node {index}" + f" of subgraph {number}" * (number > 0)
            raise ModelError(f"Cannot fuse {name} at {place}. {error}") from None
        editing.replace(fused.graphs[number], function, draft.operators)
    if functions:
        editing.prune(fused)
    return fused


def annotated_functions(model: Model) -> list[tuple[int, int, Operator]]:
    """Each function that `fuse` replaces, after the indices of its graph and its node."""
    return [
        (number, index, operator)
        for number, graph in enumerate(model.graphs)
        for index, operator in enumerate(graph.operators)
        if is_annotated(operator)
    ]


def _write(b: Builder, operator: Operator) -> None:
    inputs = list(filter(None, operator.inputs))
    if operator.custom_code == postprocess.NAME:
        postprocess.write_postprocess(b, inputs, operator.outputs, operator.attributes)
    else:
        b.op(operator.op, inputs, operator.outputs)
