"""The container of a file that `lowlite compile` writes.

It is a fixed header, an index in JSON, and then the sections that the index lists, end to end. The
header has the index's length and checksum, and the index has each section's. Every release must
keep that much, to tell another's file from a damaged one. It must also keep the index's "version",
"exact" and the keys of its "models", which count even where the file does not fit.
"""

import json
import os
import struct
import zlib
from collections.abc import Collection, Mapping
from typing import Any, BinaryIO

import numpy as np

from lowlite.errors import InputError
from lowlite.runtime.memory import aligned_zeros

_MAGIC = b"\x89lowlite"
_HEADER = struct.Struct("<8sII")
_READ_AT_ONCE = 2**18  # so that each piece is still in the CPU's cache for its checksum

Index = dict[str, Any]


def file_pieces(index: Index, sections: Mapping[str, list[Any]]) -> list[Any]:
    """The file as buffers to write in order. Each section is such a list too."""
    table, body = {}, []
    for name in sorted(sections):
        checksum = 0
        for piece in sections[name]:
            checksum = zlib.crc32(piece, checksum)
        table[name] = sum(map(len, sections[name])), checksum
        body += sections[name]
    text = json.dumps(index | {"sections": table}, sort_keys=True).encode()
    return [_HEADER.pack(_MAGIC, len(text), zlib.crc32(text)), text, *body]


def read_index(file: BinaryIO) -> Index:
    header = file.read(_HEADER.size)
    if not header.startswith(_MAGIC[: len(header)]):
        raise InputError(
            f"{file.name} is not a compiled file. Name one that `lowlite compile` wrote."
        )
    _require_intact(file, len(header) == _HEADER.size)
    _, length, checksum = _HEADER.unpack(header)
    text = file.read(min(length, os.fstat(file.fileno()).st_size))
    _require_intact(file, len(text) == length and zlib.crc32(text) == checksum)
    return json.loads(text)


def read_sections(file: BinaryIO, index: Index, wanted: Collection[str]) -> dict[str, np.ndarray]:
    """Checks them all, and gives the wanted ones.

    Those are copies, since a mapping would follow the file as a new build overwrites it.
    """
    table = index["sections"]
    end = file.tell() + sum(size for size, _ in table.values())
    _require_intact(file, end == os.fstat(file.fileno()).st_size)
    kept = {name: aligned_zeros(table[name][0]) for name in wanted}
    spare = np.empty(_READ_AT_ONCE, np.uint8)
    for name, (size, expected) in table.items():
        checksum = 0
        for start in range(0, size, _READ_AT_ONCE):
            piece = kept[name][start:][:_READ_AT_ONCE] if name in kept else spare[: size - start]
            file.readinto(piece)  # type: ignore[attr-defined]
            checksum = zlib.crc32(piece.data, checksum)
        _require_intact(file, checksum == expected)
    return kept


def _require_intact(file: BinaryIO, is_intact: bool) -> None:
    if not is_intact:
        raise InputError(
            f"{file.name} is truncated or damaged: it does not match its checksum. "
            "Copy it again, or rebuild it with `lowlite compile`."
        )
