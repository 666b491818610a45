"""Plant data, played into Kafka as the plant would have sent it."""

import heapq
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from threading import Event
from typing import NamedTuple

import numpy as np
import pandas as pd
from kafka import TopicPartition
from kafka.errors import KafkaError
from pydantic import TypeAdapter

from softsensor.arrays import Floats, Rows
from softsensor.demo.broker import PARTITION_BYTES
from softsensor.errors import SoftSensorError
from softsensor.formats.config.schema import Address, Kafka, SensorConfig
from softsensor.formats.config.validation import with_options
from softsensor.formats.exports.plant_data import PlantData, read_plant_data
from softsensor.formats.messages.encode import lab_message, reading_messages
from softsensor.formats.messages.presets import MessageFormat
from softsensor.service.kafka.clients import (
    close_producer,
    group_id,
    open_admin,
    open_producer,
    reach,
)
from softsensor.terminal import print_notes, progress_bar

PATIENCE = 30
"""Seconds that the broker may take to acknowledge a message."""
Pace = Callable[[float], float]
"""The wall time at which to send what the plant sent at some time."""

_BATCH_BYTES = 2**18
_TICK = 0.1  # the embedded broker hands over one batch for each fetch, so tiny ones are slow


class Message(NamedTuple):
    time: float  # when the plant sends it
    topic: str
    key: bytes | None
    value: bytes

    @property
    def size(self) -> int:
        """The most that it takes in a partition, where a batch of its own costs up to 80 bytes."""
        return len(self.key or b"") + len(self.value) + 80


def messages(sensors: Sequence[tuple[SensorConfig, PlantData]]) -> Iterator[Message]:
    """Readings at their times, and lab results when they were reported. Shared ones go once."""
    labs = dict.fromkeys(
        Message(lab.known, topic, None, lab_message(lab, sensor.target, data.zoned))
        for sensor, data in sensors
        for topic in sensor.topics.labs[:1]
        for lab in data.labs
    )
    shared: dict[tuple[str, MessageFormat], list[PlantData]] = defaultdict(list)
    for sensor, data in sensors:
        shared[sensor.topics.readings[0], sensor.format].append(data)
    readings = (_readings(topic, shape, parts) for (topic, shape), parts in shared.items())
    by_time = attrgetter("time")
    return heapq.merge(sorted(labs, key=by_time), *readings, key=by_time)


def _readings(topic: str, shape: MessageFormat, parts: list[PlantData]) -> Iterator[Message]:
    """One row has the tags of every sensor, since each takes only the first row at a time."""
    tags = {
        tag: pd.Series(values, data.rows.times, copy=False)
        for data in parts
        for tag, values in zip(data.settings.columns, data.rows.values.T, strict=True)
    }
    table = pd.DataFrame(tags)
    rows = Rows(table.index.to_numpy(), table.to_numpy())
    words = {code: word for data in parts for code, word in data.words.items()}
    for row, key, value in reading_messages(rows, list(tags), shape, parts[0].zoned, words):
        yield Message(rows.times[row], topic, key, value)


def watchable_speed(times: Floats) -> float:
    """The speed at which rows take half a minute, or less if they are few.

    A sensor does not wait for its retrainings, so at full speed they would all come too late.
    """
    if len(times) < 2:
        return math.inf
    return max(float(times[-1] - times[0]) / min(30, len(times) / 100), 1)


def at_speed(speed: float, start: float) -> Pace:
    """A pace at which the plant's time `start` is now."""
    now = time.time()
    return lambda plant_time: now + (plant_time - start) / speed


def checked(address: str, option: str) -> str:
    try:
        return TypeAdapter[str](Address).validate_python(address)
    except ValueError:
        raise SoftSensorError(f"{option} {address!r}: write it as HOST:PORT") from None


