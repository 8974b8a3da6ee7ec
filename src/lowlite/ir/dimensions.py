"""Integer expressions: the sizes of symbolic shapes, and the indices of generated loops.

An expression is a polynomial over atoms, kept in one normal form, so equal forms are equal
values. There is no remainder atom: `x % c` is `x - c * (x // c)`, which lets an index that was
split into axes and joined again cancel to itself by plain addition.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeAlias

from lowlite.errors import UnsupportedError

LARGEST = 2**31 - 1


class UndecidableError(UnsupportedError):
    """The answer depends on a size that is known only at run time."""


class Atom(str):
    """A factor of a term, which lies in `low..high`. It compares and hashes as its text."""

    low: int
    high: int
    arguments: tuple[Dimension, ...]

    def __new__(cls, text: str, low: int, high: int, *arguments: Dimension) -> Self:
        atom = super().__new__(cls, text)
        atom.low, atom.high, atom.arguments = low, high, arguments
        return atom


class Symbol(Atom):
    """An unknown. `definition` is the value that reveals it, unless an input's shape does."""

    definition: Any = None


class Quotient(Atom):
    """Its first argument divided by its second, rounded down."""


class Minimum(Atom):
    """The smaller of its two arguments."""


Monomial: TypeAlias = tuple[Atom, ...]


