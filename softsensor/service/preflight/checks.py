"""Tries a configuration against its files, topics and Ray. It writes to none of them."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, closing

from softsensor.cluster.evaluators import open_workers
from softsensor.errors import SoftSensorError
from softsensor.formats.config.schema import Config, Kafka, SensorConfig
from softsensor.formats.exports.plant_data import PlantData
from softsensor.formats.wording import nearest
from softsensor.sensor.records import LabState
from softsensor.sensor.settings import MIN_LAB_RESULTS
from softsensor.sensor.starting import with_history
from softsensor.service.kafka.clients import list_topics, reach
from softsensor.service.kafka.consumer import Consumer, partition_of
from softsensor.service.limits import Limits
from softsensor.service.preflight.diagnosis import (
    Finding,
    Level,
    Samples,
    diagnose_labs,
    diagnose_readings,
)
from softsensor.service.state.startup import choose_grid, read_history
from softsensor.service.state.store import open_store

SAMPLE = 10_000
"""Messages taken from each end of a partition."""
SAMPLE_BYTES = 128 * 2**20
PATIENCE = 20.0


def check(
    config: Config,
    names: Sequence[str],
    listen: float,
    workers: Callable[[str], AbstractContextManager[object]] = open_workers,
) -> Iterator[tuple[str, Finding]]:
    """Each finding, with what it is about. New messages are waited for `listen` seconds."""
    histories: dict[str, PlantData | None] = {}
    for name in names:
        try:
            histories[name], text = _files(config, name)
            yield name, Finding(Level.OK, text)
        except SoftSensorError as error:
            yield name, Finding(Level.PROBLEM, str(error))
    try:
        yield from _topics(config, names, histories, listen)
    except SoftSensorError as error:
        yield "Kafka", Finding(Level.PROBLEM, str(error))
    try:
        with workers(config.ray):
            pass
        yield "Ray", Finding(Level.OK, f"{config.ray} can be used for retraining")
    except SoftSensorError as error:
        yield "Ray", Finding(Level.PROBLEM, str(error))


def _files(config: Config, name: str) -> tuple[PlantData | None, str]:
    folder = next(path for path in (config.state, *config.state.parents) if path.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise SoftSensorError(f"cannot keep state in {config.state}; make it a writable folder")
    own, stored = config.sensors[name], open_store(config, name).load()
    if stored and stored.snapshot.models and not (own.history and own.history.exists()):
        choose_grid(own, stored.stream.grid or stored.snapshot.state.history.period)
        return None, "it will resume from its checkpoint"
    history = read_history(own)
    if history is None:
        choose_grid(own, stored.stream.grid if stored else None)
        return None, "with no history, it collects lab results until it can train"
    sensor = with_history(history.settings, history.rows, history.labs)
    results = sum(entry.state is LabState.ACCEPTED for entry in sensor.lab_entries)
    text = f"its history has {len(history.rows):,} rows and {results:,} usable lab results"
    if results < MIN_LAB_RESULTS:
        raise SoftSensorError(f"{text}, and {MIN_LAB_RESULTS} are needed; give it a longer one")
    return history, text


def _topics(
    config: Config, names: Sequence[str], histories: dict[str, PlantData | None], listen: float
) -> Iterator[tuple[str, Finding]]:
    kafka, _ = reach(config.kafka)
    known = list_topics(kafka)
    yield "Kafka", Finding(Level.OK, f"{', '.join(kafka.brokers)} answers")
    sensors = {name: config.sensors[name] for name in names}
    read = {topic for s in sensors.values() for topic in s.topics.readings + s.topics.labs} & known
    samples: Samples = defaultdict(list)
    if read:
        _sample(kafka, read, samples, listen=None)
        _sample(kafka, read, samples, listen)
    for name, sensor in sensors.items():
        found = list(_missing(sensor, known))
        history = histories.get(name)
        settings = history.settings if history else sensor.settings
        if set(sensor.topics.readings) & known:
            found += diagnose_readings(sensor, settings, history, samples, time.time())
        if (set(sensor.topics.labs) - set(sensor.topics.readings)) & known:
            found += diagnose_labs(sensor, history, samples, time.time())
        yield from ((name, finding) for finding in found)


def _missing(sensor: SensorConfig, known: set[str]) -> Iterator[Finding]:
    topics = sensor.topics
    for topic in dict.fromkeys(topics.readings + topics.labs):
        if topic not in known:
            advice = nearest(topic, sorted(known)) if known else "the broker shows no topics"
            yield Finding(Level.PROBLEM, f"there is no topic {topic}; {advice}")
    for topic in (topics.estimates, topics.dead_letters):
        if topic not in known:
            text = f"there is no topic {topic} yet; create it, unless the broker does on first use"
            yield Finding(Level.WARNING, text)
    if not topics.labs:
        text = "it has no lab topic, so it learns only from `softsensor labs CONFIG import`"
        yield Finding(Level.WARNING, text)


def _sample(kafka: Kafka, topics: Collection[str], samples: Samples, listen: float | None) -> None:
    """Add each partition's first messages, or with `listen` its last and those that come."""

    def start(source: str, end: int | None) -> int | None:
        if not (first := samples.get(source)):
            return None
        return max((end or 0) - len(first), first[-1].offset + 1)

    sizes, began = defaultdict[str, int](int), time.monotonic()
    with closing(Consumer(kafka, topics, start, lambda *_: None, Limits())) as consumer:
        while (waited := time.monotonic() - began) < PATIENCE + (listen or 0):
            for source, records in consumer.read(0.1).items():
                samples[source] += records
                sizes[source] += sum(len(record.value or b"") for record in records)
            share = SAMPLE_BYTES / (3 if listen is None else 1.5) / max(len(consumer.sources), 1)
            enough = {
                source
                for source, size in sizes.items()
                if size > share or (listen is None and len(samples[source]) >= SAMPLE)
            }
            consumer.pause(enough)
            if waited >= (listen or 0) and consumer.sources <= enough | consumer.ended.keys():
                return
    if unread := consumer.sources - sizes.keys() - consumer.ended.keys():
        topic = partition_of(min(unread)).topic
        raise SoftSensorError(f"nothing could be fetched from {topic}; check that it may be read")
