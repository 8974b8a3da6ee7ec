"""The results of an unfinished job, kept beside its output so that it can be resumed.

The first line names the job, and its revision unless that is 1. Each other line is a JSON array:
the inputs' sizes and times, and the record. The output appears only once it is complete.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lowlite.errors import InputError
from lowlite.files import create_like
from lowlite.tools.batch.records import FORMATS, Outcome, Task
from lowlite.tools.destinations import save
from lowlite.tools.notes import note
from lowlite.tools.reporting import Report


class Journal:
    def __init__(self, destination: Path, fingerprint: str, revision: int = 1) -> None:
        self._destination = destination
        self.path = destination.with_name(f"{destination.name}.partial")
        self._places: dict[str, int] = {}  # where each file's latest line begins
        self._done: dict[str, list[int] | None] = {}  # its stamp, or None if it failed
        if destination.is_dir():
            raise InputError(f"Cannot write {destination}: it is a folder.")
        try:
            with suppress(FileExistsError):  # The results are as private here as in the output.
                create_like(self.path, destination).close()
            self._file = open(self.path, "a+b")  # noqa: SIM115
        except OSError as error:
            raise InputError(f"Cannot write {destination}: {error.strerror}.") from None
        self._file.seek(0)
        headings = [_heading(fingerprint, number) for number in range(1, revision + 1)]
        *outdated, heading = headings
        if not (found := self._file.readline()):
            self._file.write(heading)
        elif found == heading:
            self._recover()
        elif found in outdated:
            note(
                f"{self.path} is from an earlier release, which fed or read this model "
                "differently. All files are run again, so that their results agree."
            )
            self._file.truncate(0)
            self._file.write(heading)
        else:
            self._file.close()
            raise InputError(
                f"{self.path} is from a run with another model or other flags. "
                "Repeat that command to resume it, or delete the file to start again."
            )

    def _recover(self) -> None:
        """Read up to the first line that an interrupt cut short, and drop the rest."""
        end = self._file.tell()
        with suppress(ValueError, TypeError, KeyError):
            while (line := self._file.readline()).endswith(b"\n"):
                stamp, record = json.loads(line)
                self._places[record["file"]] = end
                self._done[record["file"]] = None if "error" in record else stamp
                end += len(line)
        self._file.truncate(end)

    def has(self, task: Task) -> bool:
        """Files that failed, or have changed since, are to be run again."""
        return task.name in self._done and self._done[task.name] == _stamp(task)

    def add(self, outcome: Outcome) -> None:
        self._places[outcome.task.name] = self._file.seek(0, 2)
        self._file.write(f"{json.dumps([_stamp(outcome.task), outcome.record])}\n".encode())
        self._file.flush()

    def finish(self, tasks: Sequence[Task]) -> None:
        render = FORMATS[self._destination.suffix.lower()]
        save(self._destination, render(map(self._record, tasks)))
        self._places.clear()

    def _record(self, task: Task) -> Report:
        self._file.seek(self._places[task.name])
        return json.loads(self._file.readline())[1]

    def close(self) -> None:
        self._file.close()
        if not self._places:
            self.path.unlink(missing_ok=True)


def _heading(fingerprint: str, revision: int) -> bytes:
    suffix = f" revision {revision}" if revision > 1 else ""
    return f"lowlite run {fingerprint}{suffix}\n".encode()


def _stamp(task: Task) -> list[int]:
    try:
        return [
            n for state in map(Path.stat, task.paths) for n in (state.st_size, state.st_mtime_ns)
        ]
    except OSError:
        return []
