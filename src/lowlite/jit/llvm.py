"""llvmlite may be left uninstalled where all the code comes from a compiled file."""

from importlib import import_module

from lowlite.errors import UnsupportedError


def has_llvm() -> bool:
    try:
        import_module("llvmlite")
    except ImportError:
        return False
    return True


def require_llvm() -> None:
    if not has_llvm():
        raise UnsupportedError(
            "Compiling needs llvmlite, which is not installed. Install it, or run "
            "`lowlite compile` elsewhere and name its file in LOWLITE_COMPILED."
        )
