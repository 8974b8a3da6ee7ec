"""`lowlite compile`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lowlite.cli.options import Exact, Json, MaxShape, MaxSize
from lowlite.cli.terminal import show_json, show_line, show_table, size, tell
from lowlite.tools.reporting import Report


def compile(
    models: Annotated[list[Path], Argument(metavar="MODEL...", help="The .tflite files.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The file to write.")],
    cpu: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="A CPU to compile for, such as cortex-a76. Repeat it for more. Default: this one.",
        ),
    ] = None,
    shape: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=SIZES",
            help="Compile for this input shape too, as in image=4,224,224,3. Repeat it for more.",
        ),
    ] = None,
    max_shape: MaxShape = None,
    max_size: MaxSize = None,
    keep_tensors: Annotated[
        bool,
        Option("--keep-tensors", help="Keep every inner tensor for get_tensor. This is slower."),
    ] = False,
    exact: Exact = False,
    json: Json = False,
) -> None:
    """Compile models ahead of time, for this CPU or others.

    To use the file, name it in LOWLITE_COMPILED, or as `compiled` in Python.

    Examples:
        lowlite compile model.tflite -o app.lowlite
        lowlite compile a.tflite b.tflite --cpu cortex-a76 --cpu x86-64-v3 -o app.lowlite
    """
    from lowlite.jit.llvm import require_llvm

    require_llvm()
    from lowlite.tools import compile as tool

    report = tool.compile(
        models,
        output,
        cpus=cpu or [],
        shapes=shape or [],
        max_shapes=max_shape or [],
        max_size=max_size,
        exact=exact,
        keep_tensors=keep_tensors,
    )
    (show_json if json else show)(report)


def show(report: Report) -> None:
    file, cpus = report["file"], ", ".join(cpu["name"] for cpu in report["cpus"])
    show_line(f"Wrote {file['path']} ({size(file['bytes'])}) for {cpus}")
    rows = [
        (model["path"], ", ".join(program["signatures"]), _shapes(program))
        for model in report["models"]
        for program in model["programs"]
    ]
    show_table(["model", "signature", "inputs"], rows)
    for note in report["notes"]:
        tell("note", note)


def _shapes(program: Report) -> str:
    def axis(size: int, most: int) -> str:
        return f"1..{most}" if size < 0 else str(size)

    pairs = zip(program["shapes"], program["max_shapes"], strict=True)
    return " ".join(f"[{', '.join(map(axis, shape, bounds))}]" for shape, bounds in pairs)
