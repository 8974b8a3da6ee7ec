"""The anchors that a user brings: an array, settings, or a .npy, CSV or JSON file of either."""

import csv
import io
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lowlite.errors import InputError
from lowlite.rewrite.detection.anchors import Layout, Pyramid, layout_from

AnchorSource = str | os.PathLike[str] | ArrayLike | Mapping[str, Any]

_CENTRES = ("y", "x", "h", "w")
_CORNERS = ("ymin", "xmin", "ymax", "xmax")
_COLUMN_NAMES = {
    "y": "c?y|y[ca]|ycent(er|re)|cent(er|re)y",
    "x": "c?x|x[ca]|xcent(er|re)|cent(er|re)x",
    "h": "ha?|height",
    "w": "wa?|width",
    "ymin": "ymin|top",
    "xmin": "xmin|left",
    "ymax": "ymax|bottom",
    "xmax": "xmax|right",
}
_COMMENT = re.compile(r"#+\s")  # which a spreadsheet's #DIV/0! is not
_PANDAS_HEADER = ["0", "1", "2", "3"]


_Table = tuple[list[str | None], np.ndarray]  # the columns' names, if any, and rows of 4


class _Line(NamedTuple):
    place: str
    cells: list[str]
    is_comment: bool


def origin_of(source: AnchorSource) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the anchors argument"


def read_anchors(source: AnchorSource, order: str, pyramid: type[Pyramid]) -> np.ndarray | Layout:
    """Rows of y, x, h and w, or how to generate them. Columns without names are in `order`."""
    origin = origin_of(source)
    if isinstance(source, Mapping):
        return layout_from(source, origin, pyramid)
    if not isinstance(source, str | os.PathLike):
        return _checked(source, order, origin)
    path = Path(source)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot open {origin}: {error.strerror}.") from None
    if path.suffix.lower() == ".npy":
        return parse_array(content, order, origin)
    try:
        text = content.decode("utf-8-sig")
        if path.suffix.lower() == ".json":
            value = json.loads(text)
            if isinstance(value, dict):
                return layout_from(value, origin, pyramid)
            return _checked(value, order, origin)
        return _parse_table(text, order, origin)
    except UnicodeDecodeError:
        raise InputError(f"{origin} is not UTF-8 text. Save it as UTF-8 CSV, or as .npy.") from None
    except (json.JSONDecodeError, csv.Error) as error:
        raise InputError(f"Cannot read {origin}: {error}.") from None


def parse_array(content: bytes, order: str, origin: str) -> np.ndarray:
    try:
        array = np.lib.format.read_array(io.BytesIO(content))
    except Exception:  # The header is Python text, whose parser has exceptions of its own.
        raise InputError(f"{origin} is not a plain array as numpy.save writes it.") from None
    return _checked(array, order, origin)


def _parse_table(text: str, order: str, origin: str) -> np.ndarray:
    # Judged below the first line, which may be a title. Spaces are how numpy.savetxt separates.
    body = text.strip().splitlines()[-3:]
    delimiter = next((mark for mark in ";\t|," if any(mark in line for line in body)), " ")
    lines = [
        _Line(f"Line {number} of {origin}", _cells(line, delimiter), bool(_COMMENT.match(line)))
        for number, line in enumerate(text.splitlines(), 1)
    ]
    names, table = _long_rows(lines) or _short_rows(lines)
    if _named_columns(names) == _CORNERS:
        table = np.hstack([(table[:, :2] + table[:, 2:]) / 2, table[:, 2:] - table[:, :2]])
    return _checked(table, "yxhw" if names else order, origin)


def _cells(line: str, delimiter: str) -> list[str]:
    reader = csv.reader([line.removeprefix("# ")], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])]


