"""The same operator, stated in a form that more delegates read."""

import dataclasses

import numpy as np

from lowlite.model import Operator, Tensor
from lowlite.model.versions import lowest_version
from lowlite.rewrite.library.ranks import BINARY
from lowlite.rewrite.rules import encoding, require, rewrite
from lowlite.rewrite.sketch import Sketch

# Where an operator has sizes, axes or indices that may as well be int32.
INDICES = {
    **dict.fromkeys(("ARG_MAX", "ARG_MIN", "BROADCAST_TO", "EXPAND_DIMS", "TILE"), (1,)),
    **dict.fromkeys(("GATHER", "GATHER_ND", "MIRROR_PAD", "PAD", "PADV2"), (1,)),
    "DYNAMIC_UPDATE_SLICE": (2,),
    "FILL": (0,),
    "SPLIT_V": (1,),
}


def _restated(b: Sketch, node: Operator, inputs: list[Tensor | None]) -> list[Tensor]:
    b.operators.append(dataclasses.replace(node, inputs=inputs))
    return node.outputs


@rewrite(needs_shapes=False)
def recompute_version(b: Sketch, node: Operator, *inputs: Tensor | None) -> list[Tensor]:
    """The node gets the lowest operator version that has the features it uses."""
    require(lowest_version(node) != node.version)
    return _restated(b, node, list(inputs))


@rewrite()
def store_operands(b: Sketch, node: Operator, *inputs: Tensor | None) -> list[Tensor]:
    """Operands that never change are stored as dense constants, and indices as int32."""

    def plain(position: int, x: Tensor | None) -> Tensor | None:
        if x is None or not b.facts.is_known(x):
            return x
        if x.type == "INT64" and position in INDICES.get(node.op, ()):
            values = b.facts.value(x)
            if np.array_equal(values, values.astype(np.int32)):
                return b.constant(values, "int32")
        return b.stored(b.facts.value(x), x) if x.sparsity or not x.is_constant else x

    require(node.op not in ("DENSIFY", "CUSTOM") and not node.subgraphs)
    # Sparse and dense kernels quantize float data differently.
    is_hybrid = any(x and x.sparsity and x.type != node.outputs[0].type for x in inputs)
    require(not is_hybrid, "its sparse weights are quantized and its data is not")
    operands = [plain(position, x) for position, x in enumerate(inputs)]
    require(operands != list(inputs))
    return _restated(b, node, operands)


@rewrite("CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED")
def add_bias(
    b: Sketch, node: Operator, x: Tensor, weights: Tensor, bias: Tensor | None = None
) -> Tensor:
    """A layer without a bias gets one of zeros."""
    require(bias is None and x.type in ("FLOAT32", "INT8", "UINT8"))
    dtype = np.float32 if x.type == "FLOAT32" else np.int32
    return b.again([x, weights, np.zeros(node.outputs[0].shape[-1], dtype)])


@rewrite(
    "ADD SUB MUL DIV CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED "
    "AVERAGE_POOL_2D MAX_POOL_2D"
)
def split_activation(b: Sketch, node: Operator, *inputs: Tensor | None) -> Tensor:
    """A fused activation becomes a node of its own."""
    activation = node.options["fused_activation_function"]
    require(activation != "NONE" and node.outputs[0].type in ("FLOAT32", "INT8", "UINT8"))
    return b.activate(b.again(inputs, fused_activation_function="NONE"), activation)


@rewrite(f"{BINARY} BATCH_MATMUL FULLY_CONNECTED PACK SELECT SELECT_V2", needs_shapes=False)
def distinct_operands(b: Sketch, node: Operator, *inputs: Tensor | None) -> Tensor:
    """A tensor that a node reads twice is copied, by a MUL with 1."""
    operands: list[Tensor | None] = []
    for x in inputs:
        if x and x in operands and not b.facts.is_known(x):
            _, scales, _ = encoding(x)
            require(x.type == "FLOAT32" or (x.type in ("INT8", "UINT8") and len(scales) == 1))
            one = b.constant([1], x.dtype, scale=1 if scales else None)
            x = b.emit("MUL", [x, one], x.shape)
        operands.append(x)
    require(operands != list(inputs))
    return b.again(operands)


@rewrite("FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM")
def bytes_as_int32(b: Sketch, node: Operator, *inputs: Tensor) -> Tensor:
    """Arithmetic on 8-bit integers that have no scale is done in int32, between CASTs."""
    output = node.outputs[0]
    require(all(encoding(x) in [("INT8", (), ()), ("UINT8", (), ())] for x in (*inputs, output)))
    wide = b.tensor((), "int32")
    operands = [
        b.stored(b.facts.value(x), wide) if x.is_constant else b.emit("CAST", [x], x.shape, wide)
        for x in inputs
    ]
    return b.emit("CAST", [b.emit(node.op, operands, output.shape)], output.shape, output)
