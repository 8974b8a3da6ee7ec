"""Score calibration: a sigmoid for each class, which makes the classes' scores comparable."""

import math
from dataclasses import dataclass

import numpy as np

from lowlite.errors import ModelError
from lowlite.model import Model
from lowlite.model.description import Description, ScoreCalibration
from lowlite.tools.notes import note
from lowlite.tools.reporting import counted

_SMALLEST = 1e-16  # keeps logarithms finite, as in MediaPipe
# What the sigmoids are applied to, by the schema's ScoreTransformationType.
_TRANSFORMATIONS = (
    lambda x: x,
    lambda x: _log(x),
    lambda x: _log(x) - _log(1 - x),
)


@dataclass(frozen=True)
class Calibration:
    options: ScoreCalibration
    sigmoids: np.ndarray  # for each class: scale, slope, offset and lowest score

    @classmethod
    def of(cls, model: Model, description: Description | None) -> "Calibration | None":
        """A model runs without its metadata, so damage there is worth only a note."""
        if not (options := description and description.calibration):
            return None
        try:
            lines = model.files[options.file].decode("utf-8-sig").splitlines()
            sigmoids = np.array([_sigmoid(line) for line in lines]).reshape(-1, 4)
        except (KeyError, ValueError, ModelError):
            sigmoids = None
        if sigmoids is None or options.transformation >= len(_TRANSFORMATIONS):
            note(f"The score calibration {options.file!r} is damaged, and is not used.")
            return None
        return cls(options, sigmoids)

    def apply(self, scores: np.ndarray, classes: np.ndarray, count: int) -> np.ndarray:
        """`classes` has the class of each score, out of `count`."""
        # Writers put line ends between lines, so a last line that is empty has none of its own.
        sigmoids = np.vstack([self.sigmoids, _sigmoid("")])
        if len(sigmoids) < count or np.isfinite(sigmoids[count:, 1]).any():
            raise ModelError(
                f"The model's score calibration {self.options.file!r} has "
                f"{counted(len(self.sigmoids), 'line')}, but the model scores "
                f"{counted(count, 'class', 'classes')}. Write its metadata again."
            )
        scale, slope, offset, lowest = sigmoids.take(classes.astype(int), 0, mode="clip").T
        with np.errstate(all="ignore"):
            logits = slope * _TRANSFORMATIONS[self.options.transformation](scores) + offset
            calibrated = scale / (1 + np.exp(-logits))
        return np.where(np.isnan(scale) | (scores < lowest), self.options.default_score, calibrated)


def _sigmoid(line: str) -> list[float]:
    """An empty line gives its class the default score. The lowest score is optional."""
    if not line.strip():
        return [math.nan] * 4
    # They are float32, as scores are, so that a score can equal the lowest.
    with np.errstate(over="ignore"):
        numbers = np.array(line.split(","), np.float32).tolist()
    if len(numbers) not in (3, 4) or numbers[0] < 0 or not np.isfinite(numbers[:3]).all():
        raise ValueError(line)
    return [*numbers, -math.inf][:4]


def _log(x: np.ndarray) -> np.ndarray:
    """Mirrored below the smallest score, where the logarithm would have no value."""
    mirrored = 2 * math.log(_SMALLEST) - np.log(2 * _SMALLEST - x)
    return np.where(x < _SMALLEST, mirrored, np.log(x))
