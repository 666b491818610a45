"""A Ray node in the foreground: `python -m softsensor.cluster.node`.

Every Ray process that softsensor runs is started here. `ray start` and a bare `ray.init` probe a
public address, query cloud metadata services and post a usage report. This does none of that, and
when it ends it leaves neither a process nor a file.
"""

import ctypes
import json
import os
import shutil
import socket
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

import click
import psutil

from softsensor.cluster.compat import start_node
from softsensor.cluster.session import NICENESS
from softsensor.errors import SoftSensorError
from softsensor.scratch import temporary_folder
from softsensor.signals import stop_on_signals

LOOPBACK = "127.0.0.1"
LOG_FILES = 100
_SET_CHILD_SUBREAPER = 36


@click.command()
@click.option("--address", metavar="HOST:PORT", help="The head to join. Without it, be the head.")
@click.option("--host", help="The name or IP at which other nodes reach this one.  [default: "
              f"{LOOPBACK} for a head, else the IP that faces the head]")  # fmt: skip
@click.option("--port", default=6379, show_default=True, help="A head's port; 0 takes a free one.")
@click.option("--cpus", type=click.IntRange(0), help="Evaluators to run.  [default: one a core]")
@click.option("--private", "folder", type=Path, hidden=True)
def main(
    address: str | None, host: str | None, port: int, cpus: int | None, folder: Path | None
) -> None:
    """Run a Ray head or worker until it is stopped. RAY_AUTH_TOKEN holds the cluster's token."""
    stop = stop_on_signals()
    if folder:  # this node serves the process that started it, and must not slow or outlive it
        os.nice(NICENESS)
        threading.Thread(target=_await_owner, args=[stop]).start()
    files = ExitStack()  # holds the folder's lock until this process ends
    home = folder or files.enter_context(temporary_folder("ray"))
    if sys.platform == "linux":  # orphans come to this process, so `_end_processes` finds them
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    failures: list[str] = []

    def run() -> None:
        try:
            node = start_node(home, address, _own_ip(address, host, port), port, cpus)
            click.echo(json.dumps({"address": node.address}))
            while not (dead := node.dead_processes()):
                prune(node.logs)
                time.sleep(1)
            failures.append(f"Ray's {dead[0][0]} process has ended")
        except Exception as error:
            failures.append(str(error))
        stop.set()

    # Ray can block for minutes where no signal handler runs, so it gets a thread of its own.
    threading.Thread(target=run, daemon=True).start()
    stop.wait()
    failure = failures[0] if failures else None
    _end_processes()
    shutil.rmtree(home, ignore_errors=True)
    if failure:
        with suppress(BrokenPipeError):
            click.echo(
                json.dumps({"error": failure}) if folder else f"Error: {failure}", err=not folder
            )
    os._exit(1 if failure else 0)


def _await_owner(stop: threading.Event) -> None:
    os.read(0, 1)  # nothing is ever written; it returns when the other end is closed
    stop.set()


def _own_ip(address: str | None, host: str | None, port: int) -> str:
    """Where this node will listen. A head's port must be free there."""
    ip = _facing(address) if address else LOOPBACK
    if host:
        try:
            ip = socket.gethostbyname(host)
        except OSError as error:
            raise SoftSensorError(f"--host {host} does not resolve: {error}") from error
    if not address:
        try:
            socket.create_server((ip, port)).close()
        except OSError as error:
            raise SoftSensorError(f"Ray cannot listen on {ip}:{port}: {error}") from error
    return ip


def _facing(address: str) -> str:
    """This machine's IP as the head sees it."""
    try:
        head = urlsplit(f"//{address}")
        if not (head.hostname and head.port) or head.netloc != address:
            raise ValueError
    except ValueError:
        raise SoftSensorError(
            f"{address!r} is no Ray address; write `local`, or the head's HOST:PORT (often 6379)"
        ) from None
    try:
        with socket.create_connection((head.hostname, head.port), timeout=10) as connection:
            return str(connection.getsockname()[0])
    except OSError as error:
        raise SoftSensorError(
            f"cannot reach Ray at {address} ({error}); check that its head is running"
        ) from error


def prune(logs: Path) -> None:
    """Ray rotates each log, but starts new ones for every process."""
    with suppress(FileNotFoundError):  # one was just rotated
        files = [file for file in logs.rglob("*") if file.is_file()]
        for file in sorted(files, key=lambda file: file.stat().st_mtime)[:-LOG_FILES]:
            file.unlink()


def _end_processes() -> None:
    this = psutil.Process()
    # Asked politely, a raylet tells the head that it is leaving, so work moves on at once.
    with suppress(psutil.NoSuchProcess):
        raylets = [child for child in this.children() if child.name() == "raylet"]
        for raylet in raylets:
            raylet.terminate()
        psutil.wait_procs(raylets, timeout=1)
    while descendants := this.children(recursive=True):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(this.children(), timeout=1)


if __name__ == "__main__":
    main()
