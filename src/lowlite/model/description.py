"""What TFLITE_METADATA says about each of a model's inputs and outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

from lowlite.model import metadata
from lowlite.model.format.decoder import Record
from lowlite.model.graph import Model, Tensor

_LABEL_TYPES = metadata.AXIS_LABELS, metadata.VALUE_LABELS


@dataclass(frozen=True)
class ScoreCalibration:
    file: str
    transformation: int
    default_score: float


@dataclass(frozen=True)
class LabelFile:
    name: str
    locale: str


@dataclass(frozen=True)
class Description:
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    sample_rate: int = 0
    channels: int = 0  # of sound
    label_files: tuple[LabelFile, ...] = ()
    calibration: ScoreCalibration | None = None


def read_descriptions(model: Model) -> dict[Tensor, Description]:
    """Those of the main graph's inputs and outputs, which are described by position."""
    graph, subgraph = model.graphs[0], metadata.read(model)["subgraphs"][0]
    found: dict[Tensor, Description] = {}
    for side, tensors in ("outputs", graph.outputs), ("inputs", graph.inputs):
        if len(entries := subgraph.get(side) or ()) == len(tensors):
            found.update(zip(tensors, map(_describe, entries), strict=True))
    return found


def reorder_outputs(model: Model, order: Sequence[int]) -> None:
    """Follow a change in the order of the outputs."""
    root = metadata.read(model)
    subgraph = root["subgraphs"][0]
    if len(entries := subgraph.get("outputs") or ()) == len(order):
        subgraph["outputs"] = [entries[position] for position in order]
        metadata.write(model, root)


def _describe(tensor: Record) -> Description:
    normalization = _process_unit(tensor, "Normalization")
    properties = (tensor["content"] or {}).get("properties")
    audio = properties.fields if properties and properties.table == "Audio" else {}
    return Description(
        tuple(normalization.get("mean") or ()),
        tuple(normalization.get("std") or ()),
        audio.get("sample_rate", 0),
        audio.get("channels", 0),
        tuple(LabelFile(x["name"] or "", x["locale"] or "") for x in _files(tensor, _LABEL_TYPES)),
        _calibration(tensor),
    )


def _calibration(tensor: Record) -> ScoreCalibration | None:
    options = _process_unit(tensor, "ScoreCalibration")
    files = _files(tensor, [metadata.SCORE_CALIBRATION])
    if not (options and files):
        return None
    name = files[0]["name"] or ""
    return ScoreCalibration(name, options["transformation"], options["default_score"])


def _process_unit(tensor: Record, table: str) -> Record:
    """The options of the first unit of that kind, or an empty record."""
    options = (unit["options"] for unit in tensor["units"] or ())
    return next((x.fields for x in options if x and x.table == table), {})


def _files(tensor: Record, types: Sequence[int]) -> list[Record]:
    return [file for file in tensor["files"] or () if file["type"] in types]
