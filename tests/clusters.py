"""Ray clusters for tests, and ways to watch their processes."""

import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace
from unittest import mock

import psutil

NODE = [sys.executable, "-m", "softsensor.cluster.node"]


@contextmanager
def ray_node(*options):
    """A node's process, which is stopped on leaving. Its first line says that it is up."""
    with subprocess.Popen([*NODE, *options], stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def ray_cluster(nodes=1, host="127.0.0.1"):
    """One-core nodes: `address`, and `processes` with the head first. Sets RAY_AUTH_TOKEN."""
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, RAY_AUTH_TOKEN=secrets.token_hex(16)))
        head = stack.enter_context(ray_node("--port=0", "--cpus=1", f"--host={host}"))
        address = json.loads(head.stdout.readline())["address"]
        options = f"--address={address}", "--cpus=1", f"--host={host}"
        workers = [stack.enter_context(ray_node(*options)) for _ in range(nodes - 1)]
        for worker in workers:
            assert json.loads(worker.stdout.readline())["address"] == address
        yield SimpleNamespace(address=address, processes=[head, *workers])


def descendants(text="", pid=None):
    """A process's live descendants whose command line holds `text`, such as `ray::Evaluator`."""
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if text in " ".join(process.cmdline()) and alive(process):
                found.append(process)
    return found


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def until(condition, seconds=120):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value
