"""One sensor's partitions, merged by event time into rows, with its lab results among them.

What becomes of a reading depends on the readings before and after it in its own partition, never
on how they were cut into batches, so a backlog gives the rows that the live stream gave. Only a
wrong clock is an exception: rows that it has misdated are not scored if it is found out in time.
"""

from collections import deque
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from math import inf, nan
from typing import NamedTuple

import numpy as np

from softsensor.arrays import Bools, Floats, Rows
from softsensor.sensor.alignment.clocks import Clocks, Outcome
from softsensor.sensor.alignment.lab_queue import LabQueue
from softsensor.sensor.alignment.readings import Readings, assemble, grid_times
from softsensor.sensor.alignment.repeated_hour import unfold
from softsensor.sensor.alignment.state import MergerState, Partition
from softsensor.sensor.alignment.stragglers import KEPT, Past, appended, misdated
from softsensor.sensor.alignment.time_jumps import true_stamps
from softsensor.sensor.alignment.waiting import Waiting
from softsensor.sensor.alignment.wrong_clocks import first_run_ends, retraced
from softsensor.sensor.records import LabResult

JUMP = 4
"""A step of more than this many periods must be confirmed."""
OVERTAKING = 0.5
"""By how many seconds a message on one partition may overtake one on another."""
ENDED = 5.0
"""Seconds of quiet after which a replay of old readings is taken to have ended."""
LULL = 2.0
"""Seconds of quiet after which a lump of late readings is taken to have ended."""
BACKFILL_EVERY = 64
"""While late readings keep coming, they are handed over after so many periods."""
HOUR = 3600.0
_NONE = Readings()


@dataclass
class Dropped:
    """Messages of one partition whose readings were not taken for a row."""

    source: str
    late: int = 0  # how many came after their row was released
    false_times: list[int] = field(default_factory=list)  # offsets, of those far ahead of the rest
    stuck: bool = False  # the readings carry on from further back than the sensor can follow


@dataclass(frozen=True)
class Release:
    """What is ready for the sensor: first the lab results, then the rows, then the backfill."""

    labs: list[LabResult]
    rows: Rows | None
    stamp: float  # when the last of its readings reached Kafka
    reached: float  # how far in event time the rows could go
    more: bool  # further rows are ready, beyond the portion
    dropped: list[Dropped]
    backfill: Rows | None  # readings that came too late to be scored


class _Missed(NamedTuple):
    """The late readings that wait to be handed over."""

    size: int
    since: float  # the last row released when the first of them came
    grew: float  # the wall clock when the last did


