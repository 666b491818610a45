"""The scorer's health over HTTP: Prometheus metrics, /healthz and /readyz.

The scoring loop hands over a frozen record, and each scrape turns the latest one into metrics on
the server's thread. Whatever is not known is left out.
"""

import socket
import threading
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from itertools import accumulate
from math import inf, isfinite
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import urlsplit

from prometheus_client import Metric, MetricsHandler
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector, CollectorRegistry
from prometheus_client.utils import floatToGoString

from softsensor.errors import SoftSensorError
from softsensor.sensor.records import Outcome, Quality, Reason, Status

LATENCY_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0, 300.0, inf)


@dataclass(frozen=True)
class SensorHealth:
    status: Status
    rejected: dict[str, int]  # messages by reason, with a zero for each reason not yet seen
    lag: int | None  # messages not yet read
    silent: bool
    gaps: int  # offsets lost to retention
    retraining: bool
    retrain_seconds: float | None  # how long the latest retraining took


@dataclass(frozen=True)
class Health:
    sensors: dict[str, SensorHealth]
    broker_up: bool
    ray_up: bool
    ready: bool
    failed: tuple[str, ...] = ()  # sensors that stopped or could not start, while others go on


def _age(status: Status, since: float | None) -> float | None:
    """On the sensor's own clock, so that it means the same in a replay."""
    return None if status.time is None or since is None else max(status.time - since, 0.0)


def _current(sensor: SensorHealth, broker_up: bool) -> SensorHealth:
    """While no estimates flow, the last one no longer stands."""
    if broker_up and not sensor.silent:
        return sensor
    reasons = (Reason.STREAM_SILENT,) if sensor.silent else ()
    status = replace(
        sensor.status, estimate=None, lower=None, upper=None, reasons=reasons, notes=()
    )
    return replace(sensor, status=replace(status, quality=Quality.BAD if reasons else None))


def _reasons(sensor: SensorHealth) -> dict[tuple[str, ...], float]:
    values: dict[tuple[str, ...], float] = {(reason, ""): 0 for reason in Reason}
    amiss = sensor.status.reasons + sensor.status.notes
    return values | {reason.partition(":")[::2]: 1 for reason in amiss}


_Families = dict[str, tuple[str, Callable[[SensorHealth], Any], *tuple[str, ...]]]
"""By name: the meaning, how to read it from a sensor, and any labels beside `sensor`.

One that has such labels reads as a dict, whose keys are their values.
"""
_COUNTERS: _Families = {
    "estimates": (
        "Estimates, by quality.",
        lambda s: {quality.name.lower(): 0 for quality in Quality} | s.status.estimates,
        "quality",
    ),
    "retrains": (
        "Decisions about models, by outcome.",
        lambda s: dict.fromkeys(Outcome, 0) | s.status.retrains,
        "outcome",
    ),
    "rejected_messages": (
        "Messages that could not be used, by reason.",
        lambda s: s.rejected,
        "reason",
    ),
    "lost_messages": ("Messages that Kafka deleted before they were read.", lambda s: s.gaps),
}
_GAUGES: _Families = {
    "estimate": ("The latest estimate.", lambda s: s.status.estimate),
    "estimate_lower": ("The lower end of its 90% interval.", lambda s: s.status.lower),
    "estimate_upper": ("The upper end of its 90% interval.", lambda s: s.status.upper),
    "quality": ("0 good, 1 uncertain, 2 bad.", lambda s: s.status.quality),
    "plant_running": ("1 if the plant was up in the latest row.", lambda s: s.status.running),
    "stream_silent": ("1 while no readings arrive.", lambda s: s.silent),
    "row_timestamp_seconds": ("The time of the latest row.", lambda s: s.status.time),
    "error_rmse": ("RMSE of published estimates on recent lab results.", lambda s: s.status.rmse),
    "error_mae": ("Their mean absolute error.", lambda s: s.status.mae),
    "error_bias": ("Their mean error.", lambda s: s.status.bias),
    "hit_rate": ("The share of them within the tolerance.", lambda s: s.status.hit_rate),
    "interval_coverage": ("The share of them inside the interval.", lambda s: s.status.coverage),
    "tolerance": ("What counts as a hit, in the target's units.", lambda s: s.status.tolerance),
    "last_lab_rmse": ("RMSE of just holding the last lab value.", lambda s: s.status.last_lab_rmse),
    "residual_drift_score": (
        "Drift of the errors on lab results; 1 is the alarm level.",
        lambda s: s.status.residual_drift,
    ),
    "lab_results": ("Lab results in the ledger.", lambda s: s.status.lab_results),
    "lab_results_compared": ("Those behind the error figures.", lambda s: s.status.compared),
    "lab_results_suspect": (
        "Lab results held back as possibly mistyped.",
        lambda s: s.status.suspect_lab_results,
    ),
    "last_lab_value": ("The latest lab result.", lambda s: s.status.last_lab),
    "last_lab_age_seconds": (
        "From its sampling to the latest row.",
        lambda s: _age(s.status, s.status.last_lab_time),
    ),
    "lab_overdue": ("1 while lab results are overdue.", lambda s: s.status.lab_overdue),
    "model_version": ("The champion's version.", lambda s: s.status.model),
    "model_age_seconds": (
        "From its promotion to the latest row.",
        lambda s: _age(s.status, s.status.model_time),
    ),
    "model_waiting_version": ("The version that waits for approval.", lambda s: s.status.waiting),
    "model_frozen": ("1 while learning and promotions are frozen.", lambda s: s.status.frozen),
    "retraining": ("1 while a retraining runs.", lambda s: s.retraining),
    "retrain_failing": ("1 if the latest one failed.", lambda s: s.status.retrain_failed),
    "retrain_duration_seconds": ("Time that the latest one took.", lambda s: s.retrain_seconds),
    "consumer_lag": ("Messages not yet read.", lambda s: s.lag),
    "drift_score": ("Input drift; 1 is the alarm level.", lambda s: s.status.drift, "tag"),
    "reason": ("1 for each reason or note of the latest estimate.", _reasons, "reason", "tag"),
}


