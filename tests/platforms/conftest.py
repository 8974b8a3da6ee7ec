"""Other systems' Pythons, which `scripts/install_platforms.sh` puts in $LOWLITE_PLATFORMS."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from tools import require, unavailable

import lowlite

SOURCE = Path(lowlite.__file__).parents[1]


@dataclass
class Python:
    command: list
    environment: dict

    def __call__(self, *arguments, status=0):
        """What it prints, when run in the current folder with the cache there."""
        done = subprocess.run(
            [*self.command, *map(str, arguments)],
            env=os.environ | {"LOWLITE_CACHE": "cache", "LOWLITE_CPU": ""} | self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=1200,
        )
        assert done.returncode == status, done.stderr
        return done.stdout


def installed(name):
    folder = Path(os.environ.get("LOWLITE_PLATFORMS", ""), name)
    return folder.resolve() if folder.is_dir() else unavailable(f"LOWLITE_PLATFORMS has no {name}")


@pytest.fixture(scope="session")
def windows():
    root = installed("windows")
    settings = {
        "WINEPREFIX": str(root / "wine"),
        "WINEDEBUG": "-all",
        # Without the first two, Wine offers to download them.
        "WINEDLLOVERRIDES": "mscoree,mshtml=;ucrtbase=n,b",
        "PYTHONPATH": f"Z:{SOURCE}",
    }
    return Python([require("wine"), root / "python.exe"], settings)


@pytest.fixture(scope="session")
def arm():
    root = installed("arm")
    command = [require("qemu-aarch64"), "-cpu", "cortex-a76", "-L", root]
    paths = f"{SOURCE}:{root}/usr/lib/python3/dist-packages"
    return Python([*command, root / "usr/bin/python3.11"], {"PYTHONPATH": paths})


@pytest.fixture
def actionlint():
    programs = installed("actionlint") / "bin"
    return [programs / "actionlint", "-shellcheck", programs / "shellcheck"]


@pytest.fixture(params=["windows", "arm"])
def python(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
