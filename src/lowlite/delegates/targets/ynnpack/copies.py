"""YNNPACK's operators that move, pool or reduce values without changing their scale."""

from collections.abc import Iterator

from lowlite.delegates.conditions import (
    at_least,
    bounded,
    constant,
    input_count,
    input_rank,
    input_types,
    option,
    output_count,
    output_rank,
    same_type,
    stored_values,
)
from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import Rule
from lowlite.delegates.targets.shared import one_for_each_axis, padded_axes, single
from lowlite.delegates.targets.ynnpack.tensors import (
    MAX_RANK,
    known_activation,
    not_empty,
    same_quantization,
    supported,
    ynnpack,
)

takes = ynnpack.takes


def copy(*counts: int) -> tuple[Rule, ...]:
    """One output that is like input 0, and one of these counts of inputs."""
    alike = (same_type(0), same_quantization(position=0))
    return (input_count(*counts), output_count(1), *supported(0), *alike)


def known_integers(*positions: int) -> tuple[Rule, Rule]:
    return constant(*positions), input_types("INT32", *positions)


takes(
    "MAX_POOL_2D AVERAGE_POOL_2D",
    *copy(1),
    input_rank(4, 4, 0),
    bounded("stride_h stride_w filter_height filter_width", least=1),
    known_activation,
)
takes(
    "SUM MEAN REDUCE_MIN REDUCE_MAX",
    *copy(2),
    not_empty(positions=(0,)),
    input_rank(0, MAX_RANK, 0),
    *known_integers(1),
    input_rank(0, 1, 1),
)
takes("TRANSPOSE", *copy(2), input_rank(0, MAX_RANK, 0), *known_integers(1), one_for_each_axis)
takes("SLICE", *copy(3), *known_integers(1, 2), one_for_each_axis)
takes(
    "STRIDED_SLICE",
    *copy(4),
    *known_integers(1, 2, 3),
    one_for_each_axis,
    *(option(f"{mask}_mask", 0) for mask in ("ellipsis", "new_axis", "shrink_axis")),
)
takes("RESHAPE", *copy(1, 2), not_empty(positions=(0,)), *known_integers(1))
takes(
    "EXPAND_DIMS",
    *copy(2),
    input_rank(0, MAX_RANK - 1, 0),
    *known_integers(1),
    input_rank(0, 1, 1),
    single(position=1),
)
takes("SPACE_TO_DEPTH DEPTH_TO_SPACE", *copy(1), input_rank(4, 4, 0), output_rank(4, 4))
takes("PAD", *copy(2), constant(1))
takes("PADV2", *copy(3), constant(1, 2), same_type(2), single(position=2))
takes("PAD PADV2", input_types("INT32 INT64", 1))
takes("CONCATENATION", at_least(1), output_count(1), *supported(), same_type(), known_activation)
takes(
    "SPLIT",
    input_count(2),
    at_least(1, "output"),
    *known_integers(0),
    *supported(1),
    same_type(1),
    same_quantization(position=1),
    input_rank(0, MAX_RANK, 1),
)
takes("GATHER", input_count(2, 3), *known_integers(2), single(position=2))
takes("GATHER_ND", input_count(2))
takes(
    "GATHER GATHER_ND",
    output_count(1),
    *supported(0, 1),
    same_type(0),
    input_types("INT32 INT8 UINT8", 1),
)


@ynnpack.rule("TRANSPOSE")
def is_a_permutation(node: Node) -> Iterator[str]:
    """Needs a permutation that names each axis once, with no negative numbers."""
    order = stored_values(node.inputs[1])
    if sorted(order) != list(range(len(order))):
        yield f"the permutation is {order}"


@ynnpack.rule("SLICE")
def slice_is_not_empty(node: Node) -> Iterator[str]:
    """Needs each size to be positive, or to be -1 and leave something."""
    begins, sizes = map(stored_values, node.inputs[1:3])
    axes = zip(node.inputs[0].shape, begins, sizes, strict=False)
    for axis, (extent, begin, size) in enumerate(axes):
        if (extent - begin if size == -1 else size) <= 0:
            yield f"axis {axis} of extent {extent} has begin {begin} and size {size}"


@ynnpack.rule("STRIDED_SLICE")
def strides_go_forward(node: Node) -> Iterator[str]:
    """Needs positive strides."""
    if min(strides := stored_values(node.inputs[3]), default=1) <= 0:
        yield f"the strides are {strides}"


@ynnpack.rule("STRIDED_SLICE")
def strided_slice_is_not_empty(node: Node) -> Iterator[str]:
    """Needs a slice that ends after it begins, on every axis."""
    options = node.options
    axes = zip(node.inputs[0].shape, *map(stored_values, node.inputs[1:4]), strict=False)
    for axis, (extent, begin, end, stride) in enumerate(axes):
        if stride <= 0 or options["shrink_axis_mask"] >> axis & 1:
            continue  # refused for that
        start = 0 if options["begin_mask"] >> axis & 1 else slice(begin, None).indices(extent)[0]
        end += start if options["offset"] else 0
        stop = extent if options["end_mask"] >> axis & 1 else slice(end).indices(extent)[1]
        if stop <= start:
            yield f"axis {axis} runs from {start} to {stop}"


@ynnpack.rule("RESHAPE", limit=MAX_RANK)
def new_shape_is_usable(node: Node, limit: int) -> Iterator[str]:
    """Needs a new shape of at most {limit} dimensions, other than [0], an old scalar."""
    from_options = len(node.inputs) == 1
    shape = list(node.options["new_shape"]) if from_options else stored_values(node.inputs[1])
    if len(shape) > limit or shape == [0] or (from_options and not shape):
        yield f"the new shape is {shape}"


@ynnpack.rule("EXPAND_DIMS GATHER")
def axis_in_range(node: Node) -> Iterator[str]:
    """Needs an axis in range."""
    count = len(node.inputs[0].shape) + (node.op == "EXPAND_DIMS")
    given = node.input(1 if node.op == "EXPAND_DIMS" else 2)
    for axis in stored_values(given) if given else [node.options["axis"]]:
        if not -count <= axis < count:
            yield f"the axis is {axis}, outside {-count} to {count - 1}"


@ynnpack.rule("GATHER_ND")
def index_depth_fits(node: Node) -> Iterator[str]:
    """Needs the last dimension of the indices to be from 1 to the rank of the data."""
    data, indices = (tensor.shape for tensor in node.inputs[:2])
    if not indices or not 0 < indices[-1] <= len(data):
        yield f"the indices have shape {indices} for data of rank {len(data)}"


@ynnpack.rule("PAD PADV2")
def paddings_are_pairs(node: Node) -> Iterator[str]:
    """Needs a pair of paddings for each axis, none of them negative."""
    data_rank, shape = len(node.inputs[0].shape), node.inputs[1].shape
    if shape != (data_rank, 2):
        yield f"the paddings have shape {shape} for {data_rank} axes"
    for axis, _, pair in padded_axes(node):
        if min(pair) < 0:
            yield f"axis {axis} is padded by {pair}"


@ynnpack.rule("PAD PADV2")
def pads_no_unit_axis(node: Node) -> Iterator[str]:
    """Needs no padding on an axis of extent 1, which it would take for a broadcast."""
    for axis, extent, pair in padded_axes(node):
        if extent == 1 and any(pair):
            yield f"axis {axis} has extent 1 and is padded by {pair}"
