"""Control dependencies: pairs of nodes that keep their order though no tensor joins them.

They are stored as varints: version 1, the number of graphs, and for each graph a count and that
many zigzag pairs of node indices.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise, product
from typing import Any, TypeAlias

from lowlite.errors import UnsupportedError
from lowlite.model.format.baseline import Baseline
from lowlite.model.graph import Graph, Model, Operator

ENTRY = "model_control_dependencies"
_VERSION = 1

Edges: TypeAlias = list[tuple[int, int]]


def decode(content: bytes) -> list[Edges]:
    """Like LiteRT, ignore metadata that does not parse."""
    numbers = _varints(content)

    def signed() -> int:
        half, is_negative = divmod(next(numbers), 2)
        return -half - 1 if is_negative else half

    try:
        version, count = next(numbers), next(numbers)
        graphs = [[(signed(), signed()) for _ in range(next(numbers))] for _ in range(count)]
    except StopIteration:
        return []
    return graphs if version == _VERSION and content[-1] < 0x80 and not list(numbers) else []


def _varints(content: bytes) -> Iterator[int]:
    number, unit = 0, 1
    for byte in content:
        number, unit = (number + byte % 0x80 * unit) % 2**32, unit * 0x80 % 2**32
        if byte < 0x80:
            yield number
            number, unit = 0, 1


def _encode(graphs: Sequence[Edges]) -> bytes:
    numbers = [_VERSION, len(graphs)]
    for edges in graphs:
        numbers += len(edges), *(2 * end for edge in edges for end in edge)
    content = bytearray()
    for number in numbers:
        while number >= 0x80:
            number, low = divmod(number, 0x80)
            content.append(0x80 + low)
        content.append(number)
    return bytes(content)


def implied(graph: Graph) -> Edges:
    """What LiteRT assumes without the metadata: nodes with effects run in file order."""
    return list(pairwise(i for i, node in enumerate(graph.operators) if _has_effect(node)))


def _has_effect(node: Operator) -> bool:
    return node.op in ("IF", "WHILE", "CALL_ONCE") or any(
        tensor and tensor.type == "RESOURCE" for tensor in (*node.inputs, *node.outputs)
    )


def updated(content: bytes, baseline: Baseline, model: Model) -> bytes:
    """The same order, between the nodes that have taken the old ones' places."""
    if content[:1] > bytes([_VERSION]):
        raise UnsupportedError("its format is newer than lowlite")
    stored = decode(content)
    if len(stored) != len(baseline.graphs):
        stored = list(map(implied, baseline.graphs))
    graphs = []
    for graph in model.graphs:
        if (number := baseline.number_of(graph)) is None:
            graphs.append(implied(graph))
        else:
            graphs.append(_carried(stored[number], baseline.graphs[number], graph))
    return _encode(graphs)


def _carried(edges: Edges, old: Graph, new: Graph) -> Edges:
    if not all(0 <= first < then < len(old.operators) for first, then in edges):
        return implied(new)  # they were stale already
    heirs, later = _heirs(old, new), defaultdict(list)
    for first, then in edges:
        later[first].append(then)
    carried: set[tuple[int, int]] = set()
    # An edge to a node that is gone passes on to whatever had to follow that node.
    targets: dict[int, set[int]] = {}
    for index in reversed(range(len(old.operators))):
        following = set().union(*(targets[then] for then in later[index]))
        carried.update(product(heirs[index], following))
        targets[index] = heirs[index] or following
    if any(first > then for first, then in carried):
        raise UnsupportedError("nodes have moved against the order that it sets")
    # Stored edges replace the implied ones, so nothing would hold a new effect in its place.
    effects = {i for i, node in enumerate(new.operators) if _has_effect(node) or not node.outputs}
    if effects.difference(*heirs):
        carried.update(pairwise(sorted(effects.union(chain(*carried)))))
    return sorted((first, then) for first, then in carried if first != then)


def _heirs(old: Graph, new: Graph) -> list[set[int]]:
    """For each old node, its index now, or else those of the nodes that write its results."""
    indices = {key: index for index, key in enumerate(_keys(new))}
    writers = {x: index for index, node in enumerate(new.operators) for x in node.outputs}
    return [
        {indices[key]} if key in indices else {writers[x] for x in node.outputs if x in writers}
        for key, node in zip(_keys(old), old.operators, strict=True)
    ]


def _keys(graph: Graph) -> Iterator[tuple[Any, int]]:
    """Edits copy nodes, so a node is known by its wiring, and by its turn among equals."""
    seen: Counter[Any] = Counter()
    for node in graph.operators:
        wiring = node.op, tuple(node.inputs), tuple(node.outputs)
        seen[wiring] += 1
        yield wiring, seen[wiring]
