"""Keeping TFLITE_METADATA true. It describes tensors by position, so it must follow the outputs."""

import io
import zipfile
from collections.abc import Mapping

from lowlite.errors import ModelError
from lowlite.model import Model, Tensor, metadata, pictures, ultralytics
from lowlite.model.format.decoder import Record, Variant
from lowlite.model.pictures import Framing, PixelRange
from lowlite.rewrite.detection import candidates, heads, mediapipe

_RGB, _GREY = 1, 2  # colour spaces
_BOUNDARIES = 1  # a box's type
_RESULTS = ("location", "category", "score", "number of detections")  # as libraries look for them
_PURPOSES = {
    "location": "The top, left, bottom and right of each box, as fractions of the image.",
    "category": "The class of each box.",
    "score": "The score of each box.",
    "number of detections": "How many rows are in use.",
    "keypoints": "The x and y of each box's keypoints, as fractions of the image, and any score.",
    "angles": "How far each box is turned clockwise about its centre, in radians.",
    "masks": "For each box, the probability that a cell of the image belongs to its object.",
    "box_encodings": "For each anchor, its box's y, x, log height and log width, times scales.",
    "class_scores": "For each anchor, the score of each class.",
    candidates.KEYPOINTS: "For each anchor, the x, y and any score of its keypoints.",
    candidates.ANGLES: "For each anchor, its box's angle in radians.",
    candidates.MASK_WEIGHTS: "For each anchor, the weight of each prototype in its mask.",
    candidates.PROTOTYPES: "The pictures of which each mask's logits are a weighted sum.",
}


class Descriptions:
    """Made before the outputs change, and written after."""

    def __init__(self, model: Model) -> None:
        self._model, self._graph = model, model.graphs[0]
        try:
            self.root, self.are_present = metadata.read(model), metadata.ENTRY in model.metadata
        except ModelError:  # No reader can use damaged metadata, so nothing is lost with it.
            self.root, self.are_present = metadata.parse(b""), False
        self._subgraph = self.root["subgraphs"][0]
        self._stored: list[Record] = self._subgraph.get("outputs") or []
        self._entries: dict[Tensor, Record] = {}
        for key, tensors in ("inputs", self._graph.inputs), ("outputs", self._graph.outputs):
            if len(entries := self._subgraph.get(key) or []) == len(tensors):
                self._entries |= zip(tensors, entries, strict=True)

    @property
    def titles(self) -> dict[Tensor, str]:
        return {tensor: entry["name"] or "" for tensor, entry in self._entries.items()}

    def describe_image(self, pixels: PixelRange, framing: Framing) -> None:
        """Add what the head implies. What the model says of itself already stays."""
        self.are_present = True
        if not (found := heads.image_input(self._graph)):
            return
        tensor, (height, width) = found
        entry = self._entries.setdefault(tensor, {"name": "image"})
        units = entry.get("units") or []
        if not any(x["options"] and x["options"].table == "Normalization" for x in units):
            pixels = pictures.calibrated_range(self._graph, tensor) or pixels
            normalization = Variant("Normalization", {"mean": pixels.mean, "std": pixels.std})
            entry["units"] = [*units, {"options": normalization}]
        if not entry.get("content"):
            channels = tensor.shape[1 if heads.is_channels_first(self._graph) else 3]
            space = 0 if framing.bgr else {1: _GREY, 3: _RGB}.get(channels, 0)
            image = {"color_space": space, "default_size": {"width": width, "height": height}}
            entry["content"] = {"properties": Variant("Image", image)}
        if not pictures.read_framing(self.root):
            pictures.write_framing(self.root, framing)

    def describe_results(self, results: Mapping[str, Tensor], raw: list[Tensor]) -> None:
        """The raw outputs' label files become those of the classes."""
        entries = [_entry(name) for name in (*_RESULTS, *list(results)[4:])]
        box = Variant("BoundingBox", {"index": (1, 0, 3, 2), "type": _BOUNDARIES})
        entries[0]["content"] = {"properties": box, "range": {"min": 2, "max": 2}}
        files = [file for x in raw for file in self._entries.get(x, {}).get("files") or ()]
        labels = [
            file | {"type": metadata.VALUE_LABELS}
            for file in files
            if file["type"] in (metadata.AXIS_LABELS, metadata.VALUE_LABELS)
        ]
        entries[1]["files"] = self._exported_labels() or labels or None
        self._entries |= zip(results.values(), entries, strict=True)
        self._subgraph["output_groups"] = [
            {"name": "detection_result", "tensor_names": _RESULTS[:3]}
        ]
        metadata.set_custom(self.root, mediapipe.ENTRY, None)  # It says how to decode raw outputs.

    def restore_results(self, results: Mapping[str, Tensor], saved: bytes | None) -> None:
        """Describe the results as they were before `strip`, if they were."""
        others = self._graph.outputs[len(results) :]
        if saved:
            before = metadata.parse(saved)["subgraphs"][0]
            self._subgraph["output_groups"] = before.get("output_groups")
            self._entries |= zip(results.values(), before.get("outputs") or [], strict=False)
        elif len(self._stored) == len(results) + len(others):  # `strip` once left them in place.
            self._entries |= zip(self._graph.outputs, self._stored, strict=True)
        elif self.are_present:
            self.describe_results(results, [])

    def describe_head(
        self, head: Mapping[str, Tensor], classes: Tensor, has_background: bool
    ) -> None:
        """The classes' label files go with the scores, unless a background shifts the columns."""
        self._entries |= {tensor: _entry(name) for name, tensor in head.items()}
        files = [] if has_background else self._entries.get(classes, {}).get("files") or []
        labels = [file for file in files if file["type"] == metadata.VALUE_LABELS]
        scores = self._entries[head["class_scores"]]
        scores["files"] = [file | {"type": metadata.AXIS_LABELS} for file in labels] or None
        self._subgraph["output_groups"] = None

    def write(self) -> None:
        """A model without metadata gets it only if there is something to say of its image."""
        if self.are_present:
            for key, tensors in ("inputs", self._graph.inputs), ("outputs", self._graph.outputs):
                self._subgraph[key] = [self._entries.get(x, {"name": x.name}) for x in tensors]
            metadata.write(self._model, self.root)

    def _exported_labels(self) -> list[Record]:
        """Ultralytics' names, in a file that other libraries can read."""
        if not (export := ultralytics.read_export(self._model)):
            return []
        files, name = dict(self._model.files), "labels.txt"
        content = "".join(f"{label}\n" for label in export.names).encode(errors="replace")
        while files.setdefault(name, content) != content:
            name = f"_{name}"
        self._model.archive = _zipped(files)
        return [{"name": name, "type": metadata.VALUE_LABELS}]


def _entry(name: str) -> Record:
    feature = {"properties": Variant("Feature", {})}
    return {"name": name, "description": _PURPOSES[name], "content": feature}


def _zipped(files: Mapping[str, bytes]) -> bytes:
    """Not compressed, because readers of the metadata map the files where they lie."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return stream.getvalue()
