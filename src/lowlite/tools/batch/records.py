"""What becomes of one file of a folder, and how that is written as JSON Lines or CSV."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from lowlite.errors import ExecutionError, InputError
from lowlite.tools.batch import pictures
from lowlite.tools.batch.job import Predictor
from lowlite.tools.destinations import output_folder
from lowlite.tools.errors import FlagError
from lowlite.tools.media.results.detections import SIDES
from lowlite.tools.notes import held_notes
from lowlite.tools.reporting import Report

_COLUMNS = ("file", "start", "output", "index", "label", "value", *SIDES, "error")
_BEGINS_A_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # Some locales take the full-width forms.


@dataclass(frozen=True)
class Task:
    name: str  # within the folder
    paths: list[Path]  # for the model's inputs
    picture: Path | None = None  # in which to draw the results


@dataclass(frozen=True)
class Outcome:
    task: Task
    record: Report
    notes: list[str]

    @classmethod
    def failure(cls, task: Task, message: str) -> "Outcome":
        return cls(task, {"file": task.name, "error": message}, [])


def outcome_of(predictor: Predictor, task: Task) -> Outcome:
    """A fault of the file is recorded. One of the model or the flags is raised, to end the job."""
    predictor.compiled()
    with held_notes() as notes:
        try:
            feeds = predictor.read(task.paths)
            runs = predictor.run(feeds)
            report = predictor.report(feeds, runs, embeddings=True)
            if task.picture:
                with output_folder(task.picture.parent):
                    pictures.draw(predictor, task.paths, feeds[0], runs[0], task.picture)
        except FlagError:
            raise
        except (InputError, OSError) as error:
            return Outcome.failure(task, str(error))
        except (ExecutionError, MemoryError) as error:
            return Outcome.failure(task, f"{task.name}: {str(error) or 'not enough memory'}")
    return Outcome(task, {"file": task.name, **report}, notes)


def _json_lines(records: Iterable[Report]) -> bytes:
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()


def _csv(records: Iterable[Report]) -> bytes:
    stream = io.StringIO()
    writer = csv.DictWriter(stream, _COLUMNS, quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    for record in records:
        for row in list(_rows(record)) or [{"error": record.get("error")}]:
            cells = {"file": record["file"], **row}
            writer.writerow({column: _inert(cell) for column, cell in cells.items()})
    # Without the byte-order mark, Excel reads the file in the system's code page.
    return stream.getvalue().encode("utf-8-sig", "backslashreplace")


def _rows(report: Report) -> Iterator[Report]:
    if "windows" in report:
        for window in report["windows"]:
            yield from ({"start": window["start"], **row} for row in _rows(window))
    elif "detections" in report:
        yield from (_class_row(x, "score") | x["box"] for x in report["detections"])
    elif "poses" in report:
        for pose in report["poses"]:
            for index, x in enumerate(pose["keypoints"]):
                yield _class_row(x | {"index": index}, "score") | {"top": x["y"], "left": x["x"]}
    else:
        for output in report.get("outputs", ()):
            yield from ({"output": output["name"], **row} for row in _output_rows(output))


def _output_rows(output: Report) -> list[Report]:
    for kind, measure in ("top", "score"), ("mask", "share"):
        if kind in output:
            return [_class_row(entry, measure) for entry in output[kind]]
    if "values" in output:
        return [{"index": index, "value": value} for index, value in enumerate(output["values"])]
    return [{"label": x, "value": output[x]} for x in ("min", "max", "mean") if x in output]


def _class_row(entry: Report, measure: str) -> Report:
    return {"index": entry["index"], "label": entry["label"], "value": entry[measure]}


def _inert(cell: object) -> object:
    """Quotes do not stop a spreadsheet from running a formula, but an apostrophe does."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_BEGINS_A_FORMULA)
    return f"'{cell}" if is_formula else cell


FORMATS = {".jsonl": _json_lines, ".csv": _csv}
