"""The C that goes with an object file: its header, and a program that uses it."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from string import Template

import numpy as np

from lowlite.codegen.standalone import Placed, Standalone
from lowlite.runtime.pool import ALIGNMENT

LONGEST_NAME = 40
# Other types are integers. A 16-bit float is its bits, and a complex number is two parts.
C_TYPES = {
    "bool": "uint8_t",
    "float16": "uint16_t",
    "bfloat16": "uint16_t",
    "float32": "float",
    "float64": "double",
    "complex64": "float",
    "complex128": "double",
}


@dataclass(frozen=True)
class Port:
    """An input or an output, as the model describes it."""

    name: str
    quantization: tuple[float, int] | None = None  # scale and zero point


def identifier(name: str) -> str:
    """Its letters and digits, in lower case. It may be empty, or start with a digit."""
    return "_".join(re.findall("[A-Za-z0-9]+", name)).lower()[:LONGEST_NAME].rstrip("_")


def _quoted(text: str) -> str:
    """A string literal that is safe in a comment too: no trigraph, and no comment's end."""
    escaped = re.sub(
        rb'[^ -~]|["\\?*]', lambda match: b"\\%03o" % ord(match[0]), text.encode(errors="replace")
    )
    return f'"{escaped.decode()}"'


def _filled(template: str, **fields: object) -> str:
    return Template((files(__package__) / "templates" / template).read_text()).substitute(fields)


@dataclass(frozen=True)
class Interface:
    artifact: Standalone
    cpu: str
    prefix: str
    inputs: Sequence[Port]
    outputs: Sequence[Port]

    def header(self) -> str:
        inputs = zip(self._names("input"), self.inputs, self.artifact.inputs, strict=True)
        outputs = zip(self._names("output"), self.outputs, self.artifact.outputs, strict=True)
        failures = enumerate(self.artifact.failures, 1)
        return self._filled(
            "header.h",
            arena_bytes=self.artifact.arena_bytes,
            alignment=ALIGNMENT,
            ports="\n".join(_accessor(*port) for port in (*inputs, *outputs)),
            failures="".join(f"    case {n}: return {_quoted(text)};\n" for n, text in failures),
        )

    def example(self) -> str:
        def each(kind: str, line: str) -> str:
            return "".join(line.format(name, name.upper()) for name in self._names(kind))

        reads = each("input", "        if (!receive({}(arena), {}_BYTES)) break;\n")
        return self._filled(
            "example.c",
            reads=reads,
            writes=each("output", "        fwrite({}(arena), 1, {}_BYTES, stdout);\n"),
            repeats=int(any(math.prod(slot.shape) for slot, _ in self.artifact.inputs)),
        )

    def _filled(self, template: str, **fields: object) -> str:
        names = {"prefix": self.prefix, "PREFIX": self.prefix.upper(), "cpu": self.cpu}
        return _filled(template, **names, **fields)

    def _names(self, kind: str) -> Iterator[str]:
        taken = set()
        for position, port in enumerate(self.inputs if kind == "input" else self.outputs):
            name = identifier(port.name) or str(position)
            while name in taken:
                name += f"_{position}"
            taken.add(name)
            yield f"{self.prefix}_{kind}_{name}"


def _accessor(name: str, port: Port, placed: Placed) -> str:
    slot, offset = placed
    element, size = C_TYPES.get(slot.dtype, f"{slot.dtype}_t"), np.dtype(slot.dtype).itemsize
    macros: dict[str, object] = {"BYTES": math.prod(slot.shape) * size}
    if slot.shape:
        macros["SHAPE"] = f"{{{', '.join(map(str, slot.shape))}}}"
    if port.quantization:
        scale, zero_point = port.quantization
        macros |= {"SCALE": f"{np.float32(scale)!s}f", "ZERO_POINT": f"({zero_point})"}
    return (
        f"/* {_quoted(port.name)}: {slot.dtype} {list(slot.shape)} */\n"
        + "".join(f"#define {name.upper()}_{key} {value}\n" for key, value in macros.items())
        + f"static inline {element} *{name}(void *arena) {{\n"
        + f"    return ({element} *)(void *)((char *)arena + {offset});\n}}\n"
    )
