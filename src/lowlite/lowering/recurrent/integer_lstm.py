"""LSTM cells in integers, bit for bit as LiteRT computes them.

A recurrence feeds every rounding back into itself, so the default mode is exact too. Gates are
int16 with three integer bits before their activation and none after, and are held in int32.
"""

import math

import numpy as np

from lowlite import ir
from lowlite.errors import UnsupportedError
from lowlite.lowering.numerics import q15, q31
from lowlite.lowering.numerics.products import INT32, add_bias
from lowlite.lowering.numerics.q15 import saturate, shift_right
from lowlite.lowering.numerics.tables import logistic_int16, power_of_two, tanh_int16
from lowlite.lowering.operation import Format, Operand, Operation
from lowlite.lowering.recurrent.gate_tables import logistic_table, tanh_table
from lowlite.lowering.recurrent.lstm_layout import GATE_NAMES, Gate, Layout
from lowlite.lowering.recurrent.recurrence import Step, along_rows

_GATE_SCALE = 2.0**-12


def _wide(x: ir.Value) -> ir.Value:
    return ir.convert(x, np.int32)


def _logistic(x: ir.Value) -> ir.Value:
    return _wide(ir.lookup(ir.convert(x, np.int16), logistic_table()))


def _tanh(x: ir.Value, integer_bits: int = 3) -> ir.Value:
    return _wide(ir.lookup(ir.convert(x, np.int16), tanh_table(integer_bits)))


def _scaled(x: ir.Value, scale: np.ndarray | float) -> ir.Value:
    return ir.requantize(x, scale, 0, np.int32, rounding="twice")


def _ratio(first: float, second: float, divisor: float) -> float:
    """first * second / divisor in float32."""
    with np.errstate(all="ignore"):
        return float(np.float32(first) * np.float32(second) / np.float32(divisor))


