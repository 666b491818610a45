"""Running softsensor as other users. That takes root."""

import os
import subprocess
import sys

import pytest

from tests.programs import need

ROOT, OWNER, OTHER = 0, 65534, 65533


def need_root():
    if os.geteuid():
        pytest.skip("needs root")


def python_as(user):
    """Python, run by a user whose only privilege is to read it wherever it is installed."""
    need_root()
    reading = [f"--{kind}-caps=+dac_read_search" for kind in ("inh", "ambient")]
    ids = f"--reuid={user}", f"--regid={user}", "--clear-groups"
    return [need("setpriv"), *ids, *reading, sys.executable]


def run_as(user, *arguments):
    command = [*(python_as(user) if user else [sys.executable]), "-m", "softsensor", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)
