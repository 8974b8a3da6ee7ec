"""The vocabulary of rewrites: operators whose result tensors follow from their operands."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lowlite.model import Operator, Tensor
from lowlite.model.builder import Operand
from lowlite.model.editing import Draft, has_effects, rewired
from lowlite.rewrite.facts import Facts, Shape
from lowlite.rewrite.rules import DeclinedError, encoding, require

# Past this many nodes for one, a delegate's overhead for each outweighs the gain.
MAX_NODES = 64


def resized(shape: Sequence[int], axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def aligned(shape: Sequence[int], rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + tuple(shape)


def around(shape: Sequence[int], axis: int) -> tuple[int, int]:
    """How many elements the axes before this one span, and those after it."""
    return math.prod(shape[:axis]), math.prod(shape[axis + 1 :])


class Sketch(Draft):
    """A replacement for one node. A step that would change nothing emits nothing."""

    def __init__(self, node: Operator, facts: Facts) -> None:
        super().__init__()
        self.node, self.facts = node, facts
        self.upstream: list[Operator] = []  # the earlier nodes that the rewrite has looked through

    def value(self, tensor: Tensor, role: str) -> np.ndarray:
        require(self.facts.is_known(tensor), f"its {role} would have to be constant")
        return self.facts.value(tensor)

    def producer(self, tensor: Tensor | None, ops: str) -> Operator:
        """The node that computes the tensor, which must be one of these operators.

        The replacement may read that node's inputs. The node goes if nothing else needs it.
        """
        source = self.facts.producers.get(tensor) if tensor else None
        if source is None or source.op not in ops.split():
            raise DeclinedError
        require(not has_effects(source))
        self.upstream.insert(0, source)
        return source

    def like(self, model: Tensor, shape: Sequence[int], role: str) -> Tensor:
        """A new tensor with the type and quantization of another."""
        name = f"{self.node.outputs[0].name}/{role.lower()}"
        sizes = tuple(map(int, shape))
        signature = model.shape_signature if sizes == model.shape else None
        extras = {"has_rank": True}
        return Tensor(name, sizes, model.type, model.quantization, signature, extras=extras)

    def stored(self, values: ArrayLike, like: Tensor, **quantization: Any) -> Tensor:
        """A constant of another tensor's type and quantization, with these fields changed."""
        tensor = self.like(like, (), "constant")
        tensor.data = values
        if tensor.quantization and quantization:
            tensor.quantization = dataclasses.replace(tensor.quantization, **quantization)
        return tensor

    def emit(
        self,
        op: str,
        inputs: Sequence[Operand],
        shape: Sequence[int],
        like: Tensor | None = None,
        **options: Any,
    ) -> Tensor:
        """The result is like the first tensor among the inputs, unless `like` is given."""
        require(len(self.operators) < MAX_NODES, f"it would take over {MAX_NODES} nodes")
        like = like or next(x for x in inputs if isinstance(x, Tensor))
        return self.op(op, inputs, self.like(like, shape, op), **options)

    def again(
        self, inputs: Sequence[Operand], shape: Sequence[int] | None = None, **options: Any
    ) -> Tensor:
        """The node's own operator on other inputs, with some options changed."""
        node, output = self.node, self.node.outputs[0]
        shape = output.shape if shape is None else shape
        return self.emit(node.op, inputs, shape, output, **node.options | options)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        require(math.prod(shape) == math.prod(x.shape), "its shapes do not fit each other")
        if tuple(shape) == x.shape:
            return x
        if self.facts.is_known(x):
            return self.stored(np.reshape(self.facts.value(x), shape), x)
        return self.emit("RESHAPE", [x, np.array(shape, np.int32)], shape)

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        if list(order) == sorted(order):
            return x
        if self.facts.is_known(x):
            return self.stored(np.transpose(self.facts.value(x), order), x)
        y = self.emit("TRANSPOSE", [x, list(order)], [x.shape[axis] for axis in order])
        y.shape_signature = x.shape_signature and tuple(x.shape_signature[axis] for axis in order)
        return y

    def with_rank(self, x: Tensor, rank: int) -> Tensor:
        """With leading axes of size 1, as broadcasting sees it."""
        return self.reshape(x, aligned(x.shape, rank))

    def join(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        shape = resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
        return self.emit("CONCATENATION", parts, shape, axis=axis)

    def select(self, x: Tensor, chosen: dict[int, range]) -> Tensor:
        """The elements in ascending ranges along some axes."""
        ranges = [chosen.get(axis, range(size)) for axis, size in enumerate(x.shape)]
        shape, starts = tuple(map(len, ranges)), [each.start for each in ranges]
        steps = [each.step if len(each) > 1 else 1 for each in ranges]
        require(all(shape), "a part of it is empty")
        if shape == x.shape:
            return x
        if self.facts.is_known(x):
            return self.stored(self.facts.value(x)[np.ix_(*map(list, ranges))], x)
        if max(steps) == 1:
            return self.emit("SLICE", [x, starts, shape], shape)
        return self.emit(
            "STRIDED_SLICE", [x, starts, [each[-1] + 1 for each in ranges], steps], shape
        )

    def take(self, x: Tensor, axis: int, indices: ArrayLike) -> Tensor:
        chosen = np.asarray(indices, np.int32)
        if np.array_equal(chosen, np.arange(x.shape[axis])):
            return x
        return self.emit("GATHER", [x, chosen], resized(x.shape, axis, len(chosen)), axis=axis)

    def pad(self, x: Tensor, pairs: ArrayLike, fill: Tensor | None = None) -> Tensor:
        """With the stored form of zero by default. Negative amounts crop."""
        amounts = np.asarray(pairs, np.int32).reshape(-1, 2)
        added, cut = np.maximum(amounts, 0), np.maximum(-amounts, 0).tolist()
        if added.any():
            shape = (x.shape + added.sum(axis=1)).tolist()
            x = self.emit("PADV2" if fill else "PAD", [x, added, *filter(None, [fill])], shape)
        kept = [range(low, size - high) for size, (low, high) in zip(x.shape, cut, strict=True)]
        return self.select(x, dict(enumerate(kept)))

    def broadcast(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        if self.facts.is_known(x):
            return self.stored(np.broadcast_to(self.facts.value(x), shape), x)
        if math.prod(shape) == math.prod(x.shape):
            return self.reshape(x, shape)
        return self.emit("BROADCAST_TO", [x, list(shape)], shape)

    def activate(self, x: Tensor, activation: str) -> Tensor:
        """A fused activation as a node. LiteRT's kernels apply only those that are clamps."""
        if activation == "NONE":
            return x
        require(activation.startswith("RELU"), f"its activation is {activation}")
        require(x.type == "FLOAT32" or encoding(x)[1], "its data is neither float nor quantized")
        return self.emit(activation, [x], x.shape)

    def finished(self, results: Tensor | Sequence[Tensor]) -> list[Operator]:
        """The operators, writing the node's own outputs in place of these results."""
        renamed: dict[Tensor, Tensor] = {}
        made = {tensor for operator in self.operators for tensor in operator.outputs}
        listed = [results] if isinstance(results, Tensor) else results
        for result, output in zip(listed, self.node.outputs, strict=True):
            if result in made and result not in renamed and result.shape == output.shape:
                renamed[result] = output
            else:
                require(math.prod(result.shape) == math.prod(output.shape), "its shapes do not fit")
                self.op("RESHAPE", [result, np.array(output.shape, np.int32)], output)
        return [rewired(operator, renamed) for operator in self.operators]
