"""Real functions of quantized tensors, as the tables that LiteRT's kernels amount to.

The 16-bit kernels are several steps from the true function, so both modes follow them.
"""

import ctypes
from collections.abc import Callable

import numpy as np

from lowlite import ir, system
from lowlite.lowering.numerics.quantization import is_scaled, round_half_away, tabulate
from lowlite.lowering.operation import Format, Operand

Function = Callable[[ir.Value], ir.Value]


def apply(function: Function, x: Operand, output: Format) -> ir.Value:
    """A real function of any tensor. Narrow floats compute in float32 and round once."""
    if not is_scaled(x):
        ir.require(
            ir.is_float(x.dtype), lambda: f"it takes floats or quantized values, not {x.dtype}"
        )
        return ir.convert(function(widened(x.value)), x.dtype)

    def at(real: np.ndarray) -> np.ndarray:
        return np.asarray(ir.constant_value(function(ir.constant(real, np.float32))))

    return tabulate_real(at, x, output)


def tabulate_real(at: Callable[[np.ndarray], np.ndarray], x: Operand, output: Format) -> ir.Value:
    """A function of float32 arrays, applied to a quantized tensor."""
    method = _sampled if x.dtype.itemsize == 1 else _interpolated
    return tabulate(x, lambda stored: method(at, stored, x, output), output)


def c_function(name: str) -> Callable[[np.ndarray], np.ndarray]:
    """A float32 function of the C library.

    `erfcf` and `tanhf` differ between libraries in their last bit, which LiteRT's tables inherit:
    it moves a knot in a few of every hundred 16-bit ones.
    """
    function = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)((name, system.c_library()))
    return np.vectorize(function, otypes=[np.float32])


def widened(x: ir.Value) -> ir.Value:
    return ir.convert(x, np.float32) if ir.is_float(x.dtype) and x.dtype.itemsize < 4 else x


def real_values(stored: np.ndarray, slot: Format) -> np.ndarray:
    return np.float32(slot.scale) * (stored - slot.zero_point).astype(np.float32)


def _sampled(at: Callable, stored: np.ndarray, x: Format, output: Format) -> np.ndarray:
    steps = at(real_values(stored, x)) * (1 / np.float32(output.scale))
    return round_half_away(steps) + output.zero_point


def _interpolated(at: Callable, stored: np.ndarray, x: Format, output: Format) -> np.ndarray:
    ir.require(
        x.dtype == output.dtype == np.int16, lambda: f"it cannot turn {x.dtype} into {output.dtype}"
    )
    lowest, highest = real_values(stored[[0, -1]], output)
    return piecewise_linear(at, real_values(stored[[0, -1]], x), 2**16 / (highest - lowest))


def piecewise_linear(at: Callable, ends: np.ndarray, to_steps: float) -> np.ndarray:
    """Lines between 513 knots, each moved by half of the error in the middle of its line.

    The table spans `ends` with every int16, and is computed in their precision.
    """
    stored, (first, last) = np.arange(-(2**15), 2**15), ends
    step = (last - first) / 512
    places = first + np.arange(513, dtype=ends.dtype) * step

    samples = at(places) * to_steps
    rounded = round_half_away(samples[:-1]).astype(ends.dtype)
    line = round_half_away((samples[1:] + rounded) / 2)
    error = line - round_half_away(at(places[:-1] + step / 2) * to_steps)
    final = round_half_away(at(last[None]) * to_steps)
    knots = np.append(rounded - round_half_away(np.nan_to_num(error) / 2), final)
    knots = np.nan_to_num(knots).clip(-(2**15), 2**15 - 1).astype(np.int64)

    index, fraction = 256 + (stored >> 7), stored & 127
    slopes = np.diff(knots).astype(np.int16)
    return (knots[index] + ((slopes[index] * fraction + 64) >> 7)).astype(np.int16)


def logistic_int16(stored: ir.Value, scale: float) -> ir.Value:
    """The logistic function of 16-bit values, in units of 2**-15."""
    position = _table_position(stored, scale, exact_exponents=(-12,))
    upper = _upper_sigmoid(abs(position), 9, beyond=0x7FFF << 10)
    return ir.select(position >= 0, upper + 2**9, 2**25 - upper + 2**9 - 1) >> 10


def tanh_int16(stored: ir.Value, scale: float) -> ir.Value:
    """tanh(x) = 2 * logistic(2 * x) - 1 of 16-bit values, in units of 2**-15."""
    position = _table_position(stored, scale, exact_exponents=(-12, -11))
    upper = _upper_sigmoid(abs(position), 8, beyond=0xFFFF << 8) - 2**23
    return ir.select(position >= 0, upper + 2**7, 2**7 - 1 - upper) >> 8


def power_of_two(scale: float) -> int | None:
    """The exponent of a scale that LiteRT takes for a power of two."""
    exponent = np.log2(scale)
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None


def _table_position(stored: ir.Value, scale: float, exact_exponents: tuple[int, ...]) -> ir.Value:
    """Real values in units of 1 / (3 * 2**12), through a multiplier of 15 bits."""
    if (exponent := power_of_two(scale)) is not None and exponent in exact_exponents:
        return ir.convert(stored, np.int32) * (3 << (12 + exponent))
    multiplier, shift = min(scale * 3 * 2**12, 2**31), 0
    while multiplier <= (2**15 - 1) / 2 and shift <= 30:
        multiplier, shift = multiplier * 2, shift + 1
    stored = ir.convert(stored, np.int32 if multiplier < 2**15 else np.int64)
    return (stored * int(multiplier) + (1 << shift >> 1)) >> shift


def _upper_sigmoid(position: ir.Value, fraction_bits: int, beyond: int) -> ir.Value:
    """2**16 * logistic(position / 24), with `fraction_bits` in both, along lines between knots."""
    curve = 2**16 / (1 + np.exp(-np.arange(511) / 48))
    sag = curve[1::2] - (curve[:-1:2] + curve[2::2]) / 2
    knots = np.append(np.rint(curve[:-1:2] + sag / 2), 2**16 - 1).astype(np.uint16)
    index, fraction = position >> fraction_bits, position & (1 << fraction_bits) - 1
    table, inside = ir.constant(knots), ir.minimum(index, 254)
    low, high = (ir.convert(ir.gather(table, i), index.dtype) for i in (inside, inside + 1))
    return ir.select(index < 255, (low << fraction_bits) + fraction * (high - low), beyond)
