"""Attention with an online softmax (Milakov and Gimelshein, 2018; Dao and others, 2022).

Each lane holds one query. So a maximum or a sum over keys never crosses lanes, and keys and values
are read where they lie, a number at a time. The keys come in chunks. With m the largest logit so
far, a chunk of logits x that raises it to m' makes

    total  = total  * exp(m - m') + sum of exp(x - m')
    output = output * exp(m - m') + sum of exp(x - m') * value

and the result is output / total.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lowlite.codegen import elementwise
from lowlite.codegen.expressions import Expressions
from lowlite.codegen.frame import Frame
from lowlite.codegen.llvm.emitter import Emitter, Pointer
from lowlite.codegen.llvm.vector import Vector
from lowlite.codegen.maths.float32 import softmax_exp
from lowlite.compiler.schedule.nests import AttentionNest
from lowlite.ir import Dimension, Node, Value, ceiling_divide, smaller

FLOAT32 = np.dtype(np.float32)
# Finite, so that a chunk whose logits are all -inf adds nothing, rather than exp(-inf + inf).
NO_LOGIT = np.finfo(FLOAT32).min

Row = Sequence[Vector]  # a number for each query of the tile


def emit_attention(frame: Frame, node: Node) -> None:
    (nest,) = frame.spec.nests
    assert isinstance(nest, AttentionNest)
    frame.load_scalars()
    with frame.loops(nest.loops) as (head, tile):
        first = smaller(tile * nest.queries, node.result.shape[2] - nest.queries)
        _Attention(frame, node, nest, head, first).emit()


class _Rows:
    """A matrix on the stack, with a column for each query of the tile."""

    def __init__(self, builder: Emitter, nest: AttentionNest, count: int) -> None:
        self.builder, self.nest = builder, nest
        self.start = builder.scratch(count * nest.queries * FLOAT32.itemsize)

    def _places(self, row: Dimension) -> Iterator[Pointer]:
        for query in range(0, self.nest.queries, self.nest.lanes):
            distance = (row * self.nest.queries + query) * FLOAT32.itemsize
            yield self.builder.offset(self.start, distance)

    def __getitem__(self, row: Dimension) -> Row:
        return [self.builder.load(at, FLOAT32, self.nest.lanes) for at in self._places(row)]

    def __setitem__(self, row: Dimension, vectors: Row) -> None:
        for at, vector in zip(self._places(row), vectors, strict=True):
            self.builder.store(at, vector)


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
        self.queries, self.outputs = _Rows(b, nest, self.depth), _Rows(b, nest, self.channels)
        # The last keys move back to fill a tile, perhaps to before the chunk's start.
        self.weights = _Rows(b, nest, nest.rows + nest.chunk)
        # In memory, since the products need every register.
        self.largest, self.earlier, self.decay, self.total = (_Rows(b, nest, 1) for _ in range(4))

    def emit(self) -> None:
        frame, b, chunk = self.frame, self.frame.builder, self.nest.chunk
        with b.loop(self.depth) as i:
            self.queries[i] = [self._read(self.node.operands[0], i, q) for q in self._lanes()]
        with b.loop(self.channels) as i:
            self.outputs[i] = self.zeros
        self.largest[0] = self.earlier[0] = [x + NO_LOGIT for x in self.zeros]
        self.total[0] = self.zeros

        keys = frame.count("keys", self.capacity)
        with b.loop(ceiling_divide(keys, chunk)) as number:
            start, count = number * chunk, smaller(keys - number * chunk, chunk)
            self._score(start, count)
            self._exponentiate(count)
            self._mix(start, count)

        inverses = [1 / total for total in self.total[0]]
        with b.loop(self.channels) as i:
            for query, output, inverse in zip(
                self._lanes(), self.outputs[i], inverses, strict=True
            ):
                frame.store(frame.kernel.stores[0].buffer, (self.head, i, query), output * inverse)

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
        b, beta, largest = self.frame.builder, self.node["beta"], self.largest[0]

        def powers(row: Row) -> Row:
            below = (x - m for x, m in zip(row, largest, strict=True))
            return [softmax_exp(x if beta == 1 else x * beta) for x in below]

        self.decay[0] = decay = powers(self.earlier[0])
        self.earlier[0] = largest
        totals = [b.variable(total) for total in _times(self.total[0], decay)]
        with b.loop(count) as j:
            self.weights[self.nest.rows + j] = weights = powers(self.weights[self.nest.rows + j])
            for total, weight in zip(totals, weights, strict=True):
                total.value += weight
        self.total[0] = [total.value for total in totals]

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

        whole, rest = divmod(self.channels, rows)
        if whole:
            with self.frame.builder.loop(whole) as tile:
                mix(tile * rows, rows)
        if rest:
            mix(whole * rows, rest)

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
