"""How much one node asks for, judged from its types alone, before anything is allocated."""

import math

from lowlite.errors import UnsupportedError
from lowlite.ir.core import Node
from lowlite.ir.dimensions import Shape, bounds
from lowlite.ir.primitives import dilated
from lowlite.limits import MAX_INDEX, MAX_MULTIPLY_ADDS, MAX_POOLED_ELEMENTS, MAX_STRINGS


def least_elements(shape: Shape) -> int:
    """An empty axis counts as 1: NumPy and the strides of a buffer still multiply the others."""
    count = math.prod(shape)
    if isinstance(count, int) and count > 0:
        return count
    return math.prod(max(bounds(size)[0], 1) for size in shape)


def terms(node: Node) -> int:
    """How many products or pooled elements the node combines in all; 0 for other primitives."""
    match node.primitive:
        case "contract" | "scaled_contract":
            each = node.operands[1].shape[-1:]
        case "convolution":
            each = node.operands[1].shape[1:]
        case "reduce_window":
            each = node["window"]
        case _:
            return 0
    return least_elements((*node.result.shape, *each))


def _padded_shape(node: Node) -> Shape:
    """Of the input of a sliding window, as the evaluator and the compiler write it out."""
    shape, padding = node.operands[0].shape, node["padding"]
    if node.primitive == "convolution":
        padding = ((0, 0), *padding, (0, 0))
        if spread := node["input_dilations"]:
            shape = tuple(map(dilated, shape, (1, *spread, 1)))
    return tuple(size + sum(ends) for size, ends in zip(shape, padding, strict=True))


def check_extent(node: Node) -> None:
    shapes = [x.shape for x in node.results]
    if node.primitive in ("convolution", "reduce_window"):
        shapes.append(_padded_shape(node))
    most = MAX_STRINGS if any(x.dtype.kind == "O" for x in node.results) else MAX_INDEX
    for shape in shapes:
        if least_elements(shape) > most:
            raise UnsupportedError(
                f"it needs an array of {list(shape)}, over the limit of {most:,} elements"
            )
    limit = MAX_POOLED_ELEMENTS if node.primitive == "reduce_window" else MAX_MULTIPLY_ADDS
    if terms(node) > limit:
        raise UnsupportedError(f"it combines {terms(node):,} terms, over the limit of {limit:,}")
