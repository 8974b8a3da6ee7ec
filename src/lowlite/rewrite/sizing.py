"""Fixing the shapes of a model's inputs, and carrying them through its graphs."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from lowlite.delegates.dynamic import is_resizable
from lowlite.errors import InputError
from lowlite.limits import MAX_ELEMENTS
from lowlite.model import Model, Tensor
from lowlite.model.calls import entry_graphs
from lowlite.rewrite.facts import Facts, Shape

Place = tuple[int, int]  # a graph, and a position among its inputs


@dataclass(frozen=True)
class Sizing:
    shapes: Mapping[Place, Shape] = field(default_factory=dict)
    copies: int = 1  # how many of the original's batches the new one holds


def _inputs(model: Model) -> dict[Place, Tensor]:
    return {(n, i): x for n in entry_graphs(model) for i, x in enumerate(model.graphs[n].inputs)}


def has_open_sizes(tensor: Tensor) -> bool:
    """Whether a size is open that is not a batch."""
    sizes = tensor.shape_signature or ()
    return -1 in (sizes[1:] or sizes)


def stored_batch(model: Model) -> Sizing:
    """Inputs whose only open size is the batch. Any other stored size is just a placeholder."""
    return Sizing(
        {
            place: x.shape
            for place, x in _inputs(model).items()
            if is_resizable(x) and not has_open_sizes(x)
        }
    )


def has_open_batch(model: Model, sizing: Sizing) -> bool:
    """Whether the file declares that all the inputs to be sized may be resized."""
    inputs = _inputs(model)
    return all(is_resizable(inputs[place]) for place in sizing.shapes)


def requested(model: Model, batch: int | None, shapes: Mapping[str, Sequence[int]]) -> Sizing:
    inputs, copies = _inputs(model), 1
    chosen: dict[Place, Shape] = {}
    for name, shape in shapes.items():
        named = [signature.inputs.get(name) for signature in model.signatures]
        places = [place for place, x in inputs.items() if x.name == name or x in named]
        if not places:
            known = ", ".join(repr(x.name) for x in inputs.values())
            raise InputError(f"The model has no input {name!r}. It has {known}.")
        chosen |= {place: _checked(inputs[place], shape) for place in places}
    if batch is not None:
        batched = {p: x for p, x in inputs.items() if p not in chosen and len(x.shape) > 1}
        if not batched:
            raise InputError("No input has a batch size left to set. Give whole shapes instead.")
        old = next(iter(batched.values())).shape[0]
        for place, x in batched.items():
            if has_open_sizes(x):
                raise InputError(f"Input {x.name!r} has other dynamic sizes. Give its whole shape.")
            if x.shape[0] == old:
                chosen[place] = _checked(x, (batch, *x.shape[1:]))
        if old and not batch % old:
            copies = batch // old
        elif not all(map(is_resizable, batched.values())):
            raise InputError(f"The model's batch is {old}, and {batch} is not a multiple of that.")
    return Sizing(chosen, copies)


def _checked(tensor: Tensor, sizes: Sequence[int]) -> Shape:
    problem = f"Input {tensor.name!r} of shape {list(tensor.shape)} cannot become {sizes!r}"
    try:
        shape = tuple(map(operator.index, sizes))
    except TypeError:
        raise InputError(f"{problem}: sizes are whole numbers.") from None
    if len(shape) != len(tensor.shape) or min(shape, default=1) < 1:
        raise InputError(f"{problem}: give {len(tensor.shape)} sizes of at least 1.")
    if math.prod(shape) > MAX_ELEMENTS:
        raise InputError(f"{problem}: the limit is {MAX_ELEMENTS:,} elements.")
    return shape


def settle(facts: Facts, number: int, sizing: Sizing) -> None:
    """Give an entry graph's inputs their shapes, and every tensor the shape that follows."""
    graph = facts.model.graphs[number]
    for position, tensor in enumerate(graph.inputs):
        if (number, position) in sizing.shapes:
            tensor.shape, tensor.shape_signature = sizing.shapes[number, position], None
        elif is_resizable(tensor) or 0 in tensor.shape:
            facts.unsized.add(tensor)
    for node in graph.operators:
        facts.visit(node)


def one_copy(model: Model, number: int, sizing: Sizing) -> tuple[Sizing, list[Tensor]]:
    """The sizing for a single copy of a graph's batch, and the inputs that hold several."""
    shapes, repeated = dict(sizing.shapes), []
    for position, x in enumerate(model.graphs[number].inputs):
        shape = shapes.get((number, position), ())
        if shape and shape[0] == x.shape[0] * sizing.copies:
            shapes[number, position] = (x.shape[0], *shape[1:])
            repeated.append(x)
    return Sizing(shapes), repeated


def settle_callee(facts: Facts, number: int) -> None:
    """A called graph has fixed shapes if all its callers are sized and pass it the stored ones."""
    graph = facts.model.graphs[number]
    callers = [n for each in facts.model.graphs for n in each.operators if number in n.subgraphs]
    shapes = [x.shape for x in graph.inputs]
    is_fixed = callers and all(
        all(output in facts.producers for output in node.outputs)
        and facts.is_sized(node)
        and node.op in ("WHILE", "IF", "STABLEHLO_COMPOSITE")
        and [x and x.shape for x in node.inputs[node.op == "IF" :]] == shapes
        for node in callers
    )
    if is_fixed:
        settle(facts, number, Sizing({(number, i): shape for i, shape in enumerate(shapes)}))
    else:
        facts.unsized.update(x for x in graph.tensors if not x.is_constant)
