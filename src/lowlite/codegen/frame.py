"""A kernel's view of memory: which buffers it takes, and vectors of their elements."""

import math
from dataclasses import replace

import numpy as np

from lowlite.codegen.isa import InstructionSet
from lowlite.codegen.llvm.emitter import Emitter, Pointer, Share
from lowlite.codegen.llvm.vector import Vector, join
from lowlite.compiler.schedule.steps import Kernel, MemRef
from lowlite.ir import Dimension, Expression
from lowlite.ir.dimensions import Symbol, as_symbol, substitute, symbols_in, terms_of
from lowlite.ir.indexing import Position

SPARSEST_LOAD = 4  # elements loaded for each one used, beyond which lanes load one by one


class Frame:
    """Reads and writes buffers at positions whose coordinates may differ from lane to lane."""

    def __init__(self, kernel: Kernel, isa: InstructionSet, is_shared: bool = False) -> None:
        self.kernel, self.isa = kernel, isa
        self.builder = Emitter(isa.machine.vector_bytes)
        integer = self.builder.integer_parameter
        self.share = Share(integer(), integer()) if is_shared else None
        self.pointers: dict[MemRef, Pointer] = {}  # the remaining parameters, in order
        self.is_irregular = False  # whether some access took more than one contiguous move
        self._written = {store.buffer.allocation: store.buffer for store in kernel.stores}
        self._constants: dict[tuple, MemRef] = {}
        self._lane_orders: dict[Symbol, np.ndarray] = {}

    def lanes(self, order: int | np.ndarray) -> Dimension:
        """An index that is 0, 1, 2... across this many lanes, or has the given value in each."""
        order = np.arange(order) if isinstance(order, int) else order

        def define() -> Dimension:
            lane = self.builder.symbol(self.builder.constant(order, np.int32), 0, int(order.max()))
            if unknown := as_symbol(lane):
                self._lane_orders[unknown] = order
            return lane

        return self.builder.remembered(("lanes", order.tobytes()), define, depth=0)

    def width(self, position: Position) -> int:
        """How many lanes a position spans."""
        return max((self.builder.symbols[s].lanes for s in symbols_in(position)), default=1)

    def constant(self, array: np.ndarray) -> MemRef:
        key = (array.dtype, array.shape, array.tobytes())
        return self._constants.setdefault(key, MemRef.holding(array))

    def pointer(self, buffer: MemRef, index: Dimension) -> Pointer:
        """Buffers that share a written allocation share a parameter, since each is exclusive."""
        base = self._written.get(buffer.allocation, buffer)
        if base not in self.pointers:
            self.pointers[base] = self.builder.parameter(buffer.allocation not in self._written)
        distance = (buffer.start + index) * buffer.dtype.itemsize - base.start * base.dtype.itemsize
        return self.builder.offset(self.pointers[base], distance)

    def load(self, buffer: MemRef, position: Position) -> Vector:
        b, dtype, array = self.builder, buffer.dtype, buffer.allocation.array
        if array is not None and array.size == 1 and array.dtype == dtype:
            return b.constant(array, dtype)
        start, offsets = self._split(buffer.index(position))
        if isinstance(offsets, Vector):
            first, lanes = self.pointer(buffer, start), range(offsets.lanes)
            distances = (offsets.lane(i).convert(np.int64) * dtype.itemsize for i in lanes)
            return join([b.load(b.offset(first, distance), dtype) for distance in distances])
        span = int(offsets.max()) + 1
        if reordered := self._reordered(buffer, start, offsets):
            return b.load(self.pointer(reordered, start), dtype, span)
        if span <= SPARSEST_LOAD * len(offsets):
            return b.load(self.pointer(buffer, start), dtype, span).shuffle(offsets)
        firsts, length, places = _runs(offsets)
        return join(
            [b.load(self.pointer(buffer, start + i), dtype, length) for i in firsts]
        ).shuffle(places)

    def store(self, buffer: MemRef, position: Position, value: Vector) -> None:
        b, (start, offsets) = self.builder, self._split(buffer.index(position))
        if isinstance(offsets, Vector):
            first = self.pointer(buffer, start)
            for i in range(offsets.lanes):
                b.store(b.offset(first, offsets.lane(i) * buffer.dtype.itemsize), value.lane(i))
            return
        firsts, length, places = _runs(offsets)
        lanes, value = np.argsort(places).reshape(-1, length), value.spread(len(offsets))
        for offset, run in zip(firsts, lanes, strict=True):
            b.store(self.pointer(buffer, start + offset), value.shuffle(run))

    def _split(self, index: Dimension) -> tuple[Dimension, np.ndarray | Vector]:
        """What the lanes share, and each lane's distance from it: an array where that is fixed."""
        terms = {a: factor for a, factor in terms_of(index).items() if self._varies(a)}
        if not terms:
            return index, np.zeros(1, np.int64)
        varying = Expression(terms)
        lane, *others = set(symbols_in(varying))
        if others or lane not in self._lane_orders:
            self.is_irregular = True
            return index - varying, self.builder.index(varying)
        order = self._lane_orders[lane]
        if as_symbol(varying):
            return index - varying, order
        self.is_irregular = True
        offsets = np.array([substitute(varying, {lane: i}) for i in order.tolist()])
        return index - varying + int(offsets.min()), offsets - offsets.min()

    def _varies(self, atoms: tuple) -> bool:
        return any(
            self.builder.symbols[atom].lanes > 1
            if isinstance(atom, Symbol)
            else self.width(atom.arguments) > 1
            for atom in atoms
        )

    def _reordered(self, buffer: MemRef, start: Dimension, offsets: np.ndarray) -> MemRef | None:
        """A copy of a constant whose blocks are already in the lanes' order."""
        array, lanes = buffer.allocation.array, len(offsets)
        is_plain = array is not None and (array.dtype, array.shape) == (buffer.dtype, buffer.shape)
        if array is None or not is_plain or (np.diff(offsets) == 1).all():
            return None
        if not _is_permutation(offsets) or any(n % lanes for n in terms_of(start).values()):
            return None
        blocks = array.reshape(-1)[: array.size // lanes * lanes].reshape(-1, lanes)
        return replace(buffer, allocation=self.constant(blocks[:, offsets]).allocation)


def _runs(offsets: np.ndarray) -> tuple[list[int], int, np.ndarray]:
    """The offsets as equal contiguous runs: their starts, their length, and each lane's place."""
    distinct, places = np.unique(offsets, return_inverse=True)
    breaks = np.flatnonzero(np.diff(distinct) != 1) + 1
    length = math.gcd(len(distinct), *breaks.tolist())
    return distinct[::length].tolist(), length, places


def _is_permutation(offsets: np.ndarray) -> bool:
    return sorted(offsets.tolist()) == list(range(len(offsets)))
