"""The checks that Arm NN's visitors make before they ask any backend."""

import math
from collections.abc import Iterator

from lowlite.delegates.conditions import (
    activation,
    at_least,
    bounded,
    constant,
    input_count,
    input_rank,
    input_types,
    labelled,
    option,
    output_count,
    output_types,
    rank,
    stored_values,
)
from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import Target, warning
from lowlite.delegates.targets.shared import dropped_activation, one_for_each_axis

armnn = Target(
    "armnn",
    title="Arm NN",
    revision="Arm NN's classic delegate: dispatch at 02d4046a0f (2024), visitors at 07169c8cc8 "
    "(2023), padding as of 2022 and CpuRef at 02300aa646; newer releases may accept more",
    verified="Compared with the delegate of release 23.08 on CpuRef, except for later operators. A "
    "warning that names no release is read from the source. For CpuAcc and GpuAcc only a refusal "
    "is certain.",
    static_only=True,
    backends=("CpuRef",),
    known_backends=("CpuRef", "CpuAcc", "GpuAcc"),
)

TYPES = "FLOAT32 FLOAT16 BOOL UINT8 INT8 INT16 INT32 INT64"
ACTIVATIONS = "RELU RELU6 LOGISTIC TANH ELU HARD_SWISH LEAKY_RELU GELU"
UNARY = "ABS CEIL EXP LOG NEG RSQRT SIN SQRT"
ARITHMETIC = "ADD SUB MUL DIV MAXIMUM MINIMUM POW SQUARED_DIFFERENCE FLOOR_DIV"
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
CONVOLUTIONS = "CONV_2D CONV_3D DEPTHWISE_CONV_2D"
POOLS = "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D"
POOLS_3D = "CUSTOM:AveragePool3D CUSTOM:MaxPool3D"
NORMALIZATIONS = "L2_NORMALIZATION LOCAL_RESPONSE_NORMALIZATION"
REDUCTIONS = "SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD"
RESIZES = "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR"
LSTMS = "LSTM UNIDIRECTIONAL_SEQUENCE_LSTM"
FUSING = f"ADD SUB MUL DIV {CONVOLUTIONS} FULLY_CONNECTED {POOLS} CONCATENATION"

takes = armnn.takes
one_output = output_count(1)

armnn.require(input_types(TYPES), output_types(TYPES), rank(5))

takes(
    f"""{ACTIVATIONS} {UNARY} FLOOR LOGICAL_NOT {POOLS} {POOLS_3D} SOFTMAX LOG_SOFTMAX SQUEEZE
    {NORMALIZATIONS} SPACE_TO_DEPTH DEPTH_TO_SPACE SHAPE CAST QUANTIZE DEQUANTIZE""",
    input_count(1),
    one_output,
)
takes(
    f"""{ARITHMETIC} {COMPARISONS} LOGICAL_AND LOGICAL_OR PRELU BATCH_MATMUL MEAN {REDUCTIONS}
    ARG_MAX ARG_MIN EXPAND_DIMS TRANSPOSE GATHER GATHER_ND TILE BROADCAST_TO REVERSE_V2 {RESIZES}
    FILL""",
    input_count(2),
    one_output,
)
takes(
    "TRANSPOSE_CONV SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND SLICE SCATTER_ND",
    input_count(3),
    one_output,
)
takes("STRIDED_SLICE", input_count(4), one_output)
takes("RESHAPE", input_count(1, 2), one_output)
takes(f"{CONVOLUTIONS} FULLY_CONNECTED CONCATENATION", at_least(2), one_output)
takes("PACK", at_least(1), one_output)
takes("UNPACK", input_count(1))
takes("SPLIT", input_count(2))
takes("SPLIT_V", input_count(3))
takes(LSTMS, at_least(2))

takes(FUSING, activation("NONE RELU RELU6 RELU_N1_TO_1 TANH"))
takes(f"{CONVOLUTIONS} TRANSPOSE_CONV", bounded("stride_h stride_w", least=0))
takes(CONVOLUTIONS, bounded("dilation_h_factor dilation_w_factor", least=0))
takes("CONV_3D", bounded("stride_d dilation_d_factor", least=0))
takes("TRANSPOSE_CONV", constant(1))
takes("SQUEEZE", rank(4))
takes("FULLY_CONNECTED", input_rank(2, 2, 1))
takes("ARG_MAX ARG_MIN", input_types("INT32 INT64", 1), option("output_type", "INT32", "INT64"))
takes("SHAPE", option("out_type", "INT32", "INT64"))
takes("FILL", input_types("FLOAT32 INT32", 1))
takes("SLICE STRIDED_SLICE", input_types("INT32", 1, 2, 3), one_for_each_axis)


