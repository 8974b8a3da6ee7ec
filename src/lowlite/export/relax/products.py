"""Matrix products and convolutions. Integers stay integers."""

import numpy as np
from tvm.relax import op

from lowlite import ir
from lowlite.export.relax.function import Function, rule
from lowlite.export.relax.reductions import never_empty
from lowlite.ir import expansions
from lowlite.ir.dimensions import symbols_in

# By the number of spatial axes: the operator, and the names of those axes in a layout.
_CONVOLUTIONS = {1: (op.nn.conv1d, "W"), 2: (op.nn.conv2d, "HW"), 3: (op.nn.conv3d, "DHW")}


def _accumulator(node: ir.Node) -> np.dtype:
    dtype = node["dtype"]
    return np.dtype(np.float32) if ir.is_float(dtype) and dtype.itemsize == 2 else dtype


def _centred(node: ir.Node) -> list[ir.Value]:
    """The operands less their zero points. A difference of bytes fits 16 bits."""
    return [
        expansions.centred(x, zero, np.int16 if x.dtype.itemsize == 1 else node["dtype"])
        if zero
        else x
        for x, zero in zip(node.operands, node["zero_points"], strict=True)
    ]


@rule("contract")
def _contract(function: Function, node: ir.Node, *_: ir.Value) -> ir.Value:
    (x, y), (*batch, rows, columns) = _centred(node), node.result.shape
    depth, dtype = ir.broadcast_shapes(x.shape[-1:], y.shape[-1:])[0], _accumulator(node)
    if ir.bounds(depth)[0] <= 0:
        x = never_empty(ir.broadcast(x, (*x.shape[:-1], depth)), [x.rank - 1], 0)
        y = never_empty(ir.broadcast(y, (*y.shape[:-1], depth)), [y.rank - 1], 0)
        depth += 1
    product = op.matmul(
        function.fitted(x, (*batch, rows, depth)),
        function.fitted(ir.move_axis(y, -1, -2), (*batch, depth, columns)),
        out_dtype=dtype.name,
    )
    return ir.convert(function.value(product, dtype, node.result.shape), node["dtype"])


@rule("scaled_contract")
def scaled_contract(function: Function, node: ir.Node, *operands: ir.Value) -> ir.Value:
    return expansions.scaled_contract(node)


@rule("convolution")
def _convolution(function: Function, node: ir.Node, *_: ir.Value) -> ir.Value:
    padding, dtype = node["padding"], _accumulator(node)
    if len(padding) not in _CONVOLUTIONS:
        return expansions.convolution(node)
    if node["input_dilations"] or symbols_in(padding):
        return expansions.with_explicit_padding(node)
    x, weights = _centred(node)
    operator, axes = _CONVOLUTIONS[len(padding)]
    befores, afters = zip(*padding, strict=True)
    product = operator(
        function.fitted(x, (*x.shape[:-1], weights.shape[-1] * node["groups"])),
        function[weights],
        strides=node["strides"],
        padding=befores + afters,
        dilation=node["dilations"],
        groups=node["groups"],
        data_layout=f"N{axes}C",
        kernel_layout=f"O{axes}I",
        out_dtype=dtype.name,
    )
    return ir.convert(function.value(product, dtype, node.result.shape), node["dtype"])
