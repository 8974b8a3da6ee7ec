"""A kernel's view of memory: which buffers it takes, and vectors of their elements."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from lowlite.codegen.isa import InstructionSet
from lowlite.codegen.llvm.emitter import Pointer, Share
from lowlite.codegen.llvm.narrow import emitter_for
from lowlite.codegen.llvm.transposing import transposed
from lowlite.codegen.llvm.vector import Vector, join
from lowlite.compiler.schedule.lanes import SPARSEST_LOAD, in_each_lane, runs_of
from lowlite.compiler.schedule.memref import MemRef
from lowlite.compiler.schedule.nests import Loop
from lowlite.compiler.schedule.specs import KernelSpec
from lowlite.ir import Dimension, Expression, Value, bounds, parameter
from lowlite.ir.dimensions import Symbol, as_symbol, substitute, symbols_in, terms_of
from lowlite.ir.indexing import Position

INT32 = np.dtype(np.int32)


class Frame:
    """Reads and writes buffers at positions whose coordinates may differ from lane to lane."""

    def __init__(self, spec: KernelSpec, isa: InstructionSet) -> None:
        self.spec, self.isa = spec, isa
        self.kernel, self._arguments = spec.dataflow.thawed()
        self.buffers = dict(self.kernel.inputs)  # and then of its local arrays
        self.builder = b = emitter_for(isa.machine)
        self._share = (
            Share(b.integer_parameter(), b.integer_parameter()) if spec.is_shared else None
        )
        self._counts = {name: b.symbol(b.integer_parameter(), 1, n) for name, n in spec.counts}
        self._written = {store.buffer.allocation for store in self.kernel.stores}
        self._pointers = {
            x: b.parameter(is_read_only=x not in self._written) for x in self._arguments
        }
        self._lane_orders: dict[Symbol, np.ndarray] = {}

    @contextmanager
    def loops(self, loops: Sequence[Loop]) -> Iterator[tuple[Any, ...]]:
        """Gives their counters. A shared loop runs this thread's piece of its trips."""
        with ExitStack() as stack:
            yield tuple(stack.enter_context(self._loop(x)) for x in loops)

    @contextmanager
    def _loop(self, loop: Loop) -> Iterator[Dimension]:
        b, count = self.builder, self.count(loop.count, loop.trips)
        with b.loop(count, self._share if loop.is_shared else None) as i:
            if loop.end:
                i = b.symbol(b.index(self._counts[loop.end] - count + i), 0, loop.trips - 1)
            yield i

    def count(self, name: str, most: int) -> Dimension:
        """The argument of this name, or else `most`."""
        return self._counts.get(name, most)

    def local_array(self, dtype: np.dtype, shape: tuple[int, ...]) -> Value:
        """An array on the stack, which is read as any other of the `buffers` is."""
        x, buffer = parameter(dtype, shape), MemRef.new(dtype, shape)
        self.buffers[x] = buffer
        # A tile may read a little past the end, to fill its last step.
        size = buffer.allocation.bytes + self.isa.machine.vector_bytes
        self._pointers[buffer.allocation] = self.builder.scratch(size)
        return x

    def keep_on_stack(self, argument: int, size: int, first: Dimension) -> None:
        """From here on, `size` bytes of the stack stand for the argument's from `first` on."""
        stack = self.builder.scratch(size + self.isa.machine.vector_bytes)
        self._pointers[self._arguments[argument]] = self.builder.offset(stack, -first)

    def load_scalars(self) -> None:
        """Here, before any loop. Later loads of them find these."""
        for buffer in self.kernel.inputs.values():
            if not any(buffer.strides) and buffer.allocation not in self._written:
                self.load(buffer, (0,) * len(buffer.shape))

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

    def each_lane(self, position: Position) -> list[Position] | None:
        """The position of each of its lanes, unless they differ by what only a run knows."""
        lane, *others = {s for s in symbols_in(position) if self.builder.symbols[s].lanes > 1}
        if others or lane not in self._lane_orders:
            return None
        return [substitute(position, {lane: i}) for i in self._lane_orders[lane].tolist()]

    def pointer(self, buffer: MemRef, index: Dimension) -> Pointer:
        distance = (buffer.start + index) * buffer.dtype.itemsize
        return self.builder.offset(self._pointers[buffer.allocation], distance)

    def load(self, buffer: MemRef, position: Position) -> Vector:
        b, dtype = self.builder, buffer.dtype
        if buffer.allocation.array is not None:
            return b.constant(buffer.allocation.array, dtype)
        start, offsets = self._split(buffer.index(position))
        if isinstance(offsets, Vector):
            first = self.pointer(buffer, start)
            distances = (offset * dtype.itemsize for offset in _each_lane(offsets))
            return join([b.load(b.offset(first, distance), dtype) for distance in distances])
        span = int(offsets.max()) + 1
        if _has_shuffled_copy(buffer, start, offsets):
            return b.load(self.pointer(buffer, start + buffer.shape[-1]), dtype, span)
        if span <= SPARSEST_LOAD * len(offsets):
            return b.load(self.pointer(buffer, start), dtype, span).shuffle(offsets)
        firsts, length, places = runs_of(offsets)
        runs = [b.load(self.pointer(buffer, start + i), dtype, length) for i in firsts]
        if np.array_equal(places, np.arange(len(runs) * length).reshape(-1, length).T.ravel()):
            return join(transposed(runs))
        return join(runs).shuffle(places)

    def store(self, buffer: MemRef, position: Position, value: Vector) -> None:
        b, (start, offsets) = self.builder, self._split(buffer.index(position))
        if isinstance(offsets, Vector):
            first = self.pointer(buffer, start)
            for i, index in enumerate(_each_lane(offsets)):
                b.store(b.offset(first, index * buffer.dtype.itemsize), value.lane(i))
            return
        value = value.spread(len(offsets))
        for offset, lanes in _lanes_of_runs(tuple(offsets.tolist())):
            b.store(self.pointer(buffer, start + offset), value.shuffle(lanes))

    def _split(self, index: Dimension) -> tuple[Dimension, np.ndarray | Vector]:
        """What the lanes share, and each lane's distance from it: an array where that is fixed."""
        terms = {a: factor for a, factor in terms_of(index).items() if self._varies(a)}
        if not terms:
            return index, np.zeros(1, np.int64)
        varying = Expression(terms)
        lane, *others = set(symbols_in(varying))
        if others or lane not in self._lane_orders:
            low, high = bounds(varying)
            if low < 0 or high >= 2**31:
                return index - varying, self.builder.index(varying)
            return index - varying, self.builder.index(varying, INT32).bitcast(np.uint32)
        order = self._lane_orders[lane]
        if as_symbol(varying):
            return index - varying, order
        offsets = in_each_lane(varying, order)
        return index - varying + int(offsets.min()), offsets - offsets.min()

    def _varies(self, atoms: tuple) -> bool:
        return any(
            self.builder.symbols[atom].lanes > 1
            if isinstance(atom, Symbol)
            else self.width(atom.arguments) > 1
            for atom in atoms
        )


def _each_lane(offsets: Vector) -> list[Vector]:
    """As addresses take them. Two leave a vector register together, which halves the slow moves."""
    if offsets.dtype != np.uint32 or offsets.lanes % 2:
        return [offsets.lane(i).convert(np.int64) for i in range(offsets.lanes)]
    pairs = map(offsets.bitcast(np.uint64).lane, range(offsets.lanes // 2))
    return [x.bitcast(np.int64) for pair in pairs for x in (pair & 0xFFFFFFFF, pair >> 32)]


@lru_cache(maxsize=256)
def _lanes_of_runs(offsets: tuple[int, ...]) -> list[tuple[int, list[int]]]:
    """Where each contiguous run starts, and the lanes that make it up."""
    firsts, length, places = runs_of(np.array(offsets))
    return list(zip(firsts, np.argsort(places).reshape(-1, length).tolist(), strict=True))


def _has_shuffled_copy(buffer: MemRef, start: Dimension, offsets: np.ndarray) -> bool:
    """Whether these elements lie side by side in the copy that follows the array."""
    if not buffer.lane_order or tuple(offsets.tolist()) != buffer.lane_order:
        return False
    return not any(factor % len(offsets) for factor in terms_of(start).values())
