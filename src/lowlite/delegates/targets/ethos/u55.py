"""The Ethos-U55."""

import math
from collections.abc import Iterator

from lowlite.delegates import conditions as c
from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import names
from lowlite.delegates.targets.ethos import common, rejections
from lowlite.delegates.targets.ethos import operands as o

LONGEST_AXIS = 1 << 16
_TAKE_INT32 = names("""
    ADD BATCH_MATMUL EXPAND_DIMS FULLY_CONNECTED MIRROR_PAD MUL NEG RESHAPE SQUEEZE SUB SUM
    TRANSPOSE
""")

ethos_u55 = npu = common.ethos("ethos-u55", "Ethos-U55", common.OPERATORS)
common.require_types(
    npu,
    common.NARROW,
    ARG_MAX=(*common.NARROW, "int32", "int64"),
    **dict.fromkeys(_TAKE_INT32, (*common.NARROW, "int32")),
)
npu.takes(
    o.WEIGHTED,
    common.weights_fit(most_8=common.WEIGHT_SUM, most_16=common.WEIGHT_SUM),
    common.bias_fits(bits=40),
)
npu.takes("CONV_2D DEPTHWISE_CONV_2D", rejections.constant_when_taken(what="the weights"))
npu.takes("DEPTHWISE_CONV_2D", c.bounded("stride_h stride_w", most=3))


@npu.failure()
def no_boolean_ends(node: Node) -> Iterator[str]:
    """Needs the graph's inputs and outputs not to be bool, unless they are scalars."""
    graph = node.graph
    for label, tensor in c.labelled(node):
        if tensor.type == "BOOL" and tensor.shape and tensor in graph.inputs + graph.outputs:
            yield f"{label} is bool"


@npu.rule(_TAKE_INT32)
def centred_int32(node: Node) -> Iterator[str]:
    """Needs int32 data to have a zero point of 0."""
    for label, tensor in o.feature_maps(node):
        if tensor.type == "INT32" and any(o.zero_points(tensor)):
            yield f"{label} has zero point {o.zero_points(tensor)[0]}"


@npu.rule("AVERAGE_POOL_2D CONV_2D MAX_POOL_2D", most=3)
def long_strides_unroll(node: Node, most: int) -> Iterator[str]:
    """Needs strides of at most {most} where there is padding or dilation."""
    if o.is_padded(node) or o.dilations(node) != (1, 1):
        for axis, stride, extent in zip("hw", o.strides(node), node.output.shape[1:3], strict=True):
            if stride > most and extent > 1:
                yield f"stride_{axis} is {stride}"


@npu.rule("TRANSPOSE_CONV")
def upsamples_by_two(node: Node) -> Iterator[str]:
    """Needs strides of 1x1 or 2x2, or of 2 along one axis if the input and the kernel have size 1
    along the other."""
    height, width = strides = o.strides(node)
    other = 0 if height == 1 else 1
    is_line = o.data(node).shape[1 + other] == o.kernel(node)[other] == 1
    if not set(strides) <= {1, 2} or (height != width and not is_line):
        yield f"the strides are {height}x{width}"


@npu.rule("BATCH_MATMUL FULLY_CONNECTED", most=LONGEST_AXIS)
def small_int8_product(node: Node, most: int) -> Iterator[str]:
    """Needs int8 data, and at most {most} input and output channels, except in a FULLY_CONNECTED
    with constant weights."""
    x, weights = node.inputs[:2]
    if node.op == "FULLY_CONNECTED" and weights.is_constant:
        return
    if x.type in ("UINT8", "INT16", "INT32"):
        yield f"input 0 is {x.type.lower()}"
    channels = max(x.shape[-2 if node.options.get("adj_x") else -1], node.output.shape[-1])
    if channels > most:
        yield f"there are {channels} channels"


@npu.rule("ARG_MAX", most=127)
def among_few_channels(node: Node, most: int) -> Iterator[str]:
    """Needs the axis to be the last, with at most {most} elements."""
    if o.axes(node) != {-1}:
        yield "the axis is not the last"
    elif (depth := node.inputs[0].shape[-1]) > most:
        yield f"the axis has {depth} elements"


