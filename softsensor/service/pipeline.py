"""One sensor in the service: from its decoded messages to its estimates."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from math import inf

import numpy as np

from softsensor.arrays import Bools, Floats
from softsensor.errors import SoftSensorError
from softsensor.formats.config.schema import SensorConfig
from softsensor.formats.messages.decode import Refusal
from softsensor.formats.messages.encode import dead_letter, estimate_messages, silence_message
from softsensor.formats.messages.payloads import Rejection
from softsensor.sensor.alignment.merger import COLUMN, OFFSET, STAMP, TIME, VALUE, Merger, Release
from softsensor.sensor.engine import VALID_FOR, Engine
from softsensor.sensor.records import Estimates, LabResult
from softsensor.service.kafka.consumer import Consumer, partition_of
from softsensor.service.kafka.producer import Producer
from softsensor.service.state.store import Store, StreamState
from softsensor.service.throttled_log import ThrottledLog

PORTIONS, TURN_SECONDS = (32, 8192), 0.2
"""A backlog is scored in portions of so many rows, sized to take about that long."""
SHORTEST_SILENCE = 5.0
UNKNOWN_PERIOD = 200.0
"""Stands in for the spacing of whole rows until there are two of them."""
OTHER_ZONE = "some times carry a zone and some don't; set `timezone` to the zone of those without"

log = logging.getLogger(__name__)


class Pipeline:
    def __init__(
        self,
        config: SensorConfig,
        store: Store,
        sensor: Engine,
        stream: StreamState,
        outbox: Producer,
    ) -> None:
        self.name, self.config, self.store = store.name, config, store
        self.sensor, self.stream = sensor, stream
        self.merger = Merger(stream.merger, stream.grid, config.lateness)
        self.readings: list[str] = []
        """Its partitions that may hold readings."""
        self.labs: list[str] = []
        """Those that hold only lab results."""
        self.changed, self.silent = False, False
        self.broken = False
        """Its engine has failed, so it stays at its last checkpoint until a restart."""
        self.served, self.taught = -inf, -inf
        """When it last scored, and last took a lab result."""
        self._outbox, self._key = outbox, self.name.encode()
        self._unstored: list[Estimates] = []
        self._listening, self._next_notice = inf, -inf
        self._warnings = ThrottledLog(log)
        self.merger.portion = PORTIONS[0]
        self._measure_period()

    @property
    def patience(self) -> float:
        """How long after one row the next is overdue."""
        return max(VALID_FOR * (self.merger.period or UNKNOWN_PERIOD), SHORTEST_SILENCE)

    @contextmanager
    def contained(self) -> Iterator[None]:
        """A defect that one sensor's data brings out must not stop the others."""
        try:
            yield
        except Exception:
            self.broken = True
            log.exception("%s has failed, and stays at its last checkpoint", self.name)

    def _measure_period(self) -> None:
        """The sensor knows its period only once it has trained, so until then the rows tell."""
        period = self.stream.grid or self.sensor.period
        if period is None and len(times := self.sensor.history_rows.times[-100:]) > 1:
            period = float(np.median(np.diff(times)))
        self.merger.period = period

    def add_readings(self, source: str, table: Floats, now: float) -> list[Refusal]:
        """A column past the sensor's own holds its target, as an analyser sends it."""
        if self.stream.zoned is False and (zoned := table[:, TIME] > 0).any():
            self._meet_utc(len(np.unique(table[zoned, OFFSET])))
        table, refusals = self._in_one_zone(table, table[:, TIME], table[:, OFFSET])
        if (analyser := table[:, COLUMN] == len(self.sensor.settings.columns)).any():
            results = table[analyser & np.isfinite(table[:, VALUE])][:, [TIME, VALUE, STAMP]]
            self.merger.labs.add(
                [(LabResult(t, inf, v), stamp) for t, v, stamp in results.tolist()]
            )
            table = table[~analyser]
        if len(table):
            self.merger.add(source, table, now)
        return refusals

    def _meet_utc(self, messages: int) -> None:
        """Readings in UTC have come after times without a zone. One of the two is the stray."""
        messages += self.stream.rejected.get(Rejection.TIMEZONE, 0)
        if not self.sensor.models:
            self.stream.zoned = messages >= len(self.sensor.history_rows)
        elif self.merger.untouched and messages >= 3:
            raise SoftSensorError(
                f"sensor {self.name}: its readings are in UTC, but its history's times have no "
                "zone; set `timezone` to the zone that those are in, such as Europe/Berlin"
            )

    def add_labs(self, labs: list[tuple[LabResult, float, int]]) -> list[Refusal]:
        """Results, each with its Kafka timestamp and its offset."""
        places = np.array([(lab.sampled, offset, at) for at, (lab, _, offset) in enumerate(labs)])
        places, refusals = self._in_one_zone(places, places[:, 0], places[:, 1])
        self.merger.labs.add(
            [(replace(labs[int(at)][0], sampled=t), labs[int(at)][1]) for t, _, at in places]
        )
        return refusals

    def _in_one_zone(
        self, table: Floats, times: Floats, offsets: Floats
    ) -> tuple[Floats, list[Refusal]]:
        """Times without a zone come negated, in the first column. Only one kind is let through."""
        naive: Bools = times < 0
        if self.stream.zoned is None:
            self.stream.zoned = bool(naive.mean() <= 0.5)
        if self.stream.zoned and not naive.any():
            return table, []
        other = naive == self.stream.zoned
        table = table[~other]
        table[:, 0] = np.abs(table[:, 0])
        refused = np.unique(offsets[other]).astype(int).tolist()
        return table, [Refusal(offset, Rejection.TIMEZONE, OTHER_ZONE) for offset in refused]

    def reject(
        self, source: str, refusals: Iterable[Refusal], values: Mapping[int, bytes | None]
    ) -> None:
        """Count messages, and send each to the dead-letter topic."""
        (topic, partition), counts, letters = partition_of(source), self.stream.rejected, []
        for refusal in refusals:
            offset, reason, detail = refusal.offset, refusal.reason, refusal.detail
            counts[reason] = counts.get(reason, 0) + 1
            letters.append(
                dead_letter(self.name, topic, partition, offset, reason, detail, values.get(offset))
            )
            self._warnings.warn(
                reason, f"{self.name}: rejected offset {offset} of {source} ({reason}): {detail}"
            )
        self._outbox.send(self.config.topics.dead_letters, self._key, letters, essential=False)

    def awaits_labs(self, reader: Consumer) -> bool:
        """A lab result that is still unread may belong before any of the readings."""
        unread = [source for source in self.labs if source not in reader.ended]
        if stuck := list(filter(reader.is_stuck, unread)):
            self._warnings.warn(
                "labs", f"{self.name}: going on without lab results from {stuck[0]}"
            )
        return len(stuck) < len(unread)

    def release(
        self, reader: Consumer, now: float, passed: Mapping[str, float] | None
    ) -> Release | None:
        merger, release = self.merger, None
        if self.awaits_labs(reader):
            merger.more = False
        else:
            release = merger.release(self.readings, reader.ended, now, passed)
        if merger.late:
            counts = self.stream.rejected
            counts[Rejection.LATE], merger.late = counts.get(Rejection.LATE, 0) + merger.late, 0
            self._warnings.warn(
                Rejection.LATE,
                f"{self.name}: some readings came after their row was scored; see `lateness`",
            )
        for source, offset in merger.refuted:
            detail = "its time is far ahead of the readings both before and after it"
            self.reject(source, [Refusal(offset, Rejection.TIME_JUMP, detail)], {})
        merger.refuted.clear()
        return release

    def score(self, release: Release, tend: Callable[["Pipeline"], None]) -> None:
        """`tend` follows each run of rows. A run ends at the row that makes a retraining due."""
        sensor, rows, self.changed, began = self.sensor, release.rows, True, time.monotonic()
        if release.labs:
            sensor.add_labs(release.labs)
            self.taught = began
        while rows:
            estimates = sensor.score(rows, pause=not sensor.due)
            messages = estimate_messages(self.name, estimates, self.stream.zoned is not False)
            self._outbox.send(self.config.topics.estimates, self._key, messages)
            self._unstored.append(estimates)
            self.silent, self._next_notice = False, -inf
            rows = rows[rows.times.searchsorted(sensor.time or inf, side="right") :]
            tend(self)
        self.served = time.monotonic()
        if self.merger.more:
            speed_up = min(TURN_SECONDS / max(self.served - began, 1e-6), 8)
            self.merger.portion = float(np.clip(self.merger.portion * speed_up, *PORTIONS))
        self._measure_period()

    def listen(self, ended: Mapping[str, float], now: float) -> None:
        """Say so, and keep saying so, while no readings come."""
        if not all(source in ended for source in self.readings):
            return
        self._listening = min(self._listening, now)
        patience = self.patience
        until = min((ended[source] for source in self.readings), default=now)
        if until - max(self.merger.heard, self._listening) < patience or self.merger.size:
            self.silent = False
        elif until >= self._next_notice:
            if not self.silent:
                log.warning("%s: no readings have come for %.0f s", self.name, patience)
            self.silent, self._next_notice = True, now + patience
            notice = silence_message(self.name, now, now + 2 * patience, self.sensor.status().model)
            self._outbox.send(self.config.topics.estimates, self._key, [notice])

    def moved(self, source: str, expected: int | None, found: int) -> None:
        """A partition is being read from `found`, the first offset that the broker still has."""
        stream = self.stream
        known = source in stream.offsets or expected is not None
        if expected is not None and found < expected:
            log.warning(
                "%s: %s was cut back, so it is read again from %d", self.name, source, found
            )
            stream.offsets[source] = found
        elif known and (gap := found - max(stream.offsets.get(source, 0), expected or 0)) > 0:
            log.warning("%s: %d messages on %s expired unread", self.name, gap, source)
            stream.gaps += gap
        self.changed = True

    def offsets(self, positions: Mapping[str, int]) -> dict[str, int]:
        """The next offset that this sensor needs from each partition."""
        stored = self.stream.offsets
        return stored | {
            source: max(positions[source], stored.get(source, 0))
            for source in self.readings + self.labs
            if source in positions
        }

    def snapshot(self, positions: Mapping[str, int]) -> tuple[Callable[[], None], dict[str, int]]:
        """A function that stores the sensor as it is now, from any thread, and its offsets."""
        self.stream.offsets = offsets = self.offsets(positions)
        stream = replace(
            self.stream,
            merger=self.merger.state(),
            offsets=dict(offsets),
            rejected=dict(self.stream.rejected),
        )
        changes, published = self.sensor.checkpoint(), self._unstored
        self._unstored, self.changed = [], False
        return lambda: self.store.save(changes, stream, Estimates.join(published)), stream.offsets
