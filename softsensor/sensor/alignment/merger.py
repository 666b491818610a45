"""One sensor's partitions, merged by event time into rows, with its lab results among them.

What becomes of a reading depends on the readings before and after it in its own partition, never
on how they were cut into batches, so a backlog gives the rows that the live stream gave.
"""

from collections import deque
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

import numpy as np

from softsensor.arrays import Floats, Rows
from softsensor.sensor.alignment.lab_queue import LabQueue
from softsensor.sensor.alignment.readings import Readings, assemble, grid_times
from softsensor.sensor.alignment.repeated_hour import unfold
from softsensor.sensor.alignment.state import MergerState, Partition
from softsensor.sensor.alignment.time_jumps import true_stamps
from softsensor.sensor.records import LabResult

__all__ = ["Dropped", "Merger", "MergerState", "Release"]

JUMP = 4
"""A step of more than this many periods must be confirmed."""
OVERTAKING = 0.5
"""By how many seconds a message on one partition may overtake one on another."""
ENDED = 5.0
"""Seconds of quiet after which a replay of old readings is taken to have ended."""
HOUR = 3600.0


class Dropped(NamedTuple):
    """Messages of one partition whose readings will be in no row."""

    source: str
    late: int  # how many came after their row was released
    false_times: list[int]  # the offsets of those whose time the readings around them refute


@dataclass(frozen=True)
class Release:
    """What is ready for the sensor: first the lab results, then the rows."""

    labs: list[LabResult]
    rows: Rows | None
    stamp: float  # when the last of its readings reached Kafka
    reached: float  # how far in event time the rows could go
    more: bool  # further rows are ready, beyond the portion
    dropped: list[Dropped]


