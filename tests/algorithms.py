"""Which algorithm the compiler chooses, so that a test can be sure of what it is testing."""

import math

from machines import traced

from lowlite.codegen.isa import INSTRUCTION_SETS
from lowlite.compiler.pipeline import optimize


def optimized_nodes(isa, function, *arrays):
    return optimize(traced(function, *arrays), INSTRUCTION_SETS[isa].machine).nodes


def tiles(isa, function, *arrays):
    nodes = optimized_nodes(isa, function, *arrays)
    return [node["tile"] for node in nodes if "tile" in node.attributes]


def algorithms(isa, function, *arrays):
    """The names of those that a function's only convolution takes. A direct one takes none."""
    (layer,) = [n for n in traced(function, *arrays).nodes if n.primitive == "convolution"]
    nodes = optimized_nodes(isa, function, *arrays)
    names = {f"winograd {n['side']}" for n in nodes if "side" in n.attributes}
    products = [n["tile"].layer for n in nodes if n.primitive == "tiled_product"]
    if any(product.strides[1] > layer["strides"][1] for product in products):
        names.add("pixels in lanes")
    # Otherwise the pixels of a transposed convolution are set apart by padding.
    is_spread = any(n.primitive == "pad" and max(n["dilations"]) > 1 for n in nodes)
    if math.prod(layer["input_dilations"]) > 1 and not is_spread:
        names.add("phases")
    return names
