"""Cutting post-processing off, and what stays in the model so that it can be restored."""

import io
import json
from typing import Any

import numpy as np

from lowlite.errors import InputError, ModelError
from lowlite.model import Graph, Model, ModelSource, Tensor, editing, metadata
from lowlite.rewrite.detection import candidates, heads, outputs, postprocess, selecting
from lowlite.rewrite.detection.anchor_files import parse_array
from lowlite.rewrite.detection.candidates import Candidates, activate, anchors_for, check_classes
from lowlite.rewrite.detection.describing import Descriptions
from lowlite.rewrite.detection.formulas import Term
from lowlite.rewrite.detection.fusion import fuse
from lowlite.rewrite.detection.heads import Request

# Files in users' hands hold these metadata entries, so their names and formats are fixed.
ANCHORS_ENTRY = "lowlite.detection.anchors.npy"
OPTIONS_ENTRY = "lowlite.detection.options.json"
DESCRIPTIONS_ENTRY = "lowlite.detection.metadata"  # TFLITE_METADATA as it was, if there was one

_UNSUPPRESSED = "candidate_scores"  # of oriented boxes, whose suppression begins before the kernel


def strip(model: ModelSource) -> Model:
    """A copy of the detector that ends before its TFLite_Detection_PostProcess.

    Its first outputs are the box encodings and the class scores, still quantized if they were.
    The anchors and options stay in its metadata, from which `attach` restores the operator.
    """
    stripped = fuse(model)
    graph = stripped.graphs[0]
    operator = postprocess.find_postprocess(graph)
    if operator is None:
        raise InputError(_why_not(stripped))
    encodings, scores, anchors = filter(None, operator.inputs)
    stream = io.BytesIO()
    np.save(stream, _values_of(_before_dequantize(graph, anchors)))
    options = postprocess.read_options(operator.attributes, f"The model's {postprocess.NAME}")

    by_name = {tensor.name: tensor for tensor in graph.tensors}
    details = {name: by_name[name] for name in candidates.DETAILS if name in by_name}
    if selecting.ROTATED_THRESHOLD in operator.attributes and _UNSUPPRESSED in by_name:
        scores = by_name[_UNSUPPRESSED]
        options["nms_iou_threshold"] = operator.attributes[selecting.ROTATED_THRESHOLD]

    results = outputs.find_results(graph, operator) or operator.outputs
    if details:
        results = results + [x for x in graph.outputs if x.name in selecting.FURTHER_OUTPUTS]
    if set(results) <= set(graph.outputs):
        outputs.lead_outputs(stripped, results)  # which puts the metadata in `attach`'s order
    descriptions = Descriptions(stripped)
    if descriptions.are_present and descriptions.titles.keys() >= set(results):
        stripped.metadata[DESCRIPTIONS_ENTRY] = stripped.metadata[metadata.ENTRY]
    downstream = set(operator.outputs)
    for later in graph.operators:
        if not downstream.isdisjoint(later.inputs):
            downstream.update(later.outputs)
    for tensor in graph.outputs:
        if tensor in downstream and tensor not in results:
            raise InputError(
                f"Output {tensor.name!r} is computed from the detections, and could not be "
                "restored. Convert the model again so that it ends with its post-processing."
            )
    graph.operators = [x for x in graph.operators if downstream.isdisjoint(x.outputs)]
    head = {"box_encodings": encodings, "class_scores": scores}
    head = {name: _before_dequantize(graph, tensor) for name, tensor in head.items()} | details
    outputs.swap_outputs(stripped, results, head)
    editing.prune(stripped)
    descriptions.describe_head(head, results[1], scores.shape[-1:] != (options["num_classes"],))
    descriptions.write()
    stripped.metadata[ANCHORS_ENTRY] = stream.getvalue()
    stripped.metadata[OPTIONS_ENTRY] = json.dumps(options).encode()
    return stripped


def landmarks(found: Candidates) -> dict[str, Tensor]:
    """The tensors at which `strip` cuts, besides the operator's inputs, by the names it seeks."""
    return found.details | (
        {_UNSUPPRESSED: found.scores} if candidates.ANGLES in found.details else {}
    )


