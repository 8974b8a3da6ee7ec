"""What makes Vela reject the whole file, crash, or write a wrong one.

It reads every node, so most of this holds even for a node that would stay on the CPU.
"""

import math
from collections.abc import Iterator

from lowlite.delegates import conditions as c
from lowlite.delegates.diagnosis import FIX_SHAPES, QUANTIZE
from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import Target, advises, failure, warning
from lowlite.delegates.targets.ethos import operands as o


@advises("Convert the model with int8 weights.")
@failure
def whole_bytes(node: Node) -> Iterator[str]:
    """Needs constants with elements of at least 8 bits."""
    for label, tensor in c.selected(node, "input", ()):
        if tensor.is_constant and tensor.type in ("INT2", "INT4", "UINT4"):
            yield f"{label} is {tensor.type.lower()}"


@failure
def constant_axes(node: Node) -> Iterator[str]:
    """Needs the axes of a reduction to be constant."""
    if node.op == "ARG_MAX" or "keep_dims" in node.options:
        yield from c.constant(1).findings(node)


@failure
def true_multiplier(node: Node) -> Iterator[str]:
    """Needs `depth_multiplier` to agree with the shapes."""
    multiplier = node.options["depth_multiplier"]
    before, after = node.inputs[0].shape[-1], node.output.shape[-1]
    if before * multiplier != after:
        yield f"depth_multiplier is {multiplier} from {before} channels to {after}"


@failure
def keeps_scale(node: Node) -> Iterator[str]:
    """Needs the output to have the input's scale."""
    before, after = o.scales(node.inputs[0]), o.scales(node.output)
    if before and after and before[0] != after[0]:
        yield f"the scale goes from {before[0]:.6g} to {after[0]:.6g}"


@advises(FIX_SHAPES)
@failure
def keeps_size(node: Node) -> Iterator[str]:
    """Needs the stored shapes of the input and the output to have one size."""
    ends = node.inputs[0], node.output
    before, after = (math.prod(end.shape) for end in ends)
    if before != after and not any(-1 in (end.shape_signature or ())[1:] for end in ends):
        yield f"{before} elements become {after}"


@advises(FIX_SHAPES)
@failure
def parts_agree(node: Node) -> Iterator[str]:
    """Needs the stored shapes of the inputs and the output to differ only along the axis."""
    whole = node.output.shape
    axis = node.options["axis"] % len(whole)
    for label, part in c.selected(node, "input", ()):
        if part.shape[:axis] + part.shape[axis + 1 :] != whole[:axis] + whole[axis + 1 :]:
            yield f"{label} has shape {list(part.shape)} and the output {list(whole)}"


@failure
def constant_paddings(node: Node) -> Iterator[str]:
    """Needs constant paddings where the output's shape is static."""
    if -1 not in (node.output.shape_signature or ())[1:]:
        yield from c.constant(1).findings(node)


@failure
def five_intermediates(node: Node) -> Iterator[str]:
    """Needs 5 intermediate tensors."""
    if (count := len(node.operator.intermediates)) != 5:
        yield f"the number of intermediates is {count}"


@failure
def constant_when_taken(node: Node, what: str) -> Iterator[str]:
    """Needs {what} to be constant."""
    if node.accepted:
        yield from c.constant(1).findings(node)


@failure
def typed_when_taken(node: Node, types: tuple[str, ...]) -> Iterator[str]:
    """Needs its operands to be {types}."""
    label, tensor = o.feature_maps(node)[1 if node.op.startswith("SELECT") else 0]
    if node.accepted and tensor.type.lower() not in types:
        yield f"{label} is {tensor.type.lower()}"


@failure
def short_rows(node: Node, most: int) -> Iterator[str]:
    """Needs at most {most} input channels."""
    if node.accepted and (depth := node.inputs[1].shape[-1]) > most:
        yield f"there are {depth} input channels"


@failure
def slopes_like_data(node: Node) -> Iterator[str]:
    """Needs the slopes to have the data's type, unless they are constant and all equal."""
    if node.accepted and len(set(c.stored_values(node.inputs[1]))) != 1:
        yield from c.same_type().findings(node)


@warning
def shifted_inputs(node: Node) -> Iterator[str]:
    """A node that stays on the CPU loses its omitted inputs, so the later ones are misread."""
    if not node.accepted and None in node.inputs:
        first = node.inputs.index(None)
        if any(node.inputs[first:]):
            yield f"input {first} is omitted"


def add_to(npu: Target) -> None:
    npu.require(whole_bytes, constant_axes, shifted_inputs)
    eight_bits = c.input_types("INT8 UINT8", 0).failing
    npu.takes("ARG_MAX", eight_bits)
    npu.takes("HARD_SWISH", eight_bits.advising(QUANTIZE))
    npu.takes(
        "ABS AVERAGE_POOL_2D ELU EXP GELU HARD_SWISH LEAKY_RELU MAXIMUM MAX_POOL_2D MINIMUM RSQRT",
        c.same_type(0).failing,
    )
    npu.takes("CONCATENATION", parts_agree)
    npu.takes("DEPTHWISE_CONV_2D", true_multiplier)
    npu.takes("EXPAND_DIMS RESHAPE SQUEEZE", keeps_scale, keeps_size)
    npu.takes("FULLY_CONNECTED", short_rows(most=1 << 16))
    npu.takes("TRANSPOSE_CONV", constant_when_taken(what="the weights"))
    npu.takes("PRELU", slopes_like_data)
    npu.takes("TILE", constant_when_taken(what="the multiples"))
    npu.takes("PAD", constant_paddings)
    npu.takes("SPLIT", c.constant(0).failing)
    npu.takes("SPLIT_V", c.constant(1).failing)
    npu.takes("TRANSPOSE", c.input_types("INT32", 1).failing)
    npu.takes(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        c.input_types("INT8 INT16", 0).failing.advising(QUANTIZE),
        c.input_count(24).failing,
        five_intermediates,
    )
