"""Moving between stored integers and real numbers, and fused activations."""

import math
from collections.abc import Callable

import numpy as np

from lowlite import ir
from lowlite.lowering.operation import Format, Operand
from lowlite.lowering.stored import stored_floats
from lowlite.model import Quantization, Tensor

CLAMPS: dict[str, tuple[float | None, float | None]] = {
    "NONE": (None, None),
    "RELU": (0, None),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
    "RELU_0_TO_1": (0, 1),
}

_NARROW_LIMITS = {"INT2": (-2, 1), "INT4": (-8, 7), "UINT4": (0, 15)}


def is_scaled(slot: Format) -> bool:
    """Whether arithmetic heeds the scale. On wider integers it is plain, whatever they declare."""
    return slot.is_quantized and slot.dtype.itemsize <= 2


def scale_ratio(output: Format, *factors: float) -> float:
    """The product of `factors` over the output's scale. It may be far outside float32's range."""
    return math.prod(factors) / output.scale


def round_half_away(x: np.ndarray | np.floating) -> np.ndarray:
    """C's `round`, which LiteRT's reference kernels use."""
    wide = np.asarray(x, np.float64)
    return np.trunc(wide + np.copysign(0.5, wide))


def activate(x: ir.Value, activation: str) -> ir.Value:
    """A fused activation on values that are not quantized."""
    if activation == "TANH":
        return ir.tanh(x)
    low, high = _clamp_of(activation)
    return ir.clamp(x, None if x.dtype.kind == "u" else low, high)


def activation_limits(output: Format, activation: str = "NONE") -> tuple[int, int]:
    """The stored values between which a fused activation keeps a quantized result."""
    ir.require(
        ir.is_integer(output.dtype), lambda: f"the output must be an integer, not {output.dtype}"
    )
    whole = np.iinfo(output.dtype)
    lowest, highest = _NARROW_LIMITS.get(output.tensor.type, (whole.min, whole.max))

    def stored(real: float | None, otherwise: int) -> int:
        if real is None:
            return otherwise
        with np.errstate(over="ignore"):
            steps = round_half_away(np.float32(real) / np.float32(output.scale))
        return int(min(max(steps + output.zero_point, lowest), highest))

    low, high = _clamp_of(activation)
    return stored(low, lowest), stored(high, highest)


def _clamp_of(activation: str) -> tuple[float | None, float | None]:
    ir.require(activation in CLAMPS, lambda: f"{activation} cannot be its fused activation")
    return CLAMPS[activation]


def along_quantized_axis(slot: Format, parameters: np.ndarray, rank: int) -> np.ndarray:
    """Scales or zero points, shaped to broadcast against the tensor."""
    quantization = slot.tensor.quantization
    if quantization is None or (parameters == parameters[0]).all():
        return np.asarray(parameters[0])
    return parameters.reshape(-1, *[1] * (rank - 1 - ir.normalize_axis(quantization.axis, rank)))


def centred(x: Operand, dtype: type = np.int32) -> ir.Value:
    """Stored values less their zero point."""
    zero_points, wide = along_quantized_axis(x, x.zero_points, x.rank), ir.convert(x.value, dtype)
    return wide - zero_points if zero_points.any() else wide


def dequantize(x: Operand) -> ir.Value:
    """The real values of a tensor in float32; a tensor that is not quantized, as it is."""
    if not x.is_quantized:
        return x.value
    if (quantization := x.tensor.quantization) and quantization.block_scales:
        return _dequantize_blocks(x.value, quantization, quantization.block_scales)
    return centred(x, np.float32) * along_quantized_axis(x, x.scales, x.rank)


def in_float64(x: Operand) -> ir.Value:
    """Real values that are neither rounded nor out of range, whatever the scale."""
    return centred(x, np.float64) * along_quantized_axis(x, x.scales, x.rank)


def _dequantize_blocks(x: ir.Value, quantization: Quantization, scales: Tensor) -> ir.Value:
    tiles = _tiles(x, quantization)
    grid = [size for count, _ in tiles for size in (count, 1)]

    def per_block(tensor: Tensor) -> ir.Value:
        ir.require(tensor.is_constant, lambda: f"block parameters {tensor.name!r} must be constant")
        ir.require(tensor.dtype.kind not in "Oc", lambda: f"{tensor.name!r} must hold real numbers")
        fits = ir.product(tensor.shape) in (1, ir.product(grid))
        ir.require(fits, lambda: f"{tensor.name!r} must have one value for each block of {x.type}")
        values = stored_floats(tensor)
        return ir.reshape(values, grid if values.size != 1 else ())

    real = ir.convert(ir.reshape(x, [size for tile in tiles for size in tile]), np.float32)
    if quantization.block_zero_points:
        real = real - per_block(quantization.block_zero_points)
    return ir.reshape(real * per_block(scales), x.shape)


