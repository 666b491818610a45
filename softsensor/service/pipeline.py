"""One sensor in the service: from its decoded messages to its estimates and checkpoints."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial, wraps
from itertools import compress
from math import inf
from typing import Concatenate, ParamSpec, TypeVar

import numpy as np

from softsensor.arrays import Bools, Floats, Ints, Rows
from softsensor.errors import SoftSensorError, describe
from softsensor.formats.config.schema import SensorConfig
from softsensor.formats.messages.decode import LabMessage, Refusal
from softsensor.formats.messages.encode import dead_letter, estimate_messages, silence_message
from softsensor.formats.messages.payloads import Record, Rejection
from softsensor.formats.times import format_time, zone_clash
from softsensor.sensor.alignment.merger import Dropped, Merger, Release
from softsensor.sensor.alignment.readings import Readings
from softsensor.sensor.engine import Engine
from softsensor.sensor.events import Events
from softsensor.sensor.lifecycle.training import Retrained, RetrainRequest
from softsensor.sensor.records import LEARNED, VALID_FOR, LabResult
from softsensor.sensor.words import is_number
from softsensor.service.actions import Command, apply
from softsensor.service.commands import Answer
from softsensor.service.kafka.consumer import Consumer, partition_of
from softsensor.service.kafka.producer import Producer
from softsensor.service.limits import Limits
from softsensor.service.metrics import SensorHealth
from softsensor.service.state.audit import Change
from softsensor.service.state.store import Checkpoint, Store, StreamState
from softsensor.service.throttled_log import ThrottledLog

PORTIONS, TURN_SECONDS = (32, 8192), 0.2
"""A backlog is scored in portions of so many rows, sized to take about that long."""
SHORTEST_SILENCE = 5.0
UNKNOWN_PERIOD = 200.0
"""Stands in for the spacing of whole rows until there are two of them."""
OTHER_ZONE = "some times carry a zone and some don't; set `timezone` to the zone of those without"
FALSE_TIME = "its time is far ahead of the readings both before and after it"
SET_BACK = "its readings went back to {}, and it follows them; check their clock and `timezone`"
STUCK = "its readings went back too far to be followed, and get no estimates; check their clock"

log = logging.getLogger(__name__)
P = ParamSpec("P")
R = TypeVar("R")


def _contained(
    method: Callable[Concatenate["Pipeline", P], R],
) -> Callable[Concatenate["Pipeline", P], R | None]:
    """The failure boundary: an error stops this sensor, at its last checkpoint, and no other."""

    @wraps(method)
    def call(self: "Pipeline", /, *arguments: P.args, **named: P.kwargs) -> R | None:
        if self.failure is None:
            try:
                return method(self, *arguments, **named)
            except Exception as error:
                self.failure, defect = describe(error), not isinstance(error, SoftSensorError)
                log.error("%s has stopped: %s", self.name, self.failure, exc_info=defect)
        return None

    return call


class _Past:
    """What a pipeline's merger may know of its engine, and do to it."""

    def __init__(self, pipeline: "Pipeline") -> None:
        self._pipeline = pipeline

    def rows(self) -> Rows:
        return self._pipeline.engine.raw_rows

    def sampled(self) -> Floats:
        entries = self._pipeline.engine.lab_entries
        return np.array([entry.sampled for entry in entries if entry.state in LEARNED])

    def rewind(self, time: float) -> Rows:
        pipeline = self._pipeline
        rows, events = pipeline.engine.rewind(time)
        pipeline._keep(events)
        text = SET_BACK.format(format_time(round(time), pipeline._stream.zoned is not False))
        pipeline._warnings.warn("clock", f"{pipeline.name}: {text}")
        return rows


