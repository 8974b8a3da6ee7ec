"""What Vela requires of a node on every Ethos-U."""

import math
from collections.abc import Iterator

import numpy as np

from lowlite.delegates import conditions as c
from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import Target, names, rule
from lowlite.delegates.targets.ethos import dilated, rejections, schedule
from lowlite.delegates.targets.ethos import operands as o
from lowlite.model import Tensor

OPERATORS = names("""
    ABS ADD ARG_MAX AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION CONV_2D DEPTHWISE_CONV_2D ELU EXP
    EXPAND_DIMS FULLY_CONNECTED GELU HARD_SWISH LEAKY_RELU LOG LOGISTIC MAXIMUM MAX_POOL_2D MEAN
    MINIMUM MIRROR_PAD MUL NEG PACK PAD PADV2 PRELU QUANTIZE REDUCE_MAX REDUCE_MIN RELU RELU6
    RELU_0_TO_1 RELU_N1_TO_1 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 RSQRT SLICE
    SOFTMAX SPLIT SPLIT_V SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM TANH TILE TRANSPOSE
    TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK
""")
_NEED_NO_SCALE = names("""
    ARG_MAX ASSIGN_VARIABLE EXPAND_DIMS GATHER MIRROR_PAD PAD PADV2 QUANTIZE READ_VARIABLE
    REDUCE_ALL REDUCE_ANY SCATTER_ND SELECT SELECT_V2 TRANSPOSE
""")
IGNORE_ZERO_POINTS = names("""
    AVERAGE_POOL_2D DIV RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR UNIDIRECTIONAL_SEQUENCE_LSTM
    ASSIGN_VARIABLE READ_VARIABLE
""")
# Where the file gives their result no shape, Vela takes that of the inputs.
_INFER_SHAPE = names("""
    ABS ADD DIV ELU EQUAL GELU GREATER GREATER_EQUAL LEAKY_RELU LOGICAL_AND LOGICAL_NOT LOGICAL_OR
    MAXIMUM MINIMUM MUL NEG NOT_EQUAL QUANTIZE SUB
""")
NARROW = ("int8", "uint8", "int16")
WEIGHT_SUM = 127 << 16


@rule
def typed(node: Node, types: tuple[str, ...]) -> Iterator[str]:
    """Needs the data to be {types}."""
    for label, tensor in o.feature_maps(node):
        if tensor.type.lower() not in types:
            yield f"{label} is {tensor.type.lower()}"


@rule
def static(node: Node) -> Iterator[str]:
    """Needs shape signatures with -1 in the first axis at most."""
    for label, tensor in c.labelled(node):
        if -1 in (tensor.shape_signature or ())[1:]:
            yield f"{label} has the signature {list(tensor.shape_signature or ())}"


def _has_shape(node: Node, tensor: Tensor) -> bool:
    if tensor.shape or tensor.is_constant:
        return True
    writer = node.graph.producer(tensor)
    if writer is None or writer.op not in _INFER_SHAPE:
        return False
    return all(_has_shape(writer, each) for each in writer.inputs)


@rule
def shaped(node: Node) -> Iterator[str]:
    """Needs every tensor that is not constant to have rank 1 or more."""
    for label, tensor in c.labelled(node):
        if tensor.type != "RESOURCE" and not _has_shape(node, tensor):
            yield f"{label} has rank 0"


@rule
def quantized(node: Node) -> Iterator[str]:
    """Needs 8-bit and 16-bit data and weights to have a scale and a zero point."""
    weights = c.selected(node, "input", (1,)) if node.op in o.WEIGHTED else ()
    for label, tensor in (*o.feature_maps(node), *weights):
        if tensor.type.lower() in NARROW and not o.scales(tensor):
            yield f"{label} has no quantization"


@rule
def per_tensor(node: Node) -> Iterator[str]:
    """Needs one scale for each tensor."""
    for label, tensor in c.labelled(node):
        if (count := len(o.scales(tensor))) > 1:
            yield f"{label} has {count} scales"


