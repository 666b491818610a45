"""The service on a simulated furnace, run in this process against a broker."""

import json
import shutil
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from datetime import datetime
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from softsensor.cluster.retrainer import Finished
from softsensor.demo.furnace import TAGS, TARGET
from softsensor.formats.config.schema import SensorConfig, load_config
from softsensor.formats.messages.encode import lab_message, reading_messages
from softsensor.formats.messages.presets import MessageFormat
from softsensor.formats.times import format_time
from softsensor.service.limits import Limits
from softsensor.service.scorer import Parts, Service
from softsensor.service.state.startup import start
from tests.brokers import new_topic, producer, read_topic
from tests.sensors import furnace_events, furnace_settings, restarted, train
from tests.states import store_in

HISTORY = 600
PERIOD = 300.0
ROWS, LABS = furnace_events(HISTORY + 600)
LIVE = ROWS[HISTORY:]
LIVE_LABS = [lab for lab in LABS if lab.sampled >= LIVE.times[0]]
SAME = 1e-3 * np.std([lab.value for lab in LABS])
"""Estimates closer than this count as the same."""


def write_history(path, zoned=True):
    def text(seconds):
        return format_time(seconds)[: None if zoned else -1]

    rows = ROWS[:HISTORY]
    table = pd.DataFrame(rows.values, columns=list(TAGS))
    table.insert(0, "time", [text(time) for time in rows.times])
    labs = {lab.sampled: lab for lab in LABS}
    table[TARGET] = [labs[t].value if t in labs else None for t in rows.times]
    table["reported"] = [text(labs[t].known) if t in labs else None for t in rows.times]
    table.to_csv(path, index=False, float_format="%.17g")
    return path


@cache
def _trained():
    """A folder, removed at exit, with the history and the state that its first model leaves."""
    folder = tempfile.TemporaryDirectory()
    history = write_history(Path(folder.name, "history.csv"))
    topics = {"readings": "a", "estimates": "b"}
    config = SensorConfig(
        target=TARGET, inputs=list(TAGS), model="kelm", history=history, topics=topics
    )
    store = store_in(Path(folder.name), "first")
    start(config, store, lambda _: nullcontext(lambda share: None))
    return folder, store


def first_store():
    return _trained()[1]


def first_sensor(**settings):
    """The sensor as the service starts with it."""
    return restarted(first_store().load().snapshot, furnace_settings(**settings))


def expected(rows, labs=()):
    """What the engine itself makes of these events."""
    sensor = first_sensor()
    sensor.add_labs(labs)
    return sensor.score(rows).estimates


class Site:
    """Topics, a configuration and a state folder for sensors that have their first model."""

    def __init__(self, broker, folder, partitions=1):
        self.broker, self.folder, self.sensors = broker, folder, {}
        self.readings = new_topic(broker, "readings", partitions)
        self.labs = new_topic(broker, "labs")
        self.estimates = new_topic(broker, "estimates")
        self.dead_letters = new_topic(broker, "dead-letters")
        self.path = folder / "softsensor.yaml"
        (folder / "state").mkdir(parents=True)

    def add(self, name="silicon", trained=True, topics=None, **settings):
        names = ("readings", "labs", "estimates", "dead_letters")
        topics = {key: getattr(self, key) for key in names} | (topics or {})
        own = {"target": TARGET, "inputs": list(TAGS), "model": "kelm", "topics": topics}
        self.sensors[name] = own | settings
        if trained:
            shutil.copy(first_store().database.path, self.folder / "state" / f"{name}.sqlite")
        everything = {"kafka": {"brokers": [self.broker.address]}, "metrics": "127.0.0.1:0"}
        self.path.write_text(yaml.safe_dump(everything | {"sensors": self.sensors}))
        return self

    @property
    def config(self):
        return load_config(self.path)

    def send(self, topic, *values, key=None, partition=0, stamp=None):
        with producer(self.broker) as client:
            for value in values:
                data = json.dumps(value).encode() if isinstance(value, dict) else value
                client.send(topic, data, key or b"k", partition=partition, timestamp_ms=stamp)

    def send_rows(
        self, rows, layout="rows", topic=None, partition=lambda index, key: 0, zoned=True
    ):
        layout = MessageFormat.model_validate(layout)
        with producer(self.broker) as client:
            for index, key, value in reading_messages(rows, TAGS, layout, zoned):
                client.send(topic or self.readings, value, key, partition=partition(index, key))

    def send_labs(self, labs):
        self.send(self.labs, *(lab_message(lab, TARGET) for lab in labs))

    def read(self, topic, at_least=0):
        return [json.loads(record.value) for record in read_topic(self.broker, topic, at_least)]

    def published(self, name="silicon"):
        """A sensor's estimates, in the order they were published."""
        messages = self.read(self.estimates)
        return [m for m in messages if (m["sensor"], m["kind"]) == (name, "estimate")]


class LocalRetrainer:
    """Stands in for Ray: it trains in the caller's thread, and only when told that it may."""

    def __init__(self, ready=lambda request: False):
        self.up, self.capacity, self.ready, self.jobs = True, 2, ready, []

    def submit(self, sensor, request, timeout):
        self.jobs.append((sensor, request))

    def cancel(self, sensor):
        self.jobs = [job for job in self.jobs if job[0] != sensor]

    def poll(self):
        if not (self.jobs and self.ready(self.jobs[0][1])):
            return []
        sensor, request = self.jobs.pop(0)
        return [Finished(sensor, train(request), 1.0)]

    def close(self):
        pass


class Running:
    def __init__(self, service, outcome):
        self.service, self.outcome = service, outcome

    def until(self, condition, name="silicon", timeout=60):
        """Wait for something to hold of a sensor's health, and return that health."""
        deadline = time.monotonic() + timeout
        while not ((health := self.service.health.sensors.get(name)) and condition(health)):
            if self.outcome.done():
                self.outcome.result()
            assert time.monotonic() < deadline, health
            time.sleep(0.01)
        return health

    def reaches(self, time, name="silicon"):
        return self.until(lambda health: (health.status.time or 0) >= time, name)


@contextmanager
def serving(config, sensors=None, retrainer=None, parts=None, kind=Service, **limits):
    """Runs the service, without Ray, and stops it in good order."""
    chosen = Limits(round=0.05, **limits)
    parts = Parts(chosen, retrainer=lambda _: retrainer or LocalRetrainer(), **(parts or {}))
    service, stop = kind(config, sensors, parts), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(service.run, stop)
        try:
            yield Running(service, outcome)
        finally:
            stop.set()
        outcome.result()


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def assert_same(messages, estimates):
    """The messages are these estimates, once each and in order."""
    assert [seconds(message["time"]) for message in messages] == estimates.times.tolist()
    for name in ("estimate", "lower", "upper"):
        numbers = np.array([message[name] for message in messages], float)
        np.testing.assert_allclose(numbers, getattr(estimates, name), rtol=0, atol=SAME)
    assert [tuple(message["reasons"]) for message in messages] == estimates.reasons
    assert [message["model"] or 0 for message in messages] == estimates.model.tolist()
