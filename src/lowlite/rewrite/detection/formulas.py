"""Writing post-processing as formulas: arithmetic on a `Term` adds operators to a draft."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from lowlite.model import Tensor
from lowlite.model.editing import Draft
from lowlite.model.versions import lowest_version
from lowlite.rewrite.detection.postprocess import as_float

Operand: TypeAlias = "Term | ArrayLike"


@dataclass(frozen=True, eq=False)
class Term:
    b: Draft
    tensor: Tensor

    @classmethod
    def real(cls, b: Draft, tensor: Tensor) -> "Term":
        """The tensor's values as float32, whatever it stores."""
        return cls(b, as_float(b, tensor))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape

    def like(self, value: Operand) -> "Term":
        """The value as a term of the same draft. Numbers become a constant of this one's type."""
        if isinstance(value, Term):
            return value
        return Term(self.b, self.b.constant(np.asarray(value, self.tensor.dtype)))

    def step(
        self,
        op: str,
        *others: Any,
        shape: Sequence[int] | None = None,
        dtype: str | None = None,
        **options: Any,
    ) -> "Term":
        """An operator on this and further inputs. Its result is like this term, unless told."""
        inputs = [x.tensor if isinstance(x, Term) else x for x in (self, *others)]
        result = self.b.tensor(self.shape if shape is None else shape, dtype or self.tensor.dtype)
        self.b.op(op, inputs, result, **options)
        self.b.operators[-1].version = lowest_version(self.b.operators[-1])
        return Term(self.b, result)

    def _binary(self, op: str, other: Operand, dtype: str | None = None) -> "Term":
        other = self.like(other)
        return self.step(op, other, shape=np.broadcast_shapes(self.shape, other.shape), dtype=dtype)

    def __add__(self, other: Operand) -> "Term":
        return self._binary("ADD", other)

    def __sub__(self, other: Operand) -> "Term":
        return self._binary("SUB", other)

    def __mul__(self, other: Operand) -> "Term":
        is_one = not isinstance(other, Term) and np.all(np.equal(other, 1))
        return self if is_one else self._binary("MUL", other)

    def __truediv__(self, other: Operand) -> "Term":
        return self._binary("DIV", other) if isinstance(other, Term) else self * np.divide(1, other)

    def __lt__(self, other: Operand) -> "Term":
        return self._binary("LESS", other, "bool")

    def __gt__(self, other: Operand) -> "Term":
        return self._binary("GREATER", other, "bool")

    def __and__(self, other: "Term") -> "Term":
        return self._binary("LOGICAL_AND", other)

    def equals(self, other: Operand) -> "Term":
        return self._binary("EQUAL", other, "bool")

    def at_least(self, floor: float) -> "Term":
        return self._binary("MAXIMUM", [floor])

    def squared_difference(self, other: "Term") -> "Term":
        return self._binary("SQUARED_DIFFERENCE", other)

    def only_where(self, condition: "Term", otherwise: float) -> "Term":
        shape = np.broadcast_shapes(self.shape, condition.shape)
        dtype = self.tensor.dtype.name
        return condition.step("SELECT_V2", self, self.like([otherwise]), shape=shape, dtype=dtype)

    def cast(self, dtype: str) -> "Term":
        return self.step("CAST", dtype=dtype)

    def reshape(self, *shape: int) -> "Term":
        return self if shape == self.shape else self.step("RESHAPE", shape, shape=shape)

    def transpose(self, *axes: int) -> "Term":
        return self.step("TRANSPOSE", axes, shape=[self.shape[axis] for axis in axes])

    def columns(self, start: int, stop: int) -> "Term":
        """A slice of the last axis."""
        *rows, width = self.shape
        if stop - start == width:
            return self
        shape = (*rows, stop - start)
        return self.step("SLICE", [0] * len(rows) + [start], shape, shape=shape)

    def take(self, indices: "Term | list[int]", axis: int) -> "Term":
        sizes = indices.shape if isinstance(indices, Term) else (len(indices),)
        shape = (*self.shape[:axis], *sizes, *self.shape[axis + 1 :])
        return self.step("GATHER", indices, shape=shape, axis=axis)

    def reduce(self, op: str, axis: int, dtype: str | None = None) -> "Term":
        shape = self.shape[:axis] + self.shape[axis + 1 :]
        return self.step(op, [axis], shape=shape, dtype=dtype)


def join(terms: Sequence[Term], axis: int) -> Term:
    first, *others = terms
    shape = list(first.shape)
    shape[axis] = sum(term.shape[axis] for term in terms)
    return first.step("CONCATENATION", *others, shape=shape, axis=axis) if others else first
