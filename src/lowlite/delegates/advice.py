"""What a model's author can do about a cause, in the model that the file was converted from."""

from collections.abc import Sequence

from lowlite.delegates.diagnosis import (
    PASS_STATE,
    Diagnosis,
    is_suppression,
    leave_or,
    leave_post_processing,
)
from lowlite.delegates.nodes import Finding, Node, quoted

_INDICES = {"INT32", "INT64", "BOOL"}

_WAYS_ROUND = {
    "ASSIGN_VARIABLE READ_VARIABLE VAR_HANDLE": PASS_STATE,
    "CALL_ONCE": "It only sets up variables and tables before the first run, so it can stay.",
    "SOFTMAX LOG_SOFTMAX": "If it ends the model, output the logits and normalize them in the "
    "application. The best class is the same without it.",
    "ARG_MAX ARG_MIN TOPK_V2": "Output the scores, and choose among them in the application.",
    "GATHER GATHER_ND EMBEDDING_LOOKUP": "Look the rows up in the application, or use slices if "
    "the indices are constant.",
    "SPLIT SPLIT_V UNPACK": "Take each part with a slice.",
    "CAST": "Keep the data in one type, and convert inputs and outputs in the application.",
    "EXPAND_DIMS SQUEEZE": "Reshape to a constant shape instead.",
    "TRANSPOSE_CONV": "Upsample with a resize and then a convolution. That needs retraining.",
    "TRANSPOSE": "Keep the model in NHWC throughout, so that the converter adds no transposes.",
}
# The form of each operator that accelerators have in common.
_PLAIN_FORMS = {
    "PAD PADV2 MIRROR_PAD": "Pad the height and width of an NHWC tensor with zeros, or let the "
    "next convolution do it with SAME padding.",
    "SLICE STRIDED_SLICE": "Slice a tensor of rank 4 with constant bounds and steps of 1, and keep "
    "its axes: write x[:, 0:1] rather than x[:, 0].",
    "CONCATENATION PACK": "Join a few computed tensors at a time, with one scale and zero point.",
    "BATCH_MATMUL": "Use a dense layer for constant weights. Give computed operands the same rank, "
    "and transpose them explicitly.",
    "FULLY_CONNECTED": "Flatten the input to [rows, depth] first. Use a bias, and constant dense "
    "weights in the activations' type.",
    "CONV_2D DEPTHWISE_CONV_2D": "Use constant weights in the activations' type, no groups, and "
    "strides of 1 or 2 without dilation.",
    "AVERAGE_POOL_2D MAX_POOL_2D": "Pool in several steps with smaller windows, or take the mean "
    "over height and width for global pooling.",
    "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR": "Resize to a constant size, in steps of 2.",
    "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD": "Reduce a tensor of rank 4 over constant axes, "
    "with keepdims=True.",
    "ADD SUB MUL DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE": "Give both operands the same rank, and "
    "if they are quantized, similar ranges.",
}


def advice(finding: Finding, nodes: Sequence[Node], diagnosis: Diagnosis) -> str:
    """`nodes` are those that fall under the finding's cause."""
    if finding.is_symptom or finding.kind == "note":
        return ""
    if finding.advice:
        return finding.advice
    # A RESHAPE is mostly refused for the sake of its neighbours.
    node = min(nodes, key=lambda each: each.op == "RESHAPE")
    if finding.kind == "warning":
        fallback = f"{_rebuild(node)} Until then, do not run it on {node.graph.target.title}."
        return _looked_up(_PLAIN_FORMS, node) or _looked_up(_WAYS_ROUND, node) or fallback
    if any(each.accepted for each in nodes):  # and yet refused: their graph has a dynamic tensor
        return diagnosis.how_to_make_static
    return _for_the_operator(node) or _for_the_place(nodes, diagnosis) or _rebuild(node)


def _for_the_operator(node: Node) -> str:
    computed = {x.type for x in (*node.inputs, *node.outputs) if x and not x.is_constant}
    if is_suppression(node):
        return leave_post_processing(node)
    if node.widens_weights:
        return "Convert the model again without float16 quantization."
    if node.name.startswith("CUSTOM:Flex"):
        return "This is a TensorFlow operator. Convert without SELECT_TF_OPS to find its source."
    if node.op.endswith(("WHILE", "LSTM", "RNN")) and not node.is_supported:
        return "Unroll the loop, or convert one step and call it repeatedly."
    if not node.is_supported:
        return _looked_up(_WAYS_ROUND, node)
    if "INT64" in computed:
        return "Use int32 for indices, as in tf.argmax(x, output_type=tf.int32)."
    if computed <= _INDICES:
        return "Compute these indices or masks in the application, and pass them in."
    return _looked_up(_WAYS_ROUND, node) or _looked_up(_PLAIN_FORMS, node)


def _for_the_place(nodes: Sequence[Node], diagnosis: Diagnosis) -> str:
    if all(map(diagnosis.is_after_the_layers, nodes)):
        choice = leave_or(nodes[0], "it", "end the model before it")
        return f"This follows the last layer. {choice}"
    if all(map(diagnosis.is_before_the_layers, nodes)):
        choice = leave_or(nodes[0], "it", "start the model after it")
        return f"This precedes the first layer. {choice}"
    return ""


def _rebuild(node: Node) -> str:
    where = f" Look for the layer that writes {quoted(node.output)}." if node.outputs else ""
    return f"Build {node.name} from other operators in the source model.{where}"


def _looked_up(rows: dict[str, str], node: Node) -> str:
    return next((text for operators, text in rows.items() if node.op in operators.split()), "")
