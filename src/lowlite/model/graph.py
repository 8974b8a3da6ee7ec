"""A model as objects to inspect and edit.

Objects refer to each other directly; the writer numbers them. Each keeps in `extras` the fields
of its table that lowlite does not interpret, so that they are written back.
"""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from lowlite.errors import UnsupportedError
from lowlite.model import elements
from lowlite.model.format.archive import Files
from lowlite.model.sparsity import Sparsity


@dataclass(frozen=True, eq=False)
class Buffer:
    """A constant's bytes as stored. Tensors that hold the same Buffer share it in the file."""

    content: np.ndarray  # uint8
    # "appended" is after the flatbuffer; "omitted" is an empty constant that has no buffer.
    placement: Literal["inline", "appended", "omitted"] = "inline"


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scale * (stored - zero_point), for the whole tensor or along `axis`.

    Block-wise and multi-axis forms keep their parameters in other tensors of the graph instead.
    """

    scale: np.ndarray  # float32
    zero_point: np.ndarray  # int64, as many as scales
    axis: int = 0
    block_size: int = 0
    block_scales: "Tensor | None" = None
    block_zero_points: "Tensor | None" = None
    block_shape: tuple[int, ...] = ()  # block-wise, where blocks span several axes
    axes: tuple[int, ...] = ()  # multi-axis
    custom: bytes | None = None  # a vendor's own scheme


@dataclass(eq=False)
class Tensor:
    name: str
    shape: tuple[int, ...]
    type: str
    quantization: Quantization | None = field(default=None, repr=False)
    shape_signature: tuple[int, ...] | None = field(default=None, repr=False)  # -1 may be resized
    is_variable: bool = field(default=False, repr=False)
    buffer: Buffer | None = field(default=None, repr=False)
    sparsity: Sparsity | None = field(default=None, repr=False)
    extras: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def dtype(self) -> np.dtype:
        return elements.dtype_of(self.type)

    @property
    def is_constant(self) -> bool:
        return self.buffer is not None or bool(self.extras.get("external_buffer"))

    @property
    def data(self) -> np.ndarray | None:
        """A constant's dense, read-only value. Packed and sparse forms are expanded each time."""
        if not self.is_constant:
            return None
        dense = dense_elements(self).astype(self.dtype, copy=False)
        dense.flags.writeable = False
        return dense

    @data.setter
    def data(self, values: ArrayLike) -> None:
        """Make this a dense constant of the values' shape, cast to the tensor's type."""
        array = np.asarray(values, object if self.type == "STRING" else None)
        self.buffer = Buffer(elements.pack(array, self.type))
        self.shape, self.shape_signature, self.sparsity = array.shape, None, None
        self.extras = self.extras | {"external_buffer": 0}


def dense_elements(tensor: Tensor) -> np.ndarray:
    """A constant's value, with integers that are narrower than a byte widened to one."""
    if tensor.buffer is None:
        raise UnsupportedError(
            f"Tensor {tensor.name!r} keeps its data in another file. "
            "Convert the model again with its weights inside."
        )
    if tensor.type in ("RESOURCE", "VARIANT"):
        raise UnsupportedError(
            f"Tensor {tensor.name!r} is a {tensor.type} constant, which is opaque."
        )
    count = (
        tensor.sparsity.stored_count(tensor.shape) if tensor.sparsity else math.prod(tensor.shape)
    )
    values = elements.unpack(tensor.buffer.content, tensor.type, count)
    dense = (
        tensor.sparsity.expand(values, tensor.shape)
        if tensor.sparsity
        else values.reshape(tensor.shape)
    )
    dense.flags.writeable = False
    return dense


@dataclass(eq=False)
class Operator:
    op: str  # a builtin's name, "CUSTOM", or "UNKNOWN_" and a code that is newer than the schema
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, Any] = field(default_factory=dict)
    version: int = 1
    custom_code: str | None = None
    custom_options: bytes = field(default=b"", repr=False)
    intermediates: list[Tensor] = field(default_factory=list, repr=False)
    # Without a table LiteRT reads every option as 0, even where the schema's default is not.
    has_options: bool = field(default=True, repr=False)
    extras: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def attributes(self) -> dict[str, Any]:
        """A custom operator's or a composite's FlexBuffer map, decoded."""
        from lowlite.model.format.attributes import decode_attributes

        if self.op == "STABLEHLO_COMPOSITE":
            owner = f"composite {self.options['name']!r}"
            return decode_attributes(self.options["composite_attributes"], owner)
        return decode_attributes(self.custom_options, f"operator {self.custom_code or self.op!r}")

    @property
    def subgraphs(self) -> list[int]:
        """The indices of the graphs that this operator calls."""
        called = []
        for name, value in self.options.items():
            if name.endswith(("subgraph", "subgraph_index")):
                called.append(value)
            elif name.endswith(("subgraph_indices", "called_computations")):
                called += value
        return called


@dataclass(eq=False)
class Graph:
    name: str = ""
    tensors: list[Tensor] = field(default_factory=list, repr=False)
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list, repr=False)
    extras: dict[str, Any] = field(default_factory=dict, repr=False)


@dataclass(eq=False)
class Signature:
    """An entry point: a graph, with names for its inputs and outputs."""

    key: str
    graph: int
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass(eq=False)
class Model:
    graphs: list[Graph]
    signatures: list[Signature] = field(default_factory=list)
    metadata: dict[str, bytes] = field(default_factory=dict, repr=False)
    description: str = ""
    archive: bytes = field(default=b"", repr=False)  # the zip behind `files`
    extras: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def files(self) -> Mapping[str, bytes]:
        """The files attached to the model, such as its labels."""
        return Files(self.archive)

    def to_bytes(self) -> bytes:
        from lowlite.model.format.saving import file_of

        return file_of(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a new file and rename it, so a model that maps the old one keeps its weights."""
        from pathlib import Path

        from lowlite.files import write_outputs

        write_outputs({Path(path): self.to_bytes()})
