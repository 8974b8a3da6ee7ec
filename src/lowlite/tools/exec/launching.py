"""Starting a command so that each Python within it runs `startup/sitecustomize.py`."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from lowlite.errors import InputError
from lowlite.system import IS_POSIX
from lowlite.system.processes import replace_process
from lowlite.tools.exec import borrowing

STARTUP = str(Path(__file__).absolute().with_name("startup"))


def launch(command: Sequence[str]) -> NoReturn:
    given = os.environ.get("PYTHONPATH")
    path = f"{STARTUP}{os.pathsep}{given}" if given else STARTUP
    environment = os.environ | {"PYTHONPATH": path, borrowing.VARIABLE: borrowing.offer()}
    name, *arguments = command
    try:
        replace_process([*_program(name), *arguments], environment)
    except OSError as error:
        raise InputError(f"Cannot run {name}: {error.strerror}.") from None


def _program(name: str) -> list[str]:
    """As a shell finds it, or else beside lowlite, whose environment may not be active."""
    found = shutil.which(name) or shutil.which(name, path=sysconfig.get_path("scripts"))
    script = Path(found or name)
    if script.suffix == ".py" and script.is_file() and not (found and _names_its_python(script)):
        return [sys.executable, found or name]
    if not found and not os.path.dirname(name):
        raise InputError(f"There is no command {name!r}. Try `lowlite exec python SCRIPT.py`.")
    return [found or name]


def _names_its_python(script: Path) -> bool:
    return IS_POSIX and script.read_bytes().startswith(b"#!")
