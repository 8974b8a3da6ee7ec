"""What `lowlite run` does with a detector's outputs: it lists them, and draws them on the photo."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageDraw

from lowlite.model import Graph, Tensor
from lowlite.rewrite.detection.heads import image_input
from lowlite.rewrite.detection.outputs import find_results
from lowlite.rewrite.detection.postprocess import NAME, find_postprocess, read_options
from lowlite.tools import tensors
from lowlite.tools.media.inputs.framing import Placement
from lowlite.tools.media.results import keypoints
from lowlite.tools.media.results.calibration import Calibration
from lowlite.tools.media.results.drawing import colour, draw_tag, stroke, tint
from lowlite.tools.media.results.labels import Labels
from lowlite.tools.notes import note
from lowlite.tools.reporting import Report

_DEFAULT_MIN_SCORE = 0.5
_FAR_OUTSIDE = 8  # image widths or heights
SIDES = ("top", "left", "bottom", "right")


@dataclass(frozen=True)
class Detection:
    facts: Report
    mask: np.ndarray | None  # probabilities, over the model's input


@dataclass(frozen=True)
class Detector:
    results: list[Tensor]  # boxes, classes, scores and count
    classes: int
    rows_per_count: int
    details: dict[str, Tensor]  # the keypoints, angles or masks of the same rows
    size: tuple[int, int]  # the input's width and height

    @classmethod
    def of(cls, graph: Graph) -> "Detector | None":
        operator = find_postprocess(graph)
        if not operator or not (results := find_results(graph, operator)):
            return None
        options = read_options(operator.attributes, f"The model's {NAME}")
        # The fast mode counts boxes, and gives each a row for each of its best classes.
        rows = 1 if options["use_regular_nms"] else options["max_classes_per_detection"]
        image = image_input(graph)
        size = image[1][::-1] if image else (1, 1)
        details = {x.name: x for x in graph.outputs if _is_detail(x, results[0])}
        return cls(results, options["num_classes"], rows, details, size)

    def names(self, labels: Labels) -> dict[int, str] | None:
        """Many lists begin with the background, which the results do not count."""
        first = "".join(labels.lines[:1]).lower()
        has_background = re.fullmatch(r"\?+|_*(background|unlabell?ed)_*", first)
        rest = replace(labels, lines=labels.lines[1:])
        return labels.names(self.classes) or (rest.names(self.classes) if has_background else None)

    def detections(
        self,
        arrays: dict[Tensor, np.ndarray],
        names: dict[int, str],
        min_score: float | None,
        calibration: Calibration | None,
        placement: Placement,
    ) -> list[Detection]:
        """The rows in use that reach the score, best first."""
        least = _DEFAULT_MIN_SCORE if min_score is None else min_score
        boxes, classes, scores, count = (tensors.real_values(arrays[x], x) for x in self.results)
        if calibration:
            scores = calibration.apply(scores.ravel(), classes.ravel(), self.classes)
        boxes, classes, scores = boxes.reshape(-1, 4), classes.ravel(), scores.ravel()
        rows = [
            row
            for row in range(min(round(count.item()) * self.rows_per_count, len(boxes)))
            if row % self.rows_per_count < self.classes
            and least <= scores[row] < math.inf
            and np.isfinite(boxes[row]).all()
        ]
        if (boxes[rows] > _FAR_OUTSIDE).any():
            note("The boxes seem to be in pixels. Scale them with lowlite nms attach --scales.")
        found = []
        for row in sorted(rows, key=lambda row: -scores[row]):
            details = {
                name: tensors.real_values(arrays[x][0, row], x) for name, x in self.details.items()
            }
            index = round(classes[row])
            facts = {"index": index, "label": names.get(index), "score": float(scores[row])}
            facts |= self._geometry(boxes[row], details, placement)
            found.append(Detection(facts, details.get("masks")))
        return found

    def _geometry(
        self, box: np.ndarray, details: dict[str, np.ndarray], placement: Placement
    ) -> Report:
        """Where the object is, in fractions of the photo."""
        outline, further = box.reshape(2, 2)[:, ::-1], Report()
        if np.isfinite(angle := details.get("angles", math.nan)):
            outline = _turned(outline * self.size, float(angle)) / self.size
            further = {"angle": float(angle), "corners": keypoints.listed(outline, placement)}
        outline = placement.on_photo(outline)
        if placement != Placement():  # A letterbox's bars are no part of the photo.
            outline = outline.clip(0, 1)
        if "keypoints" in details:
            further["keypoints"] = keypoints.listed(details["keypoints"], placement)
        if "masks" in details:
            further["share"] = float((placement.without_bars(details["masks"]) > 0.5).mean())
        sides = [*outline.min(0)[::-1].tolist(), *outline.max(0)[::-1].tolist()]
        return {"box": dict(zip(SIDES, sides, strict=True)), **further}


def _is_detail(tensor: Tensor, boxes: Tensor) -> bool:
    """Whether it has the name and the shape that `attach` gives one."""
    match tensor.name, tensor.shape:
        case (
            ("keypoints", [1, rows, _, 2 | 3]) | ("angles", [1, rows]) | ("masks", [1, rows, _, _])
        ):
            return boxes.shape == (1, rows, 4) and all(tensor.shape)
    return False


def _turned(ends: np.ndarray, angle: float) -> np.ndarray:
    """The four corners of the box between two points, turned clockwise about its centre."""
    centre, half = ends.mean(0), (ends[1] - ends[0]) / 2
    cos, sin = math.cos(angle), math.sin(angle)
    return centre + (half * [[-1, -1], [1, -1], [1, 1], [-1, 1]]) @ [[cos, sin], [-sin, cos]]


def draw(image: Image.Image, detections: Sequence[Detection], placement: Placement) -> None:
    for detection in reversed(detections):  # so that the best lies on top
        if detection.mask is not None:
            _draw_mask(image, detection.mask, detection.facts, placement)
    pen, last = ImageDraw.Draw(image), np.subtract(image.size, 1)
    for facts in (detection.facts for detection in reversed(detections)):
        index, box = facts["index"], _ends(facts) * last
        if "corners" in facts:
            corners = np.clip([[x["x"], x["y"]] for x in facts["corners"]], -1, 2) * last
            points = list(map(tuple, corners.tolist()))
            pen.line([*points, *points[:2]], colour(index), stroke(image), "curve")
            left, top = min(points, key=lambda point: point[1])
        else:
            pen.rectangle(box.ravel().tolist(), outline=colour(index), width=stroke(image))
            left, top = box[0]
        keypoints.draw(image, facts.get("keypoints", ()), index)
        text = f"{facts['label'] or index} {facts['score']:.2f}"
        draw_tag(image, text, index, left, max(top, 0), above=True)


def _ends(facts: Report) -> np.ndarray:
    """The x and y of the box's first and last corner, within the photo."""
    return np.clip([facts["box"][side] for side in SIDES], 0, 1).reshape(2, 2)[:, ::-1]


def _draw_mask(image: Image.Image, mask: np.ndarray, facts: Report, placement: Placement) -> None:
    ends = np.rint(_ends(facts) * image.size).astype(int)
    (left, top), (width, height) = ends[0].tolist(), (ends[1] - ends[0]).tolist()
    if width and height:
        inside = placement.enlarge(mask, (width, height), tuple((ends / image.size).ravel()))
        tint(image, inside > 0.5, facts["index"], (left, top))
