"""`lowlite run`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from lowlite.cli.options import Exact, Json, Mean, ModelFile, Rate, Std, Threads
from lowlite.cli.progress import FolderProgress
from lowlite.cli.results import show, show_folder
from lowlite.cli.terminal import (
    show_json,
)
from lowlite.errors import InputError


class Resize(StrEnum):
    STRETCH = "stretch"
    LETTERBOX = "letterbox"
    CROP = "crop"


def run(
    model: ModelFile,
    inputs: Annotated[
        list[Path] | None,
        Argument(
            metavar="INPUT",
            help="An image, sound, .npy or .npz file for each of the model's inputs. "
            "With a folder, the model runs on every file in it.",
        ),
    ] = None,
    labels: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Class names: one on each line, or a dataset's YAML. Default: from the model.",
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
        Option(
            metavar="HOW",
            help="How an image is fitted to the input: stretch, letterbox or crop. "
            "Default: from the model.",
        ),
    ] = None,
    rate: Rate = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .png or .jpg gets a drawing of the results, a .csv or .jsonl lists them, and a "
            ".npy or .npz holds the raw outputs. A folder gets a drawing of each image.",
        ),
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run a folder's files on this Dask cluster.")
    ] = None,
    threads: Threads = 1,
    exact: Exact = False,
    json: Json = False,
) -> None:
    """Run a model on images, sound or arrays, or on a folder of them.

    Examples:
        lowlite run yolo11n.tflite photo.jpg -o drawn.png
        lowlite run classifier.tflite photos --labels labels.txt -o results.csv
    """
    from lowlite.tools.batch import folders, single
    from lowlite.tools.batch.job import Job, Predictor, read_model_file
    from lowlite.tools.destinations import refuse_overwriting
    from lowlite.tools.media.inputs.feeds import Preparation
    from lowlite.tools.media.results.labels import Labels

    paths = inputs or []
    preparation = Preparation.from_flags(mean, std, rate, resize and resize.value)
    if output:
        refuse_overwriting("--output", output, [model, labels, *paths])
    names = Labels.read(labels) if labels else None
    job = Job(read_model_file(model), names, top, min_score, preparation, exact, locale)
    predictor = Predictor(job, threads, str(model))
    if any(map(Path.is_dir, paths)):
        report = folders.run(predictor, paths, output, scheduler, FolderProgress(not output))
        if output:
            (show_json if json else show_folder)(report)
        raise Exit(1 if report["failed"] else 0)
    if scheduler:
        raise InputError("--scheduler runs the files of a folder, but no input is a folder.")
    # The text form ends with the guesses, so a terminal needs no note of them as well.
    repeats_guesses = json or not sys.stdout.isatty()
    (show_json if json else show)(single.run(predictor, paths, output, repeats_guesses))
