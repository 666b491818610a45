"""A simulated plant of 20 tags, and `softsensor serve` running on it as a process of its own."""

import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext, suppress
from http.client import HTTPConnection
from pathlib import Path

import confluent_kafka
import numpy as np
import pandas as pd
import yaml
from prometheus_client.parser import text_string_to_metric_families
from scipy.signal import lfilter

from softsensor.arrays import Rows
from softsensor.formats.config.schema import SensorConfig, load_config
from softsensor.formats.messages.encode import lab_message, reading_messages
from softsensor.formats.messages.presets import MessageFormat
from softsensor.sensor.records import LabResult
from softsensor.service.state.sqlite import Database
from softsensor.service.state.startup import start
from softsensor.service.state.store import Store

TAGS = [f"TI{number}" for number in range(101, 121)]
START = 1_767_225_600
LAB_EVERY = 600


class Plant:
    """A row a second. The history has a lab result in 12 rows, and later there is one in 600."""

    def __init__(self, folder: Path, lab_results: int, live_rows: int) -> None:
        rng, past = np.random.default_rng(0), 12 * lab_results
        x = lfilter([0.2], [1, -0.98], rng.normal(size=(past + live_rows, len(TAGS))), axis=0)
        acting = np.column_stack([np.roll(x[:, tag], 3 * tag) for tag in range(8)])
        y = 5 + acting @ np.linspace(0.5, 0.1, 8) + 0.5 * np.tanh(acting[:, 0] * acting[:, 1])
        y += 0.1 * rng.normal(size=len(y))
        times, values = START + np.arange(len(y), dtype=float), np.round(100 + 5 * x, 3)
        self.rows, self.truth = Rows(times[past:], values[past:]), y[past:]
        self.examples = values[:past:12], y[:past:12]

        table = pd.DataFrame(values[:past], columns=TAGS)
        table.insert(0, "time", pd.to_datetime(times[:past], unit="s", utc=True))
        table["quality"] = np.where(np.arange(past) % 12 == 0, y[:past], np.nan)
        table.to_csv(folder / "history.csv", index=False)
        self.folder, self.store = folder, Store(Database(folder, "first"))
        self.settings = {"target": "quality", "inputs": TAGS, "lab_delay": "10s"}
        topics = {"readings": "unused", "estimates": "none"}
        config = SensorConfig(**self.settings, history=folder / "history.csv", topics=topics)
        start(config, self.store, lambda _: nullcontext(lambda share: None))

    def messages(self, count: int, layout: str = "rows") -> list[tuple[int, bytes | None, bytes]]:
        return list(reading_messages(self.rows[:count], TAGS, MessageFormat.model_validate(layout)))

    def lab(self, row: int) -> bytes:
        sampled = float(self.rows.times[row])
        return lab_message(LabResult(sampled, sampled + 10, float(self.truth[row])), "quality")


def producer(broker, linger_ms: float) -> confluent_kafka.Producer:
    """The plant's side uses the C client, so that it takes little from the cores."""
    return confluent_kafka.Producer(
        {
            "bootstrap.servers": broker.address,
            "linger.ms": linger_ms,
            "batch.size": 2**18,
            "queue.buffering.max.messages": 10**6,
            "socket.nagle.disable": True,
        }
    )


class Scorer:
    def __init__(self, process: subprocess.Popen, config: Path, port: int) -> None:
        self.process, self.config, self._port = process, load_config(config), port

    def total(self, metric: str) -> float:
        """A metric, summed over its labels."""
        if self.process.poll() is not None:
            raise RuntimeError(f"serve has ended; see {self.config.state.parent}/serve.log")
        with suppress(ConnectionRefusedError):
            connection = HTTPConnection("127.0.0.1", self._port)
            connection.request("GET", "/metrics")
            lines = connection.getresponse().read().decode().splitlines()
            own = "\n".join(line for line in lines if line.startswith(f"softsensor_{metric}"))
            samples = (s for family in text_string_to_metric_families(own) for s in family.samples)
            return sum(s.value for s in samples if s.name == f"softsensor_{metric}")
        return 0.0

    @contextmanager
    def stopped(self):
        """So that a backlog builds up."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


@contextmanager
def scorer(plant: Plant, broker, name: str, sensors: int = 1, partitions: int = 1, **settings):
    """Sensor `i` reads NAME.readings.i and NAME.labs.i, and all write to NAME.estimates."""
    folder, configured = plant.folder / name, {}
    (folder / "state").mkdir(parents=True)
    broker.create_topic(f"{name}.estimates")
    for number in range(sensors):
        topics = {kind: f"{name}.{kind}.{number}" for kind in ("readings", "labs")}
        broker.create_topic(topics["readings"], partitions)
        broker.create_topic(topics["labs"])
        topics["estimates"] = f"{name}.estimates"
        configured[f"s{number}"] = plant.settings | settings | {"topics": topics}
        shutil.copy(plant.store.database.path, folder / "state" / f"s{number}.sqlite")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    config = folder / "softsensor.yaml"
    where = {"kafka": {"brokers": [broker.address]}, "metrics": f"127.0.0.1:{port}"}
    config.write_text(yaml.safe_dump(where | {"sensors": configured}))
    command = [sys.executable, "-m", "softsensor", "serve", str(config)]
    with (folder / "serve.log").open("w") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            running = Scorer(process, config, port)
            while not running.total("ray_up"):
                time.sleep(0.5)
            time.sleep(3)  # for Ray's actors to finish starting
            yield running
        finally:
            process.terminate()