class Pipeline:
    """Owns a sensor's engine, its merger and its place in its topics. Others only read those."""

    def __init__(
        self,
        config: SensorConfig,
        store: Store,
        engine: Engine,
        stream: StreamState,
        producer: Producer,
        limits: Limits,
    ) -> None:
        self.name, self.config, self.store, self.engine = store.name, config, store, engine
        self.merger = Merger(stream.merger, stream.grid, config.lateness, _Past(self))
        self.merger.expect_rows_every(engine.period)
        self.failure: str | None = None
        self.reading_partitions: set[str] = set()
        self.lab_partitions: set[str] = set()
        """Those that hold only lab results, and no readings."""
        self.scored_at, self.learned_at = -inf, -inf
        self.reached = -inf
        """How far in event time its rows could go when it last scored."""
        self._stream, self._producer, self._limits = stream, producer, limits
        self._unstored, self._changed = Events(), False
        self._audit: list[Change] = []  # stored with the checkpoint that holds those changes
        self._portion = float(PORTIONS[0])
        self._silent, self._listening, self._next_notice = False, inf, -inf
        self._warnings = ThrottledLog(log)

    @property
    def patience(self) -> float:
        """How long after one row the next is overdue."""
        usual = max(VALID_FOR * (self.merger.period or UNKNOWN_PERIOD), SHORTEST_SILENCE)
        return self._limits.silence or usual

    # Its place in its topics

    def offset(self, source: str) -> int:
        """Messages of a partition before this are already in its state."""
        return self._stream.offsets.get(source, 0)

    def connect(self, source: str, end: int | None) -> None:
        """A partition of one of its topics has been found, which ends at this offset."""
        holds_readings = partition_of(source).topic in self.config.topics.readings
        (self.reading_partitions if holds_readings else self.lab_partitions).add(source)
        if end is not None and self.offset(source) > end:
            self.moved(source, self.offset(source), 0)  # the topic was made anew

    def disconnect(self) -> None:
        """Forget its partitions. The next consumer finds those that are still there."""
        self.reading_partitions.clear()
        self.lab_partitions.clear()

    def moved(self, source: str, expected: int | None, found: int) -> None:
        """A partition is being read from `found`, the first offset that the broker still has."""
        stream, self._changed = self._stream, True
        known = source in stream.offsets or expected is not None
        if expected is not None and found < expected:
            log.warning(
                "%s: %s was cut back, so it is read again from %d", self.name, source, found
            )
            stream.offsets[source] = found
        elif known and (gap := found - max(self.offset(source), expected or 0)) > 0:
            log.warning("%s: %d messages on %s expired unread", self.name, gap, source)
            stream.gaps += gap

    def has_news(self, positions: Mapping[str, int]) -> bool:
        return self._changed or self._offsets(positions) != self._stream.offsets

    @_contained
    def checkpoint(self, positions: Mapping[str, int]) -> tuple[Callable[[], None], dict[str, int]]:
        """A function that stores the sensor as it is now, from any thread, and its offsets."""
        self._stream.offsets = self._offsets(positions)
        offsets, rejected = dict(self._stream.offsets), dict(self._stream.rejected)
        stream = replace(
            self._stream, merger=self.merger.state(), offsets=offsets, rejected=rejected
        )
        taken = Checkpoint(self.engine.snapshot(), stream)
        save = partial(self.store.save, taken, self._unstored, self._audit)
        self._unstored, self._audit, self._changed = Events(), [], False
        return save, offsets

    def _offsets(self, positions: Mapping[str, int]) -> dict[str, int]:
        read = (self.reading_partitions | self.lab_partitions) & positions.keys()
        return self._stream.offsets | {s: max(positions[s], self.offset(s)) for s in read}

    # Messages in

    @_contained
    def take_readings(self, source: str, readings: Readings, now: float) -> list[Refusal]:
        """A column past the sensor's own holds its target, as an analyser sends it."""
        if self._stream.zoned is False and readings.zoned.any():
            self._meet_utc(len(np.unique(readings.offsets[readings.zoned])))
        refusals = []
        if (other := self._in_other_zone(readings.zoned)).any():
            refusals, readings = _wrong_zone(readings.offsets[other]), readings[~other]
        readings = self.merger.unfold(source, readings)
        if (analyser := readings.columns == len(self.engine.settings.columns)).any():
            found = readings[analyser & is_number(readings.values)]
            results = zip(found.times.tolist(), found.values.tolist(), found.stamps, strict=True)
            self.merger.add_labs([(LabResult(t, inf, value), stamp) for t, value, stamp in results])
            readings = readings[~analyser]
        if len(readings):
            self._count(self.merger.add(source, readings, now))
        return refusals

    @_contained
    def take_labs(self, labs: Sequence[LabMessage]) -> list[Refusal]:
        other = self._in_other_zone(np.array([lab.zoned for lab in labs]))
        self.merger.add_labs([(lab.result, lab.stamp) for lab in compress(labs, ~other)])
        return _wrong_zone(np.array([lab.offset for lab in labs])[other])

    def _in_other_zone(self, zoned: Bools) -> Bools:
        """Times with a zone and times without cannot be joined. The first to come decide."""
        if self._stream.zoned is None:
            self._stream.zoned = bool(zoned.mean() >= 0.5)
        return ~zoned if self._stream.zoned else zoned

    def _meet_utc(self, messages: int) -> None:
        """Readings in UTC have come after times without a zone. One of the two is the stray."""
        messages += self._stream.rejected.get(Rejection.TIMEZONE, 0)
        if not self.engine.champion:
            self._stream.zoned = messages >= len(self.engine.history_rows)
        elif self.merger.untouched and messages >= 3:
            raise SoftSensorError(zone_clash("its history", False, "its readings", True))

    @_contained
    def reject(self, source: str, refusals: Iterable[Refusal], records: Sequence[Record]) -> None:
        """Count messages, and send each to the dead-letter topic."""
        topic, partition = partition_of(source)
        values, letters = {record.offset: record.value for record in records}, []
        for refusal in refusals:
            offset, reason, detail = refusal.offset, refusal.reason, refusal.detail
            self._note_rejected(
                reason, 1, f"rejected offset {offset} of {source} ({reason}): {detail}"
            )
            letters.append(
                dead_letter(self.name, topic, partition, offset, reason, detail, values.get(offset))
            )
        topic = self.config.topics.dead_letters
        self._producer.send(topic, self.name.encode(), letters, essential=False)

    def _count(self, dropped: Dropped) -> None:
        if dropped.stuck:
            self._warnings.warn("stuck", f"{self.name}: {STUCK}")
        if dropped.late:
            text = "some readings came after their row was scored; see `lateness`"
            self._note_rejected(Rejection.LATE, dropped.late, text)
        if dropped.false_times:
            refusals = [Refusal(at, Rejection.TIME_JUMP, FALSE_TIME) for at in dropped.false_times]
            self.reject(dropped.source, refusals, ())

    def _note_rejected(self, reason: Rejection, count: int, warning: str) -> None:
        self._stream.rejected[reason] = self._stream.rejected.get(reason, 0) + count
        self._warnings.warn(reason, f"{self.name}: {warning}")

    # Estimates out

    def awaits_labs(self, consumer: Consumer) -> bool:
        """A lab result that is still unread may belong before any of the readings."""
        unread = [source for source in self.lab_partitions if source not in consumer.ended]
        if stuck := list(filter(consumer.is_stuck, unread)):
            self._warnings.warn(
                "labs", f"{self.name}: going on without lab results from {stuck[0]}"
            )
        return len(stuck) < len(unread)

    @_contained
    def score(
        self,
        consumer: Consumer,
        now: float,
        passed: Mapping[str, float] | None,
        between: Callable[["Pipeline"], None],
    ) -> Release | None:
        """Score and publish the rows that are ready, and return them.

        `between` follows each run of rows. A run ends at the row that makes a retraining due.
        """
        if self.awaits_labs(consumer):
            return None
        release = self.merger.release(
            self.reading_partitions, consumer.ended, now, passed, self._portion
        )
        engine, rows, self.reached, began = (
            self.engine,
            release.rows,
            release.reached,
            time.monotonic(),
        )
        for dropped in release.dropped:
            self._count(dropped)
        if not (rows or release.labs or release.backfill):
            return release
        if release.labs:
            self._keep(engine.add_labs(release.labs))
            self.learned_at = began
        while rows and self.failure is None:
            estimates = self._keep(engine.score(rows, pause=not engine.due)).estimates
            self._send(estimate_messages(self.name, estimates, self._stream.zoned is not False))
            self._silent, self._next_notice = False, -inf
            rows = rows[rows.times.searchsorted(engine.time or inf, side="right") :]
            between(self)
        if release.backfill:
            self._keep(engine.fill_in(release.backfill))
        self.scored_at = time.monotonic()
        if release.more:
            speed_up = min(TURN_SECONDS / max(self.scored_at - began, 1e-6), 8)
            self._portion = float(np.clip(self._portion * speed_up, *PORTIONS))
        self.merger.expect_rows_every(engine.period)
        return release

    @_contained
    def announce_silence(self, ended: Mapping[str, float], now: float) -> None:
        """Say so, and keep saying so, while no readings come."""
        if not self.reading_partitions <= ended.keys():
            return
        self._listening, patience = min(self._listening, now), self.patience
        until = min((ended[source] for source in self.reading_partitions), default=now)
        if until - max(self.merger.heard, self._listening) < patience or self.merger.has_rows:
            self._silent = False
        elif until >= self._next_notice:
            if not self._silent:
                log.warning("%s: no readings have come for %.0f s", self.name, patience)
            self._silent, self._next_notice = True, now + patience
            model = self.engine.status().model
            self._send([silence_message(self.name, now, now + 2 * patience, model)])

    def _send(self, messages: list[bytes]) -> None:
        self._producer.send(self.config.topics.estimates, self.name.encode(), messages)

    def _keep(self, events: Events) -> Events:
        """Hold events for the next checkpoint."""
        self._unstored += events
        self._changed = True
        return events

    # Retrainings, commands and health

    @_contained
    def is_due(self) -> bool:
        return self.engine.due

    @_contained
    def cannot_wait(self, retrainer_up: bool) -> bool:
        """With no model at all, a backlog would be gone before Ray had answered, if it ever did."""
        if self.engine.champion:
            return False
        behind = time.time() - (self.engine.time or 0.0) > self.patience
        return behind or not retrainer_up or self.engine.status().retrain_failed

    @_contained
    def request_retraining(self) -> RetrainRequest | None:
        return self._keep(self.engine.request_retraining()).request

    @_contained
    def deliver(self, trained: Retrained) -> None:
        decision = self._keep(self.engine.deliver(trained)).decisions[0]
        if decision.trigger == "first" and decision.champion:
            log.info(
                "%s: trained its first model, on %d lab results", self.name, decision.lab_results
            )
        else:
            level = logging.INFO if trained.model else logging.WARNING
            log.log(level, "%s: retraining. %s", self.name, decision)

    @property
    def cache_bytes(self) -> int:
        return self.engine.champion.blend.cache_bytes if self.engine.champion else 0

    def drop_cache(self) -> None:
        """Free the champion's factorisations. Its next lab result rebuilds them."""
        if self.engine.champion:
            self.engine.champion.blend.release()

    @_contained
    def obey(self, command: Command) -> Answer:
        try:
            text, events, changes = apply(self.engine, command, self._stream.moment)
        except SoftSensorError as error:
            return Answer(False, str(error))
        self._keep(events)
        self._audit += changes
        log.info("%s: %s command by %s. %s", self.name, command.kind, command.user, text)
        return Answer(True, text)

    @_contained
    def health(self, consumer: Consumer, retraining: bool, seconds: float | None) -> SensorHealth:
        return SensorHealth(
            status=self.engine.status(),
            rejected={reason.value: self._stream.rejected.get(reason, 0) for reason in Rejection},
            lag=sum(map(consumer.lag, self.reading_partitions | self.lab_partitions))
            if consumer.up
            else None,
            silent=self._silent,
            gaps=self._stream.gaps,
            retraining=retraining,
            retrain_seconds=seconds,
        )


def _wrong_zone(offsets: Ints) -> list[Refusal]:
    return [Refusal(at, Rejection.TIMEZONE, OTHER_ZONE) for at in np.unique(offsets).tolist()]
