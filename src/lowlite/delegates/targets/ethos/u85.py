"""The Ethos-U85, which adds int32 and bool operators, variables and any strides."""

from collections.abc import Iterator

from lowlite.delegates import conditions as c
from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import names
from lowlite.delegates.targets.ethos import common, rejections
from lowlite.delegates.targets.ethos import operands as o

OPERATORS = common.OPERATORS + names("""
    CAST DIV EQUAL GATHER GREATER GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND LOGICAL_NOT LOGICAL_OR
    NOT_EQUAL REDUCE_ALL REDUCE_ANY SCATTER_ND SELECT SELECT_V2
""")

ethos_u85 = npu = common.ethos("ethos-u85", "Ethos-U85", OPERATORS)
npu.takes("ASSIGN_VARIABLE READ_VARIABLE", common.static, common.per_tensor)
common.require_types(npu, (*common.NARROW, "int32", "int64", "bool"))
npu.takes(
    o.WEIGHTED,
    common.weights_fit(most_8=common.WEIGHT_SUM, most_16=common.WEIGHT_SUM << 8),
    common.bias_fits(bits=48),
)
npu.takes("SCATTER_ND", c.constant(0, 2))

# Vela accepts wider types than it can then generate code for.
npu.takes(
    """
    AVERAGE_POOL_2D BATCH_MATMUL EXP LEAKY_RELU LOGISTIC MAX_POOL_2D PRELU QUANTIZE RELU RELU6
    RELU_0_TO_1 RELU_N1_TO_1 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SOFTMAX SQUARED_DIFFERENCE TANH
    """,
    rejections.typed_when_taken(types=common.NARROW),
)
npu.takes(
    """
    ABS ADD CAST DIV EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL MAXIMUM MINIMUM MUL NEG NOT_EQUAL
    REDUCE_MAX REDUCE_MIN SUB SUM
    """,
    rejections.typed_when_taken(types=(*common.NARROW, "int32", "bool")),
)
npu.takes("SELECT SELECT_V2", rejections.typed_when_taken(types=("int8", "int16", "int32", "bool")))


@npu.rule([op for op in OPERATORS if op not in common.IGNORE_ZERO_POINTS])
def zero_points_fit(node: Node) -> Iterator[str]:
    """Needs a zero point of 0 in inputs wider than 8 bits, and one that fits 8 bits in outputs."""
    for label, tensor in o.feature_maps(node):
        allowed = range(-128, 128) if tensor in node.outputs else range(1)
        if tensor.type in ("INT16", "INT32", "INT64"):
            for point in o.zero_points(tensor):
                if point not in allowed:
                    yield f"{label} has zero point {point}"


@npu.rule("VAR_HANDLE")
def variable_is_taken(node: Node) -> Iterator[str]:
    """Needs to take every node that uses the variable."""
    for user in node.graph.consumers(node.output):
        if not user.accepted:
            yield f"its {user.op} is refused"


@npu.rule("GATHER")
def gathers_first_axis(node: Node) -> Iterator[str]:
    """Needs `axis` to equal `batch_dims`."""
    axis, batch_dims = node.options["axis"], node.options["batch_dims"]
    if axis % len(node.inputs[0].shape) != batch_dims:
        yield f"axis is {axis} and batch_dims is {batch_dims}"


@npu.rule("SCATTER_ND")
def scatters_distinct_rows(node: Node) -> Iterator[str]:
    """Needs distinct indices into the first axis alone."""
    indices = c.stored_values(node.inputs[0])
    if (depth := node.inputs[0].shape[-1]) != 1:
        yield f"an index has {depth} coordinates"
    elif len(set(indices)) < len(indices):
        yield "an index is repeated"


@npu.rule("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def one_convention(node: Node) -> Iterator[str]:
    """Needs at most one of `align_corners` and `half_pixel_centers`."""
    if node.options["align_corners"] and node.options["half_pixel_centers"]:
        yield "both are set"


@npu.rule("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def factor_fits(node: Node) -> Iterator[str]:
    """Needs scale factors of at most 2048, or 1024 with `half_pixel_centers`, which a nearest
    neighbour without `align_corners` counts as having."""
    is_nearest = node.op == "RESIZE_NEAREST_NEIGHBOR" and not node.options["align_corners"]
    most = 1024 if is_nearest or node.options["half_pixel_centers"] else 2048
    if any(not new or new // old > most for _, old, new in o.resized_axes(node)):
        yield o.resizing(node)


@npu.rule("RESIZE_BILINEAR")
def enlarges_by_powers_of_two(node: Node) -> Iterator[str]:
    """Needs scale factors that are powers of two, or a 1x1 input. With `align_corners`, a factor is
    (output - 1) / (input - 1)."""
    uneven = any(new % old or (new // old).bit_count() != 1 for _, old, new in o.resized_axes(node))
    if uneven and node.inputs[0].shape[1:3] != (1, 1):
        yield o.resizing(node)
