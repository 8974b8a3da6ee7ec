"""`lowlite nms`, and its three actions."""

from pathlib import Path
from typing import Annotated

from typer import Option

from lowlite.cli.options import Json, ModelFile, NewModelFile
from lowlite.cli.terminal import (
    show_json,
    show_line,
    show_table,
)
from lowlite.tools.reporting import Report, counted, format_type


def nms() -> None:
    """Add, remove or fuse a detector's post-processing.

    Examples:
        lowlite nms attach yolo11n.tflite -o detector.tflite
        lowlite nms strip detector.tflite -o raw.tflite
    """


def fuse(model: ModelFile, output: NewModelFile, json: Json = False) -> None:
    """Turn each annotated post-processing function into one operator.

    Examples:
        lowlite nms fuse model.tflite -o fused.tflite
    """
    from lowlite.tools import nms as tool

    (show_json if json else show)(tool.fuse(model, output))


def attach(
    model: ModelFile,
    output: NewModelFile,
    head: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The kind of detector: ssd, efficientdet, mediapipe, yolov5, yolov8 (also for "
            "yolo11 and later), yolox or end-to-end. Default: recognized from the model.",
        ),
    ] = None,
    anchors: Annotated[
        Path | None,
        Option(metavar="FILE", help="The anchors as .npy or CSV, or their settings as .json."),
    ] = None,
    scales: Annotated[
        str | None,
        Option(metavar="Y,X,H,W", help="Divide the raw boxes by these, or by one number."),
    ] = None,
    activation: Annotated[
        str | None,
        Option(metavar="NAME", help="What to apply to the scores: sigmoid, softmax or none."),
    ] = None,
    classes: Annotated[
        int | None, Option(metavar="N", help="The number of classes, without the background.")
    ] = None,
    keypoints: Annotated[
        int | None, Option(metavar="K", help="The number of keypoints. 0 leaves them out.")
    ] = None,
    box_axis: Annotated[
        int | None,
        Option(metavar="1|2", help="The axis of a YOLO's output that has an entry for each box."),
    ] = None,
    max_detections: Annotated[
        int | None, Option(metavar="N", help="Keep at most N detections.")
    ] = None,
    score_threshold: Annotated[
        float | None, Option(metavar="S", help="Drop boxes that score below S.")
    ] = None,
    iou_threshold: Annotated[
        float | None, Option(metavar="T", help="Drop a box whose IoU with a better one is over T.")
    ] = None,
    per_class: Annotated[
        bool | None,
        Option(
            "--per-class/--across-classes",
            help="Let a box suppress only boxes of its own class, or those of any class.",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Add box decoding and non-maximum suppression to a detector.

    The new model's outputs are boxes, classes, scores and count. A setting that you leave out
    comes from the model, or else is the usual one for its kind of detector.

    Examples:
        lowlite nms attach yolo11n.tflite -o detector.tflite
        lowlite nms attach ssd_raw.tflite --head ssd --anchors anchors.csv -o ssd.tflite
    """
    from lowlite.tools import nms as tool

    report = tool.attach(
        model,
        output,
        head,
        anchors,
        scales=None if scales is None else tool.parse_scales(scales),
        activation=activation,
        classes=classes,
        keypoints=keypoints,
        box_axis=box_axis,
        max_detections=max_detections,
        score_threshold=score_threshold,
        iou_threshold=iou_threshold,
        per_class=per_class,
    )
    (show_json if json else show)(report)


def strip(
    model: ModelFile,
    output: NewModelFile,
    save_anchors: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the anchors as .npy or .csv.")
    ] = None,
    json: Json = False,
) -> None:
    """Remove the post-processing, so that `attach` can restore it.

    Examples:
        lowlite nms strip ssd.tflite -o raw.tflite --save-anchors anchors.csv
    """
    from lowlite.tools import nms as tool

    (show_json if json else show)(tool.strip(model, output, save_anchors))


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
        show_line("The model already has post-processing. Its outputs are now named and in order.")
    rows = [(x["name"], format_type(x["type"], x["shape"])) for x in report["outputs"]]
    show_table(["Output", "Type"], rows)
    show_line()
    show_line(f"Wrote {report['file']}.")
