"""The cache. It holds code that will be run, so it trusts only what its user alone can write.

An entry on disk is an encoded record and its checksum. Any trouble is a miss.

Every start imports this module, so it and its records avoid `pathlib` and dataclasses, which take
longer to set up than most models take to load.
"""

import hashlib
import os
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from lowlite.jit.records import array_bytes, buffers_of, decode, encode
from lowlite.runtime.weights import Scattered
from lowlite.system.cpu import cpu_identity
from lowlite.system.forks import delaying_forks
from lowlite.system.pages import evict_pages, map_file, page_out
from lowlite.system.trust import is_private
from lowlite.version import __version__

MAX_BYTES = 2**32
MAX_MEMORY_BYTES = 2**28

_Entry = TypeVar("_Entry")

_CHECKSUM_BYTES = 4
_CHECKED_AT_ONCE, _MOST_RESIDENT = 2**23, 2**26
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
def source_stamp(*packages: str) -> str:
    """Of these packages, or of all that compile.

    It goes by content, which a copy keeps and an edit changes. Git on Windows changes line endings.
    """
    root, checksums = os.path.dirname(os.path.dirname(__file__)), []
    tops = [os.path.join(root, name) for name in packages] or [root]
    for folder, inner, names in chain.from_iterable(map(os.walk, tops)):
        ignored = ("__pycache__", *(_NOT_COMPILING if folder == root else ()))
        inner[:] = [name for name in inner if name not in ignored]
        for name in names:
            if name.endswith((".py", ".json")):
                with open(f"{folder}/{name}", "rb", buffering=0) as file:
                    checksums.append((name, zlib.crc32(file.read().replace(b"\r", b""))))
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


def least_recently_used(
    limit: int, size_of: Callable[[_Entry], int]
) -> MutableMapping[str, _Entry]:
    """A start from a compiled file makes none of these, and saves the import."""
    with delaying_forks(may_log=False):
        from cachetools import LRUCache

    return LRUCache(limit, size_of)


class MemoryCache:
    """Stands in for the disk, for models that must leave nothing there. The process has one."""

    def __init__(self) -> None:
        self._entries: MutableMapping[str, Any] = {}
        self._lock = threading.Lock()

    def read(self, key: str) -> Any:
        with delaying_forks(), self._lock:
            return self._entries.get(key)

    def write(self, key: str, entry: object) -> None:
        if _size_of(entry) <= MAX_MEMORY_BYTES:
            entry = _gathered(entry)
            with delaying_forks(), self._lock:
                self._entries = self._entries or least_recently_used(MAX_MEMORY_BYTES, _size_of)
                self._entries[key] = entry

    def holds(self, key: str) -> bool:
        return self.read(key) is not None

    def page_out(self) -> None:
        """Its entries have no other copy."""


class DiskCache:
    """Stores plain data, whose named tuples are among `records`."""

    def __init__(self, records: Iterable[type]) -> None:
        # A folder of our own, so that eviction never touches anything else in the chosen one.
        self.folder = os.path.join(cache_folder(), "compiled")
        self._records = records
        self._bytes_until_trim = 0
        self._large: list[weakref.ref[Any]] = []  # mappings, for as long as something uses them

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
        except (OSError, ValueError):
            return None
        *_, checksum = _checked(key, _passing_through(content[:-_CHECKSUM_BYTES]))
        if content[-_CHECKSUM_BYTES:] != checksum:
            return None
        with suppress(OSError):
            os.utime(path)
        if len(content) > _MOST_RESIDENT:
            self._large = [*(x for x in self._large if x() is not None), weakref.ref(content.obj)]
        return decode(content, self._records)

    def page_out(self) -> None:
        """The large entries that it has read take no memory until they are used again."""
        for reference in self._large:
            page_out(reference())

    def write(self, key: str, entry: object) -> None:
        from pathlib import Path

        from lowlite.files import write_atomically

        pieces = encode(entry)
        if (size := sum(map(len, pieces))) > MAX_BYTES // 2:
            return
        with suppress(OSError):
            if self._has_private_folder():
                self._make_room(size)
                write_atomically(Path(self.folder, key), _checked(key, buffers_of(pieces)), 0o600)

    def mapped_copy(self, pieces: Iterable[bytes]) -> memoryview | None:
        """In a file without a name, which nothing can change and which ends with its mapping."""
        from tempfile import TemporaryFile

        with suppress(OSError):
            if self._has_private_folder():
                with TemporaryFile(dir=self.folder) as file:
                    file.writelines(pieces)
                    file.flush()
                    return map_file(file)
        return None

    def _has_private_folder(self) -> bool:
        os.makedirs(self.folder, 0o700, exist_ok=True)
        return is_private(self.folder, os.stat(self.folder))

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


def _gathered(item: Any) -> Any:
    if type(item) is tuple:
        return tuple(map(_gathered, item))
    return item.gathered() if isinstance(item, Scattered) else item


def _size_of(entry: object) -> int:
    return array_bytes(entry) + 2**12


def _passing_through(mapping: memoryview) -> Iterator[np.ndarray]:
    """A large entry leaves memory as it is read. A run may need little of an embedding table."""
    content = np.frombuffer(mapping, np.uint8)
    for start in range(0, content.size, _CHECKED_AT_ONCE):
        yield (piece := content[start : start + _CHECKED_AT_ONCE])
        if content.size > _MOST_RESIDENT:
            evict_pages(piece.ctypes.data, piece.size)


def _checked(key: str, pieces: Iterable[Any]) -> Iterator[Any]:
    """They, then their checksum. It covers the key, so an entry under another's name is a miss."""
    checksum = zlib.crc32(key.encode())
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
        yield piece
    yield checksum.to_bytes(_CHECKSUM_BYTES, "little")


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
