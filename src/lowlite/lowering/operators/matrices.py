"""Matrix products: FULLY_CONNECTED and BATCH_MATMUL."""

from dataclasses import replace

import numpy as np

from lowlite import ir
from lowlite.errors import UnsupportedError
from lowlite.ir import expansions
from lowlite.lowering.numerics import products
from lowlite.lowering.operation import Operand, Operation, lowers
from lowlite.model.format.attributes import decode_attributes

CENTRED_SPEC, PLAIN_SPEC = "cint2_fp32_int4_e8m0_drq", "int2_fp32_int4_e8m0_drq"


@lowers("FULLY_CONNECTED")
def fully_connected(
    op: Operation, x: Operand, weights: Operand, bias: Operand | None = None
) -> list[ir.Value]:
    ir.require(weights.rank == 2, f"its weights must be a matrix, not {weights.value.type}")
    units, depth = weights.shape
    if op["keep_num_dims"]:
        ir.require(x.rank > 0, "its input must not be a scalar")
        rows = ir.reshape(x.value, [ir.product(x.shape[:-1]), x.shape[-1]])
    else:
        rows = ir.reshape(x.value, [-1, depth])
    shape = [*(x.shape if op["keep_num_dims"] else rows.shape)[:-1], units]
    x, activation = replace(x, value=rows), op["fused_activation_function"]
    if op["weights_format"] != "DEFAULT":
        y, workspace = _shuffled(op, x, weights, bias)
        return [ir.reshape(y, shape), workspace]
    if op["quant_spec"]:
        y = products.finish_floats(op, _microscaled(op, x, weights), bias, activation)
    elif ir.is_float(x.dtype):
        y = products.finish_floats(op, _real_product(op, x, weights), bias, activation)
    else:
        total = products.integer_product(x, weights, ir.contract)
        y = products.finish_integers(op, total, x, weights, bias, activation, "float64")
    return [ir.reshape(y, shape)]


def _shuffled(
    op: Operation, x: Operand, weights: Operand, bias: Operand | None
) -> tuple[ir.Value, ir.Value]:
    """Weights in tiles of 4 x 16, sign bits flipped. A second output is the kernel's scratch."""
    (units, depth), layout = weights.shape, op["weights_format"]
    fits = x.dtype == weights.dtype == np.uint8 and units % 4 == 0 and depth % 16 == 0
    ir.require(fits and layout == "SHUFFLED4x16INT8", f"{layout} does not fit its weights")
    tiles = ir.reshape(ir.bitcast(weights.value, np.int8), [units // 4, depth // 16, 4, 16])
    plain = ir.reshape(ir.transpose(tiles, [0, 2, 1, 3]), [units, depth])
    total = ir.contract(x.value, plain, dtype=products.INT32, zero_points=(128, 0))
    y = products.finish_integers(
        op, total, x, weights, bias, op["fused_activation_function"], "twice"
    )
    return y, x.value ^ 128


def _microscaled(op: Operation, x: Operand, weights: Operand) -> ir.Value:
    """Activations become int4, 32 at a time, under a scale that is a power of two."""
    attributes = decode_attributes(op["quant_spec"], "its quant_spec")
    spec, dilation = attributes.get("spec"), attributes.get("act_dilation")
    if spec not in (CENTRED_SPEC, PLAIN_SPEC):
        raise UnsupportedError(f"quant_spec {spec!r} is neither {CENTRED_SPEC} nor {PLAIN_SPEC}")
    usable = isinstance(dilation, int | float) and 0 <= dilation < 2**127
    ir.require(usable, f"act_dilation must be a number from 0 up, not {dilation!r}")
    (count, depth), units = x.shape, weights.shape[0]
    fits = ir.is_float(x.dtype) and weights.tensor.type == "INT2" and depth > 0 and depth % 32 == 0
    ir.require(fits, f"{spec} takes floats, and int2 weights whose depth is a multiple of 32")

    blocks = ir.reshape(ir.convert(x.value, np.float32), [count, depth // 32, 32])
    reach = ir.reduce(abs(blocks), "maximum", [2], keep_axes=True) / (np.float32(dilation) + 7)
    # Any bit of the fraction carries into the exponent, which rounds up to a power of two.
    bits = (ir.bitcast(reach, np.int32) + (2**23 - 1)) & -(2**23)
    scale = ir.bitcast(ir.maximum(bits, 2**23), np.float32)
    steps = ir.reshape(ir.requantize(blocks * (1 / scale), 1, 0, np.int8, (-8, 7)), x.shape)
    # In half steps, weights that lie between the integers are whole too.
    halves = weights.value * 2 + int(spec == CENTRED_SPEC)
    if (array := ir.constant_value(halves)) is not None:
        halves = ir.narrow_constant(array, 3)
    sums = ir.convert(expansions.block_products(steps, halves, depth // 32), np.float32)
    total = sums * ir.move_axis(scale, 1, 0)
    return ir.reduce(total, "add", [0]) * (products.channel_scales(weights, units) / 2)


@lowers("BATCH_MATMUL")
def batch_matmul(op: Operation, x: Operand, y: Operand) -> ir.Value:
    ir.require(min(x.rank, y.rank) >= 2, f"{x.value.type} and {y.value.type} must hold matrices")
    in_blocks = y.tensor.quantization and y.tensor.quantization.block_scales
    ir.require(not in_blocks, "its weights cannot be quantized in blocks")
    if op["adj_x"]:
        x = replace(x, value=ir.move_axis(x.value, -1, -2))
    if not op["adj_y"]:
        y = replace(y, value=ir.move_axis(y.value, -1, -2))
    batch = ir.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    shape = [*batch, x.shape[-2], y.shape[-2]]
    if ir.product(y.shape[:-2]) == 1:  # one tall product rather than many short ones
        x = replace(x, value=ir.reshape(x.value, [ir.product(x.shape[:-1]), x.shape[-1]]))
        y = replace(y, value=ir.reshape(y.value, y.shape[-2:]))
    if ir.is_float(x.dtype):
        return ir.reshape(products.finish_floats(op, _real_product(op, x, y), None, "NONE"), shape)
    if op.output.dtype == np.int32:  # of the stored values, whatever their zero points
        return ir.reshape(ir.contract(x.value, y.value, dtype=products.INT32), shape)
    total = products.integer_product(x, y, ir.contract)
    rounding = "twice" if total.dtype == np.int32 else "narrow"
    return ir.reshape(products.finish_integers(op, total, x, y, None, "NONE", rounding), shape)


def _real_product(op: Operation, x: Operand, weights: Operand) -> ir.Value:
    if not products.is_hybrid(x, weights):
        return products.float_product(x, weights, ir.contract)
    rows = ir.convert(x.value, np.float32)
    return products.hybrid_product(rows, weights, op["asymmetric_quantize_inputs"])
