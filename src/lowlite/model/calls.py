"""Which of a model's graphs a caller can start, and which of them then run."""

from collections.abc import Callable, Iterable

from lowlite.model.graph import Model, Operator


def entry_graphs(model: Model) -> list[int]:
    return sorted({0, *(signature.graph for signature in model.signatures)})


def reachable(
    model: Model, entries: Iterable[int], skips: Callable[[Operator], bool] = lambda _: False
) -> list[int]:
    """The graphs `entries` and all that they call, except through operators that `skips` picks."""
    found, pending = set(), list(entries)
    while pending:
        if (number := pending.pop()) not in found:
            found.add(number)
            callers = (op for op in model.graphs[number].operators if not skips(op))
            pending += (callee for op in callers for callee in op.subgraphs)
    return sorted(found)


def live_graphs(model: Model) -> list[int]:
    """Those that can run, from an entry or in on-device validation."""
    checks = [n for n, graph in enumerate(model.graphs) if graph.name.startswith("VALIDATION:")]
    return reachable(model, [*entry_graphs(model), *checks])
