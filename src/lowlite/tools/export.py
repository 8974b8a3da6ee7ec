"""`lowlite export`: a model in another format."""

import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from lowlite.api import export as exporting
from lowlite.errors import InputError
from lowlite.lowering import graph_of
from lowlite.model import Model, load
from lowlite.tools import tensors
from lowlite.tools.destinations import output_folder, refuse_overwriting, save_all
from lowlite.tools.reporting import Report

Exported = tuple[dict[Path, bytes], list[str]]  # files and notes


def export(
    paths: Sequence[Path],
    to: str,
    destination: Path,
    *,
    exact: bool,
    signature: str | None,
    cpus: Sequence[str] = (),
    prefix: str | None = None,
    shapes: Sequence[str] = (),
    max_shapes: Sequence[str] = (),
    max_size: int | None = None,
    float_abi: str | None = None,
    max_ram: int | None = None,
) -> Report:
    refuse_overwriting("-o", destination, paths)
    for what, is_given, formats in (
        ("Several models are", len(paths) > 1, ["library"]),
        ("--cpu is", cpus, ["object", "library"]),
        ("Several --cpu are", len(cpus) > 1, ["library"]),
        ("--prefix is", prefix, ["object"]),
        ("--float-abi and --max-ram are", float_abi or max_ram, ["object"]),
        ("--shape is", shapes, ["library"]),
        ("--max-shape and --max-size are", max_shapes or max_size, ["object", "library"]),
    ):
        if is_given and to not in formats:
            raise InputError(f"{what} only for --to {' and --to '.join(formats)}.")
    options: dict[str, Any] = {"exact": exact, "signature": signature}
    bounds = [tensors.named_shape("--max-shape", text) for text in max_shapes]
    memory: dict[str, int] = {}
    if to == "library":
        fixed = [tensors.named_shape("--shape", text) for text in shapes]
        options |= {"cpus": cpus, "shapes": fixed, "max_shapes": bounds, "max_size": max_size}
        files, notes = _library(paths, destination, **options)
    else:
        model = load(paths[0])
        if to == "object":
            options |= {"max_shapes": dict(bounds), "max_size": max_size}
            options |= {"float_abi": float_abi, "max_ram": max_ram}
            files, notes, memory = _object(model, paths[0], destination, cpus, prefix, **options)
        else:
            files, notes = _converted(model, to, destination, **options)
        if keys := ", ".join(
            repr(x.key) for x in model.signatures if x.graph and signature is None
        ):
            notes.insert(0, f"Only the main graph is exported. For {keys}, use --signature.")
    with output_folder(destination) if to == "object" else nullcontext():
        save_all(files)
    written = [{"path": str(file), "bytes": len(content)} for file, content in files.items()]
    return {"format": to, "files": written, "notes": notes} | ({"memory": memory} if memory else {})


def _converted(model: Model, to: str, destination: Path, **options: Any) -> Exported:
    with warnings.catch_warnings(record=True, action="always") as caught:
        content = _serialized(model, to, **options)
    return {destination: content}, [str(warning.message) for warning in caught]


def _serialized(model: Model, to: str, **options: Any) -> bytes:
    if to == "onnx":
        return exporting.to_onnx(model, **options).SerializeToString()
    module = exporting.to_relax(model, **options)
    import tvm  # only now, so that a missing extra has been explained

    return tvm.ir.save_json(module).encode()


def _object(
    model: Model, path: Path, folder: Path, cpus: Sequence[str], prefix: str | None, **options: Any
) -> tuple[dict[Path, bytes], list[str], dict[str, int]]:
    if not cpus:
        raise InputError("--to object needs --cpu, such as x86-64-v3, cortex-a76 or hexagonv66.")
    contents = exporting.to_object(model, cpus[0], "model" if prefix is None else prefix, **options)
    for name in contents:
        refuse_overwriting("-o", folder / name, [path])
    inputs = model.graphs[graph_of(model, options["signature"])].inputs
    notes = [] if options["max_shapes"] else tensors.placeholder_notes(inputs)
    if not contents.keeps_inputs:
        notes.append("To fit --max-ram, a run overwrites its inputs. Write them before every run.")
    return {folder / name: content for name, content in contents.items()}, notes, contents.memory


def _library(paths: Sequence[Path], destination: Path, **options: Any) -> Exported:
    from lowlite.api.library import to_library

    if destination.is_dir():
        raise InputError(f"{destination} is a folder. Name a file, such as libtensorflowlite_c.so.")
    content, notes = to_library(paths, destination.name, **options)
    return {destination: content}, notes
