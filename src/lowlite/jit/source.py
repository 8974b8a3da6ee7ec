"""A model that stays what it was when it was loaded, whatever becomes of its file."""

from __future__ import annotations

import gc
import hashlib
import io
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, BinaryIO

from lowlite.errors import InputError
from lowlite.system import IS_POSIX
from lowlite.system.forks import delaying_forks
from lowlite.system.pages import page_out, page_out_library, read_at, trim_heap

if TYPE_CHECKING:
    from lowlite.model import Model, ModelSource

MOST_HELD_BYTES = 2**24
_READ_AT_ONCE = 2**20

Copier = Callable[[Iterable[bytes]], memoryview | None]


class FileContent(bytes):
    """Bytes that were read from a file, so that caching their code discloses nothing new."""


class Source:
    """`digest` identifies the model. A warm start needs no more, so it is parsed only on demand.

    A file is copied rather than mapped, since a mapping would follow the file as it is overwritten.
    A large one is copied only on demand too, and is then checked against the digest.
    With a `span`, the model is those bytes of a file.
    """

    def __init__(self, source: ModelSource, span: range | None = None) -> None:
        # A model that is given as bytes may have been decrypted, and must not reach the disk.
        self.is_on_disk = isinstance(source, str | os.PathLike | FileContent)
        self.path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        self._name = "The content" if self.path is None else self.path
        self._content: bytes | memoryview | None = None
        self._mapped_copy: Copier = lambda pieces: None
        self._model: Model | None = None
        self._file: BinaryIO | None = None
        self._span = range(2**62) if span is None else span
        if isinstance(source, bytes):
            self._content = source
        elif not isinstance(source, str | os.PathLike) or not (file := _opened(self._name)):
            from lowlite.model import content_of  # which also says what is wrong with a path

            self._content = bytes(content_of(source))
        # Windows lets nobody delete or replace a file that is open.
        elif IS_POSIX and os.fstat(file.fileno()).st_size > MOST_HELD_BYTES:
            self._file = file
            weakref.finalize(self, file.close)
        else:
            with file:
                file.seek(self._span.start)
                self._content = file.read(-1 if span is None else len(span))
        digest, self._size = hashlib.sha256(), 0
        for piece in self._pieces() if self._content is None else [self._content]:
            digest.update(piece)
            self._size += len(piece)
        self.digest = self._checksum = digest.digest()

    def _pieces(self) -> Iterator[bytes]:
        assert self._file
        offset, end = self._span.start, self._span.stop
        while piece := read_at(self._file, offset, min(_READ_AT_ONCE, end - offset)):
            yield piece
            offset += len(piece)

    def _checked_pieces(self) -> Iterator[bytes]:
        digest = hashlib.sha256()
        for piece in self._pieces():
            digest.update(piece)
            yield piece
        if digest.digest() != self._checksum:
            raise InputError(
                f"{self._name} has been overwritten since it was loaded. Load the model again. "
                "To replace a model that is in use, write a new file and rename it."
            )

    def copy_with(self, mapped_copy: Copier) -> None:
        """A large file's copy then goes to the disk, and is in memory only while it is read."""
        self._mapped_copy = mapped_copy

    @property
    def content(self) -> bytes | memoryview:
        if self._content is None:
            self._content = self._mapped_copy(self._checked_pieces())
        if self._content is None:
            copy = io.BytesIO(bytes(self._size))  # growing it would leave copies in the heap
            copy.writelines(self._checked_pieces())
            self._content = copy.getvalue()
        return self._content

    def release(self) -> None:
        """Free what compiling a large file has taken. All is read again if it is needed."""
        if self._file and self._model:
            page_out(self._content)
            self._model = None
            self._content = self._content if isinstance(self._content, memoryview) else None
            gc.collect()
            trim_heap()
            page_out_library("libllvmlite")

    @property
    def model(self) -> Model:
        """As it runs: a result that is written over an input has a tensor of its own."""
        if self._model is None:
            model = self.parsed()
            from lowlite.model.format.mending import separate_results

            separate_results(model)
            self._model = model
        return self._model

    def parsed(self) -> Model:
        """A new model, just as the file has it."""
        with delaying_forks():
            from lowlite.model import read

            return read(self.content, self._name)


def _opened(path: str) -> BinaryIO | None:
    try:
        return open(path, "rb", buffering=0) if os.path.isfile(path) else None
    except OSError:
        return None