class Player:
    """Writes to each topic's first partition, which keeps the messages in order at any speed.

    It takes only topics from the configuration, so it never has a live plant's address or secrets.
    """

    def __init__(
        self, address: str, sensors: Mapping[str, SensorConfig], say: Callable[[str], None]
    ) -> None:
        self.sent: Counter[str] = Counter()
        """Messages that the broker has acknowledged, by topic."""
        self._address, self._say = address, say
        self._readers = {name: s.topics.readings + s.topics.labs for name, s in sensors.items()}
        kafka = Kafka(brokers=(checked(address, "--broker"),), client={"max_block_ms": 10_000})
        kafka, self._forgets = reach(kafka)
        self._producer, self._admin = open_producer(kafka), open_admin(kafka)
        self._logs: dict[str, _Log] = defaultdict(_Log)

    def play(
        self,
        feed: Iterable[Message],
        pace: Pace,
        stop: Event,
        passed: Callable[[float], None] = lambda time: None,
    ) -> None:
        """Until the feed ends or `stop` is set. `passed` is told the plant's time."""
        try:
            for batch in _batches(feed, pace):
                stop.wait(max(0, pace(batch[-1].time) - time.time()))
                while self._forgets and not stop.is_set() and self._is_full():
                    stop.wait(0.2)
                if stop.is_set():
                    return
                self._send(batch)
                passed(batch[-1].time)
        except KafkaError as error:
            raise SoftSensorError(
                f"the broker at {self._address} took {self.sent.total():,} messages, then failed "
                f"({error}); check that it is running and has the topics"
            ) from error

    def _send(self, batch: list[Message]) -> None:
        outcomes = [self._producer.send(m.topic, m.value, m.key, partition=0) for m in batch]
        for message, outcome in zip(batch, outcomes, strict=True):
            log = self._logs[message.topic]
            log.end, log.largest = outcome.get(PATIENCE).offset + 1, max(log.largest, message.size)
            self.sent[message.topic] += 1

    def _is_full(self) -> bool:
        """Whether the embedded broker might drop a message that some sensor has yet to read."""
        for topic, log in self._logs.items():
            if log.full:
                readers = [name for name, topics in self._readers.items() if topic in topics]
                log.read, slowest = min((self._committed(name, topic), name) for name in readers)
                if log.full and not log.explained:
                    log.explained = True
                    self._say(
                        f"The broker keeps only {PARTITION_BYTES >> 20} MiB of {topic}, so the "
                        f"rest is sent as `softsensor serve` reads it for {slowest}."
                    )
        return any(log.full for log in self._logs.values())

    def _committed(self, sensor: str, topic: str) -> int:
        group, partition = group_id(sensor), TopicPartition(topic, 0)
        offsets = self._admin.list_group_offsets({group: [partition]})[group]
        return max(offsets[partition].offset, 0) if partition in offsets else 0

    def close(self) -> None:
        self._admin.close()
        close_producer(self._producer)


@dataclass
class _Log:
    """A partition, as far as the player knows it."""

    read: int = 0
    end: int = 0
    largest: int = 0
    explained: bool = False

    @property
    def full(self) -> bool:
        return (self.end - self.read) * self.largest > PARTITION_BYTES - 2 * _BATCH_BYTES


def _batches(feed: Iterable[Message], pace: Pace) -> Iterator[list[Message]]:
    """Messages that are due together."""
    batch: list[Message] = []
    size, due = 0, -math.inf
    for message in feed:
        if size >= _BATCH_BYTES or pace(message.time) > due:
            if batch:
                yield batch
            batch, size, due = [], 0, max(pace(message.time), time.time()) + _TICK
        batch.append(message)
        size += message.size
    if batch:
        yield batch


def play_file(
    address: str,
    sensors: Mapping[str, SensorConfig],
    data: Path,
    labs: Path | None,
    file_options: Sequence[str],
    speed: float | None,
) -> Counter[str]:
    """What `softsensor publish` does. Returns how many messages went to each topic."""
    with closing(Player(address, sensors, lambda note: print_notes([note]))) as player:
        found = [(each, *_read(each, data, labs, file_options)) for each in sensors.values()]
        feed = messages([(each, plant) for each, plant, _ in found])
        times = np.unique(np.concatenate([plant.rows.times for _, plant, _ in found]))
        news = times[times > min(known for _, _, known in found)]  # the rest goes at once
        speed = speed or watchable_speed(news)
        pace, span = at_speed(speed, min(news, default=times[-1])), np.ptp(times) or 1
        with progress_bar(f"Playing {data.name} at --speed {speed:.6g}") as progress:
            player.play(feed, pace, Event(), lambda time: progress((time - times[0]) / span))
    return player.sent


def _read(
    sensor: SensorConfig, path: Path, labs: Path | None, file_options: Sequence[str]
) -> tuple[PlantData, float]:
    """What the file holds for a sensor, and the time at which its history ends."""
    settings, known = sensor.settings, float("-inf")
    if sensor.history and sensor.history.exists():
        history = read_plant_data(sensor.history, settings, sensor.file, sensor.labs)
        settings, known = history.settings, history.rows.times[-1]
        labs = labs or (sensor.labs if sensor.history.samefile(path) else None)
    file, notes = with_options(sensor.file, file_options), []
    try:
        data = read_plant_data(path, settings, file, labs, need_target=bool(sensor.topics.labs))
    except SoftSensorError as error:
        if labs:
            raise
        data = read_plant_data(path, settings, file, need_target=False)
        notes.append(f"No lab results are sent: {error}")
    if not data.timed:
        raise SoftSensorError(f"{path} has no times; set the sensor's `period` to space its rows")

    if covered := int((data.rows.times <= known).sum()):
        notes.append(
            f"`serve` will skip {covered:,} of these {len(data.rows):,} rows, since its history "
            "covers them. For an estimate of every row, play later rows or leave `history` out."
        )
    if data.labs and not data.reported and settings.lab_delay is None:
        notes.append("Lab results are sent as they are sampled, which flatters; set `lab_delay`.")
    print_notes([*data.notes, *notes])
    return data, known
