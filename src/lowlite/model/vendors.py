"""Recognizing a file that a vendor's compiler wrote.

Each such compiler replaces the nodes that it takes with custom operators that hold the
accelerator's own code, and leaves the others as they were.
"""

from dataclasses import dataclass

from lowlite.errors import UnsupportedError
from lowlite.model.graph import Model, Operator

EDGE_TPU, ETHOS_U, DISPATCH = "edgetpu-custom-op", "ethos-u", "DISPATCH_OP"

_ETHOS_PRODUCTS = {0: "Ethos-U55", 1: "Ethos-U65", 2: "Ethos-U85"}
# Where a command stream has its configuration word, by the tag of its format.
_ETHOS_CONFIGURATION = {b"COP1": 8, b"COP2": 40}
_STAMP, _STAMP_FIELD = "LiteRtStamp", 125  # two padded strings: the manufacturer and the SoC


@dataclass(frozen=True)
class Compilation:
    code: str  # of the custom operator
    compiler: str
    device: str
    suffix: str = ""  # what the compiler adds to the file's name

    def __str__(self) -> str:
        return f"compiled for {self.device} by {self.compiler}"

    @property
    def original(self) -> str:
        """The file to use instead."""
        hint = f' (usually the same name without "{self.suffix}")' if self.suffix else ""
        return f"the .tflite file that it was compiled from{hint}"


def compilation_of(model: Model) -> Compilation | None:
    """How the model was compiled, if it holds an accelerator's code."""
    for graph in model.graphs:
        for operator in graph.operators:
            if operator.custom_code == EDGE_TPU:
                return Compilation(EDGE_TPU, "the Edge TPU compiler", "the Edge TPU", "_edgetpu")
            if operator.custom_code == ETHOS_U:
                return Compilation(ETHOS_U, "Vela", _ethos_product(operator), "_vela")
            if operator.custom_code == DISPATCH:
                return _dispatch(model)
    return None


def empty_compilation(model: Model) -> Compilation | None:
    """The compiler that signed a file, which may have left every node on the CPU."""
    if model.description.startswith("Vela "):
        return Compilation(ETHOS_U, "Vela", "Ethos-U", "_vela")
    return _dispatch(model) if _STAMP in model.metadata else None


def refuse_compiled(model: Model, name: str = "The model") -> None:
    if found := compilation_of(model):
        raise UnsupportedError(
            f"{name} was {found}, and its layers are now code that only that device can run. "
            f"Use {found.original}. To see what stayed on the CPU, run "
            "`lowlite check ORIGINAL --compiled FILE`."
        )


def _ethos_product(operator: Operator) -> str:
    commands = operator.inputs[0] if operator.inputs else None
    header = bytes(commands.buffer.content[:44]) if commands and commands.buffer else b""
    if (start := _ETHOS_CONFIGURATION.get(header[:4])) is None:
        return "Ethos-U"
    word = int.from_bytes(header[start : start + 4], "little")
    return _ETHOS_PRODUCTS.get(word >> 28, "Ethos-U")


def _dispatch(model: Model) -> Compilation:
    stamp = bytes(model.metadata.get(_STAMP, b""))
    fields = stamp[:_STAMP_FIELD], stamp[_STAMP_FIELD : 2 * _STAMP_FIELD]
    words = [field.partition(b"\0")[0].decode(errors="replace") for field in fields]
    chip = " ".join(word for word in words if word and word.isprintable())
    return Compilation(DISPATCH, "LiteRT's NPU compiler", f"the {chip} NPU" if chip else "an NPU")
