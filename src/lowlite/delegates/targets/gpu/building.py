"""What the delegate's parsers need of the nodes that it has chosen.

By then there is no way back to the CPU for one node. `ModifyGraphWithDelegate` returns an error,
and the application runs the whole model on the CPU, or not at all.
"""

import math
from collections.abc import Iterator

from lowlite.delegates.conditions import activation, input_rank, option, stored_values
from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import Target, advises, failure, warning
from lowlite.delegates.targets.gpu.compatibility import ACTIVATIONS, BINARY, COMPARISONS, RELUS
from lowlite.delegates.targets.gpu.operands import (
    bhwc,
    computed,
    computed_inputs,
    computed_tensors,
    constants,
    fixed,
    not_fixed,
)
from lowlite.delegates.targets.mediapipe import TRANSPOSED_CONVOLUTION
from lowlite.delegates.targets.shared import KEEP_AN_AXIS
from lowlite.model import Tensor

_BYTES = ("INT8", "UINT8")


def _scale_count(tensor: Tensor) -> int:
    return len(tensor.quantization.scale) if tensor.quantization else 0


@advises(KEEP_AN_AXIS)
@failure
def no_scalars(node: Node) -> Iterator[str]:
    """Needs computed tensors of rank 1 or more."""
    for label, tensor in computed_tensors(node):
        if not tensor.shape:
            yield f"{label} has rank 0"


@advises("Quantize activations with one scale for each tensor.")
@failure
def one_scale(node: Node) -> Iterator[str]:
    """Needs one scale for each computed int8 or uint8 tensor."""
    for label, tensor in computed_tensors(node):
        if tensor.type in _BYTES and _scale_count(tensor) != 1:
            yield f"{label} has {_scale_count(tensor)} scales"


@failure
def no_variables(node: Node) -> Iterator[str]:
    """Needs variable tensors to be read by LSTM alone."""
    for label, tensor in computed_tensors(node):
        if tensor.is_variable and node.op != "LSTM":
            yield f"{label} is a variable"


@advises("Convert the model with float16 or int8 weights.")
@failure
def readable(node: Node, positions: tuple[int, ...]) -> Iterator[str]:
    """Needs weights and constant operands to be float32, float16, or dense and quantized int8 or
    uint8."""
    for label, tensor in constants(node, positions):
        name = tensor.type.lower()
        if tensor.type not in ("FLOAT32", "FLOAT16", "INT32", "BOOL", *_BYTES):
            yield f"{label} is {name}"
        elif tensor.type in _BYTES and tensor.sparsity:
            yield f"{label} is sparse {name}"
        elif tensor.type in _BYTES and not _scale_count(tensor):
            yield f"{label} is {name} with no scale for the tensor or its channels"


@advises("Reshape the operands so that the constant has that rank, and the result back.")
@failure
def constant_rank(node: Node, positions: tuple[int, ...], rank: int) -> Iterator[str]:
    """Needs a constant operand to have rank {rank}."""
    for label, tensor in constants(node, positions):
        if len(tensor.shape) != rank:
            yield f"{label} is a constant of rank {len(tensor.shape)}"


@failure
def no_constants(node: Node) -> Iterator[str]:
    """Needs every input to be computed."""
    for label, _ in constants(node, ()):
        yield f"{label} is constant"


@failure
def constant_without_batch(node: Node) -> Iterator[str]:
    """Needs a constant operand of rank 4 to have a batch of 1."""
    for label, tensor in constants(node, ()):
        if len(tensor.shape) == 4 and tensor.shape[0] != 1:
            yield f"{label} has shape {list(tensor.shape)}"


@failure
def distinct_inputs(node: Node) -> Iterator[str]:
    """Needs the computed inputs to be different tensors."""
    if node.op == "PACK":
        # An input that must be reshaped to fit the result is a new tensor each time.
        shape, axis = list(node.output.shape), node.options["axis"]
        shape[axis] = 1
        if bhwc(node.inputs[0]) != bhwc(Tensor("", tuple(shape), node.output.type)):
            return
    first: dict[Tensor, int] = {}
    for position in computed(node):
        if (earlier := first.setdefault(node.inputs[position], position)) != position:
            yield f"input {position} is input {earlier} again"


@failure
def weights_before_bias(node: Node, data: int) -> Iterator[str]:
    """Needs a second computed input to be the weights."""
    if len(positions := computed(node)) == 2 and 1 not in positions and data in positions:
        yield f"the computed inputs are {positions}"


@failure
def computed_filter_is_plain(node: Node) -> Iterator[str]:
    """Needs constant weights for groups or a depth multiplier."""
    channels, depth = node.inputs[0].shape[-1], node.inputs[1].shape[-1]
    if 1 in computed(node) and channels != depth:
        yield f"the weights are computed, with {depth} channels for the input's {channels}"


@failure
def rows_are_channels(node: Node) -> Iterator[str]:
    """Needs an input of rank 2 or more whose last axis is the depth of the constant weights."""
    x, depth = node.inputs[0], node.inputs[1].shape[-1]
    if 1 not in computed(node) and bhwc(x)[3] != depth:
        yield f"the input has shape {list(x.shape)} for a depth of {depth}"


@failure
def lstm_without_batch(node: Node) -> Iterator[str]:
    """Needs a batch of 1 for the full kernel."""
    if node.options["kernel_type"] == "FULL" and (batch := node.inputs[19].shape[0]) != 1:
        yield f"the cell state has a batch of {batch}"


