"""Giving a raw detector its post-processing."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowlite.errors import InputError
from lowlite.model import Model, ModelSource, Tensor, editing, ultralytics
from lowlite.rewrite.detection import (
    anchored,
    heads,
    mediapipe,
    outputs,
    postprocess,
    stripping,
    yolo,
    yolo_layout,
)
from lowlite.rewrite.detection.anchor_files import AnchorSource
from lowlite.rewrite.detection.candidates import Candidates
from lowlite.rewrite.detection.describing import Descriptions
from lowlite.rewrite.detection.fusion import fuse
from lowlite.rewrite.detection.heads import Request
from lowlite.rewrite.detection.selecting import select

_ACTIVATIONS = ("sigmoid", "softmax", "none")
MOST_DETECTIONS = 100_000
_USUAL_OPTIONS = {
    "max_detections": 100,
    "max_classes_per_detection": 1,
    "nms_score_threshold": 0.25,
    "use_regular_nms": True,
}


@dataclass(frozen=True)
class Attached:
    model: Model
    head: str | None  # None if the model had its post-processing
    former_outputs: Sequence[Tensor]  # the graph's outputs before, which it still computes


def attach(
    model: ModelSource,
    head: str | None = None,
    *,
    anchors: AnchorSource | None = None,
    scales: float | Sequence[float] | None = None,
    activation: str | None = None,
    classes: int | None = None,
    keypoints: int | None = None,
    box_axis: int | None = None,
    max_detections: int | None = None,
    score_threshold: float | None = None,
    iou_threshold: float | None = None,
    per_class: bool | None = None,
) -> Model:
    """A copy of the detector whose first outputs are boxes, classes, scores and count.

    Keypoints, angles or masks follow them, if the head predicts any. `head` is "ssd",
    "efficientdet", "mediapipe", "yolov5", "yolov8", "yolox" or "end-to-end". Whatever is not given
    comes from the model's metadata and graph, or else is the usual for that head. A model that has
    its post-processing already only gets its outputs named and ordered.
    """
    request = request_for(
        head,
        anchors=anchors,
        scales=scales,
        activation=activation,
        classes=classes,
        keypoints=keypoints,
        box_axis=box_axis,
        max_detections=max_detections,
        score_threshold=score_threshold,
        iou_threshold=iou_threshold,
        per_class=per_class,
    )
    return attach_as(model, request).model


def attach_as(source: ModelSource, request: Request) -> Attached:
    model = fuse(source)
    graph = model.graphs[0]
    before = graph.outputs
    if any(node.custom_code == postprocess.NAME for node in graph.operators):
        if request.anchors is not None or request != Request():
            raise InputError("The model already has post-processing. To change it, strip it first.")
        _order_results(model)
        return Attached(model, None, before)

    b, descriptions = editing.Draft(), Descriptions(model)
    is_stripped = stripping.is_stripped(model)
    if is_stripped:
        found = stripping.read_candidates(b, model, request)
    else:
        found = _read_head(b, model, request, descriptions)
    head = heads.HEADS[found.head]
    usual = {
        "num_classes": found.classes,
        **_USUAL_OPTIONS,
        "nms_iou_threshold": head.iou_threshold,
    }
    options = usual | found.saved_options | {"num_classes": found.classes} | request.options
    results = select(b, graph, found, options)
    editing.append(graph, b.operators)
    outputs.swap_outputs(model, found.raw, results)
    outputs.claim_names(graph, results | stripping.landmarks(found))
    editing.prune(model)

    if is_stripped:
        descriptions.restore_results(results, stripping.remove_saved(model))
    else:
        descriptions.describe_image(head.pixels, found.framing or head.framing)
        descriptions.describe_results(results, found.raw)
    descriptions.write()
    return Attached(model, found.head, before)


def _read_head(
    b: editing.Draft, model: Model, request: Request, descriptions: Descriptions
) -> Candidates:
    graph, name = model.graphs[0], request.head
    export, stored = ultralytics.read_export(model), mediapipe.read_decoding(descriptions.root)
    if stored and name in heads.YOLOS:
        raise InputError(
            f"The model's metadata shows MediaPipe's head, not {name}. Leave --head out."
        )
    if export and name in heads.ANCHORED:
        raise InputError(f"The model's metadata shows a YOLO's head, not {name}. Leave --head out.")
    if name:
        is_yolo = name in heads.YOLOS
    elif export or stored:
        is_yolo = not stored
    elif request.anchors is not None:
        is_yolo = False
    else:
        has_anchors = anchored.find_pair(graph, {}) or anchored.find_levels(graph)
        is_yolo = not has_anchors or yolo_layout.has_decoded_pair(graph)
    if is_yolo:
        return yolo.read(b, graph, request, export)
    return anchored.read(b, graph, request, descriptions.titles, stored)


def _order_results(model: Model) -> None:
    """Signatures keep their names for the outputs, since their callers rely on those."""
    graph = model.graphs[0]
    node = postprocess.find_postprocess(graph)
    if not (results := node and outputs.find_results(graph, node)):
        raise InputError(
            f"The model's outputs are not the four results of one {postprocess.NAME}, "
            "so they cannot be put in order."
        )
    outputs.lead_outputs(model, results)
    outputs.claim_names(graph, dict(zip(postprocess.OUTPUT_NAMES, results, strict=True)))


def request_for(
    head: str | None = None,
    *,
    anchors: AnchorSource | None = None,
    scales: float | Sequence[float] | None = None,
    activation: str | None = None,
    classes: int | None = None,
    keypoints: int | None = None,
    box_axis: int | None = None,
    **suppression: Any,
) -> Request:
    """The arguments of `attach`, checked."""
    divisors = None
    if scales is not None:
        numbers = np.ravel(scales).astype(float)
        is_sound = len(numbers) in (1, 4) and all((numbers > 0) & np.isfinite(numbers))
        _require(is_sound, "The scales are one positive number or four (y, x, h, w)", scales)
        divisors = np.resize(numbers, 4).tolist()
    if activation not in (None, *_ACTIVATIONS):
        raise InputError(f"The activation is one of {', '.join(_ACTIVATIONS)}, not {activation!r}.")
    if classes is not None:
        classes = operator.index(classes)
        _require(1 <= classes <= 10**6, "The number of classes is from 1 to a million", classes)
    if keypoints is not None:
        keypoints = operator.index(keypoints)
        _require(keypoints >= 0, "The number of keypoints is 0 or more", keypoints)
    _require(box_axis in (None, 1, 2), "The axis that counts the boxes is 1 or 2", box_axis)
    name = None if head is None else heads.head_named(head)
    options = _suppression_options(**suppression)
    return Request(name, anchors, divisors, activation, classes, keypoints, box_axis, options)


def _suppression_options(
    max_detections: int | None = None,
    score_threshold: float | None = None,
    iou_threshold: float | None = None,
    per_class: bool | None = None,
) -> dict[str, Any]:
    """The arguments that are given, as the operator's options."""
    options: dict[str, Any] = {}
    if max_detections is not None:
        is_sound = 1 <= max_detections <= MOST_DETECTIONS
        _require(is_sound, f"The most detections is from 1 to {MOST_DETECTIONS}", max_detections)
        options["max_detections"] = options["detections_per_class"] = operator.index(max_detections)
    if score_threshold is not None:
        _require(0 <= score_threshold <= 1, "The score threshold is from 0 to 1", score_threshold)
        options["nms_score_threshold"] = float(score_threshold)
    if iou_threshold is not None:
        _require(0 < iou_threshold <= 1, "The IoU threshold is above 0, up to 1", iou_threshold)
        options["nms_iou_threshold"] = float(iou_threshold)
    if per_class is not None:
        options["use_regular_nms"] = bool(per_class)
    return options


def _require(holds: bool, rule: str, value: object) -> None:
    if not holds:
        raise InputError(f"{rule}, not {value}.")
