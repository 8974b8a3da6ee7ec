"""All of a head's predictions, in the one form from which the best are then chosen."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lowlite.errors import InputError, ModelError
from lowlite.model import Graph, Tensor
from lowlite.model.pictures import Framing
from lowlite.rewrite.detection import heads
from lowlite.rewrite.detection.anchor_files import AnchorSource, origin_of, read_anchors
from lowlite.rewrite.detection.anchors import Pyramid
from lowlite.rewrite.detection.formulas import Term, join

# What a head may predict besides boxes. Stripped models have outputs of these names.
KEYPOINTS = "candidate_keypoints"  # [1, N, K, 2 or 3]
ANGLES = "candidate_angles"  # [1, N]
MASK_WEIGHTS = "candidate_mask_weights"  # [1, N, P]
PROTOTYPES = "mask_prototypes"  # [1, height, width, P]
DETAILS = (KEYPOINTS, ANGLES, MASK_WEIGHTS, PROTOTYPES)

# A size of 0 has no logarithm. This one is far below a pixel.
_SMALLEST_SIZE = 1e-9


@dataclass
class Candidates:
    head: str
    raw: list[Tensor]  # the outputs that they come from
    encodings: Tensor  # [1, N, 4 or more]: y, x, log h and log w, as LiteRT's kernel decodes them
    scales: list[float]
    anchors: np.ndarray
    scores: Tensor  # [1, N, classes], or with a background column first
    classes: int
    details: dict[str, Tensor] = field(default_factory=dict)
    saved_options: dict[str, Any] = field(default_factory=dict)
    framing: Framing | None = None  # where it is not the head's usual one


def encode_boxes(
    boxes: Term, order: str, has_log_sizes: bool, scales: list[float]
) -> tuple[Tensor, list[float]]:
    """Encodings for the kernel, and the scales that it is to divide them by."""
    if has_log_sizes and order == "yxhw":
        return boxes.tensor, scales
    boxes = Term.real(boxes.b, boxes.tensor)

    def take(names: str) -> Term:
        return boxes.take(list(map(order.index, names)), 2)

    if has_log_sizes:
        return take("yxhw").tensor, scales
    # The kernel takes exp(size) * anchor, which gives back a plain size from its logarithm.
    sizes = (take("hw") / scales[2:]).at_least(_SMALLEST_SIZE).step("LOG")
    return join([take("yx"), sizes], 2).tensor, [*scales[:2], 1.0, 1.0]


def activate(scores: Term, activation: str) -> Term:
    if activation == "none":
        return scores
    op = {"sigmoid": "LOGISTIC", "softmax": "SOFTMAX"}[activation]
    return Term.real(scores.b, scores.tensor).step(op)


def anchors_for(graph: Graph, name: str, source: AnchorSource | None, count: int) -> np.ndarray:
    """Those that the user gives, or else the head's usual ones of which there are `count`."""
    head = heads.HEADS[name]
    if source is not None:
        pyramid = next((type(x) for x in head.layouts if isinstance(x, Pyramid)), Pyramid)
        found = read_anchors(source, head.order, pyramid)
        anchors = found if isinstance(found, np.ndarray) else found.anchors(heads.image_size(graph))
        if len(anchors) != count:
            raise InputError(
                f"The head predicts {count} boxes, but {origin_of(source)} gives {len(anchors)} "
                "anchors. Use the anchors that the model was trained with."
            )
        return anchors
    height, width = size = heads.image_size(graph)
    usual = {layout.count(size): layout for layout in head.layouts}
    if count not in usual:
        raise InputError(
            f"The head predicts {count} boxes, but the usual {name} settings give "
            f"{' or '.join(map(str, usual))} anchors for an image of {width} x {height}. "
            "Give the anchors that the model was trained with as --anchors, or name another --head."
        )
    return usual[count].anchors(size)


def check_classes(columns: int, classes: int) -> int:
    if columns - classes not in (0, 1):
        raise InputError(
            f"The head has {columns} scores for each box, so it has {columns} classes, or "
            f"{columns - 1} after a background, but not {classes}. Correct --classes."
        )
    return classes


def check_details(details: dict[str, Tensor], count: int) -> None:
    """Those of a stripped model, which may have been edited since."""
    shapes = {name: tensor.shape for name, tensor in details.items()}
    depth = shapes.get(PROTOTYPES, ())[3:]
    wanted = {
        KEYPOINTS: (1, count, *shapes.get(KEYPOINTS, ())[2:4]),
        ANGLES: (1, count),
        MASK_WEIGHTS: (1, count, *depth),
        PROTOTYPES: (1, *shapes.get(PROTOTYPES, ())[1:3], *shapes.get(MASK_WEIGHTS, ())[2:]),
    }
    for name, shape in shapes.items():
        if shape != wanted[name] or (name == PROTOTYPES and len(shape) != 4):
            raise ModelError(
                f"Output {name} cannot have the shape {list(shape)}. Strip the model again."
            )