class Expression:
    """A sum of terms, at least one of them not constant. Constants are plain `int`s."""

    __slots__ = ("_bounds", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._bounds: tuple[int, int] | None = None

    def __add__(self, other: Dimension) -> Dimension:
        if isinstance(other, int):
            return _collect([((), other)], self.terms) if other else self
        if not isinstance(other, Expression):
            return NotImplemented
        return _collect(other.terms.items(), self.terms)

    def __mul__(self, other: Dimension) -> Dimension:
        if isinstance(other, int):
            if other == 1:
                return self
            return other and Expression({atoms: n * other for atoms, n in self.terms.items()})
        if not isinstance(other, Expression):
            return NotImplemented
        return _collect(
            (tuple(sorted(left + right)), a * b)
            for left, a in self.terms.items()
            for right, b in terms_of(other).items()
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dimension:
        return self * -1

    def __sub__(self, other: Dimension) -> Dimension:
        return self + -other

    def __rsub__(self, other: Dimension) -> Dimension:
        return -self + other

    def __floordiv__(self, other: Dimension) -> Dimension:
        return _divide(self, other)

    def __rfloordiv__(self, other: Dimension) -> Dimension:
        return _divide(other, self)

    def __mod__(self, other: Dimension) -> Dimension:
        return self - other * (self // other)

    def __rmod__(self, other: Dimension) -> Dimension:
        return other - self * (other // self)

    def __ge__(self, other: Dimension) -> bool:
        low, high = bounds(self - other)
        if low < 0 <= high:
            raise UndecidableError(f"whether {self} >= {other} is known only at run time")
        return low >= 0

    def __gt__(self, other: Dimension) -> bool:
        return self >= other + 1

    def __le__(self, other: Dimension) -> bool:
        return not self > other

    def __lt__(self, other: Dimension) -> bool:
        return not self >= other

    def __bool__(self) -> bool:
        return self > 0 or self < 0

    def __index__(self) -> int:
        raise UndecidableError(f"the size {self} is known only at run time")

    def __eq__(self, other: object) -> bool:
        """Equality of form. False does not prove that the values differ."""
        return isinstance(other, Expression) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __repr__(self) -> str:
        text = ""
        for atoms, factor in sorted(self.terms.items(), key=lambda term: (not term[0], term[0])):
            shown = [] if abs(factor) == 1 and atoms else [abs(factor)]
            text += (" - " if factor < 0 else " + ") + "*".join(map(str, [*shown, *atoms]))
        return text[3:] if text[1] == "+" else "-" + text[3:]

    @property
    def bounds(self) -> tuple[int, int]:
        if self._bounds is None:
            low = high = 0
            for atoms, factor in self.terms.items():
                least = most = factor
                for atom in atoms:
                    ends = least * atom.low, least * atom.high, most * atom.low, most * atom.high
                    least, most = min(ends), max(ends)
                low, high = low + least, high + most
            self._bounds = low, high
        return self._bounds


Dimension: TypeAlias = int | Expression
Shape: TypeAlias = tuple[Dimension, ...]
_MAY_HAVE_SYMBOLS = (tuple, Expression)


def symbol(name: str, low: int = 0, high: int = LARGEST) -> Expression:
    return _alone(Symbol(name, low, high))


def terms_of(x: Dimension) -> Mapping[Monomial, int]:
    return x.terms if isinstance(x, Expression) else {(): x}


def bounds(x: Dimension) -> tuple[int, int]:
    return x.bounds if isinstance(x, Expression) else (x, x)


def as_symbol(x: Dimension) -> Symbol | None:
    """The symbol that `x` is, if it is nothing more."""
    match list(terms_of(x).items()):
        case [((Symbol() as only,), 1)]:
            return only
    return None


def symbols_in(x: object) -> list[Symbol]:
    """The symbols of an expression, or of nested tuples of them."""
    if isinstance(x, tuple):
        found = []
        for item in x:
            if type(item) is not int and isinstance(item, _MAY_HAVE_SYMBOLS):
                found += symbols_in(item)
        return found
    if not isinstance(x, Expression):
        return []
    atoms = [atom for atoms in sorted(x.terms) for atom in atoms]
    return [s for a in atoms for s in ([a] if isinstance(a, Symbol) else symbols_in(a.arguments))]


def substitute(x: Any, values: Mapping[Symbol, Dimension]) -> Any:
    """Replace symbols in an expression, or in nested tuples of them."""
    if isinstance(x, tuple):
        return tuple(substitute(item, values) for item in x)
    if not isinstance(x, Expression):
        return x

    def replaced(atom: Atom) -> Dimension:
        if isinstance(atom, Symbol):
            return values.get(atom, _alone(atom))
        left, right = substitute(atom.arguments, values)
        return left // right if isinstance(atom, Quotient) else smaller(left, right)

    return sum(factor * product(map(replaced, atoms)) for atoms, factor in x.terms.items())


def product(factors: Iterable[Dimension]) -> Dimension:
    result: Dimension = 1
    for factor in factors:
        result = result * factor
    return result


def smaller(a: Dimension, b: Dimension) -> Dimension:
    """`min`, for expressions whose order may be unknown."""
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    low, high = bounds(a - b)
    if high <= 0 or low >= 0:
        return a if high <= 0 else b
    a, b = sorted((a, b), key=str)
    return _alone(Minimum(f"min({a}, {b})", *map(min, bounds(a), bounds(b)), a, b))


def larger(a: Dimension, b: Dimension) -> Dimension:
    return -smaller(-a, -b)


def ceiling_divide(a: Any, b: Any) -> Any:
    return (a + b - 1) // b


def round_up(a: int, multiple: int) -> int:
    return ceiling_divide(a, multiple) * multiple


def _alone(atom: Atom) -> Expression:
    return Expression({(atom,): 1})


def _collect(
    terms: Iterable[tuple[Monomial, int]], start: Mapping[Monomial, int] = {}
) -> Dimension:
    total = dict(start)
    for atoms, factor in terms:
        if summed := total.pop(atoms, 0) + factor:
            total[atoms] = summed
    return Expression(total) if any(total) else total.get((), 0)


def _split(x: Dimension, divisor: int) -> tuple[Dimension, Dimension]:
    """`whole` and `rest` such that x = divisor * whole + rest, term by term."""
    whole = _collect(
        (atoms, factor // divisor)
        for atoms, factor in terms_of(x).items()
        if factor % divisor == 0 or not atoms
    )
    return whole, x - whole * divisor


def _divide(x: Dimension, divisor: Dimension) -> Dimension:
    if isinstance(divisor, Expression):
        return _divide_by_unknown(x, divisor)
    if divisor < 0:
        return -x // -divisor
    low, high = bounds(x)
    if divisor == 1:
        return x
    if low >= 0 and high < divisor:
        return 0
    whole, rest = _split(x, divisor)
    low, high = bounds(rest)
    if low // divisor == high // divisor:
        return whole + low // divisor
    # (g*a + b) // (g*d) = a // d when 0 <= b < g: the fine part cannot carry.
    common = {math.gcd(factor, divisor) for atoms, factor in terms_of(rest).items() if atoms}
    for g in sorted(common - {1}, reverse=True):
        coarse, fine = _split(rest, g)
        if bounds(fine)[0] >= 0 and bounds(fine)[1] < g:
            return whole + coarse // (divisor // g)
    match list(terms_of(rest).items()):
        case [((Quotient(arguments=(inner, int(first))),), 1)]:
            return whole + inner // (first * divisor)
    text = f"({rest} // {divisor})" if as_symbol(rest) else f"(({rest}) // {divisor})"
    return whole + _alone(Quotient(text, low // divisor, high // divisor, rest, divisor))


def _divide_by_unknown(x: Dimension, divisor: Expression) -> Dimension:
    """Exact long division where it comes out even, as when a reshape infers a size."""

    def leading(of: Dimension) -> tuple[Monomial, int]:
        return max(terms_of(of).items(), key=lambda term: (len(term[0]), term[0]))

    quotient: Dimension = 0
    rest, (atoms, factor) = x, leading(divisor)
    while rest != 0:
        left, multiple = list(leading(rest)[0]), leading(rest)[1]
        if multiple % factor or any(left.count(atom) < atoms.count(atom) for atom in atoms):
            low, high = bounds(x)
            text = f"(({x}) // ({divisor}))"
            return _alone(Quotient(text, min(low, 0), max(high, 0), x, divisor))
        for atom in atoms:
            left.remove(atom)
        step = _collect([(tuple(left), multiple // factor)])
        quotient, rest = quotient + step, rest - step * divisor
    return quotient