def shape_of(node: Node, position: int) -> tuple[int, ...]:
    """An input's shape in Arm NN, which makes a scalar a vector. A scalar output has no rank."""
    return tuple(node.inputs[position].shape) or (1,)


@armnn.rule()
def sizes_are_static(node: Node) -> Iterator[str]:
    """Needs the size of every input and output before the model runs."""
    for label, tensor in labelled(node):
        if node.graph.is_dynamic(tensor):
            yield f"{label} is dynamic"


@armnn.rule("FULLY_CONNECTED")
def flattens_evenly(node: Node) -> Iterator[str]:
    """Needs data and outputs above rank 2 to divide into whole rows of the weights' depth and
    units."""
    units, depth = node.inputs[1].shape
    for label, tensor, width in (("data", node.inputs[0], depth), ("output", node.output, units)):
        if len(tensor.shape) > 2 and math.prod(tensor.shape) % width:
            yield f"the {label} has shape {tensor.shape} for rows of {width}"


@armnn.rule("UNPACK")
def unpacks_a_whole_axis(node: Node) -> Iterator[str]:
    """Needs an axis from 0 to the last, not negative, and an output for each of its slices."""
    axis, shape = node.options["axis"], shape_of(node, 0)
    if not 0 <= axis < len(shape):
        yield f"the axis is {axis} at rank {len(shape)}"
    elif len(node.outputs) != shape[axis]:
        yield f"there are {len(node.outputs)} outputs for {shape[axis]} slices"


@armnn.rule("SPLIT SPLIT_V")
def an_output_for_each_split(node: Node) -> Iterator[str]:
    """Needs `num_splits` to be positive and to be the number of outputs."""
    if not 0 < (splits := node.options["num_splits"]) == len(node.outputs):
        yield f"num_splits is {splits} with {len(node.outputs)} outputs"


@armnn.rule("SPLIT")
def splits_evenly(node: Node) -> Iterator[str]:
    """Needs `num_splits` to divide the axis."""
    shape, splits = shape_of(node, 1), node.options["num_splits"]
    for axis in stored_values(node.inputs[0]):
        if splits > 0 and (extent := shape[axis % len(shape)]) % splits:
            yield f"num_splits is {splits} for an axis of {extent}"


@armnn.rule("SPLIT_V")
def sizes_cover_the_axis(node: Node) -> Iterator[str]:
    """Needs one negative size, or else sizes that add up to the axis."""
    shape, sizes = shape_of(node, 0), stored_values(node.inputs[1])
    inferred = sum(size < 0 for size in sizes)
    for axis in stored_values(node.inputs[2]):
        extent = shape[axis % len(shape)]
        if inferred > 1 or (sizes and not inferred and sum(sizes) != extent):
            yield f"the sizes are {sizes} for an axis of {extent}"


@armnn.rule("RESHAPE")
def new_shape_fits(node: Node) -> Iterator[str]:
    """Needs the new shape, from the options before input 1, to keep the count and have at most one
    -1."""
    shape = list(node.options["new_shape"]) or stored_values(node.input(1))
    count = math.prod(node.inputs[0].shape)
    known = math.prod(extent for extent in shape if extent != -1)
    fits = known > 0 and count % known == 0 if -1 in shape else count == known
    if shape and (shape.count(-1) > 1 or not fits):
        yield f"the new shape is {shape} for {count} elements"


@armnn.rule("EXPAND_DIMS")
def new_axis_in_range(node: Node) -> Iterator[str]:
    """Needs a new axis from -rank - 1 to the rank."""
    data_rank = len(shape_of(node, 0))
    for axis in stored_values(node.inputs[1]):
        if not -data_rank - 1 <= axis <= data_rank:
            yield f"the axis is {axis} at rank {data_rank}"


@armnn.rule("TRANSPOSE")
def axes_count_from_0(node: Node) -> Iterator[str]:
    """Needs a permutation with no negative axis."""
    if min(order := stored_values(node.inputs[1]), default=0) < 0:
        yield f"the permutation is {order}"


@armnn.rule("SLICE")
def slice_is_inside(node: Node) -> Iterator[str]:
    """Needs each size to be -1, or to be 0 or more and end within its axis."""
    axes = zip(node.inputs[0].shape, *map(stored_values, node.inputs[1:3]), strict=False)
    for axis, (extent, begin, size) in enumerate(axes):
        if not -1 <= size <= extent - begin:
            yield f"the size is {size} from {begin} on axis {axis}, of extent {extent}"


