"""Facts about a whole model that explain many refusals at once, such as that it is in float."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from lowlite.delegates.costs import multiply_adds
from lowlite.delegates.dynamic import is_resizable
from lowlite.delegates.nodes import Finding, GraphView, Node
from lowlite.delegates.partitioning import dynamic_shapes
from lowlite.delegates.rules import Target, either
from lowlite.model import Builder, Tensor
from lowlite.model.versions import lowest_version

HYBRID = "hybrid"
# The ways to convert a model, each with the types of a layer's data, weights and bias.
_SCHEMES = {
    "int8": ("INT8", "INT8", "INT32"),
    "float32": ("FLOAT32", "FLOAT32", "FLOAT32"),
    "uint8": ("UINT8", "UINT8", "INT32"),
    "int16": ("INT16", "INT8", "INT64"),
    HYBRID: ("FLOAT32", "INT8", "FLOAT32"),
}
_MODELS = {
    "int8": "an int8 model",
    "float32": "a float model",
    "uint8": "a uint8 model",
    "int16": "a 16x8 model, with int16 activations",
}
_LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")
_DETECTION = "CUSTOM:TFLite_Detection_PostProcess"
_STATEFUL = ("ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE")

FIX_SHAPES = "Fix the input shapes, with `lowlite fix --shape NAME=SIZES` or when converting."
PASS_STATE = "Pass the state in and out as inputs and outputs."
QUANTIZE = (
    "Quantize the model to int8: with AI Edge Quantizer (the package ai-edge-quantizer), or with "
    "tf.lite.TFLiteConverter and a representative_dataset."
)
_CONVERT = (
    "Convert the source model again, to {usable}. tf.lite.TFLiteConverter gives float32 with no "
    "optimizations, and int8 with Optimize.DEFAULT and a representative_dataset."
)


class Diagnosis:
    def __init__(self, nodes: Sequence[Node]) -> None:
        """`nodes` are those of all the graphs that run."""
        self._nodes = nodes
        self._probes: dict[tuple[str, str], bool] = {}

    def sole_reason(self, node: Node) -> Finding | None:
        """What makes the other refusals of the node beside the point, if anything does."""
        graph = node.graph
        tensors = (*node.inputs, *node.outputs)
        is_sizing = node in self._sizing or (
            node.is_supported and any(graph.producer(x) in self._sizing for x in node.inputs)
        )
        is_dynamic = node.is_supported and any(map(graph.is_dynamic, tensors))
        if graph.target.static_only and graph.allocations.dynamic and (is_sizing or is_dynamic):
            return replace(dynamic_shapes(graph), advice=self.how_to_make_static)
        if is_sizing and self._has_open_sizes:
            cause = (
                f"the model computes shapes as it runs, but {graph.target.title} needs constants"
            )
            return Finding("refusal", cause, advice=FIX_SHAPES)
        if node.op in _STATEFUL and self._has_refused_variables:
            cause = f"the model has resource variables, but {graph.target.title} has none"
            return Finding("refusal", cause, advice=PASS_STATE)
        if not node.is_supported and node.op not in _CONVERSIONS:
            return node.refusals[0]
        schemes = [each for each in _schemes(node) if not self._runs(node, each)]
        if schemes and self._usable:
            return self._wrong_scheme(node, schemes[0])
        return None if node.is_supported else node.refusals[0]

    @property
    def how_to_make_static(self) -> str:
        otherwise = "Give that node a fixed size, or move it out of the model."
        return FIX_SHAPES if self._has_open_sizes else otherwise

    def is_before_the_layers(self, node: Node) -> bool:
        return node.graph.number == 0 and bool(self._layers) and node not in self._downstream

    def is_after_the_layers(self, node: Node) -> bool:
        return node.graph.number == 0 and bool(self._layers) and node not in self._upstream

    def is_post_processing(self, node: Node) -> bool:
        return bool(self._suppressions) and (is_suppression(node) or self.is_after_the_layers(node))

    @cached_property
    def post_processing(self) -> Finding:
        cause = f"{self._target.title} cannot run all of the detector's post-processing"
        return Finding("refusal", cause, advice=leave_post_processing(self._suppressions[0]))

    def _wrong_scheme(self, node: Node, scheme: str) -> Finding:
        usable = either(self._usable)
        mend = _CONVERT.format(usable=usable)
        if scheme == HYBRID:
            fact = "the model has float activations and quantized weights"
            mend = f"That is dynamic-range quantization. {mend}"
        elif self._is_all(scheme):
            fact = f"this is {_MODELS[scheme]}"
            mend = QUANTIZE if scheme == "float32" and "int8" in self._usable else mend
        elif _converts_an_end(node, scheme):
            fact = f"the model has {scheme} inputs or outputs"
            ends = f"inference_input_type and inference_output_type set to tf.{self._usable[0]}"
            mend = leave_or(node, "these conversions", f"convert again with {ends}")
        else:
            fact = f"part of the model is {scheme}"
            if scheme == "float32":
                mend = (
                    "The converter left this part in float. Convert again with supported_ops set "
                    "to TFLITE_BUILTINS_INT8, which names any operator that it cannot quantize."
                )
        return Finding("refusal", f"{fact}, but {self._target.title} needs {usable}", advice=mend)

    def _is_all(self, scheme: str) -> bool:
        """Whether the model does its work in that scheme."""
        return scheme in self._working_schemes and self._working_schemes.isdisjoint(self._usable)

    def _runs(self, node: Node, scheme: str) -> bool:
        """Whether the target takes any node of this kind in the scheme."""
        probes = _LAYERS if node.op in _LAYERS else (*_LAYERS, "ADD")
        return any(self._probe(op, scheme) for op in probes)

    def _probe(self, op: str, scheme: str) -> bool:
        if (op, scheme) not in self._probes:
            self._probes[op, scheme] = _takes(self._target, op, scheme)
        return self._probes[op, scheme]

    @property
    def _target(self) -> Target:
        return self._nodes[0].graph.target

    @cached_property
    def _has_open_sizes(self) -> bool:
        return any(map(is_resizable, self._nodes[0].graph.model.graphs[0].inputs))

    @cached_property
    def _has_refused_variables(self) -> bool:
        return any(node.op == "VAR_HANDLE" and not node.is_supported for node in self._nodes)

    @cached_property
    def _usable(self) -> list[str]:
        """Of the schemes that converters produce today."""
        probes = (*_LAYERS, "ADD")
        return [each for each in ("int8", "float32") if any(self._probe(p, each) for p in probes)]

    @cached_property
    def _working_schemes(self) -> set[str]:
        working = self._layers or self._nodes
        return {scheme for node in working for scheme in _schemes(node)}

    @cached_property
    def _layers(self) -> list[Node]:
        """The nodes with multiply-adds. A call may have some."""
        return [node for node in self._nodes if multiply_adds(node) or node.operator.subgraphs]

    @cached_property
    def _sizing(self) -> set[Node]:
        """The nodes that compute from shapes and constants alone."""
        found: set[Node] = set()
        for node in self._nodes:
            sources = {node.graph.producer(x) for x in node.inputs if x and not x.is_constant}
            if node.op == "SHAPE" or (sources and sources <= found):
                found.add(node)
        return found

    @cached_property
    def _suppressions(self) -> list[Node]:
        return list(filter(is_suppression, self._nodes))

    @cached_property
    def _downstream(self) -> set[Node]:
        found = set(self._layers)
        for node in self._nodes:
            if any(node.graph.producer(x) in found for x in node.inputs):
                found.add(node)
        return found

    @cached_property
    def _upstream(self) -> set[Node]:
        found = set(self._layers)
        for node in reversed(self._nodes):
            if any(not found.isdisjoint(node.graph.consumers(x)) for x in node.outputs):
                found.add(node)
        return found


def is_suppression(node: Node) -> bool:
    return node.name == _DETECTION or node.op.startswith("NON_MAX_SUPPRESSION")


def leave_post_processing(suppression: Node) -> str:
    if suppression.name == _DETECTION:
        return leave_or(suppression, "post-processing", "cut it off with `lowlite nms strip`")
    return leave_or(suppression, "post-processing", "export the model without it")


def leave_or(node: Node, what: str, change: str) -> str:
    """Doing nothing is a choice only if there is a CPU to fall back on."""
    if node.graph.target.falls_back:
        return f"Leave {what} to the CPU, or {change}."
    return f"Do {what} in the application, and {change}."


def _schemes(node: Node) -> list[str]:
    """Those that the node's data belongs to."""
    x, weights = node.input(0), node.input(1)
    data = [tensor.type.lower() for tensor in (*node.outputs[:1], x) if tensor]
    found = [scheme for scheme in data if scheme in _SCHEMES]
    has_integer_weights = node.op in _LAYERS and weights and "INT" in weights.type
    return [*found, HYBRID] if "float32" in found and has_integer_weights else found


