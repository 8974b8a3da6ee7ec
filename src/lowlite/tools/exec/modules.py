"""TFLite's modules, with lowlite's interpreter in them.

An `interpreter` module is always replaced. The packages around it are the real ones where they are
installed, and otherwise stand-ins that hold nothing else.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from .borrowing import interpreter_module

_EXPERIMENTAL = ("OpResolverType", "load_delegate")
_ALL = ("Interpreter", "InterpreterWithCustomOps", "SignatureRunner", "Delegate", *_EXPERIMENTAL)
_TENSORFLOW_INTERPRETER = "tensorflow.lite.python.interpreter"

# What each module takes from `lowlite.interpreter`.
_NAMES: dict[str, tuple[str, ...]] = {
    "tflite_runtime": (),
    "tflite_runtime.interpreter": _ALL,
    "ai_edge_litert": (),
    "ai_edge_litert.interpreter": _ALL,
    "tensorflow": (),
    "tensorflow.lite": ("Interpreter",),
    "tensorflow.lite.experimental": _EXPERIMENTAL,
    "tensorflow.lite.python": (),
    "tensorflow.lite.python.lite": ("Interpreter", *_EXPERIMENTAL),
    _TENSORFLOW_INTERPRETER: _ALL,
}
# A program that checks a version sees a release whose interpreter lowlite can replace.
_VERSIONS = {"tflite_runtime": "2.14.0", "ai_edge_litert": "2.4.1", "tensorflow": "2.19.0"}


def _plain(name: str) -> str:
    """TensorFlow repeats its modules, as in `tensorflow._api.v2.compat.v1.lite`."""
    return re.sub(r"^tensorflow(\._api\.v\d)?(\.compat(\.v[12])?)?\b", "tensorflow", name)


def find_spec(finder: Any, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """`finder` is the one in `sys.meta_path` that asks. None leaves the module to the others."""
    if _plain(name) not in _NAMES:
        return None
    if name in ("tflite_runtime.interpreter", "ai_edge_litert.interpreter"):
        return _stand_in(name)
    package, dot, _ = name.partition(".")
    if dot:
        loader = getattr(sys.modules.get(package), "__loader__", None)
        return _stand_in(name) if isinstance(loader, _StandIn) else None
    others = sys.meta_path[sys.meta_path.index(finder) + 1 :]
    specs = (x.find_spec(name, path) for x in others if hasattr(x, "find_spec"))
    real = next(filter(None, specs), None)
    if real and real.loader:
        if name == "tensorflow":
            _serve_once_loaded(real.loader)
        return real
    if name == "tensorflow":
        from .importers import can_do_without_tensorflow

        if can_do_without_tensorflow():
            return None
    # A folder that merely has the package's name keeps its modules.
    return _stand_in(name, real and real.submodule_search_locations)


def _stand_in(name: str, folders: Any = None) -> ModuleSpec:
    spec = ModuleSpec(name, _StandIn(), origin="lowlite")  # type: ignore[arg-type]
    spec.submodule_search_locations = list(folders or ())
    return spec


class _StandIn:
    """The loader of a module that has only lowlite's names."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__

        def submodule(attribute: str) -> ModuleType:
            if _plain(f"{name}.{attribute}") in _NAMES:
                return import_module(f"{name}.{attribute}")
            raise AttributeError(
                f"module {name!r} has no attribute {attribute!r}. It is a stand-in from "
                "`lowlite exec`, which has only TFLite's interpreter."
            )

        vars(module)["__getattr__"] = submodule
        if _plain(name) in _VERSIONS:
            vars(module)["__version__"] = _VERSIONS[_plain(name)]
        _serve(module, name)


def _serve(module: ModuleType, name: str) -> None:
    for each in _NAMES.get(_plain(name), ()):
        setattr(module, each, getattr(interpreter_module(), each))


def _serve_once_loaded(loader: Any) -> None:
    """Only then, so that TensorFlow's converter and debugger keep the interpreter they import."""
    load = loader.exec_module

    def exec_module(module: ModuleType) -> None:
        load(module)
        if module.__name__ == "tensorflow" and _TENSORFLOW_INTERPRETER in sys.modules:
            replacement = module_from_spec(_stand_in(_TENSORFLOW_INTERPRETER))
            sys.modules[_TENSORFLOW_INTERPRETER] = replacement
            vars(sys.modules["tensorflow.lite.python"])["interpreter"] = replacement
            for name, each in list(sys.modules.items()):
                if name.startswith("tensorflow."):
                    _serve(each, name)

    loader.exec_module = exec_module
