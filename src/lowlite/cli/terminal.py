"""Printing. Text comes from downloaded files, so none of it is read as markup or control codes."""

import json
import sys
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from lowlite.tools.reporting import Report, printable

if TYPE_CHECKING:
    from rich.console import Console


def tell(kind: str, message: str) -> None:
    """An error or a note, on standard error so that the report stays clean."""
    print(f"{kind}:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def show_json(report: Report) -> None:
    print(json.dumps(report, indent=2, allow_nan=False))


def show_line(text: str = "", style: str = "") -> None:
    _console().print(printable(text), style=style, soft_wrap=True)


def show_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[str] = ()
) -> None:
    """Columns named in `right` are aligned to the right. Without rows, nothing is printed."""
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for title in header:
        table.add_column(title, justify="right" if title in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    if table.rows:
        console = _console()
        with console.capture() as capture:
            console.print(table)
        print("", *(line.rstrip() for line in capture.get().splitlines()), sep="\n")


def some(items: list[str], most: int) -> str:
    return ", ".join(items[:most] + ["..."] * (len(items) > most))


def duration(seconds: float) -> str:
    return _scaled(seconds, {"s": 1, "ms": 1e-3, "us": 1e-6})


def size(count: int) -> str:
    return _scaled(count, {"GB": 1e9, "MB": 1e6, "kB": 1e3, "B": 1})


def _scaled(amount: float, units: dict[str, float]) -> str:
    """Three digits of the largest unit that gives at least 1."""
    amount = float(f"{amount:.3g}")
    unit = next((unit for unit in units if amount >= units[unit]), list(units)[-1])
    return f"{amount / units[unit]:g} {unit}"


def _console() -> "Console":
    from rich.console import Console

    # A pipe has no width: its reader wants each row on one line.
    width = None if sys.stdout.isatty() else 10_000
    return Console(markup=False, emoji=False, highlight=False, width=width)
