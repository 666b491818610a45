"""The one place that owns the order: estimates acknowledged, state stored, offsets committed.

A checkpoint is a snapshot of one sensor. It waits until the broker has acknowledged everything
sent before it, and is then stored and committed on side threads, so scoring never waits for it.
Whenever the process dies, the store is at or behind what was published, and Kafka's committed
offsets, which are only for lag tools, are at or behind the store.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from kafka import OffsetAndMetadata
from kafka.errors import KafkaError, NoError

from softsensor.errors import SoftSensorError
from softsensor.formats.config.schema import Kafka
from softsensor.service.kafka.clients import group_id, open_admin
from softsensor.service.kafka.consumer import partition_of
from softsensor.service.kafka.producer import Producer
from softsensor.service.pipeline import Pipeline
from softsensor.service.throttled_log import ThrottledLog

EVERY = 1.0
"""Seconds between one sensor's checkpoints."""
SPACING = 0.05
"""Seconds between any two, which stretches the first figure when there are many sensors."""

log = logging.getLogger(__name__)
Then = Callable[[], None]


@dataclass
class _Pending:
    lane: Pipeline
    sent: int
    store: Then
    offsets: dict[str, int]
    afterwards: list[Then]
    written: Future[None] | None = None


class Checkpointer:
    def __init__(
        self,
        lanes: Sequence[Pipeline],
        positions: Mapping[str, int],
        outbox: Producer,
        kafka: Kafka,
    ) -> None:
        self._turns, self._positions, self._outbox = deque(lanes), positions, outbox
        self._gap, self._next = max(EVERY / len(lanes), SPACING), 0.0
        self._pending: dict[Pipeline, _Pending] = {}
        self._urgent: dict[Pipeline, list[Then]] = {}
        self._committer = _Committer(kafka)
        self._writer = ThreadPoolExecutor(1, "store")

    def soon(self, lane: Pipeline, *afterwards: Then) -> None:
        """Take a checkpoint out of turn, and call something once it is stored."""
        self._urgent.setdefault(lane, []).extend(afterwards)

    def advance(self) -> None:
        """Raises if a checkpoint could not be stored: the next would not fit on the last."""
        self._outbox.settle()
        if (now := time.monotonic()) >= self._next:
            self._next, lane = now + self._gap, self._turns[0]
            self._turns.rotate(-1)
            if self._has_news(lane):
                self.soon(lane)
        for lane in [lane for lane in self._urgent if lane not in self._pending]:
            afterwards = self._urgent.pop(lane)
            if not lane.broken:
                store, offsets = lane.snapshot(self._positions)
                self._pending[lane] = _Pending(lane, self._outbox.sent, store, offsets, afterwards)
        for pending in list(self._pending.values()):
            if pending.written is None:
                if pending.sent <= self._outbox.acknowledged:
                    pending.written = self._writer.submit(self._write, pending)
            elif pending.written.done():
                pending.written.result()
                del self._pending[pending.lane]

    def _has_news(self, lane: Pipeline) -> bool:
        return lane.changed or lane.offsets(self._positions) != lane.stream.offsets

    def _write(self, pending: _Pending) -> None:
        pending.store()
        self._committer.commit(pending.lane.name, pending.offsets)
        for then in pending.afterwards:
            then()

    def drain(self, patience: float) -> bool:
        """Store every sensor as it is now. Returns False if the broker left that impossible."""
        deadline = time.monotonic() + patience
        for lane in filter(self._has_news, self._turns):
            self.soon(lane)
        while self._urgent or self._pending:
            if time.monotonic() > deadline and self._outbox.acknowledged < self._outbox.sent:
                return False
            self.advance()
            time.sleep(0.005)
        return True

    def close(self) -> None:
        self._writer.shutdown()
        self._committer.close()


class _Committer:
    """Commits each sensor's latest stored offsets under its own group. Failures harm nothing."""

    def __init__(self, kafka: Kafka) -> None:
        self._kafka, self._admin = kafka, open_admin(kafka)
        self._due: dict[str, dict[str, int]] = {}
        self._wake, self._closed = threading.Event(), threading.Event()
        self._warnings = ThrottledLog(log)
        self._thread = threading.Thread(target=self._run, name="commit", daemon=True)
        self._thread.start()

    def commit(self, sensor: str, offsets: dict[str, int]) -> None:
        self._due[sensor] = offsets
        self._wake.set()

    def _run(self) -> None:
        while self._due or not self._closed.is_set():
            if not self._due:
                self._wake.wait()
                self._wake.clear()
                continue
            sensor = list(self._due)[0]  # noqa: RUF015 (in one step: another thread adds to it)
            offsets = self._due.pop(sensor)
            try:
                self._send(sensor, offsets)
            except (KafkaError, RuntimeError) as error:
                if self._closed.is_set():
                    return
                self._warnings.warn(
                    "commit",
                    f"Cannot commit to {group_id(sensor)}, so lag tools are behind: {error}",
                )
                self._due.setdefault(sensor, offsets)
                if not self._closed.wait(5):
                    self._reconnect()

    def _send(self, sensor: str, offsets: dict[str, int]) -> None:
        outcomes = self._admin.alter_group_offsets(
            group_id(sensor),
            {partition_of(key): OffsetAndMetadata(at, "", -1) for key, at in offsets.items()},
        )
        if outcomes and NoError not in outcomes.values():  # some may be of topics that are gone
            raise next(iter(outcomes.values()))()

    def _reconnect(self) -> None:
        """The client never forgets a group's coordinator, which may have moved."""
        try:
            self._admin.describe_cluster()  # while nothing answers, a new client is no use
            old, self._admin = self._admin, open_admin(self._kafka)
            old.close()
        except (KafkaError, RuntimeError, SoftSensorError):
            pass

    def close(self) -> None:
        self._closed.set()
        self._wake.set()
        self._thread.join(5)
        self._admin.close()
