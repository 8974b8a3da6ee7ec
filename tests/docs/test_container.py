"""The manual's Dockerfile, followed with no container engine: each stage is a folder."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from docs.pages import BLOCK, PAGES, PROJECT
from hatchling.builders.wheel import WheelBuilder
from support import assert_close, litert

BLOCKS = BLOCK.findall(PAGES["docs/deploying.md"])
# Installing unpacks the wheel, beside links to the other packages here. No registry is asked.
TOOLS = """
python() { "$PYTHON" -S "$@"; }
lowlite() { python -m lowlite "$@"; }
pip() {
    for last; do :; done
    case $1 in
    install)
        python -m zipfile -e "$last" site
        for package in "$PACKAGES"/*; do
            [ -e "site/${package##*/}" ] || ln -s "$package" site
        done;;
    uninstall) rm "site/$last";;
    esac
}
"""


def build_and_run(dockerfile, context, root):
    """What the last stage's CMD prints, and that stage's folder."""
    stages = {}
    for line in filter(None, dockerfile.replace("\\\n", " ").splitlines()):
        word, _, rest = line.partition(" ")
        match word, rest.split():
            case "FROM", [*_, name]:
                (stage := stages.setdefault(name, root / f"stage{len(stages)}")).mkdir()
                settings = {
                    "PATH": os.defpath,
                    "HOME": str(stage / "home"),
                    "PYTHON": sys.executable,
                    "PYTHONPATH": str(stage / "site"),
                    "PACKAGES": sysconfig.get_path("platlib"),
                }
            case "COPY", [flag, name, "./"] if flag.startswith("--from="):
                shutil.copy(
                    stages[flag.removeprefix("--from=")] / Path(name).relative_to("/app"), stage
                )
            case "COPY", [*patterns, "./"]:
                for [path] in map(context.glob, patterns):
                    shutil.copy(path, stage)
            case "ENV", pairs:
                settings |= dict(pair.split("=") for pair in pairs)
            case "RUN" | "CMD", _:
                printed = subprocess.check_output(
                    ["sh", "-ec", TOOLS + rest], cwd=stage, env=settings
                )
            case _:
                assert line in ("WORKDIR /app", "USER nobody")
    return printed, stage


@pytest.mark.skipif(os.name != "posix", reason="a container's commands need a shell")
def test_the_container(tmp_path):
    (context := tmp_path / "context").mkdir()
    list(WheelBuilder(str(PROJECT)).build(directory=str(context), versions=["standard"]))
    model = shutil.copy(PROJECT / "examples" / "digits.tflite", context / "model.tflite")
    [program] = (code for _, code in BLOCKS if code.startswith("# app.py"))
    (context / "app.py").write_text(program)
    [dockerfile] = (code for language, code in BLOCKS if language == "dockerfile")

    printed, stage = build_and_run(dockerfile, context, tmp_path)
    want = litert(model, [np.zeros((1, 8, 8, 1), np.int8)])
    assert_close([np.int8(json.loads(printed))], want, steps=1)
    assert not (stage / "site" / "llvmlite").exists()
    assert not (stage / "home").exists()
