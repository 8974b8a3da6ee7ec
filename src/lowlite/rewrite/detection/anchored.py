"""Heads that give offsets from anchors in one output and scores in another: SSD and its kin."""

import re
from itertools import permutations

import numpy as np

from lowlite.errors import InputError
from lowlite.model import Graph, Tensor
from lowlite.model.editing import Draft
from lowlite.model.pictures import Framing
from lowlite.rewrite.detection import heads
from lowlite.rewrite.detection.candidates import (
    KEYPOINTS,
    Candidates,
    activate,
    anchors_for,
    check_classes,
    encode_boxes,
)
from lowlite.rewrite.detection.formulas import Term, join
from lowlite.rewrite.detection.heads import Request
from lowlite.rewrite.detection.mediapipe import Decoding
from lowlite.rewrite.detection.origins import Origins

_EFFICIENTDET_ANCHORS = 9  # in each cell


def find_pair(graph: Graph, titles: dict[Tensor, str]) -> tuple[Tensor, Tensor] | None:
    """Boxes and scores. `titles` are the names that the metadata gives the outputs."""
    tables = [x for x in graph.outputs if len(x.shape) in (3, 4) and x.shape[0] == 1]
    tables = [x for x in tables if x.shape[2:-1] in ((), (1,)) and 0 not in x.shape]
    pairs = [(x, y) for x, y in permutations(tables, 2) if x.shape[1] == y.shape[1]]
    pairs = [(boxes, scores) for boxes, scores in pairs if boxes.shape[-1] >= 4]
    if len({boxes.shape[1] for boxes, _ in pairs}) != 1:
        return None
    origins = Origins(graph)

    def likelihood(pair: tuple[Tensor, Tensor]) -> tuple[bool, ...]:
        boxes, scores = pair
        name = f"{scores.name} {titles.get(scores, '')}".lower()
        is_named = bool(re.search("score|class|conf|logit", name))
        is_titled = (titles.get(boxes), titles.get(scores)) == ("location", "score")
        return is_titled, origins.is_activated(scores), boxes.shape[-1] == 4, is_named

    return max(pairs, key=likelihood)


def find_levels(graph: Graph) -> list[tuple[Tensor, Tensor]]:
    """EfficientDet's boxes and scores for each level of its pyramid, where they are not joined."""
    maps = [x for x in graph.outputs if len(x.shape) == 4 and x.shape[0] == 1 and all(x.shape)]
    maps = [x for x in maps if x.shape[3] % _EFFICIENTDET_ANCHORS == 0]
    levels = []
    for cells in sorted({x.shape[1:3] for x in maps}, reverse=True):
        level = [x for x in maps if x.shape[1:3] == cells]
        boxes = [x for x in level if x.shape[3] == 4 * _EFFICIENTDET_ANCHORS]
        scores = [x for x in level if x not in boxes]
        if len(boxes) != 1 or len(scores) != 1:
            return []
        levels.append((boxes[0], scores[0]))
    return levels if len(levels) > 1 and len({x.shape[3] for _, x in levels}) == 1 else []


def read(
    b: Draft, graph: Graph, request: Request, titles: dict[Tensor, str], stored: Decoding | None
) -> Candidates:
    if levels := find_levels(graph):
        raw = [x for level in levels for x in level]
        boxes, scores = (_joined(b, maps) for maps in zip(*levels, strict=True))
    elif pair := find_pair(graph, titles):
        raw = list(pair)
        if stored and raw[0].shape[-1] != stored.columns:
            raw.reverse()
        boxes, scores = (_as_rows(b, x) for x in raw)
    else:
        raise InputError(
            "An ssd, efficientdet or mediapipe head is two outputs, [1, anchors, 4 or more] and "
            f"[1, anchors, classes], but the model has {heads.listed(graph.outputs)}. "
            f"For a YOLO, name its head with --head: {', '.join(heads.YOLOS)}."
        )
    if stored:
        return _as_stored(graph, request, raw, boxes, scores, stored)

    _, count, width = boxes.shape
    name = request.head or _likeliest_head(graph, request, count, width, bool(levels))
    head, columns = heads.HEADS[name], scores.shape[2]
    anchors = anchors_for(graph, name, request.anchors, count)
    scales = request.scales or _usual_scales(graph, name)
    has_logits = not Origins(graph).is_activated(raw[1])
    scores = activate(scores, request.activation or ("sigmoid" if has_logits else "none"))
    has_background = name == "ssd" and columns > 1
    classes = check_classes(columns, request.classes or columns - has_background)
    encodings, divisors = encode_boxes(boxes, head.order, head.has_log_sizes, scales)
    starts = _wanted(range(4, width - 1, 2) if name == "mediapipe" else range(0), request)
    details = _keypoints(boxes, [[x, x + 1] for x in starts], anchors, scales)
    return Candidates(name, raw, encodings, divisors, anchors, scores.tensor, classes, details)


