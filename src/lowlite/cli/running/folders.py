"""A run for each file in a folder."""

import json
import os
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from PIL import Image
from rich import progress
from rich.console import Console

from lowlite.cli.destinations import refuse_overwriting
from lowlite.cli.inputs import OTHER_SUFFIXES
from lowlite.cli.running.drawing import PICTURE_FORMATS
from lowlite.cli.running.job import Runner
from lowlite.cli.running.journal import Journal
from lowlite.cli.running.records import FORMATS, Outcome, Task, outcome_of
from lowlite.cli.terminal import Report, counted, show_line, tell
from lowlite.errors import InputError

_MOST_NOTES = 3  # Many name their file, and would otherwise come once for each.


def run(
    runner: Runner, paths: Sequence[Path], destination: Path | None, scheduler: str | None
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
        tell("error", f"Cannot list {error.filename}: {error.strerror}.")
    failed = len(unlisted)
    with ExitStack() as stack:
        journal = None
        if destination and is_table:
            refuse_overwriting("--output", destination, [x for t in tasks for x in t.paths])
            journal = stack.enter_context(closing(Journal(destination, runner.job.fingerprint)))
        waiting = [task for task in tasks if not (journal and journal.has(task))]
        if resumed := len(tasks) - len(waiting):
            tell("note", f"Resuming: {resumed} of {counted(len(tasks), 'file')} are done.")
        outcomes = stack.enter_context(closing(_outcomes(runner, waiting, scheduler)))
        bar = stack.enter_context(_progress_bar(is_hidden=not destination and sys.stdout.isatty()))
        counter, notes = bar.add_task("", total=len(tasks), completed=resumed), set[str]()
        try:
            for outcome in outcomes:
                for note in outcome.notes:
                    if note not in notes and len(notes) < _MOST_NOTES:
                        notes.add(note)
                        tell("note", note)
                if "error" in outcome.record:
                    failed += 1
                    tell("error", outcome.record["error"])
                if journal:
                    journal.add(outcome)
                elif not gallery:
                    print(json.dumps(outcome.record), flush=True)
                bar.advance(counter)
        except KeyboardInterrupt:
            if journal:
                tell("note", f"The results so far are in {journal.path}. Run again to resume.")
            raise
        if journal:
            journal.finish(tasks)
    output = destination and str(destination)
    return {"files": len(tasks), "failed": failed, "resumed": resumed, "output": output}


def _outcomes(
    runner: Runner, tasks: list[Task], scheduler: str | None
) -> Generator[Outcome, None, None]:
    if scheduler:
        from lowlite.cli.running.cluster import spread

        yield from spread(runner, tasks, scheduler)
    else:
        yield from (outcome_of(runner, task) for task in tasks)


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
        tell("note", f"Left out: {counted(skipped, 'file')} not named as {kinds}.")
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


def _progress_bar(is_hidden: bool) -> progress.Progress:
    console = Console(stderr=True)
    return progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=is_hidden or not console.is_terminal,
    )


def show(report: Report) -> None:
    failures = f", of which {report['failed']} failed" if report["failed"] else ""
    show_line(f"Wrote {report['output']}: {counted(report['files'], 'file')}{failures}.")
