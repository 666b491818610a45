"""The one place that owns the order: estimates acknowledged, state stored, offsets committed.

A checkpoint is a snapshot of one sensor. It waits until the broker has acknowledged everything
sent before it, and is then stored and committed on side threads, so scoring never waits for it.
Whenever the process dies, the store is at or behind what was published, and Kafka's committed
offsets, which are only for lag tools, are at or behind the store.
"""

import logging
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from softsensor.formats.config.schema import Kafka
from softsensor.service.kafka.offsets import OffsetCommitter
from softsensor.service.kafka.producer import Producer
from softsensor.service.pipeline import Pipeline
from softsensor.service.state.sqlite import UnusableState

EVERY = 1.0
"""Seconds between one sensor's checkpoints."""
SPACING = 0.05
"""Seconds between any two, which stretches the first figure when there are many sensors."""

Then = Callable[[], None]
log = logging.getLogger(__name__)


@dataclass
class _Pending:
    sent: int  # how much the producer had been given when it was taken
    store: Then
    offsets: dict[str, int]
    afterwards: list[Then]
    written: Future[None] | None = None


class Checkpointer:
    """`positions` are the consumer's: the next offset to be read from each partition."""

    def __init__(
        self,
        pipelines: Sequence[Pipeline],
        positions: Mapping[str, int],
        producer: Producer,
        kafka: Kafka,
    ) -> None:
        self._turns, self._positions, self._producer = deque(pipelines), positions, producer
        self._gap, self._next = max(EVERY / len(pipelines), SPACING), 0.0
        self._pending: dict[Pipeline, _Pending] = {}  # at most one for each sensor
        self._urgent: dict[Pipeline, list[Then]] = {}
        self._committer = OffsetCommitter(kafka)
        self._writer = ThreadPoolExecutor(1, "store")

    def soon(self, pipeline: Pipeline, *afterwards: Then) -> None:
        """Take a checkpoint out of turn, and call something once it is stored."""
        self._urgent.setdefault(pipeline, []).extend(afterwards)

    def advance(self) -> None:
        """Raises if a checkpoint could not be stored, unless the fault is one sensor's alone."""
        self._producer.settle()
        if (now := time.monotonic()) >= self._next:
            self._next, pipeline = now + self._gap, self._turns[0]
            self._turns.rotate(-1)
            if pipeline.has_news(self._positions):
                self.soon(pipeline)
        for pipeline in [each for each in self._urgent if each not in self._pending]:
            afterwards = self._urgent.pop(pipeline)
            if taken := pipeline.checkpoint(self._positions):
                self._pending[pipeline] = _Pending(self._producer.sent, *taken, afterwards)
        for pipeline, pending in list(self._pending.items()):
            if pending.written is None:
                if pending.sent <= self._producer.acknowledged:
                    pending.written = self._writer.submit(self._write, pipeline.name, pending)
            elif pending.written.done():
                try:
                    pending.written.result()
                except UnusableState as error:
                    pipeline.failure = str(error)
                    log.error("%s has stopped: %s", pipeline.name, error)
                del self._pending[pipeline]

    def _write(self, name: str, pending: _Pending) -> None:
        pending.store()
        self._committer.commit(name, pending.offsets)
        for then in pending.afterwards:
            then()

    def drain(self, patience: float) -> bool:
        """Store every sensor as it is now. Returns False if the broker left that impossible."""
        deadline = time.monotonic() + patience
        for pipeline in self._turns:
            if pipeline.has_news(self._positions):
                self.soon(pipeline)
        while self._urgent or self._pending:
            if time.monotonic() > deadline and self._producer.acknowledged < self._producer.sent:
                return False
            self.advance()
            time.sleep(0.005)
        return True

    def close(self) -> None:
        self._writer.shutdown()
        self._committer.close()
