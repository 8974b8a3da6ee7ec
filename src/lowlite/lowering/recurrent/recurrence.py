"""What recurrent layers share: products with several gates' weights at once, and the time loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lowlite import ir
from lowlite.ir.primitives import may_equal
from lowlite.lowering.indices import read_at, write_at
from lowlite.lowering.numerics.products import channel_scales, hybrid_product, hybrid_weights
from lowlite.lowering.numerics.quantization import activate
from lowlite.lowering.operation import Operand, Operation
from lowlite.model import Quantization

# Takes one time step of the feed, then the states. Gives the new states, the output first.
Step = Callable[..., Sequence[ir.Value]]


@dataclass(frozen=True)
class Timeline:
    """How a layer walks its input: [batch, depth] is one step, and a sequence has a time axis."""

    axis: int | None = None
    is_reversed: bool = False

    @classmethod
    def of(cls, op: Operation, is_reversed: bool = False) -> "Timeline":
        if "SEQUENCE" not in op.name:
            return cls()
        return cls(0 if op["time_major"] else 1, is_reversed)

    def check(self, x: Operand) -> None:
        rank = 2 if self.axis is None else 3
        ir.require(x.rank == rank, f"the input must have {rank} axes, not {x.value.type}")

    def run(
        self, op: Operation, step: Step, feed: ir.Value, variables: Sequence[Operand], *widths: int
    ) -> ir.Value:
        """The output of every step. The variables hold [batch, width] from one run to the next."""
        batch = feed.shape[1 if self.axis == 0 else 0]
        states = [state_of(x, batch, width) for x, width in zip(variables, widths, strict=True)]
        if self.axis is None:
            outputs, *_ = states = list(step(feed, *states))
        else:
            outputs, *states = self._loop(self.axis, step, feed, states)
        for variable, state in zip(variables, states, strict=True):
            op.assign(variable, state)
        return outputs

    def _loop(
        self, axis: int, step: Step, feed: ir.Value, states: Sequence[ir.Value]
    ) -> Sequence[ir.Value]:
        length, output = feed.shape[axis], states[0]
        outputs = ir.full((*feed.shape[:2], output.shape[1]), 0, output.dtype)
        if length == 0:
            return outputs, *states

        def advance(done: ir.Value, outputs: ir.Value, *states: ir.Value) -> list[ir.Value]:
            time = ir.constant(length - 1, np.int32) - done if self.is_reversed else done
            updated = step(read_at(feed, time, axis), *states)
            return [done + 1, write_at(outputs, time, updated[0], axis), *updated]

        start = ir.constant(0, np.int32)
        return ir.while_loop(lambda done, *_: done < length, advance, start, outputs, *states)[1:]


def state_of(variable: Operand, batch: ir.Dimension, width: int) -> ir.Value:
    message = f"state {variable.tensor.name!r} is {list(variable.shape)}, not [{batch}, {width}]"
    ir.require(may_equal(batch * width, variable.value.size), message)
    return ir.reshape(variable.value, (variable.value.size // width, width))


def expect(x: Operand | None, role: str, *shape: ir.Dimension) -> Operand:
    """The operand in a role that must be filled, and with this shape."""
    ir.require(x is not None, f"it lacks its {role}")
    assert x is not None
    fits = x.shape == shape
    ir.require(fits, f"{role} {x.tensor.name!r} must be {list(shape)}, not {list(x.shape)}")
    return x


def matrix_shape(x: Operand | None, role: str) -> tuple[int, ...]:
    ir.require(x and x.rank == 2 and x.shape[0] > 0, f"its {role} must be a matrix with rows")
    assert x is not None
    return x.shape


def reals(x: Operand) -> ir.Value:
    """A float layer's parameters, which a hybrid one may hold as symmetric 8-bit integers."""
    if x.dtype == np.float32:
        return x.value
    return ir.convert(hybrid_weights(x), np.float32) * x.scale


def along_rows(x: ir.Value, product: Callable[[ir.Value], ir.Value]) -> ir.Value:
    """A product of matrices, applied to each vector along the last axis."""
    result = product(ir.reshape(x, (ir.product(x.shape[:-1]), x.shape[-1])))
    return ir.reshape(result, (*x.shape[:-1], result.shape[-1]))


def real_product(op: Operation, x: ir.Value, *weights: Operand) -> ir.Value:
    """`x` times float or hybrid matrices of one shape, as one product with results side by side."""
    ir.require(x.dtype == np.float32, f"its input and state must be float32, not {x.dtype}")
    if all(part.dtype == np.float32 for part in weights):
        matrix = ir.concatenate([part.value for part in weights], 0)
        return along_rows(x, lambda rows: ir.contract(rows, matrix, dtype=x.dtype))
    stored, units = ir.concatenate([*map(hybrid_weights, weights)], 0), weights[0].shape[0]
    scales = np.concatenate([np.broadcast_to(channel_scales(w, units), units) for w in weights])
    quantization = Quantization(scales, np.zeros(len(scales), np.int64))
    joined = Operand(replace(weights[0].tensor, type="INT8", quantization=quantization), stored)
    return along_rows(
        x, lambda rows: hybrid_product(rows, joined, op["asymmetric_quantize_inputs"])
    )


def activation(op: Operation, x: ir.Value) -> ir.Value:
    if op["fused_activation_function"] == "SIGN_BIT":
        return ir.convert(ir.bitcast(x, np.int32) < 0, np.float32)
    return activate(x, op["fused_activation_function"])


def in_both_directions(
    op: Operation,
    x: Operand,
    auxiliary: Operand | None,
    has_auxiliary_weights: bool,
    layer: Callable[[Timeline, Sequence[Operand]], ir.Value],
) -> list[ir.Value]:
    """The outputs of a bidirectional layer, from `layer` on each direction's inputs.

    An auxiliary input with weights of its own feeds both directions. Without, it is the backward
    output of the layer below, and takes the place of `x` in that direction.
    """
    ir.require(auxiliary or not has_auxiliary_weights, "it has auxiliary weights but no such input")
    fits = auxiliary is None or (auxiliary.rank, auxiliary.shape[:2]) == (x.rank, x.shape[:2])
    ir.require(fits, "its auxiliary input differs from its input in batch or length")
    forward, backward = [x], [auxiliary or x]
    if auxiliary and has_auxiliary_weights:
        forward = backward = [x, auxiliary]
    outputs = [layer(Timeline.of(op), forward), layer(Timeline.of(op, is_reversed=True), backward)]
    return [ir.concatenate(outputs, 2)] if op["merge_outputs"] else outputs
