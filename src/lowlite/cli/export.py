"""`lowlite export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lowlite.cli.options import Exact, Json, MaxShape, MaxSize
from lowlite.cli.terminal import (
    show_json,
    show_line,
    size,
    tell,
)
from lowlite.tools.reporting import Report


class ExportFormat(StrEnum):
    ONNX = "onnx"
    RELAX = "relax"
    OBJECT = "object"
    LIBRARY = "library"


class FloatAbi(StrEnum):
    HARD = "hard"
    SOFTFP = "softfp"
    SOFT = "soft"


def export(
    models: Annotated[
        list[Path], Argument(metavar="MODEL...", help="A .tflite file. A library may have several.")
    ],
    to: Annotated[ExportFormat, Option(metavar="FORMAT", help="onnx, relax, object or library.")],
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="OUT", help="The file to write. For an object, a folder."),
    ],
    signature: Annotated[
        str | None,
        Option(
            metavar="KEY",
            help="The signature to export. Default: the main graph, or all for a library.",
        ),
    ] = None,
    cpu: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="The device's CPU, such as cortex-a76. An object needs one. "
            "A library may have several, and by default has this machine's.",
        ),
    ] = None,
    prefix: Annotated[
        str | None,
        Option(
            metavar="NAME", help="For an object: how its symbols and files begin. Default: model."
        ),
    ] = None,
    shape: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=SIZES",
            help="For a library: compile for this input shape too, as in audio=1,16000.",
        ),
    ] = None,
    max_shape: MaxShape = None,
    max_size: MaxSize = None,
    float_abi: Annotated[
        FloatAbi | None,
        Option(
            metavar="ABI",
            help="For a microcontroller: hard, softfp or soft, as in GCC's -mfloat-abi. "
            "Default: hard, if it has an FPU.",
        ),
    ] = None,
    max_ram: Annotated[
        int | None,
        Option(
            metavar="BYTES",
            min=1,
            help="For a microcontroller: the most that the arena and the stack may take.",
        ),
    ] = None,
    exact: Exact = False,
    json: Json = False,
) -> None:
    """Write a model as ONNX, Relax, an object file or a C library.

    Examples:
        lowlite export model.tflite --to onnx -o model.onnx
        lowlite export model.tflite --to object --cpu cortex-a76 -o build
        lowlite export model.tflite --to object --cpu cortex-m4 --max-ram 65536 -o build
        lowlite export model.tflite --to library -o libtensorflowlite_c.so
    """
    from lowlite.tools import export as tool

    report = tool.export(
        models,
        to.value,
        output,
        exact=exact,
        signature=signature,
        cpus=cpu or [],
        prefix=prefix,
        shapes=shape or [],
        max_shapes=max_shape or [],
        max_size=max_size,
        float_abi=float_abi and float_abi.value,
        max_ram=max_ram,
    )
    (show_json if json else show)(report)


def show(report: Report) -> None:
    for file in report["files"]:
        show_line(f"Wrote {file['path']} ({size(file['bytes'])})")
    if memory := report.get("memory"):
        text = "RAM {ram:,} bytes (arena {arena:,}, stack {stack:,}), flash {flash:,} bytes"
        show_line(text.format(**memory))
    for note in report["notes"]:
        tell("note", note)
