"""Finding a model's nodes in the file that a vendor's compiler made of it.

The compilers copy the nodes that they leave, and keep the names of the tensors around them. So a
node is on the CPU if its copy is found, and otherwise inside the first of the accelerator's nodes
that needs its result.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from lowlite.model import Graph, Model, Operator, Tensor
from lowlite.model.calls import entry_graphs


class MismatchError(Exception):
    """Says how the compiled file differs from the model."""


@dataclass(frozen=True)
class Placement:
    """Of one graph. A node that is in neither list was removed."""

    on_cpu: frozenset[int]
    partitions: list[list[int]]


def placements(model: Model, compiled: Model, code: str) -> list[Placement]:
    """One for each graph of the model. `code` is that of the accelerator's custom operator."""
    copies = _copies_of_graphs(model, compiled)
    return [
        _place(graph, compiled.graphs[copies[number]], code)
        if number in copies
        else Placement(frozenset(), [])
        for number, graph in enumerate(model.graphs)
    ]


def _copies_of_graphs(model: Model, compiled: Model) -> dict[int, int]:
    """Graphs keep their order, but one that only the accelerator's nodes call may be gone."""
    copies: dict[int, int] = {}
    entries = entry_graphs(model)
    for number, graph in enumerate(model.graphs):
        copy = compiled.graphs[len(copies)] if len(copies) < len(compiled.graphs) else None
        difference = _differing_ends(graph, copy) if copy else f"it lacks subgraph {number}"
        if difference is None:
            copies[number] = len(copies)
        elif number in entries:
            raise MismatchError(difference)
    if len(copies) < len(compiled.graphs):
        raise MismatchError(f"the model has nothing like its subgraph {len(copies)}")
    return copies


def _differing_ends(graph: Graph, copy: Graph) -> str | None:
    for side in ("inputs", "outputs"):
        ours, theirs = getattr(graph, side), getattr(copy, side)
        # Older versions of Vela list their scratch memory among the inputs.
        theirs = [tensor for tensor in theirs if not _is_scratch(tensor, graph)]
        if len(ours) != len(theirs):
            return f"its number of {side} is {len(theirs)}, and the model's is {len(ours)}"
        if sorted(map(_describe, ours)) != sorted(map(_describe, theirs)):
            return f"its {side} are {_listed(theirs)}, and the model's are {_listed(ours)}"
    return None


def _is_scratch(tensor: Tensor, graph: Graph) -> bool:
    is_named_so = tensor.name.endswith(("scratch", "scratch_fast"))
    return is_named_so and all(own.name != tensor.name for own in graph.inputs + graph.outputs)


def _describe(tensor: Tensor) -> str:
    found = tensor.quantization
    scale = f" with scale {found.scale[0]:.6g}" if found and found.scale.size else ""
    return f"{tensor.type.lower()} {list(tensor.shape)}{scale}"


def _listed(tensors: Sequence[Tensor], most: int = 3) -> str:
    return ", ".join([*map(_describe, tensors[:most]), *["..."] * (len(tensors) > most)]) or "none"


def _place(graph: Graph, copy: Graph, code: str) -> Placement:
    originals = _originals(graph, [each for each in copy.operators if each.custom_code != code])
    writers = {x: index for index, each in enumerate(graph.operators) for x in each.outputs}
    named = defaultdict(list)
    for tensor in writers:
        named[tensor.name].append(tensor)
    unplaced = set(range(len(graph.operators))) - set(originals.values())
    partitions: list[list[int]] = []

    def absorb(tensors: Iterable[Tensor | None]) -> None:
        """Put what these are computed from in the latest partition."""
        pending = list(tensors)
        while pending and partitions:
            tensor = pending.pop()
            if tensor and (index := writers.get(tensor)) is not None and index in unplaced:
                unplaced.remove(index)
                partitions[-1].append(index)
                pending += graph.operators[index].inputs

    for operator in copy.operators:
        if operator in originals:
            absorb(graph.operators[originals[operator]].inputs)
        else:
            partitions.append([])
            absorb(named[x.name][0] for x in operator.outputs if len(named[x.name]) == 1)
    absorb(graph.outputs)
    if partitions:
        partitions[-1] += unplaced
    elif needed := [index for index in sorted(unplaced) if _writes_output(graph, index)]:
        raise MismatchError(f"it lacks the model's {graph.operators[needed[0]].op}")
    return Placement(frozenset(originals.values()), [sorted(each) for each in partitions if each])


def _writes_output(graph: Graph, index: int) -> bool:
    return any(tensor in graph.outputs for tensor in graph.operators[index].outputs)


def _originals(graph: Graph, copies: list[Operator]) -> dict[Operator, int]:
    """The index of each copy's original. Names decide first, but a compiler may rename a tensor."""
    found: dict[Operator, int] = {}
    for identity in (_by_names, _by_operands):
        candidates = defaultdict(list)
        for index in sorted(set(range(len(graph.operators))) - set(found.values()), reverse=True):
            candidates[identity(graph.operators[index])].append(index)
        for copy in copies:
            if copy not in found and (indices := candidates[identity(copy)]):
                found[copy] = indices.pop()
    for copy in copies:
        name = copy.custom_code or copy.op
        name += f" that writes {copy.outputs[0].name[:100]!r}" if copy.outputs else ""
        if copy not in found:
            raise MismatchError(f"it has a {name}, and the model has none")
        if not _constants(copy) <= _constants(graph.operators[found[copy]]):
            raise MismatchError(f"the {name} has other weights than the model's")
    return found


def _by_operands(operator: Operator) -> Hashable:
    return operator.op, operator.custom_code, *map(_describe, operator.outputs)


def _by_names(operator: Operator) -> Hashable:
    # A node without a result, such as ASSIGN_VARIABLE, is known by what it reads.
    tensors = operator.outputs or operator.inputs
    return _by_operands(operator), *(tensor and tensor.name for tensor in tensors)


def _constants(operator: Operator) -> set[bytes]:
    """In no order and without booleans, as Vela moves some inputs and encodes true as -1."""
    stored = (x.buffer for x in operator.inputs if x and x.type != "BOOL")
    return {buffer.content.tobytes() for buffer in stored if buffer}
