"""What a model's author can do about a cause, in the model that the file was converted from."""

from collections.abc import Sequence

from lowlite.delegates.diagnosis import Diagnosis, is_suppression, leave_post_processing
from lowlite.delegates.dynamic import is_resizable
from lowlite.delegates.nodes import Finding, Node, quoted

_FIX_SHAPES = "Fix the input shapes, with `lowlite fix --shape NAME=SIZES` or when converting."
_STATEFUL = ("ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE")
_INDICES = {"INT32", "INT64", "BOOL"}

# The form of each operator that accelerators have in common, or a way round it.
_PLAIN_FORMS = {
    "SOFTMAX LOG_SOFTMAX": "If it ends the model, output the logits and normalize them in the "
    "application; the best class is the same without it.",
    "ARG_MAX ARG_MIN TOPK_V2": "Output the scores, and choose among them in the application.",
    "GATHER GATHER_ND EMBEDDING_LOOKUP": "Look the rows up in the application and pass them in, or "
    "use slices if the indices are constant.",
    "PAD PADV2 MIRROR_PAD": "Pad the height and width of an NHWC tensor with zeros, or let the "
    "next convolution do it with SAME padding.",
    "SLICE STRIDED_SLICE": "Slice a tensor of rank 4 with constant bounds and steps of 1, and keep "
    "its axes: write x[:, 0:1] rather than x[:, 0].",
    "CONCATENATION PACK": "Join a few computed tensors at a time, with one scale and zero point.",
    "SPLIT SPLIT_V UNPACK": "Take each part with a slice.",
    "BATCH_MATMUL": "Use a dense layer for constant weights. Give computed operands the same rank, "
    "and transpose them explicitly.",
    "FULLY_CONNECTED": "Flatten the input to [rows, depth] first, and use constant weights with a "
    "bias, in the activations' type.",
    "CONV_2D DEPTHWISE_CONV_2D": "Use constant weights in the activations' type, no groups, and "
    "strides of 1 or 2 without dilation.",
    "TRANSPOSE_CONV": "Upsample with a resize followed by a convolution. That needs retraining.",
    "AVERAGE_POOL_2D MAX_POOL_2D": "Pool in several steps with smaller windows, or take the mean "
    "over height and width for global pooling.",
    "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR": "Resize to a constant size, in steps of 2.",
    "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD": "Reduce a tensor of rank 4 over constant axes, "
    "with keepdims=True.",
    "ADD SUB MUL DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE": "Give both operands the same rank, and "
    "if they are quantized, similar ranges.",
    "TRANSPOSE": "Keep the model in NHWC throughout, so that the converter adds no transposes.",
}
_BY_OPERATOR = {op: text for ops, text in _PLAIN_FORMS.items() for op in ops.split()}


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
        return _BY_OPERATOR.get(node.op, fallback)
    return _for_the_structure(node) or _for_the_operator(node) or _for_the_place(nodes, diagnosis)


def _for_the_structure(node: Node) -> str:
    is_open = any(map(is_resizable, node.graph.model.graphs[0].inputs))
    if node.accepted:  # and yet a root cause, so the graph has a dynamic tensor
        return (
            _FIX_SHAPES if is_open else "Give that node a fixed size, or move it out of the model."
        )
    if is_suppression(node):
        return leave_post_processing(node)
    if node.op in _STATEFUL:
        return "Pass the state in and out as inputs and outputs."
    if node.op.endswith(("WHILE", "LSTM", "RNN")) and not node.is_supported:
        return "Unroll the loop, or convert one step and call it repeatedly."
    tensors = [tensor for tensor in (*node.inputs, *node.outputs) if tensor]
    is_sizing = node.op == "SHAPE" or any(map(node.graph.is_prepared, tensors))
    if is_open and (is_sizing or any(map(node.graph.is_dynamic, tensors))):
        return _FIX_SHAPES
    if any(tensor.type == "INT64" for tensor in tensors if not tensor.is_constant):
        return "Use int32 for indices, as in tf.argmax(x, output_type=tf.int32)."
    return ""


def _for_the_operator(node: Node) -> str:
    if not node.is_supported:
        return f"Express {node.name} with other operators, or move it to one end of the model."
    if node.op not in ("ARG_MAX", "ARG_MIN") and {x.type for x in node.outputs} <= _INDICES:
        return "These compute indices or masks. Do that in the application, or in float."
    return _BY_OPERATOR.get(node.op, "")


def _for_the_place(nodes: Sequence[Node], diagnosis: Diagnosis) -> str:
    if all(map(diagnosis.is_after_the_layers, nodes)):
        return (
            "They follow the last layer. End the model there, and do the rest in the application."
        )
    if all(map(diagnosis.is_before_the_layers, nodes)):
        return "They precede the first layer. Start the model there, and prepare its input outside."
    return _rebuild(nodes[0])


def _rebuild(node: Node) -> str:
    layer = f"the layer that gives {quoted(node.output)}" if node.outputs else f"the {node.name}"
    return f"In the source model, build {layer} from other operators."
