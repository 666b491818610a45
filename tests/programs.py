"""Programs that some tests drive."""

import os
import shutil

import pytest


def need(program):
    """The program's path. Without it a test is skipped, except in CI, where it fails."""
    path = shutil.which(program)
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {program}")
    return path
