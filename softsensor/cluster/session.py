"""Starting or joining Ray, with no contact that the user did not configure.

A Ray driver needs a node on its own machine. For `local` that node is a whole cluster, on loopback
and with a token of its own. For an address it joins that cluster, and takes none of its work.
"""

import json
import logging
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from typing import Any

from softsensor.errors import SoftSensorError

LOOPBACK = "127.0.0.1"
LOCAL_EVALUATORS = 8
START_SECONDS = 120
NICENESS = 5
"""Scoring gets three times Ray's share of a core. Much more starves Ray on a busy machine."""

_ENVIRONMENT = {
    # Despite its name, this acts on Linux too: Ray never probes the network for its own address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ROTATION_MAX_BYTES": str(2**20),
    "RAY_ROTATION_BACKUP_COUNT": "1",
    # Nothing reads these records, and they would grow in the head's memory.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_event_stats": "0",
    "RAY_worker_niceness": "0",  # a private node lowers its own priority as a whole
    # Evaluators reuse their kernel matrices' memory. Fresh pages are slow, more so side by side.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(512 * 2**20),
}


def silence_ray() -> None:
    """Import Ray so that it keeps to itself, in this process and in those that it starts."""
    os.environ.update(_ENVIRONMENT)
    from ray._private import ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = False  # in case it had been imported before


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
    folder: str
    secrets: dict[str, str] = field(repr=False)


class PrivateNode:
    """A node that ends with this process, however that ends. Starting it does not import Ray."""

    def __init__(self, ray: str) -> None:
        self._ray = ray
        self._folder = tempfile.mkdtemp(prefix="softsensor-ray-")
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
        shutil.rmtree(self._folder, ignore_errors=True)


@contextmanager
def attach(entrance: Entrance) -> Iterator[None]:
    """Make this process a driver."""
    before = os.environ.copy()
    os.environ.update(entrance.secrets)
    try:
        silence_ray()
        import ray
        from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

        AuthenticationTokenLoader.instance().reset_cache()
        with chdir(entrance.folder):  # Ray would let workers import from the user's folder
            ray.init(
                entrance.address,
                _temp_dir=entrance.folder,
                log_to_driver=False,
                logging_level=logging.ERROR,
            )
        try:
            yield
        finally:
            ray.shutdown()
    finally:
        for name in entrance.secrets:
            del os.environ[name]
        os.environ.update(before)
