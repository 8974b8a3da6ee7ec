"""The commands and their flags. Each imports its work when called, which keeps `--help` quick."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from lowlite.cli.help import Command
from lowlite.version import __version__

application = Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A .tflite file.")]
NewModelFile = Annotated[Path, Option("--output", "-o", metavar="FILE", help="The model to write.")]
Exact = Annotated[
    bool, Option("--exact", help="Match LiteRT's reference kernels bit for bit on integers.")
]
Threads = Annotated[
    int, Option(metavar="N", min=1, max=1024, help="Compute on N threads. Default: 1.")
]
Mean = Annotated[
    str | None,
    Option(metavar="M", help="Feed (pixel - M) / S. One number, or one a channel: R,G,B."),
]
Std = Annotated[str | None, Option(metavar="S", help="See --mean. Default: as the model says.")]
Rate = Annotated[
    int | None,
    Option(
        metavar="HZ", min=1, max=768_000, help="The sample rate. Default: the model's, or 16000."
    ),
]
Json = Annotated[bool, Option("--json", help="Print the report as JSON.")]


class Peer(StrEnum):
    LITERT = "litert"


class Resize(StrEnum):
    STRETCH = "stretch"
    LETTERBOX = "letterbox"
    CROP = "crop"


class Format(StrEnum):
    ONNX = "onnx"
    RELAX = "relax"
    OBJECT = "object"


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"lowlite {__version__}")
        raise Exit


@application.callback()
def lowlite(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Compile TensorFlow Lite (LiteRT) models to native code, and fit them to delegates."""


@application.command(cls=Command)
def run(
    model: ModelFile,
    inputs: Annotated[
        list[Path] | None,
        Argument(
            metavar="INPUT", help="An image, sound, .npy or .npz file for each input, or a folder."
        ),
    ] = None,
    labels: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Class names, one a line, or a dataset's YAML. Default: the model's.",
        ),
    ] = None,
    locale: Annotated[
        str | None, Option(metavar="CODE", help="The language of the model's labels. Default: en.")
    ] = None,
    top: Annotated[
        int | None, Option(metavar="N", min=1, help="Show the N best classes. Default: 5.")
    ] = None,
    min_score: Annotated[
        float | None,
        Option(metavar="S", help="Show detections that score S or more. Default: 0.5."),
    ] = None,
    mean: Mean = None,
    std: Std = None,
    resize: Annotated[
        Resize | None,
        Option(metavar="HOW", help="stretch, letterbox or crop. Default: as the model says."),
    ] = None,
    rate: Rate = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Save the outputs as .npz or .npy, or the results as .csv or .jsonl. Or draw the "
            "results in a .png or .jpg, or those of a folder in another folder.",
        ),
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Spread a folder over this Dask cluster.")
    ] = None,
    threads: Threads = 1,
    exact: Exact = False,
    json: Json = False,
) -> None:
    """Run a model on images, sound or arrays, or on a folder of them."""
    from lowlite.cli import terminal
    from lowlite.cli.destinations import refuse_overwriting
    from lowlite.cli.inputs import Preparation
    from lowlite.cli.running import single
    from lowlite.cli.running.job import Job, Runner
    from lowlite.cli.running.labels import Labels
    from lowlite.errors import InputError
    from lowlite.model import content_of

    paths = inputs or []
    preparation = Preparation.from_flags(mean, std, rate, resize and resize.value)
    if output:
        refuse_overwriting("--output", output, [model, labels, *paths])
    names = Labels.read(labels) if labels else None
    job = Job(bytes(content_of(model)), names, top, min_score, preparation, exact, locale)
    runner = Runner(job, threads, str(model))
    if any(map(Path.is_dir, paths)):
        from lowlite.cli.running import folders

        report = folders.run(runner, paths, output, scheduler)
        if output:
            (terminal.show_json if json else folders.show)(report)
        raise Exit(1 if report["failed"] else 0)
    if scheduler:
        raise InputError("--scheduler spreads the files of a folder, and no input is one.")
    (terminal.show_json if json else single.show)(single.run(runner, paths, output, not json))


