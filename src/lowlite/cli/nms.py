"""`lowlite nms`: fusing, attaching and stripping a detector's post-processing."""

from pathlib import Path
from typing import Any

from lowlite import detection
from lowlite.cli import tensors
from lowlite.cli.destinations import refuse_overwriting, save_all
from lowlite.cli.terminal import Report, counted, show_line, show_table
from lowlite.errors import InputError
from lowlite.model import Model, load
from lowlite.rewrite.detection import attaching, fusion, stripping


def fuse(source: Path, destination: Path) -> Report:
    refuse_overwriting("--output", destination, [source])
    model = load(source)
    functions = [
        {"name": operator.options["name"], "subgraph": number, "index": index}
        for number, index, operator in fusion.annotated_functions(model)
    ]
    return _write(detection.fuse(model), destination) | {"fused": functions}


def attach(
    source: Path, destination: Path, head: str | None, anchors: Path | None, **settings: Any
) -> Report:
    refuse_overwriting("--output", destination, [source, anchors])
    attached = attaching.attach_as(source, attaching.request_for(head, anchors=anchors, **settings))
    settled = _describe(detection.strip(attached.model)) if attached.head else {}
    return _write(attached.model, destination) | {"head": attached.head} | settled


def parse_scales(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"--scales takes numbers with commas between, not {text!r}.") from None


def strip(source: Path, destination: Path, anchors: Path | None) -> Report:
    refuse_overwriting("--output", destination, [source])
    stripped = detection.strip(source)
    others = {}
    if anchors:
        refuse_overwriting("--save-anchors", anchors, [source, destination])
        others[anchors] = _anchor_file(stripped, anchors)
    return _write(stripped, destination, others) | _describe(stripped)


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


def show(report: Report) -> None:
    for function in report.get("fused", ()):
        show_line("Fused {name} at node {index} of subgraph {subgraph}.".format_map(function))
    if report.get("fused") == []:
        show_line("The model has no annotated function, so there is nothing to fuse.")
    if "anchors" in report:
        done = f"Attached to the {report['head']} head" if "head" in report else "Stripped"
        show_line(f"{done}: post-processing with {counted(report['anchors'], 'anchor')}.")
        options = [(name, f"{value:g}") for name, value in report["options"].items()]
        show_table(["Option", "Value"], options, right=["Value"])
    elif "head" in report:
        show_line("The model has its post-processing. Its outputs are now named and in order.")
    rows = [(x["name"], tensors.format_type(x["type"], x["shape"])) for x in report["outputs"]]
    show_table(["Output", "Type"], rows)
    show_line()
    show_line(f"Wrote {report['file']}.")
