"""Writing files so that no reader ever sees half of one, or half of a set."""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from lowlite.errors import InputError, check_path
from lowlite.system.permissions import copy_permissions

Content: TypeAlias = bytes | bytearray | list[Any] | Iterator[Any]  # one buffer, or several

_MOST_LINKS = 40  # as in Linux


def write_atomically(path: Path, content: Content, mode: int = 0o666) -> None:
    """Write beside `path`, then rename over whatever is there. For lowlite's own files."""
    temporary = _name_beside(path)
    try:
        with _create(temporary, mode) as file:
            _write(file, content)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_outputs(outputs: Mapping[Path, Content]) -> None:
    """Write the files that a user named: all of them or, after an error, none.

    Links are followed. A file is replaced by one with its permissions. A pipe or a device is
    written into. That cannot be taken back, so it waits until every file is ready to be renamed.
    """
    drafts, streams = dict[Path, Path](), list[Path]()
    try:
        for path, content in outputs.items():
            check_path(path)
            with _writing(path):
                if _is_stream(path):
                    streams.append(path)
                    continue
                drafts[path] = _name_beside(_target(path))
                with create_like(drafts[path], path) as file:
                    _write(file, content)
        for path in streams:
            with _writing(path), _open_stream(path) as file:
                _write(file, outputs[path])
        _publish(drafts)
    finally:
        for draft in drafts.values():
            _discard(draft)


def create_like(path: Path, original: Path) -> BinaryIO:
    """A new file, with the permissions of `original` if that is a file."""
    if not original.is_file():
        return _create(path, 0o666)
    file = _create(path, 0o600)
    try:
        copy_permissions(original, path, file.fileno())
    except OSError:
        file.close()
        _discard(path)
        raise
    return file


def is_windows_device(path: Path) -> bool:
    """NUL, CON or a named pipe. These go by name, since asking about a pipe connects to it."""
    name = os.path.abspath(path)
    return name.startswith("\\\\.\\") and ":\\" not in name


def descriptor_of(path: Path) -> int | None:
    """The open file that a name such as /dev/stdout or /dev/fd/3 stands for."""
    for _ in range(_MOST_LINKS):
        if path.name.isdecimal() and _target(path.parent) == _target(Path("/dev/fd")):
            return int(path.name)
        if is_windows_device(path) or not os.path.islink(path):
            break
        path = path.parent / path.readlink()
    return None


def _is_stream(path: Path) -> bool:
    if is_windows_device(path) or descriptor_of(path) is not None:
        return True
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return False
    if stat.S_ISDIR(mode):
        raise InputError(f"Cannot write {path}: it is a folder.")
    return not stat.S_ISREG(mode)


def _open_stream(path: Path) -> BinaryIO:
    """An open file is not opened again, which would lose its position and the shell's `>>`."""
    descriptor = descriptor_of(path)
    return open(path, "wb") if descriptor is None else open(descriptor, "wb", closefd=False)


def _publish(drafts: dict[Path, Path]) -> None:
    """Rename each draft to its path. If one fails, those before it are taken back."""
    backups = []
    with ExitStack() as undo:
        for position, (path, draft) in enumerate(drafts.items(), 1):
            target, is_last = _target(path), position == len(drafts)
            with _writing(path):
                if not target.exists():
                    undo.callback(_discard, target)
                elif not is_last:
                    backups.append(target.replace(_name_beside(target)))
                    undo.callback(backups[-1].replace, target)
                draft.replace(target)
        undo.pop_all()
    for backup in backups:
        _discard(backup)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def _target(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _name_beside(path: Path) -> Path:
    """Hidden, and within the 255 bytes that a name may have."""
    stem = path.name if len(os.fsencode(path.name)) < 240 else path.name[:50]
    return path.with_name(f".{stem}.{os.urandom(6).hex()}")


def _create(path: Path, mode: int) -> BinaryIO:
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode))


def _write(file: BinaryIO, content: Content) -> None:
    file.writelines(content if isinstance(content, list | Iterator) else [content])


def _discard(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
