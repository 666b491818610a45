"""Messages on their way to Kafka, each kept until the broker has acknowledged it."""

import logging
import time
from collections import deque
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from kafka.errors import KafkaError, KafkaTimeoutError
from kafka.partitioner import murmur2

from softsensor.errors import SoftSensorError
from softsensor.formats.config.schema import Kafka
from softsensor.service.kafka.clients import close_producer, open_producer
from softsensor.service.limits import Limits
from softsensor.service.throttled_log import ThrottledLog

BOOKKEEPING_BYTES = 500
RETRY_AFTER = 0.5
LOOK_AGAIN_AFTER = 120.0

log = logging.getLogger(__name__)


@dataclass
class _Parcel:
    topic: str
    key: bytes
    values: list[bytes]
    size: int
    essential: bool
    since: float = field(default_factory=time.monotonic)
    futures: list[Any] = field(default_factory=list)  # of the first so many values


class Producer:
    def __init__(self, kafka: Kafka, limits: Limits) -> None:
        self.sent = 0
        """How many calls of `send` there have been."""
        self.acknowledged = 0
        """How many of them, from the first on, the broker has acknowledged in full."""
        self._producer, self._limits = open_producer(kafka), limits
        self._parcels: deque[_Parcel] = deque()
        self._size, self._next_retry = 0, 0.0
        self._missing: dict[str, float] = {}  # topics, and when to look for them again
        self._lookups: dict[str, Future[object]] = {}
        self._askers = ThreadPoolExecutor(32, "topics")
        self._warnings = ThrottledLog(log)

    @property
    def full(self) -> bool:
        return self._size >= self._limits.unacknowledged_bytes

    @property
    def stuck(self) -> bool:
        """Whether the broker has long been failing to take what is sent."""
        return (
            bool(self._parcels)
            and time.monotonic() - self._parcels[0].since > self._limits.producer_stuck
        )

    def require(self, topics: Collection[str]) -> None:
        """Make sure of some topics. A broker that creates topics on first use does so now."""
        for topic, lookup in {topic: self._look_up(topic) for topic in topics}.items():
            if error := lookup.exception():
                problem = "it does not exist" if isinstance(error, KafkaTimeoutError) else error
                raise SoftSensorError(
                    f"cannot write to the topic {topic} ({problem}); create it, or grant access"
                )

    def _look_up(self, topic: str) -> Future[object]:
        """The producer blocks on a topic that it does not know yet, so a side thread asks first."""

        def ask() -> object:
            for _ in range(3):
                with suppress(KafkaTimeoutError):
                    return self._producer.partitions_for(topic)
            return self._producer.partitions_for(topic)

        if topic not in self._lookups:
            self._lookups[topic] = self._askers.submit(ask)
        return self._lookups[topic]

    def send(self, topic: str, key: bytes, values: list[bytes], *, essential: bool = True) -> None:
        """What is not essential is given up if it fails, is slow, or would take too much room."""
        if not essential and self._size > 2 * self._limits.unacknowledged_bytes:
            return
        size = sum(map(len, values)) + BOOKKEEPING_BYTES * len(values)
        self._parcels.append(parcel := _Parcel(topic, key, values, size, essential))
        self.sent, self._size = self.sent + 1, self._size + size
        self._post(parcel)

    def _post(self, parcel: _Parcel) -> None:
        topic, key, send, futures = parcel.topic, parcel.key, self._producer.send, parcel.futures
        if time.monotonic() >= self._missing.get(topic, 0.0):
            if not (lookup := self._look_up(topic)).done():
                return
            try:
                lookup.result()
                # Kafka's own choice for this key, made once instead of for each message.
                partition = (murmur2(key) & 0x7FFFFFFF) % len(self._producer.partitions_for(topic))
                for value in parcel.values:
                    futures.append(send(topic, value, key, None, partition))
                return
            except (KafkaError, ValueError, ZeroDivisionError) as error:
                pause = 20 * RETRY_AFTER if parcel.essential else LOOK_AGAIN_AFTER
                self._missing[topic] = time.monotonic() + pause
                del self._lookups[topic]
                self._warnings.warn(topic, f"Cannot write to {topic}; does it exist? {error}")
        if not parcel.essential:
            del parcel.values[len(futures) :]

    def settle(self) -> None:
        """Count what has been acknowledged, and send again what has failed."""
        while self._parcels:
            parcel = self._parcels[0]
            on_its_way = parcel.futures and not parcel.futures[-1].is_done
            unsent = len(parcel.futures) < len(parcel.values)
            spare = parcel.values and not parcel.essential
            overdue = spare and time.monotonic() - parcel.since > self._limits.dead_letter
            if overdue and (on_its_way or not self._look_up(parcel.topic).done()):
                self._missing[parcel.topic] = time.monotonic() + LOOK_AGAIN_AFTER
                self._warnings.warn(parcel.topic, f"{parcel.topic} is missing, or slow")
            elif on_its_way:
                return
            elif unsent or not all(future.succeeded() for future in parcel.futures):
                self._retry()
                return
            self._parcels.popleft()
            self.acknowledged, self._size = self.acknowledged + 1, self._size - parcel.size

    def _retry(self) -> None:
        if time.monotonic() < self._next_retry:
            return
        for parcel in self._parcels:
            if not all(future.is_done for future in parcel.futures):
                continue
            again = []
            for value, future in zip(parcel.values, parcel.futures, strict=False):
                if future.failed():
                    error = future.exception
                    self._warnings.warn(parcel.topic, f"A send to {parcel.topic} failed: {error}")
                    if parcel.essential:
                        again.append(value)
            parcel.values, parcel.futures = again + parcel.values[len(parcel.futures) :], []
            if parcel.values:
                self._post(parcel)
        self._next_retry = time.monotonic() + RETRY_AFTER

    def close(self) -> None:
        """Whatever is unacknowledged by now is in no checkpoint, so a restart sends it again."""
        self._askers.shutdown(wait=False, cancel_futures=True)
        close_producer(self._producer)
