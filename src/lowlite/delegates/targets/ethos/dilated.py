"""Vela turns SPACE_TO_BATCH_ND, a convolution and BATCH_TO_SPACE_ND into a dilated convolution."""

from collections.abc import Callable, Iterator

from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import rule


def _next(node: Node) -> Node | None:
    readers = node.graph.consumers(node.output)
    return readers[0] if len(readers) == 1 else None


def _previous(node: Node) -> Node | None:
    writer = node.graph.producer(node.inputs[0])
    return writer if writer and _next(writer) else None


def _only_moves_ones(node: Node) -> bool:
    """Such a reshape stands on each side of a 1-D convolution."""
    if node.op not in ("RESHAPE", "SQUEEZE", "EXPAND_DIMS"):
        return False
    before, after = ([n for n in x.shape if n != 1] for x in (node.inputs[0], node.output))
    return before == after


def _neighbour(node: Node, step: Callable[[Node], Node | None]) -> Node | None:
    found = step(node)
    return step(found) if found and _only_moves_ones(found) else found


@rule
def around_a_convolution(node: Node) -> Iterator[str]:
    """Needs SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND to enclose one convolution that it takes, with
    no fused activation."""
    opens = node.op == "SPACE_TO_BATCH_ND"
    step, partner = (_next, "BATCH_TO_SPACE_ND") if opens else (_previous, "SPACE_TO_BATCH_ND")
    middle = _neighbour(node, step)
    if middle is None or middle.op not in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        yield f"no convolution {'follows' if opens else 'precedes'} it alone"
    elif (end := _neighbour(middle, step)) is None or end.op != partner:
        yield f"the convolution has no {partner} on its other side"
    elif middle.activation != "NONE":
        yield f"the convolution has a fused {middle.activation}"
    elif not middle.accepted:
        yield "the convolution is refused"
