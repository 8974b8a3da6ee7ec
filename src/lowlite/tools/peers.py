"""The other engines that lowlite is compared with."""

from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType

from lowlite.errors import InputError

_INTERPRETER = "ai_edge_litert.interpreter"


def require_litert() -> ModuleSpec:
    """Where LiteRT's own interpreter is, even if `lowlite exec` has put lowlite in its place."""
    package = find_spec("ai_edge_litert")
    spec = package and PathFinder.find_spec(_INTERPRETER, package.submodule_search_locations)
    if not spec:
        raise InputError(
            "Comparing needs LiteRT, which is lowlite's `litert` extra. Install it with "
            "`pip install ai-edge-litert`, or with `pip install '.[litert]'` in lowlite's folder."
        )
    return spec


@cache
def real_litert() -> ModuleType:
    """LiteRT's `interpreter` module. Under `lowlite exec`, importing it would give lowlite."""
    real, imported = require_litert(), find_spec(_INTERPRETER)
    if imported and imported.origin == real.origin:
        from ai_edge_litert import interpreter

        return interpreter
    assert real.loader
    real.loader.exec_module(module := module_from_spec(real))
    return module
