"""The cache. It holds code that will be run, so it trusts only what its user alone can write.

An entry on disk is a checksum, the length of a JSON document, the document, and then the arrays
that it refers to, aligned so that they can be used where they are mapped. Any trouble is a miss.

Every start imports this module, so it and its records avoid `pathlib` and dataclasses, which take
longer to set up than most models take to load.
"""

import hashlib
import json
import math
import os
import struct
import threading
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import numpy as np
from cachetools import LRUCache

from lowlite.runtime.memory import dtype_named
from lowlite.runtime.pool import ALIGNMENT
from lowlite.runtime.weights import Scattered
from lowlite.system.cpu import cpu_identity
from lowlite.system.forks import delaying_forks
from lowlite.system.pages import map_file
from lowlite.system.trust import is_private
from lowlite.version import __version__

MAX_BYTES = 2**32
MAX_MEMORY_BYTES = 2**28

_Entry = TypeVar("_Entry")

_HEADER = struct.Struct("<IQ")
# No cached code comes from these packages, so a start need not read them.
_NOT_COMPILING = ("cli", "delegates", "export", "rewrite", "tools")
_LEAST_CHARGE = 2**16  # for each entry, which bounds their number too


def digest(*parts: object) -> str:
    """A key for values that print the same in every process."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def host_stamp() -> str:
    """Differs whenever the code for one program could: by lowlite's source, and by the CPU."""
    return digest(source_stamp(), cpu_identity(), os.environ.get("LOWLITE_CPU", ""))


@cache
def source_stamp() -> str:
    """By content, which a copy of the package keeps, and which each edit of a checkout changes."""
    package, checksums = os.path.dirname(os.path.dirname(__file__)), []
    for folder, inner, names in os.walk(package):
        ignored = ("__pycache__", *(_NOT_COMPILING if folder == package else ()))
        inner[:] = [name for name in inner if name not in ignored]
        for name in names:
            if name.endswith((".py", ".json")):
                with open(f"{folder}/{name}", "rb", buffering=0) as file:
                    checksums.append((name, zlib.crc32(file.read())))
    return digest(__version__, sorted(checksums))


def cache_folder() -> str:
    if chosen := os.environ.get("LOWLITE_CACHE"):
        return chosen
    from platformdirs import user_cache_dir

    return user_cache_dir("lowlite", appauthor=False)


def cached(name: str, make: Callable[[], _Entry]) -> _Entry:
    """Code that belongs to no model, kept on disk so that a warm start needs no compiler."""
    disk, key = DiskCache([]), digest(host_stamp(), name)
    if (entry := disk.read(key)) is None:
        with delaying_forks():
            disk.write(key, entry := make())
    return entry


class MemoryCache:
    """Stands in for the disk, for models that must leave nothing there. The process has one."""

    def __init__(self) -> None:
        self._entries: LRUCache[str, Any] = LRUCache(MAX_MEMORY_BYTES, _size_of)
        self._lock = threading.Lock()

    def read(self, key: str) -> Any:
        with delaying_forks(), self._lock:
            return self._entries.get(key)

    def write(self, key: str, entry: object) -> None:
        if _size_of(entry) <= MAX_MEMORY_BYTES:
            entry = _gathered(entry)
            with delaying_forks(), self._lock:
                self._entries[key] = entry

    def holds(self, key: str) -> bool:
        return self.read(key) is not None


