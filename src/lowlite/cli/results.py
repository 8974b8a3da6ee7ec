"""The text form of what `lowlite run` found."""

import math
from collections.abc import Sequence

from lowlite.cli.terminal import (
    show_line,
    show_table,
)
from lowlite.tools.reporting import Report, counted, format_type


def show(report: Report) -> None:
    if "detections" in report:
        _show_detections(report["detections"])
    elif "poses" in report:
        _show_poses(report["poses"])
    else:
        _show_outputs(report)
    if "guesses" in report:
        show_line()
        for guess in report["guesses"]:
            show_line(guess)


def show_folder(report: Report) -> None:
    failures = f", of which {report['failed']} failed" if report["failed"] else ""
    show_line(f"Wrote {report['output']}: {counted(report['files'], 'file')}{failures}.")


def _show_detections(detections: Sequence[Report]) -> None:
    if not detections:
        show_line("Nothing was detected. To see weaker detections, lower --min-score.")
        return
    show_line(counted(len(detections), "detection"), "bold")
    sides = list(map(str.title, detections[0]["box"]))
    has_labels = any(detection["label"] for detection in detections)
    further = {"angle": "Angle", "share": "Area"}.items()
    titles = [title for key, title in further if key in detections[0]]
    rows = [
        (
            f"{x['score']:.4f}",
            x["index"],
            *map("{:.3f}".format, x["box"].values()),
            *([f"{x.get('angle', math.nan):.3f}"] if "Angle" in titles else []),
            *([f"{x['share']:.1%}"] if "Area" in titles else []),
            x["label"] or "",
        )
        for x in detections
    ]
    numbers = ["Score", "Class", *sides, *titles]
    show_table([*numbers, "Label" * has_labels], rows, right=numbers)


def _show_poses(found: Sequence[Report]) -> None:
    if not found:
        show_line("No person was detected. To see weaker poses, lower --min-score.")
    for number, pose in enumerate(found):
        if number:
            show_line()
        show_line(f"Pose with score {pose['score']:.4f}", "bold")
        rows = [
            (f"{x['score']:.4f}", f"{x['x']:.3f}", f"{x['y']:.3f}", x["label"])
            for x in pose["keypoints"]
        ]
        show_table(["Score", "X", "Y", "Keypoint"], rows, right=["Score", "X", "Y"])


def _show_outputs(report: Report) -> None:
    for position, output in enumerate(report["outputs"]):
        if position:
            show_line()
        title = f"{output['name']}: {format_type(output['type'], output['shape'])}"
        show_line(title, "bold")
        if "top" in output:
            _show_classes("Score", [(_format(x["score"]), x) for x in output["top"]])
        elif "mask" in output:
            _show_classes("Area", [(f"{x['share']:.1%}", x) for x in output["mask"]])
        elif "values" in output:
            show_line(f"  [{', '.join(map(_format, output['values']))}]")
        else:
            parts = [f"{x} {_format(output[x])}" for x in ("min", "max", "mean") if x in output]
            show_line(f"  {', '.join(parts)}")
        if "top" in output and "windows" in report:
            _show_windows(report["windows"], position)


def _show_classes(measure: str, entries: list[tuple[str, Report]]) -> None:
    rows = [(amount, entry["index"], entry["label"] or "") for amount, entry in entries]
    has_labels = any(label for _, _, label in rows)
    show_table([measure, "Class", "Label" * has_labels], rows, right=[measure, "Class"])


def _show_windows(windows: list[Report], position: int) -> None:
    rows = []
    for window in windows:
        first = window["outputs"][position]["top"][0]
        times = f"{window['start']:.2f}", f"{window['end']:.2f}"
        rows.append((*times, _format(first["score"]), first["label"] or first["index"]))
    numbers = ["From (s)", "To (s)", "Score"]
    show_table([*numbers, "Best class"], rows, right=numbers)


def _format(value: float | str | None) -> str:
    if value is None:
        return "not finite"
    if not isinstance(value, float):
        return repr(value)
    return f"{value:.4f}" if value == 0 or 5e-5 < abs(value) < 1e6 else f"{value:.1e}"
