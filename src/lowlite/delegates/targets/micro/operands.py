"""The rules of TFLite Micro's kernels that are not ready-made conditions."""

import math
from collections.abc import Iterator

from lowlite.delegates import conditions as c
from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import note, rule
from lowlite.model import Tensor, vendors

_CONVERSIONS = {
    "FLOAT32": ("INT8", "INT16"),
    "INT32": ("INT8", "INT16"),
    "INT16": ("INT8", "INT16", "INT32"),
    "INT8": ("INT8", "UINT8", "INT16", "INT32"),
    "UINT8": ("INT8",),
}


def _parameters(tensor: Tensor) -> tuple[float, int]:
    """The scale and zero point, which are both 0 without quantization."""
    found = tensor.quantization
    return (
        (float(found.scale[0]), int(found.zero_point[0])) if found and found.scale.size else (0, 0)
    )


@rule
def sized_types(node: Node) -> Iterator[str]:
    """Needs tensors that are not string, variant, int2 or uint4."""
    for label, tensor in c.labelled(node):
        if tensor.type in ("STRING", "VARIANT", "INT2", "UINT4"):
            yield f"{label} is {tensor.type.lower()}"


@rule
def few_float_axes(node: Node, most: int) -> Iterator[str]:
    """Needs float32 data to have rank at most {most}."""
    if node.output.type == "FLOAT32":
        yield from c.rank(most).findings(node)


@rule
def few_inputs(node: Node, most: int) -> Iterator[str]:
    """Needs at most {most} inputs."""
    if len(node.inputs) > most:
        yield f"the number of inputs is {len(node.inputs)}"


@rule
def convertible(node: Node) -> Iterator[str]:
    """Needs to convert float32 or int32 to int8 or int16, int8 or int16 to any of int8, int16 and
    int32, or between int8 and uint8."""
    before, after = node.inputs[0].type, node.output.type
    if after not in _CONVERSIONS.get(before, ()):
        yield f"it converts {before.lower()} to {after.lower()}"


@rule
def plain_slice(node: Node) -> Iterator[str]:
    """Needs the output's shape to follow from `begin_mask`, `end_mask` and `shrink_axis_mask`, as
    it ignores the other masks and `offset`."""
    for name in ("ellipsis_mask", "new_axis_mask", "offset"):
        if node.options[name]:
            yield f"{name} is {node.options[name]}"


@rule
def keeps_size(node: Node) -> Iterator[str]:
    """Needs the stored shapes of the input and the output to have one size."""
    before, after = math.prod(node.inputs[0].shape), math.prod(node.output.shape)
    if before != after:
        yield f"{before} elements become {after}"


@rule
def forward_axes(node: Node) -> Iterator[str]:
    """Needs axes that are not negative."""
    if min(axes := c.stored_values(node.inputs[1]), default=0) < 0:
        yield f"the axes are {axes}"


@rule
def plain_lstm(node: Node) -> Iterator[str]:
    """Needs an LSTM with an input gate, and without peepholes, projection or layer
    normalization."""
    if node.input(1) is None:
        yield "it has no input gate"
    for position, part in ((10, "peepholes"), (16, "a projection"), (21, "layer normalization")):
        if node.input(position):
            yield f"it has {part}"


@rule
def weights(node: Node, position: int, narrow: tuple[str, ...]) -> Iterator[str]:
    """Needs float32 weights for float32 data, {narrow} for int8, and int8 for int16."""
    data, found = node.output.type.lower(), node.inputs[position].type.lower()
    allowed = {"float32": ("float32",), "int8": narrow, "int16": ("int8",)}
    if found not in allowed.get(data, (found,)):
        yield f"the weights are {found} for {data} data"


@rule
def symmetric_weights(node: Node) -> Iterator[str]:
    """Needs weights with one scale to have a zero point of 0."""
    found = node.inputs[1]
    if (
        found.type == "INT8"
        and (point := _parameters(found)[1])
        and found.quantization.scale.size == 1
    ):
        yield f"their zero point is {point}"


@rule
def one_scale(node: Node, side: str, dtype: str) -> Iterator[str]:
    """Needs an {dtype} {side} to have one scale."""
    for label, tensor in c.selected(node, side, ()):
        count = tensor.quantization.scale.size if tensor.quantization else 0
        if tensor.type.lower() == dtype and count > 1:
            yield f"{label} has {count} scales"


@rule
def quantized(node: Node) -> Iterator[str]:
    """Needs an int8 or int16 result to have a scale."""
    if node.output.type in ("INT8", "INT16") and not _parameters(node.output)[0]:
        yield "the output has no quantization"


@rule
def plain_int32(node: Node) -> Iterator[str]:
    """Needs int32 inputs without quantization."""
    for label, tensor in c.selected(node, "input", ()):
        if tensor.type == "INT32" and _parameters(tensor)[0]:
            yield f"{label} is quantized"


@rule
def unscaled(node: Node) -> Iterator[str]:
    """Needs quantized data to keep its scale and zero point."""
    is_pool = node.op.endswith("POOL_2D")
    scale, point = _parameters(node.output)
    for label, tensor in c.selected(node, "input", ()):
        if tensor.type == "INT8" or (is_pool and tensor.type == "INT16"):
            own_scale, own_point = _parameters(tensor)
            if abs(own_scale - scale) > (1e-6 if is_pool else 0) or own_point != point:
                yield f"{label} is quantized differently from the output"


@rule
def centred_int16(node: Node) -> Iterator[str]:
    """Needs int16 data to have a zero point of 0."""
    for label, tensor in c.labelled(node) if node.inputs[0].type == "INT16" else ():
        if point := _parameters(tensor)[1]:
            yield f"{label} has zero point {point}"


@rule
def fixed_output(node: Node, steps: int, zero_point: int) -> Iterator[str]:
    """Needs an int8 result to have scale 1/{steps} and zero point {zero_point}."""
    scale, point = _parameters(node.output)
    if node.output.type == "INT8" and (scale, point) != (1 / steps, zero_point):
        yield f"the output has scale {scale:.6g} and zero point {point}"


@rule
def sized_detections(node: Node) -> Iterator[str]:
    """Needs the file to store the shapes of the outputs, or the kernel writes past their ends."""
    if not all(tensor.shape for tensor in node.outputs):
        yield "an output has no shape"


@rule
def branches_agree(node: Node) -> Iterator[str]:
    """Needs the results of both branches to have the stored sizes of the node's outputs."""
    for number in node.operator.subgraphs:
        results = node.graph.model.graphs[number].outputs
        for result, output in zip(results, node.outputs, strict=True):
            if math.prod(result.shape) != math.prod(output.shape):
                yield f"subgraph {number} gives {list(result.shape)} for {list(output.shape)}"


@note
def resource_variables(node: Node) -> Iterator[str]:
    """The interpreter must be given MicroResourceVariables with room for every variable."""
    yield ""


@note
def ethos_build(node: Node) -> Iterator[str]:
    """The library must be built with the Ethos-U kernel and driver."""
    yield f"the model was {vendors.compilation_of(node.graph.model)}"
