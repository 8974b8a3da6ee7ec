"""LSTM layers: one step, a sequence, and a sequence in both directions.

The inputs of all steps are multiplied by the weights of all gates at once, ahead of the loop.
"""

from collections.abc import Sequence

import numpy as np

from lowlite import ir
from lowlite.lowering.operation import Operand, Operation, lowers
from lowlite.lowering.recurrent import integer_lstm
from lowlite.lowering.recurrent.lstm_layout import Gate, Layout, Optionals, lay_out
from lowlite.lowering.recurrent.recurrence import (
    Step,
    Timeline,
    activation,
    expect,
    in_both_directions,
    matrix_shape,
    real_product,
    reals,
)

_ABSENT = (None,) * 4
_VARIANCE_FLOOR = 1e-8


def _normalize(x: ir.Value) -> ir.Value:
    def mean(values: ir.Value) -> ir.Value:
        return ir.reduce(values, "add", [-1], keep_axes=True) / x.shape[-1]

    centred = x - mean(x)
    return centred * (1 / ir.sqrt(mean(centred * centred) + _VARIANCE_FLOOR))


def _clip(x: ir.Value, limit: float) -> ir.Value:
    return ir.clamp(x, -limit, limit) if limit > 0 else x


def _float_cell(op: Operation, inputs: Sequence[Operand], layout: Layout) -> tuple[ir.Value, Step]:
    """The feed and the step of a layer with float or hybrid weights."""
    gates = {gate.name: gate for gate in layout.gates}
    feed, *others = (
        real_product(op, x.value, *(gate.input_weights[i] for gate in layout.gates))
        for i, x in enumerate(inputs)
    )
    if not layout.gates[0].norm:
        others.append(ir.concatenate([reals(gate.bias) for gate in layout.gates], 0))

    def recur(hidden: ir.Value) -> ir.Value:
        weights = [gate.recurrent_weights for gate in layout.gates]
        if all(w.rank == 2 for w in weights):
            return real_product(op, hidden, *weights)
        parts = [real_product(op, hidden, w) if w.rank == 2 else hidden * reals(w) for w in weights]
        return ir.concatenate(parts, 1)

    def step(fed: ir.Value, hidden: ir.Value, cell: ir.Value) -> list[ir.Value]:
        totals = recur(hidden) + fed

        def total(gate: Gate, cell: ir.Value) -> ir.Value:
            x = layout.share(totals, gate)
            x = x + cell * reals(gate.peephole) if gate.peephole else x
            return _normalize(x) * reals(gate.norm) + reals(gate.bias) if gate.norm else x

        keep = ir.logistic(total(gates["forget"], cell))
        admit = ir.logistic(total(gates["input"], cell)) if "input" in gates else 1 - keep
        candidate = activation(op, total(gates["cell"], cell))
        cell = _clip(keep * cell + admit * candidate, op["cell_clip"])
        hidden = ir.logistic(total(gates["output"], cell)) * activation(op, cell)
        if layout.projection:
            hidden = real_product(op, hidden, layout.projection)
            hidden = hidden + reals(layout.projection_bias) if layout.projection_bias else hidden
            hidden = _clip(hidden, op["proj_clip"])
        return [hidden, cell]

    return sum(others, feed), step


def _layer(
    op: Operation,
    timeline: Timeline,
    inputs: Sequence[Operand],
    parameters: Optionals,
    states: Optionals,
    norms: Optionals = _ABSENT,
    auxiliaries: Optionals = _ABSENT,
) -> ir.Value:
    timeline.check(inputs[0])
    layout = lay_out(inputs, parameters, norms, auxiliaries)
    variables = [state for state in states if state]
    ir.require(len(variables) == 2, "it lacks its output state or its cell state")
    if inputs[0].dtype == np.int8:
        feed, step = integer_lstm.full_cell(op, inputs[0], layout, *variables)
    else:
        feed, step = _float_cell(op, inputs, layout)
    return timeline.run(op, step, feed, variables, layout.width, layout.cells)


def _basic(op: Operation, x: Operand, operands: Optionals) -> list[ir.Value]:
    """The basic kernel: one matrix, its gates in the order input, cell, forget and output."""
    ir.require(len(operands) == 4, f"the basic kernel takes 5 inputs, not {len(operands) + 1}")
    is_plain = op["fused_activation_function"] == "TANH" and op["cell_clip"] == op["proj_clip"] == 0
    ir.require(is_plain, "the basic kernel takes only TANH, and no clipping")
    Timeline().check(x)
    (batch, depth), cells = x.shape, matrix_shape(operands[1], "weights")[0] // 4
    hidden = expect(operands[0], "output state", batch, cells)
    weights = expect(operands[1], "weights", 4 * cells, depth + cells)
    bias = expect(operands[2], "bias", 4 * cells)
    cell = expect(operands[3], "cell state", batch, cells)

    joined = ir.concatenate([x.value, hidden.value], 1)
    if x.dtype == np.uint8:
        totals = integer_lstm.basic_totals(joined, weights, bias)
    else:
        totals = ir.contract(joined, weights.value, dtype=np.dtype(np.float32)) + bias.value
    admit, candidate, keep, show = (ir.slice_axis(totals, 1, i * cells, cells) for i in range(4))
    if x.dtype == np.uint8:
        states = integer_lstm.basic_states(admit, candidate, keep, show, cell)
    else:
        memory = ir.logistic(admit) * ir.tanh(candidate) + ir.logistic(keep) * cell.value
        states = [ir.logistic(show) * ir.tanh(memory), memory]
    for variable, state in zip((hidden, cell), states, strict=True):
        if variable.tensor.is_variable:
            op.assign(variable, state)
    return [*states, joined, totals]


@lowers("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(op: Operation, x: Operand, *operands: Operand | None) -> list[ir.Value]:
    """An int8 layer needs 16-bit gates, as the converter writes them. 8-bit gates are refused."""
    if op.name == "LSTM" and op["kernel_type"] == "BASIC":
        return _basic(op, x, operands)
    ir.require(len(operands) in (19, 23), f"it takes 20 or 24 inputs, not {len(operands) + 1}")
    parameters, states, norms = operands[:17], operands[17:19], operands[19:] or _ABSENT
    return [_layer(op, Timeline.of(op), [x], parameters, states, norms)]


@lowers("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(op: Operation, x: Operand, *operands: Operand | None) -> list[ir.Value]:
    ir.require(len(operands) == 47, f"it takes 48 inputs, not {len(operands) + 1}")
    ir.require(x.dtype == np.float32, f"its input must be float32, not {x.dtype}")
    parameters, states = (operands[:17], operands[17:34]), (operands[34:36], operands[36:38])
    auxiliary, auxiliaries = operands[38], (operands[39:43], operands[43:])

    def layer(timeline: Timeline, inputs: Sequence[Operand]) -> ir.Value:
        way = timeline.is_reversed
        return _layer(op, timeline, inputs, parameters[way], states[way], _ABSENT, auxiliaries[way])

    return in_both_directions(op, x, auxiliary, any(auxiliaries[0]), layer)