def _converts_an_end(node: Node, scheme: str) -> bool:
    ends = (*node.graph.inputs, *node.graph.outputs)
    tensors = [tensor for tensor in (*node.inputs, *node.outputs) if tensor in ends]
    return node.op in _CONVERSIONS and any(tensor.type.lower() == scheme for tensor in tensors)


def _takes(target: Target, op: str, scheme: str) -> bool:
    """Whether the target accepts the plainest node of this operator in the scheme."""
    b, (data, weights, bias) = Builder(), _SCHEMES[scheme]

    def scale(dtype: str) -> float | None:
        return None if dtype == "FLOAT32" else 1.0

    def stored(shape: tuple[int, ...], dtype: str) -> Tensor:
        return b.constant(np.ones(shape), dtype, scale=scale(dtype))

    filters = {
        "CONV_2D": (4, 1, 1, 4),
        "DEPTHWISE_CONV_2D": (1, 1, 1, 4),
        "FULLY_CONNECTED": (4, 4),
    }
    shape = (1, 4) if op == "FULLY_CONNECTED" else (1, 2, 2, 4)
    x, y = b.input(shape, data, scale=scale(data)), b.tensor(shape, data, scale=scale(data))
    others = [stored(filters[op], weights), stored((4,), bias)] if op in filters else [x]
    model = b.build(b.op(op, [x, *others], y))
    [operator] = model.graphs[0].operators
    operator.version = lowest_version(operator)
    return not GraphView(model, 0, target).nodes[0].violations
