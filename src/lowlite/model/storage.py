"""How tensors are held while a model runs."""

from collections.abc import Sequence

import numpy as np

from lowlite.model.graph import Tensor

_HELD_AS = {"INT4": np.int8, "INT2": np.int8, "UINT4": np.uint8, "RESOURCE": np.int32}


def storage_dtype(tensor: Tensor) -> np.dtype:
    """Integers narrower than a byte take a whole one, and a resource is its number."""
    return np.dtype(_HELD_AS.get(tensor.type) or tensor.dtype)


def blank(tensor: Tensor, shape: Sequence[int]) -> np.ndarray:
    """A tensor before anything writes it. Of all types, LiteRT gives only int8 its zero point."""
    dtype = storage_dtype(tensor)
    if dtype.kind == "O":
        return np.full(shape, b"", object)
    if tensor.type == "INT8" and tensor.quantization and len(tensor.quantization.zero_point) == 1:
        return np.full(shape, tensor.quantization.zero_point.astype(dtype)[0])
    return np.zeros(shape, dtype)


def variable_key(graph: int, tensor: int) -> str:
    """What the state of a variable tensor is called."""
    return f"tensor {tensor} of subgraph {graph}"


def operator_key(graph: int, operator: int, is_arbitrary: bool) -> str:
    """What an operator's private state is called. Pickles hold these keys."""
    return f"{'entropy of ' if is_arbitrary else ''}node {operator} of subgraph {graph}"
