import sys

import pytest
from tools import require


@pytest.mark.parametrize(("ci", "outcome"), [("1", "Failed"), ("true", "Failed"), ("", "Skipped")])
def test_a_missing_program_fails_only_in_ci(monkeypatch, tmp_path, ci, outcome):
    monkeypatch.setenv("CI", ci)
    assert require(sys.executable) == sys.executable
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception), match="absent") as caught:
        require(str(tmp_path / "absent"))
    assert caught.typename == outcome
