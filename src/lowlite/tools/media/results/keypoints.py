"""Keypoints: those of a detection, and the poses that MoveNet gives."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from PIL import Image, ImageDraw

from lowlite.tools.media.inputs.framing import Placement
from lowlite.tools.media.results.drawing import colour, stroke
from lowlite.tools.reporting import Report, finite

_PAIRED = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_JOINTS = ["nose", *(f"{side} {part}" for part in _PAIRED for side in ("left", "right"))]  # COCO's
# Chains of joints: the face, the arms, the legs, and the two sides of the trunk.
_SKELETON = (3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (15, 13, 11, 12, 14, 16), (5, 11), (6, 12)
_LEAST_SCORE = 0.3  # of a keypoint that is drawn, and of one of several people


def listed(points: np.ndarray, placement: Placement) -> list[Report]:
    """Rows of x, y and perhaps a score."""
    rows = np.hstack([placement.on_photo(points[:, :2]), points[:, 2:]])
    return [dict(zip(("x", "y", "score"), map(finite, row), strict=False)) for row in rows]


def poses(output: np.ndarray, placement: Placement, min_score: float | None) -> list[Report]:
    """MoveNet always gives one person, or six rows whose last value says if each is in use."""
    rows = output.reshape(output.shape[1], -1)
    least = min_score if min_score is not None else _LEAST_SCORE if len(rows) > 1 else -np.inf
    found = []
    for row in rows[np.isfinite(rows).all(1)]:
        points = row[: 3 * len(_JOINTS)].reshape(-1, 3)[:, [1, 0, 2]]
        if (score := row[-1] if len(rows) > 1 else points[:, 2].mean()) >= least:
            named = zip(_JOINTS, listed(points, placement), strict=True)
            keypoints = [{"label": name, **point} for name, point in named]
            found.append({"score": float(score), "keypoints": keypoints})
    return sorted(found, key=lambda pose: -pose["score"])


def draw(image: Image.Image, keypoints: Sequence[Report], index: int) -> None:
    """Dots, which are joined into a skeleton if there are as many as in COCO's."""
    pen, width = ImageDraw.Draw(image), stroke(image)
    seen = {
        number: (point["x"] * image.width, point["y"] * image.height)
        for number, point in enumerate(keypoints)
        if None not in point.values()
        and point.get("score", 1) >= _LEAST_SCORE
        and max(abs(point["x"]), abs(point["y"])) < 2
    }
    for chain in _SKELETON if len(keypoints) == len(_JOINTS) else ():
        for ends in pairwise(chain):
            if all(end in seen for end in ends):
                pen.line([seen[end] for end in ends], colour(index), width)
    for x, y in seen.values():
        dot = (x - 2 * width, y - 2 * width, x + 2 * width, y + 2 * width)
        pen.ellipse(dot, "white", colour(index), width)
