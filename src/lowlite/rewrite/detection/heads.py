"""The families of detectors, and what is usual for each."""

from dataclasses import dataclass, field
from typing import Any

from lowlite.errors import InputError
from lowlite.model import Graph, Tensor
from lowlite.model.pictures import BYTES, SIGNED, UNIT, YOLO_LETTERBOX, Framing, PixelRange
from lowlite.rewrite.detection.anchor_files import AnchorSource
from lowlite.rewrite.detection.anchors import Cells, EfficientDet, Grids, Layout, Pyramid, Size


@dataclass(frozen=True)
class Head:
    order: str = "xywh"  # of a box's columns
    has_log_sizes: bool = False
    has_objectness: bool = False
    layouts: tuple[Layout, ...] = ()  # the usual anchors; none where boxes come decoded
    iou_threshold: float = 0.45
    pixels: PixelRange = UNIT
    framing: Framing = YOLO_LETTERBOX


@dataclass(frozen=True)
class Request:
    """What the user says of the head. None leaves it to the evidence."""

    head: str | None = None
    anchors: AnchorSource | None = None
    scales: list[float] | None = None  # y, x, h and w
    activation: str | None = None
    classes: int | None = None
    keypoints: int | None = None
    box_axis: int | None = None
    options: dict[str, Any] = field(default_factory=dict)  # for the suppression


def _mediapipe(*strides: int, extra_ratio: float = 1.0) -> Grids:
    return Grids(
        strides,
        aspect_ratios=(1.0,),
        interpolated_scale_aspect_ratio=extra_ratio,
        fixed_anchor_size=True,
    )


ANCHORED = {
    "ssd": Head(
        order="yxhw",
        has_log_sizes=True,
        layouts=(Grids(reduce_boxes_in_lowest_layer=True), Pyramid()),
        iou_threshold=0.6,
        pixels=SIGNED,
        framing=Framing(),
    ),
    "efficientdet": Head(
        order="yxhw",
        has_log_sizes=True,
        layouts=(EfficientDet(),),
        iou_threshold=0.5,
        pixels=PixelRange("-1..1", (127.0,), (128.0,)),
        framing=Framing("letterbox", centred=False, fill=127),
    ),
    "mediapipe": Head(
        layouts=(
            _mediapipe(8, 16, 16, 16),  # near faces, and palms
            _mediapipe(16, 32, 32, 32),  # faces in the back camera
            _mediapipe(4, extra_ratio=0.0),  # faces at full range
            _mediapipe(8, 16, 32, 32, 32),  # poses
        ),
        iou_threshold=0.3,
        pixels=SIGNED,
        framing=Framing("letterbox"),
    ),
}
YOLOS = {
    "yolov5": Head(has_objectness=True),
    "yolov8": Head(),
    "yolox": Head(
        has_log_sizes=True,
        has_objectness=True,
        layouts=(Cells((8, 16, 32)), Cells((8, 16, 32, 64))),
        pixels=BYTES,
        framing=Framing("letterbox", centred=False, fill=114, bgr=True),
    ),
    "end-to-end": Head(iou_threshold=1.0),  # No overlap is above 1, so every row stays.
}
HEADS = ANCHORED | YOLOS

_OTHER_NAMES = {
    "yolov5": ("yolo5", "yolov7", "yolo7"),
    "yolov8": ("yolov5u", *(f"yolo{v}{n}" for n in (8, 9, 10, 11, 12, 26) for v in ("", "v"))),
    "end-to-end": ("end2end",),
}


def head_named(name: str) -> str:
    known = {head: head for head in HEADS}
    known |= {other: head for head, others in _OTHER_NAMES.items() for other in others}
    if name.lower() not in known:
        raise InputError(
            f"There is no head {name!r}. The heads are {', '.join(HEADS)}. "
            "Newer names such as yolo11 mean yolov8."
        )
    return known[name.lower()]


def image_input(graph: Graph) -> tuple[Tensor, Size] | None:
    for tensor in graph.inputs:
        match tensor.shape:
            case (1, height, width, 1 | 3 | 4) | (1, 1 | 3 | 4, height, width) if (
                height * width > 1
            ):
                return tensor, (height, width)
    return None


def image_size(graph: Graph) -> Size:
    if not (found := image_input(graph)):
        raise InputError(
            "The model has no image input of a fixed size, so give anchors and scales."
        )
    return found[1]


def is_channels_first(graph: Graph) -> bool:
    found = image_input(graph)
    return found is not None and found[0].shape[1:3] != found[1]


def listed(tensors: list[Tensor]) -> str:
    return ", ".join(f"{x.name!r} {list(x.shape)}" for x in tensors)
