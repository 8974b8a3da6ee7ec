"""Matrix products whose weights have a scale for each block of the depth.

Lowering writes one as an integer product for each block, scaled and summed. Here the blocks become
the rows of one window, so that a tile keeps their sums in registers.
"""

import numpy as np

from lowlite import ir
from lowlite.compiler.passes.encoding import encode, encoded_zero
from lowlite.compiler.select.formats import centred_weights, choose_dot, in_nibbles
from lowlite.compiler.select.packing import pack_product, pack_scales
from lowlite.compiler.select.primitives import scaled_product
from lowlite.compiler.select.tiles import Layer, choose_product_tile
from lowlite.ir import Node, Program, Value
from lowlite.machines.description import Machine


def select_scaled_products(program: Program, machine: Machine) -> Program:
    if np.dtype(np.float32) not in machine.vector_types or not any(
        map(_product_and_scales, program.nodes)
    ):
        return program

    def selected(node: Node) -> Value | None:
        found = _product_and_scales(node)
        return _tiled(*found, machine) if found else None

    return ir.rewrite(program, selected)


def _product_and_scales(node: Node) -> tuple[Node, Value] | None:
    """Of the sum over b of scales[b, 1, n] * contract(x[b, m, k], weights[b, n, k])."""
    if node.primitive != "reduce" or (node["combiner"], node["axes"]) != ("add", (0,)):
        return None
    scaling = node.operands[0].node
    if scaling.primitive != "multiply" or scaling.operands[0].node.primitive != "convert":
        return None
    product, scales = scaling.operands[0].node.operands[0].node, scaling.operands[1]
    if product.primitive != "contract" or product["dtype"] != np.int32:
        return None
    x, weights = product.operands
    is_known = weights.node.is_constant and scales.node.is_constant and scales.dtype == np.float32
    is_by_block = x.rank == weights.rank == 3 and x.shape[0] == weights.shape[0]
    fits = is_known and is_by_block and scales.shape == (x.shape[0], 1, weights.shape[1])
    return (product, scales) if fits else None


def _tiled(product: Node, scales: Value, machine: Machine) -> Value | None:
    if (dot := choose_dot(product, machine)) is None:
        return None
    x, zero_point = product.operands[0], product["zero_points"][0]
    (blocks, rows, size), outputs = x.shape, scales.shape[-1]
    layer = Layer((1, 1, rows, outputs), (blocks, 1), (1, 1), (1, 1), 1, size, is_scaled=True)
    weights, scales = centred_weights(product, dot, rows), ir.reshape(scales, (blocks, outputs))
    tile = in_nibbles(choose_product_tile(layer, dot, 1, machine), x, weights, machine)
    inputs = encode(ir.expand_dims(x, 0), zero_point, dot)
    packed = pack_product(ir.transpose(weights, (1, 0, 2)), tile), pack_scales(scales, tile)
    total = ir.reshape(scaled_product(inputs, *packed, tile=tile), (rows, outputs))
    if zero := encoded_zero(x.dtype, zero_point, dot):
        sums = ir.convert(ir.reduce(ir.convert(weights, np.int32), "add", [-1]), np.float64)
        offsets = ir.reduce(sums * ir.convert(scales, np.float64), "add", [0]) * zero
        total -= ir.convert(offsets, np.float32)
    return total
