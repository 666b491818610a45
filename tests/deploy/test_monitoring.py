"""Dashboards and alerts, under Prometheus's own tools."""

import json
import math
import re
import runpy
import subprocess
import sys
import time
from contextlib import closing, suppress
from urllib.parse import urlencode

import pytest
import yaml

from softsensor.service.metrics import Metrics
from tests.clusters import until
from tests.deploy.files import DASHBOARDS, DEPLOY, PROMETHEUS, QUERIES, ROOT
from tests.deploy.processes import free_port, running
from tests.health import get, health
from tests.programs import need

GROUPS = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"]
RULES = [rule for group in GROUPS for rule in group["rules"]]
ALERTS = {rule["alert"]: rule for rule in RULES if "alert" in rule}
RUNBOOK = "docs/reference/alerts.md"


# The classic format is kept, since every Grafana reads it.
@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")
def test_the_dashboards_are_what_their_generator_writes():
    generated = runpy.run_path(str(DEPLOY / "grafana/generate.py"))["dashboards"]()
    assert generated == DASHBOARDS, "run python deploy/grafana/generate.py"


@pytest.mark.parametrize(
    "arguments",
    ["check config prometheus.yml", "check rules alerts.yml", "test rules alerts_test.yml"],
)
def test_promtool_passes(arguments):
    subprocess.run([need("promtool"), *arguments.split()], cwd=PROMETHEUS, check=True)


def test_each_alert_has_a_firing_and_a_quiet_case():
    tests = yaml.safe_load((PROMETHEUS / "alerts_test.yml").read_text())["tests"]
    cases = [case for test in tests for case in test.get("alert_rule_test", ())]
    found = {(case["alertname"], bool(case["exp_alerts"])) for case in cases}
    assert found == {(name, fires) for name in ALERTS for fires in (True, False)}


def test_each_alert_links_to_its_own_heading_which_gives_its_severity():
    page = (ROOT / RUNBOOK).read_text("utf-8")
    severities = dict(re.findall(r"^### (\w+)\n\n\*\*(\w+)", page, re.MULTILINE))
    for name, rule in ALERTS.items():
        assert rule["annotations"]["runbook_url"] == f"{RUNBOOK}#{name.lower()}"
        assert severities[name].lower() == rule["labels"]["severity"]
    assert set(re.findall(r"\bSoftSensor\w+", page)) == ALERTS.keys()


@pytest.mark.parametrize(
    ("severity", "receiver"), [("critical", "on-call"), ("warning", "engineers")]
)
def test_alertmanager_pages_only_for_critical_alerts(severity, receiver):
    command = [need("amtool"), "config", "routes", "test", "--config.file=alertmanager.yml"]
    routed = subprocess.check_output([*command, f"severity={severity}"], cwd=PROMETHEUS, text=True)
    assert routed.strip() == receiver


def test_queries_rules_and_the_manual_use_the_real_metric_names():
    with closing(Metrics("127.0.0.1:0")) as metrics:
        metrics.publish(health())
        exported = set(re.findall(r"^# TYPE (\w+)", get(metrics.port, "/metrics")[1], re.MULTILINE))
    expressions = " ".join(each["expr"] for each in QUERIES + RULES)
    used = {name.removesuffix("_bucket") for name in re.findall(r"softsensor_\w+", expressions)}
    assert used <= exported
    page = (ROOT / "docs/reference/metrics.md").read_text("utf-8")
    cells = " ".join(re.findall(r"^\| (`.*?) \|", page, re.MULTILINE))
    assert {f"softsensor_{name}" for name in re.findall(r"`(\w+)", cells)} == exported


def ask(port, path, **parameters):
    code, text = get(port, f"/api/v1/{path}?{urlencode(parameters)}")
    assert code == 200, text
    return json.loads(text)["data"]


def has_data(port, query, sensor):
    """Asked as Grafana would."""
    expression = query["expr"].replace("$sensor", sensor).replace("$__rate_interval", "4s")
    if query["instant"]:
        points = [each["value"] for each in ask(port, "query", query=expression)["result"]]
    else:
        now = time.time()
        found = ask(port, "query_range", query=expression, start=now - 60, end=now, step=1)
        points = [point for each in found["result"] for point in each["values"]]
    return any(math.isfinite(float(value)) for _, value in points)


def test_every_dashboard_query_returns_data_from_the_demo(tmp_path):
    scorer, port = free_port(), free_port()
    config = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(PROMETHEUS / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{scorer}"]}]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    prometheus = [need("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    demo = [sys.executable, "-m", "softsensor", "demo", "--duration=5min"]

    def sensors():
        assert process.poll() is None
        with suppress(ConnectionError):
            if get(port, "/-/ready")[0] == 200:
                return ask(port, "label/sensor/values", **{"match[]": "softsensor_up"})
        return None

    with (
        running([*prometheus, f"--web.listen-address=127.0.0.1:{port}"], cwd=tmp_path),
        running([*demo, f"--metrics=127.0.0.1:{scorer}"], cwd=tmp_path) as process,
    ):
        [sensor] = until(sensors)
        # The rules' own series must come out of real metrics too, or no model alert could fire.
        recorded = [{"expr": rule["record"], "instant": True} for rule in RULES if "record" in rule]
        empty, deadline = QUERIES + recorded, time.monotonic() + 180
        while empty := [query for query in empty if not has_data(port, query, sensor)]:
            assert process.poll() is None and time.monotonic() < deadline, empty
            time.sleep(0.5)
        text = get(scorer, "/metrics")[1]
        subprocess.run([need("promtool"), "check", "metrics"], input=text.encode(), check=True)
        groups = ask(port, "rules")["groups"]
        assert [rule["health"] for group in groups for rule in group["rules"]] == ["ok"] * len(
            RULES
        )
