"""Narrowing int64 indices to int32, which more delegates take.

Each integer tensor gets an interval that holds its values. A node is narrowed only if the intervals
of all its int64 tensors fit int32, so no result changes. A CAST restores int64 where an output of
the graph, or a node that stays wide, needs it.
"""

import itertools
import math
import operator
from collections.abc import Sequence

import numpy as np

from lowlite.delegates.nodes import MALFORMED, GraphView
from lowlite.model import Operator, Tensor, editing
from lowlite.model.versions import lowest_version
from lowlite.rewrite.library.operands import INDICES
from lowlite.rewrite.search import objections

Interval = tuple[int, int]

_INT32 = np.iinfo(np.int32)
_NARROW_TYPES = ("BOOL", "INT8", "UINT8", "INT16", "UINT16", "INT32")
_ARITHMETIC = {"ADD": operator.add, "SUB": operator.sub, "MUL": operator.mul}
# Operators whose results are among the values of their inputs, and the positions of those.
_ALL, _FIRST = slice(None), slice(1)
_CHOICES = {
    **dict.fromkeys(("CAST", "CONCATENATION", "MAXIMUM", "MINIMUM", "PACK"), _ALL),
    **dict.fromkeys(("BROADCAST_TO", "EXPAND_DIMS", "RESHAPE", "SQUEEZE", "TILE"), _FIRST),
    **dict.fromkeys(("GATHER", "GATHER_ND", "REVERSE_V2", "SLICE", "STRIDED_SLICE"), _FIRST),
    **dict.fromkeys(("REDUCE_MAX", "REDUCE_MIN", "SPLIT_V", "TRANSPOSE", "UNPACK"), _FIRST),
    **dict.fromkeys(("SELECT", "SELECT_V2", "SPLIT"), slice(1, None)),
}
# Operators that take int32 wherever they take int64, and whose results are no integers of theirs.
_READERS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "ONE_HOT")
_NARROWABLE = {*_ARITHMETIC, *_CHOICES, *_READERS, *INDICES}
_NARROWABLE |= {"CUMSUM", "DIV", "FLOOR_DIV", "FLOOR_MOD", "NEG", "SHAPE", "SUM"}


class _Intervals(dict[Tensor, Interval | None]):
    """None stands for a tensor that may hold anything."""

    def __missing__(self, x: Tensor) -> Interval | None:
        if x.type in ("INT32", "INT64") and x.buffer is not None:
            values = np.asarray(x.data)
            return int(values.min(initial=0)), int(values.max(initial=0))
        if x.type == "BOOL":
            return 0, 1
        if x.type in _NARROW_TYPES:
            return int(np.iinfo(x.dtype).min), int(np.iinfo(x.dtype).max)
        return None

    def visit(self, node: Operator) -> None:
        try:
            found = self._of_result(node.op, list(filter(None, node.inputs)))
        except MALFORMED:
            found = None
        # A result that might overflow int32 wraps round in that type, and is too wide in int64.
        if found and _fits(found):
            self.update((y, found) for y in node.outputs if y.type in ("INT32", "INT64"))

    def _of_result(self, op: str, inputs: list[Tensor]) -> Interval | None:
        if op in ("ARG_MAX", "ARG_MIN", "SHAPE"):  # LiteRT keeps sizes in int32
            return 0, _INT32.max if inputs[0].shape_signature else max(inputs[0].shape)
        data = inputs[_CHOICES.get(op, _FIRST if op in ("CUMSUM", "SUM") else _ALL)]
        spans = [span for x in data if not x.quantization and (span := self[x])]
        if len(spans) < len(data):
            return None
        if op in _CHOICES:
            return _hull([*itertools.chain(*spans)])
        if op in _ARITHMETIC:
            return _hull([_ARITHMETIC[op](a, b) for a, b in itertools.product(*spans)])
        if op in ("DIV", "FLOOR_DIV", "FLOOR_MOD", "NEG"):
            size = max(map(abs, spans[op == "FLOOR_MOD"]))
            return -size, size
        if op in ("CUMSUM", "SUM") and not inputs[0].shape_signature:
            return _hull([0, *(end * math.prod(inputs[0].shape) for end in spans[0])])
        return None


def _hull(values: Sequence[int]) -> Interval:
    return min(values), max(values)


def _fits(interval: Interval | None) -> bool:
    return bool(interval and _INT32.min <= interval[0] and interval[1] <= _INT32.max)


def _wide(node: Operator) -> list[Tensor]:
    return [x for x in (*node.inputs, *node.outputs) if x and x.type == "INT64"]


def _narrowed(node: Operator, twins: dict[Tensor, Tensor]) -> Operator:
    for x in _wide(node):
        if x not in twins:
            twins[x] = Tensor(f"{x.name}/int32", x.shape, "INT32", None, x.shape_signature)
            twins[x].extras = {"has_rank": True}
            if x.is_constant:
                twins[x].data = np.asarray(x.data)
    narrow = editing.rewired(node, {x: twins[x] for x in _wide(node)})
    narrow.options |= {name: "INT32" for name, value in node.options.items() if value == "INT64"}
    narrow.version = lowest_version(narrow)
    return narrow


def narrowable(view: GraphView) -> list[Operator]:
    """The nodes to narrow: each group that shares int64 data, if the target minds that type."""
    intervals = _Intervals(dict.fromkeys(x for x in view.inputs if x.is_constant))
    groups: dict[Tensor, list[Operator]] = {}
    for node in (each.operator for each in view.nodes):
        is_fed = all(x.is_constant or x in groups for x in node.inputs if x and x.type == "INT64")
        if node.op not in _NARROWABLE or editing.has_effects(node) or not is_fed:
            continue
        intervals.visit(node)
        wide = _wide(node)
        computed = [x for x in wide if not x.is_constant]
        if computed and all(_fits(intervals[x]) and not x.quantization for x in wide):
            group = [*dict.fromkeys(each for x in computed for each in groups.get(x, ())), node]
            groups |= {x: group for each in group for x in _wide(each) if not x.is_constant}

    def gains(node: Operator) -> bool:
        return len(objections(view.judge(_narrowed(node, {})))) < len(objections(view.judge(node)))

    distinct = {id(group): group for group in groups.values()}.values()
    chosen = {node for group in distinct if any(map(gains, group)) for node in group}
    return [node.operator for node in view.nodes if node.operator in chosen]


def narrow(view: GraphView, nodes: Sequence[Operator]) -> dict[Operator, Operator]:
    """Replace these nodes in the graph. Returns the node that each new operator stands for."""
    graph, twins = view.model.graphs[view.number], dict[Tensor, Tensor]()
    results = editing.results_of(view.model, view.number)
    aliases: dict[Tensor, Tensor] = {}  # where a CAST from int64 has nothing left to do
    origins: dict[Operator, Operator] = {}
    for node in nodes:
        b = editing.Draft()
        x, y = node.inputs[0], node.outputs[0]
        if node.op == "CAST" and x and x.type == "INT32":
            twins[y] = aliases.get(x, x)
        elif node.op == "CAST" and x in twins and y.type == "INT32" and y not in results:
            aliases[y] = twins[x]
        else:
            b.operators.append(_narrowed(node, twins))
        for output in node.outputs:
            if output.type == "INT64":
                b.op("CAST", [twins[output]], output)
        editing.replace(graph, node, b.operators)
        origins |= dict.fromkeys(b.operators, node)
    for node in graph.operators:
        node.inputs = [x and aliases.get(x, x) for x in node.inputs]
    graph.operators = editing.live_operators(graph.operators, results)
    return origins
