"""TFLite Micro's offline memory plan, which tools such as Vela write.

It is 32-bit words: a version, a word about subgraphs, a count, and then an offset in the arena for
each tensor of each graph. The runtime itself places a tensor whose offset is -1.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

from lowlite.errors import UnsupportedError
from lowlite.model.calls import reachable
from lowlite.model.format.baseline import Baseline, size_of
from lowlite.model.graph import Graph, Model, Tensor

ENTRY = "OfflineMemoryAllocation"
_HEADER = struct.Struct("<3i")
_UNPLANNED = -1


def updated(content: bytes, baseline: Baseline, model: Model) -> bytes:
    """Tensors keep their offsets where that is still safe. The others are left to the runtime."""
    old = [tensor for graph in baseline.graphs for tensor in graph.tensors]
    new = [tensor for graph in model.graphs for tensor in graph.tensors]
    is_whole = len(content) >= _HEADER.size + 4 * len(old)
    if not is_whole or _HEADER.unpack_from(content)[2] != len(old):
        raise UnsupportedError("it does not have an offset for each tensor")
    stored = struct.unpack_from(f"<{len(old)}i", content, _HEADER.size)
    offsets = {x: offset for x, offset in zip(old, stored, strict=True) if offset >= 0}
    # A compiled operator, such as Vela's, has its operands' offsets built in.
    operands = _custom_operands(model.graphs)
    pinned = {tensor for tensors in operands.values() for tensor in tensors}
    for results, before in _custom_operands(baseline.graphs).items():
        for tensor, now in zip(before, operands.get(results, ()), strict=False):
            if tensor and tensor in offsets and now is not tensor:
                raise _misplaced(tensor)

    def release(*choices: Tensor) -> None:
        if free := [tensor for tensor in choices if tensor not in pinned]:
            del offsets[free[-1]]
        else:
            raise _misplaced(choices[0])

    # The planner may have known that a node can work in place, or that two tensors are one.
    intended = set(_overlaps(baseline.graphs, offsets, baseline.sizes))
    sizes = {tensor: size_of(tensor) for tensor in new}
    for tensor in new:
        if tensor in offsets and sizes[tensor] > baseline.sizes[tensor]:
            release(tensor)
    for overlap in list(_overlaps(model.graphs, offsets, sizes)):
        if overlap not in intended and offsets.keys() >= (pair := overlap[1]):
            release(*sorted(pair, key=new.index))
    header = content[:8] + struct.pack("<i", len(new))
    return header + struct.pack(f"<{len(new)}i", *(offsets.get(x, _UNPLANNED) for x in new))


def _custom_operands(graphs: Sequence[Graph]) -> dict[tuple[Tensor, ...], list[Tensor | None]]:
    """Each custom operator's inputs and outputs, by its outputs."""
    nodes = (node for graph in graphs for node in graph.operators if node.op == "CUSTOM")
    return {tuple(node.outputs): [*node.inputs, *node.outputs] for node in nodes}


def _misplaced(tensor: Tensor) -> UnsupportedError:
    return UnsupportedError(f"a custom operator may need tensor {tensor.name!r} where it is")


def _overlaps(
    graphs: Sequence[Graph], offsets: Mapping[Tensor, int], sizes: Mapping[Tensor, int]
) -> Iterator[tuple[Any, frozenset[Tensor]]]:
    """Each node's wiring, with each two tensors that share memory and are live while it runs."""
    model = Model(list(graphs))
    for graph in graphs:
        for node, live in zip(graph.operators, _live_tensors(graph), strict=True):
            inner = {x for n in reachable(model, node.subgraphs) for x in graphs[n].tensors}
            spans = {
                x: (offsets[x], offsets[x] + sizes[x])
                for x in live | inner
                if x in offsets and sizes.get(x)
            }
            for a, b in combinations(spans, 2):
                if spans[a][0] < spans[b][1] and spans[b][0] < spans[a][1] and {a, b} - inner:
                    yield (node.op, tuple(node.inputs), tuple(node.outputs)), frozenset((a, b))


def _live_tensors(graph: Graph) -> Iterator[set[Tensor]]:
    """At each node. Scratch memory, which nothing writes, is live only where it is an input."""
    last = {x: i for i, node in enumerate(graph.operators) for x in (*node.inputs, *node.outputs)}
    variables = [tensor for tensor in graph.tensors if tensor.is_variable]
    last |= dict.fromkeys((*graph.outputs, *variables), len(graph.operators))
    live = {*graph.inputs, *variables}
    for index, node in enumerate(graph.operators):
        live = {x for x in live if last.get(x, 0) >= index}.union(node.outputs)
        yield live.union(filter(None, node.inputs))
