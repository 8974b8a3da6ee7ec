"""Values in registers. Their operators emit LLVM instructions, so kernels read as arithmetic.

This is the only module, with `emitter` and `ordering`, that spells LLVM's syntax.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

if TYPE_CHECKING:
    from lowlite.codegen.llvm.emitter import Emitter

BOOL = np.dtype(bool)
_NATIVE_FLOATS = {np.dtype(np.float32): "float", np.dtype(np.float64): "double"}


def element_type(dtype: np.dtype) -> str:
    """16-bit floats and complex numbers are only ever moved, so they travel as integers."""
    return "i1" if dtype == BOOL else _NATIVE_FLOATS.get(dtype) or f"i{8 * dtype.itemsize}"


@cache
def vector_type(dtype: np.dtype, lanes: int) -> str:
    return element_type(dtype) if lanes == 1 else f"<{lanes} x {element_type(dtype)}>"


@lru_cache(maxsize=1024)
def literal(dtype: np.dtype, content: bytes) -> str:
    """The scalar or vector with these bytes. LLVM spells every float as a double's bits."""
    if dtype in _NATIVE_FLOATS:
        doubles = np.frombuffer(content, dtype).astype(np.float64)
        numbers = [f"0x{bits:016X}" for bits in doubles.view(np.uint64).tolist()]
    else:
        starts = range(0, len(content), dtype.itemsize)
        elements = (content[i : i + dtype.itemsize] for i in starts)
        numbers = [str(int.from_bytes(x, "little", signed=True)) for x in elements]
    if len(numbers) == 1:
        return numbers[0]
    type = element_type(dtype)
    return f"<{', '.join(f'{type} {number}' for number in numbers)}>"


@lru_cache(maxsize=1024)
def _mask(indices: tuple[int, ...]) -> str:
    if not any(indices):
        return f"<{len(indices)} x i32> zeroinitializer"
    lanes = ", ".join(f"i32 {index}" if index >= 0 else "i32 poison" for index in indices)
    return f"<{len(indices)} x i32> <{lanes}>"


@cache
def _lane_numbers(start: int, count: int, end: int, beyond: int = -1) -> tuple[int, ...]:
    """`count` numbers from `start` on, with `beyond` in place of those that reach `end`."""
    return tuple(i if i < end else beyond for i in range(start, start + count))


@cache
def _overloaded(name: str, lanes: int, *types: np.dtype) -> str:
    """An intrinsic's full name, which ends in the types that it is used with."""
    prefix = f"v{lanes}" if lanes > 1 else ""
    suffix = ".".join(f"{prefix}{'f' if t.kind == 'f' else 'i'}{8 * t.itemsize}" for t in types)
    return f"llvm.{name}.{suffix}"


def _arithmetic(
    signed: str, unsigned: str, floating: str = "", reflected: bool = False, result: Any = None
) -> Callable[[Vector, Any], Vector]:
    by_kind = {"f": floating, "i": signed}

    def method(self: Vector, other: Any) -> Vector:
        x, y = self.matched(other)
        if reflected:
            x, y = y, x
        instruction = f"{by_kind.get(x.dtype.kind, unsigned)} {x.type} {x.name}, {y.name}"
        return x.builder.pure(instruction, x.dtype if result is None else result, x.lanes, x, y)

    return method


