"""One side of a comparison: a model, its engine and its inputs, and the ways to run them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lowlite.model import Model, Operator, Tensor
from lowlite.rewrite.detection import postprocess
from lowlite.tools.diff.layers import cut_apart, cut_short, is_readable, tapped
from lowlite.tools.diff.runtimes import Run


@dataclass(frozen=True)
class Side:
    model: Model
    run: Run
    inputs: Sequence[np.ndarray]

    def with_outputs(self, layers: list[Tensor]) -> list[Tensor]:
        return list(dict.fromkeys([*layers, *filter(is_readable, self.model.graphs[0].outputs)]))

    def outputs(self) -> dict[Tensor, np.ndarray]:
        """From a plain run of the model as it is, if each output can be read."""
        if all(map(is_readable, self.model.graphs[0].outputs)):
            return self._results(self.model)
        return self.values(self.with_outputs([]))

    def ending_at(self, tensor: Tensor) -> dict[Tensor, np.ndarray]:
        counts = [x.outputs[-1] for x in _postprocessing(self.model) if tensor in x.outputs[:-1]]
        return self._results(tapped(cut_short(self.model, tensor), [tensor, *counts]))

    def values(self, wanted: Sequence[Tensor]) -> dict[Tensor, np.ndarray]:
        return self._results(tapped(self.model, wanted))

    def values_given(
        self, wanted: Sequence[Tensor], given: dict[Tensor, np.ndarray]
    ) -> dict[Tensor, np.ndarray]:
        return self._results(*cut_apart(self.model, wanted, given))

    def _results(self, model: Model, extra: Sequence[np.ndarray] = ()) -> dict[Tensor, np.ndarray]:
        arrays = self.run(model, [*self.inputs, *extra])
        results = dict(zip(model.graphs[0].outputs, arrays, strict=True))
        for operator in _postprocessing(model):
            _clear_unused_rows(operator, results)
        return results


def _postprocessing(model: Model) -> list[Operator]:
    return [x for x in model.graphs[0].operators if x.custom_code == postprocess.NAME]


def _clear_unused_rows(operator: Operator, results: dict[Tensor, np.ndarray]) -> None:
    """LiteRT writes no detections after the count, so those rows hold what the memory held."""
    *lists, count = operator.outputs
    if count in results:
        # The count is of boxes, each of which may have a row for several classes.
        options = postprocess.read_options(operator.attributes, f"The model's {postprocess.NAME}")
        rows = 1 if options["use_regular_nms"] else options["max_classes_per_detection"]
        for tensor in results.keys() & lists:
            is_used = np.arange(results[tensor].shape[1]) < rows * results[count].item()
            results[tensor] = np.where(is_used[:, None], results[tensor].T, 0).T
