"""The FlexBuffer maps that hold the attributes of custom operators and composites."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from lowlite.errors import InputError, ModelError

# As in a flatbuffer, offsets may share a target or form a loop.
_MAX_EXPANSION = 16


def decode_attributes(content: bytes, owner: str) -> dict[str, Any]:
    allowance = _MAX_EXPANSION * len(content)

    def spend(size: int) -> None:
        nonlocal allowance
        allowance -= 1 + size
        if allowance < 0:
            raise ValueError("it describes more than it can hold")

    def decode(item: Any) -> Any:
        if item.IsMap:
            entries = item.AsMap
            spend(len(entries))
            return {decode(entries.Keys[n]): decode(entries[n]) for n in range(len(entries))}
        if item.IsVector:
            elements = item.AsVector
            spend(len(elements))
            return [decode(elements[n]) for n in range(len(elements))]
        if item.IsTypedVector:
            spend(len(item.AsTypedVector))
        value = item.Value
        spend(len(value) if isinstance(value, str | bytes | bytearray) else 0)
        return value

    if not content:
        return {}
    try:
        attributes = decode(flexbuffers.GetRoot(content))
    except Exception:  # The library has no verifier, so damage can surface as anything.
        attributes = None
    if not isinstance(attributes, dict):
        raise ModelError(
            f"The attributes of {owner} are not a FlexBuffer map. Convert the model again."
        )
    return attributes


def encode_attributes(attributes: Mapping[str, Any]) -> bytes:
    try:
        return bytes(flexbuffers.Dumps(_plain(attributes)))
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"A FlexBuffer cannot hold {attributes!r}.") from None


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
