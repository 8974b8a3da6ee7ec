"""A model's constants as values. Large ones stay in the file's own form until they are read."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from lowlite import ir
from lowlite.ir.deferred import LARGE_BYTES, SLAB_BYTES, Box, Deferred, IndivisibleError, slices
from lowlite.model import Tensor, elements
from lowlite.model.graph import dense_elements
from lowlite.model.storage import storage_dtype
from lowlite.system.pages import page_out


def stored_constant(tensor: Tensor) -> ir.Value:
    bits, dtype = elements.PACKED_BITS.get(tensor.type), storage_dtype(tensor)
    is_plain = not tensor.sparsity and tensor.type not in ("BOOL", *elements.OBJECT_TYPES)
    if is_plain and tensor.buffer and math.prod(tensor.shape) * dtype.itemsize >= LARGE_BYTES:
        size = elements.stored_size(tensor.type, math.prod(tensor.shape))
        stored = _Stored(tensor.buffer.content[:size], tensor.type, dtype, tensor.shape)
        return ir.narrow_constant(stored, bits)
    return ir.narrow_constant(np.asarray(dense_elements(tensor), dtype), bits)


def stored_floats(tensor: Tensor) -> ir.Value:
    """The numbers in float32, for scales and zero points."""
    x = stored_constant(tensor)
    if ir.is_float(x.dtype) or ir.is_integer(x.dtype):
        return ir.convert(x, np.float32)
    return ir.constant(np.asarray(x.node["array"]), np.float32)  # such as 8-bit floats


class _Stored(Deferred):
    """`content` is bytes: flat, or with one row for each row of elements."""

    def __init__(
        self, content: np.ndarray, type: str, dtype: np.dtype, shape: tuple[int, ...]
    ) -> None:
        super().__init__(dtype, shape)
        self._content, self._type = content, type
        self._bits = elements.PACKED_BITS.get(type, 8 * dtype.itemsize)

    def identity(self) -> Iterator[Any]:
        yield self._type.encode()
        content = self._content.reshape(-1)
        for start in range(0, content.size, SLAB_BYTES):
            yield content[start : start + SLAB_BYTES]
            self.page_out()

    def computed(self) -> np.ndarray:
        content = np.ascontiguousarray(self._content).reshape(-1)
        return elements.unpack(content, self._type, self.size).reshape(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Whole bytes need no copy."""
        if self._bits < 8:
            return super().__array__(dtype, copy)
        return np.array(self.computed(), dtype, copy=copy)

    def part(self, box: Box) -> Deferred:
        start, stop, row = (n * self._bits for n in (box[-1].start, box[-1].stop, self.shape[-1]))
        if start % 8 or stop % 8 or row % 8:
            raise IndivisibleError
        rows = self._content.reshape(*self.shape[:-1], row // 8)
        content = rows[slices((*box[:-1], range(start // 8, stop // 8)))]
        return _Stored(content, self._type, self.dtype, tuple(map(len, box)))

    def page_out(self) -> None:
        page_out(self._content)
