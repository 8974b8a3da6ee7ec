"""Symbolic sizes as scalars of a static program, and the checks of what was assumed about them."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from lowlite import ir
from lowlite.compiler.sizes.markers import live_prefix
from lowlite.ir import Dimension, Shape, Value
from lowlite.ir.dimensions import LARGEST, Atom, Quotient, Symbol, substitute, terms_of


@dataclass(eq=False)
class Lengths:
    """The sizes of one program or region."""

    # Each symbol, with the bounds that a run keeps it within.
    narrowed: dict[Symbol, Dimension] = field(default_factory=dict)
    scalars: dict[Dimension | Atom, Value] = field(default_factory=dict)
    # Sizes that a guard keeps below what their symbols allow.
    ceilings: dict[Dimension, int] = field(default_factory=dict)
    # Conditions that have yet to be checked, each with its message.
    guards: list[tuple[Value, str]] = field(default_factory=list)
    assumed: set[Dimension] = field(default_factory=set)  # not to be negative

    def define(self, symbol: Symbol, value: Value, low: int, high: int) -> None:
        self.narrowed[symbol] = ir.symbol(symbol, low, high)
        self.scalars[symbol] = value

    def bounds(self, size: Dimension) -> tuple[int, int]:
        low, high = ir.bounds(substitute(size, self.narrowed))
        return low, min(high, self.ceilings.get(size, high))

    def capacity(self, size: Dimension) -> int:
        """An open axis has room for one element at least, so that it can always be indexed."""
        return size if isinstance(size, int) else max(self.bounds(size)[1], 1)

    def capacities(self, shape: Shape) -> tuple[int, ...]:
        return tuple(map(self.capacity, shape))

    # Scalars

    def scalar(self, size: Dimension) -> Value:
        """As int32."""
        return ir.convert(self.exact(size), np.int32)

    def exact(self, size: Dimension) -> Value:
        """As int32 where that is sure to hold it, and otherwise as int64."""
        if size not in self.scalars:
            low, high = ir.bounds(substitute(size, self.narrowed))
            dtype = np.int32 if max(-low, high) <= LARGEST else np.int64
            terms = []
            for atoms, factor in terms_of(size).items():
                factors = [ir.convert(self._atom(atom), dtype) for atom in atoms]
                if factor != 1 or not atoms:
                    factors.append(ir.constant(np.int64(factor).astype(dtype)))
                terms.append(functools.reduce(operator.mul, factors))
            self.scalars[size] = functools.reduce(operator.add, terms)
        return self.scalars[size]

    def _atom(self, atom: Atom) -> Value:
        if atom not in self.scalars:
            a, b = map(self.exact, atom.arguments)
            a, b = (ir.convert(x, np.promote_types(a.dtype, b.dtype)) for x in (a, b))
            if not isinstance(atom, Quotient):
                self.scalars[atom] = ir.minimum(a, b)
            else:
                dividend, divisor = atom.arguments
                self.assume(divisor - 1, "a size is divided by one that is not positive")
                is_negative = self.bounds(dividend)[0] < 0  # the primitive truncates
                self.scalars[atom] = (ir.select(a < 0, a - b + 1, a) if is_negative else a) / b
        return self.scalars[atom]

    # Guards

    def assume(self, excess: Dimension, problem: str) -> None:
        """Fail the run with `problem` if `excess` is negative."""
        if excess not in self.assumed and ir.bounds(substitute(excess, self.narrowed))[0] < 0:
            self.assumed.add(excess)
            self.guards.append((self.exact(excess) >= 0, problem))

    def assume_equal(self, a: Dimension, b: Dimension) -> None:
        if a != b and not {a - b, b - a} <= self.assumed:
            self.assumed |= {a - b, b - a}
            self.guards.append((ir.equal(self.exact(a - b), 0), "its operands' shapes do not fit"))

    # Arrays

    def positions(self, x: Value, axis: int) -> Value:
        """Each index of an axis, shaped to broadcast against `x`."""
        return ir.iota([x.shape[axis], *[1] * (x.rank - axis - 1)])

    def live(self, x: Value, shape: Shape, axes: Sequence[int] | None = None) -> Value:
        """`x`, marked as needed only within its true `shape`."""
        for axis in open_axes(shape, axes):
            x = live_prefix(x, self.scalar(shape[axis]), axis=axis)
        return x

    def masked(self, x: Value, shape: Shape, fill: object, axes: Sequence[int]) -> Value:
        """`x`, with `fill` past the true end of these axes."""
        inside = [self.positions(x, i) < self.scalar(shape[i]) for i in open_axes(shape, axes)]
        if not inside:
            return x
        return ir.select(functools.reduce(operator.and_, inside), self.live(x, shape, axes), fill)


def open_axes(shape: Shape, axes: Sequence[int] | None = None) -> list[int]:
    axes = range(len(shape)) if axes is None else axes
    return [axis for axis in axes if not isinstance(shape[axis], int)]


def fitted(x: Value, capacities: Sequence[int]) -> Value:
    """`x` with more or less room at the end of each axis."""
    x = ir.slice(x, [0] * x.rank, [*map(min, x.shape, capacities)])
    room = [(0, wanted - size) for size, wanted in zip(x.shape, capacities, strict=True)]
    return ir.pad(x, room, np.zeros((), x.dtype))


def fitted_axis(x: Value, axis: int, capacity: int) -> Value:
    return fitted(x, ir.with_entry(x.shape, axis, capacity))