def _families(
    kind: type[GaugeMetricFamily] | type[CounterMetricFamily],
    families: _Families,
    sensors: Mapping[str, SensorHealth],
) -> Iterator[Metric]:
    for name, (meaning, read, *labels) in families.items():
        family = kind(f"softsensor_{name}", meaning, labels=["sensor", *labels])
        for sensor, health in sensors.items():
            values = read(health) if labels else {(): read(health)}
            for key, value in values.items():
                if value is not None and isfinite(value):
                    further = key if isinstance(key, tuple) else (key,)
                    family.add_metric([sensor, *further], float(value))
        yield family


@dataclass
class _Latencies:
    counts: list[int] = field(default_factory=lambda: [0] * len(LATENCY_BOUNDS))
    seconds: float = 0.0


class Metrics(Collector):
    """Serves the latest `Health` at `address`, written as host:port. Port 0 takes a free one.

    After `stalled_after` seconds without a word from the scoring loop, it counts as hung.
    """

    def __init__(self, address: str, stalled_after: float = 60.0) -> None:
        self._stalled_after = stalled_after
        self._health = Health({}, broker_up=False, ray_up=False, ready=False)
        self._published = inf  # starting up may take long, and is not a hang
        self._latencies: defaultdict[str, _Latencies] = defaultdict(_Latencies)
        probes = {
            "/healthz": lambda: self.alive,
            "/readyz": lambda: self.alive and self._health.ready,
        }
        try:
            self._server = Server(address, self, probes)
        except (OSError, ValueError) as error:
            raise SoftSensorError(
                f"Cannot serve metrics on {address}: {error}. Set `metrics` to a free port on this "
                "machine; each scorer needs its own."
            ) from error
        self.port: int = self._server.server_address[1]

    def publish(self, health: Health) -> None:
        """Called by the scoring loop about once a second, which also shows that it is alive."""
        self._health, self._published = health, time.monotonic()

    def observe_latency(self, sensor: str, seconds: float, count: int) -> None:
        seconds = max(seconds, 0.0)  # the producer's clock may be ahead of ours
        latencies = self._latencies[sensor]
        latencies.counts[bisect_left(LATENCY_BOUNDS, seconds)] += count
        latencies.seconds += seconds * count

    def close(self) -> None:
        self._server.close()

    @property
    def alive(self) -> bool:
        return time.monotonic() - self._published < self._stalled_after

    def collect(self) -> Iterator[Metric]:
        health, alive = self._health, self.alive
        broker_up = health.broker_up
        live = {n: s for n, s in health.sensors.items() if alive and n not in health.failed}
        up = GaugeMetricFamily(
            "softsensor_up", "1 while the sensor is being scored.", labels=["sensor"]
        )
        for name in dict.fromkeys([*health.sensors, *health.failed]):
            up.add_metric([name], name in live)
        yield up
        yield from _families(CounterMetricFamily, _COUNTERS, health.sensors)
        links: _Families = {
            "broker_up": ("1 while Kafka answers, and takes estimates.", lambda _: broker_up),
            "ray_up": ("1 while Ray can take a retraining.", lambda _: health.ray_up),
        }
        current = {name: _current(sensor, broker_up) for name, sensor in live.items()}
        yield from _families(GaugeMetricFamily, _GAUGES | links, current)
        histogram = HistogramMetricFamily(
            "softsensor_latency_seconds", "From a reading to its estimate.", labels=["sensor"]
        )
        for name in health.sensors:
            latencies = self._latencies.get(name, _Latencies())
            bounds = map(floatToGoString, LATENCY_BOUNDS)
            buckets = list(zip(bounds, accumulate(latencies.counts), strict=True))
            histogram.add_metric([name], buckets, latencies.seconds)
        yield histogram


class Server(ThreadingTCPServer):
    """Serves `collector` at /metrics, and each probe at its path, until it is closed.

    The servers of prometheus_client and http.server ask DNS for their own name, and wait for ever
    on a client that sends nothing. This one hangs up after `patience` seconds.
    """

    allow_reuse_address = True
    daemon_threads = True

    def __init__(
        self,
        address: str,
        collector: Collector,
        probes: Mapping[str, Callable[[], bool]],
        patience: float = 10.0,
    ) -> None:
        class Handler(MetricsHandler):
            registry = CollectorRegistry()
            timeout = patience

            def do_GET(self) -> None:
                path = self.path.partition("?")[0]
                if path in ("/", "/metrics"):
                    super().do_GET()
                elif path in probes:
                    self.answer(HTTPStatus.OK if probes[path]() else HTTPStatus.SERVICE_UNAVAILABLE)
                else:
                    self.answer(HTTPStatus.NOT_FOUND)

            def answer(self, status: HTTPStatus) -> None:
                self.send_response(status)
                self.send_header("Content-Type", "text/plain")
                self.end_headers()
                self.wfile.write(f"{status.phrase}\n".encode())

        Handler.registry.register(collector)
        parts = urlsplit(f"//{address}")
        if not parts.hostname or parts.port is None:
            raise ValueError("it is not written as host:port")
        self.address_family = socket.AF_INET6 if ":" in parts.hostname else socket.AF_INET
        super().__init__((parts.hostname, parts.port), Handler)
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
