"""Programs that some tests need: emulators, compilers and browsers.

On a developer's machine a test skips without its program. In CI it fails, so that a broken
installation cannot pass for a green run.
"""

import os
import shutil

import pytest


def unavailable(reason):
    """End a test that lacks something which CI installs."""
    if os.environ.get("CI", "").lower() not in ("", "0", "false"):
        pytest.fail(f"{reason}, and CI must run this test", pytrace=False)
    pytest.skip(reason)


def require(program):
    """The path of a program. Call this in a test or a fixture."""
    return shutil.which(program) or unavailable(f"{program} is not installed")
