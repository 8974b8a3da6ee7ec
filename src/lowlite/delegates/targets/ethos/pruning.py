"""The nodes that Vela removes, so that they run nowhere."""

from lowlite.delegates.nodes import GraphView
from lowlite.model import Tensor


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
