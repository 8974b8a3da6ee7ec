"""Deciding which values are stored. Every other one is computed where it is read.

A stored value is the root of a kernel, which evaluates all the unstored values under it. Walking
from the results back to the inputs, a node joins the kernel of its readers if that computes each
of its elements once. Dequantizing is so cheap that each reader does it for itself.
"""

import math
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from lowlite.ir import Node, Program, Trait, Value

DEEPEST = 48  # nodes from a root to a leaf; bounds register pressure and recursion
WIDENING_STEPS = 3  # a conversion, a zero point and a scale
_READS_MEMORY = Trait.TILED | Trait.CONTROL | Trait.ASSEMBLY


class _Site(NamedTuple):
    """Where a value is read: in which kernel, and through which changes of index."""

    root: Node
    path: Hashable = None  # None while the index is the root's own, reshaping aside
    repeats: bool = False


def is_reinterpretation(node: Node) -> bool:
    """A bitcast that changes the element size, which only memory can do."""
    return node.primitive == "bitcast" and node.result.rank != node.operands[0].rank


def stored_values(program: Program) -> set[Value]:
    stored = set(program.results)
    sites: dict[Value, set[_Site]] = defaultdict(set)
    depths: dict[Value, int] = defaultdict(int)
    anchors: dict[Node, Node] = {}  # of each root that has one

    def can_join(node: Node) -> bool:
        readers = sites[node.result]
        if depths[node.result] > DEEPEST:
            return False
        if node.has(Trait.VIEW):
            return True
        if _widens(node) and not any(site.repeats for site in readers):
            return True
        if len(readers) != 1 or (site := next(iter(readers))).repeats:
            return False
        anchor = _anchor_of(node)
        return not anchor or (site.path is None and anchors.get(site.root, anchor) is anchor)

    for node in reversed(program.nodes):
        if node.primitive == "constant":
            continue
        stands_alone = node.has(Trait.ALWAYS_STORED)
        if stands_alone or is_reinterpretation(node) or node.result in stored or not can_join(node):
            stored.update(node.results)
            readers, depth = {_Site(node)}, 0
        else:
            readers, depth = sites[node.result], depths[node.result]
        if anchor := _anchor_of(node):
            anchors |= {site.root: anchor for site in readers}
        for position, x in enumerate(node.operands):
            if _must_be_stored(node, position, is_root=not depth):
                stored.add(addressed(x) if node.has(Trait.TILED) else x)
            for site in readers:
                sites[x].add(_site_of_operand(site, node, position))
            depths[x] = max(depths[x], depth + 1)
    return stored


def _widens(node: Node, steps: int = WIDENING_STEPS) -> bool:
    """Whether it dequantizes, which each reader does sooner than it would load the wide result."""
    if node.primitive == "convert":
        narrow = node.operands[0].dtype
        return narrow.kind in "iu" and narrow.itemsize <= 2 < node.result.dtype.itemsize
    if steps == 1 or node.primitive not in ("add", "subtract", "multiply"):
        return False
    x, y = node.operands
    return y.rank == 0 and _widens(x.node, steps - 1)


def _anchor_of(node: Node) -> Node | None:
    """A product's requantization stays with it, so that what is stored is narrow."""
    if node.has(Trait.ANCHOR):
        return node
    if node.primitive != "requantize":
        return None
    while (node := node.operands[0].node).primitive in ("add", "reshape"):
        pass
    return node if node.has(Trait.PRODUCT) and node.result.dtype.kind == "i" else None


def updates_in_place(program: Program, stored: set[Value]) -> set[Node]:
    """The updates and scatters that may overwrite their array, since nothing reads it later."""
    if not (updates := {node for node in program.nodes if node.has(Trait.UPDATE)}):
        return updates
    times = {node: time for time, node in enumerate(program.nodes)}
    last_read: dict[Value, float] = defaultdict(float, dict.fromkeys(program.results, math.inf))
    for node in reversed(program.nodes):
        # An unstored value is read when its readers run, and these others may share its memory.
        is_lazy = stored.isdisjoint(node.results) or node.has(Trait.MAY_ALIAS)
        time = max([times[node], *map(last_read.__getitem__, node.results if is_lazy else ())])
        for position, x in enumerate(node.operands):
            is_changed = node in updates and position == 0  # it is copied just before
            last_read[x] = max(last_read[x], time - 0.5 * is_changed)
    arrays = {node: node.operands[0] for node in updates}
    return {
        node
        for node, x in arrays.items()
        if last_read[x] < times[node] and not x.node.has(Trait.MAY_ALIAS)
    }


def beneath_reshape(x: Value) -> Value:
    return x.node.operands[0] if x.node.primitive == "reshape" else x


def addressed(x: Value) -> Value:
    """The array in which a tile finds its operand: beneath a reshape, or a run-time padding."""
    if x.node.primitive != "dynamic_slice":
        return beneath_reshape(x)
    padded = x.node.operands[0]
    return padded if padded.node.primitive == "pad" and padded.shape[-1] == x.shape[-1] else x


def _must_be_stored(node: Node, position: int, is_root: bool) -> bool:
    match node.primitive:
        case "reshape":
            return is_root
        case "checked":
            return is_root or position == 1
        case "pad" | "update_slice" | "scatter" | "sort_indices":
            return position == 0
    # An assembly's parts are stored in the hope that they can be stored in place.
    return node.has(_READS_MEMORY) or is_reinterpretation(node)


def _site_of_operand(site: _Site, node: Node, position: int) -> _Site:
    x, result = node.operands[position], node.result
    if node.has(Trait.KEEPS_POSITIONS) and x.size == result.size:
        return site
    if node.primitive == "reshape" and x.shape[-1:] == result.shape[-1:]:
        return site
    repeats = site.repeats or not _reads_once(node, position)
    return _Site(site.root, (site.path, node, position), repeats)


def _reads_once(node: Node, position: int) -> bool:
    """Whether a node that moves elements reads none of this operand's twice."""
    match node.primitive:
        case "reshape" | "transpose" | "slice" | "reduce" | "scan":
            return True
        case "dynamic_slice":
            return position == 0
        case "update_slice" | "scatter":
            return position == 1
        case "gather":
            return position > 0 and node.operands[position].size == node.result.size
    return False
