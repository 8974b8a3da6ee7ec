"""The `lowlite` command: its arguments, its input files and what it prints."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from lowlite.errors import Error

BAD_INPUT = 2


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Every failure becomes a message."""
    from lowlite.cli.commands import application
    from lowlite.cli.terminal import tell

    try:
        with redirect_stdout(sys.stdout):  # restores it after `-o /dev/stdout`
            application(arguments, prog_name="lowlite")
    except SystemExit as finished:
        return int(finished.code or 0)
    except (Error, OSError) as error:
        tell("error", str(error))
    except MemoryError:
        tell("error", "There is not enough memory for this model and its inputs.")
    except Exception as error:
        tell("error", f"{error!r}. This is a fault in lowlite: please report it with the model.")
    return BAD_INPUT
