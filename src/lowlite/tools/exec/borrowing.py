"""Importing lowlite into the program's Python, which may not be the one that has it."""

from __future__ import annotations

import json
import os
import sys
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType

VARIABLE = "LOWLITE_EXEC"
# What the interpreter imports. Any more, such as an ONNX Runtime, could change what a program does.
_LENT = ("lowlite", "cachetools", "flatbuffers", "llvmlite", "ml_dtypes", "numpy", "platformdirs")
_LENT_PROTOBUF = ("google", "google.protobuf", "google._upb")
# A process has one copy of each package, and the program's comes first. So these many numbers of
# its version must be those of lowlite's own copy.
_NUMBERS_THAT_COUNT = {"numpy": 1, "llvmlite": 2}


def offer() -> str:
    """What lowlite's own Python has to lend, as the value of `VARIABLE`."""
    home = os.path.abspath(os.path.join(__file__, *[os.pardir] * 4))
    folders = [home, *map(os.path.abspath, sys.path)]
    return json.dumps({"abi": EXTENSION_SUFFIXES[0], "folders": folders})


def interpreter_module() -> ModuleType:
    """`lowlite.interpreter`: the program's own if it has one, or else that of `lowlite exec`."""
    spec = find_spec("lowlite")
    if not (spec and spec.origin):  # a mere folder of that name has no origin
        _borrow(**json.loads(os.environ.get(VARIABLE, "{}")))
    return import_module("lowlite.interpreter")


class _Lender:
    """The last finder, for what lowlite needs and the program's Python lacks."""

    def __init__(self, folders: list[str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in _LENT + _LENT_PROTOBUF:
            return None
        parents = name.split(".")[:-1]
        return PathFinder.find_spec(name, [os.path.join(x, *parents) for x in self._folders])


def _borrow(abi: str = "", folders: list[str] | None = None) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        raise _refusal("lowlite needs Python 3.11 or later. Run the program with such a Python.")
    if not folders:
        raise _refusal(f"The program has removed {VARIABLE}, which says where lowlite is.")
    if abi != EXTENSION_SUFFIXES[0]:
        raise _refusal("lowlite is installed for another version of Python. Install it here too.")
    for package, count in _NUMBERS_THAT_COUNT.items():
        theirs, ours = _version(package, sys.path), _version(package, folders)
        if theirs and ours and theirs.split(".")[:count] != ours.split(".")[:count]:
            raise _refusal(f"It has {package} {theirs}, but lowlite has {ours}. Install that here.")
    lender = _Lender(folders)
    sys.meta_path.append(lender)
    spec = lender.find_spec("lowlite")
    assert spec and spec.loader
    sys.modules["lowlite"] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules["lowlite"])


def _version(package: str, path: list[str]) -> str | None:
    from importlib.metadata import distributions

    return next((x.version for x in distributions(name=package, path=path)), None)


def _refusal(reason: str) -> RuntimeError:
    """No ImportError, which the program would take to mean that TFLite is missing."""
    return RuntimeError(f"`lowlite exec` cannot load lowlite into {sys.executable}. {reason}")
