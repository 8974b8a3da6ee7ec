"""Plain data as bytes: numbers, text, bytes, arrays, tuples, dictionaries and named tuples.

The bytes are the length of a JSON document, the document, and then the arrays that it refers to,
aligned so that they can be used where they lie. Decoding makes only the types that it is given.
"""

import json
import math
import struct
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from lowlite.runtime.memory import dtype_named
from lowlite.runtime.pool import ALIGNMENT
from lowlite.runtime.weights import Scattered

_LENGTH = struct.Struct("<Q")


def encode(entry: object) -> list[Any]:
    """The bytes in pieces. Each is a buffer that needed no copy, or else `Scattered`."""
    arrays = _Arrays()
    document = json.dumps(_encode(entry, arrays)).encode()
    padding = bytes(-(_LENGTH.size + len(document)) % ALIGNMENT)
    return [_LENGTH.pack(len(document)), document, padding, *arrays.pieces]


def buffers_of(pieces: Iterable[Any]) -> Iterator[Any]:
    """Of an encoded entry. Weights are computed as their turn comes."""
    for piece in pieces:
        yield from piece.in_order() if isinstance(piece, Scattered) else [piece]


def decode(content: memoryview, records: Iterable[type]) -> Any:
    """The entry's arrays are views of `content`."""
    end = _LENGTH.size + _LENGTH.unpack_from(content)[0]
    arrays, types = content[_aligned(end) :], {record.__name__: record for record in records}

    def decoded(item: Any) -> Any:
        match item:
            case list():
                return tuple(map(decoded, item))
            case {"record": name, "fields": fields}:
                return types[name](*decoded(fields))
            case {"items": items}:
                return dict(decoded(items))
            case {"bytes": size, "offset": offset}:
                return bytes(arrays[offset : offset + size])
            case {"element": element, "shape": shape}:
                return np.broadcast_to(decoded(element), shape)
            case {"dtype": name, "shape": shape, "offset": offset}:
                dtype = dtype_named(name)
                return np.frombuffer(arrays, dtype, math.prod(shape), offset).reshape(shape)
        return item

    return decoded(json.loads(bytes(content[_LENGTH.size : end])))


def is_broadcast(array: np.ndarray) -> bool:
    """Whether it repeats one number, as a variable that nothing has written does."""
    return array.size > 1 and not any(array.strides) and array.dtype.kind != "O"


def array_bytes(entry: object) -> int:
    """How much of its encoding is arrays."""
    _encode(entry, arrays := _Arrays())
    return arrays.size


class _Arrays:
    """The pieces that follow the document."""

    def __init__(self) -> None:
        self.pieces: list[Any] = []
        self.size = 0

    def add(self, content: bytes | np.ndarray | Scattered) -> int:
        """The offset that it will have."""
        offset = _aligned(self.size)
        self.pieces += [bytes(offset - self.size), content]
        self.size = offset + len(content)
        return offset


def _encode(item: Any, arrays: _Arrays) -> Any:
    if isinstance(item, dict):
        return {"items": _encode(list(item.items()), arrays)}
    if isinstance(item, Scattered):
        return {"dtype": "uint8", "shape": [item.size], "offset": arrays.add(item)}
    if hasattr(item, "_fields"):
        return {"record": type(item).__name__, "fields": _encode([*item], arrays)}
    if isinstance(item, tuple | list):
        return [_encode(part, arrays) for part in item]
    if not isinstance(item, bytes | np.ndarray):
        return item.item() if isinstance(item, np.generic) else item
    if isinstance(item, bytes):
        return {"bytes": len(item), "offset": arrays.add(item)}
    if is_broadcast(item):
        return {"element": _encode(item.flat[:1], arrays), "shape": item.shape}
    offset = arrays.add(item.ravel().view(np.uint8))
    return {"dtype": item.dtype.name, "shape": item.shape, "offset": offset}


def _aligned(size: int) -> int:
    return size + -size % ALIGNMENT
