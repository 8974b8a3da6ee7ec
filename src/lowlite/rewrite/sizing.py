"""Fixing the shapes of a model's inputs, and carrying them through its graphs."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from lowlite.delegates.dynamic import is_resizable
from lowlite.errors import InputError
from lowlite.limits import MAX_ELEMENTS
from lowlite.model import Graph, Model, Operator, Tensor
from lowlite.model.calls import entry_graphs
from lowlite.model.editing import Draft, add_tensors
from lowlite.model.versions import lowest_version
from lowlite.rewrite.facts import Facts, Shape

# Where an operator has its data, and a constant whose first entry may be the batch.
_BAKED = {
    "BROADCAST_TO": (0, 1),
    "RESHAPE": (0, 1),
    "SLICE": (0, 2),
    "STRIDED_SLICE": (0, 2),
    "TRANSPOSE_CONV": (2, 0),
}

Place = tuple[int, int]  # a graph, and a position among its inputs


@dataclass(frozen=True)
class Sizing:
    shapes: Mapping[Place, Shape] = field(default_factory=dict)
    copies: int = 1  # of the original batch, in a model that cannot be resized to the new one
    # At a batch of 1, converters turn a TRANSPOSE that moves the batch into a RESHAPE.
    restores_transposes: bool = False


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
    old = {tensor: tensor.shape for tensor in graph.tensors}
    for position, tensor in enumerate(graph.inputs):
        if (number, position) in sizing.shapes:
            tensor.shape, tensor.shape_signature = sizing.shapes[number, position], None
        elif is_resizable(tensor) or 0 in tensor.shape:
            facts.unsized.add(tensor)
    for node in graph.operators:
        if sizing.restores_transposes and node.op == "RESHAPE":
            _restore_transpose(graph, node, old)
        if sizing.copies > 1 and node.op in _BAKED:
            _rebatch(graph, node, old, sizing.copies)
        if sizing.copies > 1:
            _rebatch_state(node, old, sizing.copies)
        facts.visit(node)


def _rebatch_state(node: Operator, old: dict[Tensor, Shape], copies: int) -> None:
    """A recurrent layer has a row of state for each sample. LiteRT zeroes it at the start."""
    data, *others = node.inputs or [None]
    for state in filter(None, others if data and data.shape != old[data] else ()):
        if state.is_variable and state.shape and state.shape == old[state]:
            state.shape = (state.shape[0] * copies, *state.shape[1:])
            state.shape_signature = state.buffer = None


def _restore_transpose(graph: Graph, node: Operator, old: dict[Tensor, Shape]) -> None:
    """If the RESHAPE only moves a batch of 1 from the front, or back to it."""
    if not node.inputs or not (data := node.inputs[0]) or len(node.outputs) != 1:
        return
    before, after = old[data], old[node.outputs[0]]
    grown = [axis for axis, size in enumerate(before) if data.shape[axis : axis + 1] != (size,)]
    if len(grown) != 1 or before[grown[0]] != 1 or 1 not in after:
        return
    order = [axis for axis in range(len(before)) if axis not in grown]
    order.insert(after.index(1), grown[0])
    if order != sorted(order) and tuple(before[axis] for axis in order) == after:
        b = Draft()
        b.op("TRANSPOSE", [data, order], node.outputs)
        vars(node).update(vars(b.operators[0]))
        node.version = lowest_version(node)
        add_tensors(graph, filter(None, node.inputs))


def _rebatch(graph: Graph, node: Operator, old: dict[Tensor, Shape], copies: int) -> None:
    data, stored = ([*node.inputs, None, None][position] for position in _BAKED[node.op])
    if not data or not data.shape or math.prod(data.shape) != math.prod(old[data]) * copies:
        return
    if node.op == "RESHAPE" and (sizes := node.options["new_shape"]) and sizes[0] > 0:
        node.options["new_shape"] = (sizes[0] * copies, *sizes[1:])
    if not stored or not stored.is_constant or len(stored.shape) != 1:
        return
    values = np.array(stored.data)
    spans_batch = values[:1].tolist() == list(old[data][:1]) and data.shape[0] != old[data][0]
    if spans_batch or (node.op == "RESHAPE" and values[:1].sum() > 0):
        values[0] *= copies
        node.inputs[_BAKED[node.op][1]] = grown = Tensor(stored.name, (), stored.type)
        grown.data = values
        add_tensors(graph, [grown])


def settle_callee(facts: Facts, number: int) -> None:
    """A called graph has fixed shapes if all its callers are sized and pass it the stored ones."""
    graph = facts.model.graphs[number]
    callers = [n for each in facts.model.graphs for n in each.operators if number in n.subgraphs]
    shapes = [x.shape for x in graph.inputs]
    is_fixed = callers and all(
        facts.visited.issuperset(node.outputs)
        and facts.is_sized(node)
        and node.op in ("WHILE", "IF", "STABLEHLO_COMPOSITE")
        and [x and x.shape for x in node.inputs[node.op == "IF" :]] == shapes
        for node in callers
    )
    if is_fixed:
        settle(facts, number, Sizing({(number, i): shape for i, shape in enumerate(shapes)}))
    else:
        facts.unsized.update(x for x in graph.tensors if not x.is_constant)
