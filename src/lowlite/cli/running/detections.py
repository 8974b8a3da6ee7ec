"""What `lowlite run` does with a detector's outputs: it lists them, and draws them on the photo."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageDraw

from lowlite.cli import tensors
from lowlite.cli.running.calibration import Calibration
from lowlite.cli.running.drawing import colour, draw_tag, stroke
from lowlite.cli.running.labels import Labels
from lowlite.cli.terminal import Report, counted, show_line, show_table, tell
from lowlite.model import Graph, Tensor
from lowlite.rewrite.detection.outputs import find_results
from lowlite.rewrite.detection.postprocess import NAME, find_postprocess, read_options

_DEFAULT_MIN_SCORE = 0.5
_FAR_OUTSIDE = 8  # image widths or heights
SIDES = ("top", "left", "bottom", "right")


@dataclass(frozen=True)
class Detector:
    results: list[Tensor]  # boxes, classes, scores and count
    classes: int
    rows_per_count: int

    @classmethod
    def of(cls, graph: Graph) -> "Detector | None":
        operator = find_postprocess(graph)
        if not operator or not (results := find_results(graph, operator)):
            return None
        options = read_options(operator.attributes, f"The model's {NAME}")
        # The fast mode counts boxes, and gives each a row for each of its best classes.
        rows = 1 if options["use_regular_nms"] else options["max_classes_per_detection"]
        return cls(results, options["num_classes"], rows)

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
        calibration: Calibration | None = None,
    ) -> list[Report]:
        """The rows in use that reach the score, best first."""
        least = _DEFAULT_MIN_SCORE if min_score is None else min_score
        boxes, classes, scores, count = (tensors.real_values(arrays[x], x) for x in self.results)
        if calibration:
            scores = calibration.apply(scores.ravel(), classes.ravel(), self.classes)
        rows = list(zip(boxes.reshape(-1, 4), classes.flat, scores.flat, strict=True))
        found: list[Report] = [
            {
                "index": round(label),
                "label": names.get(round(label)),
                "score": float(score),
                "box": dict(zip(SIDES, box.tolist(), strict=True)),
            }
            for row, (box, label, score) in enumerate(rows)
            if row < round(count.item()) * self.rows_per_count
            and row % self.rows_per_count < self.classes
            and least <= score < math.inf
            and np.isfinite(box).all()
        ]
        if any(max(detection["box"].values()) > _FAR_OUTSIDE for detection in found):
            tell(
                "note", "The boxes seem to be in pixels. lowlite nms attach --scales divides them."
            )
        return sorted(found, key=lambda detection: -detection["score"])


def draw(image: Image.Image, detections: Sequence[Report]) -> None:
    for detection in reversed(detections):  # so that the best lies on top
        corners = np.clip([detection["box"][side] for side in SIDES], 0, 1)
        top, left, bottom, right = corners * np.tile(np.subtract(image.size[::-1], 1), 2)
        index, box = detection["index"], (left, top, right, bottom)
        ImageDraw.Draw(image).rectangle(box, outline=colour(index), width=stroke(image))
        text = f"{detection['label'] or index} {detection['score']:.2f}"
        draw_tag(image, text, index, left, top, above=True)


def show(detections: Sequence[Report]) -> None:
    if not detections:
        show_line("Nothing is detected. To see weaker detections, lower --min-score.")
        return
    show_line(counted(len(detections), "detection"), "bold")
    sides = list(map(str.title, SIDES))
    has_labels = any(detection["label"] for detection in detections)
    rows = [
        (
            f"{x['score']:.4f}",
            x["index"],
            *map("{:.3f}".format, x["box"].values()),
            x["label"] or "",
        )
        for x in detections
    ]
    numbers = ["Score", "Class", *sides]
    show_table([*numbers, "Label" * has_labels], rows, right=numbers)
