"""How a model wants its pictures: the range of their pixels, and how they are made to fit."""

import json
from dataclasses import asdict, dataclass, fields

import numpy as np

from lowlite.errors import ModelError
from lowlite.model import metadata
from lowlite.model.format.decoder import Record
from lowlite.model.graph import Graph, Tensor
from lowlite.model.ultralytics import Export

RESIZINGS = ("stretch", "letterbox", "crop")
# TFLITE_METADATA has no field for these facts, so they are one of its custom entries.
_FRAMING_ENTRY = "lowlite.image"
_KEEPS_VALUES = ("TRANSPOSE", "RESHAPE", "PAD", "CAST")
_TOLERANCE = 0.05  # Calibration may not have seen pure black or pure white.


@dataclass(frozen=True)
class PixelRange:
    """real = (pixel - mean) / std, for pixels from 0 to 255."""

    name: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def ends(self) -> np.ndarray:
        real = (np.array([[0], [255]]) - self.mean) / self.std
        return np.array([real.min(), real.max()])


UNIT = PixelRange("0..1", (0.0,), (255.0,))
SIGNED = PixelRange("-1..1", (127.5,), (127.5,))
BYTES = PixelRange("0..255", (0.0,), (1.0,))
IMAGENET = PixelRange("ImageNet's mean and std", (123.675, 116.28, 103.53), (58.395, 57.12, 57.375))


@dataclass(frozen=True)
class Framing:
    resize: str = "stretch"
    centred: bool = True  # or else in the top left corner
    fill: int = 0  # the grey of a letterbox's bars
    bgr: bool = False


YOLO_LETTERBOX = Framing("letterbox", fill=114)


def calibrated_range(graph: Graph, image: Tensor) -> PixelRange | None:
    """The usual range that the input was quantized for, even if it is a float at first."""
    tensor = image
    for operator in graph.operators:
        is_next = operator.inputs[:1] == [tensor] and operator.op in (*_KEEPS_VALUES, "QUANTIZE")
        if is_next and operator.outputs and not _is_quantized(tensor):
            tensor = operator.outputs[0]
    if not (tensor.quantization and _is_quantized(tensor)):
        return None
    limits = np.iinfo(tensor.dtype)
    steps = np.array([limits.min, limits.max]) - tensor.quantization.zero_point
    ends = steps * tensor.quantization.scale.astype(float)

    def fits(usual: PixelRange) -> bool:
        wanted = usual.ends
        if tensor.type == "INT16":  # which is always symmetric
            wanted = np.array([-1, 1]) * abs(wanted).max()
        return bool(abs(ends - wanted).max() <= _TOLERANCE * np.ptp(wanted))

    ranges = [UNIT, SIGNED, BYTES] + [IMAGENET] * (3 in image.shape)
    found = list(filter(fits, ranges))
    return found[0] if len(found) == 1 else None


def _is_quantized(tensor: Tensor) -> bool:
    scales = tensor.quantization.scale.tolist() if tensor.quantization else []
    return tensor.type in ("UINT8", "INT8", "INT16") and len(scales) == 1 and scales[0] > 0


def ultralytics_framing(export: Export) -> Framing:
    if export.task == "classify":
        return Framing("crop")
    return Framing() if export.is_detr else YOLO_LETTERBOX


def read_framing(root: Record) -> Framing | None:
    if (content := metadata.custom(root, _FRAMING_ENTRY)) is None:
        return None
    try:
        stored = json.loads(content)
        framing = Framing(**{field.name: stored[field.name] for field in fields(Framing)})
        if framing.resize in RESIZINGS and type(framing.fill) is int and 0 <= framing.fill <= 255:
            return framing
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    raise ModelError(f"Entry {_FRAMING_ENTRY} of the model's {metadata.ENTRY} is damaged.")


def write_framing(root: Record, framing: Framing) -> None:
    metadata.set_custom(root, _FRAMING_ENTRY, json.dumps(asdict(framing)).encode())
