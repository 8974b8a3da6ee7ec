"""Which nodes Vela keeps, and in what order. Each run of NPU nodes becomes one `ethos-u` node."""

from collections.abc import Iterator
from itertools import groupby

from lowlite.delegates.nodes import GraphView, Node
from lowlite.delegates.rules import warning
from lowlite.model import Tensor
from lowlite.model.calls import reachable


def unused_nodes(graph: GraphView) -> set[int]:
    """Those that lead to no output. A RESHAPE that Vela takes has the shape that the file stores,
    so the nodes that compute its input 1 are among them."""
    needed: set[Tensor | None] = set(graph.outputs)
    unused = set()
    for node in reversed(graph.nodes):
        if node.outputs and needed.isdisjoint(node.outputs):
            unused.add(node.index)
        elif node.op == "RESHAPE" and not node.violations:
            needed.update(node.inputs[:1])
        else:
            needed.update(node.inputs)
    return unused


@warning
def lost_assignment(node: Node) -> Iterator[str]:
    """A loop or branch whose results are unused is removed, although it assigns a variable."""
    model = node.graph.model
    if node.operator.subgraphs and node.index in node.graph.removed:
        for number in reachable(model, node.operator.subgraphs):
            if any(each.op == "ASSIGN_VARIABLE" for each in model.graphs[number].operators):
                yield f"subgraph {number} assigns one"


def partitions(graph: GraphView, taken: set[int]) -> list[list[int]]:
    early: dict[Node, None] = {}
    middle: list[Node] = []
    late: list[Node] = []
    for node in _depth_first(graph):
        if node.index in taken:
            middle.append(node)
        elif all(writer in early for writer in _writers(node)):
            early[node] = None
        elif any(map(graph.consumers, node.outputs)):
            middle.append(node)
        else:
            late.append(node)

    # From the last to the first, a CPU node moves behind the NPU nodes that do not read it.
    backwards: list[Node] = []
    for node in reversed(middle):
        place = len(backwards)
        while node.index not in taken and place:
            after = backwards[place - 1]
            if after.index not in taken or node in _writers(after):
                break
            place -= 1
        backwards.insert(place, node)

    runs = groupby((node.index for node in reversed(backwards)), taken.__contains__)
    return [sorted(run) for is_taken, run in runs if is_taken]


def _writers(node: Node) -> list[Node]:
    return [found for tensor in node.inputs if (found := node.graph.producer(tensor))]


def _depth_first(graph: GraphView) -> Iterator[Node]:
    """Each node after those that it reads, starting from the last output and the last input."""
    ends = [found for tensor in graph.outputs if (found := graph.producer(tensor))]
    ends += [node for node in graph.nodes if not node.outputs]
    unread = [node for node in graph.nodes if node.index in graph.removed]
    stack = [(node, False) for node in unread + ends]
    seen = set()
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack += [(writer, False) for writer in _writers(node)]