@rule
def weights_fit(node: Node, most_8: int, most_16: int) -> Iterator[str]:
    """Needs the absolute weights of an output channel to sum to at most {most_8} for 8-bit data,
    and {most_16} for 16-bit data."""
    weights = node.inputs[1]
    most = most_16 if o.data(node).type == "INT16" else most_8
    axis = -1 if node.op == "DEPTHWISE_CONV_2D" else 0
    channels = weights.shape[axis]
    could_overflow = 255 * math.prod(weights.shape) >= most * channels
    if could_overflow and weights.buffer and weights.type in ("INT8", "UINT8"):
        rows = np.moveaxis(weights.data, axis, 0).reshape(channels, -1)
        centres = np.array(o.zero_points(weights) or [0], np.int16)[:, None]
        if (largest := np.abs(rows - centres).sum(1, dtype=np.int64).max()) > most:
            yield f"the weights of one channel sum to {largest}"


@rule
def plain_bias(node: Node) -> Iterator[str]:
    """Needs the bias to be a constant int32 or int64 vector."""
    if (bias := o.bias(node)) is None:
        return
    if not bias.is_constant:
        yield "the bias is not constant"
    if bias.type not in ("INT32", "INT64"):
        yield f"the bias is {bias.type.lower()}"
    if math.prod(bias.shape[:-1]) > 1:
        yield f"the bias has shape {list(bias.shape)}"


@rule
def bias_fits(node: Node, bits: int) -> Iterator[str]:
    """Needs biases below 2^{bits}."""
    bias = o.bias(node)
    values = c.stored_values(bias) if bias and bias.type == "INT64" else []
    if (largest := max(values, default=0)) >= 1 << bits:
        yield f"a bias is {largest}"


@rule
def unscaled(node: Node) -> Iterator[str]:
    """Needs both inputs to have the output's scale and zero point."""
    wanted = o.scales(node.output), o.zero_points(node.output)
    for label, tensor in c.selected(node, "input", ()):
        if (o.scales(tensor), o.zero_points(tensor)) != wanted:
            yield f"{label} is quantized differently"


@rule
def window_fits(node: Node, height: int, area: int) -> Iterator[str]:
    """Needs a window of at most {height} rows and {area} elements."""
    rows, columns = o.kernel(node)
    if rows > height or rows * columns > area:
        yield f"the window is {rows}x{columns}"


@rule
def padded_window_fits(node: Node, most: int) -> Iterator[str]:
    """Needs a window of at most {most}x{most} where the input is padded."""
    rows, columns = o.kernel(node)
    if max(rows, columns) > most and o.is_padded(node):
        yield f"the window is {rows}x{columns} with SAME padding"


@rule
def whole_transposed_output(node: Node) -> Iterator[str]:
    """Needs the output's size to be the input's times the stride, plus with VALID padding what the
    kernel exceeds the stride by."""
    sizes = o.data(node).shape[1:3], node.output.shape[1:3], o.kernel(node), o.strides(node)
    for name, old, new, window, stride in zip(("height", "width"), *sizes, strict=True):
        overhang = max(window - stride, 0) if node.options["padding"] == "VALID" else 0
        if new != old * stride + overhang:
            yield f"the {name} goes from {old} to {new} with stride {stride}"


@rule
def few_rows(node: Node, most: int) -> Iterator[str]:
    """Needs height times width to be at most {most}."""
    if (rows := math.prod(node.inputs[0].shape[-3:-1])) > most:
        yield f"height times width is {rows}"


@rule
def one_image(node: Node) -> Iterator[str]:
    """Needs a batch of 1."""
    if (batch := o.nhwc(node.inputs[0].shape)[-4]) > 1:
        yield f"the batch is {batch}"


@rule
def mean_of_channels(node: Node) -> Iterator[str]:
    """Needs the height, width or depth to be 1 for a mean over the last axis."""
    if -1 in o.axes(node) and 1 not in o.nhwc(node.inputs[0].shape)[1:4]:
        yield f"input 0 has shape {list(node.inputs[0].shape)}"


