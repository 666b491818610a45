import os
import re
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest

from softsensor.demo.view import AXIS, Chart
from tests.clusters import alive, descendants, until
from tests.tracing import endpoints, outside, traced

DEMO = [sys.executable, "-m", "softsensor", "demo"]


@pytest.fixture
def home(tmp_path):
    (folder := tmp_path / "home").mkdir()
    yield {"env": os.environ | {"HOME": str(folder), "TMPDIR": str(folder)}, "cwd": folder}
    assert not list(folder.iterdir())


def test_it_retrains_on_ray_keeps_to_loopback_and_leaves_nothing(tmp_path, home):
    command = traced([*DEMO, "--duration", "5min"], tmp_path / "trace")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **home) as tracer:
        told = ""
        for line in tracer.stdout:
            told += line
            if "no longer agrees" in told and re.search(r"Model \d+.* vs ", told):
                break
        [demo] = descendants("softsensor demo", tracer.pid)
        started = descendants(pid=demo.pid)
        evaluators = descendants("ray::Evaluator", demo.pid)
        demo.send_signal(signal.SIGTERM)
        until(lambda: not alive(demo))
        assert not any(map(alive, started))
        assert tracer.wait(60) == 0
    assert evaluators
    assert told.index("The ore changes") < told.rindex("Drift: ")
    found = endpoints((tmp_path / "trace").read_text())
    assert ("bind", "127.0.0.1", 9464) in {(call, str(ip), port) for call, ip, port in found}
    assert "connect" in {call for call, _, _ in found}
    assert not outside(found)


def test_a_terminal_gets_the_live_view_until_the_time_is_up(home):
    home["env"] |= {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm-256color"}
    home["env"] |= {"COLUMNS": "80", "LINES": "24", "PYTHONIOENCODING": "utf-8"}
    command = [*DEMO, "--duration", "2s", "--metrics", "127.0.0.1:0"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, **home)
    assert (done.returncode, done.stderr) == (0, "")
    last = done.stdout.rpartition("\x1b[?1049l")[2]  # what stays once the screen is given back
    assert "Silicon, %" in last
    assert last.count("●") > 5
    assert re.search("[⠁-⣿]", last)


def test_a_taken_metrics_port_is_one_clear_message(home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        command = [*DEMO, "--metrics", address]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, **home)
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1
    assert address in done.stderr


def test_a_chart_puts_things_where_they_belong():
    chart = Chart(AXIS + 10, 4, (0, 10), (0, 0.4))
    chart.line(np.array([0.0, 4.0]), np.array([0.34, 0.34]), "blue")
    chart.points(np.array([9.5, 11.0]), np.array([0.01, 0.2]), "red")
    chart.mark(5.5, "now", "green", left=False)
    assert chart.__rich__().plain.splitlines() == [
        "     ⠉⠉⠉⠉ ┊    ",
        "0.20      ┊    ",
        "          ┊    ",
        "0.00      ┊   ●",
        "          └now ",
    ]