class Merger:
    """With a `grid`, readings are assembled on it. Without one, each distinct time is a row."""

    def __init__(self, state: MergerState, grid: float | None, lateness: float | None) -> None:
        self._state, self._grid = deepcopy(state), grid
        self._lateness = (grid or 0.0) if lateness is None else lateness
        self.period = grid
        self._labs = LabQueue(state.labs)
        self.size = 0
        """How many readings wait."""
        self._chunks: list[tuple[float, float, Readings]] = []  # with first and last times
        self._oldest = inf
        self._front = max((part.front for part in state.partitions.values()), default=-inf)
        self._recent: deque[tuple[float, float]] = deque()  # (wall clock, front) at each rise
        self._settled = self._front  # a front that nothing on an idle partition can still overtake
        self._doubting = {name for name, part in state.partitions.items() if len(part.doubted)}
        self._keep(state.waiting)

    def state(self) -> MergerState:
        """A snapshot, which shares nothing that will change."""
        return replace(
            self._state,
            latest=self._state.latest.copy(),
            partitions={name: replace(part) for name, part in self._state.partitions.items()},
            waiting=self._waiting(),
            labs=self._labs.table,
        )

    @property
    def busy(self) -> bool:
        """Whether anything waits."""
        return bool(self.size or self._labs or self._doubting)

    @property
    def untouched(self) -> bool:
        """Whether no reading has ever come."""
        return not self._state.partitions

    @property
    def heard(self) -> float:
        """The wall clock when the readings last moved on."""
        return max((part.moved for part in self._state.partitions.values()), default=-inf)

    def front(self, source: str) -> float:
        """How far in event time a partition has been read."""
        part = self._state.partitions.get(source)
        return part.front if part else self._state.covered

    @property
    def _limit(self) -> float:
        return (max(JUMP * self.period, 1.0) if self.period else HOUR) + 2 * self._lateness

    def expect_rows_every(self, period: float | None) -> None:
        """Say how far apart whole rows usually are. On a grid, that is known already."""
        self.period = self._grid or period

    def add_labs(self, labs: Sequence[tuple[LabResult, float]]) -> None:
        """Lab results, each with its Kafka timestamp."""
        self._labs.add(labs)

    def unfold(self, source: str, readings: Readings) -> Readings:
        """A partition's next readings, with those in autumn's repeated hour in the right pass."""
        if not (readings.repeats > 1).any():
            return readings
        part = self._state.partitions.get(source)
        last = part.doubted.times[-1] if part and len(part.doubted) else self.front(source)
        return unfold(readings, last, self.period or 0.0, self._state.latest)

    def add(self, source: str, readings: Readings, now: float, trusted: float = -inf) -> Dropped:
        """One partition's next readings: by offset, and within a message by time."""
        part = self._state.partitions.setdefault(source, Partition(self._state.covered))
        if len(part.doubted):
            readings = Readings.join([part.doubted, readings])
        true = true_stamps(readings.times, part.front, self._limit, self._grid, trusted)
        readings, part.doubted = readings[: len(true)], Readings.join([readings[len(true) :]])
        (self._doubting.add if len(part.doubted) else self._doubting.discard)(source)
        false_times = []
        if not true.all():
            false_times, readings = np.unique(readings.offsets[~true]).tolist(), readings[true]
        if not len(readings):
            return Dropped(source, 0, false_times)
        fronts = np.maximum.accumulate(np.append(part.front, readings.times))
        # Each reading is judged by the messages before its own.
        offsets = readings.offsets
        readings, late = self._punctual(readings, fronts[offsets.searchsorted(offsets)])
        self._keep(readings)
        if fronts[-1] > part.front:
            part.front, part.moved = float(fronts[-1]), now
        if part.front > self._front:
            self._front = part.front
            self._recent.append((now, part.front))
        return Dropped(source, late, false_times)

    def _closed_by(self, fronts: Floats) -> Floats:
        """The last row that is complete, once readings have reached these times."""
        if self._grid is None:
            return fronts - self._lateness
        return grid_times(np.maximum(fronts - self._lateness - self._grid, 0), self._grid)

    def _punctual(self, readings: Readings, before: Floats) -> tuple[Readings, int]:
        """The readings that are in time for a row, and how many messages were not.

        On a grid, a tag's late reading joins the next row, unless the tag has a newer one.
        """
        state, times = self._state, readings.times
        closed = np.maximum(self._closed_by(before), state.closed)
        late = times <= closed
        count = 0
        if any_late := late.any():
            count = len(np.unique(readings.offsets[late & (before > state.covered)]))
        if self._grid is not None:
            columns = readings.columns
            if any_late and (times > state.latest[columns])[late].any():
                moved, latest = times.copy(), state.latest.tolist()
                for at, (column, time) in enumerate(zip(columns.tolist(), times, strict=True)):
                    if time > latest[column]:
                        latest[column] = time
                        if late[at]:
                            moved[at], late[at] = closed[at] + 1e-6, False
                readings = readings.at_times(moved)
        np.maximum.at(state.latest, readings.columns, times)
        return readings[~late] if any_late else readings, count

    def _keep(self, readings: Readings) -> None:
        if len(readings):
            first, last = readings.times.min(), readings.times.max()
            self._chunks.append((first, last, readings))
            self._oldest, self.size = min(self._oldest, first), self.size + len(readings)

    def _waiting(self) -> Readings:
        return Readings.join(readings for _, _, readings in self._chunks)

    def release(
        self,
        sources: Collection[str],
        ended: Mapping[str, float],
        now: float,
        passed: Mapping[str, float] | None = None,
        portion: float = inf,
    ) -> Release:
        """Hand over the rows that are complete. Call it only with the lab topics read to the end.

        `sources` are all the partitions that may hold readings. `ended` has those that are at
        their end offset, each with the wall clock at which the broker last vouched for that.
        `passed` says how far other sensors' readings have come on the rest. About `portion` rows
        are released at most.
        """
        idle = [source for source in sources if source in ended]
        until = min((ended[source] for source in idle), default=now)
        while self._recent and self._recent[0][0] <= until - OVERTAKING:
            self._settled = self._recent.popleft()[1]
        doubting = sorted(self._doubting.intersection(idle))
        dropped = [self._reconsider(source, until, now) for source in doubting]
        behind = [
            max(self.front(source), passed.get(source, -inf) if passed else -inf)
            for source in sources
            if source not in ended
        ]
        rows, stamp, reached, more = None, 0.0, -inf, False
        if self.size:
            reached = min(behind) if behind else self._clock(until, now)
            if reached <= self._front or behind:  # otherwise all have been quiet for a while
                reached = min(reached, self._idle_front(idle))
            furthest = self._oldest + self._lateness + portion * (self.period or inf)
            more, reached = reached > furthest, min(reached, furthest)
            if reached >= self._oldest + self._lateness:
                rows, stamp = self._take(reached)
        if self._labs and not (self.size or behind):
            # No reading is on its way that could place a result which has only just come.
            self._labs.place_at(self._state.closed, now - 60, until - OVERTAKING)
        labs = self._labs.take(self._state.closed) if self._labs else []
        return Release(labs, rows, stamp, reached, more, dropped)

    def _reconsider(self, source: str, until: float, now: float) -> Dropped:
        """No more readings follow a jump, but other partitions or the wall clock may confirm it."""
        part = self._state.partitions[source]
        elapsed = now - part.moved
        trusted = inf if elapsed == inf else max(self._settled, part.front + elapsed) + self._limit
        jump, last = part.doubted.times[[0, -1]]
        if until - self.heard > ENDED and now - jump > HOUR:
            # A replay has ended just after a gap, and no more witnesses will come.
            short = jump <= part.front + max(3 * self._limit, HOUR)
            if short or 0 < last - jump <= self._limit:
                trusted = max(trusted, jump)
        if jump > trusted:
            return Dropped(source, 0, [])
        return self.add(source, Readings(), now, trusted)

    def _clock(self, until: float, now: float) -> float:
        """The plant's time by the wall clock, once the latest readings have had time to arrive."""
        quiet = until - self.heard - OVERTAKING
        wait = self._lateness + (self._grid or 0.0)
        if quiet > ENDED and now - self._front > wait + HOUR:
            return self._front + wait + ENDED
        return self._front + max(quiet, 0.0)

    def _idle_front(self, idle: list[str]) -> float:
        """How far the partitions that have nothing more just now let the rows go."""
        # One that has never held a reading is not waited for, once the first ones have settled.
        used = self._state.partitions if self._settled > self._state.covered else idle
        fronts = [max(self.front(source), self._settled) for source in idle if source in used]
        front = min(fronts, default=inf)
        if front < self._front and self._grid is None and self.period:
            # Whole rows that follow on without a hole leave no room for one to be missing.
            times = np.append(self._state.closed, np.unique(self._waiting().times))
            holes = (np.diff(times) > 1.5 * self.period) & (times[1:] > front)
            front = max(front, times[holes.argmax() if holes.any() else -1])
        return front

    def _take(self, reached: float) -> tuple[Rows | None, float]:
        cut = float(self._closed_by(np.array(reached)))
        if cut < self._oldest:
            return None, 0.0
        chunks, taken = self._chunks, []
        self._chunks, self._oldest, self.size = [], inf, 0
        for chunk in chunks:
            first, last, readings = chunk
            if last <= cut:
                taken.append(readings)
            elif first <= cut:
                early = readings.times <= cut
                taken.append(readings[early])
                self._keep(readings[~early])
            else:
                self._chunks.append(chunk)
                self._oldest, self.size = min(self._oldest, first), self.size + len(readings)
        due = Readings.join(taken)
        if self._labs:
            self._labs.place(due.times, due.stamps)
        width = len(self._state.columns)
        rows = assemble(due.times, due.columns, due.values, width, self._grid)
        self._state.closed = float(rows.times[-1])
        return rows, float(due.stamps.max())
