"""What a model's author could do about the nodes that no rewrite helps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lowlite.delegates import Target
from lowlite.delegates.dynamic import is_resizable
from lowlite.delegates.nodes import GraphView, Node
from lowlite.delegates.report import Report
from lowlite.model import Builder, Model
from lowlite.model.versions import lowest_version
from lowlite.rewrite.sizing import has_open_sizes

_FIX_SHAPES = "Fix the input shapes, with --shape NAME=SIZES or when converting."
_WEIGHT_TYPES = ("INT2", "INT4", "INT8", "UINT8")
_STATEFUL = ("ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE")


@dataclass(frozen=True)
class Obstacle:
    """One rule or limit that still keeps nodes on the CPU."""

    cause: str
    nodes: tuple[int, ...]  # indices into the report's
    declined: tuple[str, ...]  # why the rewrites for one of them did not apply
    advice: str


def obstacles(
    model: Model, target: Target, report: Report, declined: Mapping[str, Sequence[str]]
) -> tuple[Obstacle, ...]:
    """`declined` goes by the name of a node's first output."""
    views = [GraphView(model, number, target) for number in range(len(model.graphs))]
    found = []
    for cause in report.causes:
        if cause.kind == "refusal":
            verdicts = [report.nodes[place] for place in cause.nodes]
            # A RESHAPE is mostly refused for the sake of its neighbours.
            verdict = min(verdicts, key=lambda each: each.op == "RESHAPE")
            node = views[verdict.subgraph].nodes[verdict.index]
            reasons = declined.get(node.output.name, ()) if node.outputs else ()
            found.append(Obstacle(cause.text, cause.nodes, tuple(reasons), _advice(node)))
    return tuple(found)


def _computes_in(target: Target, dtype: str) -> bool:
    b = Builder()
    shape, scale = (1, 2, 2, 4), None if dtype == "FLOAT32" else 1.0
    x, y = b.input(shape, dtype, scale=scale), b.tensor(shape, dtype, scale=scale)
    model = b.build(b.op("ADD", [x, x], y))
    model.graphs[0].operators[0].version = lowest_version(model.graphs[0].operators[0])
    return GraphView(model, 0, target).nodes[0].accepted


def _is_hybrid(node: Node) -> bool:
    x, weights = node.input(0), node.input(1)
    return bool(x and weights and x.type == "FLOAT32" and weights.type in _WEIGHT_TYPES)


def _is_left_in_float(node: Node) -> bool:
    """Whether it reads floats that come from quantized data, through its first inputs."""
    while (x := node.input(0)) and x.type == "FLOAT32":
        source = node.graph.producer(x)
        if not source or source.index >= node.index:
            break
        if source.op == "DEQUANTIZE":
            return not node.graph.stored_source(x)
        node = source
    return False


def _advice(node: Node) -> str:
    target = node.graph.target
    # An open batch has been tried already.
    is_open = any(map(has_open_sizes, node.graph.model.graphs[0].inputs))
    if node.accepted and target.static_only and node.graph.allocations.dynamic:
        return (
            _FIX_SHAPES if is_open else "Give that node a fixed size, or move it out of the model."
        )
    if node.accepted and not node.eviction:
        return "These will be delegated once the refused nodes around them are fixed."
    if node.name == "CUSTOM:TFLite_Detection_PostProcess":
        return "Leave post-processing to the CPU, or cut it off with `lowlite nms strip`."
    if node.op.startswith("NON_MAX_SUPPRESSION"):
        return "Leave post-processing to the CPU, or export the model without it."
    readers = node.graph.consumers(node.output) if node.op == "DEQUANTIZE" and node.outputs else []
    if readers and not any(reader.accepted for reader in readers):
        return "These only feed nodes that stay on the CPU. Fix those nodes first."
    if node.op in _STATEFUL:
        return "Pass the state in and out as inputs and outputs."
    if node.op.endswith(("WHILE", "LSTM", "RNN")) and node.name not in target.operators:
        return "Unroll the loop, or convert one step and call it repeatedly."
    if _is_hybrid(node) and _computes_in(target, "FLOAT32"):
        return "Convert the model without dynamic-range quantization: all float, or all int8."
    if _is_left_in_float(node) and not _computes_in(target, "FLOAT32"):
        return "The converter left this part in float. Build it from operators that it quantizes."
    data = [x for x in (*node.outputs, *node.inputs[:1]) if x]
    for dtype in dict.fromkeys(x.type for x in data):
        if dtype in ("FLOAT32", "INT8", "UINT8", "INT16") and not _computes_in(target, dtype):
            usable = [each.lower() for each in ("INT8", "FLOAT32") if _computes_in(target, each)]
            if usable:
                return f"Convert the model, its inputs and outputs to {' or '.join(usable)}."
    if is_open and any(map(is_resizable, data)):
        return _FIX_SHAPES
    if node.name not in target.operators or node.op == "CUSTOM":
        return f"Express {node.name} with other operators, or move it to one end of the model."
    return f"Change the {node.op} to meet this rule, and convert the model again."
