"""Choosing the next token from its logits."""

import math
from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np

from lowlite.errors import ExecutionError, InputError


def require_number(
    name: str, value: object, kind: type, low: float, high: float = math.inf
) -> None:
    """None passes."""
    if value is not None and not (isinstance(value, kind) and low <= value <= high):  # type: ignore[operator]
        noun = "an integer" if kind is Integral else "a number"
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise InputError(f"{name} must be {noun} {bounds}, not {value!r}.")


class Sampler:
    """Greedy, unless it has a temperature, a top-k or a top-p. They apply in that order."""

    def __init__(
        self, temperature: float | None, top_k: int | None, top_p: float | None, seed: int | None
    ) -> None:
        require_number("temperature", temperature, Real, 0, 1000)
        require_number("top_k", top_k, Integral, 1)
        require_number("top_p", top_p, Real, 0, 1)
        require_number("seed", seed, Integral, 0)
        default = 0 if top_k is None and top_p is None else 1
        self._temperature = default if temperature is None else temperature
        self._top_k, self._top_p = top_k, top_p
        self._random = np.random.default_rng(seed) if self._temperature else None

    def choose(self, logits: np.ndarray, suppressed: Sequence[int] = ()) -> int:
        logits[[*suppressed]] = -np.inf
        best = int(logits.argmax())  # or else the first NaN
        if not np.isfinite(logits[best]):
            raise ExecutionError("The model's logits are not finite. Its weights may be damaged.")
        if not self._random:
            return best
        ids = np.arange(logits.size)
        if self._top_k and self._top_k < logits.size:
            ids = np.argpartition(-logits, self._top_k - 1)[: self._top_k]
        if self._top_p is not None:
            ids = ids[np.argsort(-logits[ids])]
        with np.errstate(over="ignore"):
            scores = (logits[ids].astype(np.float64) - logits[best]) / self._temperature
        sums = np.cumsum(np.exp(scores))
        if self._top_p is not None:
            sums = sums[: np.searchsorted(sums, self._top_p * sums[-1]) + 1]
        return int(ids[np.searchsorted(sums, self._random.random() * sums[-1], side="right")])
