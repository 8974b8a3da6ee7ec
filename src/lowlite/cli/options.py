"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A .tflite file.")]
ModelOrBundle = Annotated[
    Path, Argument(metavar="MODEL", help="A .tflite file, or a .litertlm bundle.")
]
NewModelFile = Annotated[Path, Option("--output", "-o", metavar="FILE", help="The model to write.")]
Exact = Annotated[
    bool,
    Option("--exact", help="Make integer results match LiteRT's reference kernels bit for bit."),
]
Threads = Annotated[
    int, Option(metavar="N", min=1, max=1024, help="The number of threads to use. Default: 1.")
]
Mean = Annotated[
    str | None,
    Option(
        metavar="M",
        help="Normalize images as (pixel - M) / S. Give one number, or R,G,B. "
        "Default: from the model.",
    ),
]
Std = Annotated[str | None, Option(metavar="S", help="The divisor S. See --mean.")]
Rate = Annotated[
    int | None,
    Option(
        metavar="HZ",
        min=1,
        max=768_000,
        help="The sample rate that the model expects. Default: from the model, or else 16000.",
    ),
]
MaxShape = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=SIZES",
        help="Let an input's shape vary up to this, as in audio=1,16000.",
    ),
]
MaxSize = Annotated[
    int | None,
    Option(
        metavar="N",
        min=1,
        max=2**31 - 1,
        help="The most that a size which depends on the data may be.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print the report as JSON.")]
