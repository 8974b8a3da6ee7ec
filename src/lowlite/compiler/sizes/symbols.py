"""Finding the symbols of a program, and asking for their capacities."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lowlite.ir import Node
from lowlite.ir.dimensions import Symbol, symbols_in


@dataclass(frozen=True)
class OpenSize:
    """A size that needs a capacity."""

    symbol: Symbol
    node: Node | None  # that reveals it, unless an input's shape does
    bound: int | None = None  # that no valid run exceeds, if there is one
    is_in_control_flow: bool = False


def too_large(symbol: Symbol, capacity: int) -> str:
    return f"the size {symbol} is over its bound of {capacity}"


def nested(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for region in node.regions:
            yield from nested(region.nodes)


def with_strings(nodes: Sequence[Node]) -> Node | None:
    """The first that works on strings or hash tables, which have no native form."""
    for node in nested(nodes):
        has_text = any(x.dtype.kind == "O" for x in (*node.operands, *node.results))
        if not node.is_constant and (has_text or node.primitive == "host"):
            return node
    return None


def mentioned(nodes: Sequence[Node]) -> list[Symbol]:
    """The symbols in the types and attributes of these nodes, and of those in their regions."""
    mentions = (
        (*node.attributes.values(), *(x.shape for x in (*node.operands, *node.results)))
        for node in nested(nodes)
    )
    return list(dict.fromkeys(symbols_in(tuple(mentions))))