@armnn.rule("GATHER")
def gathers_along_one_axis(node: Node) -> Iterator[str]:
    """Needs an axis in range, and an output with the rank of the data plus the indices, less 1."""
    axis, data, indices = node.options["axis"], len(shape_of(node, 0)), len(shape_of(node, 1))
    if not -data <= axis < data:
        yield f"the axis is {axis} at rank {data}"
    if (made := len(node.output.shape)) != data + indices - 1:
        yield f"the output has rank {made} for data of rank {data} and indices of rank {indices}"


@armnn.rule("SCATTER_ND")
def shape_has_output_rank(node: Node) -> Iterator[str]:
    """Needs a shape input with an element for each axis of the output."""
    if (length := shape_of(node, 2)[0]) != len(node.output.shape):
        yield f"the shape has {length} elements for an output of rank {len(node.output.shape)}"


@armnn.rule("TILE")
def a_multiple_for_each_axis(node: Node) -> Iterator[str]:
    """Needs a multiple for each axis, none negative, and an output of the same rank."""
    data_rank, count = len(shape_of(node, 0)), math.prod(node.inputs[1].shape)
    if not count == data_rank == len(node.output.shape):
        yield f"{count} multiples take rank {data_rank} to rank {len(node.output.shape)}"
    if min(multiples := stored_values(node.inputs[1]), default=0) < 0:
        yield f"the multiples are {multiples}"


@armnn.rule("BROADCAST_TO")
def no_empty_axis(node: Node) -> Iterator[str]:
    """Needs dimensions other than 0."""
    for label, tensor in labelled(node):
        if 0 in tensor.shape:
            yield f"{label} has shape {tensor.shape}"


@armnn.rule("REVERSE_V2")
def keeps_the_shape(node: Node) -> Iterator[str]:
    """Needs an output of the input's shape."""
    if node.inputs[0].shape != node.output.shape:
        yield f"shape {node.inputs[0].shape} becomes {node.output.shape}"


@armnn.rule(RESIZES)
def size_is_a_pair(node: Node) -> Iterator[str]:
    """Needs the new size as a vector of 2 elements."""
    if node.inputs[1].shape != (2,):
        yield f"the new size has shape {node.inputs[1].shape}"


@armnn.rule("QUANTIZE")
def output_has_a_scale(node: Node) -> Iterator[str]:
    """Needs an output with a scale and a zero point."""
    if not node.output.quantization or not len(node.output.quantization.scale):
        yield "the output has none"


@armnn.rule(LSTMS)
def weights_are_stored(node: Node) -> Iterator[str]:
    """Needs constant weights and biases."""
    yield from constant(*range(1, 18), *range(20, 24)).findings(node)


@warning
def read_too_early(node: Node, positions: tuple[int, ...]) -> Iterator[str]:
    """Inputs that configure the layer are read only while it is built, before they are set."""
    for position in positions:
        tensor = node.input(position)
        if tensor and not tensor.is_constant and not node.graph.is_prepared(tensor):
            yield f"input {position} is set at run time"


takes("SPLIT", read_too_early(positions=(0,)))
takes(
    f"MEAN {REDUCTIONS} ARG_MAX ARG_MIN EXPAND_DIMS TRANSPOSE TILE {RESIZES} FILL",
    read_too_early(positions=(1,)),
)
takes("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND SLICE SPLIT_V", read_too_early(positions=(1, 2)))
takes("STRIDED_SLICE", read_too_early(positions=(1, 2, 3)))


@armnn.warning("SPLIT")
def bad_axis_is_only_logged(node: Node) -> Iterator[str]:
    """An axis out of range is only logged, and some other axis is split."""
    data_rank = len(shape_of(node, 1))
    for axis in stored_values(node.inputs[0]):
        if not -data_rank <= axis < data_rank:
            yield f"the axis is {axis} at rank {data_rank}"


@armnn.warning(REDUCTIONS)
def no_axes_mean_all(node: Node) -> Iterator[str]:
    """An empty list of axes reduces all of them, where LiteRT reduces none."""
    if 0 in node.inputs[1].shape:
        yield "the list of axes is empty"


@armnn.warning("FLOOR_DIV")
def integer_quotient_is_not_floored(node: Node) -> Iterator[str]:
    """Integers are divided with no FLOOR after, so a negative quotient may be too large by 1."""
    if node.output.type == "INT32":
        yield "the output is int32"


takes("TRANSPOSE_CONV", dropped_activation)
