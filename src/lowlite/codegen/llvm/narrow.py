"""Writing functions for 32-bit CPUs, where a 64-bit index or an unaligned access is costly."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from lowlite.codegen.llvm.emitter import INDEX, Emitter, Pointer, Share
from lowlite.codegen.llvm.vector import BOOL, Vector, vector_type
from lowlite.ir import Dimension, bounds
from lowlite.machines.description import Machine
from lowlite.machines.microcontrollers import Microcontroller


class NarrowEmitter(Emitter):
    """Counters and indices have 32 bits, and are widened only in name. There is one thread."""

    @contextmanager
    def loop(self, count: Dimension, share: Share | None = None) -> Iterator[Dimension]:
        if count == 1:
            yield 0
            return
        end, counter = self.index(count).convert(np.int32), self.variable(self.constant(0, "i4"))
        top, after = self._label(), self._label()
        with self._scope(top):
            current = counter.value
            yield self.symbol(current, 0, bounds(count)[1] - 1)
            counter.value = following = current.derive(f"add nuw nsw {current}, 1")
            self._branch(following.differs(end), top, after, after)

    def index(self, expression: Dimension, dtype: np.dtype = INDEX) -> Vector:
        fits = dtype == INDEX and max(map(abs, bounds(expression))) < 2**31
        if isinstance(expression, int) or not fits:
            return super().index(expression, dtype)
        return super().index(expression, np.dtype(np.int32)).convert(INDEX)

    def pure(self, instruction: str, dtype: np.dtype, lanes: int, *operands: Vector) -> Vector:
        """Conversions between floats and integers are fenced off from the arithmetic around them.

        LLVM 22 would fold a power of two into Helium's `vcvt`, and can then fail to encode it.
        """
        if lanes > 1 and instruction.startswith(("fptosi", "fptoui")):
            x = operands[0].intrinsic("arithmetic.fence")
            return super().pure(instruction.replace(str(operands[0]), str(x)), dtype, lanes, x)
        result = super().pure(instruction, dtype, lanes, *operands)
        is_from_integers = lanes > 1 and instruction.startswith(("sitofp", "uitofp"))
        return result.intrinsic("arithmetic.fence") if is_from_integers else result

    def _opaque(self, index: Vector, depth: int) -> Vector:
        return index

    def parameter(self, is_read_only: bool, is_exclusive: bool = True) -> Pointer:
        """None is exclusive, since a layer may write over the inputs that it has read."""
        return super().parameter(is_read_only, is_exclusive=False)

    def load(self, pointer: Pointer, dtype: np.dtype, lanes: int = 1) -> Vector:
        if dtype == BOOL:
            return super().load(pointer, dtype, lanes)
        text = f"load {vector_type(dtype, lanes)}, ptr {pointer.name}, align {_alignment(dtype)}"
        if not pointer.is_read_only:
            return self.effect(text, dtype, lanes)
        name, depth = self._shared(text, len(self.scopes) - 1)
        return Vector(self, name, dtype, lanes, depth)

    def store(self, pointer: Pointer, value: Vector, alignment: int = 0) -> None:
        value = value.convert(np.uint8) if value.dtype == BOOL else value
        self.line(
            f"store {value}, ptr {pointer.name}, align {alignment or _alignment(value.dtype)}"
        )

    def load_in_order(
        self, pointer: Pointer, dtype: np.dtype, lanes: int = 1, alignment: int = 0
    ) -> Vector:
        """LLVM may not merge, split or reorder such loads, which would take more registers."""
        type, alignment = vector_type(dtype, lanes), alignment or _alignment(dtype)
        text = f"load volatile {type}, ptr {pointer.name}, align {alignment}"
        return self.effect(text, dtype, lanes)

    def load_first(self, pointer: Pointer, dtype: np.dtype, lanes: int, count: int) -> Vector:
        """`count` lanes under a predicate. The others are zero."""
        type, bits = vector_type(dtype, lanes), 8 * dtype.itemsize
        name = f"llvm.masked.load.v{lanes}{'f' if dtype.kind == 'f' else 'i'}{bits}.p0"
        mask = self.call(
            f"llvm.arm.mve.vctp{128 // lanes}", [self.constant(count, "i4")], BOOL, lanes
        )
        self.declare(type, name, ["ptr", mask.type, type])
        arguments = f"ptr align {dtype.itemsize} {pointer.name}, {mask}, {type} zeroinitializer"
        return self.effect(f"call {type} @{name}({arguments})", dtype, lanes)

    def acquire(self, pointer: Pointer, dtype: np.dtype = INDEX) -> Vector:
        return self.load(pointer, dtype)


def emitter_for(machine: Machine) -> Emitter:
    kind = NarrowEmitter if isinstance(machine, Microcontroller) else Emitter
    return kind(machine.vector_bytes)


def _alignment(dtype: np.dtype) -> int:
    return min(dtype.itemsize, 4)


class Stream:
    """A pointer that moves on through memory, in one register.

    Steps pile up in the offsets of its loads, and reach the register only before an offset would
    pass `reach`. LLVM cannot see through it, or it would keep a pointer for every offset.
    """

    def __init__(self, builder: Emitter, start: Pointer, reach: int) -> None:
        self._b, self._reach, self._pending = builder, reach, 0
        self._slot = builder.fresh_name()
        builder.scopes[0].lines.insert(0, f"{self._slot} = alloca ptr")
        builder.line(f"store ptr {start.name}, ptr {self._slot}")

    def at(self, offset: int = 0) -> Pointer:
        """`offset` bytes beyond where it is."""
        b = self._b
        address = b.offset(self._define(f"load ptr, ptr {self._slot}"), self._pending + offset)
        if abs(self._pending + offset) >= self._reach:
            self._hold(address)
            self._pending = -offset
        return address

    def take(self, size: int) -> Pointer:
        """Where it is, before it moves `size` bytes on."""
        address = self.at()
        self.skip(size)
        return address

    def skip(self, size: int) -> None:
        self._pending += size

    def settle(self) -> None:
        """Bring the register up to date, as both ends of a loop's body must."""
        if self._pending:
            self._hold(self._b.offset(self._define(f"load ptr, ptr {self._slot}"), self._pending))
            self._pending = 0

    def _hold(self, address: Pointer) -> None:
        hidden = self._define(f'call ptr asm "", "=r,0"(ptr {address.name})')
        self._b.line(f"store ptr {hidden.name}, ptr {self._slot}")

    def _define(self, instruction: str) -> Pointer:
        value = self._b.effect(instruction, INDEX)
        return Pointer(value.name, value.depth)


@contextmanager
def streaming_loop(builder: Emitter, count: int, streams: Sequence[Stream]) -> Iterator[Dimension]:
    """A loop whose body moves the streams on."""
    moved = streams if count > 1 else ()
    for stream in moved:
        stream.settle()
    with builder.loop(count) as counter:
        yield counter
        for stream in moved:
            stream.settle()
