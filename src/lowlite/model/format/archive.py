"""The zip of label files and vocabularies that follows some models."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from lowlite.errors import ModelError

if TYPE_CHECKING:
    from zipfile import ZipFile

_FIRST_ENTRY = b"PK\x03\x04"
_LAST_RECORD = b"PK\x05\x06"
_LAST_RECORD_SIZE = 22
_EMPTY_ZIP = _LAST_RECORD + bytes(12)  # what follows a model that has metadata but no files
_SEARCH_WINDOW = 2**16 + _LAST_RECORD_SIZE  # the record may end in a comment
MAX_FILE_SIZE = 2**28


def split_tail(tail: np.ndarray) -> tuple[bytes, bytes, bytes]:
    """What is left of a file after the model: the bytes before a zip, the zip, and the rest."""
    start = tail[:_SEARCH_WINDOW].tobytes().find(_FIRST_ENTRY)
    ending = tail[-_SEARCH_WINDOW:].tobytes()
    last = ending.rfind(_LAST_RECORD)
    comment = last + _LAST_RECORD_SIZE
    if start < 0 and ending[last : last + len(_EMPTY_ZIP)] == _EMPTY_ZIP:
        start = len(tail) - len(ending) + last
    if start < 0 or last < 0 or comment > len(ending):
        return tail.tobytes(), b"", b""
    rest = ending[comment + int.from_bytes(ending[comment - 2 : comment], "little") :]
    return tail[:start].tobytes(), tail[start : len(tail) - len(rest)].tobytes(), rest


def append_archive(content: bytes, archive: bytes) -> bytes:
    """Zip offsets count from the start of the whole file, so the directory is written afresh."""
    import zipfile

    stream = io.BytesIO(content + archive)
    with _opened(archive), zipfile.ZipFile(stream, "a") as appended:
        appended.comment = appended.comment  # marks the directory as changed
    return stream.getvalue()


class Files(Mapping[str, bytes]):
    """A zip's files by name, each inflated when it is asked for."""

    def __init__(self, archive: bytes) -> None:
        self._archive = archive
        self._sizes: dict[str, int] = {}
        if archive:
            with _opened(archive) as files:
                self._sizes = {entry.filename: entry.file_size for entry in files.infolist()}

    def __getitem__(self, name: str) -> bytes:
        size = self._sizes[name]
        with _opened(self._archive) as files, files.open(name) as file:
            if size > MAX_FILE_SIZE:
                raise ValueError(f"{name!r} claims {size:,} bytes")
            return file.read(size)

    def __iter__(self) -> Iterator[str]:
        return iter(self._sizes)

    def __len__(self) -> int:
        return len(self._sizes)

    def __repr__(self) -> str:
        return f"Files({list(self)})"


@contextmanager
def _opened(archive: bytes) -> Iterator["ZipFile"]:
    import zipfile

    try:
        with zipfile.ZipFile(io.BytesIO(archive)) as files:
            yield files
    except Exception as error:  # Each decompressor has exceptions of its own.
        raise ModelError(
            f"The zip of files that follows the model is damaged: {error}. Download it again."
        ) from None
