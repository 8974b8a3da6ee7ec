"""A node's operands as Vela reads them. A *feature map* is data, not a weight or a parameter."""

from collections.abc import Iterator

from lowlite.delegates.conditions import labelled, stored_values
from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import names
from lowlite.model import Tensor

_ONE_MAP = names("""
    ARG_MAX BATCH_TO_SPACE_ND CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED MEAN MIRROR_PAD PAD PADV2
    PRELU REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN RESHAPE RESIZE_BILINEAR
    RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SLICE SPACE_TO_BATCH_ND SPLIT_V STRIDED_SLICE SUM TILE
    TRANSPOSE UNIDIRECTIONAL_SEQUENCE_LSTM
""")
# The inputs that are feature maps. Of any other operator all are, even the axis of EXPAND_DIMS.
_MAPS = dict.fromkeys(_ONE_MAP, (0,)) | {
    "ASSIGN_VARIABLE": (1,),
    "READ_VARIABLE": (1,),
    "SCATTER_ND": (0, 1),
    "SPLIT": (1,),
    "TRANSPOSE_CONV": (2,),
}
WEIGHTED = names("CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV")


def feature_maps(node: Node) -> list[tuple[str, Tensor]]:
    return labelled(node, *_MAPS.get(node.op, ()))


def data(node: Node) -> Tensor:
    """The first feature map."""
    return feature_maps(node)[0][1]


def bias(node: Node) -> Tensor | None:
    return node.input(3 if node.op == "TRANSPOSE_CONV" else 2)


def scales(tensor: Tensor) -> list[float]:
    return tensor.quantization.scale.tolist() if tensor.quantization else []


def zero_points(tensor: Tensor) -> list[int]:
    return tensor.quantization.zero_point.tolist() if tensor.quantization else []


def nhwc(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape with leading ones, up to rank 4."""
    return (1,) * (4 - len(shape)) + shape


def axes(node: Node) -> set[int]:
    """The axes that input 1 lists, counted from the end: the last is -1."""
    rank = len(node.inputs[0].shape)
    return {axis - rank if axis >= 0 else axis for axis in stored_values(node.inputs[1])}


def kernel(node: Node) -> tuple[int, ...]:
    """The height and width of a convolution's or a pool's window, before dilation."""
    if node.op in WEIGHTED:
        return nhwc(node.inputs[1].shape)[1:3]
    return node.options["filter_height"], node.options["filter_width"]


def strides(node: Node) -> tuple[int, int]:
    return node.options["stride_h"], node.options["stride_w"]


def dilations(node: Node) -> tuple[int, int]:
    return node.options.get("dilation_h_factor", 1), node.options.get("dilation_w_factor", 1)


def is_padded(node: Node) -> bool:
    """Whether a window reaches past the input. With SAME padding, it may still not."""
    sizes = zip(
        nhwc(data(node).shape)[1:3], kernel(node), strides(node), dilations(node), strict=True
    )
    return node.options["padding"] == "SAME" and any(
        dilation * (window - 1) + 1 > (extent % stride or stride)
        for extent, window, stride, dilation in sizes
    )


def resized_axes(node: Node) -> Iterator[tuple[str, int, int]]:
    """The height and the width, each with two lengths whose ratio is its scale factor."""
    before, after = nhwc(node.inputs[0].shape), nhwc(node.output.shape)
    for name, old, new in zip(("height", "width"), before[1:3], after[1:3], strict=True):
        corner = int(node.options["align_corners"] and old > 1)
        yield name, old - corner, new - corner


def resizing(node: Node) -> str:
    before, after = nhwc(node.inputs[0].shape), nhwc(node.output.shape)
    return f"it resizes {before[1]}x{before[2]} to {after[1]}x{after[2]}"