@failure
def slope_fits(node: Node) -> Iterator[str]:
    """Needs a slope for each channel, or one for each row, column and channel."""
    image, slopes = bhwc(node.inputs[0])[1:], node.inputs[1].shape
    is_vector = slopes and math.prod(slopes[:-1]) == 1
    if not (slopes[-1] == image[-1] if is_vector else slopes in (image, (1, *image))):
        yield f"the slopes have shape {list(slopes)} for {list(node.inputs[0].shape)}"


@failure
def constant_choices(node: Node) -> Iterator[str]:
    """Needs a constant choice to have one element or rank 4; input 2 may have rank 3."""
    for position, ranks in ((1, (4,)), (2, (3, 4))):
        for label, tensor in constants(node, (position,)):
            if math.prod(tensor.shape) > 1 and len(tensor.shape) not in ranks:
                yield f"{label} is a constant of rank {len(tensor.shape)}"


@failure
def forward_strides(node: Node) -> Iterator[str]:
    """Needs positive strides."""
    if min(strides := stored_values(node.inputs[3]), default=1) < 1:
        yield f"the strides are {strides}"


@failure
def slice_as_written(node: Node) -> Iterator[str]:
    """Needs bounds that lie inside each axis. At rank 3 it reads the first axis as a height of 1,
    so it needs that axis to be masked or of size 1."""
    begins, ends, strides = (stored_values(tensor) for tensor in node.inputs[1:4])
    if not (begins and ends and strides) or min(strides) < 1:
        return
    if len(begins) < 3:
        yield f"there are bounds for {len(begins)} axes"
        return
    extents, whole = bhwc(node.inputs[0]), 4 - len(begins)
    sizes = list(extents[:whole])
    for axis, (begin, end, stride) in enumerate(zip(begins, ends, strides, strict=True)):
        extent = extents[whole + axis]
        begin = 0 if node.options["begin_mask"] >> axis & 1 else begin + extent * (begin < 0)
        end = extent if node.options["end_mask"] >> axis & 1 else end + extent * (end < 0)
        sizes.append(int((end - begin + stride - 1) / stride))
    if tuple(sizes) != bhwc(node.output):
        yield f"it slices shape {list(node.inputs[0].shape)} from {begins} to {ends}"


@warning
def ignores(node: Node, options: tuple[str, ...]) -> Iterator[str]:
    """Setting {options} has no effect, so the result is wrong."""
    for name in options:
        yield from option(name, False).findings(node)


def _declare_operands(target: Target) -> None:
    unchecked = (
        f"{RELUS} PRELU SOFTMAX CUMSUM ONE_HOT SELECT SELECT_V2 GATHER BATCH_MATMUL CONV_2D "
        f"DEPTHWISE_CONV_2D {TRANSPOSED_CONVOLUTION} RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR "
        "MIRROR_PAD PAD PADV2 RESHAPE SLICE SPLIT_V STRIDED_SLICE TILE TRANSPOSE UNPACK"
    )
    target.takes(unchecked, not_fixed(position=0).failing)
    target.takes("SPLIT", not_fixed(position=1).failing)
    target.takes("TRANSPOSE_CONV", not_fixed(position=2).failing)
    target.takes(f"ADD ADD_N MUL {COMPARISONS}", computed_inputs(counts=(1, 2)).failing)
    target.takes(
        f"ADD ADD_N MUL {BINARY} {COMPARISONS}", readable(positions=()), constant_without_batch
    )
    target.takes(
        f"{BINARY} {COMPARISONS} BATCH_MATMUL FULLY_CONNECTED PACK SELECT SELECT_V2",
        distinct_inputs,
    )
    target.takes(
        "CONCATENATION DENSIFY DEQUANTIZE",
        readable(positions=()),
        constant_rank(positions=(), rank=4),
    )
    target.takes("PACK", no_constants)
    target.takes("SELECT SELECT_V2", readable(positions=(1, 2)), constant_choices)
    target.takes("PRELU", fixed(position=1).failing, readable(positions=(1,)), slope_fits)


def declare(target: Target) -> None:
    target.require(no_scalars, one_scale, no_variables)
    _declare_operands(target)
    layers = "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED"
    target.takes(
        f"{layers} BATCH_MATMUL TRANSPOSE_CONV {TRANSPOSED_CONVOLUTION}", readable(positions=(1,))
    )
    target.takes(layers, weights_before_bias(data=0))
    target.takes("TRANSPOSE_CONV", weights_before_bias(data=2))
    target.takes(TRANSPOSED_CONVOLUTION, fixed(position=1).failing)
    target.takes("CONV_2D DEPTHWISE_CONV_2D", computed_filter_is_plain)
    target.takes("BATCH_MATMUL FULLY_CONNECTED", constant_rank(positions=(1,), rank=2))
    target.takes("LSTM", lstm_without_batch)
    target.takes("FULLY_CONNECTED", rows_are_channels)
    target.takes("ADD CONCATENATION FULLY_CONNECTED", activation(ACTIVATIONS).failing)
    target.takes("STRIDED_SLICE", forward_strides, slice_as_written)
    target.takes("TRANSPOSE", input_rank(2, 4, 0).failing)
    target.takes("BATCH_MATMUL", ignores(options=("adj_x", "adj_y")))
    target.takes("CUMSUM", ignores(options=("exclusive", "reverse")))
