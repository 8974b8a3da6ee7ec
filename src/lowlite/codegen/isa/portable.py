"""Any CPU that LLVM knows: 128-bit vectors, and only target-independent instructions."""

from collections.abc import Sequence

import numpy as np

from lowlite.codegen.isa.clamp import Clamp
from lowlite.codegen.llvm.emitter import Emitter, Pointer
from lowlite.codegen.llvm.ordering import Cursor
from lowlite.codegen.llvm.vector import Vector
from lowlite.codegen.maths.rounding import nearest
from lowlite.compiler.schedule.operands import ROUNDING_BIAS
from lowlite.ir import Dimension
from lowlite.machines.description import FLOAT_DOT, Dot, Machine


class InstructionSet:
    tick_counter = "llvm.readsteadycounter"
    pauses_before_sleep = 400_000  # a few hundred microseconds
    has_rounding = False  # whether floor, ceil and rint are instructions
    has_float64_root = True

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    def pause(self, builder: Emitter) -> None:
        """Tell the core that this is a waiting loop."""

    def fence(self, values: Sequence[Vector]) -> None:
        """Have these computed before any later load, where LLVM's own order would spill."""

    def settled(self, x: Vector) -> Vector:
        """A sum that is complete. Used before its last fence, it would take a second register."""
        return x

    def load_accumulators(
        self, builder: Emitter, at: Pointer, dtype: np.dtype, lanes: int, count: int
    ) -> list[Vector]:
        """Neighbouring registers that are about to be overwritten. Equal loads may be shared."""
        size = lanes * dtype.itemsize
        return [builder.load(builder.offset(at, i * size), dtype, lanes) for i in range(count)]

    def read(
        self, cursor: Cursor, dtype: np.dtype, lanes: int, distance: Dimension
    ) -> list[Vector]:
        """The elements at a cursor, in registers. The cursor then moves `distance` bytes on."""
        loaded = cursor.builder.load(cursor.take(distance), dtype, lanes)
        return loaded.parts(min(lanes, self.machine.vector_bytes // dtype.itemsize))

    def read_spread(self, cursor: Cursor, dtype: np.dtype, count: int) -> list[Vector]:
        """The next `count` integers at a cursor, each in every lane of its own register."""
        (loaded,) = self.read(cursor, dtype, count, count * dtype.itemsize)
        lanes = self.machine.vector_bytes // dtype.itemsize
        return [loaded.lane(i).spread(lanes) for i in range(count)]

    def dot(self, dot: Dot, total: Vector, x: Vector, weights: Vector) -> Vector:
        """`total` plus, in each lane, the products of `dot.depth` neighbours."""
        if dot == FLOAT_DOT:
            return x.multiply_add(weights, total)
        products = x.convert(np.int32) * weights.convert(np.int32)
        sums = [products.shuffle(range(k, products.lanes, dot.depth)) for k in range(dot.depth)]
        return total + sum(sums[1:], sums[0])

    def bounded(self, name: str, bound: Vector, x: Vector) -> Vector:
        """The "maximum" or "minimum" of a number and float32 lanes. A NaN stays."""
        return getattr(bound, name)(x)

    def pinned(self, x: Vector) -> Vector:
        """The same register, which LLVM may not load again in another form."""
        return x

    def multiply_pairs(self, x: Vector, weights: Vector) -> Vector:
        """Each two neighbouring products of uint8 and int8, added with saturation in int16."""
        raise NotImplementedError("only a machine that `has_saturating_dot` is asked")

    def round(self, x: Vector) -> Vector:
        """To a whole float32, ties to even."""
        return x.intrinsic("rint") if self.has_rounding else nearest(x)

    def round_to_integer(self, x: Vector) -> Vector:
        """float32 to int32, ties to even."""
        return (x + ROUNDING_BIAS).bitcast(np.int32) - ROUNDING_BIAS.view(np.int32)

    def multiply_high(self, x: Vector, y: Vector) -> Vector:
        """x * y / 2^31 of int32 lanes, ties up. `y` is never -2^31."""
        product = x.convert(np.int64) * y.convert(np.int64)
        # Only the low 32 bits are kept, so a logical shift serves; AVX2 has no other for 64 bits.
        return ((product + 2**30).bitcast(np.uint64) >> 31).convert(np.int32)

    def lookup(self, table: Pointer, index: Vector) -> Vector | None:
        """Of bytes, in a table from `schedule.operands`. None where that is best done by lanes."""
        return None

    def narrow(self, x: Vector, clamp: Clamp, dtype: np.dtype) -> Vector:
        """Integer lanes with their zero point added, within their bounds, as `dtype`."""
        inside = clamp.on_steps(x)
        return (inside if clamp.zero_point == 0 else inside + clamp.offset_for(x)).convert(dtype)

    def narrow_words(self, x: Vector, clamp: Clamp, dtype: np.dtype) -> Vector:
        """As `narrow`, of int32 lanes whose value is in their low 16 bits."""
        return self.narrow(x << 16 >> 16, clamp, dtype)

    @staticmethod
    def narrows_by_saturating(x: Vector, clamp: Clamp, dtype: np.dtype) -> bool:
        """Whether `narrow` may saturate to int16 before it adds the zero point."""
        is_narrow = x.dtype == np.int32 and dtype.type in (np.int8, np.uint8, np.int16)
        return x.lanes >= 4 and is_narrow and clamp.fits_words
