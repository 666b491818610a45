"""Starting or joining Ray, with no contact that the user did not configure.

A Ray driver needs a node on its own machine. For `local` that node is a whole cluster, on loopback
and with a token of its own. For an address it joins that cluster, and takes none of its work.
"""

import json
import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from softsensor.cluster.compat import start_driver
from softsensor.errors import SoftSensorError
from softsensor.scratch import temporary_folder

LOCAL_EVALUATORS = 8
MAX_EVALUATORS = 64
START_SECONDS = 120
NICENESS = 5
"""Scoring gets three times Ray's share of a core. Much more starves Ray on a busy machine."""


def wait_for(stream: Any, seconds: float, give_up: Callable[[], bool]) -> bool:
    """Whether there is something to read in time."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and not give_up():
        if wait([stream], 0.1):
            return True
    return False


@dataclass(frozen=True)
class Entrance:
    """What a driver needs to attach to a private node."""

    address: str
    folder: Path
    secrets: dict[str, str] = field(repr=False)


class PrivateNode:
    """A node that ends with this process, however that ends. Starting it does not import Ray."""

    def __init__(self, ray: str) -> None:
        self._ray, self._files = ray, ExitStack()
        self._folder = self._files.enter_context(temporary_folder("ray"))
        if ray == "local":
            options = ["--port=0", f"--cpus={min(os.cpu_count() or 1, LOCAL_EVALUATORS)}"]
            self._secrets = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        else:
            options, self._secrets = [f"--address={ray}", "--cpus=0"], {}
        self._process = subprocess.Popen(
            [
                sys.executable,
                "-Pm",
                "softsensor.cluster.node",
                f"--private={self._folder}",
                *options,
            ],
            stdin=subprocess.PIPE,  # the node ends when this is closed
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            env=os.environ | self._secrets,
            process_group=0,  # Ctrl-C is for the owner, which then stops things in order
        )
        assert self._process.stdout
        self._reports = self._process.stdout

    def entrance(self, give_up: Callable[[], bool] = lambda: False) -> Entrance:
        """Waits until the node is up."""
        if not wait_for(self._reports, START_SECONDS, give_up):
            raise SoftSensorError(f"Ray ({self._ray}) did not start within {START_SECONDS} s")
        report = self._report()
        if "error" in report:
            raise SoftSensorError(report["error"])
        return Entrance(report["address"], self._folder, self._secrets)

    @property
    def ended(self) -> bool:
        return self._process.poll() is not None

    def failure(self) -> str | None:
        """Why the node has ended, if it has."""
        return self._report().get("error") if self.ended else None

    def _report(self) -> dict[str, str]:
        return dict(json.loads(self._reports.readline() or '{"error": "Ray was stopped"}'))

    def close(self) -> None:
        self._process.communicate()
        if self._process.returncode < 0:  # it was killed, so it could not tidy up
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._files.close()


@contextmanager
def attach(entrance: Entrance) -> Iterator[None]:
    """Make this process a driver."""
    before = os.environ.copy()
    os.environ.update(entrance.secrets)
    try:
        start_driver(entrance.address, entrance.folder)
        import ray

        try:
            yield
        finally:
            ray.shutdown()
    finally:
        for name in entrance.secrets:
            del os.environ[name]
        os.environ.update(before)
