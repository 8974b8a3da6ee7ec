"""Simple recurrent layers, and SVDF, which filters a short memory of features."""

from collections.abc import Sequence

import numpy as np

from lowlite import ir
from lowlite.lowering.numerics.products import add_bias, integer_product
from lowlite.lowering.numerics.quantization import rescale
from lowlite.lowering.operation import Operand, Operation, lowers
from lowlite.lowering.recurrent.recurrence import (
    Timeline,
    activation,
    expect,
    in_both_directions,
    matrix_shape,
    real_product,
    reals,
    state_of,
)


def _layer(
    op: Operation,
    timeline: Timeline,
    inputs: Sequence[Operand],
    input_weights: Sequence[Operand | None],
    recurrent_weights: Operand,
    bias: Operand,
    state: Operand,
) -> ir.Value:
    timeline.check(inputs[0])
    units, _ = matrix_shape(input_weights[0], "input weights")
    expect(recurrent_weights, "recurrent weights", units, units)
    feed = reals(expect(bias, "bias", units))
    for x, weights in zip(inputs, input_weights, strict=False):
        feed += real_product(op, x.value, expect(weights, "input weights", units, x.shape[-1]))

    def step(fed: ir.Value, hidden: ir.Value) -> list[ir.Value]:
        return [activation(op, real_product(op, hidden, recurrent_weights) + fed)]

    return timeline.run(op, step, feed, [state], units)


@lowers("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(
    op: Operation,
    x: Operand,
    weights: Operand,
    recurrent_weights: Operand,
    bias: Operand,
    state: Operand,
) -> ir.Value:
    return _layer(op, Timeline.of(op), [x], [weights], recurrent_weights, bias, state)


@lowers("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(
    op: Operation,
    x: Operand,
    forward_weights: Operand,
    forward_recurrent_weights: Operand,
    forward_bias: Operand,
    forward_state: Operand,
    backward_weights: Operand,
    backward_recurrent_weights: Operand,
    backward_bias: Operand,
    backward_state: Operand,
    auxiliary: Operand | None = None,
    forward_auxiliary_weights: Operand | None = None,
    backward_auxiliary_weights: Operand | None = None,
) -> list[ir.Value]:
    def layer(timeline: Timeline, inputs: Sequence[Operand]) -> ir.Value:
        if timeline.is_reversed:
            weights = [backward_weights, backward_auxiliary_weights]
            rest = (backward_recurrent_weights, backward_bias, backward_state)
        else:
            weights = [forward_weights, forward_auxiliary_weights]
            rest = (forward_recurrent_weights, forward_bias, forward_state)
        return _layer(op, timeline, inputs, weights, *rest)

    return in_both_directions(op, x, auxiliary, forward_auxiliary_weights is not None, layer)


@lowers("SVDF")
def svdf(
    op: Operation,
    x: Operand,
    feature_weights: Operand,
    time_weights: Operand,
    bias: Operand | None = None,
    state: Operand | None = None,
) -> ir.Value:
    """Supports an int8 state, as TFLite Micro does."""
    if state is None:
        raise ir.IllFormedError("its input 4 (state) is missing")
    Timeline().check(x)
    (filters, memory), rank = matrix_shape(time_weights, "time weights"), op["rank"]
    expect(feature_weights, "feature weights", filters, x.shape[1])
    ir.require(rank > 0 and filters % rank == 0, f"rank {rank} does not divide {filters} filters")
    ir.require(memory > 0, "its memory is empty")
    history = ir.reshape(state_of(state, x.shape[0], filters * memory), (-1, filters, memory))

    def filtered(features: ir.Value, taps: ir.Value, zero_point: int = 0) -> ir.Value:
        """Remember the features, and sum each unit's `rank` filters over their memory."""
        parts = [ir.slice_axis(history, 2, 1, memory - 1), ir.expand_dims(features, 2)]
        op.assign(state, updated := ir.concatenate(parts, 2))
        remembered = ir.convert(updated, taps.dtype)
        terms = (remembered - zero_point if zero_point else remembered) * taps
        by_unit = ir.reshape(terms, (terms.shape[0], filters // rank, rank * memory))
        return add_bias(ir.reduce(by_unit, "add", [2]), bias)

    if x.dtype != np.int8:
        features = real_product(op, x.value, feature_weights)
        return activation(op, filtered(features, reals(time_weights)))

    ir.require(feature_weights.dtype == np.int8, "an int8 input needs int8 feature weights")
    fits = state.dtype == time_weights.dtype and state.dtype in (np.int8, np.int16)
    ir.require(fits, "with an int8 input, time weights and state must be both int8 or both int16")
    # No kernel applies the RELU: the output's range is meant to.
    is_plain = op["fused_activation_function"] in ("NONE", "RELU")
    ir.require(is_plain, "with an int8 input, its activation must be NONE or RELU")
    with np.errstate(all="ignore"):
        to_state = np.float32(x.scale) * feature_weights.scale / state.scale
        to_output = np.float32(state.scale) * time_weights.scale / op.output.scale
    products = integer_product(x, feature_weights, ir.contract)
    features = ir.requantize(products, to_state, 0, state.dtype, rounding="twice")
    # TFLite Micro adds the zero point of an int8 state after it clamps, so the sum may wrap.
    zero_point = state.zero_point if state.dtype == np.int8 else 0
    if zero_point:
        features = ir.convert(ir.convert(features, np.int32) + zero_point, np.int8)
    total = filtered(features, ir.convert(time_weights.value, np.int32), zero_point)
    return rescale(total, float(to_output), op.output, rounding="twice")
