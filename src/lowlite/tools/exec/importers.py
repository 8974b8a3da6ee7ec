"""Whether a program that asks for a missing TensorFlow is better off with the ImportError.

Many libraries try `import tensorflow` to learn whether all of it is there. If that works,
basic-pitch loads a SavedModel in place of its TFLite model, and TensorBoard calls `tf.io`. A
stand-in that has only `tf.lite` would break them.
"""

from __future__ import annotations

import ast
import inspect
import linecache
import re
import sys
from collections.abc import Iterator
from types import FrameType

_NAMES_LITE = re.compile(r"\.lite\b|\btensorflow import\b[\s\w,(]*\blite\b")
_MACHINERY = ("importlib", "_frozen_importlib", "_frozen_importlib_external", __package__)


def can_do_without_tensorflow() -> bool:
    """True for an import within `try`, by a module that never names `tf.lite`."""
    frames = list(_importing_frames())
    if not frames or _NAMES_LITE.search(_source(frames[0])):
        return False
    return any(map(_is_guarded, frames))


def _importing_frames() -> Iterator[FrameType]:
    """The code that imports TensorFlow, then the code that is importing that module, and so on."""
    frame = inspect.currentframe()
    while frame:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in _MACHINERY and frame.f_code.co_name != "find_spec":
            yield frame
            if frame.f_code.co_name != "<module>" or package == "__main__":
                return
        frame = frame.f_back


def _is_guarded(frame: FrameType) -> bool:
    try:
        tree = ast.parse(_source(frame))
    except SyntaxError:  # its code was compiled from a template, or the file has changed
        return False
    return any(frame.f_lineno in _guarded_lines(node) for node in ast.walk(tree))


def _guarded_lines(node: ast.AST) -> range:
    """The body of a `try` that has an `except`, or of a `with suppress(...)`."""
    if isinstance(node, ast.Try) and node.handlers:
        return range(node.lineno, node.handlers[0].lineno)
    if isinstance(node, ast.With) and any("suppress" in ast.dump(x) for x in node.items):
        return range(node.lineno, (node.end_lineno or node.lineno) + 1)
    return range(0)


def _source(frame: FrameType) -> str:
    """Empty if there is none."""
    if frame.f_code.co_filename == "<string>" and "-c" in getattr(sys, "orig_argv", ()):
        return sys.orig_argv[sys.orig_argv.index("-c") + 1]
    return "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
