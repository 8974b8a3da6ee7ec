"""What a caller sees of a model: its inputs, outputs and signatures.

The cache holds this, so a warm start neither parses the model nor imports what would parse it.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from lowlite.jit.sizes import Shape
from lowlite.runtime.memory import dtype_named

Details = dict[str, Any]


class Port(NamedTuple):
    """A tensor, to a caller."""

    number: int  # in its graph
    name: str
    held_as: str  # NumPy's name for the type of its array
    shape: Shape
    shape_signature: Shape | None
    is_input: bool
    is_constant: bool
    state_key: str  # of a variable tensor
    fill: int  # its elements before anything writes it
    details: Details  # those of LiteRT's that never change, with the type by name

    @property
    def dtype(self) -> np.dtype:
        return dtype_named(self.held_as)

    @property
    def is_settable(self) -> bool:
        return self.is_input or bool(self.state_key)

    def blank(self, shape: Sequence[int]) -> np.ndarray:
        if self.dtype.kind == "O":
            return np.full(shape, b"", object)
        return np.full(shape, self.fill, self.dtype) if self.fill else np.zeros(shape, self.dtype)

    def described(self, shape: Shape) -> Details:
        """As LiteRT's Interpreter describes a tensor that has this shape now."""
        return {
            "name": self.name,
            "index": self.number,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(self.shape_signature or shape, np.int32),
            **deepcopy(self.details),
            "dtype": dtype_named(self.details["dtype"]).type,
        }


class GraphOutline(NamedTuple):
    """Tensors go by their numbers."""

    tensor_count: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    results: tuple[int, ...]  # what a run computes and keeps
    variables: tuple[int, ...]
    ports: dict[int, Port]  # of all of those, but for constants
    computes_shapes: bool

    def keeping(self, ports: Sequence[Port]) -> "GraphOutline":
        """With these intermediate tensors as further results."""
        added = {port.number: port for port in ports}
        return self._replace(results=(*self.results, *added), ports=self.ports | added)


class SignatureOutline(NamedTuple):
    key: str
    graph: int
    inputs: dict[str, int]  # sorted by name, as LiteRT has them
    outputs: dict[str, int]


class Outline(NamedTuple):
    graph_count: int
    entries: dict[int, GraphOutline]  # of the graphs that a caller can start
    signatures: tuple[SignatureOutline, ...]
    may_never_end: bool


RECORDS = (Outline, GraphOutline, SignatureOutline, Port)  # which are stored
