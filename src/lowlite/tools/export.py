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


def export(
    path: Path,
    to: str,
    destination: Path,
    *,
    exact: bool,
    signature: str | None,
    cpu: str | None,
    prefix: str | None,
    max_shapes: Sequence[str] = (),
    max_size: int | None = None,
) -> Report:
    refuse_overwriting("-o", destination, [path])
    model = load(path)
    number, options = graph_of(model, signature), {"exact": exact, "signature": signature}
    notes = []
    if left_out := [repr(x.key) for x in model.signatures if x.graph and signature is None]:
        notes += [f"Only the main graph is exported. For {', '.join(left_out)}, use --signature."]
    if to == "object":
        shapes = dict(tensors.named_shape("--max-shape", text) for text in max_shapes)
        bounds = {"max_shapes": shapes, "max_size": max_size}
        files = _object_files(model, path, destination, cpu, prefix, **options, **bounds)
        notes += [] if shapes else tensors.placeholder_notes(model.graphs[number].inputs)
    elif cpu or prefix:
        raise InputError("--cpu and --prefix are only for --to object.")
    elif max_shapes or max_size:
        raise InputError("--max-shape and --max-size are only for --to object.")
    else:
        with warnings.catch_warnings(record=True, action="always") as caught:
            files = {destination: _serialized(model, to, **options)}
        notes += [str(warning.message) for warning in caught]
    with output_folder(destination) if to == "object" else nullcontext():
        save_all(files)
    written = [{"path": str(file), "bytes": len(content)} for file, content in files.items()]
    return {"format": to, "files": written, "notes": notes}


def _serialized(model: Model, to: str, **options: Any) -> bytes:
    if to == "onnx":
        return exporting.to_onnx(model, **options).SerializeToString()
    module = exporting.to_relax(model, **options)
    import tvm  # only now, so that a missing extra has been explained

    return tvm.ir.save_json(module).encode()


def _object_files(
    model: Model, path: Path, folder: Path, cpu: str | None, prefix: str | None, **options: Any
) -> dict[Path, bytes]:
    if cpu is None:
        raise InputError("--to object needs --cpu, such as x86-64-v3, cortex-a76 or hexagonv66.")
    contents = exporting.to_object(model, cpu, "model" if prefix is None else prefix, **options)
    for name in contents:
        refuse_overwriting("-o", folder / name, [path])
    return {folder / name: content for name, content in contents.items()}
