"""A model that stays what it was when it was loaded, whatever becomes of its file."""

import hashlib
import mmap
import os
import weakref
from collections.abc import Iterator

import numpy as np

from lowlite.errors import InputError
from lowlite.model import ModelSource, content_of, read
from lowlite.system import IS_POSIX
from lowlite.system.pages import blank_pages, discard_pages, read_at

_READ_AT_ONCE = 2**20
_LEAST_RELEASED = 2**16


class FileContent(bytes):
    """Bytes that were read from a file, so that caching their code discloses nothing new."""


class Source:
    """`digest` identifies the `content`, and `model` is a view of it.

    A file is copied rather than mapped, since a mapping would follow the file as it is overwritten.
    Compiled code does not need the weights in that copy, so they can be released. They are read
    again when they are needed, and checked against the digest.
    """

    def __init__(self, source: ModelSource) -> None:
        self._name = "The content"
        self._copy: mmap.mmap | None = None
        self._released: list[range] = []
        if isinstance(source, str | os.PathLike):
            self._name = os.fspath(source)
            self._content = self._copied(len(content_of(source)))
        else:
            self._content = memoryview(
                source if isinstance(source, bytes) else bytes(content_of(source))
            )
        # A model that is given as bytes may have been decrypted, and must not reach the disk.
        self.is_on_disk = isinstance(source, str | os.PathLike | FileContent)
        self.digest = hashlib.sha256(self._content).digest()
        self.model = read(self._content, self._name)
        # Windows takes no pages back, and lets nobody delete or replace a file that is open.
        if self._copy and not (IS_POSIX and any(self._pages_of_weights())):
            self._file.close()

    def _copied(self, size: int) -> memoryview:
        if not size:
            return memoryview(b"")
        # Kept open, so that the file can be deleted or renamed over.
        self._file = open(self._name, "rb", buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._copy = blank_pages(size)
        self._read(range(size))
        return memoryview(self._copy).toreadonly()

    def _read(self, span: range) -> None:
        assert self._copy
        for start in span[::_READ_AT_ONCE]:
            piece = read_at(self._file, start, min(_READ_AT_ONCE, span.stop - start))
            self._copy[start : start + len(piece)] = piece

    @property
    def content(self) -> memoryview:
        self.restore_weights()
        return self._content

    def release_weights(self) -> None:
        """Until `restore_weights`, the data of the model's large constants must not be read."""
        if self._copy and not self._file.closed and not self._released:
            self._released = list(self._pages_of_weights())
            for span in self._released:
                discard_pages(self._copy, span.start, len(span))

    def restore_weights(self) -> None:
        for span in self._released:
            self._read(span)
        if self._released and hashlib.sha256(self._content).digest() != self.digest:
            raise InputError(
                f"{self._name} has been overwritten since it was loaded. Load the model again. "
                "To replace a model that is in use, write a new file and rename it."
            )
        self._released = []

    def _pages_of_weights(self) -> Iterator[range]:
        base = np.frombuffer(self._content, np.uint8).ctypes.data
        buffers = {x.buffer for graph in self.model.graphs for x in graph.tensors if x.buffer}
        for array in (buffer.content for buffer in buffers):
            start = array.ctypes.data - base
            if array.size >= _LEAST_RELEASED and 0 <= start < len(self._content):
                end = start + array.size
                yield range(start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE)