@npu.failure("ARG_MAX")
def within_one_image(node: Node) -> Iterator[str]:
    """Needs the axes before the last three to have size 1."""
    if node.accepted and math.prod((shape := node.inputs[0].shape)[:-3]) > 1:
        yield f"input 0 has shape {list(shape)}"


@npu.failure("CONV_2D", most=3)
def short_depthwise_strides(node: Node, most: int) -> Iterator[str]:
    """Needs strides of at most {most} where each group has one input channel."""
    if node.accepted and node.inputs[0].shape[-1] > node.inputs[1].shape[-1] == 1:
        yield from c.bounded("stride_h stride_w", most=most).findings(node)


@npu.rule("REVERSE_V2")
def reverses_nothing(node: Node) -> Iterator[str]:
    """Needs an empty list of axes, as it cannot reverse any."""
    if count := math.prod(node.inputs[1].shape):
        yield f"the number of axes is {count}"


def _order(node: Node) -> tuple[int, ...]:
    """A TRANSPOSE's permutation, extended to rank 4."""
    order = c.stored_values(node.inputs[1])
    added = max(4 - len(order), 0)
    return (*range(added), *(axis % len(order) + added for axis in order))


@npu.rule("TRANSPOSE")
def simple_int32_transpose(node: Node) -> Iterator[str]:
    """Needs a TRANSPOSE of int32 to swap only the last two axes, or the height and width of one
    image with at most 16384 channels."""
    x, order = node.inputs[0], _order(node)
    if x.type != "INT32" or not order:
        return
    batch, height, width, depth = o.nhwc(x.shape)[-4:]
    allowed: dict[tuple[int, ...], bool] = {
        (0, 1, 2, 3): depth <= 1 << 15,
        (0, 2, 1, 3): batch == 1 and max(height, width) <= LONGEST_AXIS and depth <= 1 << 14,
        (0, 1, 3, 2): max(batch * height, width, depth) <= LONGEST_AXIS,
    }
    if not allowed.get(order):
        yield f"it permutes {list(x.shape)} by {c.stored_values(node.inputs[1])}"


@npu.rule("TRANSPOSE", most=LONGEST_AXIS)
def small_transpose(node: Node, most: int) -> Iterator[str]:
    """Needs at most {most} elements in each axis of one image, and otherwise in all the axes but
    any two."""
    x, order = node.inputs[0], _order(node)
    if x.type.lower() not in common.NARROW or order == tuple(sorted(order)):
        return
    is_image = math.prod(x.shape[:-3]) == 1 and order[:-3] == tuple(range(len(order) - 3))
    if (max(x.shape) if is_image else math.prod(sorted(x.shape)[2:])) > most:
        yield f"input 0 has shape {list(x.shape)}"


def _factor(node: Node) -> float | None:
    """What both axes are scaled by. An axis of size 1 may stay as it is."""
    factors = {new / old for _, old, new in o.resized_axes(node) if (old, new) != (1, 1)}
    if node.options["align_corners"]:
        sizes = zip(node.inputs[0].shape[1:3], node.output.shape[1:3], strict=True)
        factors = {(new - 1) / (old - 1) if old > 1 else 0 for old, new in sizes if new > 1}
    return factors.pop() if len(factors) == 1 else None


@npu.rule("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", factors=(1, 2, 4, 8))
def enlarges_evenly(node: Node, factors: tuple[int, ...]) -> Iterator[str]:
    """Needs one scale factor of {factors}, or a 1x1 input. With `align_corners`, the factor is
    (output - 1) / (input - 1)."""
    before, after = node.inputs[0].shape[1:3], node.output.shape[1:3]
    if before not in ((1, 1), after) and _factor(node) not in factors[1:]:
        yield o.resizing(node)


@npu.rule("RESIZE_BILINEAR")
def doubles_half_pixels(node: Node) -> Iterator[str]:
    """Needs a scale factor of 2 in both axes, or a 1x1 input, with `half_pixel_centers`."""
    doubles = all(new == 2 * old for _, old, new in o.resized_axes(node))
    if node.options["half_pixel_centers"] and not doubles and node.inputs[0].shape[1:3] != (1, 1):
        yield o.resizing(node)
