import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest
from commands import command, digits, project, scratch_folder  # noqa: F401

import lowlite

SOURCE = str(Path(lowlite.__file__).parents[1])


@pytest.fixture
def write():
    def write(name, text=""):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(dedent(text))

    return write


@pytest.fixture
def execute():
    """Runs `lowlite exec`. Only this Python inherits PYTHONPATH, which may lead to lowlite."""

    def execute(*words, status=0, path="", **options):
        path = os.environ.get("PYTHONPATH", "") if sys.executable in words else path
        main = f"import sys; sys.path.insert(0, {SOURCE!r}); import lowlite.__main__"
        done = subprocess.run(
            [sys.executable, "-c", main, "exec", *map(str, words)],
            env=os.environ | {"PYTHONPATH": path},
            capture_output=True,
            text=True,
            timeout=300,
            **options,
        )
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    return execute


@pytest.fixture(scope="session")
def bare(tmp_path_factory):
    """A Python with no packages at all."""
    folder = tmp_path_factory.mktemp("bare")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