@application.command(cls=Command)
def bench(
    model: ModelFile,
    vs: Annotated[
        Peer | None, Option(metavar="litert", help="Also measure LiteRT, taking turns.")
    ] = None,
    profile: Annotated[bool, Option("--profile", help="Show the time in each kernel.")] = False,
    threads: Threads = 1,
    exact: Exact = False,
    json: Json = False,
) -> None:
    """Measure a model's latency, memory and start-up time."""
    from lowlite.cli import benchmarking, terminal

    report = benchmarking.bench(
        model, peer=vs and vs.value, profile=profile, exact=exact, threads=threads
    )
    (terminal.show_json if json else benchmarking.show)(report)


@application.command(cls=Command)
def inspect(
    model: ModelFile,
    ir: Annotated[bool, Option("--ir", help="Show the primitive program.")] = False,
    json: Json = False,
) -> None:
    """Show a model's inputs, outputs, operators and metadata."""
    from lowlite.cli import inspecting, terminal

    report = inspecting.inspect(model, ir=ir)
    (terminal.show_json if json else inspecting.show)(report)


@application.command(cls=Command)
def check(
    model: ModelFile,
    target: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="hexagon, hexagon-2026, armnn, ynnpack, xnnpack, gpu, or a .py file that "
            "defines your own. Default: compare all.",
        ),
    ] = None,
    backends: Annotated[
        str | None, Option(metavar="A,B", help="Arm NN's backends, in order of preference.")
    ] = None,
    max_partitions: Annotated[
        int | None, Option(metavar="N", min=1, help="Keep the N largest partitions.")
    ] = None,
    min_nodes: Annotated[
        int | None, Option(metavar="N", min=1, help="Keep partitions of at least N nodes.")
    ] = None,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Also draw the graph in one HTML page.")
    ] = None,
    strict: Annotated[
        bool, Option("--strict", help="Exit with 1 if a node stays on the CPU or has a warning.")
    ] = False,
    json: Json = False,
) -> None:
    """Say what a delegate will take of a model, and why not the rest."""
    from lowlite.cli import checking, terminal
    from lowlite.errors import InputError

    if strict and target is None:
        raise InputError("--strict asks about one target. Name it with --target.")
    report = checking.check(
        model,
        target,
        html,
        backends=backends and backends.replace(",", " "),
        max_partitions=max_partitions,
        min_nodes=min_nodes,
    )
    (terminal.show_json if json else checking.show)(report)
    if strict and not checking.passes(report):
        raise Exit(1)


@application.command(cls=Command)
def fix(
    model: ModelFile,
    target: Annotated[str, Option(metavar="NAME", help="A target, as for `check`.")],
    output: NewModelFile,
    exact: Annotated[
        bool, Option("--exact", help="Use no rewrite that may round a result differently.")
    ] = False,
    batch: Annotated[
        int | None, Option(metavar="N", min=1, help="Fix the batch, even one that is baked in.")
    ] = None,
    shape: Annotated[
        list[str] | None,
        Option(metavar="NAME=SIZES", help="Fix an input's shape, as in image=1,224,224,3."),
    ] = None,
    json: Json = False,
) -> None:
    """Rewrite a model so that a delegate takes more of it."""
    from lowlite.cli import fixing, terminal

    report = fixing.fix(model, target, output, shape or [], exact=exact, batch=batch)
    (terminal.show_json if json else fixing.show)(report)


@application.command(cls=Command)
def diff(
    model: ModelFile,
    other: Annotated[
        Path | None, Argument(metavar="OTHER", help="Another version, such as the quantized one.")
    ] = None,
    inputs: Annotated[
        list[Path] | None,
        Option("--input", "-i", metavar="FILE", help="A file for each input. Default: noise."),
    ] = None,
    delegate: Annotated[
        str | None, Option(metavar="LIB", help="Compare LiteRT with and without this library.")
    ] = None,
    delegate_option: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Pass this to the library.")
    ] = None,
    tolerance: Annotated[
        float | None, Option(metavar="T", help="The relative error that a layer may add.")
    ] = None,
    mean: Mean = None,
    std: Std = None,
    rate: Rate = None,
    exact: Exact = False,
    json: Json = False,
) -> None:
    """Find the first layer where two engines, or two models, differ.

    With one model and no delegate, compare lowlite with LiteRT. Exit with 1 if they differ.
    """
    from lowlite.cli import terminal
    from lowlite.cli.diffing import verdict
    from lowlite.cli.diffing.runtimes import Delegate
    from lowlite.cli.inputs import Preparation

    report = verdict.diff(
        model,
        other,
        files=inputs or [],
        preparation=Preparation.from_flags(mean, std, rate),
        delegate=Delegate.from_flags(delegate, delegate_option or []),
        tolerance=tolerance,
        exact=exact,
    )
    (terminal.show_json if json else verdict.show)(report)
    if report["first"]:
        raise Exit(1)


