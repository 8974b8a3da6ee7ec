"""One run, on a file for each input."""

from collections.abc import Sequence
from pathlib import Path

from lowlite.errors import InputError
from lowlite.tools.batch import pictures
from lowlite.tools.batch.job import Outputs, Predictor, stacked
from lowlite.tools.batch.records import FORMATS
from lowlite.tools.destinations import save
from lowlite.tools.media.inputs.arrays import ARRAY_SUFFIXES, save_arrays
from lowlite.tools.media.inputs.feeds import Feed, is_image
from lowlite.tools.media.results.drawing import PICTURE_FORMATS
from lowlite.tools.notes import held_notes, note
from lowlite.tools.reporting import Report, counted


def run(
    predictor: Predictor, paths: Sequence[Path], destination: Path | None, notes_guesses: bool
) -> Report:
    notes: list[str] = []
    left_out: Sequence[str] = ()
    try:
        with held_notes() as notes:
            feeds = predictor.read(paths)
            if destination:
                _check_destination(destination, paths, len(predictor.own_outputs))
            runs = predictor.run(feeds)
            report = predictor.report(feeds, runs, embeddings=False)
            if destination:
                _save(predictor, paths, feeds, runs, destination)
        left_out = () if notes_guesses else feeds[0].guesses
    finally:
        for message in dict.fromkeys(notes):
            if message not in left_out:
                note(message)
    return report


def _check_destination(path: Path, inputs: Sequence[Path], outputs: int) -> None:
    suffix = path.suffix.lower()
    if suffix not in (*ARRAY_SUFFIXES, *PICTURE_FORMATS, *FORMATS):
        raise InputError(
            "--output takes a name that ends in .png, .jpg, .csv, .jsonl, .npy or .npz, "
            f"not {path}."
        )
    if suffix in PICTURE_FORMATS and not any(map(is_image, inputs)):
        raise InputError(f"{path} is a drawing, which needs an image as an input.")
    if suffix == ".npy" and outputs != 1:
        raise InputError(
            f"The model has {counted(outputs, 'output')} and {path} can hold only one. "
            "Use a name that ends in .npz."
        )


def _save(
    predictor: Predictor,
    paths: Sequence[Path],
    feeds: list[Feed],
    runs: list[Outputs],
    destination: Path,
) -> None:
    suffix = destination.suffix.lower()
    if suffix in PICTURE_FORMATS:
        pictures.draw(predictor, paths, feeds[0], runs[0], destination)
    elif suffix in FORMATS:
        name = paths[0].name if paths else ""
        record = {"file": name, **predictor.report(feeds, runs, embeddings=True)}
        save(destination, FORMATS[suffix]([record]))
    else:
        outputs, own = stacked(runs), predictor.own_outputs
        save_arrays(destination, [x.name for x in own.values()], [outputs[x] for x in own])
