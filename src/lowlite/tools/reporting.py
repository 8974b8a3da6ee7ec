"""What reports and messages are made of. `--help` imports this, so it must not load NumPy."""

import math
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

# What a command found, in JSON's types. The text form is drawn from this and from nothing else.
Report: TypeAlias = dict[str, Any]


def finite(value: float) -> float | None:
    """JSON has no NaN or infinity."""
    return float(value) if math.isfinite(value) else None


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count} {noun if count == 1 else plural or noun + 's'}"


def percent(share: float) -> str:
    """Only none is 0% and only all is 100%."""
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.001), 0.999):.1%}"


def printable(text: str) -> str:
    """The text with whatever a terminal would act on, or cannot encode, written as an escape."""
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"  # It may be closed, or in memory.
    return shown.encode(encoding, "backslashreplace").decode(encoding)


def format_type(type: str, shape: Sequence[int]) -> str:
    return f"{type.lower()}[{', '.join('?' if size < 0 else str(size) for size in shape)}]"
