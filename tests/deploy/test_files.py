"""Compose, Kubernetes and systemd files: their schemas, and that they fit each other."""

import subprocess
import sys
from importlib.metadata import version

import kubernetes_validate
import pytest
import yaml

from softsensor.formats.config.schema import load_config
from tests.deploy.files import COMPOSE, CONTAINERS, DEPLOY, KUBERNETES, PODS, ROOT, UNIT
from tests.programs import need


def test_compose_passes_its_schema():
    check = [sys.executable, "-m", "check_jsonschema", "--builtin-schema=vendor.compose-spec"]
    subprocess.run([*check, DEPLOY / "compose.yaml"], check=True)


@pytest.mark.parametrize("service", COMPOSE.values(), ids=COMPOSE)
def test_a_compose_service_is_closed_and_has_its_files(service):
    assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
    for name, value in service.get("environment", {}).items():
        if "TOKEN" in name or "PASSWORD" in name:
            assert value.startswith("${") and ":?" in value
    for volume in service.get("volumes", ()):
        assert not volume.startswith("./") or (DEPLOY / volume.partition(":")[0]).exists()


def test_the_compose_configurations_name_its_services():
    config = load_config(DEPLOY / "softsensor.yaml")
    listener = COMPOSE["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert listener == f"PLAINTEXT://{config.kafka.brokers[0]}"
    assert config.ray in COMPOSE["ray-worker"]["command"]
    [job] = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())["scrape_configs"]
    assert job["static_configs"] == [{"targets": [config.metrics.replace("0.0.0.0", "scorer")]}]


def test_the_image_gets_its_files_and_is_not_root():
    lines = [line.split() for line in (DEPLOY / "Dockerfile").read_text().splitlines() if line]
    copied = {name for line in lines if line[0] == "COPY" for name in line[1:-1]}
    ignored = (DEPLOY / "Dockerfile.dockerignore").read_text().split("\n")
    assert copied == {line[1:] for line in ignored if line.startswith("!")}
    assert [name for name in copied if not (ROOT / name).exists()] == []
    [user] = [int(line[1]) for line in lines if line[0] == "USER"]
    assert user == PODS["scorer"]["spec"]["securityContext"]["fsGroup"] > 0


def test_kubernetes_manifests_pass_their_schemas():
    # A RayCluster's schema comes with the operator. Its pods, which are most of it, are checked.
    manifests = [manifest for kind, manifest in KUBERNETES.items() if kind != "RayCluster"]
    manifests += [{"apiVersion": "v1", "kind": "Pod", **pod} for pod in PODS.values()]
    for manifest in manifests:
        kubernetes_validate.validate(manifest, "1.33", strict=True)
    assert {container["image"].rpartition(":")[2] for container in CONTAINERS.values()} == {
        version("softsensor-service")
    }


def test_each_kubernetes_sensor_has_exactly_one_scorer(tmp_path, monkeypatch):
    files, scorers = KUBERNETES["ConfigMap"]["data"], KUBERNETES["StatefulSet"]
    (tmp_path / "softsensor.yaml").write_text(files["softsensor.yaml"])
    monkeypatch.setenv("KAFKA_PASSWORD", "secret")
    config = load_config(tmp_path / "softsensor.yaml")
    pods = [f"{scorers['metadata']['name']}-{n}" for n in range(scorers["spec"]["replicas"])]
    assert sorted(name for pod in pods for name in files[pod].split(",")) == sorted(config.sensors)
    assert config.ray == f"{KUBERNETES['RayCluster']['metadata']['name']}-head-svc:6379"
    assert config.ray in CONTAINERS["worker"]["command"]


def test_systemd_accepts_the_unit(tmp_path):
    unit, text = (
        tmp_path / "softsensor.service",
        (DEPLOY / "systemd/softsensor.service").read_text(),
    )
    unit.write_text(text.replace(UNIT["Service"]["ExecStart"].split()[0], sys.executable))
    done = subprocess.run([need("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    # A misspelt key is only a warning.
    assert done.returncode == 0 and unit.name not in done.stderr, done.stderr
