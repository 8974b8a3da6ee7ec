"""What lowlite raises. Each is also the built-in type that LiteRT raises in the same place."""

import os


class Error(Exception):
    """The base of every deliberate error."""


class ModelError(Error, ValueError):
    """The model is damaged, or contradicts itself."""


class UnsupportedError(Error, ValueError, RuntimeError):
    """The model may be sound, but lowlite cannot do what it asks."""


class InputError(Error, ValueError):
    """An argument, an input array or an input file does not fit."""


class ExecutionError(Error, RuntimeError):
    """A run failed, or was asked for too early."""


def check_path(path: str | os.PathLike[str]) -> None:
    """Python raises OSError for any other bad path, but a plain ValueError for this one."""
    if "\0" in (name := os.fsdecode(path)):
        raise InputError(f"Cannot open {name[:80]!r}: a path cannot hold a NUL byte.")
