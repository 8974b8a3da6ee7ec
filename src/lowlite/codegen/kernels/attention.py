"""Attention with an online softmax (Milakov and Gimelshein, 2018; Dao and others, 2022).

Each lane holds one query. So a maximum or a sum over keys never crosses lanes, and keys and values
are read where they lie, a number at a time. The keys come in chunks. With m the largest logit so
far, a chunk of logits x that raises it to m' makes

    total  = total  * exp(m - m') + sum of exp(x - m')
    output = output * exp(m - m') + sum of exp(x - m') * value

and the result is output / total. That output can be as large as all the values together. If it
overflows, a second attempt scales that query's weights down. The other queries of the tile repeat
the same arithmetic, so a result never depends on its neighbours or on stale padding.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from lowlite.codegen import elementwise
from lowlite.codegen.expressions import Expressions
from lowlite.codegen.frame import Frame
from lowlite.codegen.llvm.emitter import INDEX, Emitter, Pointer
from lowlite.codegen.llvm.transposing import transposed
from lowlite.codegen.llvm.vector import Vector, any_not_finite
from lowlite.codegen.maths.float32 import softmax_exp
from lowlite.compiler.schedule.nests import AttentionNest
from lowlite.compiler.schedule.vectorizing import BLOCK_ROWS
from lowlite.ir import Dimension, Node, Value, ceiling_divide, smaller
from lowlite.ir.indexing import Position

FLOAT32 = np.dtype(np.float32)
# Finite, so that a chunk whose logits are all -inf adds nothing, rather than exp(-inf + inf).
NO_LOGIT = np.finfo(FLOAT32).min

Row = Sequence[Vector]  # a number for each query of the tile


def emit_attention(frame: Frame, node: Node) -> None:
    (nest,) = frame.spec.nests
    assert isinstance(nest, AttentionNest)
    frame.load_scalars()
    with frame.loops(nest.loops) as (head, tile):
        first = smaller(tile * nest.queries, node.result.shape[1] - nest.queries)
        _Attention(frame, node, nest, head, first).emit()


class _StackMatrix:
    """A matrix on the stack, with a column for each query of the tile."""

    def __init__(self, builder: Emitter, nest: AttentionNest, count: int) -> None:
        self.builder, self.nest = builder, nest
        self.start = builder.scratch(count * nest.queries * FLOAT32.itemsize)

    def place(self, row: Dimension, register: Dimension) -> Pointer:
        index = row * self.nest.queries + register * self.nest.lanes
        return self.builder.offset(self.start, index * FLOAT32.itemsize)

    def load(self, row: Dimension, register: Dimension, count: int = 1) -> Vector:
        return self.builder.load(self.place(row, register), FLOAT32, count * self.nest.lanes)

    def __getitem__(self, row: Dimension) -> Row:
        return [self.load(row, register) for register in range(self.nest.vectors)]

    def __setitem__(self, row: Dimension, vectors: Row) -> None:
        for register, vector in enumerate(vectors):
            self.builder.store(self.place(row, register), vector)


@dataclass
class _Attention:
    """One tile of one head's queries, from the `first` on."""

    frame: Frame
    node: Node
    nest: AttentionNest
    head: Dimension
    first: Dimension

    def __post_init__(self) -> None:
        b, nest, (_, keys, values, *_) = self.frame.builder, self.nest, self.node.operands
        (_, self.capacity, self.depth), self.channels = keys.shape, values.shape[2]
        self.zeros = [b.constant(0, FLOAT32, nest.lanes)] * nest.vectors
        matrix = partial(_StackMatrix, b, nest)
        self.queries, self.outputs = matrix(self.depth), matrix(self.channels)
        # The last keys move back to fill a tile, perhaps to before the chunk's start.
        self.weights = matrix(nest.rows + nest.chunk)
        # In memory, since the products need every register.
        self.largest, self.earlier, self.decay, self.total = (matrix(1) for _ in range(4))
        self.scale = matrix(1)  # of the weights
        self.checksum = matrix(1)  # the sum of a query's results

    def emit(self) -> None:
        b = self.frame.builder
        with self._blocks(self.depth) as (rows, register, runs):
            block = [self._read(self.node.operands[0], *at[1:]).spread(len(rows)) for at in runs]
            for i, vector in zip(rows, transposed(block), strict=True):
                b.store(self.queries.place(i, register), vector)
        self.scale[0] = [x + 1 for x in self.zeros]
        # A power of two scales exactly. This one brings the sum of all the weights below 1.
        safe_scale = b.constant(0.5 ** self.capacity.bit_length(), FLOAT32)

        attempts = b.variable(b.constant(0, INDEX))
        with b.loop_while(lambda: attempts.value < 2):
            self._sum_over_keys(is_scaled=attempts.value > 0)
            self._store()
            checksums = self.checksum[0]
            self.scale[0] = [(~(abs(x) < np.inf)).select(safe_scale, 1) for x in checksums]
            attempts.value = any_not_finite([*checksums]).select(attempts.value + 1, 2)

    def _sum_over_keys(self, is_scaled: Vector) -> None:
        b, chunk = self.frame.builder, self.nest.chunk
        keys = self.frame.count("keys", self.capacity)
        with b.loop(self.channels) as i:
            self.outputs[i] = self.zeros
        self.total[0] = self.zeros
        self.largest[0] = self.earlier[0] = [x + NO_LOGIT for x in self.zeros]
        with b.loop(ceiling_divide(keys, chunk)) as number:
            start, count = number * chunk, smaller(keys - number * chunk, chunk)
            self._score(start, count)
            self._exponentiate(count)
            with b.when(is_scaled, is_rare=True), b.loop(count) as j:
                row = self.nest.rows + j
                self.weights[row] = _times(self.weights[row], self.scale[0])
            self._mix(start, count)

    def _store(self) -> None:
        """Writes outputs / (total * scale), and sums them in the checksum."""
        frame, inverse = self.frame, self.total  # it takes the total's place
        inverse[0] = [1 / x for x in _times(self.total[0], self.scale[0])]
        self.checksum[0] = self.zeros
        with self._blocks(self.channels) as (rows, register, runs):
            results = [self.outputs.load(i, register) * inverse.load(0, register) for i in rows]
            for position, run in zip(runs, transposed(results), strict=True):
                frame.store(frame.kernel.stores[0].buffer, position, run)
            checksum = self.checksum.load(0, register) + sum(results[1:], results[0])
            frame.builder.store(self.checksum.place(0, register), checksum)

    @contextmanager
    def _blocks(self, size: int) -> Iterator[tuple[list[Dimension], Dimension, list[Position]]]:
        """Loops to transpose in. Gives a few rows, a register, and each query's run of those."""
        frame, lanes, height = self.frame, self.nest.lanes, min(size, BLOCK_ROWS)
        trips = [self.nest.vectors, ceiling_divide(size, height)]
        with frame.builder.loops(trips) as (register, i):
            top, first = smaller(i * height, size - height), self.first + register * lanes
            run = top + frame.lanes(height)
            runs: list[Position] = [(self.head, first + q, run) for q in range(lanes)]
            yield [top + r for r in range(height)], register, runs

    def _lanes(self) -> list[Dimension]:
        """The queries in each register."""
        lanes = self.nest.lanes
        return [self.first + v * lanes + self.frame.lanes(lanes) for v in range(self.nest.vectors)]

    def _read(self, x: Value, row: Dimension, column: Dimension) -> Vector:
        return Expressions(self.frame).operand(x, (self.head, row, column))

    def _score(self, start: Dimension, count: Dimension) -> None:
        """weights = f(keys times queries), and the largest so far."""
        keys, rows = self.node.operands[1], self.nest.rows
        with self.frame.builder.loop(ceiling_divide(count, rows)) as tile:
            top = smaller(start + tile * rows, self.capacity - rows)
            scores = self._product(
                [self.zeros] * rows,
                self.depth,
                lambda r, i: self._read(keys, top + r, i),
                self.queries.__getitem__,
            )
            largest = self.largest[0]
            for r, row in enumerate(scores):
                logits = [
                    self._logit(x, top + r, q) for x, q in zip(row, self._lanes(), strict=True)
                ]
                self.weights[rows + top + r - start] = logits
                largest = [x.maximum(m) for x, m in zip(logits, largest, strict=True)]
            self.largest[0] = largest

    def _logit(self, score: Vector, key: Dimension, query: Dimension) -> Vector:
        terms = [self._read(x, key, query) for x in self.node.operands[3:]]
        known = {"term": terms, "step": [score]}
        for step in self.node["steps"]:
            x, *others = (known[kind][number] for kind, number in step.operands)
            if step.primitive == "select":
                known["step"].append(x.select(*others))
            else:
                known["step"].append(elementwise.apply(step.primitive, x, *others))
        return known["step"][-1]

    def _exponentiate(self, count: Dimension) -> None:
        """weights = exp(weights - largest). What earlier chunks summed decays to match."""
        b, nest, beta = self.frame.builder, self.nest, self.node["beta"]
        # Beside the constants of exp, 16 registers would spill the totals of several vectors.
        width = nest.vectors if self.frame.isa.machine.registers > 16 else 1
        with b.loop(nest.vectors // width) as register:
            largest = self.largest.load(0, register, width)

            def power(x: Vector) -> Vector:
                return softmax_exp(x - largest if beta == 1 else (x - largest) * beta)

            decay = power(self.earlier.load(0, register, width))
            b.store(self.decay.place(0, register), decay)
            b.store(self.earlier.place(0, register), largest)
            total = b.variable(self.total.load(0, register, width) * decay)
            with b.loop(count) as j:
                weight = power(self.weights.load(nest.rows + j, register, width))
                b.store(self.weights.place(nest.rows + j, register), weight)
                total.value += weight
            b.store(self.total.place(0, register), total.value)

    def _mix(self, start: Dimension, count: Dimension) -> None:
        """outputs = outputs * decay + values times weights."""
        values, rows = self.node.operands[2], self.nest.rows

        def mix(top: Dimension, height: int) -> None:
            sums = self._product(
                [_times(self.outputs[top + r], self.decay[0]) for r in range(height)],
                count,
                lambda r, j: self._read(values, start + j, top + r),
                lambda j: self.weights[rows + j],
            )
            for r, row in enumerate(sums):
                self.outputs[top + r] = row

        # Heights differ by one at most, since a low tile would wait for its own sums.
        tiles = ceiling_divide(self.channels, rows)
        low, taller = divmod(self.channels, tiles)
        with self.frame.builder.loop(tiles - taller) as tile:
            mix(tile * low, low)
        if taller:
            with self.frame.builder.loop(taller) as tile:
                mix((tiles - taller) * low + tile * (low + 1), low + 1)

    def _product(
        self,
        starts: Sequence[Row],
        steps: Dimension,
        left: Callable[[int, Dimension], Vector],
        right: Callable[[Dimension], Row],
    ) -> list[Row]:
        """A register tile: starts[r] + the sum over i of left(r, i) * right(i)."""
        b = self.frame.builder
        sums = [[b.variable(x) for x in row] for row in starts]
        with b.loop(steps) as i:
            vectors = right(i)
            for r, row in enumerate(sums):
                factor = left(r, i)
                for total, vector in zip(row, vectors, strict=True):
                    total.value = vector.multiply_add(factor, total.value)
        return [[total.value for total in row] for row in sums]


def _times(row: Row, factors: Row) -> Row:
    return [x * factor for x, factor in zip(row, factors, strict=True)]
