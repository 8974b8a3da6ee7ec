"""The C that goes with an object file: its header, and a program that uses it."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from string import Template

import numpy as np

from lowlite.codegen.standalone import Placed, Standalone
from lowlite.export.c_text import quoted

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

_READ = "        if (!receive({prefix}_{name}(arena), {MACRO}_BYTES)) break;\n"
_WRITE = "        fwrite({prefix}_{name}(arena), 1, {MACRO}_BYTES, stdout);\n"
_READ_WITH_SHAPE = """\
        {{
            int32_t shape[{rank}];
            if (!receive(shape, sizeof shape)) break;
            size_t bytes = {prefix}_resize_{name}(arena, shape);
            if (!bytes) return fail("The shape of {name} does not fit its bounds.");
            if (!receive({prefix}_{name}(arena), bytes)) break;
        }}
"""
_WRITE_WITH_SHAPE = """\
        {{
            int32_t shape[{rank}];
            size_t bytes = {prefix}_shape_of_{name}(arena, shape);
            fwrite(shape, 1, sizeof shape, stdout);
            fwrite({prefix}_{name}(arena), 1, bytes, stdout);
        }}
"""


@dataclass(frozen=True)
class Port:
    """An input or an output, as the model describes it."""

    name: str
    quantization: tuple[float, int] | None = None  # scale and zero point
    # If its shape varies: each axis's largest size, and its place among the sizes that do vary.
    sizes: tuple[tuple[int, int | None], ...] = ()


def identifier(name: str) -> str:
    """Its letters and digits, in lower case. It may be empty, or start with a digit."""
    return "_".join(re.findall("[A-Za-z0-9]+", name)).lower()[:LONGEST_NAME].rstrip("_")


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
        failures = enumerate(self.artifact.failures, 1)
        ports = [
            _accessor(f"{self.prefix}_{name}", port, placed)
            + self._sizing(kind, name, port, placed)
            for kind in ("input", "output")
            for name, port, placed in self._ports(kind)
        ]
        return self._filled(
            "header.h",
            arena_bytes=self.artifact.arena_bytes,
            alignment=self.artifact.alignment,
            footprint=self._footprint(),
            ports="\n".join(ports),
            failures="".join(f"    case {n}: return {quoted(text)};\n" for n, text in failures),
        )

    def example(self) -> str:
        def each(kind: str, fixed: str, varying: str) -> str:
            return "".join(
                (varying if port.sizes else fixed).format(
                    prefix=self.prefix,
                    name=name,
                    MACRO=f"{self.prefix}_{name}".upper(),
                    rank=len(port.sizes),
                )
                for name, port, _ in self._ports(kind)
            )

        has_input = any(math.prod(slot.shape) for _, _, (slot, _) in self._ports("input"))
        return self._filled(
            "example.c",
            reads=each("input", _READ, _READ_WITH_SHAPE),
            writes=each("output", _WRITE, _WRITE_WITH_SHAPE),
            repeats=int(has_input),
        )

    def _footprint(self) -> str:
        if (footprint := self.artifact.footprint) is None:
            return ""
        keeps_inputs = int(footprint.keeps_inputs)
        return self._filled("footprint.h", **self.artifact.memory, keeps_inputs=keeps_inputs)

    def _sizing(self, kind: str, name: str, port: Port, placed: Placed) -> str:
        """For a shape that varies, the function that sets it or gets it."""
        if not port.sizes:
            return ""
        is_input, itemsize = kind == "input", np.dtype(placed[0].dtype).itemsize
        fits, moves = [], []
        for axis, (most, place) in enumerate(port.sizes):
            size = f"shape[{axis}]"
            fits += [f"{size} == {most}" if place is None else f"{size} >= 1 && {size} <= {most}"]
            if not is_input:
                moves += [f"{size} = {most if place is None else f'sizes[{place}]'}"]
            elif place is not None:
                moves += [f"sizes[{place}] = {size}"]
        return _filled(
            f"open_{kind}.h",
            function=f"{self.prefix}_{'resize' if is_input else 'shape_of'}_{name}",
            rank=len(port.sizes),
            offset=(self.artifact.inputs if is_input else self.artifact.outputs)[-1][1],
            fits=" && ".join(fits),
            moves="".join(f"    {move};\n" for move in moves),
            bytes=" * ".join([str(itemsize), *(f"(size_t)shape[{i}]" for i in range(len(fits)))]),
        )

    def _filled(self, template: str, **fields: object) -> str:
        names = {"prefix": self.prefix, "PREFIX": self.prefix.upper(), "cpu": self.cpu}
        return _filled(template, **names, **fields)

    def _ports(self, kind: str) -> Iterator[tuple[str, Port, Placed]]:
        """Each with its name. The arrays that hold sizes come last, and are no ports."""
        ports, taken = self.inputs if kind == "input" else self.outputs, set()
        places = self.artifact.inputs if kind == "input" else self.artifact.outputs
        for position, port in enumerate(ports):
            name = identifier(port.name) or str(position)
            while name in taken:
                name += f"_{position}"
            taken.add(name)
            yield f"{kind}_{name}", port, places[position]


def _accessor(name: str, port: Port, placed: Placed) -> str:
    slot, offset = placed
    element, size = C_TYPES.get(slot.dtype, f"{slot.dtype}_t"), np.dtype(slot.dtype).itemsize
    shape, limit = [most for most, _ in port.sizes] or list(slot.shape), "MAX_" * bool(port.sizes)
    macros: dict[str, object] = {f"{limit}BYTES": math.prod(slot.shape) * size}
    if shape:
        macros[f"{limit}SHAPE"] = f"{{{', '.join(map(str, shape))}}}"
    if port.quantization:
        scale, zero_point = port.quantization
        macros |= {"SCALE": f"{np.float32(scale)!s}f", "ZERO_POINT": f"({zero_point})"}
    return (
        f"/* {quoted(port.name)}: {slot.dtype} {'up to ' * bool(limit)}{shape} */\n"
        + "".join(f"#define {name.upper()}_{key} {value}\n" for key, value in macros.items())
        + f"static inline {element} *{name}(void *arena) {{\n"
        + f"    return ({element} *)(void *)((char *)arena + {offset});\n}}\n"
    )
