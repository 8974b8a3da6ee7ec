"""Element types, and how the elements of a constant are laid out in its buffer."""

from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

from lowlite.errors import InputError
from lowlite.model.format.schema import ENUMS

# Stored several to a byte, lowest bits first. NumPy holds them one to a byte.
PACKED_BITS = {"INT2": 2, "INT4": 4, "UINT4": 4}
_EXTENDED_BITS = PACKED_BITS | {"BFLOAT16": 16, "FLOAT8_E4M3FN": 8, "FLOAT8_E5M2": 8}
OBJECT_TYPES = ("STRING", "RESOURCE", "VARIANT")


@cache
def dtype_of(type: str) -> np.dtype:
    if type in _EXTENDED_BITS:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, type.lower()))
    return np.dtype(object if type in OBJECT_TYPES else type.lower())


def type_of(dtype: DTypeLike) -> str:
    """The schema's name for a NumPy type, or for a name in either case."""
    types = ENUMS["TensorType"]
    if isinstance(dtype, str) and dtype.upper() in types:
        return dtype.upper()
    try:
        name = "STRING" if np.dtype(dtype).kind in "OSUT" else np.dtype(dtype).name.upper()
    except TypeError:
        name = None
    if name is None or name not in types:
        raise InputError(f"A tensor cannot hold {dtype!r}. Use one of {', '.join(types).lower()}.")
    return name


def stored_size(type: str, count: int) -> int:
    """The bytes that `count` numbers take in a buffer."""
    bits = _EXTENDED_BITS.get(type) or 8 * dtype_of(type).itemsize
    return (count * bits + 7) // 8


def string_offsets(content: np.ndarray, count: int) -> np.ndarray | None:
    """Where each string starts and the last one ends, or None if there are not `count` of them."""
    if count == 0:
        return np.zeros(1, np.int32)
    header_size = 4 * (count + 2)
    if len(content) < header_size:
        return None
    header = content[:header_size].view("<i4")
    offsets = header[1:]
    inside = header_size <= offsets[0] and offsets[-1] <= len(content)
    ordered = (offsets[:-1] <= offsets[1:]).all()
    return offsets if header[0] == count and inside and ordered else None


def unpack(content: np.ndarray, type: str, count: int) -> np.ndarray:
    """A buffer's elements as a flat array, which is a view unless the layouts differ.

    Integers that are narrower than a byte come as int8 or uint8.
    """
    if type == "STRING":
        offsets = string_offsets(content, count)
        assert offsets is not None, "validation checks the offsets"
        return np.array([content[start:end].tobytes() for start, end in pairwise(offsets)], object)
    content = content[: stored_size(type, count)]  # a buffer may be padded
    if bits := PACKED_BITS.get(type):
        # Each field goes to the top of its own byte of a word. Shifting it back extends its sign.
        words = content.astype(f"<u{8 // bits}")
        words <<= 8 - bits
        for _ in range(8 // bits - 1):
            words |= words << (8 - bits)
        carrier = words.view(np.uint8 if type == "UINT4" else np.int8)[:count]
        return np.right_shift(carrier, 8 - bits, out=carrier)
    if type == "BOOL" and content.max(initial=0) > 1:
        return content != 0
    return content.view(dtype_of(type))


def pack(values: np.ndarray, type: str) -> np.ndarray:
    """The inverse of `unpack`. The result shares no memory with `values`."""
    if type == "STRING":
        strings = [text.encode() if isinstance(text, str) else bytes(text) for text in values.flat]
        offsets = np.cumsum([4 * (len(strings) + 2), *map(len, strings)])
        header = np.array([len(strings), *offsets], "<i4")
        return np.frombuffer(b"".join([header.tobytes(), *strings]), np.uint8)
    content = values.astype(dtype_of(type), order="C").reshape(-1).view(np.uint8)
    if bits := PACKED_BITS.get(type):
        per_byte = 8 // bits
        fields = np.pad(content & (2**bits - 1), (0, -len(content) % per_byte))
        shifts = np.arange(0, 8, bits, dtype=np.uint8)
        return np.bitwise_or.reduce(fields.reshape(-1, per_byte) << shifts, axis=1)
    return content