def _tiles(x: ir.Value, quantization: Quantization) -> list[tuple[int, int]]:
    """Each axis as a number of blocks and their length. Plain blocks run along the flat tensor."""
    shape, lengths = x.shape, list(quantization.block_shape)
    if quantization.axes:
        ir.require(not quantization.block_size, "blocks along several axes need a block shape")
        ordered = list(quantization.axes) == sorted(quantization.axes)
        ir.require(ordered, lambda: f"quantized axes {list(quantization.axes)} must ascend")
        lengths = [1 if axis in quantization.axes else size for axis, size in enumerate(shape)]
    elif not lengths:
        shape, lengths = (x.size,), [quantization.block_size]
    pairs = list(zip(shape, lengths, strict=False))
    fits = len(shape) == len(lengths) and all(n > 0 and size % n == 0 for size, n in pairs)
    ir.require(fits, lambda: f"blocks of {lengths} do not tile {x.type}")
    return [(size // length, length) for size, length in pairs]


def rescale(
    x: ir.Value,
    scale: float | np.ndarray,
    output: Format,
    activation: str = "NONE",
    rounding: str = "even",
) -> ir.Value:
    """The stored values for round(x * scale) steps of the output's scale."""
    limits = activation_limits(output, activation)
    if rounding == "even" and x.dtype == np.int32 and output.dtype.itemsize > 2:
        rounding = "once"  # float32 has too few bits for such a result
    return ir.requantize(x, scale, output.zero_point, output.dtype, limits, rounding)


def store(steps: ir.Value, output: Format, activation: str = "NONE") -> ir.Value:
    """The stored values for a whole number of steps of the output's scale."""
    ir.require(is_scaled(output), lambda: f"it cannot quantize to {output.dtype}")
    stored = steps + output.zero_point if output.zero_point else steps
    return ir.convert(ir.clamp(stored, *activation_limits(output, activation)), output.dtype)


def quantize(real: ir.Value, output: Format, activation: str = "NONE") -> ir.Value:
    """Real values as `output` stores them: quantized with ties to even, or as they are."""
    if not output.is_quantized:
        return activate(real, activation)
    if real.dtype != np.float64 and _is_moderate(output):
        return rescale(real, 1 / output.scale, output, activation)
    steps = ir.convert(real, np.float64) / output.scale
    return rescale(ir.convert(steps, np.float32), 1, output, activation)


def _is_moderate(slot: Format) -> bool:
    """Whether float32 has the range for its real values, their squares and their inverses."""
    return all(2.0**-48 < scale < 2.0**48 for scale in abs(slot.scales).tolist())


def on_real_values(function: Callable[..., ir.Value], output: Format, *inputs: Operand) -> ir.Value:
    """A function of plain numbers, extended to quantized tensors."""
    if all(map(is_scaled, inputs)) and not all(map(_is_moderate, inputs)) and is_scaled(output):
        return quantize(function(*map(in_float64, inputs)), output)
    result = function(*(dequantize(x) if is_scaled(x) else x.value for x in inputs))
    return quantize(result, output) if is_scaled(output) else result


def change_scale(
    x: Operand, scale: float, output: Format, exact: bool, activation: str = "NONE"
) -> ir.Value:
    """The same real values as `output` stores them; `scale` is the ratio of the two scales."""
    if scale != 1:
        return rescale(centred(x), scale, output, activation, "twice" if exact else "even")
    offset, (low, high) = output.zero_point - x.zero_point, activation_limits(output, activation)
    whole = np.iinfo(x.dtype)
    low, high = low - offset, high - offset
    if low > whole.max or high < whole.min:
        return rescale(centred(x), 1, output, activation)
    kept = ir.clamp(x.value, low if low > whole.min else None, high if high < whole.max else None)
    # The clamped sum fits the output's type, so it does not matter that its terms may wrap.
    moved = ir.convert(kept, output.dtype)
    return moved + np.asarray(offset).astype(output.dtype) if offset else moved


def round_to_integer(x: ir.Value) -> ir.Value:
    """C's `round` of float32 values, as int32, which saturates."""
    # Adding a whole half would carry the float just under a half up to 1.
    almost_half = np.nextafter(np.float32(0.5), np.float32(0))
    return ir.convert(x + ir.select(x < 0, -almost_half, almost_half), np.int32)


def tabulate(x: Operand, function: Callable[[np.ndarray], np.ndarray], output: Format) -> ir.Value:
    """A function from stored values to stored values, saturated, as a table of every input."""
    narrow = ir.is_integer(x.dtype) and x.dtype.itemsize <= 2 and ir.is_integer(output.dtype)
    ir.require(narrow, lambda: f"it cannot turn {x.dtype} into {output.dtype}")
    inputs, outputs = np.iinfo(x.dtype), np.iinfo(output.dtype)
    with np.errstate(all="ignore"):
        table = np.nan_to_num(function(np.arange(inputs.min, inputs.max + 1, dtype=np.int64)))
    return ir.lookup(x.value, np.clip(table, outputs.min, outputs.max).astype(output.dtype))