def _normalize(x: ir.Value, weights: Operand, bias: Operand) -> ir.Value:
    """Layer normalization, with ten fraction bits for the mean and the normalized values."""
    count, x = x.shape[-1], ir.convert(x, np.int64)
    mean = ir.reduce(x, "add", [-1], keep_axes=True) * 2**10 / count
    squares = ir.reduce(x * x, "add", [-1], keep_axes=True)
    variance = (squares * (2**20 // count) - mean * mean) >> 20
    guard = int(np.clip(_ratio(10000, weights.scale, 1), 1, 2**30))
    inverse_deviation = q31.inverse_square_root(ir.select(variance < 1, guard, variance))
    normalized = _wide(q31.scale_by(x * 2**10 - mean, *inverse_deviation))
    weighted = shift_right(normalized * _wide(weights.value) + bias.value, 10)
    return saturate(_scaled(weighted, weights.scale / _GATE_SCALE))


def _clip(x: ir.Value, limit: float, slot: Format) -> ir.Value:
    """LiteRT clips the stored values about 0, not about the zero point."""
    steps = int(min(_ratio(limit, 1, slot.scale), np.iinfo(slot.dtype).max)) if limit > 0 else 0
    return ir.clamp(x, -steps, steps) if steps else x


def _check_types(layout: Layout, hidden: Operand, cell: Operand) -> None:
    expected = [(hidden, "int8"), (cell, "int16")]
    expected += [(x, "int8") for x in [layout.projection] if x]
    for gate in layout.gates:
        ir.require(gate.recurrent_weights.rank == 2, "diagonal weights need a float input")
        expected += [(gate.input_weights[0], "int8"), (gate.recurrent_weights, "int8")]
        expected += [(gate.bias, "int32"), *((x, "int16") for x in (gate.peephole, gate.norm) if x)]
    for x, dtype in expected:
        message = f"with an int8 input, {x.tensor.name!r} must be {dtype}, not {x.dtype}"
        ir.require(x.dtype == dtype, message)


def _intermediates(op: Operation) -> list[Format]:
    """The formats of the four gates before normalization, and of the output before projection."""
    count = len(op.operator.intermediates)
    if count == 12:
        raise UnsupportedError(
            "8-bit gates (12 intermediate tensors) are not supported. "
            "Convert the model again, which gives 16-bit gates"
        )
    ir.require(count == 5, f"an int8 input needs 5 intermediate tensors, not {count}")
    return [Format(tensor) for tensor in op.operator.intermediates]


def _project(
    op: Operation, shown: ir.Value, layout: Layout, inner: Format, hidden: Operand
) -> ir.Value:
    """The next output state, from the output gate times the activated cell."""
    # Before a projection, LiteRT takes the zero point with the opposite sign.
    zero_point = -inner.zero_point if layout.projection else inner.zero_point
    scale = _ratio(2.0**-15, 2.0**-15, inner.scale)
    stored = ir.requantize(shown, scale, zero_point, np.int8, rounding="twice")
    if not (weights := layout.projection):
        return stored
    total = ir.contract(stored, weights.value, dtype=INT32)
    total = (
        add_bias(total, layout.projection_bias) - ir.integer_sum(weights.value, [1]) * zero_point
    )
    scale = _ratio(weights.scale, inner.scale, hidden.scale)
    projected = ir.requantize(total, scale, hidden.zero_point, np.int8, rounding="twice")
    return _clip(projected, op["proj_clip"], op.output)


def full_cell(
    op: Operation, x: Operand, layout: Layout, hidden: Operand, cell: Operand
) -> tuple[ir.Value, Step]:
    """The feed and the step of an int8 layer."""
    _check_types(layout, hidden, cell)
    *gate_formats, inner = _intermediates(op)
    exponent = power_of_two(cell.scale) or 0
    ir.require(-15 <= exponent <= -9, "the cell's scale must be a power of two from 2^-15 to 2^-9")
    gates = {gate.name: gate for gate in layout.gates}

    def scale_of(gate: Gate) -> float:
        return gate_formats[GATE_NAMES.index(gate.name)].scale if gate.norm else _GATE_SCALE

    def product(
        rows: ir.Value, source: Format, weights: list[Operand], bias: ir.Value | None = None
    ) -> ir.Value:
        matrix, points = ir.concatenate([w.value for w in weights], 0), (source.zero_point, 0)
        total = ir.contract(rows, matrix, dtype=INT32, zero_points=points)
        pairs = zip(weights, layout.gates, strict=True)
        scales = [_ratio(w.scale, source.scale, scale_of(gate)) for w, gate in pairs]
        return _scaled(total + bias if bias else total, np.repeat(scales, layout.cells))

    def step(fed: ir.Value, output: ir.Value, stored: ir.Value) -> list[ir.Value]:
        recurrent = product(output, hidden, [gate.recurrent_weights for gate in layout.gates])
        totals, memory = saturate(recurrent + fed), _wide(stored)

        def total(gate: Gate, memory: ir.Value) -> ir.Value:
            part = layout.share(totals, gate)
            if gate.peephole:
                scale = _ratio(2.0**exponent, gate.peephole.scale, scale_of(gate))
                part = saturate(part + _scaled(memory * _wide(gate.peephole.value), scale))
            return _normalize(part, gate.norm, gate.bias) if gate.norm else part

        keep = _logistic(total(gates["forget"], memory))
        admit = _logistic(total(gates["input"], memory)) if "input" in gates else q15.LARGEST - keep
        added = shift_right(admit * _tanh(total(gates["cell"], memory)), 30 + exponent)
        memory = _clip(saturate(shift_right(keep * memory, 15) + added), op["cell_clip"], cell)
        shown = _logistic(total(gates["output"], memory)) * _tanh(memory, 15 + exponent)
        return [_project(op, shown, layout, inner, hidden), ir.convert(memory, np.int16)]

    def micro_step(fed: ir.Value, output: ir.Value, stored: ir.Value) -> list[ir.Value]:
        """TFLite Micro has the LOGISTIC and TANH operators' curves, and rounds products twice."""
        recurrent = product(output, hidden, [gate.recurrent_weights for gate in layout.gates])
        totals = saturate(saturate(recurrent) + fed)
        admit, keep, candidate, show = (layout.share(totals, gates[name]) for name in GATE_NAMES)
        admit, keep, show = (logistic_int16(x, _GATE_SCALE) for x in (admit, keep, show))
        added = _scaled(admit * tanh_int16(candidate, _GATE_SCALE), 2.0**-30 / cell.scale)
        memory = saturate(saturate(_scaled(keep * _wide(stored), 2.0**-15)) + saturate(added))
        memory = _clip(memory, op["cell_clip"], cell)
        shown, scale = show * tanh_int16(memory, 2.0**exponent), 2.0**-30 / hidden.scale
        output = ir.requantize(shown, scale, hidden.zero_point, np.int8, rounding="twice")
        return [output, ir.convert(memory, np.int16)]

    is_plain = len(gates) == 4 and not any(gate.norm or gate.peephole for gate in layout.gates)
    follows_micro = op.follows_micro and is_plain and not layout.projection  # it has no other
    weights = [gate.input_weights[0] for gate in layout.gates]
    biases = [gate.bias.value for gate in layout.gates if not gate.norm]
    bias = ir.concatenate(biases, 0) if biases else None
    feed = along_rows(x.value, lambda rows: saturate(product(rows, x, weights, bias)))
    return feed, micro_step if follows_micro else step


def basic_totals(joined: ir.Value, weights: Operand, bias: Operand) -> ir.Value:
    """The basic kernel's gates before activation. Its inputs are uint8 about 128."""
    total = ir.contract(joined, weights.value, dtype=INT32, zero_points=(128, weights.zero_point))
    # Its product is ruy's, whose second rounding, unlike that of "twice", takes ties up.
    scale = bias.scale / _GATE_SCALE
    bits = min(max(-math.frexp(scale)[1], 0), 31)
    scaled = _scaled(total + bias.value, scale * 2**bits) + (1 << bits >> 1)
    return ir.convert(saturate(scaled >> bits), np.int16)


def basic_states(
    admit: ir.Value, candidate: ir.Value, keep: ir.Value, show: ir.Value, cell: Operand
) -> list[ir.Value]:
    """The basic kernel's output and cell, which has four integer bits."""
    fits = cell.dtype == np.int16 and power_of_two(cell.scale) == -11
    ir.require(fits, "the basic kernel's cell state must be int16 with the scale 2^-11")
    added = shift_right(q15.multiply(_logistic(admit), _tanh(candidate)), 4)
    memory = saturate(added + q15.multiply(_logistic(keep), _wide(cell.value)))
    shown = shift_right(q15.multiply(_logistic(show), _tanh(saturate(memory * 2))), 8)
    return [ir.convert(ir.minimum(shown, 127) + 128, np.uint8), ir.convert(memory, np.int16)]
