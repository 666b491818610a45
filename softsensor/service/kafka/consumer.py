"""All partitions of some topics, read by hand-made assignment, and how far each has come."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import OffsetSpec
from kafka.errors import KafkaError, LogTruncationError, OffsetOutOfRangeError

from softsensor.errors import SoftSensorError
from softsensor.formats.config.schema import Kafka
from softsensor.formats.messages.payloads import Record
from softsensor.service.kafka.clients import open_admin, open_consumer
from softsensor.service.limits import Limits
from softsensor.service.throttled_log import ThrottledLog

GATHER_SECONDS = 0.01
SURVEY_EVERY = 0.25

log = logging.getLogger(__name__)


def source_name(partition: TopicPartition) -> str:
    return f"{partition.topic}:{partition.partition}"


def partition_of(source: str) -> TopicPartition:
    topic, _, number = source.rpartition(":")
    return TopicPartition(topic, int(number))


@dataclass(frozen=True)
class Survey:
    asked: float  # the wall clock
    partitions: list[TopicPartition]
    ends: dict[TopicPartition, int]  # of those whose leader answered


def survey(admin: KafkaAdminClient, topics: Collection[str]) -> Survey:
    """The partitions of those topics that exist, and their end offsets."""
    asked = time.time()
    led, ends = defaultdict[int, list[TopicPartition]](list), {}
    for topic in admin.describe_topics(sorted(topics)):
        for part in topic["partitions"]:
            led[part["leader_id"]].append(TopicPartition(topic["name"], part["partition_index"]))
    for leader, partitions in led.items():
        if leader >= 0:
            with suppress(KafkaError):  # one that is down must not hide the others
                found = admin.list_partition_offsets(dict.fromkeys(partitions, OffsetSpec.LATEST))
                ends.update({partition: end.offset for partition, end in found.items()})
    return Survey(asked, sorted(chain(*led.values())), ends)


class Consumer:
    """A side thread keeps asking the broker for partitions and end offsets.

    `start` is told of each new partition and its end, and gives the offset to read it from, or
    None for its beginning. `moved` is told when a partition is taken up at an offset of the
    broker's choosing: the one expected, if any, and the one found.
    """

    def __init__(
        self,
        kafka: Kafka,
        topics: Collection[str],
        start: Callable[[str, int | None], int | None],
        moved: Callable[[str, int | None, int], None],
        limits: Limits,
    ) -> None:
        self._batch, self._down_after = limits.batch_records, limits.broker_down
        self.positions: dict[str, int] = {}
        """The next offset to be handed out, once it is known."""
        self.ended: dict[str, float] = {}
        """The partitions read to their end, each with when the broker last vouched for that."""
        self._topics, self._start, self._moved = topics, start, moved
        self._partitions: dict[str, TopicPartition] = {}
        self._ends: dict[str, int] = {}
        self._vouched: dict[str, float] = {}
        self._unmet: dict[str, tuple[int, float]] = {}  # a surveyed end that is not yet reached
        self._fetched: dict[str, list[Record]] = {}
        self._highwater: dict[str, int | None] = {}
        self._waited: dict[str, float] = {}  # seconds of trying, since a partition last yielded
        self._resetting: set[str] = set()
        self._paused: set[str] = set()
        self._warnings, self._closed = ThrottledLog(log), threading.Event()
        self._admin = open_admin(kafka)
        try:
            self._survey = survey(self._admin, topics)
            self._consumer = open_consumer(kafka)
        except KafkaError as error:
            self._admin.close()
            raise SoftSensorError(f"cannot list the topics' partitions: {error}") from None
        for topic in sorted(set(topics) - {part.topic for part in self._survey.partitions}):
            log.warning("Waiting for the topic %s, which is missing or may not be read", topic)
        self._applied: Survey | None = None
        self._all_answered = self._survey.asked
        self._surveyor = threading.Thread(target=self._keep_surveying, name="survey", daemon=True)
        self._surveyor.start()

    @property
    def up(self) -> bool:
        """Whether every partition's leader has answered lately."""
        return time.time() - self._all_answered < self._down_after

    def is_stuck(self, source: str) -> bool:
        """Whether a partition that is not at its end has long yielded nothing."""
        return self._waited.get(source, 0.0) > self._down_after

    @property
    def sources(self) -> set[str]:
        """All partitions found so far, each as topic:partition."""
        return set(self._partitions)

    def lag(self, source: str) -> int:
        end = max(self._ends.get(source, 0), self._survey.ends.get(self._partitions[source], 0))
        return max(end - self.positions.get(source, 0), 0)

    def pause(self, sources: set[str]) -> None:
        """Stop fetching these partitions, and resume all others."""
        if sources != self._paused:
            self._consumer.pause(*(self._partitions[source] for source in sources - self._paused))
            self._consumer.resume(*(self._partitions[source] for source in self._paused - sources))
            self._paused = sources

    def read(self, timeout: float) -> dict[str, list[Record]]:
        """The next records, by partition. Waits only if there are none."""
        if self._applied is not self._survey:
            self._apply(self._survey)
        if self._fetched.keys() <= self._paused:
            more = self._poll(timeout)
            # Scoring costs about as much for one row as for fifty, so small answers are gathered.
            deadline = time.monotonic() + GATHER_SECONDS
            while more and time.monotonic() < deadline:
                more = self._poll(GATHER_SECONDS)
        batches = {}
        for source in self._fetched.keys() - self._paused:
            fetched = self._fetched[source]
            batches[source] = records = fetched[: self._batch]
            self.positions[source] = records[-1].offset + 1
            del fetched[: self._batch]
            if not fetched:
                del self._fetched[source]
        for source, partition in self._partitions.items():
            end = self._consumer.highwater(partition)
            if source in batches or end != self._highwater.get(source):
                self._highwater[source] = end
                self._ends[source] = max(self._ends.get(source, 0), end or 0)
                self._waited.pop(source, None)
                self._review(source)
        return dict(sorted(batches.items()))

    def _review(self, source: str) -> None:
        position = self.positions.get(source, -1)
        if source in self._unmet and position >= self._unmet[source][0]:
            self._vouched[source] = self._unmet.pop(source)[1]
        if source in self._ends and position >= self._ends[source]:
            self.ended[source] = self._vouched.get(source, 0.0)
        else:
            self.ended.pop(source, None)

    def _poll(self, timeout: float) -> bool:
        """Returns whether little came from a partition that has more."""
        more = False
        try:
            if not self._partitions:
                time.sleep(timeout)
                return False
            for partition, records in self._consumer.poll(timeout * 1000).items():
                source = source_name(partition)
                if source in self._resetting:
                    self._resume_at(source, records[0].offset)
                (fetched := self._fetched.setdefault(source, [])).extend(records)
                end = self._consumer.highwater(partition) or 0
                more |= len(fetched) < self._batch // 8 and records[-1].offset + 1 < end
        except LogTruncationError as error:
            for partition, divergent in error.divergent_offsets.items():
                self._reset(partition, divergent.offset if divergent else None)
        except OffsetOutOfRangeError as error:
            for partition in error.args[0]:
                self._reset(partition, None)
        except KafkaError as error:
            self._warnings.warn("fetch", f"Cannot fetch, and will try again: {error}")
            time.sleep(timeout)
        return more

    def _reset(self, partition: TopicPartition, offset: int | None) -> None:
        source = source_name(partition)
        if offset is None:
            self._consumer.seek_to_beginning(partition)
        else:
            self._consumer.seek(partition, offset)
        self._resetting.add(source)
        for known in (self._ends, self._unmet, self.ended):
            known.pop(source, None)

    def _resume_at(self, source: str, offset: int) -> None:
        self._resetting.remove(source)
        self._moved(source, self.positions.get(source), offset)
        self.positions[source] = offset

    def _apply(self, latest: Survey) -> None:
        # Time in which nothing was asked of the reader is not held against a partition.
        elapsed = min(latest.asked - (self._applied or latest).asked, self._down_after / 4)
        self._applied = latest
        found = {source_name(partition): partition for partition in latest.partitions}
        if new := found.keys() - self._partitions.keys():
            self._partitions |= found
            self._consumer.assign(list(self._partitions.values()))
        for source in sorted(new):
            if (offset := self._start(source, latest.ends.get(found[source]))) is None:
                self._reset(found[source], None)
            else:
                self._consumer.seek(found[source], offset)
                self.positions[source] = offset
        for partition, end in latest.ends.items():
            source = source_name(partition)
            stalled = source in self._unmet and source not in self._fetched
            if stalled or source in self._resetting:
                self._ask_position(source)
            self._ends[source] = end if stalled else max(end, self._ends.get(source, 0))
            self._unmet[source] = end, latest.asked
            self._review(source)
        behind = self._partitions.keys() - self.ended.keys()
        self._waited = {source: self._waited.get(source, 0.0) + elapsed for source in behind}

    def _ask_position(self, source: str) -> None:
        """The consumer also moves past offsets that hold no record, as transactions leave."""
        try:
            offset = self._consumer.position(self._partitions[source], timeout_ms=100)
        except KafkaError:
            return
        if offset is not None and source in self._resetting:
            self._resume_at(source, offset)
        elif offset is not None:
            self.positions[source] = offset

    def _keep_surveying(self) -> None:
        cost, was_up = 0.0, True
        # With hundreds of topics a survey is work enough to be spaced out.
        while not self._closed.wait(min(max(SURVEY_EVERY, 10 * cost), self._down_after / 4)):
            try:
                self._survey = latest = survey(self._admin, self._topics)
                cost = time.time() - latest.asked
                lost = [source_name(p) for p in latest.partitions if p not in latest.ends]
                trouble = f"no leader answers for {', '.join(lost[:5])}"
                if not lost:
                    self._all_answered = latest.asked
            except (KafkaError, RuntimeError) as error:
                trouble = str(error)
            if self.up != was_up and not self._closed.is_set():
                if was_up := self.up:
                    log.info("Kafka answers again")
                else:
                    log.warning("Kafka does not answer (%s); retrying", trouble)

    def close(self) -> None:
        self._closed.set()
        self._admin.close()
        self._consumer.close(autocommit=False, timeout_ms=1000)
        self._surveyor.join(2)
