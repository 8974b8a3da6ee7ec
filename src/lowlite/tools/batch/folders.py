"""A run for each file in a folder."""

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from PIL import Image

from lowlite.errors import InputError
from lowlite.tools.batch.job import Predictor
from lowlite.tools.batch.journal import Journal
from lowlite.tools.batch.records import FORMATS, Outcome, Task, outcome_of
from lowlite.tools.batch.revisions import revision_of
from lowlite.tools.destinations import refuse_overwriting
from lowlite.tools.media.inputs.feeds import OTHER_SUFFIXES
from lowlite.tools.media.results.drawing import PICTURE_FORMATS
from lowlite.tools.notes import note
from lowlite.tools.reporting import Report, counted

_MOST_NOTES = 3  # Many name their file, and would otherwise come once for each.


class Observer(Protocol):
    def failed(self, message: str) -> None: ...

    def counting(self, done: int, total: int) -> AbstractContextManager[Callable[[Report], None]]:
        """Gives the function to call with each file's record."""


def run(
    predictor: Predictor,
    paths: Sequence[Path],
    destination: Path | None,
    scheduler: str | None,
    observer: Observer,
) -> Report:
    """One of the paths is a folder, and each of its files takes that place in turn."""
    is_table = destination is not None and destination.suffix.lower() in FORMATS
    gallery = None if is_table else destination
    if gallery and not gallery.is_dir() and (gallery.suffix or gallery.exists()):
        raise InputError(
            "For a folder, --output takes a name that ends in .jsonl or .csv, or a folder for the "
            f"drawings, not {gallery}."
        )
    unlisted: list[OSError] = []
    tasks = _tasks(paths, gallery, unlisted.append)
    for error in unlisted:
        observer.failed(f"Cannot list {error.filename}: {error.strerror}.")
    failed = len(unlisted)
    with ExitStack() as stack:
        journal = None
        if destination and is_table:
            refuse_overwriting("--output", destination, [x for t in tasks for x in t.paths])
            journal = Journal(destination, predictor.job.fingerprint, revision_of(predictor))
            stack.callback(journal.close)
        waiting = [task for task in tasks if not (journal and journal.has(task))]
        if resumed := len(tasks) - len(waiting):
            note(f"Resuming: {resumed} of {counted(len(tasks), 'file')} are done.")
        outcomes = stack.enter_context(closing(_outcomes(predictor, waiting, scheduler)))
        finished = stack.enter_context(observer.counting(resumed, len(tasks)))
        notes = set[str]()
        try:
            for outcome in outcomes:
                for message in outcome.notes:
                    if message not in notes and len(notes) < _MOST_NOTES:
                        notes.add(message)
                        note(message)
                if "error" in outcome.record:
                    failed += 1
                    observer.failed(outcome.record["error"])
                if journal:
                    journal.add(outcome)
                finished(outcome.record)
        except KeyboardInterrupt:
            if journal:
                note(f"The results so far are in {journal.path}. Run again to resume.")
            raise
        if journal:
            journal.finish(tasks)
    output = destination and str(destination)
    return {"files": len(tasks), "failed": failed, "resumed": resumed, "output": output}


def _outcomes(
    predictor: Predictor, tasks: list[Task], scheduler: str | None
) -> Generator[Outcome, None, None]:
    if scheduler:
        from lowlite.tools.batch.cluster import spread  # Dask is optional, and slow to load.

        yield from spread(predictor, tasks, scheduler)
    else:
        yield from (outcome_of(predictor, task) for task in tasks)


def _tasks(
    paths: Sequence[Path], gallery: Path | None, on_error: Callable[[OSError], None]
) -> list[Task]:
    folder, *others = filter(Path.is_dir, paths)
    if others:
        raise InputError(f"Only one input can be a folder, but {folder} and {others[0]} both are.")
    for path in paths:
        if not path.exists():
            raise InputError(f"Cannot open {path}: there is no such file.")
    images = (x for x, kind in Image.registered_extensions().items() if kind in Image.OPEN)
    suffixes = {*images, *(() if gallery else OTHER_SUFFIXES)}
    files = sorted(_files(folder, gallery, on_error))
    usable = [file for file in files if file.suffix.lower() in suffixes]
    if gallery and not usable:
        raise InputError(f"{folder} holds no readable images to draw on.")
    if not usable:
        raise InputError(f"{folder} holds no readable images, no sound and no .npy or .npz files.")
    if skipped := len(files) - len(usable):
        kinds = "images" if gallery else "images, sound or arrays"
        note(f"Skipped {counted(skipped, 'file')}: only the suffixes of {kinds} are read.")
    tasks = [
        Task(file.relative_to(folder).as_posix(), [file if x == folder else x for x in paths])
        for file in usable
    ]
    return _with_pictures(tasks, gallery) if gallery else tasks


def _with_pictures(tasks: list[Task], gallery: Path) -> list[Task]:
    """A drawing has its photo's name, and a further .png if that is neither PNG nor JPEG."""
    sources = {os.path.realpath(path) for task in tasks for path in task.paths}
    names, drawn = {task.name for task in tasks}, []
    for task in tasks:
        name = task.name
        if Path(name).suffix.lower() not in PICTURE_FORMATS:
            while name in names:
                name += ".png"
            names.add(name)
        if os.path.realpath(gallery / name) in sources:
            raise InputError(f"--output would overwrite {gallery / name}. Choose another folder.")
        drawn.append(replace(task, picture=gallery / name))
    return drawn


def _files(
    folder: Path, gallery: Path | None, on_error: Callable[[OSError], None]
) -> Iterator[Path]:
    """Without hidden files, and without the drawings of an earlier run."""
    drawings = gallery and os.path.realpath(gallery)
    for parent, folders, names in os.walk(folder, onerror=on_error):
        visible = (name for name in folders if not name.startswith("."))
        folders[:] = [x for x in visible if os.path.realpath(Path(parent, x)) != drawings]
        yield from (Path(parent, name) for name in names if not name.startswith("."))
