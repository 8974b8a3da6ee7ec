"""Convolutions whose stride, dilation, grouping or direction is refused, as plainer ones."""

import numpy as np

from lowlite.model import Operator, Tensor
from lowlite.rewrite.library.matrices import require_plain_layer
from lowlite.rewrite.library.padding import dilated
from lowlite.rewrite.rules import Accuracy, encoding, require, require_float, rewrite, zero_point
from lowlite.rewrite.sketch import Sketch, resized

_MOST_EXTRA_WORK = 25  # times the multiply-adds of the node replaced
_SMALL_STRIDES = (3, 2, 1)


def _strides(node: Operator) -> np.ndarray:
    return np.array([node.options["stride_h"], node.options["stride_w"]])


def _dilations(node: Operator) -> np.ndarray:
    return np.array([node.options["dilation_h_factor"], node.options["dilation_w_factor"]])


def _spans(node: Operator, filters: Tensor) -> np.ndarray:
    return np.subtract(filters.shape[1:3], 1) * _dilations(node) + 1


def _require_affordable(factor: float) -> None:
    require(factor <= _MOST_EXTRA_WORK, f"a plainer form would do {factor:.0f} times the work")


def _padded(b: Sketch, node: Operator, x: Tensor, filters: Tensor, rows: int = 0) -> Tensor:
    """The input with the node's own padding made explicit, and some more rows below."""
    reach = np.subtract(node.outputs[0].shape[1:3], 1) * _strides(node) + _spans(node, filters)
    height, width = np.maximum(reach - x.shape[1:3], 0).tolist()
    pairs = [(height // 2, height - height // 2 + rows), (width // 2, width - width // 2)]
    return b.pad(x, [(0, 0), *pairs, (0, 0)])


def _with_strides(b: Sketch, node: Operator, inputs: list[Tensor], strides: list[int]) -> Tensor:
    x, filters, *bias = inputs
    require_plain_layer(node, x, filters)
    steps, shape = (_strides(node) // strides).tolist(), node.outputs[0].shape
    require(max(steps) > 1)
    _require_affordable(steps[0] * steps[1])
    x = _padded(b, node, x, filters)
    sizes = (x.shape[1:3] - _spans(node, filters)) // strides + 1
    options = {"padding": "VALID", "stride_h": strides[0], "stride_w": strides[1]}
    y = b.again([x, filters, *bias], (shape[0], *sizes, shape[3]), **options)
    return b.select(y, {i: range(0, shape[i] * steps[i - 1], steps[i - 1]) for i in (1, 2)})


@rewrite("CONV_2D DEPTHWISE_CONV_2D")
def smaller_stride(b: Sketch, node: Operator, *inputs: Tensor) -> Tensor:
    """A large stride becomes a small one that divides it, and a STRIDED_SLICE of the result."""
    strides = [next(n for n in _SMALL_STRIDES if stride % n == 0) for stride in _strides(node)]
    return _with_strides(b, node, list(inputs), strides)


@rewrite("CONV_2D DEPTHWISE_CONV_2D")
def unit_stride(b: Sketch, node: Operator, *inputs: Tensor) -> Tensor:
    """A stride becomes a STRIDED_SLICE of the result."""
    return _with_strides(b, node, list(inputs), [1, 1])


@rewrite("CONV_2D DEPTHWISE_CONV_2D", Accuracy.ROUNDING)
def dilation_in_filter(
    b: Sketch, node: Operator, x: Tensor, filters: Tensor, *bias: Tensor
) -> Tensor:
    """A dilation becomes zeros between the filter's weights."""
    (down, across), spans = _dilations(node), _spans(node, filters)
    require(max(down, across) > 1)
    require_plain_layer(node, x, filters)
    _require_affordable(spans.prod() / np.prod(filters.shape[1:3]))
    spread = np.full((filters.shape[0], *spans, filters.shape[3]), zero_point(filters), x.dtype)
    spread[:, ::down, ::across] = b.value(filters, "filter")
    return b.again([x, b.stored(spread, filters), *bias], dilation_h_factor=1, dilation_w_factor=1)


@rewrite("CONV_2D DEPTHWISE_CONV_2D", Accuracy.ROUNDING)
def dilation_as_batch(
    b: Sketch, node: Operator, x: Tensor, filters: Tensor, *bias: Tensor
) -> Tensor:
    """A dilation too large for zeros in the filter becomes a batch of interleaved images."""
    dilations, spans = _dilations(node), _spans(node, filters)
    require(spans.prod() > _MOST_EXTRA_WORK * np.prod(filters.shape[1:3]))
    require(_strides(node).max() == 1, "it has both a stride and a large dilation")
    require_plain_layer(node, x, filters)
    x = _padded(b, node, x, filters)
    extra = np.stack([[0, 0], np.negative(x.shape[1:3]) % dilations], axis=1).astype(np.int32)
    batch, sizes = x.shape[0] * dilations.prod(), (x.shape[1:3] + extra[:, 1]) // dilations
    block, output = dilations.tolist(), node.outputs[0]
    x = b.emit("SPACE_TO_BATCH_ND", [x, block, extra], (batch, *sizes, x.shape[3]))
    shape = (batch, *(sizes - filters.shape[1:3] + 1), output.shape[3])
    y = b.again(
        [x, filters, *bias], shape, padding="VALID", dilation_h_factor=1, dilation_w_factor=1
    )
    return b.emit("BATCH_TO_SPACE_ND", [y, block, extra], output.shape)


@rewrite("DEPTHWISE_CONV_2D")
def multiplier_as_repeat(
    b: Sketch, node: Operator, x: Tensor, filters: Tensor, *bias: Tensor
) -> Tensor:
    """A depth multiplier becomes a repeat of each input channel."""
    multiplier = filters.shape[3] // x.shape[3]
    require(multiplier > 1 or node.options["depth_multiplier"] != 1)
    x = b.take(x, 3, np.arange(x.shape[3]).repeat(multiplier))
    return b.again([x, filters, *bias], depth_multiplier=1)


@rewrite("DEPTHWISE_CONV_2D", Accuracy.ROUNDING)
def taller_filter(b: Sketch, node: Operator, x: Tensor, filters: Tensor, *bias: Tensor) -> Tensor:
    """A depthwise filter of one row gets a second row of zeros."""
    require(filters.shape[1] == 1)
    require_plain_layer(node, x, filters)
    row = b.value(filters, "filter")
    taller = b.stored(np.hstack([row, np.full_like(row, zero_point(filters))]), filters)
    x = _padded(b, node, x, filters, rows=1)
    return b.again([x, taller, *bias], padding="VALID", dilation_h_factor=1)


@rewrite("DEPTHWISE_CONV_2D", Accuracy.ROUNDING)
def depthwise_as_groups(
    b: Sketch, node: Operator, x: Tensor, filters: Tensor, bias: Tensor | None = None
) -> Tensor:
    """DEPTHWISE_CONV_2D becomes a CONV_2D with a group for each channel."""
    require_plain_layer(node, x, filters)
    require(bias and x.type != "UINT8")
    grouped = b.stored(b.value(filters, "filter").transpose(3, 1, 2, 0), filters, axis=0)
    options = {name: value for name, value in node.options.items() if name != "depth_multiplier"}
    return b.emit("CONV_2D", [x, grouped, bias], node.outputs[0].shape, node.outputs[0], **options)


def _channels(b: Sketch, tensor: Tensor, chosen: slice) -> Tensor:
    values, quantization = b.value(tensor, "filter and bias")[chosen], tensor.quantization
    if not quantization or len(encoding(tensor)[1]) <= 1:
        return b.stored(values, tensor)
    scale, zero_points = quantization.scale[chosen], quantization.zero_point[chosen]
    return b.stored(values, tensor, scale=scale, zero_point=zero_points)


@rewrite("CONV_2D")
def groups_as_slices(
    b: Sketch, node: Operator, x: Tensor, filters: Tensor, *bias: Tensor
) -> Tensor:
    """A grouped CONV_2D becomes a plain one for each group, and their CONCATENATION."""
    depth = filters.shape[3]
    require(x.shape[3] > depth > 1)
    require_plain_layer(node, x, filters)
    units, parts = filters.shape[0] * depth // x.shape[3], []
    for group in range(x.shape[3] // depth):
        chosen = slice(group * units, (group + 1) * units)
        inputs = [b.select(x, {3: range(group * depth, (group + 1) * depth)})]
        inputs += [_channels(b, tensor, chosen) for tensor in (filters, *bias) if tensor]
        parts.append(b.again(inputs, resized(node.outputs[0].shape, 3, units)))
    return b.join(parts, 3)


@rewrite("TRANSPOSE_CONV", Accuracy.STEP)
def transposed_as_convolution(
    b: Sketch, node: Operator, _: Tensor, filters: Tensor, x: Tensor, bias: Tensor | None = None
) -> Tensor:
    """TRANSPOSE_CONV becomes a CONV_2D with a flipped filter, on the input spaced with zeros."""
    require_plain_layer(node, x, filters)
    output, strides, taps = node.outputs[0], _strides(node), np.array(filters.shape[1:3])
    _require_affordable(strides.prod())
    sizes = np.array(output.shape[1:3])
    # LiteRT pads as the forward convolution of the output would.
    is_same = node.options["padding"] == "SAME"
    forward = (sizes + strides - (1 if is_same else taps)) // strides
    before = taps - 1 - np.maximum((forward - 1) * strides + taps - sizes, 0) // 2
    x = dilated(b, x, [1, *strides.tolist(), 1], None)
    after = sizes + taps - 1 - before - x.shape[1:3]
    x = b.pad(x, [(0, 0), *zip(before, after, strict=True), (0, 0)])
    turned = b.stored(b.value(filters, "filter")[:, ::-1, ::-1], filters)
    zeros = np.zeros(output.shape[3], np.float32 if x.type == "FLOAT32" else np.int32)
    activation = node.options["fused_activation_function"]
    options = {"padding": "VALID", "fused_activation_function": activation}
    return b.emit("CONV_2D", [x, turned, bias or zeros], output.shape, output, **options)


@rewrite("CUSTOM:Convolution2DTransposeBias", Accuracy.ROUNDING)
def mediapipe_as_transposed(
    b: Sketch, node: Operator, x: Tensor, filters: Tensor, bias: Tensor
) -> Tensor:
    """MediaPipe's Convolution2DTransposeBias becomes TRANSPOSE_CONV."""
    require_float(x, filters, bias)
    # The options are a C struct, in which 1 is SAME and 2 is VALID.
    mode, stride_w, stride_h = np.frombuffer(node.custom_options, "<i4", count=3).tolist()
    output, padding = node.outputs[0], {1: "SAME", 2: "VALID"}[mode]
    options = {"padding": padding, "stride_h": stride_h, "stride_w": stride_w}
    return b.emit(
        "TRANSPOSE_CONV", [output.shape, filters, x, bias], output.shape, output, **options
    )


@rewrite("CONV_3D", Accuracy.ROUNDING)
def volume_as_images(
    b: Sketch, node: Operator, x: Tensor, filters: Tensor, bias: Tensor | None = None
) -> Tensor:
    """CONV_3D becomes a CONV_2D on a batch of planes, with the filter's depth in the channels."""
    require_float(x, filters)
    options, (batch, count, *image) = dict(node.options), node.outputs[0].shape
    stride, gap = options.pop("stride_d"), options.pop("dilation_d_factor")
    (taps, height, width, channels, units), (_, depth, rows, columns, _) = filters.shape, x.shape
    span = (count - 1) * stride + 1
    extra = max(span + (taps - 1) * gap - depth, 0)
    x = b.reshape(x, (batch, depth, rows * columns, channels))
    x = b.pad(x, [(0, 0), (extra // 2, extra - extra // 2), (0, 0), (0, 0)])
    shifts = [b.select(x, {1: range(i * gap, i * gap + span, stride)}) for i in range(taps)]
    planes = b.reshape(b.join(shifts, 3), (batch * count, rows, columns, taps * channels))
    flat = b.value(filters, "filter").transpose(4, 1, 2, 0, 3).reshape(units, height, width, -1)
    zeros = np.zeros(units, np.float32)
    return b.emit("CONV_2D", [planes, flat, bias or zeros], (batch * count, *image), **options)
