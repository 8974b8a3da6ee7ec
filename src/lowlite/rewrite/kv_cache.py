"""Keeping a language model's KV cache inside the model, where a run updates it in place."""

from lowlite.model import Model, Signature
from lowlite.model.editing import Draft, add_tensors


def keep_cache_in_variables(model: Model) -> None:
    """What a signature takes and returns under one name becomes a variable, which all share."""
    for signature in model.signatures:
        graph, reads, writes = model.graphs[signature.graph], Draft(), Draft()
        handles = []
        for name in cache_names(signature):
            before, after = signature.inputs.pop(name), signature.outputs.pop(name)
            handle = reads.op("VAR_HANDLE", [], reads.tensor((), "RESOURCE"), shared_name=name)
            reads.op("READ_VARIABLE", [handle], before)
            writes.op("ASSIGN_VARIABLE", [handle, after], [])
            graph.inputs = [x for x in graph.inputs if x is not before]
            graph.outputs = [y for y in graph.outputs if y is not after]
            handles.append(handle)
        add_tensors(graph, handles)
        graph.operators = [*reads.operators, *graph.operators, *writes.operators]


def cache_names(signature: Signature) -> list[str]:
    pairs = ((name, x, signature.outputs.get(name)) for name, x in signature.inputs.items())
    return [name for name, x, y in pairs if y and (x.type, x.shape) == (y.type, y.shape)]
