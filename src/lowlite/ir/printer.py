"""Programs as text, for people."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from lowlite.ir.core import Node, Program, Type, Value
from lowlite.ir.deferred import Deferred


def format_program(program: Program) -> str:
    return "\n".join(_lines(program, "program", itertools.count()))


def _lines(program: Program, title: str, numbers: Iterator[int]) -> Iterator[str]:
    names: dict[Value, str] = {}

    def declare(value: Value, hint: str = "") -> str:
        name = "%" + re.sub(r"[^A-Za-z0-9_]", "_", hint)
        if not re.match("%[A-Za-z_]", name) or name in names.values():
            name = f"%{next(numbers)}"
        names[value] = name
        return f"{name}: {value.type}"

    yield f"{title}({', '.join(declare(x, x.node['name']) for x in program.inputs)}) {{"
    for state in program.states:
        declaration = declare(state.parameter, state.parameter.node["name"])
        yield f"  state {declaration} = {_format_attribute(state.initial)}"
    sources: tuple[str, ...] = ()
    for node in program.nodes:
        if node.primitive == "constant":
            is_narrow = node.result.type.bits is not None
            names[node.result] = (
                f"<{node.result.type}>" if is_narrow else _format_attribute(node["array"])
            )
            continue
        if node.sources and node.sources != sources:
            yield f"  # {', '.join(node.sources)}"
        sources = node.sources
        arguments = ", ".join([*(names[x] for x in node.operands), *_attributes(node)])
        yield f"  {', '.join(map(declare, node.results))} = {node.primitive}({arguments})"
        titles = ("while", "do") if node.primitive == "loop" else itertools.repeat("region")
        for region, region_title in zip(node.regions, titles, strict=False):
            yield from ("    " + line for line in _lines(region, region_title, numbers))
    for state in program.states:
        yield f"  next {names[state.parameter]} = {names[state.update]}"
    yield f"  return {', '.join(names[x] for x in program.outputs)}"
    yield "}"


def _attributes(node: Node) -> Iterator[str]:
    """All but the defaults, and those that the result's type already shows."""
    defaults = getattr(node.definition.typing, "__kwdefaults__", None) or {}
    for name, item in [*node.attributes.items(), *node.attributes.get("options", ())]:
        is_default = name in defaults and item == defaults[name]
        if name not in ("dtype", "shape", "types", "regions", "options") and not is_default:
            yield f"{name}={_format_attribute(item)}"


def _format_attribute(item: Any) -> str:
    if isinstance(item, np.ndarray | Deferred):
        if isinstance(item, Deferred) or item.size > 6 or item.ndim > 1:
            return f"<{Type(item.dtype, item.shape)}>"
        return f"[{', '.join(map(str, item))}]" if item.ndim else str(item[()])
    if isinstance(item, tuple):
        return f"[{', '.join(map(_format_attribute, item))}]"
    return item.__name__ if callable(item) else ascii(item)
