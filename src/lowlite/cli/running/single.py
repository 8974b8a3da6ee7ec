"""One run, on a file for each input."""

import sys
from collections.abc import Sequence
from pathlib import Path

from lowlite.cli.destinations import save
from lowlite.cli.inputs import Feed, is_image
from lowlite.cli.inputs.arrays import ARRAY_SUFFIXES, save_arrays
from lowlite.cli.running import detections, keypoints, pictures, summaries
from lowlite.cli.running.drawing import PICTURE_FORMATS
from lowlite.cli.running.job import Outputs, Runner, stacked
from lowlite.cli.running.records import FORMATS
from lowlite.cli.terminal import Report, counted, held_notes, show_line, tell
from lowlite.errors import InputError


def run(runner: Runner, paths: Sequence[Path], destination: Path | None, as_text: bool) -> Report:
    notes: list[str] = []
    repeated: Sequence[str] = ()
    try:
        with held_notes() as notes:
            feeds = runner.read(paths)
            if destination:
                _check_destination(destination, paths, len(runner.own_outputs))
            runs = runner.run(feeds)
            report = runner.report(feeds, runs, embeddings=False)
            if destination:
                _save(runner, paths, feeds, runs, destination)
        # A terminal shows the guesses under the result. Once is enough.
        repeated = feeds[0].guesses if as_text and sys.stdout.isatty() else ()
    finally:
        for note in dict.fromkeys(notes):
            if note not in repeated:
                tell("note", note)
    return report


def _check_destination(path: Path, inputs: Sequence[Path], outputs: int) -> None:
    suffix = path.suffix.lower()
    if suffix not in (*ARRAY_SUFFIXES, *PICTURE_FORMATS, *FORMATS):
        raise InputError(
            "--output takes a name that ends in .png, .jpg, .csv, .jsonl, .npy or .npz, "
            f"not {path}."
        )
    if suffix in PICTURE_FORMATS and not any(map(is_image, inputs)):
        raise InputError(f"{path} is to show the results on a photo, but no input is one.")
    if suffix == ".npy" and outputs != 1:
        raise InputError(
            f"The model has {counted(outputs, 'output')} and {path} can hold only one. "
            "Use a name that ends in .npz."
        )


def _save(
    runner: Runner, paths: Sequence[Path], feeds: list[Feed], runs: list[Outputs], destination: Path
) -> None:
    suffix = destination.suffix.lower()
    if suffix in PICTURE_FORMATS:
        pictures.draw(runner, paths, feeds[0], runs[0], destination)
    elif suffix in FORMATS:
        name = paths[0].name if paths else ""
        record = {"file": name, **runner.report(feeds, runs, embeddings=True)}
        save(destination, FORMATS[suffix]([record]))
    else:
        outputs, own = stacked(runs), runner.own_outputs
        save_arrays(destination, [x.name for x in own.values()], [outputs[x] for x in own])


def show(report: Report) -> None:
    if "detections" in report:
        detections.show(report["detections"])
    elif "poses" in report:
        keypoints.show(report["poses"])
    else:
        summaries.show(report)
    if "guesses" in report:
        show_line()
        for guess in report["guesses"]:
            show_line(guess)
