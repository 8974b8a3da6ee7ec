"""Whether two sides differ, and where.

Tapping a layer keeps an engine from fusing it with the next. That can hide a fault or cause one,
in either engine. So plain runs decide, and the tapped runs only say where to look.
"""

import bisect
from dataclasses import dataclass

from lowlite.model import Tensor
from lowlite.tools.diff.layers import LayerOutput, cut_short, layers_of
from lowlite.tools.diff.measuring import Comparison, Results

# Fusing may round differently, which is another error of the usual size.
_FUSING_SLACK = 3
# How many times larger than the sum of what the layers add their rounding may grow.
_MOST_GROWTH = 100


@dataclass(frozen=True)
class Divergence:
    layer: LayerOutput
    only_when_fused: bool = False


class DivergenceFinder:
    def __init__(self, runs: Comparison, tolerance: float, steps: int) -> None:
        """Outputs may be `steps` quantization steps apart, and then `tolerance` more."""
        self._runs, self._tolerance, self._steps = runs, tolerance, steps
        added = (runs.alone.gap(*self._ends(layer)) for layer in runs.twins)
        self._most_rounding = _MOST_GROWTH * sum(added)

    def first_difference(self, suspects: dict[LayerOutput, float]) -> Divergence | None:
        """`suspects` are the layers that add too much when tapped, with their tolerances."""
        runs = self._runs
        apart = {x: y for x, y in runs.outputs.items() if self._are_apart(runs.plain, x, y)}
        if not apart and self.changed_sides():
            return None
        # Later layers may hide a layer's error, so each suspect is run as the end of the model.
        # There, inherited error may cancel a part of what it adds.
        for layer, tolerance in suspects.items():
            if runs.ending_at(layer).gap(*self._ends(layer)) > tolerance / 2:
                return Divergence(layer)
        findings = (self._trace(*ends, is_suspected=bool(suspects)) for ends in apart.items())
        return next(filter(None, findings), None)

    def changed_sides(self) -> list[int]:
        """Those whose outputs depend on the tapping: 0 is the reference, and 1 the other."""
        runs = self._runs
        return [
            side
            for side, ends in enumerate([list(runs.outputs.values()), list(runs.outputs)])
            if any(
                self._are_apart(Results(runs.plain[side], runs.tapped[side]), x, x) for x in ends
            )
        ]

    def _trace(self, output: Tensor, twin: Tensor, is_suspected: bool) -> Divergence | None:
        """Where an output's difference begins, unless it is only rounding that has built up."""
        runs = self._runs
        leading = cut_short(runs.other.model, output).graphs[0]
        last = (layers_of(leading) or list(runs.twins))[-1]
        # Layers without a twin count towards the next, and the last of them have no next.
        has_tail = (output, twin) not in map(self._ends, runs.twins)
        if has_tail and self._are_apart(runs.alone, output, twin):
            return Divergence(last)

        def is_unexplained(plain: Results, ends: tuple[Tensor, Tensor]) -> bool:
            rounding = 0 if is_suspected else min(runs.tapped.gap(*ends), self._most_rounding)
            return plain.gap(*ends, self._steps) > self._tolerance + _FUSING_SLACK * rounding

        def shows_it(layer: LayerOutput) -> bool:
            return is_unexplained(runs.ending_at(layer), self._ends(layer))

        if not is_unexplained(runs.plain, (output, twin)):
            return None
        path = [layer for layer in runs.twins if layer.operator in leading.operators] or [last]
        shortest = bisect.bisect_left(path, True, hi=len(path) - 1, key=shows_it)
        return Divergence(path[shortest], only_when_fused=True)

    def _are_apart(self, results: Results, tensor: Tensor, twin: Tensor) -> bool:
        return results.gap(tensor, twin, self._steps) > self._tolerance

    def _ends(self, layer: LayerOutput) -> tuple[Tensor, Tensor]:
        return layer.tensor, self._runs.twins[layer].tensor
