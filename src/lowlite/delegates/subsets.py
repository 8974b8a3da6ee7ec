"""LiteRT's division of a graph into subsets of nodes that are all claimed or all unclaimed."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from heapq import heappop, heappush

from lowlite.model import Operator, Tensor
from lowlite.model.control_edges import Edges


def claimed_subsets(
    operators: Sequence[Operator], claimed: Collection[int], edges: Edges
) -> list[list[int]] | None:
    """The partitions in the order that they run, or None if the nodes cannot be ordered.

    The first node that is ready opens a subset, which takes every node of the same kind that is or
    becomes ready. LiteRT sweeps the whole plan for each subset; a queue of ready nodes for each
    kind gives the same subsets without the quadratic time.
    """
    if not all(0 <= end < len(operators) for edge in edges for end in edge):
        return None
    written = {tensor for operator in operators for tensor in operator.outputs}
    # A node waits for tensors, and for the nodes at the start of its control edges.
    waiting: defaultdict[Tensor | int | None, set[int]] = defaultdict(set)
    for index, operator in enumerate(operators):
        for tensor in written.intersection(operator.inputs):
            waiting[tensor].add(index)
    for first, then in edges:
        waiting[first].add(then)
    missing = [0] * len(operators)
    for waiters in waiting.values():
        for index in waiters:
            missing[index] += 1

    ready: dict[bool, list[int]] = {False: [], True: []}
    for index, count in enumerate(missing):
        if not count:
            ready[index in claimed].append(index)
    subsets = []
    while ready[False] or ready[True]:
        kind = min((queue[0], kind) for kind, queue in ready.items() if queue)[1]
        subset = []
        while ready[kind]:
            subset.append(index := heappop(ready[kind]))
            events: list[Tensor | int] = [index, *operators[index].outputs]
            for event in events:
                for waiter in waiting.pop(event, ()):
                    missing[waiter] -= 1
                    if not missing[waiter]:
                        heappush(ready[waiter in claimed], waiter)
        if kind:
            subsets.append(subset)
    return None if any(missing) else subsets


def borders(
    operators: Sequence[Operator], subsets: list[list[int]], results: Sequence[Tensor]
) -> Iterator[tuple[list[Tensor], list[Tensor]]]:
    """What each subset reads from outside, constants included, and what it writes for outside."""
    home = {
        tensor: number
        for number, subset in enumerate(subsets)
        for index in subset
        for tensor in operators[index].outputs
    }
    place = {index: number for number, subset in enumerate(subsets) for index in subset}
    needed = set(results).union(
        tensor
        for index, operator in enumerate(operators)
        for tensor in operator.inputs
        if tensor and home.get(tensor) != place.get(index)
    )
    for number, subset in enumerate(subsets):
        read = dict.fromkeys(tensor for index in subset for tensor in operators[index].inputs)
        yield (
            [tensor for tensor in read if tensor and home.get(tensor) != number],
            [tensor for index in subset for tensor in operators[index].outputs if tensor in needed],
        )