def is_stripped(model: Model) -> bool:
    return {ANCHORS_ENTRY, OPTIONS_ENTRY} <= model.metadata.keys()


def read_candidates(b: editing.Draft, model: Model, request: Request) -> Candidates:
    """A stripped model's outputs, with what was saved wherever the request is silent."""
    graph = model.graphs[0]
    if request.head not in (None, "ssd"):
        raise InputError(f"A stripped model's head is ssd, not {request.head}. Leave --head out.")
    anchors, options = read_saved(model)
    pair = graph.outputs[:2]
    if len(pair) < 2 or not _is_pair(*pair):
        pair = pair[::-1]
    if len(pair) < 2 or not _is_pair(*pair):
        raise ModelError(
            "A stripped model begins with boxes and scores, but this has "
            f"{heads.listed(graph.outputs)}."
        )
    encodings, scores = pair
    given = anchors if request.anchors is None else request.anchors
    anchors = anchors_for(graph, "ssd", given, scores.shape[1])
    details = {x.name: x for x in graph.outputs[2:] if x.name in candidates.DETAILS}
    raw = [*pair, *details.values()]
    candidates.check_details(details, len(anchors))
    if request.keypoints == 0:
        details.pop(candidates.KEYPOINTS, None)
    return Candidates(
        "ssd",
        raw,
        encodings,
        request.scales or [options[name] for name in postprocess.SCALES],
        anchors,
        activate(Term(b, scores), request.activation or "none").tensor,
        check_classes(scores.shape[2], request.classes or options["num_classes"]),
        details,
        options,
    )


def _is_pair(boxes: Tensor, scores: Tensor) -> bool:
    match boxes.shape, scores.shape:
        case (1, count, width), (1, scored, _):
            return count == scored and width >= 4
    return False


def remove_saved(model: Model) -> bytes | None:
    """Take out what `strip` saved, and give the TFLITE_METADATA among it."""
    del model.metadata[ANCHORS_ENTRY], model.metadata[OPTIONS_ENTRY]
    return model.metadata.pop(DESCRIPTIONS_ENTRY, None)


def read_saved(model: Model) -> tuple[np.ndarray, dict[str, Any]]:
    """The anchors and options that `strip` left in the model."""
    anchors = parse_array(model.metadata[ANCHORS_ENTRY], "yxhw", f"Metadata {ANCHORS_ENTRY}")
    try:
        options = dict(json.loads(model.metadata[OPTIONS_ENTRY]))
    except (TypeError, ValueError):
        raise ModelError(f"Metadata {OPTIONS_ENTRY} is damaged. Strip the model again.") from None
    return anchors, postprocess.read_options(options, f"Metadata {OPTIONS_ENTRY}")


def _before_dequantize(graph: Graph, tensor: Tensor) -> Tensor:
    """Converters add a DEQUANTIZE for the kernel's sake, which an integer accelerator refuses."""
    for operator in graph.operators:
        if operator.op == "DEQUANTIZE" and operator.outputs == [tensor] and operator.inputs:
            return operator.inputs[0] or tensor
    return tensor


def _values_of(anchors: Tensor) -> np.ndarray:
    values = postprocess.as_float(editing.Draft(), anchors).data
    if values is None:
        raise InputError(
            f"The anchors ({anchors.name!r}) are not a constant, so they cannot be saved. "
            "Convert the model again with fixed anchors."
        )
    return values


def _why_not(model: Model) -> str:
    if ANCHORS_ENTRY in model.metadata:
        return "The model is already stripped."
    operators = model.graphs[0].operators
    count = sum(operator.custom_code == postprocess.NAME for operator in operators)
    message = f"Only a model with one {postprocess.NAME} can be stripped, and this has {count}."
    if any(operator.op.startswith("NON_MAX_SUPPRESSION") for operator in operators):
        message += " It decodes its boxes with operators of its own: export it without them."
    return message
