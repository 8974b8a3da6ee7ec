"""How far each layer of one side is from the reference, and whose fault that is.

Let f be a layer of the reference and g its twin, and let x and y be what reaches each of them.
Let x' be x in the number format of y. Then

    total = g(y) - f(x)        added = g(x') - f(x')        inherited = total - added

All the g(x') come from one run of a copy of the model that is cut apart between its layers.
"""

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lowlite.model import Tensor
from lowlite.tools import tensors
from lowlite.tools.diff.layers import LayerOutput, is_readable
from lowlite.tools.diff.sides import Side

# Sums, whose results are in the units of their terms. Below this share of those, a result has
# cancelled out, as the mean of centred data does, and all its digits are rounding.
_SUMS = ("ADD", "ADD_N", "AVERAGE_POOL_2D", "CUMSUM", "MEAN", "SUB", "SUM")
_CANCELLED = 1e-4


@dataclass(frozen=True)
class Errors:
    """Root mean squares, over the reference's. Infinite where a shape or a NaN differs."""

    added: float
    inherited: float
    total: float
    beyond_rounding: float  # what is added, less a quantization step in each element
    largest: float  # the largest that is added to an element, as a real value


class Results(NamedTuple):
    """What both sides gave in one kind of run."""

    wanted: dict[Tensor, np.ndarray]
    got: dict[Tensor, np.ndarray]

    def gaps(self, tensor: Tensor, twin: Tensor) -> np.ndarray:
        return _difference(_real(self.got[tensor], tensor), _real(self.wanted[twin], twin))

    def gap(self, tensor: Tensor, twin: Tensor, steps: int = 0) -> float:
        """The relative error, less some quantization steps in each element."""
        gaps = _beyond(self.gaps(tensor, twin), tensor if tensor.quantization else twin, steps)
        return _relative(gaps, _real(self.wanted[twin], twin))


class Comparison:
    """Both sides' runs: `plain`, with every layer `tapped`, and with each layer `alone`."""

    def __init__(
        self,
        reference: Side,
        other: Side,
        twins: dict[LayerOutput, LayerOutput],
        outputs: dict[Tensor, Tensor],
    ) -> None:
        self.reference, self.other, self.twins = reference, other, twins
        self.outputs = {x: y for x, y in outputs.items() if is_readable(x) and is_readable(y)}
        self.plain = Results(reference.outputs(), other.outputs())
        ours, theirs = [x.tensor for x in twins], [x.tensor for x in twins.values()]
        all_ours, all_theirs = other.with_outputs(ours), reference.with_outputs(theirs)
        self.tapped = wanted, got = Results(reference.values(all_theirs), other.values(all_ours))
        self._known = wanted | dict(
            zip(reference.model.graphs[0].inputs, reference.inputs, strict=True)
        )
        cuts = {
            tensor: twin
            for tensor, twin in zip(ours, theirs, strict=True)
            # Plain integers may be sizes, which a delegate needs to see being computed.
            if (tensor.dtype.kind == "f" or tensors.is_quantized(tensor))
            and wanted[twin].shape == got[tensor].shape
        }
        given = {x: convert(wanted[twin], twin, x) for x, twin in cuts.items()}
        if any(number_format(x) != number_format(twin) for x, twin in cuts.items()):
            rounded = {twin: convert(given[x], x, twin) for x, twin in cuts.items()}
            wanted = reference.values_given(all_theirs, rounded)
        self.alone = Results(wanted, other.values_given(all_ours, given))

    def ending_at(self, layer: LayerOutput) -> Results:
        """Plain runs of the models up to this layer."""
        twin = self.twins[layer].tensor
        return Results(self.reference.ending_at(twin), self.other.ending_at(layer.tensor))

    def errors(self, layer: LayerOutput, steps: int) -> Errors:
        tensor, twin = layer.tensor, self.twins[layer].tensor
        added, total = self.alone.gaps(tensor, twin), self.tapped.gaps(tensor, twin)
        if added.shape == total.shape and np.isfinite(added).all():
            inherited = total - added
        else:
            inherited = Results(self.alone.got, self.tapped.got).gaps(tensor, tensor)
        unit = self._unit(self.twins[layer], _real(self.tapped.wanted[twin], twin))
        return Errors(
            _relative(added, unit),
            _relative(inherited, unit),
            _relative(total, unit),
            _relative(_beyond(added, tensor, steps), unit),
            float(abs(added).max(initial=0)),
        )

    def _unit(self, twin: LayerOutput, want: np.ndarray) -> np.ndarray:
        """What a layer's errors are relative to: its result, or the terms that cancel out in it."""
        if twin.operator.op not in _SUMS:
            return want
        terms = [_real(self._known[x], x) for x in twin.operator.inputs if x and x in self._known]
        size = max(map(_root_mean_square, terms), default=0)
        return np.full(want.shape, size) if _root_mean_square(want) < _CANCELLED * size else want

    def output_errors(self) -> Iterator[tuple[Tensor, float, float]]:
        """Relative and largest, in the plain runs."""
        for tensor, twin in self.outputs.items():
            largest = abs(self.plain.gaps(tensor, twin)).max(initial=0)
            yield tensor, self.plain.gap(tensor, twin), float(largest)


def convert(array: np.ndarray, source: Tensor, target: Tensor) -> np.ndarray:
    """The same real values in the target's number format."""
    if number_format(source) == number_format(target):
        return array
    return tensors.stored_values(tensors.real_values(array, source), target)


def number_format(tensor: Tensor) -> tuple[object, ...]:
    if not (tensor.quantization and is_readable(tensor) and tensors.is_quantized(tensor)):
        return (tensor.type,)
    return (
        tensor.type,
        tensor.quantization.scale.tobytes(),
        tensor.quantization.zero_point.tobytes(),
    )


def _real(array: np.ndarray, tensor: Tensor) -> np.ndarray:
    if tensor.type == "STRING":  # which are equal or far apart
        return np.reshape([float(zlib.crc32(text)) for text in array.flat], array.shape)
    return array.astype(complex) if array.dtype.kind == "c" else tensors.real_values(array, tensor)


def _difference(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    if got.shape != want.shape:
        return np.array([np.inf])
    with np.errstate(all="ignore"):
        gaps = np.where(np.isnan(got - want), np.inf, got - want)
    return np.where((got == want) | (np.isnan(got) & np.isnan(want)), 0, gaps)


def _beyond(gaps: np.ndarray, tensor: Tensor, steps: int) -> np.ndarray:
    if not (tensor.quantization and tensors.is_quantized(tensor)):
        return gaps
    return np.maximum(abs(gaps) - steps * float(tensor.quantization.scale.max()), 0)


def _root_mean_square(values: np.ndarray) -> float:
    return _relative(values[np.isfinite(values)], np.zeros(values.shape))


def _relative(gaps: np.ndarray, want: np.ndarray) -> float:
    """Where the reference is all zeros, the gaps count as they are."""
    with np.errstate(over="ignore"):
        size = float(np.linalg.norm(want[np.isfinite(want)])) or math.sqrt(want.size or 1)
        return float(np.linalg.norm(gaps.ravel())) / size
