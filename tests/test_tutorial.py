"""Runs the tutorial's own commands, in its order."""

import re
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from softsensor.formats.config.schema import load_config
from softsensor.service.state.store import open_store
from tests.clusters import until
from tests.health import get
from tests.programs import need

PAGE = (Path(__file__).parents[1] / "docs/guides/tutorial.md").read_text("utf-8")
PROGRAMS = {"softsensor": [sys.executable, "-m", "softsensor"], "python": [sys.executable]}


def commands():
    for block in re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL):
        yield from [block] if block.startswith("python") else block.splitlines()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def estimates_made(port):
    with suppress(ConnectionError):
        counts = re.findall(r"(?m)^softsensor_estimates_total\S+ (\S+)", get(port, "/metrics")[1])
        return sum(map(float, counts))


def stop(process):
    process.send_signal(signal.SIGINT)
    try:
        assert process.wait(60) == 0
    finally:
        process.kill()


def test_the_tutorial_leads_from_an_export_to_live_metrics(tmp_path):
    config, port, address, said = tmp_path / "softsensor.yaml", free_port(), None, {}
    with ExitStack() as running:
        for command in commands():
            program, *words = shlex.split(command.replace(":9464", f":{port}"))
            words = [address if word == "ADDRESS" else word for word in words]
            name = words[0] if program == "softsensor" else program
            line = [*(PROGRAMS.get(program) or [need(program)]), *words]
            if name in ("broker", "serve"):
                process = subprocess.Popen(line, cwd=tmp_path, stdout=subprocess.PIPE, text=True)
                running.callback(stop, running.enter_context(process))
            else:
                done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
                assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
                said[name] = done.stdout
            if name == "broker":
                address = re.search(r"127\.0\.0\.1:\d+", process.stdout.readline())[0]
                text = config.read_text().replace("127.0.0.1:9092", address)
                config.write_text(text.replace(":9464", f":{port}"))
            if name == "publish":
                until(lambda: estimates_made(port) == 600)
                until(lambda: len(open_store(load_config(config), "silicon").published()) == 600)

    assert "150 lab results for silicon" in said["init"]
    assert "The sensor beats the last lab value" in said["backtest"]
    assert (tmp_path / "backtest.html").exists()
    metrics = re.findall(r"(?m)^\| `(softsensor_\w+)`", PAGE)
    assert len(metrics) == 4
    for metric in metrics:
        assert f"\n{metric}{{" in said["curl"]
    assert "last lab value" in said["report"]
    assert "8 of its 8 tags arrive" in said["check"]
