"""The deployment files, read once."""

import json
from configparser import ConfigParser
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
PROMETHEUS = DEPLOY / "prometheus"
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
KUBERNETES = {
    manifest["kind"]: manifest
    for path in (DEPLOY / "kubernetes").iterdir()
    for manifest in yaml.safe_load_all(path.read_text())
}
PODS = {
    "scorer": KUBERNETES["StatefulSet"]["spec"]["template"],
    "head": KUBERNETES["RayCluster"]["spec"]["headGroupSpec"]["template"],
    "worker": KUBERNETES["RayCluster"]["spec"]["workerGroupSpecs"][0]["template"],
}
CONTAINERS = {name: pod["spec"]["containers"][0] for name, pod in PODS.items()}
UNIT = ConfigParser()
UNIT.read(DEPLOY / "systemd/softsensor.service")
DASHBOARDS = {path.name: path.read_text() for path in (DEPLOY / "grafana/dashboards").iterdir()}
QUERIES = [
    target
    for text in DASHBOARDS.values()
    for panel in json.loads(text)["panels"]
    for target in panel["targets"]
]
