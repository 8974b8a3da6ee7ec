"""A YOLO's outputs as candidates, once their layout is known."""

import numpy as np

from lowlite.errors import InputError
from lowlite.model import Graph, Tensor, pictures
from lowlite.model.editing import Draft
from lowlite.model.ultralytics import Export
from lowlite.rewrite.detection import candidates, heads, yolo_layout
from lowlite.rewrite.detection.candidates import Candidates, activate, anchors_for, encode_boxes
from lowlite.rewrite.detection.formulas import Term, join
from lowlite.rewrite.detection.heads import Request
from lowlite.rewrite.detection.origins import LINEAR
from lowlite.rewrite.detection.yolo_layout import Table, YoloLayout

_FAR_OUTSIDE = 16  # No box in fractions of the image comes near this.


def read(b: Draft, graph: Graph, request: Request, export: Export | None) -> Candidates:
    if request.anchors is not None and request.head != "yolox":
        raise InputError(
            f"A {request.head or 'YOLO'} head decodes its boxes, and takes no anchors."
        )
    layout = yolo_layout.find_layout(graph, request, export)
    table = join([_rows(b, x) for x in layout.tables], 2)
    count, box_marks = table.shape[1], layout.columns.marks[:4]

    needs_anchors = layout.head == "yolox" and box_marks != yolo_layout.DECODED_YOLOX
    if needs_anchors:
        anchors = anchors_for(graph, layout.head, request.anchors, count)
    else:
        anchors = np.tile([0, 0, 1, 1], (count, 1))  # under which decoding changes nothing
    is_in_pixels = not needs_anchors and _is_in_pixels(graph, layout, export)
    scales = request.scales or (_pixel_scales(graph) if is_in_pixels else [1.0] * 4)

    boxes, is_finished = table, layout.head == "end-to-end"
    has_centres = layout.has_angle or (export and export.is_detr)
    if not has_centres and (is_finished or box_marks == yolo_layout.CORNERS):
        low, high = table.columns(0, 2), table.columns(2, 4)
        boxes = join([(low + high) * 0.5, high - low], 2)
    encodings, divisors = encode_boxes(boxes, "xywh", needs_anchors, scales)
    scores = (_spread_scores if is_finished else _scores)(table, layout, request.activation)

    raw = [x.tensor for x in (*layout.tables, layout.prototypes) if x]
    details = _details(graph, table, layout, scales)
    framing = pictures.ultralytics_framing(export) if export else None
    return Candidates(
        layout.head,
        raw,
        encodings,
        divisors,
        anchors,
        scores.tensor,
        layout.classes,
        details,
        framing=framing,
    )


def _rows(b: Draft, table: Table) -> Term:
    values = Term.real(b, table.tensor)
    return values if table.box_axis == 1 else values.transpose(0, 2, 1)


def _is_in_pixels(graph: Graph, layout: YoloLayout, export: Export | None) -> bool:
    """Exports for TFLite give fractions of the image. Conversions from ONNX give pixels."""
    if export and layout.head == "end-to-end":
        # Ultralytics' exporter for channels-first models leaves finished rows in pixels.
        return heads.is_channels_first(graph) and not export.is_detr
    if layout.columns.marks:
        return layout.columns.in_pixels[0]
    boxes = layout.tables[0].tensor
    if boxes.quantization and boxes.dtype.kind in "iu":
        steps = np.iinfo(boxes.dtype).max - boxes.quantization.zero_point
        classes = (
            layout.classes if layout.head == "end-to-end" else 0
        )  # whose numbers are there too
        highest = float((steps * boxes.quantization.scale).max())
        return highest > max(_FAR_OUTSIDE, 2 * classes) and not layout.prototypes
    return False


def _pixel_scales(graph: Graph) -> list[float]:
    return list(map(float, heads.image_size(graph) * 2))


def _scores(table: Term, layout: YoloLayout, activation: str | None) -> Term:
    first, stop = layout.scores.start, layout.scores.stop
    has_logits = set(layout.columns.marks[4:stop]) == {LINEAR}
    activation = activation or ("sigmoid" if has_logits else "none")
    scores = activate(table.columns(first, stop), activation)
    if first == 4:
        return scores
    return scores * activate(table.columns(4, 5), activation.replace("softmax", "sigmoid"))


def _spread_scores(rows: Term, layout: YoloLayout, activation: str | None) -> Term:
    """Each row's score in the column of its class. The others are below any threshold."""
    if activation == "softmax":
        raise InputError("An end-to-end head has one score, so --activation is sigmoid or none.")
    is_its_class = rows.columns(5, 6).step("ROUND").equals(np.arange(layout.classes))
    return activate(rows.columns(4, 5), activation or "none").only_where(is_its_class, -1)


def _details(
    graph: Graph, table: Term, layout: YoloLayout, scales: list[float]
) -> dict[str, Tensor]:
    (_, count, width), first = table.shape, layout.scores.stop
    if layout.has_angle:
        return {candidates.ANGLES: table.columns(first, width).reshape(1, count).tensor}
    if layout.keypoint_shape:
        if any(layout.columns.in_pixels[first : first + 1]):  # Some give only these in pixels.
            scales = _pixel_scales(graph)
        divisors = [scales[1], scales[0], 1][: layout.keypoint_shape[1]]
        points = table.columns(first, width).reshape(1, count, *layout.keypoint_shape)
        return {candidates.KEYPOINTS: (points / divisors).tensor}
    if layout.prototypes:
        prototypes = Term.real(table.b, layout.prototypes.tensor)
        if layout.prototypes.is_channels_first:
            prototypes = prototypes.transpose(0, 2, 3, 1)
        return {
            candidates.MASK_WEIGHTS: table.columns(first, width).tensor,
            candidates.PROTOTYPES: prototypes.tensor,
        }
    return {}
