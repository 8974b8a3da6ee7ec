"""The input shapes that --shape and --max-shape ask for, in a compiled file or a library."""

import math
from collections.abc import Iterator, Sequence

from lowlite.errors import InputError
from lowlite.limits import MAX_ELEMENTS, MAX_RANK
from lowlite.model import Graph, Model, Tensor
from lowlite.model.calls import entry_graphs

Shape = tuple[int, ...]
NamedShape = tuple[str, Sequence[int]]
ShapesByInput = dict[Tensor, list[Shape]]


def by_input(models: Sequence[Model], shapes: Sequence[NamedShape]) -> ShapesByInput:
    """Many models call their input `input`, so a shape is only for those that it fits best."""
    inputs, found = [pair for model in models for pair in _named_inputs(model)], ShapesByInput()
    for name, sizes in shapes:
        if not (named := [x for x, names in inputs if name in names]):
            known = ", ".join(dict.fromkeys(repr(names[-1]) for _, names in inputs))
            raise InputError(f"There is no input {name!r}. The inputs are {known}.")
        if len(sizes) > MAX_RANK or math.prod(filter(None, sizes)) > MAX_ELEMENTS:
            raise InputError(
                f"{list(sizes)} is too large for input {name!r}: the limits are {MAX_RANK} axes "
                f"and {MAX_ELEMENTS:,} elements."
            )
        nearest = min(_distance(x, sizes) for x in named)
        for x in named:
            if _distance(x, sizes) == nearest:
                found.setdefault(x, []).append(tuple(sizes))
    return found


def _named_inputs(model: Model) -> Iterator[tuple[Tensor, list[str]]]:
    """Each goes by its own name, and by those that signatures give it."""
    aliases = [pair for signature in model.signatures for pair in signature.inputs.items()]
    for number in entry_graphs(model):
        for x in dict.fromkeys(model.graphs[number].inputs):
            yield x, [x.name, *(name for name, y in aliases if y is x)]


def _distance(x: Tensor, sizes: Sequence[int]) -> float:
    """How many sizes would change that the model does not mark -1."""
    allowed = x.shape_signature or x.shape
    if len(allowed) != len(sizes):
        return math.inf
    return sum(own not in (-1, size) for own, size in zip(allowed, sizes, strict=True))


def shape_sets(graph: Graph, shapes: ShapesByInput) -> list[tuple[Shape, ...]]:
    """The first shape of each input makes the first set, and so on. A single one is in them all."""
    count = max((len(shapes.get(x, ())) for x in graph.inputs), default=0)
    columns = [shapes.get(x, [x.shape]) for x in graph.inputs]
    if any(len(column) not in (1, count) for column in columns):
        raise InputError(f"Give each input either one shape, or {count} as the others.")
    sets = (tuple(column[i % len(column)] for column in columns) for i in range(count))
    return [*dict.fromkeys(sets)]


def advice_on_shapes(graph: Graph) -> str:
    """For a graph that fails on its declared shapes."""
    is_open = any(-1 in (x.shape_signature or ()) for x in graph.inputs)
    return " Give the inputs' shapes with --shape." if is_open else ""


def placeholder_notes(graph: Graph, asked: ShapesByInput) -> list[str]:
    """An open first axis is usually a batch of 1, unless it is the only axis."""
    return [
        f"input {x.name!r} is {list(sizes)}, and only {list(x.shape)} is compiled. "
        "Add other sizes with --shape or --max-shape."
        for x in graph.inputs
        if x not in asked and (sizes := x.shape_signature) and -1 in (sizes[1:] or sizes)
    ]
