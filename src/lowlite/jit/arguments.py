"""Checking what a caller passes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowlite.errors import InputError
from lowlite.jit.outline import Port


def check_threads(count: object, name: str) -> None:
    if count is not None and not (isinstance(count, int) and count >= 1):
        raise InputError(f"{name} must be None or an int of at least 1, not {count!r}.")


def as_array(value: Any, tensor: Port) -> np.ndarray:
    try:
        return np.asarray(value)
    except ValueError:
        raise InputError(f"Tensor {tensor.name!r} takes an array, not ragged lists.") from None


def typed_array(value: Any, tensor: Port) -> np.ndarray:
    """The value as an array of the tensor's type. Numbers are never converted; text is encoded."""
    array, dtype = as_array(value, tensor), tensor.dtype
    if dtype.kind == "O" and (array.dtype.kind in "OSUT" or not array.size):
        items = array.ravel().tolist()
        if all(isinstance(item, str | bytes) for item in items):
            encoded = [item.encode() if isinstance(item, str) else bytes(item) for item in items]
            return np.array(encoded, object).reshape(array.shape)
    elif array.dtype == dtype:
        return array
    expected = "strings" if dtype.kind == "O" else dtype.name
    raise InputError(f"Tensor {tensor.name!r} takes {expected}, but the value is {array.dtype}.")


def shape_error(
    tensor: Port, expected: Sequence[int], given: Sequence[int], advice: str
) -> InputError:
    return InputError(
        f"Tensor {tensor.name!r} takes shape {list(expected)}, "
        f"but the value has shape {list(given)}. {advice}"
    )
