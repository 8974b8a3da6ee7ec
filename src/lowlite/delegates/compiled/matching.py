"""Finding a model's nodes in the file that a vendor's compiler made of it.

The compilers copy the nodes that they leave, and keep the names of the tensors around them. So a
node is on the CPU if its copy is found, and otherwise inside the first of the accelerator's nodes
that needs its result.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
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
        wanted, found = Counter(map(_describe, ours)), Counter(map(_describe, theirs))
        for has, lacks in zip(found - wanted, wanted - found, strict=False):
            return f"it has an {side[:-1]} {has} where the model has {lacks}"
    return None


def _is_scratch(tensor: Tensor, graph: Graph) -> bool:
    is_named_so = tensor.name.endswith(("scratch", "scratch_fast"))
    return is_named_so and all(own.name != tensor.name for own in graph.inputs + graph.outputs)


def _describe(tensor: Tensor) -> str:
    found = tensor.quantization
    scale = f" with scale {found.scale[0]:.6g}" if found and found.scale.size else ""
    return f"{tensor.type.lower()} {list(tensor.shape)}{scale}"


def _place(graph: Graph, copy: Graph, code: str) -> Placement:
    originals = _originals(graph, [each for each in copy.operators if each.custom_code != code])
    filling = _Filling(graph, set(originals.values()))
    # Vela may write a concatenation in parts, and only the last one completes it.
    last_writers = {x: each for each in copy.operators for x in each.outputs}
    for operator in copy.operators:
        if operator in originals:
            filling.run_on_cpu(originals[operator])
        else:
            results = [x for x in operator.outputs if last_writers[x] is operator]
            filling.add_partition(operator.inputs, results)
    return Placement(frozenset(originals.values()), filling.finish())


class _Filling:
    """Gives out the nodes that are not on the CPU, as the compiled graph is read in order."""

    def __init__(self, graph: Graph, on_cpu: set[int]) -> None:
        self.graph = graph
        self.writers = {x: i for i, each in enumerate(graph.operators) for x in each.outputs}
        uses = Counter(tensor.name for tensor in graph.tensors)
        self.named = {tensor.name: tensor for tensor in graph.tensors if uses[tensor.name] == 1}
        self.unplaced = set(range(len(graph.operators))) - on_cpu
        self.pending = set(self.writers)  # the tensors that nothing has computed so far
        self.partitions: list[list[int]] = []

    def run_on_cpu(self, index: int) -> None:
        self._absorb(self.graph.operators[index].inputs)
        self.pending.difference_update(self.graph.operators[index].outputs)

    def add_partition(self, inputs: Iterable[Tensor | None], outputs: Iterable[Tensor]) -> None:
        self.partitions.append([])
        self._absorb(self.named.get(tensor.name) for tensor in outputs)
        if not self.partitions[-1]:
            # Vela does not list a result that only the NPU reads, so go by what is read.
            read = {self.named.get(tensor.name) for tensor in inputs if tensor} - {None}
            for index in sorted(self.unplaced):
                operands = self.graph.operators[index].inputs
                if read.intersection(operands) and self.pending.isdisjoint(operands):
                    self._absorb(self.graph.operators[index].outputs)

    def finish(self) -> list[list[int]]:
        if self.partitions:
            self.partitions[-1] += self.unplaced
        elif lost := self.unplaced.intersection(map(self.writers.get, self.graph.outputs)):
            raise MismatchError(f"it lacks the model's {self.graph.operators[min(lost)].op}")
        return [sorted(each) for each in self.partitions if each]

    def _absorb(self, tensors: Iterable[Tensor | None]) -> None:
        """Put what these are computed from in the latest partition."""
        wanted = list(tensors)
        while wanted and self.partitions:
            tensor = wanted.pop()
            if tensor and (index := self.writers.get(tensor, -1)) in self.unplaced:
                self.unplaced.remove(index)
                self.partitions[-1].append(index)
                self.pending.difference_update(self.graph.operators[index].outputs)
                wanted += self.graph.operators[index].inputs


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
        if not _same_constants(graph.operators[found[copy]], copy):
            raise MismatchError(f"the {name} has other weights than the model's")
    return found


def _by_operands(operator: Operator) -> Hashable:
    return operator.op, operator.custom_code, *map(_describe, operator.outputs)


def _by_names(operator: Operator) -> Hashable:
    # A node without a result, such as ASSIGN_VARIABLE, is known by what it reads.
    tensors = operator.outputs or operator.inputs
    return _by_operands(operator), *(tensor and tensor.name for tensor in tensors)


def _same_constants(original: Operator, copy: Operator) -> bool:
    """Vela adds and moves some inputs, so they are paired by name."""
    ours, theirs = _constants(original), _constants(copy)
    return all(ours[name] == theirs[name] for name in ours.keys() & theirs.keys())


def _constants(operator: Operator) -> dict[str, set[bytes]]:
    found = defaultdict(set)
    for tensor in operator.inputs:
        if tensor and tensor.buffer and tensor.type != "BOOL":  # Vela stores true as -1
            found[tensor.name].add(tensor.buffer.content.tobytes())
    return found