def _as_stored(
    graph: Graph, request: Request, raw: list[Tensor], boxes: Term, scores: Term, stored: Decoding
) -> Candidates:
    count = len(stored.anchors)
    if (boxes.shape, scores.shape) != ((1, count, stored.columns), (1, count, stored.classes)):
        raise InputError(
            f"The model's metadata is for {count} boxes of {stored.columns} values and "
            f"{stored.classes} classes, but its outputs are {heads.listed(raw)}. Write it again."
        )
    name, anchors = request.head or "mediapipe", stored.anchors
    if request.anchors is not None:
        anchors = anchors_for(graph, name, request.anchors, count)
    scales = request.scales or stored.scales
    scores = activate(scores, request.activation or ("sigmoid" if stored.has_logits else "none"))
    classes = check_classes(stored.classes, request.classes or stored.classes)
    encodings, divisors = encode_boxes(boxes, "yxhw", stored.has_log_sizes, scales)
    starts = _wanted(stored.keypoint_columns, request)
    details = _keypoints(boxes, [[y + 1, y] for y in starts], anchors, scales)
    # MediaPipe's object detector stretches its pictures.
    return Candidates(
        name, raw, encodings, divisors, anchors, scores.tensor, classes, details, framing=Framing()
    )


def _likeliest_head(graph: Graph, request: Request, count: int, width: int, levels: bool) -> str:
    if width > 4:
        return "mediapipe"
    if request.anchors is None and (image := heads.image_input(graph)):
        for name in "ssd", "efficientdet":
            if any(layout.count(image[1]) == count for layout in heads.HEADS[name].layouts):
                return name
    return "efficientdet" if levels else "ssd"


def _usual_scales(graph: Graph, name: str) -> list[float]:
    if name == "mediapipe":  # whose offsets and sizes are in pixels
        return list(map(float, heads.image_size(graph) * 2))
    return [10.0, 10.0, 5.0, 5.0] if name == "ssd" else [1.0] * 4


def _as_rows(b: Draft, output: Tensor) -> Term:
    """As it is stored if it can be, because the kernel also reads uint8."""
    if len(output.shape) == 3:
        return Term(b, output)
    return Term.real(b, output).reshape(*output.shape[:2], output.shape[-1])


def _joined(b: Draft, maps: tuple[Tensor, ...]) -> Term:
    columns = maps[0].shape[3] // _EFFICIENTDET_ANCHORS
    counts = [x.shape[1] * x.shape[2] * _EFFICIENTDET_ANCHORS for x in maps]
    rows = [Term.real(b, x).reshape(1, n, columns) for x, n in zip(maps, counts, strict=True)]
    return join(rows, 1)


def _wanted(keypoints: range, request: Request) -> range:
    if (request.keypoints or 0) > len(keypoints):
        raise InputError(
            f"--keypoints is {request.keypoints}, but the head has room for {len(keypoints)}."
        )
    return keypoints[: request.keypoints]


def _keypoints(
    boxes: Term, columns: list[list[int]], anchors: np.ndarray, scales: list[float]
) -> dict[str, Tensor]:
    """Each pair of columns is an x and a y, which are decoded as a box's centre is."""
    if not columns:
        return {}
    offsets = Term.real(boxes.b, boxes.tensor).take([x for pair in columns for x in pair], 2)
    offsets = offsets.reshape(1, len(anchors), len(columns), 2)
    centres, sizes = anchors[:, np.newaxis, [1, 0]], anchors[:, np.newaxis, [3, 2]]
    return {KEYPOINTS: (offsets * (sizes / scales[1::-1]) + centres).tensor}
