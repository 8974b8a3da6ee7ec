"""Keeping LiteRT's memory planner from overwriting a tensor that is still needed.

The planner lets a RESHAPE share its input's memory, and lets some kernels write over an input.
Before that it counts the readers of the input, and of the first tensor that had the memory, but not
of those in between. Rewrites add RESHAPEs, so they can lead it into this where a converter did not.
"""

from collections import Counter

import numpy as np

from lowlite.delegates.costs import stored_bytes
from lowlite.delegates.nodes import GraphView, Node
from lowlite.model import Operator, Tensor, editing
from lowlite.model.versions import lowest_version

_VIEWS = ("BITCAST", "EXPAND_DIMS", "RESHAPE", "SQUEEZE")
# How many of its first inputs a kernel may write over.
_IN_PLACE = {"ADD": 2, "DIV": 2, "DYNAMIC_UPDATE_SLICE": 1, "MUL": 2, "SOFTMAX": 1, "SUB": 2}


def protect(view: GraphView) -> bool:
    """Give a copy to each node that might write over what another reads. Says if there was one."""
    graph = view.model.graphs[view.number]
    readers = Counter(x for node in graph.operators for x in node.inputs)
    readers.update((*graph.inputs, *graph.outputs))

    def may_share(node: Operator, x: Tensor) -> bool:
        # A scalar is too small for the planner to bother with.
        return bool(x.shape and not x.is_constant and readers[x] == 1) and all(
            y not in graph.outputs and stored_bytes(x) == stored_bytes(y) for y in node.outputs
        )

    miscounted: set[Tensor] = set()  # whose memory has readers that the planner misses
    operators = []
    for node in graph.operators:
        is_view = node.op in _VIEWS
        if is_view and not miscounted.isdisjoint(node.inputs[:1]):
            miscounted.update(node.outputs)
        for position, x in enumerate(node.inputs[: _IN_PLACE.get(node.op, is_view)]):
            if not x or not may_share(node, x):
                continue
            miscounted.update(y for y in node.outputs if readers[y] > 1)
            if x in miscounted and not is_view:
                operators.append(_copy(view, x))
                node.inputs[position] = operators[-1].outputs[0]
        operators.append(node)
    count, graph.operators = len(graph.operators), []
    editing.append(graph, operators)
    return len(operators) > count


def _copy(view: GraphView, x: Tensor) -> Operator:
    """One that the target takes, if there is one."""
    b, start = editing.Draft(), np.zeros(len(x.shape), np.int32)
    y = Tensor(f"{x.name}/copy", x.shape, x.type, x.quantization, extras=dict(x.extras))
    y.shape_signature = x.shape_signature
    b.op("CONCATENATION", [x], y, axis=0)
    if not x.shape_signature:
        b.op("SLICE", [x, start, np.array(x.shape, np.int32)], y)
        b.op("PAD", [x, np.stack([start, start], axis=1)], y)
    for operator in b.operators:
        operator.version = lowest_version(operator)
    return max(b.operators, key=lambda operator: _preference(view.judge(operator)))


def _preference(node: Node) -> tuple[bool, bool]:
    return not node.is_warned, node.accepted
