"""The GitHub Actions workflow, which runs the tests on real machines."""

import re
import subprocess

from docs.pages import PROJECT

WORKFLOW = PROJECT / ".github" / "workflows" / "tests.yml"


def test_actionlint_finds_nothing(actionlint):
    done = subprocess.run([*actionlint, WORKFLOW], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_the_files_that_it_names_exist():
    names = re.findall(r"\b(?:tests|examples)/[\w./]+", WORKFLOW.read_text("utf-8"))
    assert names
    assert [name for name in names if not (PROJECT / name).exists()] == []