class Merger:
    """With a `grid`, readings are assembled on it. Without one, each distinct time is a row."""

    def __init__(
        self, state: MergerState, grid: float | None, lateness: float | None, past: Past
    ) -> None:
        self._state, self._grid = deepcopy(state), grid
        self._lateness = (grid or 0.0) if lateness is None else lateness
        self.period = grid
        self._labs = LabQueue(state.labs)
        self._waiting, self._past = Waiting(state.waiting), past
        self._missed = _Missed(0, inf, -inf)
        self._fitted = np.full(len(state.columns), inf)  # since when a wrong clock has seemed right
        self._front = max((part.front for part in state.partitions.values()), default=-inf)
        self._recent: deque[tuple[float, float]] = deque()  # (wall clock, front) at each rise
        self._settled = self._front  # a front that nothing on an idle partition can still overtake
        self._doubting = {name for name, part in state.partitions.items() if len(part.doubted)}

    def state(self) -> MergerState:
        """A snapshot, which shares nothing that will change."""
        return replace(
            self._state,
            latest=self._state.latest.copy(),
            partitions={name: replace(part) for name, part in self._state.partitions.items()},
            waiting=self._waiting.readings(),
            stragglers=self._state.stragglers.copy(),
            labs=self._labs.table,
        )

    @property
    def size(self) -> int:
        """How many readings wait."""
        return self._waiting.size

    @property
    def has_rows(self) -> bool:
        """Whether the readings have reached a row that is not yet released."""
        return self._waiting.oldest <= self._front

    @property
    def busy(self) -> bool:
        """Whether anything waits."""
        return bool(self.size or self._labs or self._doubting or len(self._state.stragglers.missed))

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
        if not np.count_nonzero(readings.repeats > 1):
            return readings
        part = self._state.partitions.get(source)
        last = part.doubted.times[-1] if part and len(part.doubted) else self.front(source)
        return unfold(readings, last, self.period or 0.0, self._state.latest)

    def add(self, source: str, readings: Readings, now: float, trusted: float = -inf) -> Dropped:
        """One partition's next readings: by offset, and within a message by time."""
        if (part := self._state.partitions.get(source)) is None:
            part = self._state.partitions[source] = Partition(self._state.covered)
        if len(part.doubted):
            readings, part.doubted = Readings.join([part.doubted, readings]), Readings()
        dropped = Dropped(source)
        while len(readings):
            readings = self._advance(readings, now, trusted, dropped)
        (self._doubting.add if len(part.doubted) else self._doubting.discard)(source)
        return dropped

    def _advance(
        self, readings: Readings, now: float, trusted: float, dropped: Dropped
    ) -> Readings:
        """Take readings until enough are late to put the clock in doubt. Returns the others."""
        state, part = self._state, self._state.partitions[dropped.source]
        times, skews = readings.times, state.stragglers.skews
        if any_skewed := np.count_nonzero(skews):
            times = np.where(misdated(readings, skews.copy(), state.latest.copy()), -inf, times)
        present = (now - self._limit, now) if self._is_present(part.front, part.moved) else None
        true = true_stamps(times, part.front, self._limit, self._grid, trusted, present)
        times, offsets = times[: len(true)], readings.offsets[: len(true)]
        fronts = np.maximum.accumulate(np.append(part.front, np.where(true, times, -inf)))
        # Each reading is judged by the messages before its own.
        before = fronts[offsets.searchsorted(offsets)]
        closed = np.maximum(self._closed_by(before), state.closed)
        sound, stop = true & (times > closed), len(true)
        goes_on = len(part.run) and (readings.times <= state.latest[readings.columns]).any()
        if not (any_skewed or goes_on) and sound.all():
            self._follow(dropped.source, fronts, now)
            self._accept(dropped.source, readings[:stop])
        else:
            # What the history covers is skipped, until the partition has come beyond it.
            new = np.maximum(before, readings.times[:stop]) > state.covered
            late = new & true & ~sound & (times > -inf)
            stop = first_run_ends(times, late, part.run, self._grid)
            if self._grid:
                usable = (new & true & (times > -inf))[:stop]
                late[:stop][usable] = retraced(
                    readings[:stop][usable], late[:stop][usable], part.run, state.latest
                )
                stop = first_run_ends(times[:stop], late[:stop], part.run, self._grid)
            refuted = readings[:stop][~true[:stop]]
            state.stragglers.shelved = appended(state.stragglers.shelved, refuted)
            self._follow(dropped.source, fronts[: stop + 1], now)
            at = np.flatnonzero(new[:stop])
            taken = readings[at]
            skew = misdated(taken, skews, state.latest) if any_skewed else np.zeros(len(at))
            count = self._sort_out(taken, late[at], ~true[at], skew, closed[at], dropped)
            if count and self._question_clock(dropped, now):
                again, part.doubted = part.doubted, Readings()
                return Readings.join([again, readings[stop:]])
            dropped.late += count
            part.run = part.run[-KEPT // 10 :]  # a gateway may stay behind for ever
        if stop < len(true):
            return readings[stop:]
        if stop < len(readings):
            part.doubted = Readings.join([readings[stop:]])
        return _NONE

    def _is_present(self, time: float, now: float) -> bool:
        """Whether the wall clock bears out a time."""
        return -self._limit <= time - now <= (self.period or 0.0)

    def _follow(self, source: str, fronts: Floats, now: float) -> None:
        """Move a partition's front, from the first of these times to the last."""
        part, stragglers = self._state.partitions[source], self._state.stragglers
        if len(stragglers.shelved):
            for at in np.flatnonzero(fronts[1:] > fronts[:-1] + self._limit):
                since = max(fronts[at], self._state.closed)
                self._waiting.add(source, stragglers.restore(since, fronts[at + 1], self._limit))
        if fronts[-1] > part.front:
            part.front, part.moved = float(fronts[-1]), now
        if part.front > self._front:
            self._front = part.front
            self._recent.append((now, part.front))

    def _closed_by(self, fronts: Floats) -> Floats:
        """The last row that is complete, once readings have reached these times."""
        if self._grid is None:
            return fronts - self._lateness
        return grid_times(np.maximum(fronts - self._lateness - self._grid, 0), self._grid)

    def _accept(self, source: str, readings: Readings) -> None:
        """Readings that are in time for their rows."""
        state, part = self._state, self._state.partitions[source]
        self._waiting.add(source, readings)
        if self._grid:
            np.maximum.at(state.latest, columns := readings.columns, readings.times)
            state.stragglers.arrived[columns] = nan
        else:
            state.latest.fill(self._front)
        if len(part.run):
            part.run = part.run[~np.isin(part.run.columns, readings.columns)]

    def _sort_out(
        self,
        readings: Readings,
        late: Bools,
        false: Bools,
        skew: Floats,
        closed: Floats,
        dropped: Dropped,
    ) -> int:
        """Put each reading where it belongs. Returns how many messages were behind the clock."""
        state, part = self._state, self._state.partitions[dropped.source]
        stragglers, columns, right = state.stragglers, readings.columns, skew == 0
        sound, behind = right & ~late & ~false, late | (skew < 0)
        if self._grid:
            stand_ins = stragglers.stand_ins(
                readings[right], late[right], false[right], closed[right], state.latest, self._grid
            )
            self._waiting.add(dropped.source, stand_ins)
        self._waiting.add(dropped.source, readings[sound])
        np.maximum.at(state.latest, columns[sound | late], readings.times[sound | late])
        order, in_time = np.arange(len(readings)), np.full(len(state.columns), -1)
        np.maximum.at(in_time, columns[sound], order[sound])
        run = readings[behind & (order > in_time[columns])]
        part.run = appended(part.run[in_time[part.run.columns] < 0], run)
        missed = readings[late & (readings.times > state.covered)]
        stragglers.missed = appended(stragglers.missed, missed)
        dropped.false_times += np.unique(readings.offsets[false | (skew > 0)]).tolist()
        return len(np.unique(readings.offsets[behind]))

    @property
    def _clocks(self) -> Clocks:
        period = self.period or 0.0
        return Clocks(self._state, self._waiting, self._past, self._grid, period, self._limit)

    def _question_clock(self, dropped: Dropped, now: float) -> bool:
        """Whether late readings have set the clock back. They are then to be judged again."""
        outcome = self._clocks.question(dropped.source, self._is_present(self._front, now))
        dropped.stuck |= outcome is Outcome.REFUSED
        if outcome is Outcome.SET_BACK:
            self._went_back(now)
        return outcome is Outcome.SET_BACK

    def _compare_gateways(self, grid: float, now: float) -> None:
        """With every partition read to its end, their times should be the same."""
        state, skews = self._state, self._state.stragglers.skews
        if np.count_nonzero(skews):
            # A clock is trusted again if it is in step, or if it goes on while the others stand.
            lead = state.latest - self._front
            fits = (np.abs(lead) < 1.5 * grid) | (lead > skews + 2 * self._limit)
            self._fitted = np.where(fits & (skews != 0), np.minimum(self._fitted, now), inf)
            skews[now - self._fitted > OVERTAKING] = 0.0
        leapt = self._front > state.closed + self._lateness + 2 * grid and len(state.partitions) > 1
        if leapt and not self._is_present(self._front, now) and self._clocks.question_lead():
            self._went_back(now)

    def _went_back(self, now: float) -> None:
        partitions = self._state.partitions
        self._doubting = {name for name, part in partitions.items() if len(part.doubted)}
        self._front = max(part.front for part in partitions.values())
        self._settled = min(self._settled, self._front)
        self._recent = deque([(now, self._front)])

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
        if self._grid and not behind:
            self._compare_gateways(self._grid, now)
        rows, stamp, reached, more = None, 0.0, -inf, False
        if self.size:
            reached = min(behind) if behind else self._clock(until, now)
            if reached <= self._front or behind:  # otherwise all have been quiet for a while
                reached = min(reached, self._idle_front(idle))
            furthest = self._waiting.oldest + self._lateness + portion * (self.period or inf)
            more, reached = reached > furthest, min(reached, furthest)
            if reached >= self._waiting.oldest + self._lateness:
                rows, stamp = self._take(reached)
        if self._labs and not (self.has_rows or behind):
            # No reading is on its way that could place a result which has only just come.
            self._labs.place_at(self._state.closed, now - 60, until - OVERTAKING)
        labs = self._labs.take(self._state.closed) if self._labs else []
        return Release(labs, rows, stamp, reached, more, dropped, self._backfill(now))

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
            return Dropped(source)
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
            times = np.append(self._state.closed, np.unique(self._waiting.readings().times))
            holes = (np.diff(times) > 1.5 * self.period) & (times[1:] > front)
            front = max(front, times[holes.argmax() if holes.any() else -1])
        return front

    def _take(self, reached: float) -> tuple[Rows | None, float]:
        # What stands in for late readings makes no row by itself.
        furthest = self._front + self._lateness + (self._grid or 0.0)
        cut = float(self._closed_by(np.array(min(reached, furthest))))
        if cut < self._waiting.oldest:
            return None, 0.0
        due = self._waiting.take(-inf, cut)
        if self._labs:
            self._labs.place(due.times, due.stamps)
        width = len(self._state.columns)
        rows = assemble(due.times, due.columns, due.values, width, self._grid)
        self._state.closed = float(rows.times[-1])
        self._state.stragglers.settle(rows, self._past)
        return rows, float(due.stamps.max())

    def _backfill(self, now: float) -> Rows | None:
        """The late readings, once a lump of them has ended or many rows have gone by."""
        state, stragglers = self._state, self._state.stragglers
        if len(stragglers.missed) != self._missed.size:
            self._missed = _Missed(
                len(stragglers.missed), min(self._missed.since, state.closed), now
            )
        if not self._missed.size:
            return None
        ended = now - self._missed.grew > LULL and not len(stragglers.held)
        overdue = state.closed - self._missed.since > BACKFILL_EVERY * (self.period or 0.0)
        due = stragglers.missed.times <= state.closed
        if not (due.any() and (ended or overdue or self._missed.size > KEPT / 2)):
            return None
        late, stragglers.missed = stragglers.missed[due], stragglers.missed[~due]
        self._missed = _Missed(0, inf, now)
        return assemble(late.times, late.columns, late.values, len(state.columns), self._grid)
