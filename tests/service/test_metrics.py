import math
import socket
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from softsensor.errors import SoftSensorError
from softsensor.sensor.records import Quality
from softsensor.service.metrics import Metrics, Server
from tests.health import STATUS, get, health
from tests.programs import need


@pytest.fixture
def metrics():
    with closing(Metrics("127.0.0.1:0")) as served:
        yield served


def scrape(metrics, **published):
    """Samples by name and further labels. Every one must carry the sensor's label."""
    if published:
        metrics.publish(health(**published))
    samples = {}
    for family in text_string_to_metric_families(get(metrics.port, "/metrics")[1]):
        for sample in family.samples:
            assert sample.labels.pop("sensor") == "silicon"
            name = sample.name.removeprefix("softsensor_")
            samples[(name, *sample.labels.values()) if sample.labels else name] = sample.value
    return samples


def probes(metrics):
    return get(metrics.port, "/healthz")[0], get(metrics.port, "/readyz")[0]


def test_values(metrics):
    found = scrape(metrics, status=STATUS)
    expected = {
        "estimate": 0.47,
        "error_rmse": 0.05,
        "error_mae": 0.04,
        "error_bias": -0.01,
        "hit_rate": 0.8,
        "lab_results": 120,
        "last_lab_age_seconds": 3600,
        ("drift_score", "coal_rate"): 0.2,
        ("estimates_total", "good"): 10,
        ("estimates_total", "bad"): 0,
        ("retrains_total", "promoted"): 1,
        ("retrains_total", "failed"): 0,
        ("latency_seconds_bucket", "+Inf"): 0,
    }
    assert {key: found[key] for key in expected} == expected


def test_what_is_no_longer_known_is_left_out(metrics):
    known = scrape(metrics, status=STATUS)
    status = replace(STATUS, estimate=None, rmse=math.nan, drift={"coal_rate": math.nan})
    gone = known.keys() - scrape(metrics, status=status, lag=None).keys()
    assert gone == {"estimate", "error_rmse", ("drift_score", "coal_rate"), "consumer_lag"}


def test_a_silent_stream_has_no_estimate(metrics):
    found = scrape(metrics, silent=True)
    assert not {"estimate", "estimate_lower", "estimate_upper"} & found.keys()
    assert found["quality"] == Quality.BAD
    assert found["reason", "stream_silent", ""] == 1


def test_nor_has_a_scorer_that_is_cut_off_from_kafka(metrics):
    known = scrape(metrics, status=STATUS)
    metrics.publish(replace(health(), broker_up=False))
    gone = known.keys() - scrape(metrics).keys()
    assert gone == {"estimate", "estimate_lower", "estimate_upper", "quality"}


@pytest.mark.parametrize("reported", [health().sensors, {}], ids=["later", "at once"])
def test_a_sensor_that_has_failed_is_down_though_its_scorer_lives(metrics, reported):
    metrics.publish(replace(health(), sensors=reported, failed=("silicon",)))
    found = scrape(metrics)
    assert found["up"] == 0 and "estimate" not in found
    assert probes(metrics) == (200, 200)


def test_any_tag_name_stays_a_label_and_promtool_agrees(metrics):
    tag = '[default]炉顶:"TI\\101"}\nsoftsensor_estimate 9'
    status = replace(STATUS, drift={tag: 2.0}, reasons=(f"frozen:{tag}",), waiting=3)
    found = scrape(metrics, status=status)
    assert (found["drift_score", tag], found["reason", "frozen", tag]) == (2, 1)
    text = get(metrics.port, "/metrics")[1]
    subprocess.run([need("promtool"), "check", "metrics"], input=text.encode(), check=True)


def test_latency_counts_every_row_of_a_batch(metrics):
    for seconds, count in (0.01, 5), (0.011, 2), (-3, 1), (1000, 1):
        metrics.observe_latency("silicon", seconds, count)
    found = scrape(metrics, status=STATUS)
    bounds = "0.005", "0.01", "0.025", "300.0", "+Inf"
    assert [found["latency_seconds_bucket", bound] for bound in bounds] == [1, 6, 8, 8, 9]
    assert found["latency_seconds_sum"] == pytest.approx(1000.072)


def test_probes_follow_the_loop(metrics):
    assert probes(metrics) == (200, 503)
    metrics.publish(replace(health(), ready=False))
    assert probes(metrics) == (200, 503)
    metrics.publish(health())
    assert probes(metrics) == (200, 200)
    assert get(metrics.port, "/other")[0] == 404


def test_a_loop_that_has_stalled_is_down_but_one_that_is_starting_is_not():
    with closing(Metrics("127.0.0.1:0", stalled_after=0)) as metrics:
        assert probes(metrics) == (200, 503)
        metrics.publish(health())
        assert probes(metrics) == (503, 503)
        found = scrape(metrics)
    assert (found["up"], found["estimates_total", "good"]) == (0, 10)
    assert "estimate" not in found


def test_a_silent_client_delays_nobody_and_is_dropped(metrics):
    with socket.create_connection(("127.0.0.1", metrics.port)) as silent:
        assert probes(metrics) == (200, 503)
        silent.setblocking(False)
        with pytest.raises(BlockingIOError):  # it is still being waited for
            silent.recv(1)
    with (
        closing(Server("127.0.0.1:0", metrics, {}, patience=0.05)) as server,
        socket.create_connection(server.server_address, timeout=5) as silent,
    ):
        assert silent.recv(1) == b""


def test_it_serves_on_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with closing(Metrics("[::1]:0")) as metrics, closing(HTTPConnection("::1", metrics.port)) as to:
        to.request("GET", "/healthz")
        assert to.getresponse().read() == b"OK\n"


def test_it_looks_up_no_name():
    script = """
import os, sys
from softsensor.service.metrics import Metrics
from tests.health import get
sys.addaudithook(lambda event, _: event.startswith("socket.gethostby") and os._exit(1))
assert get(Metrics("127.0.0.1:0").port, "/metrics")[0] == 200
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])


def test_a_taken_port_is_named_and_a_closed_one_is_free_at_once():
    with closing(Metrics("127.0.0.1:0")) as first:
        address = f"127.0.0.1:{first.port}"
        get(first.port, "/metrics")
        with pytest.raises(SoftSensorError, match=f"{address}.*in use.*`metrics`"):
            Metrics(address)
    Metrics(address).close()


@pytest.mark.parametrize("address", ["9464", ":9464", "127.0.0.1:http", "127.0.0.1:99999"])
def test_a_wrong_address_is_refused(address):
    with pytest.raises(SoftSensorError, match="Cannot serve metrics"):
        Metrics(address)
