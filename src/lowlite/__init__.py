"""A compiler for TensorFlow Lite (LiteRT) models. The names here are the whole public interface."""

import importlib
from typing import TYPE_CHECKING, Any

from lowlite.errors import Error
from lowlite.system.forks import delaying_forks
from lowlite.version import __version__

if TYPE_CHECKING:
    from lowlite import detection
    from lowlite.api.compile import Function, compile
    from lowlite.api.export import to_onnx, to_relax
    from lowlite.api.fix import fix
    from lowlite.delegates import Target, check
    from lowlite.interpreter import Interpreter, OpResolverType, load_delegate
    from lowlite.litert import delegate
    from lowlite.lowering import lower
    from lowlite.model import Builder, Model, load
    from lowlite.tools.language.model import LanguageModel

__all__ = [
    "Builder",
    "Error",
    "Function",
    "Interpreter",
    "LanguageModel",
    "Model",
    "OpResolverType",
    "Target",
    "__version__",
    "check",
    "compile",
    "delegate",
    "detection",
    "fix",
    "load",
    "load_delegate",
    "lower",
    "to_onnx",
    "to_relax",
]

# Imported on first use, so that `lowlite --help` loads neither NumPy nor LLVM.
_HOMES = {
    "Builder": "model",
    "Model": "model",
    "load": "model",
    "Target": "delegates",
    "check": "delegates",
    "lower": "lowering",
    "to_onnx": "api.export",
    "to_relax": "api.export",
    "Interpreter": "interpreter",
    "OpResolverType": "interpreter",
    "load_delegate": "interpreter",
    "compile": "api.compile",
    "Function": "api.compile",
    "delegate": "litert",
    "fix": "api.fix",
    "LanguageModel": "tools.language.model",
}


def __getattr__(name: str) -> Any:
    is_module = name in ("detection", "interpreter")
    if not is_module and name not in _HOMES:
        raise AttributeError(f"module 'lowlite' has no attribute {name!r}")
    with delaying_forks(may_log=name not in ("Interpreter", "interpreter", "compile")):
        module = importlib.import_module(f"lowlite.{name if is_module else _HOMES[name]}")
    return module if is_module else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
