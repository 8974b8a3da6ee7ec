"""Matrix products, each in terms of another."""

import math

import numpy as np

from lowlite.model import Operator, Tensor
from lowlite.rewrite.rules import (
    Accuracy,
    encoding,
    require,
    require_whole_scales,
    rewrite,
    zero_point,
)
from lowlite.rewrite.sketch import Sketch, aligned, resized


def require_plain_layer(node: Operator, x: Tensor, weights: Tensor) -> None:
    """Other layers quantize their input, or accumulate, in ways particular to one kernel."""
    types = {x.type, weights.type, node.outputs[0].type}
    is_plain = len(types) == 1 and x.type in ("FLOAT32", "INT8", "UINT8")
    require(is_plain, "its data and weights are not all float32, all int8 or all uint8")
    require(not weights.sparsity, "its weights are sparse")
    require(not (weights.quantization and weights.quantization.block_scales), "it has block scales")


def _as_rows(b: Sketch, x: Tensor, depth: int) -> Tensor:
    return b.reshape(x, (math.prod(x.shape) // depth, depth))


def _adjoint(b: Sketch, x: Tensor) -> Tensor:
    *batch, rows, columns = range(len(x.shape))
    return b.transpose(x, [*batch, columns, rows])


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
    weights = b.stored(matrix if node.options["adj_y"] else matrix.T, y)
    x = _adjoint(b, x) if node.options["adj_x"] else x
    rows = _as_rows(b, x, weights.shape[1])
    shape = rows.shape[0], weights.shape[0]
    return b.emit("FULLY_CONNECTED", [rows, weights, None], shape, node.outputs[0])


@rewrite("BATCH_MATMUL", Accuracy.ROUNDING, needs_shapes=False)
def explicit_adjoints(b: Sketch, node: Operator, x: Tensor, y: Tensor) -> Tensor:
    """BATCH_MATMUL's adj_x and adj_y become TRANSPOSEs."""
    flags = node.options["adj_x"], node.options["adj_y"]
    require(any(flags))
    require_whole_scales(node)
    operands = [_adjoint(b, z) if flag else z for z, flag in zip((x, y), flags, strict=True)]
    return b.again(operands, adj_x=False, adj_y=False)


@rewrite("BATCH_MATMUL", Accuracy.ROUNDING)
def constant_operand_second(b: Sketch, node: Operator, x: Tensor, y: Tensor) -> Tensor:
    """BATCH_MATMUL with a constant first operand becomes the TRANSPOSE of the reverse product."""
    require(b.facts.is_known(x) and not b.facts.is_known(y))
    require(x.type == y.type, "its operands have different types")
    require_whole_scales(node)
    *batch, rows, columns = node.outputs[0].shape
    x = x if node.options["adj_x"] else _adjoint(b, x)
    y = y if node.options["adj_y"] else _adjoint(b, y)
    return _adjoint(b, b.again([y, x], (*batch, columns, rows), adj_x=False, adj_y=False))


@rewrite("BATCH_MATMUL", Accuracy.ROUNDING)
def matmul_by_matrices(b: Sketch, node: Operator, x: Tensor, y: Tensor) -> Tensor:
    """BATCH_MATMUL by a constant batch becomes a product for each matrix, and a CONCATENATION."""
    rank = len(node.outputs[0].shape)
    require(len(y.shape) > 2 and b.facts.is_known(y))
    require_whole_scales(node)

    def product(left: Tensor, right: np.ndarray, shape: tuple[int, ...]) -> Tensor:
        axis = next((axis for axis in range(rank - 2) if right.shape[axis] > 1), None)
        if axis is None:
            return b.again([left, b.stored(right.reshape(right.shape[-2:]), y)], shape)
        parts = []
        for i, matrices in enumerate(np.split(right, right.shape[axis], axis)):
            rows = b.select(left, {axis: range(i, i + 1)}) if left.shape[axis] > 1 else left
            parts.append(product(rows, matrices, resized(shape, axis, 1)))
        return b.join(parts, axis)

    weights = b.facts.value(y).reshape(aligned(y.shape, rank))
    return product(b.with_rank(x, rank), weights, node.outputs[0].shape)


@rewrite("BATCH_MATMUL", needs_shapes=False)
def unshare_transpose(b: Sketch, node: Operator, x: Tensor, y: Tensor) -> Tensor:
    """A TRANSPOSE that feeds both sides of a BATCH_MATMUL is done once for each side."""
    source = b.producer(x, "TRANSPOSE")
    require(y is x or x in b.producer(y, "TRANSPOSE").inputs)
    return b.again([b.emit("TRANSPOSE", source.inputs, x.shape, x), y])
