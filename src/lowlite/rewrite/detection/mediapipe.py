"""DETECTOR_METADATA: the anchors and the decoding that MediaPipe stores in a raw detector."""

from dataclasses import dataclass

import numpy as np

from lowlite.errors import ModelError
from lowlite.model import metadata
from lowlite.model.format.decoder import Decoder, Record

ENTRY = "DETECTOR_METADATA"

_SCHEMA = metadata.declare(
    b"V001",
    {
        "Detector": "min_parser_version:string ssd:Ssd decoding:Decoding",
        "Ssd": "fixed:Fixed",
        "Fixed": "anchors:[Anchor]",
        "Anchor": "x:float32 y:float32 w:float32 h:float32",
        "Decoding": "classes:int32 boxes:int32 columns:int32 first_keypoint:int32 keypoints:int32 "
        "keypoint_width:int32 x:float32 y:float32 w:float32 h:float32 has_log_sizes:bool "
        "has_logits:bool",
    },
    {},
)


@dataclass(frozen=True)
class Decoding:
    """Unlike in MediaPipe's face and hand detectors, y comes before x in boxes and keypoints."""

    anchors: np.ndarray
    scales: list[float]
    columns: int  # of the boxes' table
    classes: int
    keypoint_columns: range  # where each keypoint begins
    has_log_sizes: bool
    has_logits: bool


def read_decoding(root: Record) -> Decoding | None:
    if (content := metadata.custom(root, ENTRY)) is None:
        return None
    try:
        return _decoding(Decoder(content, _SCHEMA).root("Detector"))
    except ModelError as error:
        raise ModelError(f"The model's {ENTRY} is damaged: {error}. Write it again.") from None


def _decoding(detector: Record) -> Decoding:
    fixed, facts = detector["ssd"] and detector["ssd"]["fixed"], detector["decoding"]
    if not (fixed and fixed["anchors"] and facts):
        raise ModelError("it lacks the anchors or the decoding options")
    anchors = np.array([[anchor[x] for x in "yxhw"] for anchor in fixed["anchors"]], np.float32)
    scales = [facts[x] for x in "yxhw"]
    if not (np.isfinite(anchors).all() and all(0 < scale < np.inf for scale in scales)):
        raise ModelError("its anchors must be finite, and its scales positive")
    first, width = facts["first_keypoint"], max(facts["keypoint_width"], 2)
    keypoints = range(first, first + facts["keypoints"] * width, width)
    if keypoints and not 0 <= keypoints[0] <= keypoints[-1] <= facts["columns"] - 2:
        raise ModelError(f"its keypoints do not fit in {facts['columns']} columns")
    return Decoding(
        anchors,
        scales,
        facts["columns"],
        facts["classes"],
        keypoints,
        facts["has_log_sizes"],
        facts["has_logits"],
    )
