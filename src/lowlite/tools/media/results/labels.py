"""Label lists: a name on each line, with or without its class number in front."""

import csv
import io
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lowlite.errors import InputError
from lowlite.model import Model
from lowlite.model.description import Description, LabelFile
from lowlite.tools.errors import FlagError
from lowlite.tools.notes import note
from lowlite.tools.reporting import counted

_NUMBERED = re.compile(r"(\d{1,9})(?:\.0+(?=[\s:,;]))?(?:\s*[:,;.)=]\s*|\s+(?:-\s+)?)(.+)")


@dataclass(frozen=True)
class Labels:
    origin: str
    lines: list[str]  # stripped; an empty one is a class without a name
    is_literal: bool = False  # whether the lines hold only names, whatever they begin with

    @classmethod
    def parse(cls, content: bytes, origin: str, keep_blanks: bool = False) -> "Labels":
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise InputError(f"Line {line} of {origin} is not UTF-8. Save it as UTF-8.") from None
        if origin.lower().endswith((".yaml", ".yml")):
            from lowlite.tools.media.results.datasets import class_names  # loads PyYAML

            return cls(origin, class_names(text, origin), is_literal=True)
        lines = _rows(text, origin) if origin.lower().endswith(".csv") else text.splitlines()
        return cls(origin, [line.strip() for line in lines if keep_blanks or line.strip()])

    @classmethod
    def read(cls, path: Path) -> "Labels":
        try:
            return cls.parse(path.read_bytes(), str(path))
        except OSError as error:
            raise InputError(f"Cannot open {path}: {error.strerror}.") from None

    def names(self, classes: int) -> dict[int, str] | None:
        """The names by class, or None if this list is for another number of classes."""
        placed = {i: " ".join(line.split()) for i, line in enumerate(self.lines) if line}
        if self.is_literal:
            return _by_number(placed, classes)
        matches = filter(None, map(_NUMBERED.fullmatch, placed.values()))
        numbered = {int(match[1]): match[2] for match in matches}
        if len(numbered) == len(placed) and (names := _by_number(numbered, classes)):
            return names
        # Any numbers are part of the names, as in "30 km/h".
        if len(placed) == classes:
            return dict(enumerate(placed.values()))
        return placed if max(placed, default=classes) < classes <= len(self.lines) else None

    def mismatch(self, classes: int) -> str:
        advice = {
            -1: "If class 0 is the background, as in many ImageNet models, add a line for it.",
            1: f"If the first line, {''.join(self.lines[:1])[:40]!r}, is not a class, remove it.",
        }.get(len(self.lines) - classes, "Give each class a line; blank lines do not count.")
        return (
            f"{self.origin} has {counted(len(self.lines), 'label')}, but the model scores "
            f"{counted(classes, 'class', 'classes')}. {advice}"
        )


def _by_number(names: dict[int, str], classes: int) -> dict[int, str] | None:
    """Counted from 1, or from 0, in which case unused classes may be left out."""
    if sorted(names) == list(range(1, classes + 1)):
        return {number - 1: name for number, name in names.items()}
    return names if max(names, default=-1) == classes - 1 else None


def _rows(text: str, origin: str) -> list[str]:
    """A spreadsheet's rows as plain lines, without their quotes and empty cells."""
    try:
        rows = list(csv.reader(io.StringIO(text, newline=None)))
    except csv.Error as error:
        raise InputError(f"Cannot read {origin} as CSV: {error}.") from None
    wide = {number: row for number, row in enumerate(rows, 1) if "".join(row[1:]).strip()}
    indices = {number: _whole_number(row[0]) for number, row in wide.items()}
    filled = sum(bool("".join(row).strip()) for row in rows)
    is_numbered = 2 * sum(index is not None for index in indices.values()) > filled
    for number, row in wide.items() if is_numbered else ():
        if indices[number] is None:
            raise InputError(
                f"Row {number} of {origin} has {row[0][:40]!r} for a class number. "
                "Give it one, or remove the row if it is a header."
            )
        if not re.fullmatch("[0-9]{1,9}", row[0].strip()):
            row[0] = str(indices[number])
    cells = [list(filter(str.strip, row)) for row in rows]
    if min(map(len, filter(None, cells)), default=0) > 1 + is_numbered:
        note(f"{origin} has several columns of names, which are joined. Keep only one.")
    return [",".join(row).replace("\n", " ") for row in cells]


def _whole_number(cell: str) -> int | None:
    """A spreadsheet may write 10 as 10.0 or 1E+01."""
    with suppress(ValueError):
        if float(cell).is_integer():
            return int(float(cell))
    return None


def attached_labels(
    model: Model, description: Description | None, locale: str | None = None
) -> list[Labels]:
    """The lists that the metadata names for an output, or else all that may be lists of labels."""
    found, files = [], model.files
    listed = [x for x in (description.label_files if description else ()) if x.name in list(files)]
    named = [x.name for x in by_preference(listed, locale)]
    # Vocabularies and score calibrations are attached too, and may be just as long.
    likely = [x for x in files if re.fullmatch(r"(?is)(?!.*(vocab|calibration)).*\.txt", x)]
    for name in named or likely:
        with suppress(InputError):
            found.append(Labels.parse(files[name], name, keep_blanks=bool(named)))
    return found


def by_preference(files: Iterable[LabelFile], locale: str | None) -> list[LabelFile]:
    """As in MediaPipe, English is the default. The first list often holds ids such as /m/01yrx."""
    return sorted(files, key=lambda x: -_likeness(x, locale or "en"))


def require_locale(descriptions: Iterable[Description], locale: str) -> None:
    files = [file for description in descriptions for file in description.label_files]
    if not any(_likeness(file, locale) for file in files):
        known = ", ".join(dict.fromkeys(repr(file.locale) for file in files if file.locale))
        advice = f"It has {known}." if known else "Pass a list of your own with --labels."
        raise FlagError(f"The model has no labels for --locale {locale}. {advice}")


def _likeness(file: LabelFile, locale: str) -> int:
    """2 for the same language and region, 1 for the same language, and otherwise 0."""
    ours, theirs = (re.split("[-_.]", x.lower())[:2] for x in (locale, file.locale))
    return (ours[0] == theirs[0]) + (ours == theirs)
