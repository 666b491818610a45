"""A broker with a plant's topics on it, and a reader that keeps every estimate."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Self

import msgspec
import yaml
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from softsensor.demo.furnace import TAGS, TARGET
from softsensor.formats.config.schema import load_config
from softsensor.formats.messages.encode import lab_message, reading_messages
from softsensor.formats.messages.presets import MessageFormat
from softsensor.service.kafka.clients import group_id
from tests.faults.scenarios.plant import Plant
from tests.faults.scenarios.scorer import Scorer
from tests.faulty_broker import FaultyBroker
from tests.states import store_in

SENSOR = "silicon"
TOPICS = {"readings": "readings", "labs": "labs", "estimates": "estimates", "dead_letters": "dead"}
LAB_LEAD = 100
"""Lab results are sent this many rows before their `reported` time, from which they count. So no
estimate depends on which of two topics is fetched first."""


class Estimate(msgspec.Struct, gc=False):
    sensor: str
    kind: str
    time: datetime
    estimate: float | None
    lower: float | None
    upper: float | None
    quality: str
    reasons: tuple[str, ...]
    model: int | None
    sent: float = 0.0  # by the scorer's wall clock
    read: float = 0.0


class Rig:
    def __init__(self, folder: Path, plant: Plant, nodes: int = 1, partitions: int = 1) -> None:
        self.plant, self.path, self.state = plant, folder / "softsensor.yaml", folder / "state"
        self.broker = FaultyBroker(nodes)
        self.sensors: dict[str, dict[str, object]] = {}
        self.ray = "local"
        self.fed: list[float] = []
        """When each row was handed to Kafka."""
        self.estimates: dict[str, list[Estimate]] = defaultdict(list)
        self._partitions, self._labs_fed = partitions, 0
        self._trouble: list[str] = []
        self.state.mkdir(parents=True)
        for topic in TOPICS.values():
            self.broker.create_topic(topic, partitions if topic == "readings" else 1)
        self._client = {
            "bootstrap.servers": ",".join(self.broker.addresses),
            "reconnect.backoff.max.ms": 200,
            "log_level": 0,
        }
        # A partition of this broker keeps only 5 MiB, so the plant compresses what it sends.
        tuning = {"compression.type": "zstd", "max.in.flight": 1, "message.max.bytes": 10**9}
        self._producer = Producer(self._client | tuning | {"on_delivery": self._delivered})
        self._closed, self._reader = threading.Event(), threading.Thread(target=self._read)

    def __enter__(self) -> Self:
        self._reader.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._reader.join()
        self._producer.purge()
        del self._producer
        self.broker.__exit__()

    def add(self, name: str = SENSOR, **settings: object) -> None:
        """A sensor that starts from the plant's history."""
        self.sensors[name] = self.plant.settings | {"topics": TOPICS} | settings
        if self.plant.state:
            (self.state / f"{name}.sqlite").write_bytes(self.plant.state)

    def serve(self, *before: str) -> Scorer:
        # Its fetches wait as long as they do on a real broker.
        kafka = {"brokers": self.broker.addresses, "client": {"fetch_max_wait_ms": 100}}
        where = {"kafka": kafka, "metrics": "127.0.0.1:0"}
        self.path.write_text(yaml.safe_dump(where | {"ray": self.ray, "sensors": self.sensors}))
        self.config = load_config(self.path)
        return Scorer(self.path, before)

    def lead(self, estimates: int, others: int) -> None:
        """Give the estimates' partition to one node of the broker, and the rest to another."""
        for topic in TOPICS.values():
            for partition in range(self._partitions if topic == "readings" else 1):
                node = estimates if topic == "estimates" else others
                self.broker.move_leader(topic, partition, node)

    @contextmanager
    def down(self, node: int) -> Iterator[None]:
        self.broker.down(node)
        try:
            yield
        finally:
            self.broker.up(node)

    def send(
        self, topic: str, value: bytes | None, key: bytes | None = b"plant", partition: int = 0
    ) -> None:
        self._producer.produce(topic, value, key, partition)

    def flush(self) -> None:
        assert not self._producer.flush(120), "the broker did not take the plant's messages"

    def feed_labs(self, rows: int) -> None:
        """The lab results that are due by the time so many rows have been sent."""
        times, labs = self.plant.rows.times, self.plant.labs
        horizon = times[min(rows + LAB_LEAD, len(times) - 1)]
        while self._labs_fed < len(labs) and labs[self._labs_fed].known <= horizon:
            self.send("labs", lab_message(labs[self._labs_fed], TARGET))
            self._labs_fed += 1
        self._producer.flush(0.2)

    def feed(self, count: int) -> None:
        """The plant's next rows, with their lab results. What Kafka can't take yet waits."""
        first = len(self.fed)
        self.feed_labs(first + count)
        rows = self.plant.rows[first : first + count]
        for at, _, value in reading_messages(rows, TAGS, MessageFormat()):
            self.send("readings", value, partition=(first + at) % self._partitions)
        self.fed += [time.time()] * len(rows)

    def play(self, scorer: Scorer, rows: int, step: int) -> None:
        """Send rows in steps. As in a real plant, a retraining ends before many more come."""
        for _ in range(rows // step):
            self.feed(step)
            self.scored(scorer)
            scorer.shows("row_timestamp_seconds", self.plant.rows.times[len(self.fed) - 1])
            scorer.shows("retraining", 0)

    @contextmanager
    def flowing(self, rate: float) -> Iterator[None]:
        """The plant sends so many rows a second."""
        stop, began, first = threading.Event(), time.monotonic(), len(self.fed)

        def flow() -> None:
            while not stop.wait(0.1):
                self.feed(first + int(rate * (time.monotonic() - began)) - len(self.fed))

        (thread := threading.Thread(target=flow)).start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def scored(self, scorer: Scorer, rows: int | None = None) -> None:
        """Wait until each sensor has published the estimate of the last row sent."""
        last = self.plant.rows.times[(rows or len(self.fed)) - 1]

        def reached(name: str) -> bool:
            assert not self._trouble, self._trouble[0]
            return any(e.time.timestamp() >= last for e in reversed(self.estimates[name]))

        scorer.until(lambda: all(map(reached, self.sensors)), "it had scored all rows")

    def end(self, topic: str) -> int:
        """How many messages its first partition has had."""
        with self.consumer() as consumer:
            return consumer.get_watermark_offsets(TopicPartition(topic, 0), 60)[1]

    def stored(self, scorer: Scorer, name: str, topic: str) -> None:
        """Wait until a sensor's checkpoint has all of a topic's first partition."""
        end, store = self.end(topic), store_in(self.state, name)
        scorer.until(
            lambda: store.load().stream.offsets.get(f"{topic}:0", 0) >= end,
            f"it had stored all of {topic}",
        )

    @contextmanager
    def consumer(self, sensor: str = "reader") -> Iterator[Consumer]:
        """It has a sensor's group, to look at its offsets, and neither joins nor commits."""
        own = {"group.id": group_id(sensor), "enable.auto.commit": False}
        tuning = {"fetch.wait.max.ms": 50, "fetch.error.backoff.ms": 20}
        with closing(Consumer(self._client | own | tuning)) as consumer:
            yield consumer

    def _delivered(self, error: object, _: object) -> None:
        if error:
            self._trouble.append(f"the plant could not send a message: {error}")

    def _read(self) -> None:
        decode, offset = msgspec.json.Decoder(Estimate).decode, 0
        with self.consumer() as consumer:
            consumer.assign([TopicPartition("estimates", 0, OFFSET_BEGINNING)])
            while not self._closed.is_set():
                for record in consumer.consume(10_000, 0.05):
                    if record.error():
                        continue
                    if record.offset() != offset:
                        self._trouble.append("the broker dropped estimates before they were read")
                    estimate, offset = decode(record.value()), record.offset() + 1
                    estimate.sent, estimate.read = record.timestamp()[1] / 1e3, time.time()
                    if estimate.kind == "estimate":
                        self.estimates[estimate.sensor].append(estimate)
