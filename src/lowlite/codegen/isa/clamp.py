"""The zero point and the bounds with which a rescaled value is narrowed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowlite.codegen.llvm.emitter import Pointer
from lowlite.codegen.llvm.vector import Vector
from lowlite.compiler.schedule.operands import CLAMP_FORMS, CLAMP_NUMBERS


@dataclass(frozen=True)
class Clamp:
    """For clamp(x + zero_point, low, high). A number that is None is in the kernel's data.

    That is only so where they, and their differences, fit 16 bits.
    """

    zero_point: int | None
    low: int | None
    high: int | None
    address: Callable[[int, int], Pointer]  # of a form of a number, as `schedule.operands` has them

    @property
    def fits_words(self) -> bool:
        if self.zero_point is None or self.low is None or self.high is None:
            return True
        steps = (self.low - self.zero_point, self.high - self.zero_point)
        ends = (self.low, self.high, *steps, abs(self.zero_point))
        return min(ends) >= -(2**15) and max(ends) < 2**15

    def offset_for(self, x: Vector) -> Any:
        """The zero point, as a number or as a vector like `x`."""
        return self._number("zero_point", self.zero_point, x)

    def on_steps(self, x: Vector) -> Vector:
        """`x`, which lacks the zero point, within the bounds."""
        low, high = self._step("low_step", self.low, x), self._step("high_step", self.high, x)
        return x.clamp(low, high)

    def above_low(self, x: Vector) -> Vector:
        """`x`, which lacks the zero point, no lower than its bound. A NaN gives that bound."""
        return x.maximum(self._step("low_step", self.low, x))

    def on_result(self, x: Vector) -> Vector:
        """`x` within the bounds, but not clamped at one that its type already sets."""
        least, most = _range_of(x.dtype)
        if self.low is None or self.low > least:
            x = x.maximum(self._number("low", self.low, x))
        if self.high is None or self.high < most:
            x = x.minimum(self._number("high", self.high, x))
        return x

    def _step(self, name: str, bound: int | None, like: Vector) -> Any:
        if bound is None or self.zero_point is None:
            return self._number(name, None, like)
        least, most = _range_of(like.dtype)
        return min(max(bound - self.zero_point, least), most)

    def _number(self, name: str, known: int | None, like: Vector) -> Any:
        """Loaded as whole words, since every CPU can broadcast those straight from memory."""
        if known is not None:
            return known
        b, dtype = like.builder, like.dtype
        form = "float32" if dtype.kind == "f" else f"int{8 * min(dtype.itemsize, 4)}"
        at = self.address(CLAMP_FORMS.index(form), CLAMP_NUMBERS.index(name))
        words, rest = divmod(like.lanes * dtype.itemsize, 4)
        if dtype.itemsize > 4:
            return b.load(at, np.dtype(np.int32)).convert(dtype)
        if rest or dtype.itemsize == 4:
            return b.load(at, dtype)
        return b.load(at, np.dtype(np.int32)).spread(words).bitcast(dtype)


def _range_of(dtype: np.dtype) -> tuple[float, float]:
    if dtype.kind == "f":
        return -np.inf, np.inf
    count = 2 ** (8 * dtype.itemsize)
    return (0, count - 1) if dtype.kind == "u" else (-count // 2, count // 2 - 1)