def _long_rows(lines: list[_Line]) -> _Table | None:
    """A table on its side: four lines with a column for each anchor, which may begin with names."""
    rows = [(x.place, _trimmed(x.cells)) for x in lines if any(x.cells) and not x.is_comment]
    while rows and (len(rows[0][1]) == 1 or (len(rows) > 4 and _is_numbering(rows[0][1]))):
        del rows[0]  # a title, or a header that only counts the anchors
    if len(rows) != 4:
        return None
    names = [_column_name(cells[0]) for _, cells in rows]
    if _named_columns(names):
        rows = [rows[names.index(name)] for name in _named_columns(names)]
    elif len(rows[0][1]) <= 4 or any(_named_columns([*map(_column_name, x.cells)]) for x in lines):
        return None
    else:
        names = []
    # pandas numbers the lines, under an empty corner.
    skipped = bool(names) or [cells[0] for _, cells in rows] == _PANDAS_HEADER
    for place, cells in rows:
        if len(cells) != len(rows[0][1]):
            raise InputError(f"{place} should have {len(rows[0][1])} values, not {len(cells)}.")
    return names, np.array(
        [[_number(x, place) for x in cells[skipped:]] for place, cells in rows]
    ).T


def _trimmed(cells: list[str]) -> list[str]:
    """Without the empty cells around a table."""
    filled = [position for position, cell in enumerate(cells) if cell]
    return cells[filled[0] : filled[-1] + 1]


def _is_numbering(cells: list[str]) -> bool:
    return len(cells) > 4 and cells == [str(number) for number in range(len(cells))]


def _short_rows(lines: list[_Line]) -> _Table:
    """A line for each anchor, below any header."""
    names: list[str | None] = []
    rows: list[list[float]] = []
    for place, cells, is_comment in lines:
        filled = list(filter(None, cells))
        if not rows and _named_columns(columns := list(map(_column_name, cells))):
            names = columns
        elif not filled or is_comment or (not rows and filled == _PANDAS_HEADER):
            continue
        elif names:
            by_name = dict(zip(names, cells, strict=False))
            rows.append([_number(by_name.get(name, ""), place) for name in _named_columns(names)])
        elif len(filled) == 4:
            rows.append([_number(cell, place) for cell in filled])
        elif rows or len(filled) > 1:  # A lone cell above the table is its title.
            raise InputError(
                f"{place} should have 4 values, not {len(filled)}. "
                "A table with further columns needs a header row that names y, x, h and w."
            )
    return names, np.array(rows).reshape(-1, 4)


def _column_name(cell: str) -> str | None:
    word = re.sub(r"anchors?|[\W_]", "", cell.lower())
    return next((name for name, forms in _COLUMN_NAMES.items() if re.fullmatch(forms, word)), None)


def _named_columns(names: list[str | None]) -> tuple[str, ...]:
    """The four columns that a header has, once each, or none."""
    complete = (four for four in (_CENTRES, _CORNERS) if all(names.count(x) == 1 for x in four))
    return next(complete, ())


def _number(cell: str, place: str) -> float:
    try:
        # Anchors are near 1, so a comma within a cell can only be a decimal mark.
        return float(cell.replace(",", "."))
    except ValueError:
        raise InputError(
            f"{place} has {cell[:40]!r} in place of a number. Correct it or, "
            "if it is a header, name the columns y, x, h and w, or ymin, xmin, ymax and xmax."
        ) from None


def _checked(values: Any, order: str, origin: str) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            anchors = np.asarray(values).astype(np.float32, casting="same_kind")
    except (TypeError, ValueError):
        raise InputError(f"{origin} must hold rows of 4 numbers.") from None
    if anchors.ndim >= 2 and anchors.shape[-2] == 4 != anchors.shape[-1]:  # four long rows
        anchors = anchors.swapaxes(-1, -2)
    if anchors.ndim < 2 or anchors.shape[-1] != 4:
        raise InputError(
            f"{origin} has the shape {list(anchors.shape)}, but anchors are [N, 4] or [4, N]."
        )
    anchors = anchors.reshape(-1, 4)[:, list(map(order.index, _CENTRES))]
    is_wrong = ~np.isfinite(anchors).all(1) | (anchors[:, 2:] < 0).any(1)
    if is_wrong.any():
        row = int(is_wrong.argmax())
        found = ", ".join(f"{name} = {x:g}" for name, x in zip(_CENTRES, anchors[row], strict=True))
        raise InputError(
            f"Anchor {row + 1} of {origin} has {found}. "
            "An anchor is a finite centre, and a size that is not negative."
        )
    return anchors