@rule
def short_mean(node: Node, most: int) -> Iterator[str]:
    """Needs each reduced axis to have at most {most} elements, and all of them together at most
    2^24 for int8, 2^23 for uint8 and 2^16 for int16."""
    x = node.inputs[0]
    extents = [x.shape[axis] for axis in sorted(o.axes(node))]
    bits = {"UINT8": 23, "INT16": 16}.get(x.type, 24)
    if max(extents, default=0) > most or math.prod(extents) > 1 << bits:
        yield f"it reduces {'x'.join(map(str, extents))} elements"


@rule
def spatial_steps(node: Node) -> Iterator[str]:
    """Needs positive strides, which are 1 except along the height and width."""
    rank, steps = len(node.inputs[0].shape), c.stored_values(node.inputs[3])
    axis = 0
    for place, step in enumerate(steps):
        if node.options["ellipsis_mask"] >> place & 1:
            axis = rank - (len(steps) - place - 1)
            continue
        if step < 0 or (step != 1 and axis - rank not in (-3, -2)):
            yield f"axis {axis} has stride {step}"
        axis += 1


@rule
def absent(node: Node, what: str, positions: range) -> Iterator[str]:
    """Needs an LSTM without {what}."""
    for label, _ in c.selected(node, "input", tuple(positions)):
        yield f"{label} is present"


@rule
def input_gate(node: Node) -> Iterator[str]:
    """Needs an LSTM with an input gate of its own (no CIFG)."""
    if node.input(1) is None or node.input(5) is None:
        yield "the input gate has no weights"


def ethos(name: str, title: str, operators: tuple[str, ...]) -> Target:
    """A target that takes the operators, under the rules that do not depend on the NPU."""
    npu = Target(
        name,
        title,
        revision="Vela 5.2.0",
        verified="against Vela, by which nodes are left in the file that it writes",
        reads_refused=True,
        removes=schedule.unused_nodes,
        partitions=schedule.partitions,
    )
    npu.takes(operators, static, shaped)
    npu.takes([op for op in operators if op not in _NEED_NO_SCALE], quantized)
    npu.takes([op for op in operators if op not in o.WEIGHTED], per_tensor)
    npu.takes(o.WEIGHTED, c.input_types("INT8 UINT8", 1), plain_bias)
    npu.takes("MEAN PAD MIRROR_PAD TRANSPOSE", c.constant(1))
    npu.takes("PADV2 SLICE", c.constant(1, 2))
    npu.takes("STRIDED_SLICE", c.constant(1, 2, 3), spatial_steps)
    npu.takes("MAXIMUM MINIMUM", unscaled)
    npu.takes("AVERAGE_POOL_2D MAX_POOL_2D", window_fits(height=256, area=1 << 16))
    npu.takes("AVERAGE_POOL_2D", padded_window_fits(most=8))
    npu.takes("TRANSPOSE_CONV", whole_transposed_output)
    npu.takes("SOFTMAX", few_rows(most=1 << 16))
    npu.takes("TRANSPOSE", c.rank(8))
    npu.takes("MEAN", one_image, mean_of_channels, short_mean(most=4096))
    npu.takes("LOG", c.same_type())
    npu.takes(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        input_gate,
        absent(what="peepholes", positions=range(9, 12)),
        absent(what="a projection", positions=range(16, 18)),
        absent(what="layer normalization", positions=range(20, 24)),
    )
    npu.takes("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", dilated.around_a_convolution)
    npu.require(schedule.lost_assignment)
    rejections.add_to(npu)
    return npu


def require_types(npu: Target, default: tuple[str, ...], **others: tuple[str, ...]) -> None:
    """Give each operator its types. Vela makes a lookup table of some, which limits those."""
    tables = {"ELU": ("int8",), "GELU": ("int8", "uint8"), "MEAN": NARROW}
    tables |= dict.fromkeys(("LOG", "RSQRT"), ("int8", "int16"))
    for op, rules in npu.operators.items():
        if op != "VAR_HANDLE":
            rules.insert(0, typed(types=(tables | others).get(op, default)))
