"""Matrix products whose weights have a scale for each block of the depth.

The blocks become the rows of one window, so that a tile keeps their sums in registers.
"""

import numpy as np

from lowlite import ir
from lowlite.compiler.passes.encoding import encode, encoded_zero
from lowlite.compiler.select.formats import choose_dot
from lowlite.compiler.select.matrices import choose_layout, with_whole_squares
from lowlite.compiler.select.packing import pack_product, pack_scales
from lowlite.compiler.select.primitives import scaled_product
from lowlite.compiler.select.tiles import Layer
from lowlite.ir import Node, Value, expansions
from lowlite.machines.description import Machine


def tile_scaled_contraction(node: Node, machine: Machine) -> Value | None:
    """None where no tile can take it."""
    x, y, scales = node.operands
    product = expansions.block_products(x, y, scales.shape[1]).node
    dot = choose_dot(product, machine)
    if dot is None or scales.dtype not in machine.vector_types or not y.node.is_constant:
        return None
    (blocks, rows, size), outputs = product.operands[0].shape, y.shape[0]
    layer = Layer((1, 1, rows, outputs), (blocks, 1), (1, 1), (1, 1), 1, size, is_scaled=True)
    tile, weights = choose_layout(product, layer, dot, machine)
    inputs = encode(ir.expand_dims(with_whole_squares(product.operands[0], tile), 0), 0, dot)
    weights = pack_product(ir.transpose(weights, (1, 0, 2)), tile)
    total = scaled_product(inputs, weights, pack_scales(scales, tile), tile=tile)
    total = ir.slice_axis(ir.reshape(total, (-1, outputs)), 0, 0, rows)
    if zero := encoded_zero(x.dtype, 0, dot):
        sums = ir.convert(ir.integer_sum(ir.reshape(y, (outputs, blocks, size)), [2]), np.float64)
        offsets = ir.reduce(sums * ir.convert(scales, np.float64), "add", [1]) * zero
        total -= ir.convert(offsets, np.float32)
    return total