nms = Typer(no_args_is_help=True, help="Fuse, attach or strip a detector's post-processing.")
application.add_typer(nms, name="nms")


@nms.command(cls=Command)
def fuse(model: ModelFile, output: NewModelFile, json: Json = False) -> None:
    """Replace annotated post-processing functions by single operators."""
    from lowlite.cli import nms, terminal

    (terminal.show_json if json else nms.show)(nms.fuse(model, output))


@nms.command(cls=Command)
def attach(
    model: ModelFile,
    output: NewModelFile,
    head: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="ssd, efficientdet, mediapipe, yolov5, yolov8 (also for yolo11 and later), yolox "
            "or end-to-end. Default: as the model shows.",
        ),
    ] = None,
    anchors: Annotated[
        Path | None, Option(metavar="FILE", help="Anchors as .npy or CSV, or settings as .json.")
    ] = None,
    scales: Annotated[
        str | None,
        Option(metavar="Y,X,H,W", help="Divide the raw boxes by these, or by one number."),
    ] = None,
    activation: Annotated[
        str | None, Option(metavar="NAME", help="Apply to the scores: sigmoid, softmax or none.")
    ] = None,
    classes: Annotated[
        int | None, Option(metavar="N", help="The number of classes, without the background.")
    ] = None,
    keypoints: Annotated[
        int | None, Option(metavar="K", help="The number of keypoints. 0 leaves them out.")
    ] = None,
    box_axis: Annotated[
        int | None, Option(metavar="1|2", help="The axis of a YOLO's output that counts the boxes.")
    ] = None,
    max_detections: Annotated[int | None, Option(metavar="N", help="Keep at most N.")] = None,
    score_threshold: Annotated[
        float | None, Option(metavar="S", help="Drop boxes that score below S.")
    ] = None,
    iou_threshold: Annotated[
        float | None, Option(metavar="T", help="Drop boxes that overlap a better one by over T.")
    ] = None,
    per_class: Annotated[
        bool | None,
        Option("--per-class/--across-classes", help="Which boxes suppress each other."),
    ] = None,
    json: Json = False,
) -> None:
    """Give a raw detector the outputs boxes, classes, scores and count.

    Whatever is not given comes from the model, or else is the usual for its head.
    """
    from lowlite.cli import nms, terminal

    report = nms.attach(
        model,
        output,
        head,
        anchors,
        scales=None if scales is None else nms.parse_scales(scales),
        activation=activation,
        classes=classes,
        keypoints=keypoints,
        box_axis=box_axis,
        max_detections=max_detections,
        score_threshold=score_threshold,
        iou_threshold=iou_threshold,
        per_class=per_class,
    )
    (terminal.show_json if json else nms.show)(report)


@nms.command(cls=Command)
def strip(
    model: ModelFile,
    output: NewModelFile,
    save_anchors: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the anchors as .npy or .csv.")
    ] = None,
    json: Json = False,
) -> None:
    """Cut the post-processing off, and keep what restores it."""
    from lowlite.cli import nms, terminal

    (terminal.show_json if json else nms.show)(nms.strip(model, output, save_anchors))


@application.command(cls=Command)
def export(
    model: ModelFile,
    to: Annotated[Format, Option(metavar="FORMAT", help="onnx, relax or object.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="OUT", help="A file, or for an object a folder.")
    ],
    signature: Annotated[
        str | None, Option(metavar="KEY", help="The signature to export. Default: the main graph.")
    ] = None,
    cpu: Annotated[
        str | None, Option(metavar="NAME", help="For an object: the device's CPU, as cortex-a76.")
    ] = None,
    prefix: Annotated[
        str | None,
        Option(metavar="NAME", help="For an object: its symbols' and files' name. Default: model."),
    ] = None,
    exact: Exact = False,
    json: Json = False,
) -> None:
    """Write a model as ONNX, TVM Relax or an object file."""
    from lowlite.cli import exporting, terminal

    report = exporting.export(
        model, to.value, output, exact=exact, signature=signature, cpu=cpu, prefix=prefix
    )
    (terminal.show_json if json else exporting.show)(report)
