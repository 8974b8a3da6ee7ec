"""Fixtures for the tests that run commands."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

import lowlite
from lowlite.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def refuses(self, *causes):
        assert (self.status, self.out) == (2, "")
        assert "fault in lowlite" not in self.err
        for cause in causes:
            assert cause in self.err
        return True


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)


@pytest.fixture
def command(capsys):
    def call(*arguments):
        return Outcome(main([str(argument) for argument in arguments]), *capsys.readouterr())

    return call


@pytest.fixture
def project():
    return Path(__file__).parents[1]


@pytest.fixture
def digits(project):
    return project / "examples" / "digits.tflite"


@pytest.fixture
def tensor():
    """Makes an input tensor from the arguments of `Builder.input`."""
    return lowlite.Builder().input
