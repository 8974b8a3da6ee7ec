"""How the lanes of one vector lie in memory."""

import math

import numpy as np

from lowlite.ir import Dimension
from lowlite.ir.dimensions import Atom, Quotient, Symbol, terms_of

SPARSEST_LOAD = 4  # elements loaded for each one used, beyond which a load is made in runs


def in_each_lane(expression: Dimension, lanes: np.ndarray) -> np.ndarray:
    """The values of an expression of one symbol, when that is each of `lanes`."""

    def value_of(atom: Atom) -> np.ndarray:
        if isinstance(atom, Symbol):
            return lanes
        left, right = (in_each_lane(argument, lanes) for argument in atom.arguments)
        return left // right if isinstance(atom, Quotient) else np.minimum(left, right)

    total = np.zeros(len(lanes), np.int64)
    for atoms, factor in terms_of(expression).items():
        total += factor * math.prod(map(value_of, atoms))
    return total


def runs_of(offsets: np.ndarray) -> tuple[list[int], int, np.ndarray]:
    """The offsets as equal contiguous runs: their starts, their length, and each lane's place."""
    distinct, places = np.unique(offsets, return_inverse=True)
    breaks = np.flatnonzero(np.diff(distinct) != 1) + 1
    length = math.gcd(len(distinct), *breaks.tolist())
    return distinct[::length].tolist(), length, places
