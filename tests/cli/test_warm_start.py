"""The commands pass models as bytes, which must not keep their code out of the disk cache."""

import pytest
from detectors import exported, raw_detector

from lowlite.jit import loader
from lowlite.jit.cache import MemoryCache


@pytest.mark.parametrize("case", ["run", "run a raw detector", "diff"])
def test_a_second_start_compiles_nothing(command, builds, monkeypatch, digits, case):
    photo = digits.with_name("digit.png")
    exported(raw_detector((1, 14, 126)), 10).save("raw.tflite")
    arguments = {
        "run": ["run", digits, photo],
        "run a raw detector": ["run", "raw.tflite", photo],
        "diff": ["diff", digits, digits],
    }[case]
    assert command(*arguments).status == 0
    assert builds
    builds.clear()
    monkeypatch.setattr(loader, "IN_MEMORY", MemoryCache())  # as in a new process
    assert command(*arguments).status == 0
    assert not builds
