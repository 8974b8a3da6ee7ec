"""Lowering for exported code, which has a fixed amount of memory."""

from collections.abc import Sequence

from lowlite import ir
from lowlite.compiler.sizes.symbols import with_strings
from lowlite.errors import InputError, UnsupportedError
from lowlite.model import Tensor


def bounded_shape(x: Tensor, position: int, name: str, bounds: Sequence[int]) -> ir.Shape:
    """With a symbol for each size that the model marks -1, where its bound is more than 1."""
    allowed = x.shape_signature or x.shape
    axes = list(zip(allowed, bounds, strict=False))
    if len(bounds) != len(allowed) or not all(b > 0 if n < 0 else b == n for n, b in axes):
        raise InputError(
            f"{list(bounds)} cannot bound input {name!r}, which is {list(allowed)}. "
            "Give each -1 a size of 1 or more, and keep the others."
        )
    return tuple(
        ir.symbol(f"input{position}_axis{axis}", 1, most) if n < 0 and most > 1 else most
        for axis, (n, most) in enumerate(axes)
    )


def require_fixed_memory(program: ir.Program) -> None:
    if node := with_strings(program.nodes):
        raise cannot_hold(", ".join(node.sources), "strings or hash tables")
    for state in program.states:
        if state.update.type != state.parameter.type:
            sources = ", ".join(state.update.node.sources)
            raise cannot_hold(sources, "a variable that changes its shape")
    if any(x.dtype.kind == "O" for x in (*program.parameters, *program.results)):
        raise cannot_hold("An input or output", "strings")


def cannot_hold(place: str, what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{place}: exported code has a fixed amount of memory, so it cannot hold {what}."
    )
