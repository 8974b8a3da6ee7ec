"""The files that commands write."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from lowlite.errors import InputError
from lowlite.files import Content, descriptor_of, is_windows_device, write_outputs

_STANDARD_OUTPUT = 1


def refuse_overwriting(flag: str, path: Path, sources: Iterable[Path | None]) -> None:
    if is_windows_device(path):
        return
    exists, target = os.path.exists(path), os.path.realpath(path)
    for source in filter(None, sources):
        is_linked = exists and os.path.exists(source) and path.samefile(source)
        if is_linked or target == os.path.realpath(source):
            raise InputError(f"{flag} would overwrite {source}. Choose another name.")


def save(path: Path, content: bytes) -> None:
    save_all({path: content})


def save_all(outputs: Mapping[Path, Content]) -> None:
    """All of a command's outputs, or none. If one takes standard output, the report moves away."""
    write_outputs(outputs)
    if _STANDARD_OUTPUT in map(descriptor_of, outputs):
        sys.stdout = sys.stderr  # until `main` returns


@contextmanager
def output_folder(folder: Path) -> Iterator[None]:
    """Make a folder and its parents. After an error, those that are new and empty go again."""
    missing = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    try:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the folder {folder}: {error.strerror}.") from None
        yield
    except BaseException:
        for path in missing:
            with suppress(OSError):
                path.rmdir()
        raise
