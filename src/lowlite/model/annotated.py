"""Annotated functions: composites whose name alone says which operator they stand for.

The body of one may be a stub, so nothing may read it.
"""

from collections.abc import Callable
from typing import Any

from lowlite.errors import ModelError
from lowlite.model.format.attributes import encode_attributes
from lowlite.model.graph import Operator, Tensor

POSTPROCESS = "TFLite_Detection_PostProcess"
POSTPROCESS_OUTPUTS = ("boxes", "classes", "scores", "count")
POSTPROCESS_SCALES = ("y_scale", "x_scale", "h_scale", "w_scale")
POSTPROCESS_OPTIONS: dict[str, type] = {
    "max_detections": int,
    "max_classes_per_detection": int,
    "num_classes": int,
    "nms_score_threshold": float,
    "nms_iou_threshold": float,
    **dict.fromkeys(POSTPROCESS_SCALES, float),
    "use_regular_nms": bool,
}
_NMS_ARGUMENTS = {  # type and rank
    "boxes": ("FLOAT32", 2),
    "scores": ("FLOAT32", 1),
    "max_output_size": ("INT32", 0),
    "iou_threshold": ("FLOAT32", 0),
    "score_threshold": ("FLOAT32", 0),
}
_KINDS = {int: "an integer", float: "a float", bool: "a bool"}


def is_annotated(operator: Operator) -> bool:
    return operator.op == "STABLEHLO_COMPOSITE" and operator.options["name"] in _FUSIONS


def fused_operator(function: Operator) -> Operator:
    """What an annotated function means. It takes the function's first arguments, in order."""
    return _FUSIONS[function.options["name"]](function)


def _padded_nms(function: Operator) -> Operator:
    if (count := len(function.inputs)) < len(_NMS_ARGUMENTS):
        raise ModelError(
            f"It needs at least 5 arguments ({', '.join(_NMS_ARGUMENTS)}), not {count}."
        )
    _check_results(function, ("indices", "count"), "INT32")
    arguments = _present(function.inputs[: len(_NMS_ARGUMENTS)])
    for tensor, (name, (type, rank)) in zip(arguments, _NMS_ARGUMENTS.items(), strict=True):
        role = f"Argument {name} ({tensor.name!r})"
        if len(tensor.shape) != rank:
            advice = " The fused operator takes no batch." * (len(tensor.shape) > rank > 0)
            raise ModelError(f"{role} must have rank {rank}, not {len(tensor.shape)}.{advice}")
        if tensor.type != type:
            raise ModelError(f"{role} must be {type.lower()}, not {tensor.type.lower()}.")
    return Operator("NON_MAX_SUPPRESSION_V4", [*arguments], function.outputs)


def _postprocess(function: Operator) -> Operator:
    if (count := len(function.inputs)) != 3:
        raise ModelError(f"It needs exactly 3 arguments (encodings, scores, anchors), not {count}.")
    _check_results(function, POSTPROCESS_OUTPUTS, "FLOAT32")
    attributes = function.attributes
    options = {name: _attribute(attributes, name) for name in POSTPROCESS_OPTIONS}
    return Operator(
        "CUSTOM",
        [*_present(function.inputs)],
        function.outputs,
        custom_code=POSTPROCESS,
        custom_options=encode_attributes(options),
    )


def _check_results(function: Operator, names: tuple[str, ...], type: str) -> None:
    if (count := len(function.outputs)) != len(names):
        raise ModelError(
            f"It needs exactly {len(names)} results ({', '.join(names)}), not {count}."
        )
    for name, tensor in zip(names, function.outputs, strict=True):
        if tensor.type != type:
            raise ModelError(
                f"Result {name} ({tensor.name!r}) must be {type.lower()}, "
                f"not {tensor.type.lower()}."
            )


def _present(arguments: list[Tensor | None]) -> list[Tensor]:
    if None in arguments:
        raise ModelError(f"Argument {arguments.index(None)} is left out, and is not optional.")
    return list(filter(None, arguments))


def _attribute(attributes: dict[str, Any], name: str) -> Any:
    kind = POSTPROCESS_OPTIONS[name]
    if name not in attributes:
        raise ModelError(f"Attribute {name} is missing. Set it to {_KINDS[kind]}.")
    if type(attributes[name]) is not kind:
        raise ModelError(f"Attribute {name} must be {_KINDS[kind]}, not {attributes[name]!r:.40}.")
    return attributes[name]


_FUSIONS: dict[str, Callable[[Operator], Operator]] = {
    "non_max_suppression_padded_v2": _padded_nms,
    POSTPROCESS: _postprocess,
}
