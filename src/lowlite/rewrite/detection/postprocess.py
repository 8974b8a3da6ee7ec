"""The TFLite_Detection_PostProcess operator: its options, and inputs that LiteRT's kernel takes."""

import math
from collections.abc import Mapping
from typing import Any

from lowlite.errors import ModelError
from lowlite.model import Builder, Graph, Operator, Tensor, annotated

NAME, OUTPUT_NAMES = annotated.POSTPROCESS, annotated.POSTPROCESS_OUTPUTS
SCALES, REQUIRED_OPTIONS = annotated.POSTPROCESS_SCALES, annotated.POSTPROCESS_OPTIONS


def find_postprocess(graph: Graph) -> Operator | None:
    """The graph's post-processing, if it has exactly one."""
    found = [operator for operator in graph.operators if operator.custom_code == NAME]
    if len(found) != 1:
        return None
    if len(found[0].outputs) != 4 or len(found[0].inputs) != 3 or None in found[0].inputs:
        raise ModelError(f"{NAME} must have 3 inputs and 4 outputs. Convert the model again.")
    return found[0]


def read_options(attributes: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """The options that the kernel reads, in the types that it reads them as."""
    kinds = REQUIRED_OPTIONS | dict.fromkeys({"detections_per_class"} & attributes.keys(), int)
    attributes = {"use_regular_nms": False, **attributes}  # older than that option
    for name in kinds:
        if not isinstance(value := attributes.get(name), int | float) or not math.isfinite(value):
            raise ModelError(f"{owner} has no finite number for {name}. Convert the model again.")
    return {name: kind(attributes[name]) for name, kind in kinds.items()}


def write_postprocess(
    b: Builder, inputs: list[Tensor], outputs: list[Tensor], options: Mapping[str, Any]
) -> None:
    """The kernel reads float32 and uint8 only, and the anchors as the type of the encodings."""
    encodings, scores, anchors = inputs
    if not encodings.type == anchors.type == "UINT8":
        encodings, anchors = as_float(b, encodings), as_float(b, anchors)
    if scores.type != "UINT8":
        scores = as_float(b, scores)
    # The converter stores its flag as an integer.
    stored = {name: int(x) if isinstance(x, bool) else x for name, x in options.items()}
    b.custom(NAME, [encodings, scores, anchors], outputs, stored)


def as_float(b: Builder, tensor: Tensor) -> Tensor:
    if tensor.type == "FLOAT32":
        return tensor
    quantization, name = tensor.quantization, f"{tensor.name}/float"
    is_quantized = quantization is not None and len(quantization.scale) == 1
    version = {"UINT8": 1, "INT8": 2, "INT16": 3, "FLOAT16": 3}.get(tensor.type)
    if not version or not (is_quantized or tensor.type == "FLOAT16"):
        raise ModelError(
            f"Tensor {tensor.name!r} is {tensor.type.lower()}, but detection post-processing takes "
            "floats, or integers of 8 or 16 bits with one scale. Convert the model again."
        )
    if tensor.data is None:
        return b.op("DEQUANTIZE", [tensor], b.tensor(tensor.shape, name=name), version=version)
    values = tensor.data.astype("float32")
    if quantization and is_quantized:
        values = (values - quantization.zero_point) * quantization.scale
    return b.constant(values, "float32", name=name)
