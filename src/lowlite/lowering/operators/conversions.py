"""Changes of number format."""

import numpy as np

from lowlite import ir
from lowlite.lowering.numerics import complex_numbers, quantization
from lowlite.lowering.numerics.quantization import (
    activation_limits,
    along_quantized_axis,
    round_half_away,
)
from lowlite.lowering.operation import Operand, Operation, lowers


@lowers("QUANTIZE")
def quantize(op: Operation, x: Operand) -> ir.Value:
    """Values beyond the output's range saturate, and NaN gives the lowest."""
    output = op.output
    ir.require(output.is_quantized, f"tensor {output.tensor.name!r} must be quantized")
    if ir.is_integer(x.dtype):
        return quantization.change_scale(x, x.scale / output.scale, output, op.exact)
    fits = ir.is_float(x.dtype) and quantization.is_scaled(output)
    ir.require(fits, f"it cannot quantize {x.dtype} to {output.dtype}")
    real = ir.convert(x.value, np.float32)
    if not op.exact and output.scales.size == 1:
        return quantization.quantize(real, output)
    ir.require(output.scales.all(), f"tensor {output.tensor.name!r} needs positive scales")
    scales = along_quantized_axis(output, output.scales, x.rank)
    zero_points = along_quantized_axis(output, output.zero_points, x.rank)
    low, high = activation_limits(output)
    steps = ir.minimum(ir.maximum(real / scales, low - zero_points), high - zero_points)
    return ir.convert(quantization.round_to_integer(steps) + zero_points, output.dtype)


@lowers("DEQUANTIZE")
def dequantize(op: Operation, x: Operand) -> ir.Value:
    ir.require(ir.is_float(op.output.dtype), f"the output must be a float, not {op.output.dtype}")
    ir.require(x.is_quantized or not ir.is_integer(x.dtype), f"{x.tensor.name!r} needs a scale")
    return ir.convert(quantization.dequantize(x), op.output.dtype)


@lowers("CAST", "STABLEHLO_CONVERT")
def cast(op: Operation, x: Operand) -> ir.Value:
    """Floats truncate and saturate, and NaN gives the highest integer. Scales are ignored."""
    target = op.output.dtype
    value, imaginary = complex_numbers.parts(x.value) if x.dtype.kind == "c" else (x.value, None)
    if target.kind == "c":
        part = np.finfo(target).dtype
        imaginary = imaginary or ir.full(x.shape, 0, part)
        return complex_numbers.from_parts(ir.convert(value, part), ir.convert(imaginary, part))
    if not (ir.is_float(value.dtype) and ir.is_integer(target)):
        return ir.convert(value, target)
    low, high = activation_limits(op.output)
    whole = ir.convert(value, target)
    whole = ir.clamp(whole, low, high) if high < np.iinfo(target).max else whole
    return ir.select(ir.equal(value, value), whole, high)


@lowers("BITCAST")
def bitcast(op: Operation, x: Operand) -> ir.Value:
    return ir.bitcast(x.value, op.output.dtype)


@lowers("REAL", "IMAG")
def complex_part(op: Operation, x: Operand) -> ir.Value:
    real, imaginary = complex_numbers.parts(x.value)
    return real if op.name == "REAL" else imaginary


@lowers("COMPLEX_ABS")
def complex_abs(op: Operation, x: Operand) -> ir.Value:
    return complex_numbers.magnitude(x.value)


@lowers("FAKE_QUANT")
def fake_quant(op: Operation, x: Operand) -> ir.Value:
    """Supports `narrow_range`, which LiteRT refuses."""
    ir.require(x.dtype == np.float32, f"it takes float32, not {x.dtype}")
    ir.require(2 <= op["num_bits"] <= 16, f"num_bits is {op['num_bits']}, not from 2 to 16")
    first, last = np.float32(op["narrow_range"]), np.float32(2 ** op["num_bits"] - 1)
    low, high = np.float32(op["min"]), np.float32(op["max"])
    with np.errstate(all="ignore"):
        scale = (high - low) / (last - first)
        inverse = 1 / scale
        ir.require(0 < inverse < np.inf, f"min {low} and max {high} do not make a range")
        # The range moves so that zero lies on a step.
        zero_point = np.float32(round_half_away(np.clip(first - low / scale, first, last)))
        low, high = (first - zero_point) * scale, (last - zero_point) * scale
    steps = (ir.minimum(ir.maximum(x.value, low), high) - low) * inverse
    return ir.convert(quantization.round_to_integer(steps), np.float32) * scale + low


@lowers("DENSIFY")
def densify(op: Operation, x: Operand) -> ir.Value:
    """Supports block sparsity. The tensor is expanded once, at compile time."""
    ir.require(x.tensor.is_constant, f"tensor {x.tensor.name!r} must be constant")
    return x.value


@lowers("ZEROS_LIKE")
def zeros_like(op: Operation, x: Operand) -> ir.Value:
    ir.require(x.dtype.kind != "O", f"there is no zero of type {x.tensor.type}")
    output = op.output
    zero = np.asarray(output.zero_point if quantization.is_scaled(output) else 0)
    return ir.full(x.shape, zero.astype(x.dtype))
