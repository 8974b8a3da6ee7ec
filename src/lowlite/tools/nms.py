"""`lowlite nms`: fusing, attaching and stripping a detector's post-processing."""

from pathlib import Path
from typing import Any

from lowlite import detection
from lowlite.errors import InputError
from lowlite.model import Model, load, vendors
from lowlite.rewrite.detection import attaching, fusion, stripping
from lowlite.tools.destinations import refuse_overwriting, save_all
from lowlite.tools.notes import note
from lowlite.tools.reporting import Report


def fuse(source: Path, destination: Path) -> Report:
    refuse_overwriting("--output", destination, [source])
    model = _load(source)
    functions = [
        {"name": operator.options["name"], "subgraph": number, "index": index}
        for number, index, operator in fusion.annotated_functions(model)
    ]
    return _write(detection.fuse(model), destination) | {"fused": functions}


def attach(
    source: Path, destination: Path, head: str | None, anchors: Path | None, **settings: Any
) -> Report:
    refuse_overwriting("--output", destination, [source, anchors])
    request = attaching.request_for(head, anchors=anchors, **settings)
    attached = attaching.attach_as(_load(source), request)
    settled = _describe(detection.strip(attached.model)) if attached.head else {}
    return _write(attached.model, destination) | {"head": attached.head} | settled


def parse_scales(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"--scales takes numbers with commas between, not {text!r}.") from None


def strip(source: Path, destination: Path, anchors: Path | None) -> Report:
    refuse_overwriting("--output", destination, [source])
    stripped = detection.strip(_load(source))
    others = {}
    if anchors:
        refuse_overwriting("--save-anchors", anchors, [source, destination])
        others[anchors] = _anchor_file(stripped, anchors)
    return _write(stripped, destination, others) | _describe(stripped)


def _load(path: Path) -> Model:
    model = load(path)
    if (found := vendors.compilation_of(model)) and found.code == vendors.EDGE_TPU:
        note(f"{path} was {found}. For a result that runs on a CPU, use {found.original}.")
    return model


def _write(model: Model, destination: Path, others: dict[Path, bytes] | None = None) -> Report:
    save_all((others or {}) | {destination: model.to_bytes()})
    outputs = [
        {"name": tensor.name, "type": tensor.type.lower(), "shape": list(tensor.shape)}
        for tensor in model.graphs[0].outputs
    ]
    return {"file": str(destination), "outputs": outputs}


def _describe(stripped: Model) -> Report:
    anchors, options = stripping.read_saved(stripped)
    return {"anchors": len(anchors), "options": options}


def _anchor_file(stripped: Model, path: Path) -> bytes:
    if path.suffix.lower() == ".npy":
        return stripped.metadata[stripping.ANCHORS_ENTRY]
    if path.suffix.lower() != ".csv":
        raise InputError(f"--save-anchors takes a name that ends in .npy or .csv, not {path}.")
    rows = [",".join(map(str, anchor)) for anchor in stripping.read_saved(stripped)[0]]
    return "\n".join(["y,x,h,w", *rows, ""]).encode()
