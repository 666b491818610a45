"""The commands in the Compose, Kubernetes and systemd files, run as plain processes.

Only hosts, ports and folders are replaced, and the embedded broker stands in for Apache Kafka.
"""

import json
import os
import re
import secrets
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from softsensor.demo.broker import Broker
from softsensor.demo.furnace import blast_furnace
from tests.brokers import read_topic
from tests.clusters import descendants, until
from tests.deploy.files import COMPOSE, CONTAINERS, DEPLOY, KUBERNETES, UNIT
from tests.deploy.processes import free_port, running
from tests.health import get

TOKEN = secrets.token_hex(16)
PROGRAMS = str(Path(sys.executable).parent)


class Machine:
    """Stands in for a set of containers."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.broker = folder, stack, stack.enter_context(Broker())
        self.services = []
        self.everywhere = {
            "kafka:9092": self.broker.address,
            "softsensor-ray-head-svc": "localhost",
            "ray-head": "localhost",
            "$(POD_IP)": "127.0.0.1",
            "6379": str(free_port()),
            "/opt/softsensor/bin": PROGRAMS,
        }

    def local(self, text, home):
        """Containers with the same `home` share their files."""
        folders = dict.fromkeys(["/etc/softsensor", "/var/lib/softsensor"], str(self.folder / home))
        places = self.everywhere | folders
        return re.sub("|".join(map(re.escape, places)), lambda match: places[match[0]], text)

    def mount(self, home, files):
        """Returns the metrics port."""
        config = yaml.safe_load(self.local(files["softsensor.yaml"], home))
        port = free_port()
        config |= {"kafka": {"brokers": [self.broker.address]}, "metrics": f"127.0.0.1:{port}"}
        (self.folder / home).mkdir()
        for name, text in (files | {"softsensor.yaml": yaml.safe_dump(config)}).items():
            (self.folder / home / name).write_text(text)
        return port

    def start(self, command, home="", stderr=None, **variables):
        inherited = {name: value for name, value in os.environ.items() if "RAY_" not in name}
        found = {"PATH": PROGRAMS + os.pathsep + os.environ["PATH"], "HOME": str(self.folder)}
        command = [self.local(word, home) for word in command]
        options = {"env": inherited | found | variables, "cwd": self.folder, "stderr": stderr}
        self.services.append(self.stack.enter_context(running(command, **options)))
        return self.services[-1]

    def passes(self, command, home="", stderr=subprocess.DEVNULL):
        self.start(command, home, stderr)
        return self.services.pop().wait() == 0

    def until(self, condition):
        def checked():
            assert [each.args for each in self.services if each.poll() is not None] == []
            time.sleep(0.2)
            return condition()

        return until(checked)

    def stop(self, *services):
        for service in services:
            self.services.remove(service)
            service.terminate()
        assert [service.wait(60) for service in services] == [0] * len(services)


@pytest.fixture
def machine(tmp_path):
    with ExitStack() as stack:
        yield Machine(tmp_path, stack)


def metric(port, name, **labels):
    """Its value for each sensor, once the port answers."""
    with suppress(ConnectionError):
        return {
            sample.labels["sensor"]: sample.value
            for family in text_string_to_metric_families(get(port, "/metrics")[1])
            for sample in family.samples
            if sample.name == f"softsensor_{name}" and labels.items() <= sample.labels.items()
        }
    return {}


def has_retrained(port):
    """A first model may be trained in the scorer, and is not counted. The rest need Ray."""
    outcomes = "promoted", "rejected", "failed"
    return sum(sum(metric(port, "retrains_total", outcome=o).values()) for o in outcomes) > 0


def head_is_up(machine):
    return machine.passes(COMPOSE["ray-head"]["healthcheck"]["test"][1:])


def test_the_compose_stack_estimates_and_joins_ray(machine):
    port = machine.mount("volume", {"softsensor.yaml": (DEPLOY / "softsensor.yaml").read_text()})

    def start(name):
        variables = dict.fromkeys(COMPOSE[name].get("environment", ()), TOKEN)
        return machine.start(COMPOSE[name]["command"], "volume", **variables)

    head, plant = start("ray-head"), start("plant")
    machine.until(lambda: head_is_up(machine))
    worker = start("ray-worker")
    machine.until(lambda: machine.passes(COMPOSE["plant"]["healthcheck"]["test"][1:], "volume"))
    scorer = start("scorer")

    # This furnace runs on the wall clock, so its level and the quality differ from run to run.
    shown = machine.until(lambda: metric(port, "estimate"))["silicon"]
    machine.until(lambda: metric(port, "ray_up") == {"silicon": 1})
    machine.stop(scorer, plant)
    machine.stop(worker, head)
    estimates = [json.loads(each.value) for each in read_topic(machine.broker, "plant.silicon")]
    assert pytest.approx(shown, rel=1e-4) in [each["estimate"] for each in estimates]


def test_two_kubernetes_scorers_share_topics_and_a_ray_cluster_that_wants_its_token(machine):
    files, pods = KUBERNETES["ConfigMap"]["data"], ["softsensor-0", "softsensor-1"]
    tokens = {"none": {}, "wrong": {"RAY_AUTH_TOKEN": "another"}}
    ports = {home: machine.mount(home, files) for home in [*pods, *tokens]}
    head = machine.start(CONTAINERS["head"]["command"], RAY_AUTH_TOKEN=TOKEN)
    machine.until(lambda: head_is_up(machine))
    worker = machine.start(CONTAINERS["worker"]["command"], RAY_AUTH_TOKEN=TOKEN)

    serve, refused = UNIT["Service"]["ExecStart"].split(), []
    for home, variables in tokens.items():
        with (machine.folder / f"{home}.log").open("w") as log:
            refused.append(machine.start(serve, home, log, **variables))
    for home in tokens:
        read_log = (machine.folder / f"{home}.log").read_text
        machine.until(lambda read=read_log: "token is missing or wrong" in read())
        assert metric(ports[home], "ray_up") == {"silicon": 0, "sulphur": 0}
    machine.stop(*refused)

    table = blast_furnace(600)
    table["sulphur"] = 0.06 - 0.05 * table["silicon"]
    table.to_csv(machine.folder / "plant.csv", index=False)
    publish = ["softsensor", "publish", "/etc/softsensor/softsensor.yaml", "plant.csv"]
    assert machine.passes([*publish, "--broker=kafka:9092", "--speed=inf"], pods[0], stderr=None)

    command = CONTAINERS["scorer"]["command"]
    scorers = [machine.start(command, pod, POD_NAME=pod, RAY_AUTH_TOKEN=TOKEN) for pod in pods]
    for pod in pods:
        machine.until(partial(has_retrained, ports[pod]))
        assert metric(ports[pod], "retrains_total", outcome="failed") == {files[pod]: 0}
        for probe in "startupProbe", "livenessProbe", "readinessProbe":
            assert get(ports[pod], CONTAINERS["scorer"][probe]["httpGet"]["path"])[0] == 200
    assert len(descendants("ray::Retrainer", worker.pid)) == len(pods)
    assert not machine.passes(command)  # a pod that has no sensors listed must not take them all
    machine.stop(*scorers)
    machine.stop(worker, head)

    sent = [json.loads(each.value) for each in read_topic(machine.broker, "plant.estimates")]
    for pod in pods:
        own = [each for each in sent if (each["sensor"], each["kind"]) == (files[pod], "estimate")]
        assert len(own) == len({each["time"] for each in own}) == len(table)