class Vector:
    """`lanes` elements of one type. A single lane is a scalar, and spreads to match a partner."""

    __slots__ = ("builder", "depth", "dtype", "lanes", "name", "type")
    __array_ufunc__ = None

    def __init__(
        self, builder: Emitter, name: str, dtype: np.dtype, lanes: int, depth: int = 0
    ) -> None:
        self.builder, self.name, self.dtype, self.lanes = builder, name, dtype, lanes
        self.depth = depth  # of the scope that defines it
        self.type = vector_type(dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def derive(
        self, instruction: str, *others: Vector, dtype: DTypeLike | None = None, lanes: int = 0
    ) -> Vector:
        """The result of a pure instruction on this vector and `others`."""
        result = self.dtype if dtype is None else np.dtype(dtype)
        return self.builder.pure(instruction, result, lanes or self.lanes, self, *others)

    def matched(self, *others: Any) -> list[Vector]:
        """This vector and `others`, all equally wide. Numbers take this vector's type."""
        lanes = self.lanes
        for x in others:
            if isinstance(x, Vector) and x.lanes > lanes:
                lanes = x.lanes
        vectors = [self.spread(lanes)]
        for x in others:
            is_number = not isinstance(x, Vector)
            vectors.append(
                self.builder.constant(x, self.dtype, lanes) if is_number else x.spread(lanes)
            )
        return vectors

    __add__ = __radd__ = _arithmetic("add", "add", "fadd")
    __mul__ = __rmul__ = _arithmetic("mul", "mul", "fmul")
    __sub__ = _arithmetic("sub", "sub", "fsub")
    __rsub__ = _arithmetic("sub", "sub", "fsub", reflected=True)
    # Integer division truncates, and the caller must rule out the divisors that trap.
    __truediv__ = _arithmetic("sdiv", "udiv", "fdiv")
    __rtruediv__ = _arithmetic("sdiv", "udiv", "fdiv", reflected=True)
    __mod__ = _arithmetic("srem", "urem")
    __and__ = _arithmetic("and", "and")
    __or__ = _arithmetic("or", "or")
    __xor__ = _arithmetic("xor", "xor")
    __lshift__ = _arithmetic("shl", "shl")
    __rshift__ = _arithmetic("ashr", "lshr")
    __lt__ = _arithmetic("icmp slt", "icmp ult", "fcmp olt", result=BOOL)
    __le__ = _arithmetic("icmp sle", "icmp ule", "fcmp ole", result=BOOL)
    __gt__ = _arithmetic("icmp sgt", "icmp ugt", "fcmp ogt", result=BOOL)
    __ge__ = _arithmetic("icmp sge", "icmp uge", "fcmp oge", result=BOOL)
    equals = _arithmetic("icmp eq", "icmp eq", "fcmp oeq", result=BOOL)
    differs = _arithmetic("icmp ne", "icmp ne", "fcmp une", result=BOOL)

    def __neg__(self) -> Vector:
        return self.derive(f"fneg {self}") if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Vector:
        return self ^ ~np.zeros((), self.dtype)

    def __abs__(self) -> Vector:
        if self.dtype.kind == "f":
            return self.intrinsic("fabs")
        return self.maximum(-self) if self.dtype.kind == "i" else self

    def any(self) -> Vector:
        """Whether some lane is true, as a scalar."""
        if self.lanes == 1:
            return self
        return self.builder.call(f"llvm.vector.reduce.or.v{self.lanes}i1", [self], BOOL, 1)

    def select(self, if_true: Vector, if_false: Any) -> Vector:
        x, y, condition = if_true.matched(if_false, self)
        return x.derive(f"select {condition}, {x}, {y}", y, condition)

    def maximum(self, other: Any) -> Vector:
        """A NaN on either side yields `other`."""
        if self.dtype.kind in "iu":
            return self.intrinsic("smax" if self.dtype.kind == "i" else "umax", other)
        return (self > other).select(self, other)

    def minimum(self, other: Any) -> Vector:
        if self.dtype.kind in "iu":
            return self.intrinsic("smin" if self.dtype.kind == "i" else "umin", other)
        return (self < other).select(self, other)

    def clamp(self, low: Any, high: Any) -> Vector:
        """A NaN yields `low`."""
        return self.maximum(low).minimum(high)

    def multiply_add(self, factor: Any, addend: Any) -> Vector:
        """self * factor + addend, rounded once where the CPU can."""
        if self.dtype.kind != "f":
            return self * factor + addend
        return self.intrinsic("fmuladd", factor, addend)

    def intrinsic(self, name: str, *others: Any, dtype: DTypeLike | None = None) -> Vector:
        """One of LLVM's lane-by-lane functions. `dtype` is its result's, where that differs."""
        arguments = self.matched(*others)
        lanes = arguments[0].lanes
        types = [self.dtype] if dtype is None else [np.dtype(dtype), self.dtype]
        return self.builder.call(_overloaded(name, lanes, *types), arguments, types[0], lanes)

    def convert(self, dtype: DTypeLike) -> Vector:
        """The same number in another type. Integers wrap; a float must be in range."""
        source, target = self.dtype, np.dtype(dtype)
        if source == target:
            return self
        if target == BOOL:
            return self.differs(0)
        widens = source == BOOL or source.itemsize < target.itemsize
        if target.kind == "f":
            by_kind = {"f": "fpext" if widens else "fptrunc", "i": "sitofp"}
            instruction = by_kind.get(source.kind, "uitofp")
        elif source.kind == "f":
            instruction = "fptosi" if target.kind == "i" else "fptoui"
        elif widens:
            instruction = "sext" if source.kind == "i" else "zext"
        elif source.itemsize == target.itemsize:
            return self.bitcast(target)
        else:
            instruction = "trunc"
        return self.derive(
            f"{instruction} {self} to {vector_type(target, self.lanes)}", dtype=target
        )

    def bitcast(self, dtype: DTypeLike) -> Vector:
        """The same bits, in as many lanes of another type as they fill."""
        target = np.dtype(dtype)
        lanes = self.lanes * self.dtype.itemsize // target.itemsize
        if (type := vector_type(target, lanes)) == self.type:
            return Vector(self.builder, self.name, target, lanes, self.depth)
        return self.derive(f"bitcast {self} to {type}", dtype=target, lanes=lanes)

    def lane(self, index: int) -> Vector:
        return (
            self.derive(f"extractelement {self}, i32 {index}", lanes=1) if self.lanes > 1 else self
        )

    def shuffle(self, indices: Iterable[int], other: Vector | None = None) -> Vector:
        """The chosen lanes, counting on into `other`. A negative index means any value."""
        chosen = tuple(indices.tolist() if isinstance(indices, np.ndarray) else indices)
        if chosen == _lane_numbers(0, self.lanes, self.lanes):
            return self
        if len(chosen) == 1 and other is None:
            return self.lane(chosen[0])
        spare = self.lanes - len(chosen)
        is_odd_length = 0 < spare < len(chosen) and self.lanes.bit_count() == 1
        if is_odd_length and chosen != _lane_numbers(0, len(chosen), self.lanes):
            # Reordering and shortening at once, LLVM goes lane by lane, and is slow to recover.
            return self.shuffle(chosen + (-1,) * spare, other).part(0, len(chosen))
        x = self._as_vector()
        y = x if other is None else other._as_vector()
        instruction = f"shufflevector {x.type} {x.name}, {y.type} {y.name}, {_mask(chosen)}"
        return self.builder.pure(instruction, self.dtype, len(chosen), x, y)

    def _as_vector(self) -> Vector:
        if self.lanes > 1:
            return self
        wrapped = self.derive(f"insertelement <1 x {self.type}> poison, {self}, i32 0")
        wrapped.type = f"<1 x {self.type}>"
        return wrapped

    def spread(self, lanes: int) -> Vector:
        """A scalar in every lane."""
        if self.lanes == lanes:
            return self
        if not self.name.startswith("%"):
            return Vector(self.builder, f"splat ({self.type} {self.name})", self.dtype, lanes)
        return self.shuffle((0,) * lanes)

    def part(self, start: int, lanes: int) -> Vector:
        """`lanes` lanes from `start` on; any that lie past the end hold anything."""
        return self.shuffle(_lane_numbers(start, lanes, self.lanes))

    def parts(self, lanes: int) -> list[Vector]:
        return [self.part(start, lanes) for start in range(0, self.lanes, lanes)]

    def zero_extended(self, lanes: int) -> Vector:
        if lanes == self.lanes:
            return self
        zeros = self.builder.constant(0, self.dtype, self.lanes)
        return self.shuffle(_lane_numbers(0, lanes, self.lanes, beyond=self.lanes), zeros)


def any_not_finite(vectors: list[Vector]) -> Vector:
    """Whether some lane holds a NaN or an infinity. A sum that overflows counts too."""
    return (~(abs(sum(vectors[1:], vectors[0])) < np.inf)).any()


def lane_sums(vectors: list[Vector]) -> Vector:
    """A lane for each vector, which holds the sum of its lanes."""
    lanes = 1 << (vectors[0].lanes - 1).bit_length()
    sums = join([vector.zero_extended(lanes) for vector in vectors])
    while sums.lanes > len(vectors):
        low, high = np.arange(sums.lanes).reshape(len(vectors), 2, -1).swapaxes(0, 1)
        sums = sums.shuffle(low.ravel()) + sums.shuffle(high.ravel())
    return sums


def join(parts: list[Vector]) -> Vector:
    """The lanes of several vectors, end to end."""
    if len(parts) == 1:
        return parts[0]
    if all(part.lanes == 1 for part in parts):
        joined = Vector(parts[0].builder, "poison", parts[0].dtype, len(parts))
        for index, part in enumerate(parts):
            joined = joined.derive(f"insertelement {joined}, {part}, i32 {index}", part)
        return joined
    half = 1 << (len(parts) - 1).bit_length() >> 1
    left, right = join(parts[:half]), join(parts[half:])
    lanes = left.lanes + right.lanes
    return left.shuffle(_lane_numbers(0, lanes, lanes), right.part(0, left.lanes))
