"""Matrix products, each in terms of another."""

import math

import numpy as np

from lowlite.model import Operator, Tensor
from lowlite.rewrite.rules import Accuracy, encoding, require, rewrite, zero_point
from lowlite.rewrite.sketch import Sketch


def require_plain_layer(node: Operator, x: Tensor, weights: Tensor) -> None:
    """Other layers quantize their input, or accumulate, in ways particular to one kernel."""
    types = {x.type, weights.type, node.outputs[0].type}
    is_plain = len(types) == 1 and x.type in ("FLOAT32", "INT8", "UINT8")
    require(is_plain, "its data and weights are not all float32, all int8 or all uint8")
    require(not weights.sparsity, "its weights are sparse")
    require(not (weights.quantization and weights.quantization.block_scales), "it has block scales")


def _as_rows(b: Sketch, x: Tensor, depth: int) -> Tensor:
    return b.reshape(x, (math.prod(x.shape) // depth, depth))


@rewrite("FULLY_CONNECTED")
def flatten_rows(b: Sketch, node: Operator, x: Tensor, weights: Tensor, *bias: Tensor) -> Tensor:
    """FULLY_CONNECTED works on a matrix, between RESHAPEs, without keep_num_dims."""
    require(len(node.outputs) == 1 and (node.options["keep_num_dims"] or len(x.shape) != 2))
    rows = _as_rows(b, x, weights.shape[1])
    return b.again([rows, weights, *bias], (rows.shape[0], weights.shape[0]), keep_num_dims=False)


@rewrite("FULLY_CONNECTED", Accuracy.STEP)
def dense_as_convolution(
    b: Sketch, node: Operator, x: Tensor, weights: Tensor, bias: Tensor | None = None
) -> Tensor:
    """FULLY_CONNECTED becomes a 1x1 CONV_2D."""
    require_plain_layer(node, x, weights)
    require(node.options["weights_format"] == "DEFAULT", "its weights are shuffled")
    require(x.type != "INT8" or not zero_point(weights), "its weights have a zero point")
    (units, depth), rows = weights.shape, math.prod(x.shape) // weights.shape[1]
    filters = b.stored(b.value(weights, "weights").reshape(units, 1, 1, depth), weights)
    zeros = np.zeros(units, np.float32 if x.type == "FLOAT32" else np.int32)
    return b.emit(
        "CONV_2D",
        [b.reshape(x, (1, 1, rows, depth)), filters, bias or zeros],
        (1, 1, rows, units),
        node.outputs[0],
        padding="VALID",
        fused_activation_function=node.options["fused_activation_function"],
    )


@rewrite("BATCH_MATMUL", Accuracy.STEP)
def matmul_as_dense(b: Sketch, node: Operator, x: Tensor, y: Tensor) -> Tensor:
    """BATCH_MATMUL with one constant matrix becomes FULLY_CONNECTED."""
    require_plain_layer(node, x, y)
    require(math.prod(y.shape[:-2]) == 1, "its second operand is a batch of matrices")
    is_symmetric = len(encoding(y)[1]) <= 1 and not zero_point(y)
    require(is_symmetric, "its second operand has a zero point or several scales")
    matrix = b.value(y, "second operand").reshape(y.shape[-2:])
    weights, rank = b.stored(matrix if node.options["adj_y"] else matrix.T, y), len(x.shape)
    if node.options["adj_x"]:
        x = b.transpose(x, [*range(rank - 2), rank - 1, rank - 2])
    rows = _as_rows(b, x, weights.shape[1])
    shape = rows.shape[0], weights.shape[0]
    return b.emit("FULLY_CONNECTED", [rows, weights, None], shape, node.outputs[0])
