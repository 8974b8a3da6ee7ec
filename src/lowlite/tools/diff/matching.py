"""Which layer of one model computes the same thing as which of another.

Converters rename tensors, fuse activations and insert conversions, so the search follows the
data: a layer's twin is the nearest of its kind that reads what the layer's own inputs match.
Names settle ties, and find the way back where the graphs differ too much.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from lowlite.errors import InputError
from lowlite.model import Model, Tensor
from lowlite.tools.diff.layers import LayerOutput, layers_of
from lowlite.tools.reporting import format_type

_REACH = 4  # layers, of which all but the last have no twin
_ACTIVATIONS = ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")


def match_inputs(reference: Model, other: Model) -> dict[Tensor, Tensor]:
    """For each input of the other model, that of the reference."""
    theirs, ours = reference.graphs[0].inputs, other.graphs[0].inputs
    twins = _match_ends(reference, other, theirs, ours)
    if not len(theirs) == len(ours) == len(twins):
        listed = (
            ", ".join(format_type(x.type, x.shape) for x in side) or "nothing"
            for side in (theirs, ours)
        )
        raise InputError(
            "One model takes {} and the other {}. Compare versions of one model.".format(*listed)
        )
    return twins


def match_outputs(
    reference: Model, other: Model, layers: dict[LayerOutput, LayerOutput]
) -> dict[Tensor, Tensor]:
    theirs, ours = reference.graphs[0].outputs, other.graphs[0].outputs
    known = {
        x.tensor: y.tensor for x, y in layers.items() if x.tensor in ours and y.tensor in theirs
    }
    rest = [x for x in theirs if x not in known.values()], [x for x in ours if x not in known]
    twins = known | _match_ends(reference, other, *rest)
    return {tensor: twins[tensor] for tensor in ours if tensor in twins}


def _match_ends(
    reference: Model, other: Model, theirs: Sequence[Tensor], ours: Sequence[Tensor]
) -> dict[Tensor, Tensor]:
    """By name in a signature, then by the tensors' names, then in order."""
    names = {tensor: {("own", tensor.name)} for tensor in (*theirs, *ours)}
    for signature in (*reference.signatures, *other.signatures):
        for alias, tensor in (*signature.inputs.items(), *signature.outputs.items()):
            names.get(tensor, set()).add(("signature", alias))
    twins: dict[Tensor, Tensor] = {}
    for kind in "signature", "own", None:
        for tensor in ours:
            for twin in theirs:
                shared = {x for x, _ in names[tensor] & names[twin]} | {None}
                is_free = tensor not in twins and twin not in twins.values()
                if is_free and kind in shared and twin.shape == tensor.shape:
                    twins[tensor] = twin
    return twins


def match_layers(reference: Model, other: Model) -> dict[LayerOutput, LayerOutput]:
    """For each layer of the other model that has one, its twin in the reference, in order."""
    if other is reference:
        return {layer: layer for layer in layers_of(reference.graphs[0])}
    theirs, ours = _Flow(reference), _Flow(other)
    # The reference's tensors that are nearest upstream of each of the other model's.
    origins: dict[Tensor | None, set[Tensor | None]] = {
        tensor: {twin} for tensor, twin in match_inputs(reference, other).items()
    }
    twins: dict[LayerOutput, LayerOutput] = {}
    taken: set[LayerOutput] = set()
    for layer in ours.layers:
        if layer in twins:
            continue
        near = set().union(*(origins.get(x, ()) for x in layer.operator.inputs)) or {None}
        origins[layer.tensor] = near
        levels = [*theirs.downstream(near, taken), theirs.named[layer.tensor.name]]
        alike = (
            [x for x in level if x not in taken and _kind(x) == _kind(layer)] for level in levels
        )
        if not (candidates := next(filter(None, alike), None)):
            continue
        twin = min(candidates, key=lambda x: _distance(x, layer, near))
        taken.add(twin)
        # Where only one model has the activation as a node, the other has it fused.
        ends = ours.activation_after(layer), theirs.activation_after(twin)
        if not all(ends):
            layer, twin = ends[0] or layer, ends[1] or twin
        twins[layer], origins[layer.tensor] = twin, {twin.tensor}
        taken.add(twin)
    return dict(sorted(twins.items(), key=lambda pair: pair[0].node))


def _kind(layer: LayerOutput) -> tuple[object, ...]:
    operator = layer.operator
    position = operator.outputs.index(layer.tensor)
    return operator.op, operator.custom_code, position, layer.tensor.shape


def _distance(
    candidate: LayerOutput, layer: LayerOutput, near: set[Tensor | None]
) -> tuple[int, ...]:
    shapes = [[x and x.shape for x in each.operator.inputs] for each in (candidate, layer)]
    return (
        len(near.difference(candidate.operator.inputs)),
        shapes[0] != shapes[1],
        candidate.tensor.name != layer.tensor.name,
        candidate.node,
    )


class _Flow:
    def __init__(self, model: Model) -> None:
        self._graph = model.graphs[0]
        self.layers = layers_of(self._graph)
        self.named: dict[str, list[LayerOutput]] = defaultdict(list)
        # Under None are the layers that read no data, such as those that read a variable.
        self._readers: dict[Tensor | None, list[LayerOutput]] = defaultdict(list)
        data = {*self._graph.inputs, *(layer.tensor for layer in self.layers)}
        for layer in self.layers:
            self.named[layer.tensor.name].append(layer)
            for tensor in data.intersection(layer.operator.inputs) or [None]:
                self._readers[tensor].append(layer)

    def downstream(
        self, sources: set[Tensor | None], taken: set[LayerOutput]
    ) -> Iterator[list[LayerOutput]]:
        """The free layers that read the sources, then those that read them, and so on."""
        for _ in range(_REACH):
            level = [x for source in sources for x in self._readers[source] if x not in taken]
            yield level
            sources = {layer.tensor for layer in level}

    def activation_after(self, layer: LayerOutput) -> LayerOutput | None:
        readers = self._readers[layer.tensor]
        is_private = len(readers) == 1 and layer.tensor not in self._graph.outputs
        return readers[0] if is_private and readers[0].operator.op in _ACTIVATIONS else None
