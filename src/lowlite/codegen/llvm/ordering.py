"""Keeping instructions in the order, and the form, in which a kernel wrote them.

LLVM's scheduler starts every load as early as it can, and spills what then has no register. An
empty piece of inline assembly stops that. It emits nothing, and so needs no assembler.
"""

from collections.abc import Sequence

from lowlite.codegen.llvm.emitter import INDEX, Emitter, Pointer
from lowlite.codegen.llvm.vector import Vector
from lowlite.ir import Dimension

# LLVM ends the process if it cannot have all of a statement's operands in registers at once.
MOST_OPERANDS = 8


def fence(builder: Emitter, registers: Sequence[Vector], constraint: str) -> None:
    """`registers` are computed before this point, and no load or store crosses it."""
    for start in range(0, len(registers) or 1, MOST_OPERANDS):
        operands = [*map(str, registers[start : start + MOST_OPERANDS])]
        constraints = ",".join([constraint] * len(operands))
        builder.line(f'call void asm sideeffect "", "{constraints}"({", ".join(operands)})')


def settled(x: Vector, constraint: str) -> Vector:
    """The same value, but whatever uses it comes after every earlier fence."""
    asm = f'call {x.type} asm sideeffect "", "={constraint},0"({x})'
    return x.builder.effect(asm, x.dtype, x.lanes)


def pinned(x: Vector, constraint: str) -> Vector:
    """The same value in the same register, but LLVM no longer knows where it came from."""
    return x.derive(f'call {x.type} asm "", "={constraint},0"({x})')


class Cursor:
    """A pointer that moves on after each access, which post-indexed addressing does for nothing.

    LLVM cannot see through it, or it would turn the steps into offsets from the first.
    """

    def __init__(self, builder: Emitter, start: Pointer) -> None:
        self.builder = builder
        self._address = builder.variable(builder.effect(f"ptrtoint ptr {start.name} to i64", INDEX))

    def take(self, distance: Dimension, by_register: bool = False) -> Pointer:
        """Where it is, before it moves `distance` bytes on."""
        b, address = self.builder, self._address.value
        step = pinned(b.index(distance), "r") if by_register else b.index(distance)
        self._address.value = pinned(address + step, "r")
        return b.as_pointer(address)