class DiskCache:
    """Stores numbers, text, bytes, arrays, tuples, dictionaries and the named tuples `records`."""

    def __init__(self, records: Iterable[type]) -> None:
        # A folder of our own, so that eviction never touches anything else in the chosen one.
        self.folder = os.path.join(cache_folder(), "compiled")
        self._records = {record.__name__: record for record in records}
        self._bytes_until_trim = 0

    def read(self, key: str) -> Any:
        """The entry, whose arrays are read-only views of the file, or None."""
        path = os.path.join(self.folder, key)
        try:
            if not is_private(self.folder, os.stat(self.folder)):
                return None
            with open(path, "rb") as file:
                if not is_private(path, os.fstat(file.fileno())):
                    return None
                content = map_file(file)
            checksum, length = _HEADER.unpack_from(content)
        except (OSError, ValueError, struct.error):
            return None
        body = content[_HEADER.size :]
        if checksum != _checksum(key, length, [body]):
            return None
        with suppress(OSError):
            os.utime(path)
        arrays = content[_aligned(_HEADER.size + length) :]
        return self._decode(json.loads(bytes(body[:length])), arrays)

    def write(self, key: str, entry: object) -> None:
        from pathlib import Path

        from lowlite.files import write_atomically

        arrays = _Arrays()
        document = json.dumps(_encode(entry, arrays)).encode()
        body = [document, bytes(-(_HEADER.size + len(document)) % ALIGNMENT), *arrays.pieces]
        if (size := _HEADER.size + sum(map(len, body))) > MAX_BYTES // 2:
            return
        header = _HEADER.pack(_checksum(key, len(document), body), len(document))
        with suppress(OSError):
            os.makedirs(self.folder, 0o700, exist_ok=True)
            if is_private(self.folder, os.stat(self.folder)):
                self._make_room(size)
                write_atomically(Path(self.folder, key), [header, *body], 0o600)

    def holds(self, key: str) -> bool:
        return os.path.exists(os.path.join(self.folder, key))

    def _make_room(self, size: int) -> None:
        """Drop the entries used longest ago, enough that the next few writes need not look."""
        self._bytes_until_trim -= max(size, _LEAST_CHARGE)
        if self._bytes_until_trim >= 0:
            return
        self._bytes_until_trim = MAX_BYTES // 16
        room = MAX_BYTES - self._bytes_until_trim - size
        for entry in sorted(os.scandir(self.folder), key=lambda entry: -entry.stat().st_mtime_ns):
            room -= max(entry.stat().st_size, _LEAST_CHARGE)
            if room < 0:
                with suppress(OSError):  # it is gone already, or on Windows still mapped
                    os.unlink(entry)

    def _decode(self, item: Any, arrays: memoryview) -> Any:
        match item:
            case list():
                return tuple(self._decode(part, arrays) for part in item)
            case {"record": name, "fields": fields}:
                return self._records[name](*self._decode(fields, arrays))
            case {"items": items}:
                return dict(self._decode(items, arrays))
            case {"bytes": size, "offset": offset}:
                return bytes(arrays[offset : offset + size])
            case {"dtype": name, "shape": shape, "offset": offset}:
                dtype = dtype_named(name)
                return np.frombuffer(arrays, dtype, math.prod(shape), offset).reshape(shape)
        return item


class _Arrays:
    """The pieces of an entry's tail, which are views: weights go to the file without a copy."""

    def __init__(self) -> None:
        self.pieces: list[Any] = []
        self.size = 0

    def add(self, content: bytes | np.ndarray) -> int:
        """The offset that it will have."""
        offset = _aligned(self.size)
        self.pieces += [bytes(offset - self.size), content]
        self.size = offset + len(content)
        return offset

    def add_scattered(self, content: Scattered) -> int:
        start = self.add(b"")
        for offset, piece in (*content.pieces, (content.size, b"")):
            self.pieces += [bytes(start + offset - self.size), piece]
            self.size = start + offset + len(piece)
        return start


def _gathered(item: Any) -> Any:
    if type(item) is tuple:
        return tuple(map(_gathered, item))
    return item.gathered() if isinstance(item, Scattered) else item


def _encode(item: Any, arrays: _Arrays) -> Any:
    if isinstance(item, dict):
        return {"items": _encode(list(item.items()), arrays)}
    if isinstance(item, Scattered):
        return {"dtype": "uint8", "shape": [item.size], "offset": arrays.add_scattered(item)}
    if hasattr(item, "_fields"):
        return {"record": type(item).__name__, "fields": _encode([*item], arrays)}
    if isinstance(item, tuple | list):
        return [_encode(part, arrays) for part in item]
    if not isinstance(item, bytes | np.ndarray):
        return item.item() if isinstance(item, np.generic) else item
    if isinstance(item, bytes):
        return {"bytes": len(item), "offset": arrays.add(item)}
    offset = arrays.add(item.ravel().view(np.uint8))
    return {"dtype": item.dtype.name, "shape": item.shape, "offset": offset}


def _size_of(entry: object) -> int:
    _encode(entry, arrays := _Arrays())
    return arrays.size + 2**12


def _aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def _checksum(key: str, length: int, body: Iterable[Any]) -> int:
    """It covers the key, so that an entry under another's name is a miss."""
    checksum = zlib.crc32(f"{key} {length}".encode())
    for piece in body:
        checksum = zlib.crc32(piece, checksum)
    return checksum


Cache = DiskCache | MemoryCache
IN_MEMORY = MemoryCache()


class KernelCache:
    """The object file of each kernel, by its symbol. Any model may use another's."""

    def __init__(self, cache: Cache) -> None:
        self._cache, self._stamp = cache, host_stamp()

    def get(self, symbol: str) -> bytes | None:
        return self._cache.read(digest(self._stamp, symbol))

    def __setitem__(self, symbol: str, content: bytes) -> None:
        self._cache.write(digest(self._stamp, symbol), content)
