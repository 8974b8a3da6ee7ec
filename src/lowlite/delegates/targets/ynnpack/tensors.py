"""What YNNPACK asks of the tensors of any operator."""

from collections.abc import Iterator

from lowlite.delegates.conditions import activation, labelled
from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import Rule, Target, either, rule
from lowlite.model import Tensor

FLOATS = ("FLOAT32", "FLOAT16", "BFLOAT16")
PER_BYTE = {"INT4": 2, "UINT4": 2, "INT2": 4}
TYPES = (*FLOATS, "FLOAT64", "INT32", "INT8", "UINT8", *PER_BYTE)
MAX_RANK = 8

ynnpack = Target(
    "ynnpack",
    title="YNNPACK",
    revision="LiteRT f67457790c9c (2026-08-21), `tflite/delegates/ynnpack`, with default options",
    verified="Verdicts were compared with upstream's acceptance code, compiled and called on each "
    "node before allocation. Warnings come from reading its source.",
)

known_activation = activation("NONE RELU RELU6 RELU_N1_TO_1 TANH")


def is_quantized(tensor: Tensor) -> bool:
    return tensor.quantization is not None and "FLOAT" not in tensor.type


def _subject(positions: tuple[int, ...]) -> str:
    inputs = f"input{'s' * (len(positions) != 1)} {either(positions, 'and') if positions else ''}"
    return f"{inputs.strip()} and outputs"


@rule
def _typed(node: Node, positions: tuple[int, ...], **_: object) -> Iterator[str]:
    """Needs {subject} to be {types}."""
    for label, tensor in labelled(node, *positions):
        if tensor.type not in TYPES:
            yield f"{label} is {tensor.type.lower()}"


@rule
def _rows_fill_bytes(node: Node, positions: tuple[int, ...]) -> Iterator[str]:
    """Needs the last dimension of a 4-bit tensor to be even, and that of a 2-bit one a multiple of
    4."""
    for label, tensor in labelled(node, *positions):
        if (1, *tensor.shape)[-1] % PER_BYTE.get(tensor.type, 1):
            yield f"{label} is {tensor.type.lower()} of shape {tensor.shape}"


@rule
def _simply_quantized(
    node: Node, positions: tuple[int, ...], per_channel: tuple[int, ...], exception: str
) -> Iterator[str]:
    """Needs a quantized tensor to have one scale{exception}."""
    exempt = [f"input {position}" for position in per_channel]
    for label, tensor in labelled(node, *positions):
        if (quantization := tensor.quantization) and is_quantized(tensor):
            if quantization.block_scales:
                yield f"{label} is quantized by blocks"
            elif len(quantization.scale) != 1 and label not in exempt:
                yield f"{label} has {len(quantization.scale)} scales"


def supported(*positions: int, per_channel: tuple[int, ...] = ()) -> tuple[Rule, ...]:
    """The inputs at the positions (with none, all) and the outputs are tensors that it can hold."""
    exception = f", or one for each channel of input {either(per_channel)}" if per_channel else ""
    return (
        _typed(positions=positions, subject=_subject(positions), types=either(TYPES).lower()),
        _rows_fill_bytes(positions=positions),
        _simply_quantized(positions=positions, per_channel=per_channel, exception=exception),
    )


def _parameters(tensor: Tensor) -> tuple[float, int] | None:
    """As the runtime's per-tensor fields have them, which are zero for any other quantization."""
    if not tensor.quantization or not is_quantized(tensor):
        return None
    if len(tensor.quantization.scale) != 1:
        return 0.0, 0
    return float(tensor.quantization.scale[0]), int(tensor.quantization.zero_point[0])


def _described(parameters: tuple[float, int] | None) -> str:
    return "scale {:.9g} and zero point {}".format(*parameters) if parameters else "no quantization"


@rule
def same_quantization(node: Node, position: int) -> Iterator[str]:
    """Needs the output to have the scale and zero point of input {position}."""
    given = _parameters(node.inputs[position])
    for index, output in enumerate(node.outputs):
        if (made := _parameters(output)) != given:
            yield f"input {position} has {_described(given)} but output {index} {_described(made)}"


@rule
def not_empty(node: Node, positions: tuple[int, ...]) -> Iterator[str]:
    """Needs no dimension of input {positions} to be 0."""
    for position in positions:
        if 0 in (shape := node.inputs[position].shape):
            yield f"input {position} has shape {shape}"


@ynnpack.failure(limit=MAX_RANK)
def rank_past_the_maximum(node: Node, limit: int) -> Iterator[str]:
    """Needs tensors of rank at most {limit}."""
    for label, tensor in labelled(node):
        if len(tensor.shape) > limit:
            yield f"{label} has rank {len(tensor.shape)}"
