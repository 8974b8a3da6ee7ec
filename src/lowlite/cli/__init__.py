"""The `lowlite` command. Each subcommand has a file that reads its flags and prints its report.

A subcommand imports its tool only when it is called, so `--help` loads neither NumPy nor LLVM.
"""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial

from lowlite.cli.application import application
from lowlite.cli.progress import compile_progress
from lowlite.cli.terminal import tell
from lowlite.errors import Error
from lowlite.tools.notes import notes_sent_to

BAD_INPUT = 2


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Every failure becomes a message."""
    # On Windows, Typer expands wildcards and variables, but a program's arguments are its own.
    expands = sys.argv[1:2] != ["exec"]
    try:
        with (
            redirect_stdout(sys.stdout),  # restores it after `-o /dev/stdout`
            notes_sent_to(partial(tell, "note")),
            compile_progress(),
        ):
            application(arguments, prog_name="lowlite", windows_expand_args=expands)
    except SystemExit as finished:
        return int(finished.code or 0)
    except (Error, OSError) as error:
        tell("error", str(error))
    except ModuleNotFoundError as error:
        tell("error", f"This needs the package {error.name}, which is not installed.")
    except MemoryError:
        tell("error", "There is not enough memory for this model and its inputs.")
    except Exception as error:
        tell("error", f"{error!r}. This is a fault in lowlite: please report it with the model.")
    return BAD_INPUT
