"""Metadata that refers to tensors and nodes by index, and so must follow every edit.

A model that has any carries a Baseline: its graphs as they were when those indices were right.
"""

from collections.abc import Callable
from contextlib import suppress

from lowlite.errors import UnsupportedError
from lowlite.model import control_edges, memory_plan
from lowlite.model.format.baseline import Baseline
from lowlite.model.graph import Model


def _refuse(content: bytes, baseline: Baseline, model: Model) -> bytes:
    raise UnsupportedError("only the tool that wrote it can update it")


_UPDATES: dict[str, Callable[[bytes, Baseline, Model], bytes]] = {
    control_edges.ENTRY: control_edges.updated,
    memory_plan.ENTRY: memory_plan.updated,
    "rtmeta": _refuse,  # the hardware that target-aware conversion chose for each node
}


def set_baseline(model: Model) -> None:
    """Take the metadata to be right for the graphs as they are now."""
    is_numbered = not _UPDATES.keys().isdisjoint(model.metadata)
    model.extras["baseline"] = Baseline.of(model) if is_numbered else None


def current_metadata(model: Model) -> dict[str, bytes]:
    """The metadata for the graphs as they are now, or UnsupportedError if there can be none."""
    return {name: current_entry(model, name) for name in model.metadata}


def current_entry(model: Model, name: str) -> bytes:
    content, baseline = model.metadata[name], model.extras.get("baseline")
    # An entry that was assigned since the baseline is its author's to keep right.
    is_tracked = name in _UPDATES and baseline and baseline.metadata.get(name) == content
    if not baseline or not is_tracked or baseline.describes(model):
        return content
    try:
        return _UPDATES[name](content, baseline, model)
    except UnsupportedError as reason:
        raise UnsupportedError(
            f"The change would make the model's metadata {name!r} wrong: {reason}. "
            "Change the model before the tool that adds this entry sees it, or delete the entry."
        ) from None


def ordered_nodes(model: Model) -> list[control_edges.Edges]:
    """For each graph, the control edges that LiteRT goes by."""
    stored: list[control_edges.Edges] = []
    if control_edges.ENTRY in model.metadata:
        with suppress(UnsupportedError):
            stored = control_edges.decode(current_entry(model, control_edges.ENTRY))
    is_used = len(stored) == len(model.graphs)
    return stored if is_used else list(map(control_edges.implied, model.graphs))
