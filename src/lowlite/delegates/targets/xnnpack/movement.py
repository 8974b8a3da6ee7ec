"""The operators that only move data."""

from collections.abc import Iterator

from lowlite.delegates.conditions import (
    bounded,
    constant,
    input_count,
    input_rank,
    input_types,
    option,
    output_count,
    output_rank,
    selected,
)
from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import Target, rule
from lowlite.delegates.targets.shared import one_for_each_axis
from lowlite.delegates.targets.xnnpack.tensors import (
    ANY,
    BYTES,
    MAX_RANK,
    NOT_HALF,
    arity,
    data,
    keeps_quantization,
    not_empty,
    per_tensor,
    values,
)


@rule
def axis_exists(node: Node) -> Iterator[str]:
    """Needs `axis` to be below the rank of every input."""
    for label, tensor in selected(node, "input", ()):
        if node.options["axis"] >= len(tensor.shape):
            yield f"axis is {node.options['axis']} and {label} has rank {len(tensor.shape)}"


@rule
def only_grows(node: Node) -> Iterator[str]:
    """Needs two paddings for each axis, none of them negative."""
    x, paddings = node.inputs
    if paddings.shape != (len(x.shape), 2):
        yield f"the paddings have shape {list(paddings.shape)} for rank {len(x.shape)}"
    if (least := min(values(node, 1), default=0)) < 0:
        yield f"a padding is {least}"


@rule
def stored_shape(node: Node) -> Iterator[str]:
    """Needs input 1, if there is one, to be a constant row of sizes."""
    if len(node.inputs) > 1:
        yield from constant(1).findings(node)
        if any(size != 1 for size in node.inputs[1].shape[:-1]):
            yield f"input 1 has shape {list(node.inputs[1].shape)}"


@rule
def explicit_length(node: Node) -> Iterator[str]:
    """Needs a new shape other than [-1] or [0]."""
    sizes = values(node, 1) if len(node.inputs) > 1 else list(node.options["new_shape"])
    if sizes in ([-1], [0]):
        yield f"the new shape is {sizes}"


@rule
def slice_bounds(node: Node) -> Iterator[str]:
    """Needs starts of 0 or more, and sizes that are positive or -1."""
    if min(values(node, 1), default=0) < 0:
        yield f"the starts are {values(node, 1)}"
    if any(size < 1 and size != -1 for size in values(node, 2)):
        yield f"the sizes are {values(node, 2)}"


@rule
def unit_strides(node: Node) -> Iterator[str]:
    """Needs strides of 1."""
    if set(values(node, 3)) - {1}:
        yield f"the strides are {values(node, 3)}"


@rule
def whole_blocks(node: Node) -> Iterator[str]:
    """Needs `block_size` to divide the height and the width."""
    block, (height, width) = node.options["block_size"], node.inputs[0].shape[1:3]
    if block > 0 and (height % block or width % block):
        yield f"block_size is {block} for {height} by {width}"


@rule
def counts_its_outputs(node: Node) -> Iterator[str]:
    """Needs `num_splits` to be the number of outputs."""
    if node.options["num_splits"] != len(node.outputs):
        yield f"num_splits is {node.options['num_splits']} for {len(node.outputs)} outputs"


def declare(target: Target) -> None:
    filled = not_empty(positions=(0,), outputs=True)
    target.takes(
        "CONCATENATION",
        *arity(2, 3, 4, 5),
        *data(ANY),
        axis_exists,
        keeps_quantization(positions=(), types=("UINT8",)),
    )
    target.takes(
        "SPLIT",
        input_count(2),
        output_count(2, 3, 4),
        counts_its_outputs,
        input_types("INT32", 0),
        constant(0),
        *data(ANY, 1),
    )
    target.takes("DEPTH_TO_SPACE PAD RESHAPE SLICE STRIDED_SLICE", *data(ANY, 0))
    target.takes("SPACE_TO_DEPTH", *data(NOT_HALF, 0, result=ANY), whole_blocks)
    target.takes("DEPTH_TO_SPACE SPACE_TO_DEPTH", *arity(1), bounded("block_size", least=2))
    target.takes("PAD TRANSPOSE", *arity(2), input_rank(1, MAX_RANK, 0), constant(1))
    target.takes("PAD", output_rank(1, MAX_RANK), filled, input_types("INT32", 1), only_grows)
    target.takes(
        "TRANSPOSE",
        input_types(ANY, 0),
        *(each(positions=(0,), outputs=False) for each in (per_tensor, not_empty)),
    )
    target.takes(
        "RESHAPE",
        *arity(1, 2),
        input_rank(0, MAX_RANK, 0),
        output_rank(0, MAX_RANK),
        filled,
        keeps_quantization(positions=(0,), types=BYTES),
        input_types("INT32", 1),
        stored_shape,
        explicit_length,
    )
    target.takes("SLICE STRIDED_SLICE", constant(1, 2), one_for_each_axis)
    target.takes(
        "SLICE", input_types("INT32 INT64", 1, 2), input_rank(0, MAX_RANK, 0), slice_bounds
    )
    target.takes(
        "STRIDED_SLICE",
        constant(3),
        input_types("INT32", 1, 2, 3),
        unit_strides,
        *(option(mask, 0) for mask in ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask")),
    )
