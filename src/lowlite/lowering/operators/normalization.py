"""Dividing by a norm along the channels."""

import numpy as np

from lowlite import ir
from lowlite.lowering.numerics import q31
from lowlite.lowering.numerics.quantization import activate, centred
from lowlite.lowering.operation import Operand, Operation, lowers

SMALLEST_NORM = 1e-6


def _sum_of_squares(x: ir.Value) -> ir.Value:
    return ir.reduce(x * x, "add", [-1], keep_axes=True)


def _unit_rows(x: ir.Value) -> ir.Value:
    def normalize(rows: ir.Value) -> ir.Value:
        return rows * (1 / ir.clamp(ir.sqrt(_sum_of_squares(rows)), SMALLEST_NORM))

    return ir.composite("l2_normalization", normalize, x, smallest_norm=SMALLEST_NORM)


@lowers("L2_NORMALIZATION")
def l2_normalization(op: Operation, x: Operand) -> ir.Value:
    """A quantized output is in steps of 1/128 from the middle of its range."""
    if ir.is_float(x.dtype):
        return activate(_unit_rows(x.value), op["fused_activation_function"])
    ir.require(x.dtype in (np.int8, np.uint8), f"it cannot normalize {x.dtype}")
    middle = np.iinfo(x.dtype).min + 128
    if not op.exact:
        return ir.requantize(_unit_rows(centred(x, np.float32)), 128, middle, x.dtype)
    multiplier, shift = q31.inverse_square_root(ir.convert(_sum_of_squares(centred(x)), np.int64))
    # The factor of 128 joins the shift for int8, but precedes the product for uint8.
    early = 7 if x.dtype == np.uint8 else 0
    steps = q31.scale_by(centred(x, np.int64) << early, multiplier, shift + (7 - early))
    return ir.convert(ir.clamp(steps, -128, 127) + middle, x.dtype)


@lowers("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(op: Operation, x: Operand) -> ir.Value:
    """TensorFlow's definition. LiteRT's reference kernel leaves out a window's last channel."""
    ir.require(ir.is_float(x.dtype) and x.rank > 0, f"it cannot normalize {x.value.type}")
    ir.require(op["radius"] >= 0, f"its radius, {op['radius']}, must not be negative")
    radius = ir.smaller(op["radius"], x.shape[-1])
    bias, alpha, beta, others = op["bias"], op["alpha"], op["beta"], x.rank - 1

    def normalize(pixels: ir.Value) -> ir.Value:
        energy = ir.reduce_window(
            pixels * pixels,
            combiner="add",
            window=(*[1] * others, 2 * radius + 1),
            strides=(1,) * x.rank,
            dilations=(1,) * x.rank,
            padding=(*[(0, 0)] * others, (radius, radius)),
        )
        base = bias + alpha * energy
        if beta == 0.75:  # AlexNet's, and the usual one
            return pixels / (ir.sqrt(base) * ir.sqrt(ir.sqrt(base)))
        return pixels / ir.sqrt(base) if beta == 0.5 else pixels * ir.power(base, -beta)

    options = {"radius": radius, "bias": bias, "alpha": alpha, "beta": beta}
    return ir.composite("local_response_normalization", normalize, x.value, **options)
