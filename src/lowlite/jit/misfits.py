"""What to say when a compiled file lacks the code that is needed."""

from collections.abc import Iterator, Sequence

from lowlite.errors import UnsupportedError
from lowlite.jit.llvm import has_llvm
from lowlite.jit.outline import Port
from lowlite.jit.sizes import Shape
from lowlite.jit.source import Source
from lowlite.system.features import AARCH64, X86_64

_REPORTED: set[tuple[str, bytes]] = set()


def report(path: str, source: Source, problem: str, remedy: str = "") -> None:
    """Warn once for the file, or for each model if the `problem` has {} for its name.

    It is an error if nothing can compile what the file lacks.
    """
    topic = path, source.digest if "{}" in problem else b""
    problem = f"{path} {problem.replace('{}', source.path or 'the model that was given')}"
    advice = remedy and f" Rebuild it by running `lowlite compile` with {remedy}."
    if not has_llvm():
        raise UnsupportedError(
            f"{problem}, and llvmlite is not installed.{advice or ' Install it to compile here.'}"
        )
    if topic not in _REPORTED:
        import logging

        _REPORTED.add(topic)
        logging.getLogger("lowlite").warning("%s. Compiling instead.%s", problem, advice)


def cpu_flag(features: frozenset[str]) -> str:
    """For a common CPU that has no more than these."""
    suitable = {
        "x86-64-v3": {"avx2", "fma", "f16c"},
        "x86-64-v2": {"sse4.2"},
        "x86-64": {X86_64},
        "cortex-a76": {"dotprod"},
        "cortex-a53": {AARCH64},
    }
    return next((f"--cpu {name}" for name, needs in suitable.items() if needs <= features), "")


def shape_flags(inputs: Sequence[Port], shapes: Sequence[Shape]) -> Iterator[str]:
    import shlex

    for port, shape in zip(inputs, shapes, strict=True):
        if shape != port.shape:
            name = port.name if port.name.isprintable() else ascii(port.name)
            yield "--shape " + shlex.quote(f"{name}={','.join(map(str, shape))}")
